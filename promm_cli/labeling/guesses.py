"""The class probabilities that a learner gives each target row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Guesses:
    class_names: list[str]
    probabilities: Tensor
    """Target rows by classes."""

    @cached_property
    def class_indices(self) -> NDArray[np.int64]:
        return self.probabilities.argmax(dim=1).numpy()

    def rank_class_names(self, row: int, count: int) -> list[str]:
        indices = self.probabilities[row].argsort(descending=True, stable=True)
        return [self.class_names[index] for index in indices[:count].tolist()]

    def rank_rows(self, class_index: int) -> list[int]:
        """The rows that are assigned to a class, most confident first."""
        rows = np.flatnonzero(self.class_indices == class_index)
        return rows[np.argsort(-self.probabilities.numpy()[rows, class_index], kind="stable")].tolist()
