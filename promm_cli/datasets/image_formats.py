"""Opening image files with Pillow, and reading what Pillow would reject or truncate to 8 bits."""

import io
import threading
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from promm_cli.datasets.pixel_conversion import scale_to_eight_bits
from promm_cli.utils.errors import ImageError

MAX_PIXELS = 256_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_BIT_DEPTH_OFFSET = 24
PNG_METADATA_CHUNKS = (b"iCCP", b"zTXt", b"iTXt", b"tEXt")

_pixel_limit_lock = threading.Lock()


class TooLargeError(ImageError):
    """An image is over the limit on pixels or bytes."""


def check_pixel_count(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise _create_size_error(max_pixels)


def open_with_pillow(stream: BinaryIO, max_pixels: int) -> ImageFile.ImageFile:
    """Parse the header. The pixels are not loaded yet."""
    try:
        image = _open_any_format(stream)
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        # Pillow's own limit is below MAX_PIXELS, and is a global variable.
        with _pixel_limit_lock:
            previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            try:
                image = _open_any_format(stream)
            except Image.DecompressionBombError, Image.DecompressionBombWarning:
                raise _create_size_error(max_pixels) from None
            finally:
                Image.MAX_IMAGE_PIXELS = previous_limit
    check_pixel_count(*image.size, max_pixels)
    return image


def read_pixels(image: ImageFile.ImageFile, stream: BinaryIO) -> Image.Image:
    """Load `image`. Pillow keeps only 8 bits of 16-bit color, which would be black for a 12-bit sensor."""
    if image.format == "PNG" and _read_at(stream, PNG_BIT_DEPTH_OFFSET, 1) == b"\x10":
        from imagecodecs import png_decode

        samples = np.atleast_3d(png_decode(_remove_png_metadata(stream)))
        has_alpha = samples.shape[2] in (2, 4)
        return scale_to_eight_bits(samples[..., :-1], samples[..., -1]) if has_alpha else scale_to_eight_bits(samples)
    match image.format, image.tile:
        case "PPM", [("ppm", _, offset, ("RGB", int(max_value)))] if max_value > 255:
            content = _read_at(stream, offset, image.width * image.height * 6)
            samples = np.frombuffer(content, ">u2").reshape(image.height, image.width, 3)
            return scale_to_eight_bits(samples * np.float32(65535 / max_value))
    try:
        image.load()
    except ValueError:
        if image.format != "PNG":
            raise
        return Image.open(io.BytesIO(_remove_png_metadata(stream)), formats=["PNG"])
    return image


def _open_any_format(stream: BinaryIO) -> ImageFile.ImageFile:
    try:
        return Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError:
        if _read_at(stream, 4, 4) != b"ftyp":
            raise
    except ValueError:
        # Pillow rejects a PNG whose color profile or text exceeds 1 MB.
        if _read_at(stream, 0, len(PNG_SIGNATURE)) != PNG_SIGNATURE:
            raise
        return Image.open(io.BytesIO(_remove_png_metadata(stream)), formats=["PNG"])
    # Registering the HEIF plugin would change Pillow for the whole process.
    from pillow_heif import HeifImageFile, is_supported

    if not is_supported(_read_at(stream, 0, 64)):
        raise UnidentifiedImageError
    stream.seek(0)
    return HeifImageFile(stream)


def _remove_png_metadata(stream: BinaryIO) -> bytes:
    chunks = [_read_at(stream, 0, len(PNG_SIGNATURE))]
    while header := stream.read(8):
        body = stream.read(int.from_bytes(header[:4]) + 4)
        if header[4:] not in PNG_METADATA_CHUNKS:
            chunks += [header, body]
    return b"".join(chunks)


def _read_at(stream: BinaryIO, offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(size)


def _create_size_error(max_pixels: int) -> TooLargeError:
    return TooLargeError(f"the image is over the limit of {max_pixels / 1e6:g} megapixels")
