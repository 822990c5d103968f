import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from promm_cli.adaptation.cross_validation import FOLD_COUNT, NO_FOLD, assign_folds, predict_out_of_fold


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_stratified_and_keep_groups_whole(seed):
    rng = np.random.default_rng(seed)
    group_ids = rng.integers(40, size=200)
    labels = np.where(rng.random(200) < 0.5, group_ids % 4, -1)
    folds = assign_folds(torch.from_numpy(labels), group_ids, has_source=True).numpy()
    assert ((folds == NO_FOLD) == (labels == -1)).all()
    groups, group_folds = np.unique([group_ids[labels >= 0], folds[labels >= 0]], axis=1)
    assert len(groups) == len(set(groups))
    assert all(np.ptp(np.bincount(group_folds[groups % 4 == label], minlength=FOLD_COUNT)) <= 1 for label in range(4))


def test_single_labels_are_held_out_only_if_source_defines_classes():
    labels, group_ids = torch.tensor([0, 1, 2, -1]), np.arange(4)
    assert assign_folds(labels, group_ids, has_source=True).tolist() == [0, 0, 0, NO_FOLD]
    assert assign_folds(labels, group_ids, has_source=False).tolist() == [NO_FOLD] * 4


def test_no_fit_sees_label_of_row_that_it_predicts():
    labels = torch.tensor([1, 1, 1, 2, 2, 2, -1])
    folds = assign_folds(labels, np.arange(7), has_source=False)
    (result,) = predict_out_of_fold([lambda given: one_hot(given.clamp(min=0), 3).float()], labels, folds, 3)
    assert result.rows.tolist() == list(range(6)) and not result.find_correct_rows().any()
    assert (result.fold_classes == labels.numpy()).sum(axis=1).tolist() == [4] * FOLD_COUNT
