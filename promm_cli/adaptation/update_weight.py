"""How far `adapt` moves from its parent model, given the evidence in the new target."""

import math

from torch import Tensor

UNKNOWN_SHIFT = 0.5
"""For a parent that has no statistics of its own target."""
# In units of the novelty threshold. The parent's own target scores about 0, and other domains 0.5 and above.
FULL_SHIFT_NOVELTY = 0.4
# Each of these alone gives an update weight of 1/2.
SHIFTED_IMAGE_COUNT = 400
SHIFTED_LABELS_PER_CLASS, UNSHIFTED_LABELS_PER_CLASS = 2.5, 10
MIN_WEIGHT_WITH_NEW_CLASSES = 0.5


def measure_shift(novelty: Tensor) -> float:
    """From 0 to 1: a lower confidence bound of the mean of `novelty`, which has one value per target row."""
    standard_error = float(novelty.std()) / math.sqrt(len(novelty)) if len(novelty) > 1 else math.inf
    return min(1.0, max(0.0, (float(novelty.mean()) - 2 * standard_error) / FULL_SHIFT_NOVELTY))


def compute_update_weight(shift: float, image_count: int, labels_per_class: float, has_new_classes: bool) -> float:
    """From 0, which keeps the parent's weights, toward 1, which takes the trained ones.

    Unlabeled images count only under a shift, since without one the parent has already learned from their like.
    Their evidence is quadratic, because the neighbor graph of a small target is worse than none.
    """
    image_evidence = shift * (image_count / SHIFTED_IMAGE_COUNT) ** 2
    label_evidence = labels_per_class * (shift / SHIFTED_LABELS_PER_CLASS + (1 - shift) / UNSHIFTED_LABELS_PER_CLASS)
    evidence = image_evidence + label_evidence
    return max(evidence / (1 + evidence), MIN_WEIGHT_WITH_NEW_CLASSES if has_new_classes else 0)
