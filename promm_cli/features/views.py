"""Batched image augmentation on the device that holds the batch.

Inputs and outputs are uint8 [N, H, W, 3]; intermediate images are float [N, 3, H, W].
All randomness comes from the `rng` argument, so the sampled parameters do not depend on the device.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample
from torchvision.transforms.v2 import functional as vision

from promm_cli.datasets.images import Preprocess
from promm_cli.models.device import move_to_device

GRAY = 127
Operation = Callable[[Tensor, Tensor], Tensor]


def _warp_images(images: Tensor, matrices: Tensor, size: int) -> Tensor:
    """Each 2x3 matrix maps output to input coordinates, both in [-1, 1]. Pixels outside the input are `GRAY`."""
    grid = affine_grid(matrices, [len(images), 3, size, size], align_corners=False)
    return grid_sample(images - GRAY, grid, align_corners=False) + GRAY


def _rotate_images(images: Tensor, levels: Tensor) -> Tensor:
    angles = torch.deg2rad(30 * levels.flatten())
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    return _warp_images(images, torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(-1, 2, 3), images.shape[-1])


def _make_affine_operation(row: int, column: int, max_magnitude: float) -> Operation:
    def apply_affine(images: Tensor, levels: Tensor) -> Tensor:
        matrices = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
        matrices[:, row, column] = max_magnitude * levels.flatten()
        return _warp_images(images, matrices, images.shape[-1])

    return apply_affine


def _make_enhance_operation(make_degenerate: Callable[[Tensor], Tensor]) -> Operation:
    """Interpolate or extrapolate between `make_degenerate(images)` and the images, as Pillow's ImageEnhance does."""
    return lambda images, levels: torch.lerp(make_degenerate(images), images, 1 + 0.9 * levels)


# RandAugment's operations (Cubuk et al., 2020). Each takes one level in [-1, 1] per image.
OPERATIONS: dict[str, Operation] = {
    "identity": lambda images, levels: images,
    "autocontrast": lambda images, levels: vision.autocontrast(images / 255) * 255,
    "equalize": lambda images, levels: vision.equalize(images.byte()).float(),
    "posterize": lambda images, levels: images - images % 2 ** (4 * levels.abs()).round(),
    "solarize": lambda images, levels: torch.where(images >= 256 * (1 - levels.abs()), 255 - images, images),
    "rotate": _rotate_images,
    "brightness": _make_enhance_operation(torch.zeros_like),
    "color": _make_enhance_operation(vision.rgb_to_grayscale),
    "contrast": _make_enhance_operation(lambda images: vision.rgb_to_grayscale(images).mean(dim=(2, 3), keepdim=True)),
    "sharpness": _make_enhance_operation(
        lambda images: avg_pool2d(images, 3, 1, 1, count_include_pad=False).lerp(images, 4 / 13)
    ),
    "shear_x": _make_affine_operation(0, 1, 0.3),
    "shear_y": _make_affine_operation(1, 0, 0.3),
    "translate_x": _make_affine_operation(0, 2, 0.6),
    "translate_y": _make_affine_operation(1, 2, 0.6),
}


@dataclass(frozen=True)
class Augmentation:
    preprocess: Preprocess
    flip: bool
    zoom: float
    """The minimum area of a random crop, as a fraction of the output area."""

    def make_weak_view(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        return convert_to_uint8(self._crop_randomly(pixels, rng))

    def make_strong_view(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        images = self._crop_randomly(pixels, rng)
        for _ in range(2):
            images = _apply_random_operation(images.round().clamp(0, 255), rng)
        return _apply_cutout(convert_to_uint8(images), rng)

    def make_fixed_view(self, view: str, pixels: np.ndarray, digest: str) -> np.ndarray:
        """The `plain`, `strong`, `turnN` or `reducedN` view of an image, as a deterministic function of its content."""
        if view.startswith("reduced"):
            reduced = Image.fromarray(pixels).resize((int(view.removeprefix("reduced")),) * 2, Image.Resampling.BICUBIC)
            return self.preprocess(reduced)
        if view == "strong":
            return self.make_strong_view(torch.tensor(pixels)[None], np.random.default_rng(int(digest, 16)))[0].numpy()
        return np.rot90(self.preprocess.center_crop(pixels), 0 if view == "plain" else int(view.removeprefix("turn")))

    def _crop_randomly(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        image_count, input_size, size = len(pixels), self.preprocess.resize, self.preprocess.size
        crop_sizes = np.rint(size * rng.uniform(self.zoom, 1, image_count) ** 0.5).astype(int)
        corners = rng.integers(input_size - crop_sizes + 1, size=(2, image_count))
        is_flipped = self.flip & (rng.random(image_count) < 0.5)
        # The outermost sample points are the centers of the crop's border pixels, so no padding is sampled.
        scales = (crop_sizes - 1) / (size - 1) * size / input_size
        matrices = np.zeros((image_count, 2, 3), np.float32)
        matrices[:, 0, 0], matrices[:, 1, 1] = np.where(is_flipped, -scales, scales), scales
        matrices[:, :, 2] = ((2 * corners + crop_sizes) / input_size - 1).T
        return _warp_images(pixels.permute(0, 3, 1, 2).float(), move_to_device(matrices, pixels.device), size)


def _apply_random_operation(images: Tensor, rng: np.random.Generator) -> Tensor:
    operation_indices = rng.integers(len(OPERATIONS), size=len(images))
    levels = move_to_device(rng.uniform(-1, 1, (len(images), 1, 1, 1)).astype(np.float32), images.device)
    order, counts = (
        move_to_device(operation_indices.argsort(kind="stable"), images.device),
        np.bincount(operation_indices).tolist(),
    )
    groups = zip(OPERATIONS.values(), images[order].split(counts), levels.split(counts), strict=False)
    outputs = [operation(group, group_levels) for operation, group, group_levels in groups if len(group)]
    return images.index_copy(0, order, torch.cat(outputs))


def _apply_cutout(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    size = pixels.shape[1]
    offsets = np.arange(size) - rng.integers(size - size // 8, size=(2, len(pixels), 1))
    rows, columns = move_to_device((offsets >= 0) & (offsets < size // 8), pixels.device)
    return pixels.masked_fill(rows[:, :, None, None] & columns[:, None, :, None], GRAY)


def convert_to_uint8(images: Tensor) -> Tensor:
    return images.round().clamp(0, 255).permute(0, 2, 3, 1).to(torch.uint8, memory_format=torch.contiguous_format)
