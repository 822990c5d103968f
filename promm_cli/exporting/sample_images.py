"""The images that an export is calibrated and checked on."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from promm_cli.datasets.images import Preprocess
from promm_cli.exporting.verification import TOLERANCES
from promm_cli.utils import progress
from promm_cli.utils.errors import ImageError, PrommError
from promm_cli.utils.parallel import get_cpu_count, map_in_threads

CALIBRATION_IMAGE_COUNT = 64


def read_sample_images(
    paths: Sequence[Path], preprocess: Preprocess, precision: str, is_required: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The calibration images, which only int8 has, and the verification images. No image is in both."""
    max_calibration_count = CALIBRATION_IMAGE_COUNT if precision == "int8" else 0
    images = _read_distinct_images(paths, preprocess, max_calibration_count + TOLERANCES[precision].image_count)
    if precision == "int8" and len(images) < 2:
        raise PrommError(
            "The int8 export needs at least 2 distinct readable target images, to calibrate on one half and check on "
            f"the other, and found {len(images)}. Pass them with --calibrate."
        )
    if not images:
        if is_required:
            raise PrommError(f"None of the {len(paths)} images of --calibrate is readable.")
        progress.note("The model's target images are not available, so the check uses stock photos. See --calibrate.")
        images = _read_stock_images(preprocess)
    stacked, calibration_count = np.stack(images), min(max_calibration_count, len(images) // 2)
    return stacked[:calibration_count], stacked[calibration_count:]


def _read_distinct_images(paths: Sequence[Path], preprocess: Preprocess, max_count: int) -> list[np.ndarray]:
    def decode(path: Path) -> np.ndarray | ImageError:
        try:
            return preprocess(path)
        except ImageError as error:
            return error

    images = {}
    for path, image in zip(paths, map_in_threads(decode, paths, get_cpu_count()), strict=True):
        if isinstance(image, ImageError):
            progress.warn(f"Skipped {path}: {image}.")
        else:
            images[image.tobytes()] = image
        if len(images) == max_count:
            break
    return list(images.values())


def _read_stock_images(preprocess: Preprocess) -> list[np.ndarray]:
    directory = files("sklearn.datasets.images")
    photos = [preprocess((directory / name).read_bytes()) for name in ("china.jpg", "flower.jpg")]
    return [np.rot90(image, turns) for photo in photos for image in (photo, photo[::-1]) for turns in range(4)]
