"""Classifying images with a loaded model, whichever back end runs it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from promm_cli.artifacts.monitoring import MIN_REFERENCE_IMAGE_COUNT, NOVELTY_THRESHOLD, Monitoring
from promm_cli.datasets.images import ImageSource
from promm_cli.inference.backend import Backend
from promm_cli.inference.inputs import ImageInputs, NamedImage, iterate_images
from promm_cli.utils.errors import ImageError, PrommError, UsageError

CONFIDENCE_DECIMALS = 6


@dataclass(frozen=True)
class Prediction:
    path: str
    """For an image in memory, its file name if it has one, or else `<input N>`."""
    label: str | None = None
    """None for an unreadable image, and below `min_confidence`."""
    confidence: float | None = None
    error: str | None = None
    best_guess: str | None = None
    top: list[tuple[str, float]] = field(default_factory=list)
    """The `top_k` most probable classes, with their probabilities."""
    novelty: float | None = None
    """About 0 for a typical target image and above 1 for a novel one. None if the model has no statistics."""
    is_novel: bool | None = None


class ModelOutput(NamedTuple):
    """One image's row of each output of the model."""

    probabilities: np.ndarray
    novelty: float | None = None
    statistics: np.ndarray | None = None


class Predictor:
    def __init__(self, backend: Backend, name: str = "model") -> None:
        self.backend = backend
        self.name = name
        self.manifest = backend.manifest
        self.classes = backend.manifest.classes

    def predict(self, inputs: ImageInputs, top_k: int = 1, min_confidence: float | None = None) -> list[Prediction]:
        """One prediction for each image, in order. An unreadable image gets a prediction with an `error`.

        Args:
            inputs: One input or an iterable of them. An input is the path of an image, directory or list file, a
                glob, the bytes of an image file, a binary file object, a PIL image, or a uint8 RGB array.
            top_k: The number of classes to report for each image.
            min_confidence: An image below this confidence gets no label. Default: the model's stored threshold.
        """
        return list(self.stream(inputs, top_k, min_confidence))

    def stream(self, inputs: ImageInputs, top_k: int = 1, min_confidence: float | None = None) -> Iterator[Prediction]:
        """Like `predict`, in constant memory. It reads a few batches ahead of the prediction that it yields."""
        threshold = self.resolve_min_confidence(min_confidence)
        if top_k < 1 or not 0 <= threshold <= 1:
            raise UsageError(f"Expected top_k >= 1 and 0 <= min_confidence <= 1, got {top_k} and {threshold}.")
        for name, output in self.compute_outputs(iterate_images(inputs), threshold):
            yield self.build_prediction(name, output, top_k, threshold)

    def predict_probabilities(self, paths: Iterable[Path]) -> Iterator[tuple[Path, np.ndarray | ImageError]]:
        """Each path with its calibrated class probabilities, or with the reason that it cannot be decoded."""
        for name, output in self.compute_outputs(NamedImage(str(path), path) for path in paths):
            yield Path(name), output if isinstance(output, ImageError) else output.probabilities

    def compute_outputs(
        self, images: Iterable[NamedImage], min_confidence: float = 0.0
    ) -> Iterator[tuple[str, ModelOutput | ImageError]]:
        def classify(batch: Sequence[NamedImage]) -> Iterable[tuple[str, ModelOutput | ImageError]]:
            names, sources = zip(*batch, strict=True)
            outputs = self.classify_batch(sources, [min_confidence] * len(batch), self.manifest.preprocess)
            return zip(names, outputs, strict=True)

        for outputs in self.backend.map_batches(classify, batched(images, self.backend.batch_size)):
            yield from outputs

    def classify_batch[T: ImageSource](
        self, sources: Sequence[T], min_confidences: Sequence[float], decode: Callable[[T], np.ndarray]
    ) -> list[ModelOutput | ImageError]:
        images: dict[int, np.ndarray] = {}
        results: dict[int, ModelOutput | ImageError] = {}
        for index, source in enumerate(sources):
            try:
                images[index] = decode(source)
            except ImageError as error:
                results[index] = error
        if images:
            outputs = self.backend.run_batch(np.stack([*images.values()]), np.take(min_confidences, [*images]))
            results |= {index: ModelOutput(*row) for index, *row in zip(images, *outputs, strict=True)}
        return [results[index] for index in range(len(sources))]

    def build_prediction(
        self, name: str, output: ModelOutput | ImageError, top_k: int = 1, min_confidence: float = 0.0
    ) -> Prediction:
        if isinstance(output, ImageError):
            return Prediction(name, error=str(output))
        indices = np.argsort(-output.probabilities, kind="stable")[:top_k]
        top = [
            (self.classes[index], round(float(output.probabilities[index]), CONFIDENCE_DECIMALS)) for index in indices
        ]
        best_guess, confidence = top[0]
        novelty = None if output.novelty is None else round(float(output.novelty), 4)
        return Prediction(
            name,
            label=best_guess if confidence >= min_confidence else None,
            confidence=confidence,
            best_guess=best_guess,
            top=top,
            novelty=novelty,
            is_novel=None if novelty is None else novelty > NOVELTY_THRESHOLD,
        )

    def resolve_min_confidence(self, min_confidence: float | None) -> float:
        return (self.manifest.calibration.threshold or 0.0) if min_confidence is None else min_confidence

    def require_monitoring(self, feature: str) -> Monitoring:
        if self.manifest.monitoring is None:
            raise PrommError(
                f"{feature} needs statistics of the target, and {self.name} has none: it was trained by promm 0.1.0 "
                f"(model format 1) or on fewer than {MIN_REFERENCE_IMAGE_COUNT} distinct target images. Run "
                "`promm fit` or `promm adapt` again, and export an .onnx file again."
            )
        return self.manifest.monitoring
