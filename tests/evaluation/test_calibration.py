import numpy as np
import pytest
from scipy.special import softmax

from promm_cli.evaluation.calibration import compute_prior_accuracy, fit_temperature, match_mean_confidence
from promm_cli.evaluation.label_errors import find_mislabeled_rows
from promm_cli.evaluation.threshold import select_threshold


def simulate_predictions(size, spread, seed=0):
    """Calibrated logits, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (size, 5))
    return logits, rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)


@pytest.mark.parametrize("scale", [0.5, 10])
def test_mean_confidence_matches_accuracy_at_any_logit_scale(scale):
    logits = scale * simulate_predictions(500, 2)[0]
    assert softmax(logits / match_mean_confidence(logits, 0.7), axis=1).max(axis=1).mean() == pytest.approx(0.7, 1e-3)


def test_fit_recovers_temperature():
    logits, labels = simulate_predictions(3000, 2)
    assert fit_temperature(4 * logits, labels) == pytest.approx(4, rel=0.08)


def test_few_correct_labels_do_not_give_certainty():
    assert 0.4 < fit_temperature(2 * np.eye(3), np.arange(3)) < 1


def test_prior_is_low_for_confident_teacher_that_neighbors_contradict():
    predicted = np.arange(100) % 10
    assert 0.1 < compute_prior_accuracy(predicted, np.eye(10)[predicted], assortativity=0) < 0.25
    assert 0.9 < compute_prior_accuracy(predicted, np.eye(10)[predicted], assortativity=1) < 1


@pytest.mark.parametrize("label_count", [60, 150, 1000])
def test_threshold_rarely_passes_when_precision_is_just_too_low(label_count):
    rng = np.random.default_rng(0)
    draws = [select_threshold(rng.random(label_count), rng.random(label_count) < 0.945, 0.95) for _ in range(300)]
    assert np.mean([threshold is not None for threshold in draws]) <= 0.1


def test_threshold_reaches_precision_with_most_of_possible_coverage():
    logits, labels = simulate_predictions(50_000, 6)
    confidence, is_correct = softmax(logits, axis=1).max(axis=1), logits.argmax(axis=1) == labels
    masks = [confidence >= select_threshold(confidence[i::100], is_correct[i::100], 0.9) for i in range(100)]
    assert np.mean([is_correct[mask].mean() >= 0.9 for mask in masks]) >= 0.9
    assert np.mean(masks) > 0.7


def test_threshold_survives_one_confident_error_and_never_splits_ties():
    confidence = np.linspace(1, 0.5, 150)
    assert select_threshold(confidence, np.arange(150) != 3, 0.95) == 0.5
    assert select_threshold(np.ones(150), np.arange(150) < 100, 0.95) is None
    assert select_threshold(confidence[:44], np.ones(44, bool), 0.95) is None
    assert select_threshold(confidence[:45], np.ones(45, bool), 0.95) == confidence[44]


def test_accurate_model_flags_wrong_labels_and_overconfident_model_flags_few():
    labels = np.arange(40) % 5
    assert find_mislabeled_rows(np.r_[1, labels[1:]], softmax(4 * np.eye(5)[labels], axis=1)).tolist() == [0]
    logits, labels = simulate_predictions(400, 1)
    assert len(find_mislabeled_rows(labels, softmax(10 * logits, axis=1))) <= 400 / 20
