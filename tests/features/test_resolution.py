from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.data import make_fit_options, read_weights

import promm_cli
from promm_cli.datasets.images import Preprocess
from promm_cli.datasets.samples import Sample
from promm_cli.features.resolution import select_source_view
from promm_cli.features.views import Augmentation


def write_samples(name, sizes):
    samples = [Sample(Path(f"{name}{index}.jpg"), digest=str(index)) for index in range(len(sizes))]
    for sample, size in zip(samples, sizes, strict=True):
        Image.new("RGB", size).save(sample.path)
    return samples


@pytest.mark.parametrize(
    ("source_size", "target_size", "expected"),
    [
        ((150, 150), (64, 64), "reduced64"),
        ((2000, 1500), (80, 45), "reduced64"),
        ((100, 100), (64, 64), "plain"),
        ((2000, 1500), (320, 240), "plain"),
        ((28, 28), (640, 480), "plain"),
    ],
)
def test_source_is_reduced_only_for_much_smaller_target(source_size, target_size, expected):
    source = write_samples("source", [source_size] * 3)
    target = write_samples("target", [(16, 16), *[target_size] * 3, (900, 900)])
    assert select_source_view(source, target, 196) == expected


def test_reduced_view_keeps_coarse_structure_and_removes_detail():
    y, x = np.mgrid[:96, :96]
    coarse = np.stack([50 + x, 50 + y, 200 - x], axis=2)
    pixels = (coarse + np.where((x + y) % 2, 40, -40)[..., None]).astype(np.uint8)
    view = Augmentation(Preprocess(size=96, resize=96), flip=False, zoom=1).make_fixed_view("reduced24", pixels, "0")
    assert np.abs(view - coarse).mean() < 2


def test_fit_reduces_source_unless_disabled(source, target):
    for path in target.glob("*/*"):
        Path("tiny", path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((8, 8)).save(Path("tiny", path.parent.name, path.name))
    reduced, plain = (
        promm_cli.fit(source, "tiny", shots=0, **make_fit_options(settings=settings))
        for settings in ({}, {"match_resolution": False})
    )
    assert reduced.accuracy > 0.9 and read_weights(reduced.model) != read_weights(plain.model)
