"""Scoring predictions against true labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from promm_cli.datasets.task import UNLABELED

Z_95 = 1.959964
CALIBRATION_BIN_COUNT = 15


@dataclass(frozen=True)
class ClassScore:
    accuracy: float
    count: int
    mistaken_for: str | None
    """The most frequent prediction among its errors."""


@dataclass(frozen=True)
class Score:
    accuracy: float
    interval: tuple[float, float]
    """Wilson's 95% interval, in which a group of near duplicates counts as one image."""
    mean_class_accuracy: float
    ece: float
    count: int
    per_class: dict[str, ClassScore]


def compute_score(
    probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str], group_ids: np.ndarray
) -> Score | None:
    """UNLABELED rows are excluded. None if there are no others."""
    probabilities, labels, group_ids = (values[labels != UNLABELED] for values in (probabilities, labels, group_ids))
    if not len(labels):
        return None
    predicted = probabilities.argmax(axis=1)
    correct = predicted == labels
    per_class = {}
    for index, row in enumerate(compute_confusion_matrix(labels, predicted, len(classes))):
        if row.any():
            errors = np.where(np.arange(len(row)) == index, 0, row)
            mistaken_for = classes[int(errors.argmax())] if errors.any() else None
            per_class[classes[index]] = ClassScore(float(row[index] / row.sum()), int(row.sum()), mistaken_for)
    return Score(
        accuracy=float(correct.mean()),
        interval=compute_wilson_interval(float(correct.mean()), float(compute_group_weights(group_ids).sum())),
        mean_class_accuracy=float(np.mean([result.accuracy for result in per_class.values()])),
        ece=compute_calibration_error(probabilities.max(axis=1), correct),
        count=len(labels),
        per_class=per_class,
    )


def compute_confusion_matrix(labels: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Rows are true classes."""
    return np.bincount(labels * class_count + predicted, minlength=class_count**2).reshape(class_count, class_count)


def compute_group_weights(group_ids: np.ndarray) -> np.ndarray:
    """Equal weights that sum to the effective sample size, if the rows of a group are fully correlated."""
    return np.full(len(group_ids), len(group_ids) / max(1, count_group_sizes(group_ids).sum()))


def count_group_sizes(group_ids: np.ndarray) -> np.ndarray:
    """The size of each row's group."""
    _, inverse, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    return sizes[inverse]


def compute_wilson_interval(proportion: float, count: float, z: float = Z_95) -> tuple[float, float]:
    center = (proportion * count + z**2 / 2) / (count + z**2)
    half_width = z * (proportion * (1 - proportion) * count + z**2 / 4) ** 0.5 / (count + z**2)
    return max(0.0, center - half_width), min(1.0, center + half_width)


def compute_calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The gap between confidence and accuracy, averaged over equal-width bins by their size."""
    bins = np.minimum(confidence * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, weights=confidence - correct)).sum() / len(correct))


def compute_accuracy_by_coverage(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Entry k is the accuracy of the k + 1 most confident predictions."""
    return np.cumsum(correct[np.argsort(-confidence, kind="stable")]) / np.arange(1, len(correct) + 1)
