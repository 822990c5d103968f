"""Deterministic subsets of rows. Rows are in digest order, so any regular subset is a random sample."""

import torch
from torch import Tensor

MAX_FIT_SAMPLES = 20_000
"""Projections and probes are fitted on at most this many rows of a domain."""


def subsample_indices(row_count: int, max_count: int) -> Tensor:
    """At most `max_count` evenly spaced indices below `row_count`."""
    return torch.arange(row_count) if row_count <= max_count else torch.arange(max_count) * row_count // max_count


def subsample_by_class(labels: Tensor, class_count: int, max_count: int = MAX_FIT_SAMPLES) -> Tensor:
    """At most `max_count` indices. Each class has its own limit, so that no small class is lost."""
    if len(labels) <= max_count:
        return torch.arange(len(labels))
    return (compute_index_within_class(labels) < max_count // class_count).nonzero().flatten()


def compute_index_within_class(labels: Tensor) -> Tensor:
    indices = torch.zeros_like(labels)
    for label in labels.unique():
        indices[labels == label] = torch.arange(int((labels == label).sum()))
    return indices
