import io
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from promm_cli.datasets.images import Preprocess, find_header_error, open_rgb
from promm_cli.utils.errors import ImageError, PrommError

GRAY = np.add.outer(np.arange(40) * 3, np.arange(60) * 2).astype(np.uint8)
COLOR = np.stack([GRAY, GRAY[::-1], GRAY[:, ::-1]], axis=2)
MASK = np.where(GRAY > 120, 255, 0).astype(np.uint8)


def encode(pixels, format, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    buffer = io.BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(buffer, **options)
    else:
        image.save(buffer, format, **options)
    return buffer.getvalue()


def encode_tiff(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, **options)
    return buffer.getvalue()


def encode_png_header(width, height):
    def encode_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + encode_chunk(b"IDAT", zlib.compress(b"")) + encode_chunk(b"IEND", b"")


def rescale(pixels, maximum, dtype=np.uint16):
    scaled = pixels / 255 * maximum
    return (scaled.round() if np.issubdtype(dtype, np.integer) else scaled).astype(dtype)


def add_band(pixels, value):
    return np.dstack([pixels, np.full(GRAY.shape, value, pixels.dtype)])


def compute_error(source, expected):
    assert not isinstance(source, bytes) or find_header_error(source) is None
    return np.abs(np.asarray(open_rgb(source, 64), float) - np.atleast_3d(expected)).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "PPM"])
def test_formats(format):
    assert compute_error(encode(COLOR, format), COLOR) < 5


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *(("CMYK", "JPEG"), ("P", "PNG"), ("L", "PNG"), ("1", "PNG")),
        *((mode, "TIFF") for mode in ("RGBA", "LA", "CMYK", "P", "1")),
    ],
)
def test_modes(mode, format):
    image = Image.fromarray(COLOR).convert(mode)
    assert compute_error(encode(image, format), np.asarray(image.convert("RGB"))) < 3


@pytest.mark.parametrize(
    ("format", "maximum"),
    [("JPEG", 0), ("PNG", 0), ("TIFF", 0), ("WEBP", 0), ("HEIF", 0), ("AVIF", 0), ("PNG", 65535), ("TIFF", 65535)],
)
def test_exif_orientation_is_applied(format, maximum):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pixels = rescale(GRAY, maximum) if maximum else GRAY
    assert compute_error(encode(np.rot90(pixels), format, exif=exif.tobytes()), GRAY) < 5


def test_rotated_jpeg_with_text_resolution_is_readable():
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    assert compute_error(encode(np.rot90(COLOR), "JPEG", exif=exif), COLOR) < 5


def test_png_with_large_metadata_is_readable():
    assert compute_error(encode(COLOR, "PNG", icc_profile=bytes(2_000_000)), COLOR) == 0
    info = PngImagePlugin.PngInfo()
    info.add(b"zTXt", b"key\0\0" + zlib.compress(bytes(2_000_000)))
    content = encode(COLOR, "PNG", pnginfo=info)
    start, end = content.index(b"zTXt") - 4, content.index(b"IDAT") - 4
    trailing_text = content[:start] + content[end:-12] + content[start:end] + content[-12:]
    assert compute_error(content, COLOR) == compute_error(trailing_text, COLOR) == 0


@pytest.mark.parametrize(
    ("ink", "alpha", "expected"), [(0, 255 - GRAY, GRAY), (255, GRAY, GRAY), (0, MASK // 8, 255 - MASK // 8)]
)
def test_ink_on_transparency_is_visible(ink, alpha, expected):
    assert compute_error(encode(np.dstack([np.full_like(GRAY, ink), alpha]), "PNG"), expected) < 0.5


@pytest.mark.parametrize("maximum", [65535, 4095])
@pytest.mark.parametrize("expected", [GRAY, COLOR], ids=["gray", "color"])
def test_deep_layouts_decode_like_eight_bits(expected, maximum):
    pixels = rescale(expected, maximum)
    photometric, magic = ("minisblack", b"P5") if expected is GRAY else ("rgb", b"P6")
    with_alpha = add_band(pixels, 65535)
    contents = [
        imagecodecs.png_encode(pixels),
        imagecodecs.png_encode(with_alpha),
        magic + b" 60 40 65535\n" + pixels.astype(">u2").tobytes(),
        magic + b" 60 40 %d\n" % maximum + pixels.astype(">u2").tobytes(),
        encode_tiff(pixels, photometric=photometric, compression="lzw"),
        encode_tiff(pixels, photometric=photometric, byteorder=">", tile=(16, 16), bigtiff=True),
        encode_tiff(with_alpha, photometric=photometric, extrasamples=["unassalpha"]),
        encode_tiff(rescale(expected, 1, np.float32), photometric=photometric),
    ]
    assert [compute_error(content, expected) < 0.5 for content in contents] == [True] * len(contents)


@pytest.mark.parametrize("pixels", [COLOR, rescale(COLOR, 4095)], ids=["8-bit", "12-bit"])
def test_tiff_band_layouts(pixels):
    contents = [
        encode_tiff(np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig="separate"),
        encode_tiff(pixels, photometric="minisblack", planarconfig="contig"),
        encode_tiff(add_band(pixels, 9), photometric="rgb", extrasamples=["unspecified"]),
    ]
    assert max(compute_error(content, COLOR) for content in contents) < 0.5


@pytest.mark.parametrize("pixels", [255 - GRAY, rescale(255 - GRAY, 65535)], ids=["8-bit", "16-bit"])
def test_min_is_white_is_inverted(pixels):
    assert compute_error(encode_tiff(pixels, photometric="miniswhite"), GRAY) < 0.5


def test_deep_alpha_is_composited():
    pixels = rescale(np.dstack([GRAY & MASK, MASK]), 65535)
    tiff = encode_tiff(pixels, photometric="minisblack", extrasamples=["assocalpha"])
    assert max(compute_error(content, GRAY | ~MASK) for content in (tiff, imagecodecs.png_encode(pixels))) < 0.5


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    exponent=st.integers(-8, 9),
    offset=st.floats(-100, 100),
    outliers=st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 3e38, -3e38, -9999, 4200]), max_size=10),
)
def test_any_value_range_is_visible_whatever_the_outliers(exponent, offset, outliers):
    pixels = ((MASK / 255 + offset) * 10.0**exponent).astype(np.float32)
    expected = np.asarray(open_rgb(encode_tiff(pixels), 64))
    pixels[0, : len(outliers)] = outliers
    assert int(expected[-1, -1, 0]) - int(expected[0, 0, 0]) >= 63
    assert np.array_equal(np.asarray(open_rgb(encode_tiff(pixels), 64))[1:], expected[1:])


def test_signed_values_and_gdal_nodata():
    pixels = MASK.astype(np.int16) - 1000
    pixels[:10, :10] = -32768
    assert compute_error(encode_tiff(pixels, extratags=[(42113, "s", 0, "-32768", True)]), MASK) == 0


def test_tiff_pyramid_is_one_page():
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        writer.write(GRAY)
        writer.write(GRAY[::2, ::2])
    assert compute_error(buffer.getvalue(), GRAY) == 0


def test_large_jpeg_is_decoded_at_reduced_size():
    assert open_rgb(encode(Image.new("RGB", (4000, 3000)), "JPEG"), 224).size == (500, 375)


@pytest.mark.parametrize(
    "content",
    [encode(np.tile(COLOR, (8, 8, 1)), "JPEG"), imagecodecs.png_encode(rescale(COLOR, 4095))],
    ids=["reduced JPEG", "deep PNG"],
)
def test_opened_image_decodes_like_its_file_and_is_unchanged(content):
    preprocess, image = Preprocess(size=32, resize=32), Image.open(io.BytesIO(content))
    assert np.array_equal(preprocess(image), preprocess(content))
    assert image.tobytes() == Image.open(io.BytesIO(content)).tobytes()


@pytest.mark.parametrize("pixels", [COLOR, rescale(GRAY, 4095), np.dstack([COLOR, MASK])], ids=["RGB", "deep", "RGBA"])
def test_loaded_image_decodes_like_its_file(pixels):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    content = encode(pixels, "PNG", exif=exif)
    (image := Image.open(io.BytesIO(content))).load()
    assert compute_error(image, np.asarray(open_rgb(content, 64))) == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not a JPEG"),
        (b"\0\0\0\x18ftypisom" + bytes(64), "not a JPEG"),
        (encode(Image.effect_noise((64, 64), 50), "JPEG")[:1200], "truncated"),
        (encode(Image.effect_noise((64, 64), 50), "PNG")[:1200], "truncated"),
        (imagecodecs.png_encode(rescale(COLOR, 4095))[:300], "damaged"),
        (encode_tiff(rescale(COLOR, 4095))[:3000], "damaged"),
        (encode_png_header(17_000, 17_000), "256 megapixels"),
        (encode_png_header(100_000, 100_000), "256 megapixels"),
        (encode_tiff(np.stack([GRAY] * 5), photometric="minisblack"), "5 pages"),
        (encode_tiff(np.dstack([GRAY] * 13), photometric="minisblack", planarconfig="contig"), "13 bands"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_image_error_names_cause(content, cause):
    with pytest.raises(ImageError, match=cause):
        Preprocess(size=32, resize=32)(content)


def test_pixel_limit_is_independent_of_pillow_limit():
    limit = Image.MAX_IMAGE_PIXELS
    assert find_header_error(encode_png_header(15_000, 15_000)) is None
    assert limit == Image.MAX_IMAGE_PIXELS


def test_file_over_byte_limit_is_not_read(tmp_path):
    with (tmp_path / "large.tif").open("wb") as file:
        file.truncate(2 * 10**9)
    with pytest.raises(ImageError, match="1000 MB"):
        open_rgb(tmp_path / "large.tif", 32)


def test_out_of_memory_is_not_an_image_error(monkeypatch):
    def raise_memory_error(image):
        raise MemoryError

    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", raise_memory_error)
    with pytest.raises(PrommError, match="Out of memory") as error:
        open_rgb(encode(COLOR, "JPEG"), 32)
    assert not isinstance(error.value, ImageError)


def test_reading_jpeg_keeps_pillow_settings_and_imports_no_optional_reader(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode(COLOR, "JPEG"))
    script = """
import sys
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
from promm_cli.datasets import images, sources
images.open_rgb(sources.read_data(".")[0].path, 32)
assert Image.MAX_IMAGE_PIXELS == limit and "HEIF" not in Image.OPEN
assert not {"tifffile", "imagecodecs", "pyarrow", "python_calamine", "pillow_heif"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
