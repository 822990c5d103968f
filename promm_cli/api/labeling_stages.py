"""The stages that `suggest` and `label` share: from their arguments to images, a label store and a learner."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.model_selection import Screening, screen_candidates
from promm_cli.api.parent_model import ParentModel
from promm_cli.api.preparation import create_extractor
from promm_cli.api.teaching import derive_teacher_recipe
from promm_cli.artifacts.manifest import read_manifest, truncate_digest
from promm_cli.artifacts.provenance import restore_labeled_digests
from promm_cli.artifacts.resolve import resolve_model
from promm_cli.config.recipe import Recipe
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.listing import check_images, exclude_conflicts
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.source_domains import read_sources
from promm_cli.datasets.sources import find_data, locate_data, read_data
from promm_cli.datasets.task import Task, build_domain
from promm_cli.evaluation.estimate import OutOfFoldPredictions
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.labeling.candidate import Alternative
from promm_cli.labeling.label_store import LabelStore, read_listed_samples
from promm_cli.labeling.labeling_task import LabelingTask
from promm_cli.labeling.learner import Learner
from promm_cli.labeling.random_sampling import RandomSampler
from promm_cli.models.batch_statistics import encode_domain
from promm_cli.models.device import select_hardware
from promm_cli.models.weights import load_classifier
from promm_cli.training.small import SmallTrainer
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError, format_name_list
from promm_cli.utils.files import StrPath, check_not_input

UNLISTABLE_PATH = re.compile(r"[\r\n\\\ud800-\udfff]|/\s|\s$")


@dataclass(frozen=True)
class LabelingListing:
    """The files of a labeling job, before any image has been opened."""

    label_file: Path
    bases: list[Path]
    """Further directories for the label file's paths."""
    base_classes: list[str]
    """The classes of the source or the model."""
    declared_classes: list[str]
    source: list[Sample]
    target: list[Sample]
    listed: list[Sample]
    """The rows of the label file."""
    carried: list[Sample]
    """The answers of `--labels`."""


def check_labeling_arguments(
    out: Path, tgt: StrPath, sources: Sequence[StrPath], model: StrPath | None, root: StrPath | None
) -> None:
    if out.suffix.lower() != ".csv":
        raise UsageError(f"--out must end in .csv, got '{out.name}'.")
    if sources and model is not None:
        raise UsageError("Give --src or --model, not both.")
    if out.is_dir():
        raise PrommError(f"The output {out} is a directory. Give a file name.")
    check_not_input(out, [find_data(data, root) for data in (tgt, *sources)])


def load_parent_model(model: StrPath | None, command: str) -> ParentModel | None:
    if model is None:
        return None
    resolved = resolve_model(model)
    directory = resolved.require_directory(command)
    manifest = restore_labeled_digests(read_manifest(directory), directory)
    return ParentModel(load_classifier(directory, manifest), manifest, resolved.public_name, directory)


def list_labeling_files(
    out: Path,
    tgt: StrPath,
    sources: Sequence[StrPath],
    parent: ParentModel | None,
    root: StrPath | None,
    *,
    labels: StrPath | None = None,
    declared_classes: Sequence[str] = (),
) -> LabelingListing:
    classes = Classes(parent.manifest.classes if parent else ())
    source = read_sources(sources, root, classes, declared_classes)
    known = [*classes, *(name for name in declared_classes if name not in classes)]
    target = _select_listable(read_data(tgt, root, known, requires_labels=False), out)
    bases = [locate_data(tgt, root), *([Path(root)] if root else [])]
    carried = [] if labels is None else read_data(labels, root, known, bases)
    return LabelingListing(
        label_file=out,
        bases=bases,
        base_classes=classes.names,
        declared_classes=known[len(classes.names) :],
        source=source,
        target=target,
        listed=read_listed_samples(out, bases, known),
        carried=[sample for sample in carried if sample.label or sample.is_skipped],
    )


def create_labeling_extractor(recipe: Recipe, parent: ParentModel | None, device: str, seed: int) -> FeatureExtractor:
    """The encoder is the parent's, or else the frozen one that teaches in `recipe`."""
    teacher_recipe = recipe if recipe.frozen else derive_teacher_recipe(recipe)
    return create_extractor(teacher_recipe, select_hardware(device), seed, parent)


def read_labeling_task(listing: LabelingListing, extractor: FeatureExtractor, seed: int) -> LabelingTask:
    """Copies of an image share one row. Labels inside `--tgt` are ignored."""
    classes = Classes(listing.base_classes)
    source = exclude_conflicts(check_images(listing.source, extractor.store, "source")[0], classes)[0]
    target = check_images(listing.target, extractor.store, "target")[0]
    labeled = [sample for sample in (*listing.listed, *listing.carried) if sample.label]
    labeled = check_images(labeled, extractor.store, "labeled")[0]
    unique = {sample.digest: Sample(sample.path, digest=sample.digest) for sample in (*labeled, *reversed(target))}
    target_digests = {sample.digest for sample in target}
    if len(target_digests) < 2:
        raise PrommError("The target has fewer than 2 distinct images, and labeling needs several of each class.")
    task = Task(classes, build_domain(source, classes), build_domain(unique.values(), classes), [])
    images = task.target.samples
    return LabelingTask(
        task,
        listing.declared_classes,
        LabelStore(listing.label_file, images, listing.bases, listing.base_classes + listing.declared_classes),
        RandomSampler(images, (row for row, image in enumerate(images) if image.digest in target_digests), seed),
    )


def create_learner(
    task: Task, recipe: Recipe, cnn_recipe: Recipe | None, parent: ParentModel | None, device: str, seed: int
) -> Learner:
    """It has no teacher yet."""
    digests = set(parent.manifest.labeled_digests.split()) if parent else set()
    parent_rows = [row for row, image in enumerate(task.target.samples) if truncate_digest(image.digest) in digests]
    alternative = _create_cnn_alternative(task, cnn_recipe, device, seed) if cnn_recipe and len(task.source) else None
    return Learner(recipe.teacher, task, parent_rows, alternative)


def _create_cnn_alternative(task: Task, recipe: Recipe, device: str, seed: int) -> Alternative:
    """The CNN learns from the source alone, so the labels can be cross-validated on it. `fit` reuses its weights."""
    hardware = select_hardware(device, recipe.precision)
    trainer = SmallTrainer(task, recipe, lambda: create_extractor(recipe, hardware, seed), seed)

    def screen(features: DomainFeatures, out_of_fold: OutOfFoldPredictions) -> Screening:
        return screen_candidates(features, out_of_fold, trainer.measure_source_accuracy)

    def extract_features() -> DomainFeatures:
        model = trainer.source_stage.load_model()
        features = encode_domain(model.encoder, trainer.target_pixels)
        no_labels, logits = torch.zeros(0, dtype=torch.int64), model.head.forward_in_chunks(features).logits
        return DomainFeatures(features[:0], no_labels, features, task.class_count, features.shape[1], logits)

    return Alternative("small CNN", screen, extract_features)


def _select_listable(samples: list[Sample], label_file: Path) -> list[Sample]:
    """Exclude the images whose path a label file cannot hold, since a row for one would make it unreadable."""
    unlistable = {
        sample.path
        for sample in samples
        if UNLISTABLE_PATH.search(sample.path.absolute().as_posix())
        and UNLISTABLE_PATH.search(f"/{Path(os.path.relpath(sample.path, label_file.parent)).as_posix()}")
    }
    if unlistable:
        progress.warn(
            f"A label file cannot list {format_name_list(repr(str(path)) for path in sorted(unlistable))}. To label "
            "these images, give them UTF-8 names without line breaks, backslashes or surrounding spaces."
        )
    return [sample for sample in samples if sample.path not in unlistable]
