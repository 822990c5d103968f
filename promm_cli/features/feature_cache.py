"""The keys of cached features, and the entries through which prediction reuses the features of training."""

import hashlib
import json
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from promm_cli.models.backbone import Encoder
from promm_cli.models.device import Hardware
from promm_cli.utils.cache import Cache

# Increment this when a change to decoding, views or the encoder changes the value of a feature.
FEATURE_VERSION = 4

type Encode = Callable[[np.ndarray], np.ndarray]
"""From uint8 images [N, H, W, 3] to fp32 features [N, D]."""


class FeatureKeys:
    def __init__(self, encoder: Encoder, hardware: Hardware) -> None:
        self._encoder, self._hardware = encoder, hardware

    @cached_property
    def weights_digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in self._encoder.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def compute_prefix(self, *view_values: object) -> str:
        """A hash of all that determines a feature, except the image. It holds values only, so renames keep it."""
        spec = self._encoder.spec
        values = [
            *(FEATURE_VERSION, self.weights_digest, spec.name, spec.patch_blocks, spec.mean, spec.std),
            *(self._hardware.device.type, self._hardware.precision, *view_values),
        ]
        return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:24]


class PixelFeatureCache:
    """Features by the hash of their input pixels. They are not rounded, so a hit gives the prediction of a miss."""

    def __init__(self, keys: FeatureKeys, size: int) -> None:
        self._prefix, self._cache = keys.compute_prefix("pixels", size), Cache()

    def create_entries(self, images: Iterable[np.ndarray], features: Iterable[np.ndarray]) -> dict[str, bytes]:
        return {self._compute_key(image): row.tobytes() for image, row in zip(images, features, strict=True)}

    def encode_images(self, images: np.ndarray, encode: Encode) -> np.ndarray:
        """Call `encode` only on the images that are not cached. Nothing is written."""
        keys = list(map(self._compute_key, images))
        features = {key: np.frombuffer(value, np.float32) for key, value in self._cache.get(keys)}
        if missing := {key: index for index, key in enumerate(keys) if key not in features}:
            features.update(zip(missing, encode(images[list(missing.values())]), strict=True))
        return np.stack([features[key] for key in keys])

    def _compute_key(self, image: np.ndarray) -> str:
        return f"{self._prefix}/{hashlib.sha256(image.tobytes()).hexdigest()[:32]}"
