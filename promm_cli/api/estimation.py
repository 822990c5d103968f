"""What is known about a trained model without hidden labels: its calibration, estimate and gain over the baseline."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from promm_cli.adaptation.graph import NeighborGraph
from promm_cli.adaptation.projection import Projection
from promm_cli.adaptation.subsampling import subsample_indices
from promm_cli.api.teaching import Guidance
from promm_cli.artifacts.manifest import Calibration, Metrics
from promm_cli.datasets.task import DomainData
from promm_cli.evaluation.calibration import compute_posterior_accuracy, compute_prior_accuracy, match_mean_confidence
from promm_cli.evaluation.comparison import compare_models
from promm_cli.evaluation.estimate import (
    OutOfFoldPredictions,
    WeightedLabels,
    estimate_accuracy,
    score_labels,
    weight_labels,
)

GRAPH_ROWS_PER_CLASS, MIN_GRAPH_ROWS = 30, 1000
MAX_NEIGHBOR_COUNT = 10
LABELING_ADVICE = "Label the rows that promm suggest --random 50 adds, and train again with --labels."


def calibrate_logits(
    logits: np.ndarray, target: DomainData, guidance: Guidance, feature_sets: Sequence[Tensor]
) -> Calibration:
    """`feature_sets` holds the target's features before training and, if they changed, after it."""
    predicted, class_count = logits.argmax(axis=1), logits.shape[1]
    rows = target.unlabeled_rows if len(target.unlabeled_rows) else target.labeled_rows
    # The initial features underrate a trained encoder, and its own features overrate it.
    assortativity = np.mean([_measure_assortativity(features, predicted, class_count) for features in feature_sets])
    reference = (guidance.teacher or guidance.baseline).probabilities.numpy()
    accuracy, label_count = compute_prior_accuracy(predicted[rows], reference[rows], float(assortativity)), 0
    if guidance.teacher:
        weighted = _weight_labels(guidance.teacher.out_of_fold, predicted, target, min_class_size=1)
        accuracy = compute_posterior_accuracy(accuracy, guidance.teacher.out_of_fold, predicted, weighted)
        label_count = len(weighted.rows)
    temperature = match_mean_confidence(logits[rows], accuracy)
    return Calibration(
        temperature=temperature, basis="cross-validation" if label_count else "none", label_count=label_count
    )


def estimate_metrics(predicted: np.ndarray, target: DomainData, guidance: Guidance) -> Metrics:
    """`predicted` has the model's class for each target row. Only a guided model is cross-validated, by its teacher."""
    baseline, baseline_predicted = guidance.baseline.out_of_fold, guidance.baseline.probabilities.argmax(dim=1).numpy()
    baseline_weighted = _weight_labels(baseline, baseline_predicted, target)
    estimate, outcomes = None, (np.zeros(0, bool), np.zeros(0, bool), np.zeros(0))
    if guidance.teacher:
        out_of_fold = guidance.teacher.out_of_fold
        weighted = _weight_labels(out_of_fold, predicted, target)
        if estimate := estimate_accuracy(out_of_fold, predicted, weighted):
            is_baseline_correct = score_labels(baseline, baseline_predicted, weighted)
            outcomes = (score_labels(out_of_fold, predicted, weighted), is_baseline_correct, weighted.weights)
    return Metrics(
        estimate=estimate,
        baseline_estimate=estimate_accuracy(baseline, baseline_predicted, baseline_weighted),
        estimate_advice=None if estimate else _explain_missing_estimate(target, guidance.teacher is not None),
        comparison=compare_models(*outcomes, float((predicted != baseline_predicted).mean())),
    )


def _weight_labels(
    out_of_fold: OutOfFoldPredictions, predicted: np.ndarray, target: DomainData, min_class_size: int = 2
) -> WeightedLabels:
    return weight_labels(out_of_fold, predicted, target.labels, target.sampling, target.group_ids, min_class_size)


def _measure_assortativity(features: Tensor, predicted: np.ndarray, class_count: int) -> float:
    """On a sample of fixed density, so that the value does not grow with the size of the target."""
    rows = subsample_indices(len(features), max(MIN_GRAPH_ROWS, GRAPH_ROWS_PER_CLASS * class_count))
    if (neighbor_count := min(MAX_NEIGHBOR_COUNT, len(rows) // (2 * class_count))) == 0:
        return 1.0  # with under two rows a class, neighbors differ even if all are correct
    projection = Projection(features[rows])
    graph = NeighborGraph(projection.whiten(projection(features[rows])), neighbor_count)
    return graph.measure_assortativity(torch.from_numpy(predicted)[rows])


def _explain_missing_estimate(target: DomainData, is_guided: bool) -> str:
    if not is_guided:
        return "Accuracy is not estimated: an unguided recipe is not cross-validated. Measure it with promm eval."
    sampling = target.sampling[target.labeled_rows]
    if not len(sampling):
        cause = "no target image is labeled"
    elif (sampling == "active").all():
        cause = "promm chose every labeled image, so they do not represent the target"
    else:
        cause = "too few labels can be held out"
    return f"Accuracy is not estimated: {cause}. {LABELING_ADVICE}"
