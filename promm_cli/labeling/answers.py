"""What a label file says about each target row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from promm_cli.datasets.classes import Classes
from promm_cli.datasets.samples import Sampling
from promm_cli.datasets.task import UNLABELED


@dataclass(frozen=True)
class Answer:
    label: str | None = None
    is_skipped: bool = False
    sampling: Sampling | None = None

    @property
    def is_given(self) -> bool:
        return self.label is not None or self.is_skipped

    @property
    def is_pending(self) -> bool:
        """True for a row that `suggest` selected and nobody has filled in."""
        return self.sampling is not None and not self.is_given


Answers = Mapping[int, Answer]
"""By target row, in the order of the label file. A row without a label, a skip or a sampling is absent."""


def encode_labels(answers: Answers, classes: Classes, row_count: int) -> NDArray[np.int64]:
    """The class index of each row, or UNLABELED."""
    labels = np.full(row_count, UNLABELED, dtype=np.int64)
    for row, answer in answers.items():
        if answer.label is not None:
            labels[row] = classes.index(answer.label)
    return labels


def collect_classes(base_classes: list[str], answers: Answers) -> Classes:
    """`base_classes` keep their indices, and the other labels follow in sorted order."""
    classes = Classes(base_classes)
    classes.add(sorted({answer.label for answer in answers.values() if answer.label is not None}))
    return classes
