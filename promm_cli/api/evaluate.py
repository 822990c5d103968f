"""`eval`: a model's score on labeled images, alone or against another model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from promm_cli.api.held_out_data import HeldOutData, classify_samples, list_labeled_samples, read_held_out_data
from promm_cli.api.load import load
from promm_cli.artifacts.manifest import Comparison, Manifest
from promm_cli.artifacts.resolve import resolve_model
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.sources import locate_data
from promm_cli.datasets.task import UNLABELED, DomainData
from promm_cli.evaluation.metrics import Score, compute_group_weights, compute_score
from promm_cli.inference.predictor import Predictor
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list
from promm_cli.utils.files import StrPath, check_not_input, check_output_file


@dataclass(frozen=True)
class Evaluation(Score):
    left_out: int
    """Images that had labels in training, and their near duplicates."""
    skipped: int
    comparison: Comparison | None
    """Of the model against `compare`."""


def evaluate(
    data: StrPath,
    *,
    model: StrPath | None = None,
    compare: StrPath | None = None,
    report: StrPath | None = None,
    root: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Evaluation:
    """Score a model. Images that had labels in its training, and their near duplicates, are excluded.

    Args:
        data: Labeled images: class directories, an archive or a label file.
        model: A run directory, `.onnx` file, zoo name or Hub repo id. Default: `PROMM_MODEL`, else the latest run.
        compare: Another model, for a paired test on the same images. Its training images are excluded too.
        report: An HTML file to write.
        root: The base directory of bare names and listed paths.
        path_column: The column of a label table that names the images. Default: detected.
        label_column: Its column of classes. Default: detected.
        device: As for `load`.
        overwrite: Replace an existing `report`.
    """
    if report:
        check_output_file(Path(report), [locate_data(data, root)], overwrite)
    paths = [resolve_model(name).path for name in ([model] if compare is None else [model, compare])]
    predictor, *others = predictors = [load(path, device=device) for path in paths]
    classes = Classes(predictor.classes)
    with use_columns(path_column, label_column):
        samples = list_labeled_samples(data, root, classes)
    if report:
        check_not_input(Path(report), [*paths, *(sample.path for sample in samples)])
    held_out = read_held_out_data(
        samples, classes, [(p.manifest, path) for p, path in zip(predictors, paths, strict=True)]
    )
    images = held_out.images
    if active_count := int((images.sampling == "active").sum()):
        progress.warn(f"{active_count} images have sampling=active, so this score does not represent the target.")
    probabilities = classify_samples(predictor, images.samples)
    score = compute_score(probabilities, images.labels, classes.names, images.group_ids)
    assert score is not None
    comparison = _compare_with(others[0], probabilities.argmax(axis=1), images, classes) if others else None
    if report:
        write_evaluation_report(Path(report), predictor.manifest, held_out, probabilities, score, comparison)
    return Evaluation(
        **vars(score), left_out=held_out.excluded_count, skipped=len(held_out.skipped), comparison=comparison
    )


def write_evaluation_report(
    path: Path,
    manifest: Manifest,
    held_out: HeldOutData,
    probabilities: np.ndarray,
    score: Score,
    comparison: Comparison | None = None,
) -> None:
    from promm_cli.evaluation.label_errors import find_label_errors
    from promm_cli.reporting.report import ReportData, write_report

    samples, labels = held_out.images.samples, held_out.images.labels
    errors = find_label_errors(samples, labels, probabilities, "target")
    write_report(
        ReportData(manifest, samples, probabilities, labels, score, held_out.skipped, errors, comparison=comparison),
        path,
    )


def _compare_with(other: Predictor, predicted: np.ndarray, images: DomainData, classes: Classes) -> Comparison:
    """Classes match by name. Only those of both models count, so the result does not depend on which is `other`."""
    from promm_cli.evaluation.comparison import compare_models  # a plain `eval` must not need SciPy

    class_indices = np.array([classes.index(name) for name in other.classes])
    rows = np.flatnonzero(np.isin(images.labels, class_indices))
    if not len(rows):
        raise PrommError(f"No image has a class of both models. {other.name} has {format_name_list(other.classes)}.")
    if len(rows) < len(images) or (class_indices == UNLABELED).any():
        progress.warn(f"The models have different classes. They are compared on {len(rows)} images of common ones.")
    other_predicted = class_indices[classify_samples(other, images.select_samples(rows)).argmax(axis=1)]
    predicted, labels, weights = predicted[rows], images.labels[rows], compute_group_weights(images.group_ids[rows])
    disagreement = float((predicted != other_predicted).mean())
    return compare_models(predicted == labels, other_predicted == labels, weights, disagreement)
