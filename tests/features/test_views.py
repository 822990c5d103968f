"""Batched augmentation, compared with Pillow's operations on single images."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.images import Preprocess
from promm_cli.features.views import GRAY, OPERATIONS, Augmentation
from promm_cli.training.inputs import ImageInputs

INPUT_SIZE = 40
TRANSFORM_OPTIONS = {"resample": Image.Resampling.BILINEAR, "fillcolor": (GRAY,) * 3}


def make_enhance_reference(enhancer_class):
    return lambda image, level: enhancer_class(image).enhance(1 + 0.9 * level)


def make_affine_reference(make_matrix):
    return lambda image, level: image.transform(
        image.size, Image.Transform.AFFINE, make_matrix(0.3 * level), **TRANSFORM_OPTIONS
    )


PILLOW_OPERATIONS = {
    "identity": lambda image, level: image,
    "autocontrast": lambda image, level: ImageOps.autocontrast(image),
    "equalize": lambda image, level: ImageOps.equalize(image),
    "posterize": lambda image, level: ImageOps.posterize(image, 8 - round(4 * abs(level))),
    "solarize": lambda image, level: ImageOps.solarize(image, 256 * (1 - abs(level))),
    "rotate": lambda image, level: image.rotate(30 * level, **TRANSFORM_OPTIONS),
    "brightness": make_enhance_reference(ImageEnhance.Brightness),
    "color": make_enhance_reference(ImageEnhance.Color),
    "contrast": make_enhance_reference(ImageEnhance.Contrast),
    "sharpness": make_enhance_reference(ImageEnhance.Sharpness),
    "shear_x": make_affine_reference(lambda magnitude: (1, magnitude, -magnitude * INPUT_SIZE / 2, 0, 1, 0)),
    "shear_y": make_affine_reference(lambda magnitude: (1, 0, 0, magnitude, 1, -magnitude * INPUT_SIZE / 2)),
    "translate_x": make_affine_reference(lambda magnitude: (1, 0, magnitude * INPUT_SIZE, 0, 1, 0)),
    "translate_y": make_affine_reference(lambda magnitude: (1, 0, 0, 0, 1, magnitude * INPUT_SIZE)),
}


def make_noise_images(count, size=INPUT_SIZE):
    return torch.from_numpy(np.random.default_rng(0).integers(30, 220, (count, size, size, 3), np.uint8))


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_matches_pillow_for_each_image(name):
    pixels, levels = make_noise_images(3), torch.tensor([-0.9, 0.2, 0.7])
    actual = OPERATIONS[name](pixels.permute(0, 3, 1, 2).float(), levels.view(-1, 1, 1, 1)).clamp(0, 255)
    for image, level, result in zip(pixels.numpy(), levels.tolist(), actual.permute(0, 2, 3, 1), strict=True):
        expected = np.asarray(PILLOW_OPERATIONS[name](Image.fromarray(image), level))
        # The implementations differ in rounding and at the borders.
        assert np.mean(np.abs(result.numpy() - expected) <= 2) > 0.88


def test_weak_view_without_zoom_is_exact_crop_with_optional_flip():
    pixels = make_noise_images(60, 18)
    views = Augmentation(Preprocess(size=16, resize=18), flip=True, zoom=1).make_weak_view(
        pixels, np.random.default_rng(0)
    )
    crop_parameters = [
        [
            (top, left, is_flipped)
            for top, left, is_flipped in np.ndindex(3, 3, 2)
            if image[top : top + 16, left : left + 16].equal(view.flip(1) if is_flipped else view)
        ]
        for image, view in zip(pixels, views, strict=True)
    ]
    assert all(crop_parameters)
    assert [set(values) for values in zip(*(matches[0] for matches in crop_parameters), strict=True)] == [
        {0, 1, 2}
    ] * 2 + [{0, 1}]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(16, 50), st.integers(0, 9), st.floats(0.01, 1))
def test_weak_view_samples_no_padding(size, margin, zoom):
    white = torch.full((8, size + margin, size + margin, 3), 255, dtype=torch.uint8)
    views = Augmentation(Preprocess(size=size, resize=size + margin), True, zoom).make_weak_view(
        white, np.random.default_rng(0)
    )
    assert views.equal(white[:, :size, :size])


def test_strong_view_is_independent_of_other_images_and_has_cutout():
    augmentation, pixels = (
        Augmentation(Preprocess(size=32, resize=INPUT_SIZE), flip=True, zoom=0.7),
        make_noise_images(30),
    )
    modified_pixels = torch.cat([pixels[:1] // 2, pixels[1:]])
    first, second = (
        augmentation.make_strong_view(batch, np.random.default_rng(0)) for batch in (pixels, modified_pixels)
    )
    assert first[1:].equal(second[1:]) and not first[0].equal(second[0])
    assert ((first == GRAY).all(dim=3).sum(dim=(1, 2)) >= 4**2).all()


def test_rotated_view_is_weak_view_rotated_by_quarter_turns():
    preprocess, turns = Preprocess(size=32, resize=INPUT_SIZE), np.array([3, 0, 1, 2, 1])
    inputs = ImageInputs([], ImageStore(preprocess, 0), Augmentation(preprocess, True, 0.7), torch.device("cpu"))
    views = inputs.create_views(make_noise_images(5), ("weak", "rotated"), turns, np.random.default_rng(0))
    for weak, rotated, count in zip(views["weak"].numpy(), views["rotated"].numpy(), turns, strict=True):
        assert np.array_equal(np.rot90(weak, count), rotated)
