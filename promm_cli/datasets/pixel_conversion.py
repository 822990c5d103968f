"""Converting decoded pixels of any depth, mode and orientation to upright 8-bit RGB."""

import numpy as np
from PIL import Image

CONVENTIONAL_MAXIMA = (1, 255, 4095, 65535)
# Values that span less of their conventional range are stretched instead.
MIN_RANGE_FRACTION = 0.25
OUTLIER_FRACTION = 0.001
MIN_OUTLIER_PIXELS = 32
# Content that is nowhere darker than this level is invisible on white.
MIN_BLANK_LEVEL = 200
COMPOSITE_ROW_COUNT = 256
TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def apply_orientation(image: Image.Image, orientation: object) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, this does not rewrite the EXIF block, which fails on a mistyped tag."""
    method = TRANSPOSITIONS.get(orientation) if isinstance(orientation, int) else None
    return image if method is None else image.transpose(method)


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Transparency is composited on white, or on black if the content would be invisible on white."""
    if image.mode[0] in "IF":
        image = scale_to_eight_bits(np.atleast_3d(np.asarray(image)))
    if not image.has_transparency_data:
        return image.convert("RGB")
    on_white = _composite_image(image, "white")
    if np.min(on_white.getextrema()) < MIN_BLANK_LEVEL:
        return on_white
    return max(on_white, _composite_image(image, "black"), key=lambda result: np.ptp(np.asarray(result.convert("L"))))


def scale_to_eight_bits(
    color: np.ndarray, alpha: np.ndarray | None = None, is_inverted: bool = False, is_premultiplied: bool = False
) -> Image.Image:
    """An 8-bit image from `color` [height, width, 1 or 3] and `alpha` [height, width], of any numeric type."""
    opacity = None if alpha is None else _scale_alpha(alpha)
    with np.errstate(all="ignore"):  # NaN and infinity are expected.
        values = color.astype(np.result_type(color.dtype, np.float32))
        if opacity is not None and is_premultiplied:
            values /= opacity[..., None]
        is_valid = np.isfinite(values) if opacity is None else np.isfinite(values) & (opacity[..., None] > 0)
        black, white = (0.0, 255.0) if color.dtype == np.uint8 else _find_range(values[is_valid], color.shape[2])
        values -= black
        values *= 255 / (white - black)
        levels = np.rint(np.nan_to_num(values, copy=False).clip(0, 255)).astype(np.uint8)
    levels = 255 - levels if is_inverted else levels
    if opacity is not None:
        levels = np.dstack([levels, np.rint(opacity * 255).astype(np.uint8)])
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


def _find_range(values: np.ndarray, band_count: int) -> tuple[float, float]:
    """The values that map to black and white. The few lowest and highest values are ignored."""
    if not values.size:
        return 0.0, 1.0
    outlier_count = max(int(OUTLIER_FRACTION * values.size), min(MIN_OUTLIER_PIXELS * band_count, values.size // 100))
    values.partition([outlier_count, values.size - 1 - outlier_count])
    low, high = float(values[outlier_count]), float(values[-1 - outlier_count])
    if low == high:  # The outliers are the only content.
        low, high = float(values.min()), float(values.max())
    maximum = _find_conventional_maximum(high)
    if low == high or (low >= 0 and high <= maximum and high - low >= MIN_RANGE_FRACTION * maximum):
        return 0.0, maximum
    return low, high


def _find_conventional_maximum(value: float) -> float:
    """Sensors store 12 bits in 16-bit files, so the data type does not give the range."""
    return next((maximum for maximum in CONVENTIONAL_MAXIMA if value <= maximum), CONVENTIONAL_MAXIMA[-1])


def _scale_alpha(alpha: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(alpha.astype(np.float32))
    return (values / _find_conventional_maximum(float(values.max()))).clip(0, 1)


def _composite_image(image: Image.Image, background: str) -> Image.Image:
    """In strips, since whole intermediate images would more than double the peak memory."""
    result = Image.new("RGB", image.size)
    for top in range(0, image.height, COMPOSITE_ROW_COUNT):
        strip = image.crop((0, top, image.width, min(image.height, top + COMPOSITE_ROW_COUNT)))
        strip = strip.convert("LA" if strip.mode == "La" else "RGBA").convert("RGBA")
        result.paste(Image.alpha_composite(Image.new("RGBA", strip.size, background), strip).convert("RGB"), (0, top))
    return result
