"""Views that randomize an image's style, so that a network trained on them must rely on shape.

Images are uint8 [N, H, W, 3] outside this module, and float [N, 3, H, W] in [0, 255] inside it.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, conv2d, grid_sample, interpolate, normalize, pad

from promm_cli.features.views import convert_to_uint8
from promm_cli.models.device import move_to_device

MAX_ROTATION = math.radians(15)


@dataclass(frozen=True)
class StyleAugmentation:
    size: int
    dihedral: bool
    """Whether to apply quarter turns and flips."""
    scale: float = 1.0
    """The central fraction of each side that an average view shows."""
    style_probability: float = 0.2
    """The probability of each of color mixing, shading and added texture."""
    invert_probability: float = 0.0
    always_strong: bool = False
    """Whether the weak view is a strong one too, which suits labeled images."""

    def make_weak_view(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        if self.always_strong:
            return self.make_strong_view(pixels, rng)
        return convert_to_uint8(self._warp_images(pixels, _RandomValues(rng, pixels), strong=False))

    def make_strong_view(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        random = _RandomValues(rng, pixels)
        return convert_to_uint8(self._randomize_style(self._warp_images(pixels, random, strong=True), random))

    def _warp_images(self, pixels: Tensor, random: _RandomValues, strong: bool) -> Tensor:
        zoom = random.draw_uniform(*map(math.log, (0.7, 1.15) if strong else (0.9, 1.0))).exp()
        angle, aspect, shear = (random.draw_uniform() * limit * strong for limit in (MAX_ROTATION, 0.15, 0.15))
        max_shift = (0.15 if strong else 0.06) * zoom.clamp(max=1) * self.scale
        width, height = self.scale * zoom * aspect.exp(), self.scale * zoom / aspect.exp()
        if self.dihedral:
            angle = angle + random.draw_uniform(0, 4).floor() * math.pi / 2
            width = torch.where(random.draw_mask(0.5), -width, width)
        cos, sin = angle.cos(), angle.sin()
        first_row = [width * cos, height * (shear * cos - sin), max_shift * random.draw_uniform()]
        second_row = [width * sin, height * (shear * sin + cos), max_shift * random.draw_uniform()]
        matrices = torch.cat(first_row + second_row, dim=1).view(-1, 2, 3)
        # Sampling at twice the size and then averaging prevents aliasing.
        grid = affine_grid(matrices, [len(pixels), 3, 2 * self.size, 2 * self.size], align_corners=False)
        images = grid_sample(pixels.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False)
        return _apply_separable(images, _build_resize_matrix(2 * self.size, self.size, "area", images.device))

    def _randomize_style(self, images: Tensor, random: _RandomValues) -> Tensor:
        """Every amplitude is relative to the image's own contrast, so a low-contrast domain keeps its signal."""
        mean = images.mean((2, 3), keepdim=True)
        contrast = (images - mean).std((1, 2, 3), keepdim=True)
        is_mixed = random.draw_mask(self.style_probability)
        padded = pad(images - mean, (1, 1, 1, 1), mode="replicate").flatten(0, 1)
        images = conv2d(padded, self._draw_kernels(is_mixed, random), groups=len(images)).view(images.shape)
        images = images / (images.std((1, 2, 3), keepdim=True) + 1e-5)

        def draw_smooth_noise(channel_count: int, cell_count: int) -> Tensor:
            matrix = _build_resize_matrix(cell_count, self.size, "bicubic", images.device)
            return _apply_separable(random.draw_normal(channel_count, cell_count, cell_count), matrix)

        shading, clutter = (random.draw_mask(self.style_probability) * random.draw_uniform(0, 0.5) for _ in range(2))
        texture = draw_smooth_noise(3, 6) + 0.7 * draw_smooth_noise(1, 16)
        images = images * (1 + shading * draw_smooth_noise(1, 4)) + clutter * texture
        blurred = _apply_separable(images, _build_blur_matrix(self.size, images.device))
        images = images.lerp(blurred, random.draw_mask(0.5) * random.draw_uniform(0, 1))
        images = images + random.draw_uniform(0, 0.1) * random.draw_normal(*images.shape[1:])
        offset = random.draw_uniform(-0.5, 0.5) + torch.where(is_mixed, 0.5, 0.15) * random.draw_normal(3, 1, 1)
        images = mean + contrast * (images * random.draw_uniform(-0.5, 0.5).exp() + offset)
        # Without this shift into range, an inverted image with a black background would saturate.
        minimum, maximum = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
        return images - minimum.clamp(max=0) - (maximum - 255).clamp(min=0)

    def _draw_kernels(self, is_mixed: Tensor, random: _RandomValues) -> Tensor:
        """One 3x3 convolution per image: color jitter, color mixing, or a random kernel (Xu et al., 2021)."""
        saturation, identity = random.draw_uniform(-0.5, 0.5).exp(), torch.eye(3, device=is_mixed.device)
        jitter = saturation * identity + (1 - saturation) / 3 + 0.1 * random.draw_normal(1, 3, 3)
        center_taps = torch.where(is_mixed, random.draw_normal(1, 3, 3), jitter).view(-1, 3, 3, 1)
        kernels = torch.where(is_mixed & random.draw_mask(0.5), random.draw_normal(3, 3, 9), pad(center_taps, (4, 4)))
        polarity = kernels.sum((1, 2, 3), keepdim=True).sign() * (1 - 2 * random.draw_mask(self.invert_probability))
        return (kernels * polarity).view(-1, 3, 3, 3)


def _apply_separable(images: Tensor, matrix: Tensor) -> Tensor:
    """Filter the rows and then the columns. On small images this is much faster than torch's resampling kernels."""
    return ((images @ matrix).mT @ matrix).mT


@cache
def _build_resize_matrix(input_size: int, output_size: int, mode: str, device: torch.device) -> Tensor:
    return interpolate(torch.eye(input_size)[None, None], (input_size, output_size), mode=mode)[0, 0].to(device)


@cache
def _build_blur_matrix(size: int, device: torch.device) -> Tensor:
    """The mean of each pixel and its two neighbors."""
    return normalize(torch.ones(size, size).triu(-1).tril(1), p=1, dim=0).to(device)


class _RandomValues:
    """Draws values for each image of a batch from `rng`, so they do not depend on the device."""

    def __init__(self, rng: np.random.Generator, batch: Tensor) -> None:
        self._rng, self._count, self._device = rng, len(batch), batch.device

    def draw_uniform(self, low: float = -1.0, high: float = 1.0) -> Tensor:
        return move_to_device(self._rng.uniform(low, high, (self._count, 1, 1, 1)).astype(np.float32), self._device)

    def draw_mask(self, probability: float) -> Tensor:
        return self.draw_uniform(0, 1) < probability

    def draw_normal(self, *shape: int) -> Tensor:
        return move_to_device(self._rng.standard_normal((self._count, *shape), dtype=np.float32), self._device)
