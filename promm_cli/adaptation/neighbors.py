"""Nearest-neighbor search whose memory grows linearly with the number of rows."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

# Exact search takes quadratic time, so larger inputs use an inverted-file index.
MAX_EXACT_SEARCH_ROWS = 20_000
BLOCK_SIZE = 1024
ROWS_PER_LIST = 250
PROBE_COUNT = 8
KMEANS_SAMPLES_PER_LIST = 40
KMEANS_ITERATIONS = 5


def find_nearest_neighbors(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each unit-length row: the cosines and the indices of its `count` nearest other rows."""
    if len(points) <= MAX_EXACT_SEARCH_ROWS:
        cosines, indices = _search_exactly(points, points, count + 1)
    else:
        cosines, indices = _search_inverted_file(points, count + 1)
    # The nearest row is the point itself, or a copy of it.
    return cosines[:, 1:], indices[:, 1:]


def _search_exactly(queries: Tensor, points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    blocks = [(block @ points.T).topk(count) for block in queries.split(BLOCK_SIZE)]
    return torch.cat([block.values for block in blocks]), torch.cat([block.indices for block in blocks])


def _search_inverted_file(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Assign each row to the list of its nearest centroid, and search only its `PROBE_COUNT` nearest lists.

    A row with fewer than `count` positive cosines in those lists is padded with its own index and a cosine of 0.
    """
    list_count = max(PROBE_COUNT, len(points) // ROWS_PER_LIST)
    _, probed_lists = _search_exactly(points, _fit_centroids(points, list_count), PROBE_COUNT)
    members_by_list = _group_rows_by_list(probed_lists[:, :1], list_count)
    queries_by_list = _group_rows_by_list(probed_lists, list_count)
    cosines = points.new_zeros(len(points), count)
    indices = torch.arange(len(points))[:, None].repeat(1, count)
    for members, queries in zip(members_by_list, queries_by_list, strict=True):
        candidates = points[members]
        for block in queries.split(BLOCK_SIZE):
            matches = (points.index_select(0, block) @ candidates.T).topk(min(count, len(members)), sorted=False)
            merged = torch.cat([cosines[block], matches.values], dim=1).topk(count)
            cosines[block] = merged.values
            indices[block] = torch.cat([indices[block], members[matches.indices]], dim=1).gather(1, merged.indices)
    return cosines, indices


def _fit_centroids(points: Tensor, list_count: int) -> Tensor:
    """Run spherical k-means on a fixed random sample of `points`."""
    permutation = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    sample = points[permutation[: KMEANS_SAMPLES_PER_LIST * list_count]]
    centroids = sample[:list_count]
    for _ in range(KMEANS_ITERATIONS):
        _, nearest = _search_exactly(sample, centroids, 1)
        # The small initial term keeps the centroid of an empty cluster unchanged.
        centroids = normalize((1e-6 * centroids).index_add_(0, nearest[:, 0], sample), dim=1)
    return centroids


def _group_rows_by_list(list_indices: Tensor, list_count: int) -> tuple[Tensor, ...]:
    """For each list, return the indices of the rows of `list_indices` that contain it."""
    flat_indices = list_indices.flatten()
    rows = flat_indices.argsort(stable=True) // list_indices.shape[1]
    return rows.split(flat_indices.bincount(minlength=list_count).tolist())
