"""Out-of-fold predictions: each labeled row is predicted by a fit that did not have its label."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.probe import fit_probe, select_labeled_examples
from promm_cli.adaptation.projection import center_and_normalize, l2_normalize
from promm_cli.adaptation.subsampling import subsample_by_class
from promm_cli.datasets.task import UNLABELED
from promm_cli.evaluation.estimate import OutOfFoldPredictions

FOLD_COUNT = 3
NO_FOLD = -1

Predict = Callable[[Tensor], Tensor]
"""From the labels of all rows to the class probabilities of all rows."""


def assign_folds(labels: Tensor, group_ids: np.ndarray, has_source: bool) -> Tensor:
    """The fold of each row, or NO_FOLD. Folds are stratified by class, and the rows of a group share one.

    `has_source` is whether a source or a parent model defines the classes. If not, each fit needs labels of two
    classes, and the only group of a class is in no fold where that is necessary.
    """
    rows = np.flatnonzero(labels.numpy() != UNLABELED)
    _, first_rows, group_indices = np.unique(group_ids[rows], return_index=True, return_inverse=True)
    group_labels = labels.numpy()[rows[first_rows]]
    is_only_group = np.bincount(group_labels)[group_labels] == 1
    # With one label a class, a fit that lacks only some of them is biased against their classes.
    fold_count = 1 if is_only_group.all() else FOLD_COUNT
    group_folds = group_labels.argsort(kind="stable").argsort() % fold_count
    if not has_source and len(np.unique(group_labels[~is_only_group])) < 2:
        group_folds[is_only_group] = NO_FOLD
    folds = np.full(len(labels), NO_FOLD)
    folds[rows] = group_folds[group_indices]
    return torch.from_numpy(folds)


def predict_out_of_fold(
    predictors: Sequence[Predict], labels: Tensor, folds: Tensor, class_count: int
) -> list[OutOfFoldPredictions]:
    """One result for each of `predictors`. `folds` is from `assign_folds`."""
    rows = (folds != NO_FOLD).nonzero().flatten()
    fold_numbers = folds[rows].unique()
    probabilities = torch.zeros(len(predictors), len(rows), class_count)
    fold_classes = torch.zeros(len(predictors), len(fold_numbers), len(labels), dtype=torch.int64)
    for fold_index, fold in enumerate(fold_numbers):
        training_labels = torch.where(folds == fold, UNLABELED, labels)
        for index, predict in enumerate(predictors):
            fold_probabilities = predict(training_labels)
            probabilities[index, folds[rows] == fold] = fold_probabilities[folds == fold]
            fold_classes[index, fold_index] = fold_probabilities.argmax(dim=1)
    return [
        OutOfFoldPredictions(rows.numpy(), labels[rows].numpy(), *arrays)
        for arrays in zip(probabilities.numpy(), fold_classes.numpy(), strict=True)
    ]


def cross_validate_source(features: DomainFeatures, group_ids: np.ndarray) -> OutOfFoldPredictions:
    """Out-of-fold predictions of a probe on the source alone. `fold_classes` covers only the subsampled rows."""
    rows = subsample_by_class(features.source_labels, features.class_count)
    points, source_labels = l2_normalize(features.source[rows, : features.pooled_width]), features.source_labels[rows]
    points = center_and_normalize(points)

    def predict(labels: Tensor) -> Tensor:
        examples = select_labeled_examples(points, labels, features.class_count).balance()
        return fit_probe(examples, l2=3e-3, iterations=12)(points).softmax(dim=1)

    folds = assign_folds(source_labels, group_ids[rows.numpy()], has_source=False)
    (result,) = predict_out_of_fold([predict], source_labels, folds, features.class_count)
    return replace(result, rows=rows.numpy()[result.rows])
