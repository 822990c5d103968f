"""`calibrate`: a copy of a model, with its temperature and confidence threshold fitted to held-out labels."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from scipy.special import softmax

from promm_cli.api.evaluate import write_evaluation_report
from promm_cli.api.held_out_data import classify_samples, list_labeled_samples, read_held_out_data
from promm_cli.api.load import load
from promm_cli.artifacts.manifest import MANIFEST_FILE, WEIGHTS_FILE, Calibration, Manifest
from promm_cli.artifacts.provenance import restore_labeled_digests
from promm_cli.artifacts.resolve import resolve_model
from promm_cli.artifacts.run_files import EXAMPLES_FILE, REPORT_FILE, SIGNATURES_FILE, TARGET_FILE, list_matching_files
from promm_cli.artifacts.runs import Destination, open_run
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.sources import locate_data
from promm_cli.evaluation.calibration import convert_to_logits, fit_temperature
from promm_cli.evaluation.metrics import compute_calibration_error, compute_score
from promm_cli.evaluation.threshold import compute_min_label_count, select_threshold
from promm_cli.inference.predictor import CONFIDENCE_DECIMALS
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError
from promm_cli.utils.files import StrPath, write_atomically

# Exports contain the old temperature, so they are not copied.
COPIED_FILES = (WEIGHTS_FILE, TARGET_FILE, EXAMPLES_FILE, SIGNATURES_FILE)


@dataclass(frozen=True)
class ClassPrecision:
    precision: float | None
    count: int
    """Accepted predictions of the class."""


@dataclass(frozen=True)
class CalibrationResult:
    """The figures are measured on the calibration images."""

    model: Path
    temperature: float
    label_count: int
    """Near duplicates count once."""
    left_out: int
    accuracy: float
    ece_before: float
    ece: float
    target_precision: float | None
    threshold: float | None
    """None without `target_precision`, or if the labels cannot support it. Then every prediction is accepted."""
    coverage: float
    """The fraction of predictions that are accepted."""
    precision: float
    per_class: dict[str, ClassPrecision]


def calibrate(
    data: StrPath,
    *,
    model: StrPath | None = None,
    target_precision: float | None = None,
    out: StrPath | None = None,
    root: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> CalibrationResult:
    """Refit a model's temperature, and write the model as a new run.

    Args:
        data: A random sample of labeled target images. Those that had labels in training are excluded.
        model: A run directory, zoo name or Hub repo id. Default: `PROMM_MODEL`, else the latest run.
        target_precision: Store the lowest confidence threshold that reaches this precision with 90% confidence.
        out: The new run directory. Default: `runs/calibrated-<number>`.
        root: The base directory of bare names and listed paths.
        path_column: The column of a label table that names the images. Default: detected.
        label_column: Its column of classes. Default: detected.
        device: As for `load`.
        overwrite: Replace a run in `out`.
    """
    if target_precision is not None and not 0 < target_precision < 1:
        raise UsageError(f"--target-precision must be between 0 and 1, such as 0.95, got {target_precision}.")
    directory = resolve_model(model).require_directory("calibrate")
    destination = _resolve_destination(out, overwrite, directory, locate_data(data, root))
    predictor = load(directory, device=device, exact=True)
    manifest, classes = restore_labeled_digests(predictor.manifest, directory), Classes(predictor.classes)
    with use_columns(path_column, label_column):
        samples = _exclude_active_samples(list_labeled_samples(data, root, classes))
    held_out = read_held_out_data(samples, classes, [(manifest, directory)])
    images, old_probabilities = held_out.images, classify_samples(predictor, held_out.images.samples)

    rows = np.unique(images.group_ids, return_index=True)[1]
    logits, labels = convert_to_logits(old_probabilities), images.labels[rows]
    factor = fit_temperature(logits[rows], labels)
    probabilities = softmax(logits / factor, axis=1)
    confidence, predicted = probabilities[rows].max(axis=1).round(CONFIDENCE_DECIMALS), logits[rows].argmax(axis=1)
    threshold = _select_threshold(confidence, predicted == labels, target_precision, manifest.calibration)
    calibration = Calibration(
        temperature=manifest.calibration.temperature * factor,
        basis="held-out",
        label_count=len(rows),
        threshold=threshold,
        target_precision=None if threshold is None else target_precision,
    )

    with open_run(destination, {}) as work_directory:
        manifest = _copy_model(directory, manifest, calibration, work_directory)
        score = compute_score(probabilities, images.labels, classes.names, images.group_ids)
        assert score is not None
        write_evaluation_report(work_directory / REPORT_FILE, manifest, held_out, probabilities, score)
    is_correct, is_accepted = predicted == labels, confidence >= (threshold or 0)
    return CalibrationResult(
        model=work_directory.parent,
        temperature=calibration.temperature,
        label_count=len(rows),
        left_out=held_out.excluded_count,
        accuracy=float(is_correct.mean()),
        ece_before=compute_calibration_error(old_probabilities[rows].max(axis=1), is_correct),
        ece=compute_calibration_error(confidence, is_correct),
        target_precision=target_precision,
        threshold=threshold,
        coverage=float(is_accepted.mean()),
        precision=float(is_correct[is_accepted].mean()),
        per_class=_compute_class_precisions(predicted[is_accepted], is_correct[is_accepted], classes.names),
    )


def _resolve_destination(out: StrPath | None, overwrite: bool, model_directory: Path, data: Path) -> Destination:
    if out and Path(out).resolve().is_relative_to(model_directory.resolve()):
        raise UsageError("`calibrate` never changes its model. Choose an --out outside the model's directory.")
    destination = Destination("calibrated", Path(out) if out else None, False, overwrite, [model_directory, data])
    destination.check()
    return destination


def _exclude_active_samples(samples: list[Sample]) -> list[Sample]:
    selected = [sample for sample in samples if sample.sampling != "active"]
    if not selected:
        raise PrommError("Every row has sampling=active, and calibration needs a random sample: `suggest --random N`.")
    if count := len(samples) - len(selected):
        progress.note(f"{count} rows with sampling=active are not a random sample, and are not used.")
    return selected


def _select_threshold(
    confidence: np.ndarray, is_correct: np.ndarray, target_precision: float | None, previous: Calibration
) -> float | None:
    if target_precision is None:
        if previous.threshold is not None:
            progress.warn("The model's threshold does not apply to a new temperature. Pass --target-precision for one.")
        return None
    threshold = select_threshold(confidence, is_correct, target_precision)
    if threshold is None:
        progress.warn(
            f"These {len(confidence)} labels cannot support a precision of {target_precision:g}, so no threshold is "
            f"stored. It takes at least {compute_min_label_count(target_precision)} confident predictions without an "
            "error, and more with errors. Label more random images, or lower --target-precision."
        )
    return threshold


def _copy_model(directory: Path, manifest: Manifest, calibration: Calibration, work_directory: Path) -> Manifest:
    for path in list_matching_files(directory, COPIED_FILES):
        shutil.copyfile(path, work_directory / path.name)
    created, metrics = (
        datetime.now(UTC).isoformat(timespec="microseconds"),
        manifest.metrics.model_copy(update={"ece": None}),
    )
    manifest = manifest.model_copy(
        update={"kind": "calibrate", "created": created, "calibration": calibration, "metrics": metrics}
    )
    write_atomically(work_directory / MANIFEST_FILE, manifest.model_dump_json(indent=1))
    return manifest


def _compute_class_precisions(
    predicted: np.ndarray, is_correct: np.ndarray, names: list[str]
) -> dict[str, ClassPrecision]:
    outcomes = {name: is_correct[predicted == index] for index, name in enumerate(names)}
    return {
        name: ClassPrecision(float(rows.mean()) if len(rows) else None, len(rows)) for name, rows in outcomes.items()
    }
