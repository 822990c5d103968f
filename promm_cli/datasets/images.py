"""The one image decoder and the one evaluation preprocessing, for training, export, predict and serve."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from pydantic import BaseModel, ConfigDict, PositiveInt

from promm_cli.datasets import tiff
from promm_cli.datasets.image_formats import MAX_PIXELS, TooLargeError, check_pixel_count, open_with_pillow, read_pixels
from promm_cli.datasets.pixel_conversion import apply_orientation, convert_to_rgb
from promm_cli.utils.errors import ImageError, PrommError

# Increment when a file becomes readable or unreadable, or decodes to other pixels.
DECODER_VERSION = 2
MAX_BYTES = 1_000_000_000
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic", ".heif"),
    *(".ppm", ".pgm"),
    # These cannot be decoded. They are listed so that such files are reported, not ignored.
    *(".arw", ".cr2", ".cr3", ".dcm", ".dng", ".jp2", ".jxl", ".nef", ".orf", ".psd", ".raf", ".rw2", ".svg"),
}

ImageSource = Path | bytes | Image.Image


class Preprocess(BaseModel):
    """Resize the whole image to `resize` pixels a side, then crop the central `size`."""

    model_config = ConfigDict(frozen=True)

    size: PositiveInt
    resize: PositiveInt

    def decode(self, source: ImageSource) -> np.ndarray:
        """The uncropped image: uint8, [resize, resize, 3]."""
        image = open_rgb(source, self.resize)
        return np.asarray(image.resize((self.resize, self.resize), Image.Resampling.BICUBIC))

    def center_crop(self, pixels: np.ndarray) -> np.ndarray:
        start = (self.resize - self.size) // 2
        return pixels[start : start + self.size, start : start + self.size]

    def __call__(self, source: ImageSource) -> np.ndarray:
        return self.center_crop(self.decode(source))


def open_rgb(source: ImageSource, min_side: int) -> Image.Image:
    """The upright 8-bit RGB image. A large JPEG is decoded at a reduced size of at least `min_side` pixels a side.

    A PIL image is not modified. One that is opened but not yet loaded gives the same pixels as its file.
    """
    with _translate_errors():
        if isinstance(source, Image.Image):
            content = read_unloaded_content(source)
            if content is None:
                check_pixel_count(*source.size, MAX_PIXELS)
                return _convert_image(source.copy(), source)
            source = content
        with _open_stream(source) as stream:
            if tiff.is_tiff(stream) and (image := tiff.read_samples(stream, MAX_PIXELS)):
                return convert_to_rgb(image)
            with open_with_pillow(stream, MAX_PIXELS) as image:
                if image.format != "HEIF":  # Its draft is a thumbnail.
                    image.draft("RGB", (min_side, min_side))
                return _convert_image(read_pixels(image, stream), image)


def find_header_error(source: Path | bytes, max_pixels: int = MAX_PIXELS) -> ImageError | None:
    """The error that can be detected without decoding, if any."""
    try:
        with _translate_errors(), _open_stream(source) as stream:
            if not (tiff.is_tiff(stream) and tiff.check_header(stream, max_pixels)):
                open_with_pillow(stream, max_pixels)
    except ImageError as error:
        return error
    return None


def check_file(source: Path | bytes) -> None:
    """Raise for a file that is missing, empty or larger than `MAX_BYTES`."""
    if isinstance(source, Path) and not source.is_file():
        raise ImageError("no such file")
    size = source.stat().st_size if isinstance(source, Path) else len(source)
    if size == 0:
        raise ImageError("the file is empty")
    if size > MAX_BYTES:
        raise TooLargeError(f"the file is over the limit of {MAX_BYTES // 10**6} MB")


def _open_stream(source: Path | bytes) -> BinaryIO:
    check_file(source)
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def read_unloaded_content(image: Image.Image) -> bytes | None:
    """The file behind a lazily opened image, unless the caller has selected a frame."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or not image.fp or image.tell():
        return None
    position = image.fp.tell()
    image.fp.seek(0)
    content = image.fp.read(MAX_BYTES + 1)
    image.fp.seek(position)
    return content


def _convert_image(pixels: Image.Image, original: Image.Image) -> Image.Image:
    orientation = None
    with suppress(SyntaxError, ValueError, OSError):  # Invalid metadata leaves the pixels usable.
        orientation = original.getexif().get(ExifTags.Base.Orientation)
    return apply_orientation(convert_to_rgb(pixels), orientation)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except UnidentifiedImageError:
        raise ImageError("not a JPEG, PNG, WebP, BMP, GIF, TIFF, AVIF, HEIC or PPM image") from None
    except ImportError:
        raise
    except Exception as error:  # Decoders raise many types on damaged data.
        is_allocation_error = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
        if is_allocation_error or "out of memory" in str(error).lower():
            # Not an ImageError, which would exclude a valid image.
            raise PrommError("Out of memory while decoding an image. Free memory, or downscale the image.") from error
        raise ImageError(getattr(error, "strerror", None) or f"damaged image: {error}".strip()) from error
