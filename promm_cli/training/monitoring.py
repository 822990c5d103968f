"""The stage after training that summarizes the target, for novelty scores and drift tests."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from promm_cli.adaptation.subsampling import subsample_indices
from promm_cli.artifacts.monitoring import (
    MIN_REFERENCE_IMAGE_COUNT,
    NOVELTY_THRESHOLD,
    STATISTIC_NAMES,
    Distribution,
    Monitoring,
)
from promm_cli.models.novelty import NoveltyDetector, compute_pixel_statistics, fit_novelty_detector
from promm_cli.utils import progress
from promm_cli.utils.parallel import get_cpu_count, map_in_threads

MAX_FEATURE_SAMPLES = 1536
MAX_PIXEL_SAMPLES = 256


def fit_monitoring(
    features: Tensor, probabilities: np.ndarray, group_ids: np.ndarray, load_image: Callable[[int], np.ndarray]
) -> tuple[NoveltyDetector, Monitoring] | tuple[None, None]:
    """Fit the detector, and record the distributions that `drift` compares with. No label is used.

    Args:
        features: The final encoder's output for each target row.
        probabilities: The model's output for each target row.
        group_ids: Equal for near duplicates.
        load_image: Returns the preprocessed image of a row.
    """
    rows = subsample_indices(len(features), MAX_FEATURE_SAMPLES)
    groups = torch.from_numpy(group_ids)[rows]
    group_count = len(groups.unique())
    if group_count < MIN_REFERENCE_IMAGE_COUNT:
        progress.note(
            f"No novelty or drift statistics: {group_count} distinct target images, "
            f"{MIN_REFERENCE_IMAGE_COUNT} required."
        )
        return None, None
    pixel_rows = subsample_indices(len(features), MAX_PIXEL_SAMPLES).tolist()
    images = np.stack(list(map_in_threads(load_image, pixel_rows, get_cpu_count())))
    pixel_statistics = compute_pixel_statistics(torch.from_numpy(images))
    detector, residuals = fit_novelty_detector(features[rows], groups, pixel_statistics)
    columns = [residuals, *pixel_statistics.T, *detector.score_features(features[rows])[1].T]
    class_counts = np.bincount(probabilities.argmax(axis=1), minlength=probabilities.shape[1])
    return detector, Monitoring(
        image_count=group_count,
        component_count=detector.components.shape[1],
        novel_fraction=round(float((residuals > NOVELTY_THRESHOLD).double().mean()), 4),
        class_prior=(class_counts / len(probabilities)).round(4).tolist(),
        distributions={
            name: Distribution.summarize(values.numpy()) for name, values in zip(STATISTIC_NAMES, columns, strict=True)
        },
    )
