"""Paired comparison of two models on the same labeled images."""

import math

import numpy as np
from scipy.special import betainc
from scipy.stats import norm

from promm_cli.artifacts.manifest import Comparison

SIGNIFICANCE_LEVEL = 0.05
POWER = 0.8
MIN_DIFFERENCE = 0.01
"""Smaller differences are not worth labeling for."""


def compare_models(
    is_correct: np.ndarray, is_other_correct: np.ndarray, weights: np.ndarray, disagreement: float
) -> Comparison:
    """McNemar's exact test, on counts that `weights` reduce to independent labels.

    `disagreement` is the fraction of all images, labeled or not, on which the two models predict different classes.
    """
    is_win, is_loss, count = is_correct & ~is_other_correct, is_other_correct & ~is_correct, float(weights.sum())
    wins, losses = float(weights @ is_win), float(weights @ is_loss)
    p_value = min(1.0, 2 * float(betainc(max(wins, losses), min(wins, losses) + 1, 0.5))) if wins != losses else 1.0
    difference, is_significant = (wins - losses) / count if count else None, p_value < SIGNIFICANCE_LEVEL
    required_count = detectable_difference = None
    if not is_significant and disagreement > MIN_DIFFERENCE:
        # First plan for one model being right on two thirds of the disagreements, and then for a closer result.
        planned = disagreement / 3 if count < _compute_sample_size(disagreement / 3, disagreement) else 0
        detectable_difference = max(planned, abs(difference or 0), MIN_DIFFERENCE)
        size = _compute_sample_size(detectable_difference, max(disagreement, (wins + losses) / max(1, count)))
        required_count = int(float(f"{max(size, 1.5 * count):.2g}"))
    return Comparison(
        verdict=("better" if wins > losses else "worse") if is_significant else "unknown",
        difference=difference,
        p_value=p_value,
        label_count=len(weights),
        effective_label_count=round(count),
        win_count=int(is_win.sum()),
        loss_count=int(is_loss.sum()),
        disagreement=disagreement,
        required_label_count=required_count,
        detectable_difference=detectable_difference,
    )


def _compute_sample_size(difference: float, discordance: float) -> int:
    return math.ceil((norm.ppf(1 - SIGNIFICANCE_LEVEL / 2) + norm.ppf(POWER)) ** 2 * discordance / difference**2)
