"""The target's sparse neighbor graph, and label propagation over it."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from promm_cli.adaptation.neighbors import find_nearest_neighbors


class NeighborGraph:
    def __init__(self, points: Tensor, neighbor_count: int) -> None:
        size = len(points)
        cosines, self.neighbors = find_nearest_neighbors(points, min(neighbor_count, size - 1))
        edges = torch.stack([torch.arange(size).repeat_interleave(cosines.shape[1]), self.neighbors.flatten()])
        edges, weights = torch.cat([edges, edges.flip(0)], dim=1), cosines.clamp(min=0).flatten().pow(3).repeat(2)
        degrees = torch.full((size,), 1e-9).index_add_(0, edges[0], weights)
        self._transition = _build_sparse_matrix(edges, weights / degrees[edges[0]], size)
        self._symmetric = _build_sparse_matrix(edges, weights / (degrees[edges[0]] * degrees[edges[1]]).sqrt(), size)

    def average_neighbors(self, values: Tensor) -> Tensor:
        """Replace each row of `values` by the weighted mean of its neighbors' rows."""
        return self._transition @ values

    def smooth_rows(self, values: Tensor, alpha: float = 0.8, steps: int = 10) -> Tensor:
        """The mean of `values` over random walks from each row, which continue with probability `alpha`."""
        smoothed = values
        for _ in range(steps):
            smoothed = torch.addmm(values, self._transition, smoothed, beta=1 - alpha, alpha=alpha)
        return smoothed

    def measure_assortativity(self, classes: Tensor) -> float:
        """How often neighbors share a class, from 0 at chance to 1 (Newman, 2003). A single class gives 0."""
        indicators = one_hot(classes).float()
        agreement = (indicators * self.average_neighbors(indicators)).sum(dim=1).mean()
        chance = indicators.mean(dim=0).square().sum()
        return float((agreement - chance) / (1 - chance)) if chance < 1 else 0.0

    def propagate_labels(self, seeds: Tensor, alpha: float, steps: int = 20) -> Tensor:
        """Label spreading (Zhou et al., 2004). The rows of the result sum to 1."""
        scores = seeds
        for _ in range(steps):
            scores = torch.addmm(seeds, self._symmetric, scores, beta=1 - alpha, alpha=alpha)
        return scores / scores.sum(dim=1, keepdim=True)


def _build_sparse_matrix(edges: Tensor, weights: Tensor, size: int) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # torch warns that the CSR layout is in beta
        return torch.sparse_coo_tensor(edges, weights, (size, size), check_invariants=False).to_sparse_csr()
