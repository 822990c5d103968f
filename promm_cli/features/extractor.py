"""Features of a frozen backbone, from the cache where possible."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.samples import Sample
from promm_cli.features.feature_cache import FeatureKeys, PixelFeatureCache
from promm_cli.features.frozen_encoder import FrozenEncoder, map_batches
from promm_cli.features.views import Augmentation
from promm_cli.models import distributed
from promm_cli.models.backbone import Encoder, measure_feature_width
from promm_cli.models.device import Hardware
from promm_cli.utils import progress
from promm_cli.utils.cache import Cache
from promm_cli.utils.errors import PrommError

CACHE_WRITE_INTERVAL = 256

type EncodedImage = tuple[str, np.ndarray, np.ndarray]
"""Its cache key, its input pixels and its fp32 feature."""


class FeatureExtractor:
    """Features are rounded to fp16 whether cached or not, so cold and warm runs give the same model."""

    def __init__(self, encoder: Encoder, hardware: Hardware, store: ImageStore, cached: bool = True) -> None:
        self.encoder = encoder
        self.hardware = hardware
        self.store = store
        self.width = measure_feature_width(encoder, store.preprocess.size)
        self.pooled_width = self.width // (1 + len(encoder.spec.patch_blocks))
        """The leading columns that hold timm's pooled output."""
        self.keys = FeatureKeys(encoder, hardware)
        self._cache = Cache() if cached else None

    def extract_features(
        self, samples: Sequence[Sample], title: str, view: str = "plain", augmentation: Augmentation | None = None
    ) -> Tensor:
        """One row for each of `samples`. `title` labels the progress bar."""
        augmentation = augmentation or Augmentation(self.store.preprocess, flip=False, zoom=1.0)
        prefix = self.compute_cache_prefix(view, augmentation) if self._cache else ""
        unique = {f"{prefix}/{sample.digest}": sample for sample in samples}
        rows = {key: row for row, key in enumerate(unique)}
        table = np.zeros((len(unique), self.width), np.float16)
        missing = dict(list(unique.items())[distributed.get_rank() :: distributed.get_world_size()])
        for key, value in self._cache.get(list(missing)) if self._cache else ():
            table[rows[key]] = np.frombuffer(value, np.float16)
            del missing[key]
        # Periodic writes let an interrupted extraction resume.
        for results in batched(self._encode_samples(missing, title, view, augmentation), CACHE_WRITE_INTERVAL):
            keys, images, features = zip(*results, strict=True)
            table[[rows[key] for key in keys]] = features
            if self._cache:
                entries = {key: table[rows[key]].tobytes() for key in keys}
                if view == "plain" and self.encoder.spec.frozen:
                    entries |= PixelFeatureCache(self.keys, self.store.preprocess.size).create_entries(images, features)
                self._cache.put(entries)
        order = [rows[f"{prefix}/{sample.digest}"] for sample in samples]
        return distributed.all_reduce_sum(torch.from_numpy(table))[order]

    def compute_cache_prefix(self, view: str, augmentation: Augmentation) -> str:
        preprocess = augmentation.preprocess
        return self.keys.compute_prefix(view, preprocess.size, preprocess.resize, augmentation.flip, augmentation.zoom)

    def _encode_samples(
        self, samples: dict[str, Sample], title: str, view: str, augmentation: Augmentation
    ) -> Iterator[EncodedImage]:
        if not samples:
            return
        frozen = FrozenEncoder(self.encoder, self.hardware, self.store.preprocess.size)

        def encode_batch(batch: Sequence[tuple[str, Sample]]) -> list[EncodedImage]:
            images = [
                augmentation.make_fixed_view(view, self.store.load_pixels(sample), sample.digest) for _, sample in batch
            ]
            # Kernels depend on the shape, so a short batch is padded to get the same rounding as the others.
            padded = np.stack(images + images[:1] * (frozen.batch_size - len(images)))
            features = frozen(padded)
            if not (max_magnitude := np.abs(features).max()) <= np.finfo(np.float16).max:
                raise PrommError(
                    f"{self.encoder.spec.name} gives features outside the fp16 range (magnitude {max_magnitude:.3g}). "
                    "Use pretrained weights or another --backbone."
                )
            return list(zip(dict(batch), images, features, strict=False))

        with progress.track(title, len(samples)) as advance:
            for results in map_batches(encode_batch, batched(samples.items(), frozen.batch_size)):
                advance(len(results))
                yield from results
