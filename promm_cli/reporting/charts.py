"""The data of the report's charts. `charts.html.jinja` draws them as SVG, far faster than a plotting library."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator
from PIL import Image
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale

from promm_cli.reporting.thumbnails import encode_data_uri

BLUE, ORANGE = "#2563eb", "#ea7a14"


@dataclass(frozen=True)
class FeatureSample:
    """The same images from both domains, in the backbone's features and in the adapted model's."""

    before: np.ndarray
    after: np.ndarray
    classes: np.ndarray
    is_target: np.ndarray


@dataclass(frozen=True)
class Axis:
    """Positions run from 0 to 1."""

    positions: list[float]
    ticks: list[tuple[float, str]]


def get_class_colors(count: int) -> list[str]:
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    return [to_hex(palette(index % palette.N)) for index in range(count)]


def compute_feature_maps(sample: FeatureSample, class_count: int) -> dict[str, list[tuple[float, float, str, bool]]]:
    """t-SNE before and after, by class and by domain. A point is (x, y, color, is_target)."""
    colorings = {
        "class": np.array(get_class_colors(class_count))[sample.classes],
        "domain": np.where(sample.is_target, ORANGE, BLUE),
    }
    layouts = {}
    for stage, features in (("Before", sample.before), ("After", sample.after)):
        tsne = TSNE(perplexity=min(30, len(features) / 4), max_iter=400, angle=0.8, init="random", random_state=0)
        layouts[stage] = minmax_scale(tsne.fit_transform(features)).T.tolist()
    return {
        f"{stage}, by {attribute}": list(zip(x, y, colors.tolist(), sample.is_target.tolist(), strict=True))
        for attribute, colors in colorings.items()
        for stage, (x, y) in layouts.items()
    }


def build_coverage_axes(values: np.ndarray) -> tuple[Axis, Axis]:
    indices = np.unique(np.linspace(len(values) // 50, len(values) - 1, 300).astype(int))
    return _build_axis(100 * (indices + 1) / len(values), "%"), _build_axis(100 * values[indices], "%")


def render_confusion_matrix(counts: np.ndarray) -> str:
    """A pixel for each pair of classes."""
    intensities = np.sqrt(counts / counts.sum(axis=1, keepdims=True).clip(min=1))
    Image.fromarray(colormaps["Blues"](intensities, bytes=True)).save(buffer := io.BytesIO(), "PNG")
    return encode_data_uri("png", buffer)


def build_curve_axes(steps: Sequence[float], values: Sequence[float]) -> tuple[Axis, Axis]:
    return _build_axis(np.array(steps)), _build_axis(np.array(values))


def _build_axis(values: np.ndarray, unit: str = "") -> Axis:
    low, high = float(values.min()), float(values.max())
    ticks = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(low if high - low > 1e-9 else low - 1, high)
    start, span = ticks[0], ticks[-1] - ticks[0]
    return Axis(((values - start) / span).tolist(), [((tick - start) / span, f"{tick:g}{unit}") for tick in ticks])
