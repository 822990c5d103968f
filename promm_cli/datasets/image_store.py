"""Checking image files, and keeping their pixels so that each is decoded once."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from promm_cli.datasets.images import DECODER_VERSION, Preprocess, check_file
from promm_cli.datasets.samples import Sample, Skipped
from promm_cli.utils import progress
from promm_cli.utils.cache import Cache
from promm_cli.utils.errors import ImageError, PrommError
from promm_cli.utils.parallel import get_cpu_count, map_in_threads

HASH_BATCH_SIZE = 64
DECODE_BATCH_SIZE = 8


class ImageStore:
    """Decoded images by digest. Beyond the memory limit, images are decoded on each use."""

    def __init__(self, preprocess: Preprocess, memory_mb: int) -> None:
        self.preprocess = preprocess
        self._max_cached_images = memory_mb * 10**6 // (3 * preprocess.resize**2)
        self._pixels: dict[str, np.ndarray] = {}

    def load_pixels(self, sample: Sample) -> np.ndarray:
        """The pixels of the content that has `sample.digest`. Raises if the file no longer has that content."""
        if (pixels := self._pixels.get(sample.digest)) is not None:
            return pixels
        try:
            content, digest = _read_content(sample)
            if digest != sample.digest:
                raise ImageError("its content has another digest")
            return self._decode_content(content, digest, sample)
        except ImageError as error:
            raise PrommError(f"{sample.path} changed while promm was using it: {error}. Run again.") from None

    def check(self, samples: Sequence[Sample], title: str) -> tuple[list[Sample], list[Skipped]]:
        """The readable samples, with their digests, and the others. Content that decoded once is not tried again."""
        cache = Cache()
        results = list(_map_samples(compute_sample_digest, samples, HASH_BATCH_SIZE))
        hashed = {index: result for index, result in enumerate(results) if isinstance(result, Sample)}
        cached_keys = dict(cache.get([_get_cache_key(sample) for sample in hashed.values()]))
        if new := {index: sample for index, sample in hashed.items() if _get_cache_key(sample) not in cached_keys}:
            with progress.track(title, len(new)) as advance:
                decoded = _map_samples(self._check_sample, list(new.values()), DECODE_BATCH_SIZE)
                for index, result in zip(new, decoded, strict=True):
                    results[index] = result
                    advance(1)
            cache.put({_get_cache_key(checked): b"" for i in new if isinstance(checked := results[i], Sample)})
        return [r for r in results if isinstance(r, Sample)], [r for r in results if isinstance(r, Skipped)]

    def _check_sample(self, sample: Sample) -> Sample | Skipped:
        """The file may have changed since it was hashed, so the digest is that of the bytes that are decoded."""
        try:
            content, digest = _read_content(sample)
            if digest not in self._pixels:
                self._decode_content(content, digest, sample)
            return replace(sample, digest=digest)
        except ImageError as error:
            return Skipped(sample.path, str(error))

    def _decode_content(self, content: bytes, digest: str, sample: Sample) -> np.ndarray:
        try:
            pixels = self.preprocess.decode(content)
        except ImageError:
            raise
        except PrommError as error:
            raise PrommError(f"{sample.path}: {error}") from None
        if len(self._pixels) < self._max_cached_images:
            self._pixels[digest] = pixels
        return pixels


def compute_sample_digest(sample: Sample) -> Sample | Skipped:
    try:
        return replace(sample, digest=_read_content(sample)[1])
    except ImageError as error:
        return Skipped(sample.path, str(error))


def _read_content(sample: Sample) -> tuple[bytes, str]:
    try:
        check_file(sample.path)
        content = sample.path.read_bytes()
    except OSError as error:
        raise ImageError(error.strerror or str(error)) from None
    return content, hashlib.sha256(content).hexdigest()[:32]


def _map_samples(
    function: Callable[[Sample], Sample | Skipped], samples: Sequence[Sample], batch_size: int
) -> Iterator[Sample | Skipped]:
    batches = batched(samples, batch_size)
    for results in map_in_threads(lambda batch: list(map(function, batch)), batches, get_cpu_count()):
        yield from results


def _get_cache_key(sample: Sample) -> str:
    return f"readable/{DECODER_VERSION}/{sample.digest}"
