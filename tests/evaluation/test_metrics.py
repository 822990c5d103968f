import numpy as np
import pytest

from promm_cli.evaluation.metrics import compute_calibration_error, compute_score


def test_score_excludes_unlabeled_rows():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.9, 0.1], [0.2, 0.8], [1, 0]])
    result = compute_score(probabilities, np.array([0, 1, 1, 1, -1]), "ab", np.arange(5))
    assert (result.accuracy, result.count, result.per_class["b"].mistaken_for) == (0.5, 4, "a")
    assert result.mean_class_accuracy == pytest.approx(2 / 3)
    assert result.interval == pytest.approx((0.15, 0.85), abs=0.001)


def test_group_counts_once_in_interval():
    probabilities, labels, repeated = np.eye(2)[[0, 0, 0, 1]], np.zeros(4, int), np.repeat(np.arange(4), 10)
    expected = compute_score(probabilities, labels, "ab", np.arange(4)).interval
    assert compute_score(probabilities[repeated], labels[repeated], "ab", repeated).interval == pytest.approx(expected)


def test_calibration_error_weights_bins_by_size():
    assert compute_calibration_error(np.array([0.9, 0.9, 0.5]), np.array([1, 0, 1])) == pytest.approx((0.8 + 0.5) / 3)
