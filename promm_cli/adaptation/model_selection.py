"""The rules by which `auto` chooses between frozen features and a small CNN."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom
from torch import Tensor

from promm_cli.adaptation.class_prior import count_class_frequencies
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.domain_shift import measure_domain_shift
from promm_cli.adaptation.ridge import cross_validate_ridge
from promm_cli.adaptation.source_sampling import select_source_rows
from promm_cli.adaptation.subsampling import MAX_FIT_SAMPLES, subsample_indices
from promm_cli.evaluation.estimate import OutOfFoldPredictions

# Frozen features are sufficient from this cross-validated accuracy, on at least this many labels.
SUFFICIENT_ACCURACY, MIN_LABEL_COUNT = 0.9, 10
# A squared shift above this multiple of the between-class variance hides the classes from frozen features.
MAX_SHIFT_RATIO = 4
# The CNN is competitive if its source error is at most this multiple of the frozen features', plus the tolerance.
MAX_ERROR_RATIO, ERROR_TOLERANCE = 2, 0.02
# The labels overrule the label-free choice at this one-sided p-value of a sign test.
SIGNIFICANCE_LEVEL = 0.2


@dataclass(frozen=True)
class Screening:
    """What is known before the CNN is trained."""

    tries_cnn: bool
    expects_cnn: bool
    """The label-free choice."""
    reason: str


@dataclass(frozen=True)
class Selection:
    prefers_cnn: bool
    reason: str
    out_of_fold: OutOfFoldPredictions
    """Of the whole procedure: each fold is predicted by the candidate that the other folds select."""


def screen_candidates(
    features: DomainFeatures, frozen: OutOfFoldPredictions, measure_cnn: Callable[[], float]
) -> Screening:
    """Try the CNN if two of three hold: the shift is large, frozen features fail, and the CNN fits the source.

    `measure_cnn` gives the cross-validated accuracy of its pretrained features on the rows of `select_source_rows`.
    """
    if not len(features.source):
        return Screening(False, False, "The CNN needs a source to learn from.")
    is_correct = frozen.probabilities.argmax(axis=1) == frozen.labels
    if len(is_correct) >= MIN_LABEL_COUNT and is_correct.mean() >= SUFFICIENT_ACCURACY:
        return Screening(
            False, False, f"Frozen features classify {is_correct.mean():.0%} of held-out labels correctly."
        )
    if len(frozen.fold_classes) < 2:  # the CNN trains on the first fold, so no label could compare the two
        is_correct = is_correct[:0]
    is_shifted = _measure_shift_ratio(features) > MAX_SHIFT_RATIO
    is_failing = len(is_correct) > 0 and not _is_above_halfway(is_correct.mean(), features.class_count)
    if not (is_shifted or is_failing):
        return Screening(False, False, "The domain shift is small against the distance between classes.")

    source_rows = select_source_rows(features.source_labels, features.class_count)
    source, labels = features.source[source_rows, : features.pooled_width], features.source_labels[source_rows]
    frozen_error, cnn_error = 1 - cross_validate_ridge(source, labels), 1 - measure_cnn()
    is_competitive = cnn_error <= MAX_ERROR_RATIO * frozen_error + ERROR_TOLERANCE
    errors = f"On the source, the CNN's features have {cnn_error:.0%} error and the frozen ones {frozen_error:.0%}"
    shift = "large" if is_shifted else "small"
    return Screening(
        tries_cnn=is_competitive + is_shifted + is_failing >= 2,
        expects_cnn=is_competitive and is_shifted,
        reason=f"{errors}, and the domain shift is {shift} against the distance between classes.",
    )


def screen_source_model(screening: Screening, probabilities: Tensor) -> Screening:
    """Without labels, reject a CNN whose source stage is unsure of the target: self-training would amplify noise."""
    confidence = float(probabilities.amax(dim=1).mean())
    if _is_above_halfway(confidence, probabilities.shape[1]):
        return screening
    return Screening(False, False, f"After training on the source, the CNN's mean confidence is only {confidence:.0%}.")


def select_candidate(
    screening: Screening, frozen: OutOfFoldPredictions, cnn: OutOfFoldPredictions, folds: np.ndarray
) -> Selection:
    """`cnn` covers some of the rows of `frozen`. `folds` has the fold of each target row."""
    is_shared = np.isin(frozen.rows, cnn.rows)
    frozen_correct = (frozen.probabilities.argmax(axis=1) == frozen.labels)[is_shared]
    cnn_correct = cnn.probabilities.argmax(axis=1) == cnn.labels

    def prefers_cnn(is_used: np.ndarray) -> bool:
        cnn_wins, frozen_wins = (
            (cnn_correct > frozen_correct)[is_used].sum(),
            (cnn_correct < frozen_correct)[is_used].sum(),
        )
        contrary_wins = frozen_wins if screening.expects_cnn else cnn_wins
        p_value = binom.sf(contrary_wins - 1, cnn_wins + frozen_wins, 0.5)
        return screening.expects_cnn != bool(p_value <= SIGNIFICANCE_LEVEL)

    cnn_folds = [fold for fold in np.unique(folds[frozen.rows]) if prefers_cnn(folds[cnn.rows] != fold)]
    uses_cnn, probabilities = np.isin(folds[frozen.rows], cnn_folds), frozen.probabilities.copy()
    probabilities[uses_cnn & is_shared] = cnn.probabilities[uses_cnn[is_shared]]
    is_kept = is_shared | ~uses_cnn
    fold_classes = frozen.fold_classes[~np.isin(np.unique(folds[frozen.rows]), cnn_folds)]
    fold_classes = np.concatenate([fold_classes, cnn.fold_classes]) if cnn_folds else fold_classes
    out_of_fold = OutOfFoldPredictions(
        frozen.rows[is_kept], frozen.labels[is_kept], probabilities[is_kept], fold_classes
    )

    result, reason = prefers_cnn(np.ones(len(cnn.rows), bool)), screening.reason
    if len(cnn.rows):
        counts = f"Of {len(cnn.rows)} held-out labels, the CNN has {cnn_correct.sum()} correct"
        counts += f" and the frozen features {frozen_correct.sum()}."
        reason = f"{reason} {counts}" if result == screening.expects_cnn else counts
    return Selection(result, reason, out_of_fold)


def measure_cnn_weight(frozen: Tensor, cnn: Tensor) -> float:
    """The weight of a CNN that was not selected, in a mixture with the frozen teacher's class probabilities.

    Relative to the teacher's weight it is Cohen's kappa, which is 0 for a CNN that has learned nothing.
    """
    observed = float((frozen.argmax(dim=1) == cnn.argmax(dim=1)).float().mean())
    expected = float(count_class_frequencies(frozen) @ count_class_frequencies(cnn))
    kappa = max(0.0, observed - expected) / max(1 - expected, 1e-9)
    return kappa / (1 + kappa)


def _is_above_halfway(accuracy: float, class_count: int) -> bool:
    """From chance to 1."""
    return bool(accuracy >= (1 + 1 / class_count) / 2)


def _measure_shift_ratio(features: DomainFeatures) -> float:
    source, width = features.build_source_examples(), features.pooled_width
    target = features.target[subsample_indices(len(features.target), MAX_FIT_SAMPLES), :width]
    shift = measure_domain_shift(source.with_features(source.features[:, :width]), target)
    return shift.squared_distance / max(shift.between_class_variance, 1e-9)
