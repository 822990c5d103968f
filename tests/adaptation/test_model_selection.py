import numpy as np
import pytest
import torch

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.model_selection import (
    Screening,
    measure_cnn_weight,
    screen_candidates,
    screen_source_model,
    select_candidate,
)
from promm_cli.evaluation.estimate import OutOfFoldPredictions

FOLDS = np.arange(12) % 3


def make_predictions(is_correct, rows=None):
    rows = np.arange(len(is_correct)) if rows is None else rows
    probabilities = np.eye(2)[1 - np.array(is_correct, int)]
    return OutOfFoldPredictions(rows, np.zeros(len(rows), int), probabilities, np.zeros((3, 12), int))


def make_features(shift):
    generator, labels = torch.Generator().manual_seed(0), torch.arange(60) % 2
    source, target = (torch.eye(8)[labels] + 0.1 * torch.randn(60, 8, generator=generator) for _ in range(2))
    return DomainFeatures(source, labels, target + shift * torch.eye(8)[7], 2, 8)


@pytest.mark.parametrize(
    ("shift", "correct_count", "cnn_accuracy", "expected"),
    [
        (5, None, 1.0, (True, True)),
        (5, None, 0.7, (False, False)),
        (0, None, 1.0, (False, False)),
        (5, 12, 1.0, (False, False)),
        (5, 6, 0.7, (True, False)),
        (0, 6, 1.0, (True, False)),
        (0, 10, 1.0, (False, False)),
    ],
)
def test_cnn_is_tried_when_two_conditions_hold(shift, correct_count, cnn_accuracy, expected):
    frozen = make_predictions([] if correct_count is None else np.arange(12) < correct_count)
    screening = screen_candidates(make_features(shift), frozen, lambda: cnn_accuracy)
    assert (screening.tries_cnn, screening.expects_cnn) == expected


@pytest.mark.parametrize("expects_cnn", [True, False])
@pytest.mark.parametrize(("contrary_wins", "is_overruled"), [(2, False), (3, True)])
def test_labels_overrule_label_free_choice_only_when_significant(expects_cnn, contrary_wins, is_overruled):
    expected, contrary = make_predictions(np.arange(12) >= contrary_wins), make_predictions(np.ones(12))
    frozen, cnn = (contrary, expected) if expects_cnn else (expected, contrary)
    selection = select_candidate(Screening(True, expects_cnn, ""), frozen, cnn, FOLDS)
    assert selection.prefers_cnn == (expects_cnn != is_overruled)


@pytest.mark.parametrize(("confidence", "tries_cnn"), [(0.7, False), (0.8, True)])
def test_unsure_source_model_is_rejected(confidence, tries_cnn):
    probabilities = torch.tensor([[confidence, 1 - confidence]])
    assert screen_source_model(Screening(True, True, ""), probabilities).tries_cnn == tries_cnn


def test_fold_never_selects_its_own_predictor():
    frozen, cnn = make_predictions(FOLDS != 0), make_predictions(np.ones(12))
    selection = select_candidate(Screening(True, False, ""), frozen, cnn, FOLDS)
    assert selection.prefers_cnn
    # Only fold 0 favors the CNN, so the other folds give it the frozen features' wrong predictions.
    assert selection.out_of_fold.probabilities.argmax(axis=1).tolist() == (FOLDS == 0).tolist()


@pytest.mark.parametrize(
    ("cnn_classes", "expected"),
    [([0, 0, 1, 1], 1 / 2), ([0, 0, 0, 1], 1 / 3), ([0, 1, 0, 1], 0), ([0, 0, 0, 0], 0), ([1, 1, 0, 0], 0)],
)
def test_distilled_cnn_is_weighted_by_agreement_above_chance(cnn_classes, expected):
    assert measure_cnn_weight(torch.eye(2)[[0, 0, 1, 1]], torch.eye(2)[cnn_classes]) == pytest.approx(expected)
