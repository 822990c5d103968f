"""Label propagation over the target's neighbor graph, alternating with a probe on the propagated labels."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from promm_cli.adaptation.class_prior import (
    align_to_class_prior,
    count_class_frequencies,
    measure_skew,
    shrink_to_uniform,
)
from promm_cli.adaptation.graph import NeighborGraph
from promm_cli.adaptation.probe import Examples, Probe, concatenate_examples, fit_probe, select_labeled_examples
from promm_cli.adaptation.projection import l2_normalize
from promm_cli.adaptation.subsampling import MAX_FIT_SAMPLES, subsample_indices
from promm_cli.config.recipe import TeacherSettings
from promm_cli.datasets.task import UNLABELED

SHARPENING_EXPONENT = 4
INITIAL_ALIGNMENT, ROUND_ALIGNMENT = 0.8, 0.65
INITIAL_LOGIT_WEIGHT = 0.3


def fit_centered_probe(source: Examples, class_prior: Tensor | float, *shots: Examples) -> Probe:
    """A probe for a centered target. The source is centered on the mean that it would have under `class_prior`."""
    weights = source.balance(class_prior).weights
    centered = source.with_features(l2_normalize(source.features - weights @ source.features / weights.sum()))
    return fit_probe(concatenate_examples(centered, *shots).balance(), l2=3e-3)


class SelfTraining:
    """Accurate where the target's clusters are its classes, and confidently wrong where they are not."""

    def __init__(self, settings: TeacherSettings, source: Examples, points: Tensor, graph: NeighborGraph) -> None:
        self._settings = settings
        self._source = source
        self._points = points
        self._graph = graph

    def predict_probabilities(self, labels: Tensor, baseline_logits: Tensor, reliability: float) -> Tensor:
        """`reliability`, from 0 to 1, is the weight of the class prior that `baseline_logits` predict."""
        class_prior, initial_logits = self._initialize_logits(labels, baseline_logits, reliability)
        distributions = self._propagate_labels(
            align_to_class_prior(class_prior, initial_logits, INITIAL_ALIGNMENT), labels
        )
        points, rows = l2_normalize(self._points), subsample_indices(len(labels), MAX_FIT_SAMPLES)
        label_weights = torch.where(labels != UNLABELED, self._settings.shot_weight, 1)
        for _ in range(self._settings.rounds):
            # A linear fit to the confident pseudo-labels corrects clusters that the graph mislabels as a whole.
            weights = distributions.amax(dim=1) ** 2 * label_weights
            examples = Examples(points[rows], _sharpen_distributions(distributions[rows], labels[rows]), weights[rows])
            logits = fit_probe(examples, l2=1e-2, iterations=12)(points) + INITIAL_LOGIT_WEIGHT * initial_logits
            distributions = self._propagate_labels(align_to_class_prior(class_prior, logits, ROUND_ALIGNMENT), labels)
        return _sharpen_distributions(distributions, labels)

    def _initialize_logits(self, labels: Tensor, baseline_logits: Tensor, reliability: float) -> tuple[Tensor, Tensor]:
        """Return the target's class prior, and the logits of a probe on the centered domains.

        Centering on the plain means removes a shift, but also the evidence of a skewed class prior. The baseline
        keeps both, so it contributes only as far as it is reliable.
        """
        unlabeled, class_count = labels == UNLABELED, baseline_logits.shape[1]
        points = l2_normalize(self._points - self._points[unlabeled].mean(dim=0))
        points = l2_normalize(points + self._graph.average_neighbors(points))
        shots = select_labeled_examples(points, labels, class_count).balance()
        logits = fit_centered_probe(self._source, 1.0, shots)(points)

        centered, uncentered = (
            count_class_frequencies(self._propagate_labels(scores.softmax(dim=1), labels)[unlabeled])
            for scores in (logits, baseline_logits)
        )
        frequencies = torch.lerp(centered, uncentered, reliability)
        skew = measure_skew((centered + frequencies) / 2, int(unlabeled.sum()))
        class_prior = shrink_to_uniform(frequencies, skew)
        if skew > 0:
            logits = fit_centered_probe(self._source, class_prior, shots)(points)
        return class_prior, torch.lerp(logits, baseline_logits, skew * reliability / 2)

    def _propagate_labels(self, probabilities: Tensor, labels: Tensor) -> Tensor:
        seeds = clamp_labeled_rows(probabilities, labels, self._settings.shot_weight)
        return self._graph.propagate_labels(seeds, self._settings.spread)


def clamp_labeled_rows(probabilities: Tensor, labels: Tensor, weight: float = 1.0) -> Tensor:
    result, labeled = probabilities.clone(), labels != UNLABELED
    result[labeled] = weight * one_hot(labels[labeled], probabilities.shape[1]).float()
    return result


def _sharpen_distributions(distributions: Tensor, labels: Tensor) -> Tensor:
    """Propagation leaves the distributions too diffuse to train on."""
    return clamp_labeled_rows((SHARPENING_EXPONENT * distributions.log()).softmax(dim=1), labels)
