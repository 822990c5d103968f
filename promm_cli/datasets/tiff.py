"""Reading the TIFF layouts that Pillow rejects or misreads: deep, signed, floating-point, planar and multi-band."""

from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from promm_cli.datasets.image_formats import check_pixel_count
from promm_cli.datasets.pixel_conversion import apply_orientation, scale_to_eight_bits
from promm_cli.utils.errors import ImageError

if TYPE_CHECKING:
    from tifffile import TiffFile

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_BAND_COUNT = 4
# Values of the tags PhotometricInterpretation, ExtraSamples and PlanarConfiguration.
MIN_IS_WHITE, MIN_IS_BLACK, RGB = 0, 1, 2
PREMULTIPLIED_ALPHA, STRAIGHT_ALPHA = 1, 2
PLANAR = 2


def is_tiff(stream: BinaryIO) -> bool:
    stream.seek(0)
    return stream.read(4) in SIGNATURES


def check_header(stream: BinaryIO, max_pixels: int) -> bool:
    """Raise for an unsupported file. Returns whether `read_samples` decodes it."""
    with _open_tiff(stream) as file:
        return _needs_raw_samples(_get_single_page(file, max_pixels))


def read_samples(stream: BinaryIO, max_pixels: int) -> Image.Image | None:
    """The upright 8-bit image, or None for a layout that Pillow reads correctly."""
    with _open_tiff(stream) as file:
        page = _get_single_page(file, max_pixels)
        if not _needs_raw_samples(page):
            return None
        planes, _, height, width, _ = page.shaped
        samples = page.asarray(squeeze=False, maxworkers=1).reshape(planes, height, width, -1)
        samples = np.moveaxis(samples, 0, -1).reshape(height, width, -1)
        alpha_index = _find_alpha_band(page)
        color = samples[..., : 1 if page.samplesperpixel < 3 else 3]
        if "GDAL_NODATA" in page.tags and page.bitspersample > 8:
            color = np.where(color == page.nodata, np.float32("nan"), color)
        image = scale_to_eight_bits(
            color,
            None if alpha_index is None else samples[..., alpha_index],
            is_inverted=page.photometric == MIN_IS_WHITE,
            is_premultiplied=PREMULTIPLIED_ALPHA in page.extrasamples,
        )
        return apply_orientation(image, page.tags.valueof(ExifTags.Base.Orientation))


def _open_tiff(stream: BinaryIO) -> TiffFile:
    from tifffile import TiffFile

    stream.seek(0)
    return TiffFile(stream)


def _get_single_page(file: TiffFile, max_pixels: int) -> Any:
    first, *others = (page.aspage() for page in file.pages)
    check_pixel_count(first.imagewidth, first.imagelength, max_pixels)
    check_pixel_count(first.tilewidth, first.tilelength, max_pixels)
    # Thumbnails, pyramid levels and masks belong to the first page, and not every writer flags them.
    page_count = first.imagedepth + sum(
        not (page.is_reduced or page.is_mask) and page.imagewidth > (first.imagewidth + 1) // 2 for page in others
    )
    if page_count > 1:
        raise ImageError(f"the TIFF has {page_count} pages; save each page as its own file")
    band_count = first.samplesperpixel
    is_supported = band_count <= MAX_BAND_COUNT and (band_count != 2 or _find_alpha_band(first) is not None)
    if first.photometric in (MIN_IS_WHITE, MIN_IS_BLACK, RGB) and not is_supported:
        raise ImageError(f"the TIFF has {band_count} bands; save 1 or 3 of them as a gray or RGB image")
    return first


def _needs_raw_samples(page: Any) -> bool:
    if page.photometric not in (MIN_IS_WHITE, MIN_IS_BLACK, RGB) or page.bitspersample < 8:
        return False
    has_gray_bands = page.photometric != RGB and page.samplesperpixel > 1
    return bool(page.dtype != np.uint8 or has_gray_bands or (page.planarconfig == PLANAR and page.samplesperpixel > 1))


def _find_alpha_band(page: Any) -> int | None:
    is_alpha = page.extrasamples and page.extrasamples[-1] in (PREMULTIPLIED_ALPHA, STRAIGHT_ALPHA)
    return -1 if is_alpha and page.samplesperpixel in (2, 4) else None
