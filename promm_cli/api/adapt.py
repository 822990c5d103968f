"""`adapt`: from a trained model and a new target, without source data, to a run directory."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from promm_cli.api.parent_model import ParentModel
from promm_cli.api.training_options import TrainingOptions, read_resumed_defaults, resolve_destination, resolve_recipe
from promm_cli.api.training_run import RunResult, run_training
from promm_cli.artifacts.manifest import Manifest, read_manifest
from promm_cli.artifacts.provenance import restore_labeled_digests
from promm_cli.artifacts.resolve import resolve_model
from promm_cli.config.recipe import Recipe
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.listing import check_label_arguments, list_files
from promm_cli.models.weights import load_classifier
from promm_cli.training.methods import get_method_class
from promm_cli.utils.errors import UsageError
from promm_cli.utils.files import StrPath

# The parent's head is already trained, so more steps on a small target would only overfit it.
MIN_FROZEN_STEPS = 60


def adapt(
    tgt: StrPath,
    *,
    model: StrPath | None = None,
    shots: int | None = None,
    labels: StrPath | None = None,
    new_classes: Sequence[str] = (),
    root: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    **options: Unpack[TrainingOptions],
) -> RunResult:
    """Adapt a trained model to a new target, as a new run. The backbone is trained only if the parent's was.

    The weights move from the parent's only as far as the target's shift, images and labels justify.

    Args:
        tgt: Images of the new target domain.
        model: The parent: a run directory, zoo name or Hub repo id. By default `PROMM_MODEL`, else the latest run.
        shots: Draw this many labels per class from `tgt`, and hide the others.
        labels: The labeled target images. Without this or `shots`, all labels in `tgt` are used.
        new_classes: Classes that the parent lacks, even if they look like typos.
        root: The base directory of bare names and listed paths.
        path_column: The column of label tables that names the images. By default it is detected.
        label_column: The column of label tables that holds the classes. By default it is detected.
        options: See `TrainingOptions`.
    """
    start_time = time.monotonic()
    resolved = resolve_model(model)
    directory = resolved.require_directory("adapt")
    manifest = restore_labeled_digests(read_manifest(directory), directory)
    if (out := options.get("out")) and Path(out).resolve().is_relative_to(directory.resolve()):
        raise UsageError("`adapt` never changes its parent model. Choose an --out outside the parent's directory.")
    destination = resolve_destination(options, [resolved.public_name or directory, tgt], labels, root)
    recipe = _resolve_child_recipe(options, manifest, read_resumed_defaults(destination))
    check_label_arguments(shots, labels)
    with use_columns(path_column, label_column):
        listing = list_files([], tgt, shots, labels, root, manifest.classes, new_classes)
    parent = ParentModel(load_classifier(directory, manifest), manifest, resolved.public_name, directory)
    return run_training(
        "adapt", listing, recipe, destination, new_classes=new_classes, device=options.get("device", "auto"),
        seed=options.get("seed", 0), start_time=start_time, parent=parent,
    )  # fmt: skip


def _resolve_child_recipe(options: TrainingOptions, parent: Manifest, resumed_defaults: dict[str, Any]) -> Recipe:
    architecture = {
        "backbone": parent.backbone.name,
        "stage_count": parent.backbone.stage_count or 0,
        "frozen": parent.backbone.frozen,
        "patch_features": bool(parent.backbone.patch_blocks),
        "image_size": parent.preprocess.size,
        "crop": parent.preprocess.size / parent.preprocess.resize,
        "neck_width": parent.head.width,
        "temperature": parent.head.temperature,
    }
    self_training = parent.recipe.get("self_training", {})
    default = "fast" if parent.backbone.frozen else "small" if self_training.get("rounds") else "full"
    inherited = {"self_training.dihedral": self_training.get("dihedral", "auto")}
    if options.get("recipe") == "auto":
        options = {**options, "recipe": default}
    if (options.get("recipe") or default) == "fast" and not resumed_defaults:
        inherited["min_steps"] = MIN_FROZEN_STEPS
    recipe = resolve_recipe(options, default, resumed_defaults | architecture | inherited)
    for key, value in architecture.items():
        if getattr(recipe, key) != value:
            raise UsageError(f"`adapt` keeps its parent's {key}, {value}. To change it, use `fit`.")
    if get_method_class(recipe.method).requires_source:
        raise UsageError(f"The method {recipe.method} needs source images, and `adapt` has none. Choose another.")
    return recipe
