import numpy as np
import pytest

from promm_cli.evaluation.estimate import OutOfFoldPredictions, estimate_accuracy, weight_labels


def run_estimate(true_labels, predicted, rows, sampling="", group_ids=None, fold_classes=None):
    """The estimate for a model that fits its labels, and whose folds predict `predicted`."""
    rows, size = np.asarray(rows, int), len(true_labels)
    labels, marks = np.full(size, -1), np.full(size, "", "U6")
    labels[rows], marks[rows] = true_labels[rows], sampling
    probabilities = np.eye(true_labels.max() + 1)[predicted[rows]]
    fold_classes = predicted if fold_classes is None else fold_classes
    out_of_fold = OutOfFoldPredictions(rows, labels[rows], probabilities, fold_classes[None])
    final = np.where(labels >= 0, labels, predicted)
    group_ids = np.arange(size) if group_ids is None else group_ids
    return estimate_accuracy(out_of_fold, final, weight_labels(out_of_fold, final, labels, marks, group_ids))


def simulate_target(rng, class_prior, recalls, size=2000):
    labels = rng.choice(len(class_prior), size, p=class_prior)
    wrong = (labels + rng.integers(1, len(class_prior), size)) % len(class_prior)
    return labels, np.where(rng.random(size) < np.array(recalls)[labels], labels, wrong)


def draw_shots(rng, labels, count):
    return np.concatenate([rng.permutation(np.flatnonzero(labels == label))[:count] for label in np.unique(labels)])


@pytest.mark.parametrize("sampling", ["random", ""])
def test_estimate_is_unbiased_and_interval_covers_on_skewed_target(sampling):
    rng = np.random.default_rng(0)
    labels, predicted = simulate_target(rng, [0.7, 0.1, 0.1, 0.1], [0.95, 0.7, 0.7, 0.7])
    draws = [rng.permutation(len(labels))[:40] if sampling else draw_shots(rng, labels, 10) for _ in range(200)]
    results, accuracy = (
        [run_estimate(labels, predicted, rows, sampling) for rows in draws],
        (labels == predicted).mean(),
    )
    assert np.mean([result.accuracy for result in results]) == pytest.approx(accuracy, abs=0.015 if sampling else 0.05)
    assert np.mean([result.low <= accuracy <= result.high for result in results]) >= 0.88


@pytest.mark.parametrize("other_sampling", ["active", ""])
def test_selected_rows_do_not_change_estimate_from_random_rows(other_sampling):
    labels, predicted = simulate_target(np.random.default_rng(1), [0.5, 0.5], [0.7, 0.7])
    typical_rows = np.flatnonzero(labels == predicted)[-100:]
    mixed = run_estimate(labels, predicted, [*range(30), *typical_rows], ["random"] * 30 + [other_sampling] * 100)
    expected = run_estimate(labels, predicted, range(30), "random")
    assert mixed.model_dump() == pytest.approx(expected.model_dump())


def test_no_estimate_without_representative_labels():
    labels = np.arange(200) % 10
    assert run_estimate(labels, labels, []) is None
    assert run_estimate(labels, labels, range(100), "active") is None
    assert run_estimate(labels, labels, range(10)) is None, "one label a class"
    assert run_estimate(labels, labels, np.flatnonzero(labels < 2)) is None, "labels of two classes in ten"
    assert run_estimate(labels, labels, range(20)).label_count == 20


def test_constant_prediction_is_estimated_at_chance():
    labels = np.arange(400) % 4
    assert run_estimate(labels, np.zeros(400, int), range(12)).accuracy == pytest.approx(0.25)


@pytest.mark.parametrize("sampling", ["random", ""])
def test_group_counts_as_one_label(sampling):
    labels = np.arange(400) // 10 % 2
    single = run_estimate(labels, labels, range(0, 100, 10), sampling)
    grouped = run_estimate(labels, labels, range(100), sampling, group_ids=np.arange(400) // 10)
    assert (
        grouped.low == pytest.approx(single.low)
        and grouped.low < run_estimate(labels, labels, range(100), sampling).low
    )


def test_interval_widens_where_final_model_differs_from_folds():
    labels, predicted = simulate_target(np.random.default_rng(2), [0.5, 0.5], [0.6, 0.6])
    same, different = (
        run_estimate(labels, predicted, range(50), "random", fold_classes=c) for c in (predicted, labels)
    )
    assert different.accuracy == same.accuracy and different.low < same.low and different.high > same.high + 0.05


def test_model_that_misses_its_own_labels_gets_no_credit_from_its_teacher():
    labels, rows = np.arange(100) % 4, np.arange(100)
    out_of_fold, predicted = OutOfFoldPredictions(rows, labels, np.eye(4)[labels], labels[None]), np.zeros(100, int)
    weighted = weight_labels(out_of_fold, predicted, labels, np.full(100, "random"), rows)
    assert estimate_accuracy(out_of_fold, predicted, weighted).accuracy == pytest.approx(0.25)
