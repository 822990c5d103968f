"""`report.html`: one file that works offline and contains no absolute path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from promm_cli.artifacts.manifest import Comparison, Manifest, Metrics
from promm_cli.config.recipe import flatten_recipe
from promm_cli.datasets.samples import Sample, Skipped
from promm_cli.datasets.task import UNLABELED
from promm_cli.evaluation.label_errors import LabelError
from promm_cli.evaluation.metrics import Score, compute_accuracy_by_coverage, compute_confusion_matrix
from promm_cli.reporting import charts
from promm_cli.reporting.pages import write_page
from promm_cli.reporting.summary import describe_calibration, summarize_run, summarize_score
from promm_cli.reporting.typical_images import select_typical_rows

MAX_NAMED_CLASSES = 20
LEAST_CONFIDENT_COUNT = 24
TABULATED_COVERAGES = (0.5, 0.75, 0.9)


@dataclass(frozen=True)
class ReportData:
    manifest: Manifest
    samples: Sequence[Sample]
    probabilities: np.ndarray
    labels: np.ndarray
    """UNLABELED where the true class is not known."""
    score: Score | None
    skipped: Sequence[Skipped]
    label_errors: Sequence[LabelError]
    run_metrics: Metrics | None = None
    """Only the report of `fit` or `adapt` has this, `features` and `history`."""
    features: charts.FeatureSample | None = None
    history: Sequence[Mapping[str, float]] = ()
    comparison: Comparison | None = None
    """From `eval --compare`."""


def write_report(data: ReportData, path: Path) -> None:
    classes, probabilities = data.manifest.classes, data.probabilities
    confidence, predicted = probabilities.max(axis=1), probabilities.argmax(axis=1)
    if data.run_metrics:
        headline, summary = summarize_run(data.run_metrics)
    else:
        assert data.score is not None
        headline, summary = summarize_score(data.score, data.comparison)
    least_confident_rows = np.argsort(confidence)[:LEAST_CONFIDENT_COUNT]
    legend = list(zip(classes, charts.get_class_colors(len(classes)), strict=True))
    write_page(
        "report.html.jinja",
        path,
        data=data,
        score=data.score,
        headline=headline,
        summary=summary,
        calibration=describe_calibration(data.manifest.calibration),
        class_rows=_build_class_rows(classes, data.score, predicted, confidence),
        typical_rows=select_typical_rows(probabilities),
        least_confident=[(data.samples[row], classes[predicted[row]], confidence[row]) for row in least_confident_rows],
        maps=charts.compute_feature_maps(data.features, len(classes)) if data.features else {},
        legend=legend if len(classes) <= MAX_NAMED_CLASSES else [],
        skipped=_shorten_paths(data.skipped),
        curves=_build_curves(data.history),
        recipe=flatten_recipe(data.manifest.recipe),
        **_build_coverage(data.labels, predicted, confidence),
        **_build_confusion_matrix(data.labels, predicted, len(classes)),
    )


def _build_class_rows(
    classes: list[str], score: Score | None, predicted: np.ndarray, confidence: np.ndarray
) -> list[dict[str, Any]]:
    """By increasing accuracy or, without labels, confidence."""
    rows: list[dict[str, Any]] = []
    for index, name in enumerate(classes):
        confidences, class_score = confidence[predicted == index], score.per_class.get(name) if score else None
        mean = float(confidences.mean()) if len(confidences) else 0
        rows.append({"index": index, "name": name, "predicted": len(confidences), "confidence": mean})
        rows[-1] |= {"score": class_score, "sort_key": class_score.accuracy if class_score else 2 if score else mean}
    return sorted(rows, key=lambda row: row["sort_key"])


def _build_coverage(labels: np.ndarray, predicted: np.ndarray, confidence: np.ndarray) -> dict[str, Any]:
    """Accuracy by coverage or, without labels, mean confidence."""
    known = labels != UNLABELED
    confidence, correct = (confidence[known], (predicted == labels)[known]) if known.any() else (confidence, confidence)
    accuracies, thresholds = compute_accuracy_by_coverage(confidence, correct), np.sort(confidence)[::-1]
    ranks = {coverage: max(0, round(coverage * len(correct)) - 1) for coverage in TABULATED_COVERAGES}
    return {
        "coverage": charts.build_coverage_axes(accuracies),
        "thresholds": [(coverage, thresholds[rank], accuracies[rank]) for coverage, rank in ranks.items()],
    }


def _build_confusion_matrix(labels: np.ndarray, predicted: np.ndarray, class_count: int) -> dict[str, Any]:
    known = labels != UNLABELED
    counts, is_table = (
        compute_confusion_matrix(labels[known], predicted[known], class_count),
        class_count <= MAX_NAMED_CLASSES,
    )
    return {
        "matrix": counts.tolist() if known.any() and is_table else None,
        "matrix_chart": charts.render_confusion_matrix(counts) if known.any() and not is_table else None,
    }


def _shorten_paths(skipped: Sequence[Skipped]) -> list[tuple[str, str]]:
    """Only the file name is shown, since any directory name may be a user name."""
    return [(image.path.name, image.cause.replace(str(image.path), image.path.name)) for image in skipped]


def _build_curves(history: Sequence[Mapping[str, float]]) -> list[tuple[str, tuple[charts.Axis, charts.Axis]]]:
    curves = []
    for name in dict.fromkeys(name for record in history for name in record if name != "step"):
        steps, values = zip(*((record["step"], record[name]) for record in history if name in record), strict=True)
        curves.append((name.replace("_", " "), charts.build_curve_axes(steps, values)))
    return curves
