"""A closed-form linear probe, for comparing encoders on the source."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from promm_cli.adaptation.projection import center_and_normalize

FOLD_COUNT = 5
L2_PENALTY = 0.3


def cross_validate_ridge(features: Tensor, labels: Tensor, views: Tensor | None = None) -> float:
    """Out-of-fold accuracy on `features`, or on `views` [view, row, width] of their leading rows."""
    features = features.float()
    queries = normalize((features[None] if views is None else views) - features.mean(dim=0), dim=2)
    points, targets, row_count = center_and_normalize(features), one_hot(labels).float(), queries.shape[1]
    folds, correct_count = torch.arange(len(labels)) % FOLD_COUNT, 0.0
    for fold in folds.unique():
        inputs, outputs = points[folds != fold], targets[folds != fold]
        gram = inputs.T @ inputs + L2_PENALTY * torch.eye(inputs.shape[1])
        weight = torch.linalg.solve(gram, inputs.T @ (outputs - outputs.mean(dim=0)))
        rows = (folds[:row_count] == fold).nonzero().flatten()
        correct_count += float(((queries[:, rows] @ weight).argmax(dim=2) == labels[rows]).float().mean(dim=0).sum())
    return correct_count / row_count
