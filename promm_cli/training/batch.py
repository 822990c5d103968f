"""What a method sees in one step. Inputs are images or cached features, and a method does not distinguish them."""

from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import torch
from torch import Tensor

from promm_cli.models.device import move_to_device

View = Literal["weak", "strong", "rotated"]


@dataclass(frozen=True)
class RequiredViews:
    """The views that a method requires of each part of a batch."""

    labeled: tuple[View, ...] = ("weak",)
    unlabeled: tuple[View, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Views:
    """A view that was not required is empty."""

    weak: Tensor
    strong: Tensor
    rotated: Tensor
    turns: Tensor
    """Quarter turns of the rotated view."""

    def __len__(self) -> int:
        return len(self.turns)

    def to(self, device: torch.device) -> Self:
        return replace(
            self, **{field.name: move_to_device(getattr(self, field.name), device) for field in fields(self)}
        )


@dataclass(frozen=True, kw_only=True)
class LabeledViews(Views):
    labels: Tensor


@dataclass(frozen=True, kw_only=True)
class UnlabeledViews(Views):
    guide: Tensor
    """The teacher's class probabilities. Empty without a teacher."""


@dataclass(frozen=True)
class Batch:
    """`source` is empty in `adapt`, and `target` when there are no shots."""

    source: LabeledViews
    target: LabeledViews
    unlabeled: UnlabeledViews

    @property
    def labels(self) -> Tensor:
        return torch.cat([self.source.labels, self.target.labels])

    def labeled(self, field: str = "weak") -> Tensor:
        return torch.cat([getattr(self.source, field), getattr(self.target, field)])

    def to(self, device: torch.device) -> Batch:
        return Batch(self.source.to(device), self.target.to(device), self.unlabeled.to(device))
