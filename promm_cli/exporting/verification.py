"""Checking an exported file against the torch model."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, cycle, takewhile
from pathlib import Path

import numpy as np
import torch

from promm_cli.inference.backend import Backend
from promm_cli.inference.onnx_backend import OnnxBackend
from promm_cli.models.novelty import compute_logit_scale
from promm_cli.utils.errors import PrommError

BATCH_SIZES = (1, 3, 8)


@dataclass(frozen=True)
class Tolerance:
    image_count: int
    mean_distance: float
    """The limit on the total variation distance between the two outputs, as the mean over the images."""
    changed_fraction: float
    """The fraction of images that may change a label whose probability led by more than `tie_margin`."""
    tie_margin: float
    novelty_error: float
    """The limit on the median difference in novelty."""


TOLERANCES = {
    "fp32": Tolerance(48, 0.001, 0.0, 0.002, 0.01),
    "fp16": Tolerance(96, 0.01, 0.0, 0.05, 0.05),
    "int8": Tolerance(128, 0.04, 0.02, 0.1, 0.25),
}


def compute_outputs(backend: Backend, images: np.ndarray, batch_sizes: Iterable[int] = (4,)) -> list[np.ndarray]:
    boundaries = takewhile(lambda index: index < len(images), accumulate(cycle(batch_sizes)))
    outputs = backend.map_batches(backend.run_batch, np.split(images, list(boundaries)))
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


def check_agreement(path: Path, images: np.ndarray, expected_outputs: list[np.ndarray], precision: str) -> float:
    """Return the top-1 agreement. Raise if the file at `path` exceeds the tolerance of `precision`."""
    tolerance = TOLERANCES[precision]
    actual_outputs = compute_outputs(OnnxBackend(path), images, BATCH_SIZES)
    actual, expected = _restore_probabilities(actual_outputs), _restore_probabilities(expected_outputs)
    margins = expected.max(axis=1) - expected[np.arange(len(actual)), actual.argmax(axis=1)]
    agreement, distance = float((margins == 0).mean()), float(np.abs(actual - expected).sum(axis=1).mean() / 2)
    changed_fraction = (margins > tolerance.tie_margin).mean()
    remedy = "Choose another --backbone." if precision == "fp32" else "Use a higher --precision."
    # The comparisons are negated so that NaN fails.
    if not (distance <= tolerance.mean_distance and changed_fraction <= tolerance.changed_fraction):
        raise PrommError(
            f"The {precision} export disagrees with the torch model: {agreement:.1%} of labels match, and "
            f"probabilities differ by {distance:.3f} on average (the limit is {tolerance.mean_distance}). "
            f"No file was written. {remedy}"
        )
    novelty_error = np.median(np.abs(actual_outputs[1] - expected_outputs[1])) if len(expected_outputs) > 1 else 0.0
    if not novelty_error <= tolerance.novelty_error:
        raise PrommError(
            f"The {precision} export disagrees with the torch model: novelty differs by {novelty_error:.2f} at the "
            f"median (the limit is {tolerance.novelty_error}). No file was written. {remedy}"
        )
    return agreement


def _restore_probabilities(outputs: list[np.ndarray]) -> np.ndarray:
    """Undo the flattening of novel images, on which any two models would agree."""
    if len(outputs) == 1:
        return outputs[0]
    probabilities, novelty = map(torch.from_numpy, outputs[:2])
    return (probabilities.double().log() / compute_logit_scale(novelty)).softmax(dim=1).numpy()
