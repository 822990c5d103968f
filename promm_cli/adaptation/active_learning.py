"""Selecting the target rows whose labels would help most."""

import math

import torch
from torch import Tensor

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.projection import center_and_normalize, l2_normalize
from promm_cli.adaptation.subsampling import subsample_by_class, subsample_indices
from promm_cli.adaptation.teacher import GraphTeacher

# One selection considers this many rows, or more for a large budget.
POOL_SIZE = 2000
MAX_REFERENCE_ROWS = 1000
NOISE_VARIANCE = 0.3
NOVELTY_NEIGHBOR_COUNT = 3
NOVELTY_EXPONENT = 8
MIN_WEIGHT = 1e-3


class ActiveSelector:
    """V-optimal design for a linear model on the teacher's points, weighted by where the teacher may be wrong.

    Each selected row is the one whose label most reduces the weighted posterior variance of the unlabeled rows. That
    favors rows that are typical of many others and unlike the labeled ones, and never two copies of one image.
    """

    def __init__(self, teacher: GraphTeacher, features: DomainFeatures) -> None:
        self._points, self._smoothed_points = teacher.points, teacher.smoothed_points
        width = features.pooled_width
        rows = subsample_by_class(features.source_labels, features.class_count, MAX_REFERENCE_ROWS)
        self._pooled_source = _center_rows(features.source[rows, :width])
        self._pooled_target = _center_rows(features.target[:, :width])

    def select_rows(
        self, count: int, candidates: Tensor, answered: Tensor, references: Tensor, probabilities: Tensor | None
    ) -> list[int]:
        """At most `count` of `candidates`, the most useful first. A larger `count` extends the same sequence.

        Args:
            count: The number of rows to select.
            candidates: The indices of the rows that may be selected.
            answered: The indices of the rows that have a label, were skipped or are about to be labeled.
            references: The indices of the labeled rows, except those of the class `other`.
            probabilities: The teacher's prediction for all rows, or None while it has none.
        """
        pool = candidates[subsample_indices(len(candidates), max(POOL_SIZE, 4 * count))]
        if not len(pool):
            return []
        weights = _compute_uncertainty(probabilities[pool]) if probabilities is not None else torch.ones(len(pool))
        weights = weights + self._compute_novelty(pool, references) + MIN_WEIGHT
        factors = _compute_covariance_factors(self._embed_rows(pool), self._embed_rows(answered))
        return pool[_minimize_variance(factors, weights, min(count, len(pool)))].tolist()

    def _embed_rows(self, rows: Tensor) -> Tensor:
        """The kernel is the mean of those of the teacher's two regression models."""
        return torch.cat([l2_normalize(self._points[rows]), self._smoothed_points[rows]], dim=1) / math.sqrt(2)

    def _compute_novelty(self, pool: Tensor, references: Tensor) -> Tensor:
        """Near 1 for the rows that are farthest from all labeled images, which may belong to no class.

        The teacher is often confident about such rows, so its uncertainty does not find them.
        """
        references = references[subsample_indices(len(references), MAX_REFERENCE_ROWS)]
        known = torch.cat([self._pooled_source, self._pooled_target[references]])
        if len(known) < NOVELTY_NEIGHBOR_COUNT:
            return torch.zeros(len(pool))
        similarities = (self._pooled_target[pool] @ known.T).topk(NOVELTY_NEIGHBOR_COUNT).values.mean(dim=1)
        return (similarities.argsort(descending=True).argsort() / len(pool)) ** NOVELTY_EXPONENT


def _center_rows(features: Tensor) -> Tensor:
    points = l2_normalize(features)
    return center_and_normalize(points)


def _compute_uncertainty(probabilities: Tensor) -> Tensor:
    """One minus the margin between the two most probable classes."""
    first, second = probabilities.topk(2).values.T
    return 1 - (first - second)


def _compute_covariance_factors(points: Tensor, observed: Tensor) -> Tensor:
    """A matrix whose Gram matrix is the posterior covariance of `points`, given labels at `observed`."""
    precision = torch.eye(points.shape[1]).double() + (observed.T @ observed).double() / NOISE_VARIANCE
    factor = torch.linalg.cholesky(precision, upper=True).float()
    return torch.linalg.solve_triangular(factor, points, upper=True, left=False).contiguous()


def _minimize_variance(factors: Tensor, weights: Tensor, count: int) -> list[int]:
    """Greedy selection with rank-one updates, so the covariance matrix is never formed. Modifies `factors`."""
    # For each row, the weighted sum of its squared covariances with all rows.
    gains = (factors @ (factors.T @ (weights[:, None] * factors)) * factors).sum(dim=1)
    variances = factors.square().sum(dim=1) + NOISE_VARIANCE
    selected = []
    for _ in range(count):
        selected.append(row := int((gains / variances).argmax()))
        variance = float(variances[row])
        direction = factors[row] / math.sqrt(variance)
        covariances = factors @ direction
        weighted = weights * covariances
        gains += covariances * (covariances * (weighted @ covariances) - 2 * (factors @ (weighted @ factors)))
        gains[row] = -torch.inf
        variances -= covariances.square()
        factors.addr_(covariances, direction, alpha=-1 / (1 + math.sqrt(NOISE_VARIANCE / variance)))
    return selected
