"""How far the target is from the source, in units of the distance between classes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from promm_cli.adaptation.probe import Examples
from promm_cli.adaptation.projection import l2_normalize

EPSILON = 1e-9


@dataclass(frozen=True)
class DomainShift:
    squared_distance: float
    """From the target's mean to the source's, under the class prior that the nearest class means predict."""
    between_class_variance: float
    target_variance: float

    def compute_baseline_reliability(self, label_count: int) -> float:
        """From 0, where the shift decides the baseline's class prior, to 1, where the target's classes do.

        The source and the mean of `label_count` labeled rows both locate the target, so their precisions add.
        """
        error = 1 / (1 / self.squared_distance + label_count / self.target_variance)
        return self.between_class_variance / (self.between_class_variance + error)


def measure_domain_shift(source: Examples, target: Tensor) -> DomainShift:
    if not len(source.features):
        return DomainShift(squared_distance=EPSILON, between_class_variance=1, target_variance=1)
    target, class_sizes = l2_normalize(target), source.targets.sum(dim=0)
    class_means = (source.targets.T @ l2_normalize(source.features) / class_sizes[:, None])[class_sizes > 0]
    # A skewed class prior also moves the mean, but leaves each row near the mean of a class.
    offset = target.mean(dim=0) - class_means[torch.cdist(target, class_means).argmin(dim=1)].mean(dim=0)
    target_variance = float(target.var(dim=0, correction=0).sum()) + EPSILON
    # A shift also contracts the normalized target, whose classes cannot differ by more than its rows do.
    between_class_variance = min(target_variance, float(class_means.var(dim=0, correction=0).sum()))
    return DomainShift(float(offset.square().sum()) + EPSILON, between_class_variance, target_variance)
