"""The stages that `fit` and `adapt` share, from listed files to a finished run directory."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from promm_cli.api.assessment import assess_model, create_pseudo_label_scorer
from promm_cli.api.candidates import train_best_candidate
from promm_cli.api.monitoring import add_monitoring
from promm_cli.api.parent_interpolation import interpolate_with_parent
from promm_cli.api.parent_model import ParentModel
from promm_cli.api.preparation import (
    build_identity,
    collect_labeled_digests,
    collect_labeled_signatures,
    create_extractor,
    describe_plan,
    read_training_task,
)
from promm_cli.api.run_files import build_manifest, write_run_report, write_target_sample
from promm_cli.api.teaching import encode_task
from promm_cli.artifacts.manifest import MANIFEST_FILE, WEIGHTS_FILE, Calibration, Candidate, Comparison, Estimate
from promm_cli.artifacts.run_files import REPORT_FILE
from promm_cli.artifacts.runs import Destination, Identity, open_run
from promm_cli.artifacts.signatures import write_labeled_signatures
from promm_cli.config.recipe import Recipe
from promm_cli.datasets.counts import Counts
from promm_cli.datasets.listing import Listing
from promm_cli.datasets.task import ByDomain
from promm_cli.models import distributed
from promm_cli.models.device import select_hardware
from promm_cli.models.weights import save_classifier
from promm_cli.training.log import MetricsLog
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import write_atomically


@dataclass(frozen=True)
class RunResult:
    model: Path
    recipe: str
    """With `auto`, the recipe that was selected."""
    candidates: list[Candidate]
    """The recipes that `auto` tried."""
    method: str
    classes: list[str]
    counts: Counts
    accuracy: float | None
    """None without hidden labels, as are the next two fields."""
    baseline_accuracy: float | None
    mean_class_accuracy: float | None
    estimate: Estimate | None
    baseline_estimate: Estimate | None
    estimate_advice: str | None
    """Why `estimate` is None, and how to get one."""
    comparison: Comparison | None
    """Against the baseline."""
    calibration: Calibration
    report: Path | None
    seconds: float


def run_training(
    kind: str,
    listing: Listing,
    recipe: Recipe,
    destination: Destination,
    *,
    new_classes: Sequence[str],
    device: str,
    seed: int,
    start_time: float,
    parent: ParentModel | None = None,
    alternative: Recipe | None = None,
) -> RunResult:
    """Train on the files of `listing` and write the run. `start_time` is the caller's `time.monotonic()`."""
    hardware = select_hardware(device, recipe.precision)
    with distributed.open_process_group(hardware.device), _translate_memory_errors(), ExitStack() as stack:
        extractor = create_extractor(recipe, hardware, seed, parent)
        task, hidden_labels = read_training_task(listing, extractor.store, recipe, seed, new_classes, parent)
        progress.show_plan(describe_plan(task, recipe, alternative, hardware))
        identity = build_identity(task, recipe, alternative, seed, extractor.encoder.spec, parent)
        directory = stack.enter_context(_open_shared_run(destination, identity))
        is_writer = distributed.get_rank() == 0

        encoded_task, features = encode_task(extractor, task, recipe, parent)
        scorer = create_pseudo_label_scorer(hidden_labels)
        log = MetricsLog(directory, recipe.tensorboard, scorer) if is_writer else None
        trained = train_best_candidate(
            task, encoded_task, recipe, alternative, extractor, features, parent, seed, directory, log
        )
        if parent:
            trained = interpolate_with_parent(trained, parent, task, features.target)
        model, guidance, initial_features = trained.model, trained.guidance, ByDomain(features.source, features.target)
        assessment = assess_model(model, encoded_task, trained.extractor, initial_features, guidance, hidden_labels)

        if log:
            monitoring = add_monitoring(model, encoded_task, assessment, trained.extractor.store, directory)
            save_classifier(model, model.encoder.spec, directory / WEIGHTS_FILE)
            manifest = build_manifest(
                directory, trained, task, assessment,
                kind=kind, shots=listing.shots, seed=seed, parent=parent, encoded_source_count=len(encoded_task.source),
                labeled_digests=collect_labeled_digests(task, parent), monitoring=monitoring,
            )  # fmt: skip
            write_target_sample(directory, task.target)
            write_labeled_signatures(collect_labeled_signatures(task, parent), directory)
            if recipe.report:
                write_run_report(directory, manifest, encoded_task, assessment, guidance.label_errors, log.history)
            write_atomically(directory / MANIFEST_FILE, manifest.model_dump_json(indent=1))
    metrics = assessment.metrics
    return RunResult(
        model=directory.parent,
        recipe=trained.recipe.name,
        candidates=trained.candidates,
        method=recipe.method,
        classes=task.classes.names,
        counts=task.counts,
        accuracy=metrics.accuracy,
        baseline_accuracy=metrics.baseline_accuracy,
        mean_class_accuracy=metrics.mean_class_accuracy,
        estimate=metrics.estimate,
        baseline_estimate=metrics.baseline_estimate,
        estimate_advice=metrics.estimate_advice,
        comparison=metrics.comparison,
        calibration=assessment.calibration,
        report=directory.parent / REPORT_FILE if recipe.report else None,
        seconds=round(time.monotonic() - start_time, 1),
    )


@contextmanager
def _open_shared_run(destination: Destination, identity: Identity) -> Iterator[Path]:
    """Rank 0 opens the run, and every rank gets its working directory."""
    with ExitStack() as stack:
        directory = stack.enter_context(open_run(destination, identity)) if distributed.get_rank() == 0 else Path()
        yield distributed.broadcast_from_rank_zero(directory)


@contextmanager
def _translate_memory_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        messages = ("out of memory", "can't allocate memory")
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in messages):
            raise PrommError(
                "Out of memory. Lower --image-size, or use --set to lower unlabeled_batch, source_batch, "
                "labeled_batch or image_memory_mb."
            ) from error
        raise
