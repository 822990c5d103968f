"""The page of `predict --explain`."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from promm_cli.artifacts.examples import Example
from promm_cli.reporting.pages import write_page
from promm_cli.reporting.thumbnails import encode_data_uri

IMAGE_SIZE = 160
MIN_BRIGHTNESS = 0.15


@dataclass(frozen=True)
class Explanation:
    path: str
    label: str
    confidence: float
    is_novel: bool
    image: np.ndarray
    """The model's input."""
    saliency: np.ndarray
    examples: list[tuple[Example, float]]


def write_explanations(explanations: Sequence[Explanation], image_count: int, path: Path) -> None:
    entries = [(explanation, *_render_images(explanation)) for explanation in explanations]
    write_page("explanations.html.jinja", path, entries=entries, image_count=image_count, image_size=IMAGE_SIZE)


def _render_images(explanation: Explanation) -> tuple[str, str]:
    """The input, and the input darkened where it does not support the label."""
    size, support = (IMAGE_SIZE, IMAGE_SIZE), explanation.saliency.clip(min=0).astype(np.float32)
    image = Image.fromarray(explanation.image).resize(size)
    # A few cells of a ViT can be far larger than the rest, so the scale is a quantile.
    scale = np.quantile(support[support > 0], 0.9) if support.any() else 1.0
    mask = np.asarray(Image.fromarray((support / scale).clip(max=1)).resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
    highlighted = np.asarray(image) * (MIN_BRIGHTNESS + (1 - MIN_BRIGHTNESS) * mask[..., None])
    return _encode_jpeg(image), _encode_jpeg(Image.fromarray(highlighted.astype(np.uint8)))


def _encode_jpeg(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return encode_data_uri("jpeg", buffer)
