"""The stages that `eval` and `calibrate` share: reading labeled images that no model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from promm_cli.artifacts.manifest import Manifest, truncate_digest
from promm_cli.artifacts.provenance import find_labeled_digests
from promm_cli.artifacts.signatures import read_labeled_signatures
from promm_cli.datasets.class_checks import warn_unknown_classes
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.listing import check_images
from promm_cli.datasets.near_duplicates import NearDuplicateIndex, create_signature_store, read_signatures
from promm_cli.datasets.samples import Sample, Skipped
from promm_cli.datasets.sources import read_data
from promm_cli.datasets.split_selection import select_evaluation_split
from promm_cli.datasets.task import UNLABELED, DomainData, build_domain
from promm_cli.inference.predictor import Predictor
from promm_cli.utils import progress
from promm_cli.utils.errors import ImageError, PrommError
from promm_cli.utils.files import StrPath


@dataclass(frozen=True)
class HeldOutData:
    images: DomainData
    excluded_count: int
    """Images that had labels in training, and their near duplicates."""
    skipped: list[Skipped]


def list_labeled_samples(data: StrPath, root: StrPath | None, classes: Classes) -> list[Sample]:
    """The samples of `data`'s evaluation split that have one of `classes`."""
    samples = select_evaluation_split(read_data(data, root, classes), data)
    labeled = [sample for sample in samples if classes.index(sample.label) != UNLABELED]
    if not labeled:
        raise PrommError(f"No image in {data} is labeled with one of the model's classes. For labels, use `predict`.")
    warn_unknown_classes(samples, classes)
    if unlabeled_count := sum(sample.label is None for sample in samples):
        progress.note(f"{unlabeled_count} images have no label, and are not used.")
    return labeled


def read_held_out_data(samples: list[Sample], classes: Classes, models: Sequence[tuple[Manifest, Path]]) -> HeldOutData:
    """Exclude every group of near duplicates that has an image whose label one of `models` was given."""
    store = create_signature_store()
    readable, skipped = check_images(samples, store, "labeled")
    domain = build_domain(readable, classes)
    index = NearDuplicateIndex(read_signatures(domain.samples, store), domain.group_ids, domain.labels)
    digests = set().union(*(find_labeled_digests(*model) for model in models))
    is_seen = index.find_seen_rows(
        np.array([truncate_digest(sample.digest) in digests for sample in domain.samples]),
        np.concatenate([read_labeled_signatures(*model) for model in models]),
    )
    subject = "The model was" if len(models) == 1 else "One of the models was"
    if is_seen.all():
        raise PrommError(f"{subject} trained on every labeled image here, or on a near duplicate. Use other images.")
    if is_seen.any():
        progress.warn(
            f"{subject} given labels for {is_seen.sum()} of these images or for near duplicates, so they are excluded."
        )
    images = DomainData(list(compress(domain.samples, ~is_seen)), domain.labels[~is_seen], index.group_ids[~is_seen])
    return HeldOutData(images, int(is_seen.sum()), skipped)


def classify_samples(predictor: Predictor, samples: Sequence[Sample]) -> np.ndarray:
    """The calibrated probabilities of `samples`, which are known to be readable."""
    rows = []
    with progress.track(f"Classifying with {predictor.name}", len(samples)) as advance:
        for path, row in predictor.predict_probabilities(sample.path for sample in samples):
            if isinstance(row, ImageError):
                raise PrommError(f"{path} changed while promm was using it: {row}. Run again.")
            rows.append(row)
            advance(1)
    return np.array(rows)
