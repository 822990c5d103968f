"""Running a model directory in torch."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from promm_cli.artifacts.manifest import read_manifest
from promm_cli.artifacts.monitoring import NOVELTY_THRESHOLD
from promm_cli.features.feature_cache import Encode, FeatureKeys, PixelFeatureCache
from promm_cli.features.frozen_encoder import FrozenEncoder, map_batches
from promm_cli.models.calibrated_head import CalibratedHead
from promm_cli.models.device import Hardware, select_hardware
from promm_cli.models.novelty import compute_logit_scale
from promm_cli.models.weights import load_classifier

# An image is repeated in fp32 if its second probability exceeds this fraction of its first,
FP32_RETRY_RATIO = 0.8
# if the odds of its confidence are within this factor of the odds of `min_confidence`,
FP32_RETRY_ODDS_FACTOR = 2.0
# or if its novelty is within this distance of the threshold.
FP32_RETRY_NOVELTY_MARGIN = 0.1


class TorchBackend:
    """Runs in the hardware's fastest precision, and repeats in fp32 each image whose decision rounding could change."""

    map_batches = staticmethod(map_batches)

    def __init__(self, directory: Path, device: str = "auto", precision: str = "auto", cached: bool = False) -> None:
        """With `cached`, a frozen model reads the features that training stored."""
        self._hardware = select_hardware(device, precision)
        self.directory = directory
        self.manifest = read_manifest(directory)
        self.model = load_classifier(directory, self.manifest)
        self.head = CalibratedHead(self.model.head, self.manifest.calibration.temperature, self.model.novelty)
        self._encoder = FrozenEncoder(self.model.encoder, self._hardware, self.manifest.preprocess.size)
        self._encode: Encode = self._encoder
        if cached and self.manifest.backbone.frozen:
            cache = PixelFeatureCache(FeatureKeys(self.model.encoder, self._hardware), self.manifest.preprocess.size)
            self._encode = partial(cache.encode_images, encode=self._encoder)
        self.batch_size = self._encoder.batch_size
        self.description = f"torch on {self._hardware}"

    def run_batch(self, images: np.ndarray, min_confidence: float | np.ndarray = 0.0) -> list[np.ndarray]:
        outputs = self._compute_outputs(self._encode, images)
        if self._hardware.precision != "fp32" and (mask := _find_near_boundary(outputs, min_confidence)).any():
            for output, fp32_output in zip(
                outputs, self._compute_outputs(self._fp32_encoder, images[mask]), strict=True
            ):
                output[mask] = fp32_output
        return outputs

    @cached_property
    def _fp32_encoder(self) -> FrozenEncoder:
        return FrozenEncoder(self.model.encoder, Hardware(self._hardware.device, "fp32"), self.manifest.preprocess.size)

    @torch.no_grad()
    def _compute_outputs(self, encode: Encode, images: np.ndarray) -> list[np.ndarray]:
        return [output.numpy() for output in self.head(torch.from_numpy(encode(images)), torch.from_numpy(images))]


def _find_near_boundary(outputs: list[np.ndarray], min_confidence: float | np.ndarray) -> np.ndarray:
    """Rounding perturbs logits, so the margin around `min_confidence` is a factor on the odds."""
    second, first = np.sort(outputs[0], axis=1)[:, -2:].T
    # Both odds are multiplied by both denominators, which may be 0.
    odds, threshold_odds = first * (1 - min_confidence), (1 - first) * min_confidence
    near_threshold = np.maximum(odds, threshold_odds) < FP32_RETRY_ODDS_FACTOR * np.minimum(odds, threshold_odds)
    novelty = outputs[1] if len(outputs) > 1 else np.zeros_like(first)
    # A novel image's probabilities are flattened, so its classes are compared before that.
    logit_scale = compute_logit_scale(torch.from_numpy(novelty))[:, 0].numpy()
    near_tie = second > first * FP32_RETRY_RATIO**logit_scale
    return near_tie | near_threshold | (np.abs(novelty - NOVELTY_THRESHOLD) < FP32_RETRY_NOVELTY_MARGIN)
