"""Batches as a pure function of the seed and the step, so resuming needs no sampler state and threads no order."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from promm_cli.datasets.task import DomainData, Task
from promm_cli.models import distributed
from promm_cli.training.batch import Batch, LabeledViews, RequiredViews, UnlabeledViews, View
from promm_cli.training.inputs import Inputs

UPRIGHT_PROBABILITY = 0.7


class BatchParts[T](NamedTuple):
    source: T
    labeled: T
    unlabeled: T


class CyclicSampler:
    """Iterates over `rows` repeatedly, in a new order for each epoch."""

    def __init__(self, rows: np.ndarray, batch_size: int, seed: tuple[int, ...]) -> None:
        self._rows = rows
        self._batch_size = batch_size if len(rows) else 0
        self._permute = lru_cache(maxsize=4)(lambda epoch: np.random.default_rng([*seed, epoch]).permutation(rows))

    def get_rows(self, batch_index: int) -> np.ndarray:
        if not self._batch_size:
            return self._rows[:0]
        first_epoch, start = divmod(batch_index * self._batch_size, len(self._rows))
        epochs = range(first_epoch, first_epoch + (start + self._batch_size - 1) // len(self._rows) + 1)
        return np.concatenate([self._permute(epoch) for epoch in epochs])[start : start + self._batch_size]


@dataclass
class BatchSampler:
    task: Task
    inputs: BatchParts[Inputs]
    required_views: RequiredViews
    sizes: BatchParts[int]
    balanced: bool
    teacher_probabilities: Tensor | None
    """For each target row."""
    seed: int
    entry_steps: np.ndarray | None = None
    """For each target row, the first step at which its label may be used. By default 0."""

    def __post_init__(self) -> None:
        source, target = self.task.source, self.task.target
        labeled_rows = target.labeled_rows
        entry_steps = np.zeros_like(labeled_rows) if self.entry_steps is None else self.entry_steps[labeled_rows]
        self._source = CyclicSampler(self._balance_rows(source, source.labeled_rows), self.sizes.source, (self.seed, 0))
        self._labeled_by_start = {
            start: CyclicSampler(
                self._balance_rows(target, labeled_rows[entry_steps <= start]), self.sizes.labeled, (self.seed, 1)
            )
            for start in {0, *entry_steps.tolist()}
        }
        # A fully labeled target uses its labeled rows as the unlabeled part too.
        unlabeled_rows = (
            target.unlabeled_rows if len(target.unlabeled_rows) else self._balance_rows(target, labeled_rows)
        )
        unlabeled_size = self.sizes.unlabeled if self.required_views.unlabeled else 0
        self._unlabeled = CyclicSampler(unlabeled_rows, unlabeled_size, (self.seed, 2))

    def get_rows(self, step: int) -> BatchParts[np.ndarray]:
        """Each part's rows within its own domain."""
        labeled = self._labeled_by_start[max(start for start in self._labeled_by_start if start <= step)]
        samplers = (self._source, labeled, self._unlabeled)
        return BatchParts(*(sampler.get_rows(_get_batch_index(step)) for sampler in samplers))

    def load_inputs(self, step: int) -> BatchParts[Tensor]:
        """The work of a step that threads may do in advance."""
        parts = zip(self.inputs, self.get_rows(step), strict=True)
        return BatchParts(*(inputs.load_rows(rows) for inputs, rows in parts))

    def _balance_rows(self, domain: DomainData, rows: np.ndarray) -> np.ndarray:
        return _oversample_classes(rows, domain.labels[rows]) if self.balanced else rows

    def build_batch(self, step: int, loaded: BatchParts[Tensor]) -> Batch:
        rows, required = self.get_rows(step), self.required_views
        random = np.random.default_rng([self.seed, 3, _get_batch_index(step)])

        def create_views(inputs: Inputs, part: Tensor, names: tuple[View, ...]) -> dict[str, Tensor]:
            turns = random.integers(4, size=len(part)) * (random.random(len(part)) >= UPRIGHT_PROBABILITY)
            views = dict.fromkeys(("weak", "strong", "rotated"), torch.empty(0))
            views.update(inputs.create_views(part, names, turns, random).items())
            return {**views, "turns": torch.from_numpy(turns)}

        guide = torch.empty(0) if self.teacher_probabilities is None else self.teacher_probabilities[rows.unlabeled]
        unlabeled = create_views(self.inputs.unlabeled, loaded.unlabeled, required.unlabeled)
        source = create_views(self.inputs.source, loaded.source, required.labeled)
        labeled = create_views(self.inputs.labeled, loaded.labeled, required.labeled)
        return Batch(
            LabeledViews(**source, labels=torch.from_numpy(self.task.source.labels[rows.source])),
            LabeledViews(**labeled, labels=torch.from_numpy(self.task.target.labels[rows.labeled])),
            UnlabeledViews(**unlabeled, guide=guide),
        )


def _get_batch_index(step: int) -> int:
    return step * distributed.get_world_size() + distributed.get_rank()


def _oversample_classes(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Repeat the rows of small classes until each class has as many as the largest."""
    if not len(rows):
        return rows
    return np.concatenate([np.resize(rows[labels == label], np.bincount(labels).max()) for label in np.unique(labels)])
