"""The inputs of one domain: images, or the cached features of a frozen backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.samples import Sample
from promm_cli.features.style_views import StyleAugmentation
from promm_cli.features.views import Augmentation
from promm_cli.models.device import move_to_device
from promm_cli.training.batch import View


class Inputs(Protocol):
    def load_rows(self, rows: np.ndarray) -> Tensor:
        """The `loaded` argument of `create_views`. Threads may call this concurrently."""

    def create_views(
        self, loaded: Tensor, names: Sequence[View], turns: np.ndarray, random: np.random.Generator
    ) -> dict[View, Tensor]:
        """`turns` holds the number of quarter turns of each row's rotated view."""


@dataclass(frozen=True)
class ImageInputs:
    samples: Sequence[Sample]
    store: ImageStore
    augmentation: Augmentation | StyleAugmentation
    device: torch.device

    def load_rows(self, rows: np.ndarray) -> Tensor:
        size = self.store.preprocess.resize
        pixels = torch.empty(len(rows), size, size, 3, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        for destination, row in zip(pixels.numpy(), rows, strict=True):
            destination[:] = self.store.load_pixels(self.samples[row])
        return pixels

    def create_views(
        self, loaded: Tensor, names: Sequence[View], turns: np.ndarray, random: np.random.Generator
    ) -> dict[View, Tensor]:
        pixels, size = move_to_device(loaded, self.device), self.store.preprocess.size
        if not len(pixels):
            return dict.fromkeys(names, pixels[:, :size, :size])
        views: dict[View, Tensor] = {"weak": self.augmentation.make_weak_view(pixels, random)}
        if "strong" in names:
            views["strong"] = self.augmentation.make_strong_view(pixels, random)
        if "rotated" in names:
            views["rotated"] = _select_rotations([views["weak"].rot90(count, (1, 2)) for count in range(4)], turns)
        return views


@dataclass(frozen=True)
class FeatureInputs:
    plain: Tensor
    strong: Mapping[int, Tensor] = field(default_factory=dict)
    """By row. A row without a strong view uses its plain one."""
    rotated: Sequence[Tensor] = ()
    """All rows after one, two and three quarter turns."""

    def load_rows(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows)

    def create_views(
        self, loaded: Tensor, names: Sequence[View], turns: np.ndarray, random: np.random.Generator
    ) -> dict[View, Tensor]:
        rows = loaded.numpy()
        plain = self.plain[rows]
        views = dict.fromkeys(names, plain)
        if "strong" in names:
            views["strong"] = plain.clone()
            if indices := [index for index, row in enumerate(rows.tolist()) if row in self.strong]:
                views["strong"][indices] = torch.stack([self.strong[row] for row in rows[indices].tolist()])
        if "rotated" in names:
            views["rotated"] = _select_rotations([plain, *(table[rows] for table in self.rotated)], turns)
        return views


def _select_rotations(by_turn: list[Tensor], turns: np.ndarray) -> Tensor:
    """Row i of `by_turn[turns[i]]`, for each i."""
    return torch.cat(by_turn)[move_to_device(turns * len(turns) + np.arange(len(turns)), by_turn[0].device)]
