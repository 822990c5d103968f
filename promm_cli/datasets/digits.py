"""The demo's images: digits printed in matplotlib's fonts, and scikit-learn's handwritten ones."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from sklearn.datasets import load_digits

IMAGE_SIZE = 64
FONTS = [
    *(f"DejaVu{family}" for family in ("Sans", "Sans-Bold", "Sans-Oblique", "SansMono", "SansMono-Bold", "Serif")),
    *("STIXGeneral", "STIXGeneralBol", "STIXGeneralBolIta", "cmss10", "cmtt10", "cmb10"),
]


def write_printed_digits(directory: Path, per_font: int = 4) -> None:
    random = np.random.default_rng(0)
    for name in FONTS:
        font = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / f"{name}.ttf", 72)
        for digit, index in np.ndindex(10, per_font):
            image = Image.new("L", (2 * IMAGE_SIZE, 2 * IMAGE_SIZE))
            ImageDraw.Draw(image).text(
                (IMAGE_SIZE, IMAGE_SIZE), str(digit), 255, font, anchor="mm", stroke_width=int(random.integers(3))
            )
            image = image.rotate(random.uniform(-12, 12), Image.Resampling.BILINEAR)
            image = ImageOps.pad(image.crop(image.getbbox()), (IMAGE_SIZE, IMAGE_SIZE)).filter(
                ImageFilter.GaussianBlur(random.uniform(0, 2))
            )
            _save_inverted(image, directory / str(digit) / f"{name}-{index}.png")


def write_handwritten_digits(directory: Path, holdout_directory: Path, holdout_count: int = 20) -> None:
    """The first `holdout_count` images go to the flat `holdout_directory`, which training never reads."""
    digits = load_digits()
    for index, (intensities, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        image = Image.fromarray(np.uint8(intensities * 255 / 16)).resize(
            (IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC
        )
        _save_inverted(
            image,
            holdout_directory / f"{index:02}-is-{digit}.png"
            if index < holdout_count
            else directory / str(digit) / f"{index}.png",
        )


def _save_inverted(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    ImageOps.invert(image).save(path)
