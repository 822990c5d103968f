"""The detector and the drift tests on synthetic features, where the true distributions are known."""

import numpy as np
import pytest
import torch

from promm_cli.inference.drift import run_drift_tests
from promm_cli.models.novelty import compute_pixel_statistics
from promm_cli.training.monitoring import fit_monitoring

WIDTH = 64


def draw_features(rng, count):
    return torch.tensor(1 + rng.normal(size=(count, WIDTH)) / np.arange(1, WIDTH + 1) ** 0.5).float()


def draw_images(rng, count):
    slopes, levels = rng.uniform(2, 8, (count, 1, 1, 1)), rng.uniform(60, 120, (count, 1, 1, 1))
    return (levels + slopes * np.arange(16)[:, None] + rng.normal(0, 3, (count, 16, 16, 3))).astype(np.uint8)


def fit_reference(rng, features, group_ids=None):
    group_ids = np.arange(len(features)) if group_ids is None else group_ids
    images = draw_images(rng, len(features))
    return fit_monitoring(features, np.ones((len(features), 2)), group_ids, images.__getitem__)


def compute_outputs(detector, features, images):
    return [output.numpy() for output in detector(features, compute_pixel_statistics(torch.from_numpy(images)))]


@pytest.mark.parametrize(("reference_count", "batch_size"), [(30, 150), (300, 10), (300, 150), (300, 3000)])
def test_false_alarms_are_rare_at_any_sample_size(reference_count, batch_size):
    rng, alarms, novel_fractions = np.random.default_rng(0), [], []
    for _ in range(20):
        detector, reference = fit_reference(rng, draw_features(rng, reference_count))
        novelty, statistics = compute_outputs(detector, draw_features(rng, batch_size), draw_images(rng, batch_size))
        alarms.append(run_drift_tests(novelty, statistics, reference)[0].is_significant)
        novel_fractions.append((novelty > 1).mean())
    assert sum(alarms) <= 1 and np.mean(novel_fractions) < 0.06


def test_minority_of_novel_images_is_drift():
    rng = np.random.default_rng(0)
    detector, reference = fit_reference(rng, draw_features(rng, 600))
    features = draw_features(rng, 150)
    features[:22, WIDTH // 2 :] *= -1
    tests = run_drift_tests(*compute_outputs(detector, features, draw_images(rng, 150)), reference)
    assert (tests[0].statistic, tests[0].is_significant) == ("novel_fraction", True)


def test_near_duplicates_do_not_lower_the_threshold():
    rng = np.random.default_rng(0)
    group_ids = np.arange(400) % 50
    detector, _ = fit_reference(rng, draw_features(rng, 50)[group_ids], group_ids)
    novelty, _ = compute_outputs(detector, draw_features(rng, 500), draw_images(rng, 500))
    assert (novelty > 1).mean() < 0.1


def test_pixels_alone_flag_blank_dark_and_noise_frames():
    rng = np.random.default_rng(0)
    detector, _ = fit_reference(rng, draw_features(rng, 100))
    shape = (16, 16, 3)
    frames = np.stack([np.full(shape, 128), draw_images(rng, 1)[0] // 8, rng.integers(0, 256, shape)]).astype(np.uint8)
    novelty, statistics = compute_outputs(detector, detector.mean.expand(3, -1), frames)
    assert (novelty > 1).all() and (statistics[:, 0] < 0).all()


def test_compensation_removes_the_bias_of_rounded_features():
    rng = np.random.default_rng(0)
    detector, _ = fit_reference(rng, draw_features(rng, 300))
    features = draw_features(rng, 400)
    rounded = features + torch.tensor(rng.normal(0, 0.1, WIDTH) + rng.normal(0, 0.1, (400, WIDTH))).float()
    expected, uncompensated = (detector.score_features(values[64:])[0].mean().item() for values in (features, rounded))
    detector.compensate_rounding(features[:64], rounded[:64])
    assert uncompensated > expected + 0.5
    assert detector.score_features(rounded[64:])[0].mean().item() == pytest.approx(expected, abs=0.15)
