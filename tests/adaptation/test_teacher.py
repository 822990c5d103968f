from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.config.recipe import load_recipe
from promm_cli.datasets.task import UNLABELED

WIDTH = 48


def generate_domains(class_sizes, shift=0.5, noise=0.9, shot_count=0):
    """Gaussian classes. The target has `shot_count` more rows per class, and is shifted toward class 0."""
    torch.manual_seed(0)
    class_count = len(class_sizes)
    centers = torch.randn(class_count, WIDTH)
    source_labels = torch.arange(class_count).repeat(20)
    source = centers[source_labels] + 0.6 * torch.randn(len(source_labels), WIDTH)
    true_labels = torch.arange(class_count).repeat_interleave(torch.tensor(class_sizes) + shot_count)
    target_centers = centers + shift * centers[0] + 0.4 * torch.randn(class_count, WIDTH)
    target = target_centers[true_labels] + noise * torch.randn(len(true_labels), WIDTH)
    return DomainFeatures(source, source_labels, target, class_count, WIDTH), true_labels


def select_shots(true_labels, shot_count):
    labels = torch.full_like(true_labels, UNLABELED)
    for label in true_labels.unique():
        labels[(true_labels == label).nonzero()[:shot_count]] = label
    return labels


def create_teacher(features):
    return GraphTeacher(load_recipe("fast", {}).teacher, features)


def remove_source_rows(features, is_removed):
    return replace(features, source=features.source[~is_removed], source_labels=features.source_labels[~is_removed])


def measure_accuracies(features, labels, true_labels):
    """Of the teacher and of its baseline, on the unlabeled rows."""
    teacher = create_teacher(features)
    return [
        (model.predict_probabilities(labels).argmax(dim=1) == true_labels)[labels == UNLABELED].float().mean().item()
        for model in (teacher, teacher.baseline)
    ]


@pytest.mark.parametrize("shot_count", [0, 3])
@pytest.mark.parametrize(
    "class_sizes",
    [[60] * 6, [8, 16, 30, 60, 120, 240], [0, 150, 150, 0, 0, 0], [6] * 120],
    ids=["uniform", "skewed", "two_classes", "many_classes"],
)
def test_teacher_is_no_worse_than_probe(class_sizes, shot_count):
    features, true_labels = generate_domains(class_sizes, shot_count=shot_count)
    teacher_accuracy, probe_accuracy = measure_accuracies(features, select_shots(true_labels, shot_count), true_labels)
    assert teacher_accuracy >= max(probe_accuracy - 0.01, 0.9)


def test_large_shift_does_not_collapse_target_into_one_class():
    features, true_labels = generate_domains([60] * 5, shift=3)
    features = replace(features, target=features.target + 4 * torch.randn(WIDTH))
    teacher_accuracy, probe_accuracy = measure_accuracies(features, select_shots(true_labels, 0), true_labels)
    assert probe_accuracy < 0.3
    assert teacher_accuracy > 0.9


def test_shift_toward_one_class_does_not_collapse_target():
    features, true_labels = generate_domains([60] * 3, shift=4, noise=0.3)
    teacher_accuracy, probe_accuracy = measure_accuracies(features, select_shots(true_labels, 0), true_labels)
    assert probe_accuracy < 0.4
    assert teacher_accuracy > 0.9


def test_labels_of_some_classes_do_not_suppress_other_classes():
    features, true_labels = generate_domains([100] * 6, noise=2.5)
    teacher = create_teacher(replace(features, target=features.target + torch.randn(WIDTH)))
    labels = torch.where(true_labels < 3, select_shots(true_labels, 10), UNLABELED)
    is_correct = teacher.predict_probabilities(labels).argmax(dim=1) == true_labels
    assert is_correct[true_labels >= 3].float().mean() > 0.55


def test_class_that_target_lacks_is_not_predicted():
    features, true_labels = generate_domains([0, 100, 100, 0, 0, 0], shift=2)
    assert measure_accuracies(features, select_shots(true_labels, 3), true_labels)[0] > 0.97


@pytest.mark.parametrize("shot_count", [0, 10])
def test_graph_of_backgrounds_does_not_override_classes(shot_count):
    features, true_labels = generate_domains([100] * 4, shift=0, noise=0.6)
    backgrounds = 3 * torch.randn(40, 4 * WIDTH)[torch.randint(40, (400,))]
    features = replace(
        features,
        source=torch.cat([features.source, 0.6 * torch.randn(80, 4 * WIDTH)], dim=1),
        target=torch.cat([features.target, backgrounds], dim=1),
        pooled_width=5 * WIDTH,
    )
    assert create_teacher(features).graph.measure_assortativity(true_labels) < 0.4
    teacher_accuracy, probe_accuracy = measure_accuracies(features, select_shots(true_labels, shot_count), true_labels)
    assert teacher_accuracy >= probe_accuracy - 0.02


def test_teacher_without_source_beats_probe():
    features, true_labels = generate_domains([80] * 5, noise=2)
    features = remove_source_rows(features, features.source_labels >= 0)
    teacher_accuracy, probe_accuracy = measure_accuracies(features, select_shots(true_labels, 2), true_labels)
    assert teacher_accuracy > probe_accuracy + 0.05


@pytest.mark.parametrize("labeled_class_count", [1, 3])
def test_class_without_examples_has_zero_probability(labeled_class_count):
    features, true_labels = generate_domains([30] * 4)
    teacher = create_teacher(remove_source_rows(features, features.source_labels >= 0))
    has_labels = true_labels < labeled_class_count
    probabilities = teacher.predict_probabilities(torch.where(has_labels, select_shots(true_labels, 2), UNLABELED))
    assert not probabilities[:, labeled_class_count:].any()
    assert (probabilities.argmax(dim=1) == true_labels)[has_labels].float().mean() > 0.95


def test_prediction_is_uniform_without_source_or_labels():
    features, true_labels = generate_domains([10] * 4)
    teacher = create_teacher(remove_source_rows(features, features.source_labels >= 0))
    torch.testing.assert_close(teacher.predict_probabilities(select_shots(true_labels, 0)), torch.full((40, 4), 0.25))


def test_appending_classes_equals_constructing_with_them():
    features, true_labels = generate_domains([30] * 4)
    features, labels = remove_source_rows(features, features.source_labels >= 0), select_shots(true_labels, 1)
    actual = create_teacher(replace(features, class_count=0)).with_class_count(4).predict_probabilities(labels)
    torch.testing.assert_close(actual, create_teacher(features).predict_probabilities(labels))


def test_class_without_source_rows_can_hold_several_clusters():
    features, clusters = generate_domains([60] * 4 + [25] * 4)
    features = replace(remove_source_rows(features, features.source_labels >= 4), class_count=5)
    labels, true_labels = select_shots(clusters, 2).clamp(max=4), clusters.clamp(max=4)
    assert measure_accuracies(features, labels, true_labels)[0] > 0.95


@pytest.mark.parametrize("seed", range(15))
def test_degenerate_inputs_give_distributions_that_keep_labels(seed):
    torch.manual_seed(seed)
    class_count, row_count, source_count = 1 + seed % 4, (1, 2, 3, 9, 30)[seed % 5], (0, 1, 12)[seed % 3]
    target = torch.randn(1 if seed % 7 == 0 else row_count, 8).expand(row_count, 8)
    source_labels, labels = torch.randint(class_count, (source_count,)), torch.randint(-1, class_count, (row_count,))
    features = DomainFeatures(torch.randn(source_count, 8), source_labels, target, class_count, 8)
    probabilities = create_teacher(features).predict_probabilities(labels)
    torch.testing.assert_close(probabilities, normalize(probabilities.abs(), p=1))
    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(row_count))
    assert probabilities.argmax(dim=1)[labels >= 0].equal(labels[labels >= 0])
