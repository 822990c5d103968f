"""The target's principal components: the space in which the teacher works."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

MIN_DIMENSIONS = 256
WHITENING_EXPONENT = 0.35


class Projection:
    def __init__(self, sample: Tensor, dimensions: int = MIN_DIMENSIONS, part_width: int | None = None) -> None:
        """Each group of `part_width` columns gets the same weight. By default all columns are one group."""
        self._part_width = part_width or sample.shape[1]
        sample = self._normalize_parts(sample)
        self._mean = sample.mean(dim=0)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, singular_values, self._axes = torch.svd_lowrank(sample - self._mean, q=min(dimensions, *sample.shape))
        # The floor keeps whitening from amplifying the low-variance directions, which are noise.
        self._variances = singular_values**2 + singular_values[min(64, len(singular_values) // 4)] ** 2 + 1e-12

    def __call__(self, features: Tensor) -> Tensor:
        return torch.cat([(self._normalize_parts(block) - self._mean) @ self._axes for block in features.split(8192)])

    def whiten(self, points: Tensor) -> Tensor:
        """Partial whitening keeps the few dominant directions from hiding fine differences."""
        return l2_normalize(points * self._variances**-WHITENING_EXPONENT)

    def _normalize_parts(self, features: Tensor) -> Tensor:
        return l2_normalize(normalize(features.float().unflatten(1, (-1, self._part_width)), dim=2).flatten(1))


def l2_normalize(features: Tensor) -> Tensor:
    return normalize(features.float(), dim=1)


def center_and_normalize(features: Tensor) -> Tensor:
    return l2_normalize(features - features.float().mean(dim=0))
