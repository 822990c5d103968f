"""Scoring how unlike the target an image is, from aggregate statistics of the target's features and pixels."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from promm_cli.artifacts.monitoring import DRIFT_COMPONENT_COUNT, NOVELTY_THRESHOLD, PIXEL_STATISTICS

MAX_COMPONENT_COUNT = 64
FOLD_COUNT = 8
FALSE_POSITIVE_RATE = 0.03
# Added to each residual, as a fraction of the total variance, so that rounding cannot dominate low-rank features.
RESIDUAL_FLOOR_FRACTION = 0.01
MIN_LOG_RESIDUAL_SPREAD = 0.05

SAMPLED_ROW_COUNT = 32
PIXEL_EPSILON = 0.1
# A pixel statistic is out of range beyond this factor of the target's 1st and 99th percentiles.
PIXEL_RANGE_FACTOR = 1.5
# Upscaled noise is only a little sharper than upscaled images.
SHARPNESS_RANGE_FACTOR = 1.25
# Out of range by 10% gives a novelty of 2.
PIXEL_NOVELTY_SLOPE = 10.0
# A blank frame has a lower contrast, in gray levels. White noise has a sharpness of 1.41, and 1.25 after downscaling.
MIN_CONTRAST = 0.3
MAX_SHARPNESS = 1.15

LOGIT_SCALE_EXPONENT = -4
# Large enough that fp32 probabilities keep their order.
MIN_LOGIT_SCALE = 0.01


class NoveltyDetector(nn.Module):
    """Novelty is about 0 for a typical target image, and an image is novel above `NOVELTY_THRESHOLD`.

    It is the larger of two scores. The first is the residual of the normalized feature from the target's principal
    subspace. The second covers blank, dark and noise frames, which an encoder may map anywhere, by their pixels.
    """

    mean: Tensor
    components: Tensor
    residual_floor: Tensor
    residual_median: Tensor
    residual_spread: Tensor
    pixel_bounds: Tensor

    def __init__(self, feature_width: int, component_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_width))
        self.register_buffer("components", torch.zeros(feature_width, component_count))
        self.register_buffer("residual_floor", torch.zeros(()))
        self.register_buffer("residual_median", torch.zeros(()))
        self.register_buffer("residual_spread", torch.ones(()))
        self.register_buffer("pixel_bounds", torch.zeros(2, len(PIXEL_STATISTICS)))

    def forward(self, features: Tensor, pixel_statistics: Tensor) -> tuple[Tensor, Tensor]:
        """Return novelty [N] and the statistics that `drift` tests, in the order of `STATISTIC_NAMES`."""
        residual, coordinates = self.score_features(features)
        low, high = self.pixel_bounds
        excess = torch.maximum(low - pixel_statistics, pixel_statistics - high).amax(dim=1)
        novelty = torch.maximum(residual, NOVELTY_THRESHOLD + PIXEL_NOVELTY_SLOPE * excess)
        return novelty, torch.cat([residual[:, None], pixel_statistics, coordinates], dim=1)

    def score_features(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the standardized log residual [N] and the leading principal coordinates."""
        centered = _normalize_features(features) - self.mean
        coordinates = centered @ self.components
        residual = (centered - coordinates @ self.components.T).square().sum(dim=1) + self.residual_floor
        return (residual.log() - self.residual_median) / self.residual_spread, coordinates[:, :DRIFT_COMPONENT_COUNT]

    def fit_subspace(self, features: Tensor) -> Self:
        normalized = _normalize_features(features)
        self.mean = normalized.mean(dim=0)
        centered, count = normalized - self.mean, self.components.shape[1]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.components = torch.svd_lowrank(centered, q=count + count // 4)[2][:, :count].contiguous()
        self.residual_floor = (RESIDUAL_FLOOR_FRACTION * centered.square().sum(dim=1).mean()).clamp(min=1e-12)
        return self

    def compensate_rounding(self, features: Tensor, rounded_features: Tensor) -> None:
        """Remove the bias of a quantized encoder, whose error would otherwise make every image look more novel."""
        expected = self.score_features(features)[0]
        self.mean = self.mean + (_normalize_features(rounded_features) - _normalize_features(features)).mean(dim=0)
        bias = (self.score_features(rounded_features)[0] - expected).mean()
        self.residual_median = self.residual_median + bias * self.residual_spread


def fit_novelty_detector(
    features: Tensor, group_ids: Tensor, pixel_statistics: Tensor
) -> tuple[NoveltyDetector, Tensor]:
    """Return the detector, and the standardized residual of each row of `features` when its group is held out.

    The subspace fits its own images too well, so the threshold comes from held-out residuals. Near duplicates share
    one of `group_ids`. `pixel_statistics` may be those of a sample of the images.
    """
    groups, group_indices = group_ids.unique(return_inverse=True)
    width = features.shape[1]
    component_count = max(DRIFT_COMPONENT_COUNT, min(MAX_COMPONENT_COUNT, len(groups) // 4, width // 4))
    residuals = torch.empty(len(features))
    for fold in range(FOLD_COUNT):
        is_held_out = group_indices % FOLD_COUNT == fold
        fold_detector = NoveltyDetector(width, component_count).fit_subspace(features[~is_held_out])
        residuals[is_held_out] = fold_detector.score_features(features[is_held_out])[0]
    # The conformal rank: a new image from the same distribution exceeds it with at most FALSE_POSITIVE_RATE.
    rank = min(len(features), math.ceil((len(features) + 1) * (1 - FALSE_POSITIVE_RATE)))
    detector = NoveltyDetector(width, component_count).fit_subspace(features)
    detector.residual_median = residuals.median()
    detector.residual_spread = (residuals.kthvalue(rank).values - residuals.median()).clamp(min=MIN_LOG_RESIDUAL_SPREAD)
    detector.pixel_bounds = _compute_pixel_bounds(pixel_statistics)
    return detector, (residuals - detector.residual_median) / detector.residual_spread


def compute_pixel_statistics(images: Tensor) -> Tensor:
    """The logarithms of `PIXEL_STATISTICS` for uint8 images [N, H, W, 3], from evenly spaced rows."""
    rows = images[:, :: max(1, images.shape[1] // SAMPLED_ROW_COUNT)].float()
    gray = (rows[..., 0] + rows[..., 1] + rows[..., 2]) / 3
    brightness = gray.mean(dim=(1, 2), keepdim=True)
    contrast = (gray - brightness).square().mean(dim=(1, 2)).sqrt() + PIXEL_EPSILON
    gradient = (gray[..., 1:] - gray[..., :-1]).square().mean(dim=(1, 2)).sqrt() + PIXEL_EPSILON
    return torch.stack([brightness.flatten() + 1, contrast, gradient / contrast], dim=1).log()


def compute_logit_scale(novelty: Tensor) -> Tensor:
    """The factor [N, 1] on the logits: 1 up to the threshold, then falling, so a novel image gets a low confidence."""
    return novelty.clamp(min=NOVELTY_THRESHOLD).pow(LOGIT_SCALE_EXPONENT).clamp(min=MIN_LOGIT_SCALE)[:, None]


def _normalize_features(features: Tensor) -> Tensor:
    return nn.functional.normalize(features.float(), dim=1)


def _compute_pixel_bounds(pixel_statistics: Tensor) -> Tensor:
    first, last = pixel_statistics.quantile(torch.tensor([0.01, 0.99]), dim=0)
    low, high = first - math.log(PIXEL_RANGE_FACTOR), last + math.log(PIXEL_RANGE_FACTOR)
    contrast, sharpness = PIXEL_STATISTICS.index("contrast"), PIXEL_STATISTICS.index("sharpness")
    low[contrast] = low[contrast].clamp(min=math.log(MIN_CONTRAST))
    noise_bound = (last[sharpness] + math.log(SHARPNESS_RANGE_FACTOR)).clamp(max=math.log(MAX_SHARPNESS))
    high[sharpness] = noise_bound.clamp(min=last[sharpness])  # the target itself can be as sharp as noise
    return torch.stack([low, high])
