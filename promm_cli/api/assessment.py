"""The stage after training: calibrate the model, estimate its accuracy, and then score it on the hidden labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from promm_cli.adaptation.subsampling import subsample_indices
from promm_cli.api.estimation import calibrate_logits, estimate_metrics
from promm_cli.api.teaching import Guidance
from promm_cli.artifacts.manifest import Calibration, Metrics
from promm_cli.datasets.task import UNLABELED, ByDomain, Task
from promm_cli.evaluation.comparison import compare_models
from promm_cli.evaluation.metrics import compute_group_weights, compute_score
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.models.backbone import Encoder
from promm_cli.models.classifier import Classifier
from promm_cli.training.log import PseudoLabelScorer

MAP_SAMPLE_SIZE = 300


@dataclass(frozen=True)
class FeatureMap:
    """The sample of one domain that the report's feature maps show."""

    rows: Tensor
    initial_features: Tensor
    final_features: Tensor


@dataclass(frozen=True)
class Assessment:
    calibration: Calibration
    metrics: Metrics
    probabilities: np.ndarray
    """Calibrated, for each target row."""
    hidden_labels: np.ndarray
    target_features: Tensor
    """The final encoder's output for each target row."""
    maps: ByDomain[FeatureMap]
    source_rows: Tensor
    source_features: Tensor
    """The final encoder's output for `source_rows`: every row if it is frozen, else the map's sample."""


def assess_model(
    model: Classifier[Encoder],
    task: Task,
    extractor: FeatureExtractor,
    initial_features: ByDomain[Tensor],
    guidance: Guidance,
    hidden_labels: np.ndarray,
) -> Assessment:
    """`extractor` and `initial_features` are those of the encoder before training."""
    source_rows, target_rows = (subsample_indices(len(features), MAP_SAMPLE_SIZE) for features in initial_features)
    source, target = initial_features.source[source_rows], initial_features.target
    if not model.encoder.spec.frozen:
        trained = FeatureExtractor(model.encoder, extractor.hardware, extractor.store, cached=False)
        samples = task.source.select_samples(source_rows.tolist()) + task.target.samples
        source, target = trained.extract_features(samples, "Classifying the target").split([len(source), len(target)])
    output = model.head.forward_in_chunks(target)
    maps = ByDomain(
        FeatureMap(source_rows, initial_features.source[source_rows], model.head.forward_in_chunks(source).features),
        FeatureMap(target_rows, initial_features.target[target_rows], output.features[target_rows]),
    )

    feature_sets = [target] if model.encoder.spec.frozen else [initial_features.target, target]
    calibration = calibrate_logits(output.logits.numpy(), task.target, guidance, feature_sets)
    probabilities = (output.logits / calibration.temperature).softmax(dim=1).numpy()
    metrics = estimate_metrics(probabilities.argmax(axis=1), task.target, guidance)
    # The model, its calibration and the estimate are final before any hidden label is read.
    metrics = _add_measured_metrics(metrics, probabilities, task, guidance, hidden_labels)
    if model.encoder.spec.frozen:
        source_rows, source = torch.arange(len(task.source)), initial_features.source
    return Assessment(calibration, metrics, probabilities, hidden_labels, target, maps, source_rows, source)


def create_pseudo_label_scorer(hidden_labels: np.ndarray) -> PseudoLabelScorer:
    return lambda rows, labels: _compute_match_rate(labels, hidden_labels[rows])


def _add_measured_metrics(
    metrics: Metrics, probabilities: np.ndarray, task: Task, guidance: Guidance, hidden_labels: np.ndarray
) -> Metrics:
    score = compute_score(probabilities, hidden_labels, task.classes.names, task.target.group_ids)
    if score is None:
        return metrics
    predicted, baseline_predicted = probabilities.argmax(axis=1), guidance.baseline.probabilities.argmax(dim=1).numpy()
    teacher, known = guidance.teacher_probabilities, hidden_labels != UNLABELED
    values = {name: getattr(score, name) for name in ("accuracy", "mean_class_accuracy", "ece", "count")}
    values["baseline_accuracy"] = _compute_match_rate(baseline_predicted, hidden_labels)
    if teacher is not None:
        values["teacher_accuracy"] = _compute_match_rate(teacher.argmax(dim=1).numpy(), hidden_labels)
    if not metrics.estimate or score.count >= metrics.estimate.label_count:
        values["comparison"] = compare_models(
            (predicted == hidden_labels)[known],
            (baseline_predicted == hidden_labels)[known],
            compute_group_weights(task.target.group_ids[known]),
            float((predicted != baseline_predicted).mean()),
        )
    return metrics.model_copy(update=values)


def _compute_match_rate(predicted: np.ndarray, labels: np.ndarray) -> float | None:
    known = labels != UNLABELED
    return float((predicted == labels)[known].mean()) if known.any() else None
