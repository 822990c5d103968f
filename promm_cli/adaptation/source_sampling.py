"""How much of a large source to encode: a stratified sample, doubled until a probe has learned the classes."""

from collections.abc import Callable
from itertools import count

import torch
from torch import Tensor

from promm_cli.adaptation.ridge import cross_validate_ridge
from promm_cli.adaptation.subsampling import compute_index_within_class

MIN_SAMPLE_SIZE, MIN_ROWS_PER_CLASS = 512, 16
# A doubling gains about half as much as the one before it, and little of that gain survives the domain shift.
MAX_DOUBLING_GAIN = 0.05
# From chance to 1. Below it, a flat learning curve may only mean that learning has not started.
MIN_RELATIVE_ACCURACY = 0.75


def select_source_rows(labels: Tensor, class_count: int, doubling_count: int = 0) -> Tensor:
    """Ascending. Each sample contains the smaller ones, and keeps the class prior except for rare classes."""
    size = max(MIN_SAMPLE_SIZE, MIN_ROWS_PER_CLASS * class_count)
    limits = (labels.bincount(minlength=class_count) * size // max(1, len(labels))).clamp(min=MIN_ROWS_PER_CLASS)
    return (compute_index_within_class(labels) < limits[labels] << doubling_count).nonzero().flatten()


def encode_source_sample(
    labels: Tensor, class_count: int, pooled_width: int, encode_rows: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the rows of a sufficient sample and their features. `encode_rows` gets each row at most once."""
    rows, chunks, doubling_counts = torch.zeros(0, dtype=torch.int64), [], count()
    while True:
        selected = select_source_rows(labels, class_count, next(doubling_counts))
        new_rows = selected[~torch.isin(selected, rows)]
        rows = torch.cat([rows, new_rows])
        chunks.append(encode_rows(new_rows))
        features = torch.cat(chunks)[rows.argsort()]
        if len(rows) == len(labels) or _is_sufficient(features[:, :pooled_width], labels[selected]):
            return selected, features


def _is_sufficient(features: Tensor, labels: Tensor) -> bool:
    """Whether the cross-validated accuracy is high, and close to that on two stratified halves of the rows."""
    order = labels.argsort(stable=True)
    whole, *halves = (cross_validate_ridge(features[rows], labels[rows]) for rows in (order, order[::2], order[1::2]))
    chance = float(labels.bincount().max()) / len(labels)
    is_learned = whole - chance >= MIN_RELATIVE_ACCURACY * (1 - chance)
    return is_learned and whole - sum(halves) / 2 <= MAX_DOUBLING_GAIN
