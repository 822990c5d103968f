import pytest
import torch
from torch.nn.functional import normalize

from promm_cli.adaptation import neighbors
from promm_cli.adaptation.neighbors import find_nearest_neighbors


@pytest.fixture(autouse=True)
def approximate_search(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_EXACT_SEARCH_ROWS", 0)
    monkeypatch.setattr(neighbors, "ROWS_PER_LIST", 25)


def make_points(row_count, width):
    return normalize(torch.randn(row_count, width, generator=torch.Generator().manual_seed(0)), dim=1)


def test_approximate_search_recalls_exact_neighbors():
    points = make_points(2000, 8)
    cosines, indices = find_nearest_neighbors(points, 5)
    expected_indices = (points @ points.T).topk(6).indices[:, 1:]

    assert (indices[:, :, None] == expected_indices[:, None, :]).any(dim=2).float().mean() > 0.95
    torch.testing.assert_close(cosines, (points[:, None] * points[indices]).sum(dim=2))
    assert (indices.sort().values.diff() > 0).all()


def test_approximate_search_handles_duplicates_and_empty_lists():
    points = make_points(3, 8).repeat(200, 1)
    cosines, indices = find_nearest_neighbors(points, 5)
    assert (indices % 3 == torch.arange(600)[:, None] % 3).all()
    torch.testing.assert_close(cosines, torch.ones(600, 5))


def test_neighbors_missing_from_probed_lists_have_zero_cosine():
    cosines, indices = find_nearest_neighbors(make_points(1000, 8), 400)
    assert (cosines[:, -1] == 0).all() and torch.equal(indices[:, -1], torch.arange(1000))
