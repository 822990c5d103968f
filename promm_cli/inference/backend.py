"""The interface that the torch and ONNX Runtime back ends implement."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import numpy as np

from promm_cli.artifacts.manifest import Manifest


class Backend(Protocol):
    manifest: Manifest
    description: str
    batch_size: int

    def run_batch(self, images: np.ndarray, min_confidence: float | np.ndarray = 0.0) -> list[np.ndarray]:
        """The model's outputs for preprocessed uint8 `images`, calibrated probabilities first. Thread-safe.

        `min_confidence` is the threshold that the caller will apply, one for the batch or one per image.
        """

    def map_batches[T, R](self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """Apply `function` in order, in as many threads as suit this back end."""
