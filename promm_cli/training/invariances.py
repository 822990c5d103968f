"""Label-free probes on a pretrained CNN, which decide how the source is augmented."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from promm_cli.adaptation.projection import center_and_normalize
from promm_cli.adaptation.ridge import cross_validate_ridge
from promm_cli.models.backbone import Encoder
from promm_cli.models.batch_statistics import encode_domain, encode_pixels
from promm_cli.utils.records import Record

PROBE_IMAGE_SIZE = 48
MAX_TARGET_IMAGES, MAX_VIEW_IMAGES = 300, 200
SOURCE_SCALES = (1.0, 0.7, 0.5)
# Orientation carries no information if rotated images keep this fraction of the accuracy above chance.
MIN_ROTATED_ACCURACY_RATIO = 0.9
# Smaller differences in mean cosine are within sampling noise.
MIN_SIMILARITY_GAIN = 0.02


class Invariances(Record):
    dihedral: bool = False
    """Whether quarter turns and flips preserve the class."""
    source_scale: float = 1.0
    """The central fraction of a source image that matches the target's magnification."""
    same_polarity: bool = True
    """Whether the target clearly resembles the source more than its negative."""


class InvarianceProbe:
    def __init__(self, encoder: Encoder, source_pixels: Tensor, source_labels: Tensor) -> None:
        """`source_pixels` are uint8 images in random order."""
        self._encoder, self._source, self._labels = encoder, source_pixels, source_labels

    def measure_source_accuracy(self) -> float:
        return cross_validate_ridge(self._source_features, self._labels)

    def find_invariances(self, target_pixels: Tensor) -> Invariances:
        dihedral = self._is_rotation_invariant()
        target = center_and_normalize(encode_domain(self._encoder, resize_pixels(target_pixels, PROBE_IMAGE_SIZE)))

        def measure_similarity(pixels: Tensor, scale: float) -> float:
            source = center_and_normalize(encode_domain(self._encoder, resize_pixels(pixels, PROBE_IMAGE_SIZE, scale)))
            return float((target @ source.T).topk(min(3, len(source)), dim=1).values.mean())

        pixels = self._source[:MAX_VIEW_IMAGES]
        similarities = {scale: measure_similarity(pixels, scale) for scale in SOURCE_SCALES}
        scale = max(similarities, key=lambda scale: similarities[scale] + MIN_SIMILARITY_GAIN * (scale == 1))
        same_polarity = similarities[scale] - measure_similarity(255 - pixels, scale) > MIN_SIMILARITY_GAIN
        return Invariances(dihedral=dihedral, source_scale=scale, same_polarity=same_polarity)

    @cached_property
    def _source_features(self) -> Tensor:
        return encode_pixels(self._encoder, resize_pixels(self._source, PROBE_IMAGE_SIZE))

    def _is_rotation_invariant(self) -> bool:
        """Whether a probe that is fitted on upright source images also classifies rotated ones."""
        pixels = resize_pixels(self._source[:MAX_VIEW_IMAGES], PROBE_IMAGE_SIZE)
        upright = self._source_features[None, : len(pixels)]
        rotated = torch.stack([encode_pixels(self._encoder, pixels.rot90(turns, (1, 2))) for turns in (1, 2, 3)])
        upright_gain, rotated_gain = (
            cross_validate_ridge(self._source_features, self._labels, views) - 1 / len(self._labels.unique())
            for views in (upright, rotated)
        )
        return rotated_gain >= MIN_ROTATED_ACCURACY_RATIO * upright_gain > 0


def resize_pixels(pixels: Tensor, size: int, scale: float = 1.0) -> Tensor:
    """Keep the central `scale` of each side of uint8 images [N, H, W, 3], and resize it to `size`."""
    margin = round(pixels.shape[1] * (1 - scale) / 2)
    window = slice(margin, pixels.shape[1] - margin)
    images = pixels[:, window, window].permute(0, 3, 1, 2)
    return interpolate(images, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)
