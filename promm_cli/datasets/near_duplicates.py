"""Finding near duplicates, such as video frames and recompressed copies, from 16 x 16 thumbnails.

It uses NumPy alone, since `eval` of an `.onnx` file runs in the serving image, which has no SciPy.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.images import DECODER_VERSION, Preprocess
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.task import UNLABELED, DomainData
from promm_cli.utils.cache import Cache
from promm_cli.utils.parallel import get_cpu_count, map_in_threads

SIGNATURE_SIDE = 16
SIGNATURE_SIZE = 3 * SIGNATURE_SIDE**2
# Two signatures match if their distance is below this fraction of their contrast,
MAX_CONTRAST_FRACTION = 0.1
# and below this fraction of the set's median distance, which is small if a fixed camera took all its images.
MAX_MEDIAN_FRACTION = 0.2
MEDIAN_PAIR_COUNT = 1000
SEARCH_BLOCK_SIDE = 4
ROUNDING_TOLERANCE = 32
"""Of a squared distance in fp32."""
SIGNATURE_MEMORY_MB = 256


def create_signature_store() -> ImageStore:
    return ImageStore(Preprocess(size=SIGNATURE_SIDE, resize=SIGNATURE_SIDE), SIGNATURE_MEMORY_MB)


def read_signatures(samples: Sequence[Sample], store: ImageStore | None = None) -> np.ndarray:
    """uint8 [N, SIGNATURE_SIZE], from the cache where possible. `samples` are readable and have their digests."""
    store, cache = store or create_signature_store(), Cache()
    keys = [f"signature/{DECODER_VERSION}/{SIGNATURE_SIDE}/{sample.digest}" for sample in samples]
    cached = dict(cache.get(keys))
    missing = {key: sample for key, sample in zip(keys, samples, strict=True) if key not in cached}
    pixels = map_in_threads(store.load_pixels, missing.values(), get_cpu_count())
    computed = {key: image.tobytes() for key, image in zip(missing, pixels, strict=True)}
    cache.put(computed)
    cached |= computed
    return np.frombuffer(b"".join(cached[key] for key in keys), np.uint8).reshape(-1, SIGNATURE_SIZE)


def group_domain(domain: DomainData) -> DomainData:
    """`domain` with near duplicates in one group, and not only identical files."""
    index = NearDuplicateIndex(read_signatures(domain.samples), domain.group_ids, domain.labels)
    return replace(domain, group_ids=index.group_ids)


class NearDuplicateIndex:
    def __init__(self, signatures: np.ndarray, content_ids: np.ndarray, labels: np.ndarray) -> None:
        """`content_ids` are equal for identical files. `labels` may be UNLABELED."""
        self._signatures = signatures
        self._radii = _compute_radii(signatures)
        self._points = _project_signatures(signatures)
        _, first_rows, inverse = np.unique(content_ids, return_index=True, return_inverse=True)
        identical_rows, components = first_rows[inverse], self._find_components(first_rows[inverse])
        # Different labels in one component show that a small difference matters there, as on an inspected part.
        labeled = labels != UNLABELED
        pairs = np.unique(np.stack([components[labeled], labels[labeled]]), axis=1)
        is_mixed = np.bincount(pairs[0], minlength=len(labels))[components] > 1
        self._radii[is_mixed] = 0
        ids = np.where(is_mixed, len(labels) + identical_rows, components)
        self.group_ids: np.ndarray = np.unique(ids, return_inverse=True)[1]

    def find_seen_rows(self, is_seen: np.ndarray, references: np.ndarray) -> np.ndarray:
        """A mask of every group with a row that is in the mask `is_seen` or matches a signature in `references`."""
        is_match, search = is_seen.copy(), _RadiusSearch(references)
        for row in np.flatnonzero(~is_seen & (self._radii > 0)):
            is_match[row] = len(search.find_rows(self._signatures[row], self._points[row], self._radii[row])[0]) > 0
        return np.isin(self.group_ids, self.group_ids[is_match])

    def _find_components(self, identical_rows: np.ndarray) -> np.ndarray:
        """Matches are transitive, so the frames of a slow pan form one component."""
        search, size = _RadiusSearch(self._signatures), len(self._points)
        edges, is_covered = [np.stack([np.arange(size), identical_rows])], np.zeros(size, bool)
        for row in np.flatnonzero(self._radii):
            if is_covered[row]:
                continue
            matches, distances = search.find_rows(self._signatures[row], self._points[row], self._radii[row])
            if len(matches) > 1:
                is_mutual = distances < self._radii[matches]
                edges.append(np.stack([np.full_like(matches, row), matches])[:, is_mutual])
                # Very close rows have almost the same matches. Skipping them keeps a static clip linear in its length.
                is_covered[matches[distances < self._radii[row] / 2]] = True
        return _label_components(np.concatenate(edges, axis=1), size)


class _RadiusSearch:
    """Exact search that filters by one projected coordinate, then by all, and then compares whole signatures."""

    def __init__(self, signatures: np.ndarray) -> None:
        points = _project_signatures(signatures)
        self._signatures, self._order = signatures, np.argsort(points[:, 0], kind="stable")
        self._points = points[self._order]
        self._keys, self._squared_norms = self._points[:, 0].astype(np.float64), np.square(self._points).sum(axis=1)

    def find_rows(self, signature: np.ndarray, point: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows within `radius` of `signature`, whose projection is `point`, and their distances."""
        window = slice(*self._keys.searchsorted([point[0] - radius, point[0] + radius]))
        limit = float(radius**2 - point @ point) + ROUNDING_TOLERANCE
        rows = self._order[window][self._squared_norms[window] - self._points[window] @ (2 * point) < limit]
        distances = _compute_distances(self._signatures[rows], signature)
        return rows[distances < radius], distances[distances < radius]


def _label_components(edges: np.ndarray, size: int) -> np.ndarray:
    """The lowest row of each row's connected component. `edges` is [2, count]."""
    roots = np.arange(size)
    while (roots[edges[0]] != roots[edges[1]]).any():
        np.minimum.at(roots, roots[edges].max(axis=0), roots[edges].min(axis=0))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots


def _compute_radii(signatures: np.ndarray) -> np.ndarray:
    if not len(signatures):
        return np.zeros(0)
    channels = signatures.reshape(len(signatures), -1, 3)
    contrasts = np.sqrt(channels.var(axis=1, dtype=np.float32).sum(axis=1) * SIGNATURE_SIDE**2)
    first, second = signatures[np.random.default_rng(0).integers(len(signatures), size=(2, MEDIAN_PAIR_COUNT))]
    median_distance = np.median(_compute_distances(first, second))
    return np.minimum(MAX_CONTRAST_FRACTION * contrasts, MAX_MEDIAN_FRACTION * median_distance)


def _project_signatures(signatures: np.ndarray) -> np.ndarray:
    """An orthogonal projection onto gray blocks. It never increases a distance, so a search in it misses no match."""
    count = SIGNATURE_SIDE // SEARCH_BLOCK_SIDE
    blocks = signatures.reshape(-1, count, SEARCH_BLOCK_SIDE, count, 3 * SEARCH_BLOCK_SIDE)
    means = blocks.mean(axis=(2, 4), dtype=np.float32).reshape(-1, count**2)
    return (means - 128) * (3 * SEARCH_BLOCK_SIDE**2) ** 0.5


def _compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(first.astype(np.float32) - second, axis=-1)
