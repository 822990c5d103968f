"""Selecting a confidence threshold with a guaranteed precision, by Learn then Test (Angelopoulos et al., 2021)."""

import math

import numpy as np
from scipy.stats import binom

MAX_FAILURE_PROBABILITY = 0.1


def select_threshold(confidence: np.ndarray, is_correct: np.ndarray, target_precision: float) -> float | None:
    """The lowest threshold at which precision is at least `target_precision` with 90% confidence, if there is one.

    Each threshold gets an exact binomial test. Trying all would pass one by chance, so the tests run in fixed
    sequences, from high to low thresholds, that stop at their first failure. The sequences start at doubling numbers
    of accepted images, and share the failure probability. The rows must be independent.
    """
    if len(confidence) < compute_min_label_count(target_precision):
        return None
    order = np.argsort(-confidence, kind="stable")
    confidence, error_counts = confidence[order], np.cumsum(~is_correct[order])
    counts = np.flatnonzero(np.diff(confidence, append=-1)) + 1  # a threshold cannot split equal confidences
    sequence_count = 1 + int(math.log2(len(confidence) / compute_min_label_count(target_precision)))
    level = MAX_FAILURE_PROBABILITY / sequence_count
    passes = binom.cdf(error_counts[counts - 1], counts, 1 - target_precision) <= level
    starts = np.searchsorted(counts, compute_min_label_count(target_precision, level) * 2 ** np.arange(sequence_count))
    last_start = max((start for start in starts.clip(max=len(counts) - 1) if passes[start]), default=None)
    if last_start is None:
        return None
    return float(confidence[counts[last_start + np.cumprod(passes[last_start:]).sum() - 1] - 1])


def compute_min_label_count(target_precision: float, level: float = MAX_FAILURE_PROBABILITY) -> int:
    """The number of accepted images that can show `target_precision`, if all are correct."""
    return math.ceil(math.log(level) / math.log(target_precision))
