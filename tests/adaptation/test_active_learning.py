import torch

from promm_cli.adaptation.active_learning import (
    NOISE_VARIANCE,
    ActiveSelector,
    _compute_covariance_factors,
    _minimize_variance,
)
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.config.recipe import load_recipe

NO_ROWS = torch.zeros(0, dtype=torch.int64)


def create_selector(cluster_sizes, source_cluster_count=0):
    """Returns the selector and the cluster of each target row."""
    generator = torch.Generator().manual_seed(0)
    centers = torch.randn(len(cluster_sizes), 64, generator=generator)
    clusters = torch.repeat_interleave(torch.tensor(cluster_sizes))
    source_labels = torch.arange(source_cluster_count).repeat(20)
    source, target = (
        centers[labels] + 0.3 * torch.randn(len(labels), 64, generator=generator)
        for labels in (source_labels, clusters)
    )
    features = DomainFeatures(source, source_labels, target, source_cluster_count, 64)
    return ActiveSelector(GraphTeacher(load_recipe("fast", {}).teacher, features), features), clusters


def test_rank_one_updates_match_explicit_covariance():
    generator = torch.Generator().manual_seed(0)
    points, weights = torch.randn(60, 12, generator=generator) / 3, torch.rand(60, generator=generator)
    kernel, rows = (points @ points.T).double(), [0, 1]
    for _ in range(10):
        noisy_kernel = kernel[rows][:, rows] + NOISE_VARIANCE * torch.eye(len(rows))
        covariance = (kernel - kernel[:, rows] @ torch.linalg.solve(noisy_kernel, kernel[rows]))[2:, 2:]
        gains = covariance.square() @ weights[2:].double() / (covariance.diag() + NOISE_VARIANCE)
        gains[[row - 2 for row in rows[2:]]] = 0
        rows.append(2 + int(gains.argmax()))
    actual = _minimize_variance(_compute_covariance_factors(points[2:], points[:2]), weights[2:], 10)
    assert [2 + row for row in actual] == rows[2:]


def test_selection_covers_clusters_that_have_no_answer():
    selector, clusters = create_selector([40] * 6)
    answered = torch.tensor([0, 1, 40, 41])
    candidates = torch.tensor([row for row in range(240) if row not in answered])
    rows = selector.select_rows(4, candidates, answered, answered, None)
    assert sorted(clusters[rows].tolist()) == [2, 3, 4, 5]
    all_rows = selector.select_rows(999, candidates, answered, answered, None)
    assert all_rows[:4] == rows and sorted(all_rows) == candidates.tolist()


def test_selection_finds_unknown_cluster_despite_confident_teacher():
    selector, clusters = create_selector([60, 60, 60, 12], source_cluster_count=3)
    probabilities = torch.tensor([0.85, 0.1, 0.05]).repeat(len(clusters), 1)
    probabilities[clusters == 3] = torch.tensor([1.0, 0, 0])
    assert 3 in clusters[selector.select_rows(4, torch.arange(len(clusters)), NO_ROWS, NO_ROWS, probabilities)]
