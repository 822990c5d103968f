"""The stages before a run is opened: the encoder, the task, the plan and the run's identity."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from promm_cli.api.parent_model import ParentModel
from promm_cli.artifacts.manifest import BackboneSpec, truncate_digest
from promm_cli.artifacts.provenance import warn_if_digests_incomplete
from promm_cli.artifacts.runs import Identity
from promm_cli.artifacts.signatures import read_labeled_signatures
from promm_cli.config.recipe import RESUME_IGNORED_KEYS, Recipe, flatten_recipe
from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.images import Preprocess
from promm_cli.datasets.listing import Listing, read_task
from promm_cli.datasets.near_duplicates import NearDuplicateIndex, group_domain, read_signatures
from promm_cli.datasets.task import UNLABELED, Task
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.models import distributed
from promm_cli.models.backbone import create_encoder
from promm_cli.models.device import Hardware
from promm_cli.training.methods import get_method_class
from promm_cli.training.schedule import resolve_batch_sizes, resolve_step_count
from promm_cli.training.seeding import use_seed
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError, format_name_list


def create_extractor(
    recipe: Recipe, hardware: Hardware, seed: int, parent: ParentModel | None = None
) -> FeatureExtractor:
    """An extractor with the parent's encoder, or else with the recipe's."""
    if parent:
        encoder, preprocess = parent.classifier.encoder, parent.manifest.preprocess
    else:
        with use_seed(seed, torch.device("cpu")):
            encoder = create_encoder(
                recipe.backbone,
                recipe.image_size,
                recipe.frozen,
                recipe.pretrained,
                recipe.patch_features,
                recipe.stage_count or None,
            )
        preprocess = Preprocess(size=recipe.image_size, resize=round(recipe.image_size / recipe.crop))
    return FeatureExtractor(encoder, hardware, ImageStore(preprocess, recipe.image_memory_mb))


def read_training_task(
    listing: Listing,
    store: ImageStore,
    recipe: Recipe,
    seed: int,
    new_classes: Sequence[str],
    parent: ParentModel | None,
) -> tuple[Task, np.ndarray]:
    """Return the task and, separately, the hidden labels of the target rows that may be scored."""
    task, hidden_labels = read_task(listing, store, seed, new_classes)
    if len(task.target) < 2:
        raise PrommError("The target has only one image, and adaptation needs several of each class.")
    if not (task.counts.source or task.counts.labeled or get_method_class(recipe.method).required_views.unlabeled):
        raise UsageError(f"The method {recipe.method} learns from labels alone, and there are none.")
    if get_method_class(recipe.method).requires_source and not task.counts.source:
        raise UsageError(f"The method {recipe.method} needs source images. Pass --src, or choose another method.")
    if parent and (hidden_labels != UNLABELED).any():
        warn_if_digests_incomplete(parent.manifest)
    task, is_seen = _group_near_duplicates(task, parent)
    if seen_count := int((hidden_labels[is_seen] != UNLABELED).sum()):
        progress.warn(f"{seen_count} target images are (near) duplicates of labeled images, and are not scored.")
    return task, np.where(is_seen, UNLABELED, hidden_labels)


def _group_near_duplicates(task: Task, parent: ParentModel | None) -> tuple[Task, np.ndarray]:
    """Return the task with its groups, and a mask of the target rows whose group has had a label."""
    target, labeled_digests = task.target, collect_labeled_digests(task, parent)
    index = NearDuplicateIndex(read_signatures(target.samples), target.group_ids, target.labels)
    is_labeled = np.array([truncate_digest(sample.digest) in labeled_digests for sample in target.samples])
    is_seen = index.find_seen_rows(is_labeled, collect_labeled_signatures(task, parent))
    return replace(task, source=group_domain(task.source), target=replace(target, group_ids=index.group_ids)), is_seen


def collect_labeled_signatures(task: Task, parent: ParentModel | None) -> np.ndarray:
    """The signatures of the images of `collect_labeled_digests`, as far as the parent has them."""
    signatures = read_signatures(task.source.samples + task.target.select_samples(task.target.labeled_rows))
    return (
        np.concatenate([signatures, read_labeled_signatures(parent.manifest, parent.directory)])
        if parent
        else signatures
    )


def collect_labeled_digests(task: Task, parent: ParentModel | None) -> set[str]:
    """Truncated digests of every image whose label this model or an ancestor was given."""
    samples = task.source.samples + task.target.select_samples(task.target.labeled_rows)
    inherited = parent.manifest.labeled_digests.split() if parent else ()
    return {*inherited, *(truncate_digest(sample.digest) for sample in samples)}


def describe_plan(task: Task, recipe: Recipe, alternative: Recipe | None, hardware: Hardware) -> dict[str, str]:
    counts = task.counts
    return {
        "Classes": f"{task.class_count}: {format_name_list(task.classes.names)}",
        "Source": f"{counts.source} labeled" if counts.source else "none",
        "Target": f"{counts.labeled} labeled, {counts.unlabeled} unlabeled",
        **({"Skipped": f"{counts.skipped} unreadable"} if counts.skipped else {}),
        "Method": f"{recipe.method}{', guided by the teacher' if recipe.guided else ''}, on {hardware}",
        "Recipe": _describe_recipe(task, recipe),
        **(
            {"Alternative": f"{_describe_recipe(task, alternative)}; only if the data calls for it"}
            if alternative
            else {}
        ),
    }


def _describe_recipe(task: Task, recipe: Recipe) -> str:
    backbone = f"{recipe.backbone} at {recipe.image_size} px, {'frozen' if recipe.frozen else 'trained'}"
    batch_size = resolve_batch_sizes(recipe, task).unlabeled
    return f"{recipe.name}: {backbone}, {resolve_step_count(recipe, task)} steps of {batch_size} target images"


def build_identity(
    task: Task,
    recipe: Recipe,
    alternative: Recipe | None,
    seed: int,
    backbone: BackboneSpec,
    parent: ParentModel | None,
) -> Identity:
    """The keys are stored in unfinished runs, so their spelling is part of the format."""
    source, target = task.source, task.target
    return {
        **flatten_recipe(recipe.model_dump(exclude=RESUME_IGNORED_KEYS)),
        **(flatten_recipe(alternative.model_dump(exclude=RESUME_IGNORED_KEYS), "alternative.") if alternative else {}),
        "seed": seed,
        "world size": distributed.get_world_size(),
        "backbone revision": backbone.revision,
        "parent": truncate_digest(parent.manifest.weights_sha256) if parent else None,
        "classes": task.classes.names,
        "source images": source.compute_fingerprint(source.labeled_rows),
        "labelled images": target.compute_fingerprint(target.labeled_rows),
        "unlabelled images": target.compute_fingerprint(target.unlabeled_rows),
    }
