"""Estimating accuracy on the target from out-of-fold predictions of its labeled images."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import beta

from promm_cli.artifacts.manifest import Estimate
from promm_cli.datasets.task import UNLABELED
from promm_cli.evaluation.metrics import compute_group_weights, count_group_sizes

CONFIDENCE_LEVEL = 0.9
MIN_EFFECTIVE_COUNT = 3
MIN_RANDOM_COUNT = 20
"""From this many random labels, unmarked ones are not used, since a user may have chosen those for being typical."""
# The final model can differ from a fold's only where they disagree. The interval allows for a net loss or gain on
# these fractions of such rows. A gain is likelier, since the final model has more labels.
MAX_LOSS_FRACTION, MAX_GAIN_FRACTION = 0.2, 0.5


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """Labeled rows, each classified by a fit that did not have its label."""

    rows: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    fold_classes: np.ndarray
    """[folds, all rows]: the class that each fold's fit predicts."""

    def find_correct_rows(self) -> np.ndarray:
        """A mask over all rows. It is False for those in no fold."""
        is_correct = np.zeros(self.fold_classes.shape[1], bool)
        is_correct[self.rows] = self.probabilities.argmax(axis=1) == self.labels
        return is_correct


@dataclass(frozen=True)
class WeightedLabels:
    """The labeled rows that represent the target."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    """They sum to the number of independent random labels that would give the same variance (Kish, 1965)."""

    @property
    def effective_count(self) -> float:
        return float(self.weights.sum())


def weight_labels(
    out_of_fold: OutOfFoldPredictions,
    predicted: np.ndarray,
    labels: np.ndarray,
    sampling: np.ndarray,
    group_ids: np.ndarray,
    min_class_size: int = 2,
) -> WeightedLabels:
    """Select and weight the labels so that their mean estimates a mean over the target.

    Args:
        out_of_fold: The cross-validation of the pipeline.
        predicted: The class that the final model predicts for each target row.
        labels: The class of each row, or UNLABELED.
        sampling: For each row "random", "active" or "". Random rows have equal weights, active rows are not used,
            and unmarked rows are weighted by the class prior.
        group_ids: Near duplicates share one, and count as one label.
        min_class_size: Unmarked rows are used only in classes with this many labeled groups. A fit without the only
            label of a class is a much worse model than the final one.
    """
    labeled = labels != UNLABELED
    rows = out_of_fold.rows[sampling[out_of_fold.rows] == "random"]
    weights = compute_group_weights(group_ids[rows])
    if len(np.unique(group_ids[rows])) < MIN_RANDOM_COUNT:
        class_count = out_of_fold.probabilities.shape[1]
        class_sizes = np.bincount(labels[labeled], 1 / count_group_sizes(group_ids[labeled]), class_count)
        is_usable = (sampling[out_of_fold.rows] == "") & (class_sizes[out_of_fold.labels].round() >= min_class_size)
        shots = out_of_fold.rows[is_usable]
        class_prior = _estimate_class_prior(out_of_fold, predicted, labels)
        rows = np.concatenate([rows, shots])
        weights = np.concatenate([weights, _weight_by_class(labels[shots], group_ids[shots], class_prior)])
    return WeightedLabels(rows, labels[rows], weights)


def estimate_accuracy(
    out_of_fold: OutOfFoldPredictions, predicted: np.ndarray, weighted: WeightedLabels
) -> Estimate | None:
    """The accuracy of the final model, whose classes are `predicted`. None if too few labels support an estimate."""
    count, tail = weighted.effective_count, (1 - CONFIDENCE_LEVEL) / 2
    if count < MIN_EFFECTIVE_COUNT:
        return None
    accuracy = float(np.average(score_labels(out_of_fold, predicted, weighted), weights=weighted.weights))
    correct, wrong = accuracy * count, (1 - accuracy) * count
    # Clopper and Pearson's interval, on the effective count (Korn and Graubard, 1998).
    low = beta.ppf(tail, correct, wrong + 1) if correct > 0 else 0
    high = beta.isf(tail, correct + 1, wrong) if wrong > 0 else 1
    disagreement = (out_of_fold.fold_classes != predicted).mean()
    return Estimate(
        accuracy=accuracy,
        low=max(0.0, accuracy - float(np.hypot(accuracy - low, MAX_LOSS_FRACTION * disagreement))),
        high=min(1.0, accuracy + float(np.hypot(high - accuracy, MAX_GAIN_FRACTION * disagreement))),
        label_count=len(weighted.rows),
    )


def score_labels(out_of_fold: OutOfFoldPredictions, predicted: np.ndarray, weighted: WeightedLabels) -> np.ndarray:
    """Whether each of `weighted.rows` is correct. A row that the final model misses despite its label is not."""
    return out_of_fold.find_correct_rows()[weighted.rows] & (predicted[weighted.rows] == weighted.labels)


def _estimate_class_prior(out_of_fold: OutOfFoldPredictions, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The predicted class frequencies, interpolated with those of the labels by the cross-validated accuracy.

    A poor model predicts most often the classes that it recalls best, so its frequencies would inflate the estimate.
    """
    class_count, labeled = out_of_fold.probabilities.shape[1], labels != UNLABELED
    frequencies = np.bincount(np.where(labeled, labels, predicted), minlength=class_count) / len(labels)
    label_frequencies = (np.bincount(labels[labeled], minlength=class_count) + 1) / (labeled.sum() + class_count)
    accuracy = out_of_fold.find_correct_rows().sum() / max(1, len(out_of_fold.rows))
    reliability = max(0.0, (accuracy * class_count - 1) / (class_count - 1))
    return reliability * frequencies + (1 - reliability) * label_frequencies


def _weight_by_class(labels: np.ndarray, group_ids: np.ndarray, class_prior: np.ndarray) -> np.ndarray:
    if not len(labels):
        return np.zeros(0)
    weights = class_prior[labels] / np.bincount(labels)[labels]
    # Nothing is known about the classes without rows, so together they add the variance of one label of their weight.
    variance = np.square(np.bincount(group_ids, weights)).sum() + (1 - weights.sum()) ** 2
    return weights / weights.sum() / variance
