"""The teacher: the baseline, a regression on the labels and self-training, mixed by how well the graph fits."""

import copy
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from promm_cli.adaptation.baseline import Baseline
from promm_cli.adaptation.class_prior import enforce_minimum_frequencies, measure_collapse
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.domain_shift import measure_domain_shift
from promm_cli.adaptation.graph import NeighborGraph
from promm_cli.adaptation.projection import MIN_DIMENSIONS, Projection, l2_normalize
from promm_cli.adaptation.residual_regression import RegressionModel, predict_posterior_mean
from promm_cli.adaptation.self_training import SelfTraining, clamp_labeled_rows, fit_centered_probe
from promm_cli.adaptation.subsampling import MAX_FIT_SAMPLES, subsample_indices
from promm_cli.config.recipe import TeacherSettings
from promm_cli.datasets.task import UNLABELED

# Self-training has no weight up to the first assortativity of the graph, and half of the total from the second.
MIN_ASSORTATIVITY, FULL_ASSORTATIVITY = 0.3, 0.65
# `adapt` has no source to measure a shift against, so the parent's class prior gets half the weight.
PARENT_RELIABILITY = 0.5


class GraphTeacher:
    """Builds its projection and graph once, and then classifies the target for any set of labels."""

    def __init__(self, settings: TeacherSettings, features: DomainFeatures) -> None:
        self._settings = settings
        self._sample = features.target[subsample_indices(len(features.target), MAX_FIT_SAMPLES)]
        self._projection = Projection(
            self._sample, max(MIN_DIMENSIONS, 2 * features.class_count), features.pooled_width
        )
        self.points = self._projection(features.target)
        whitened = self._projection.whiten(self.points)
        mean_class_size = len(self.points) // max(1, features.class_count)
        self.graph = NeighborGraph(whitened, min(settings.neighbours, max(2, mean_class_size // 2)))
        self.smoothed_points = l2_normalize(self.graph.smooth_rows(whitened))
        self._fit_source(features)

    def with_class_count(self, class_count: int) -> Self:
        """A teacher with classes appended, which shares this one's projection and graph."""
        teacher = copy.copy(self)
        teacher._fit_source(self._features.with_class_count(class_count))
        return teacher

    def predict_probabilities(self, labels: Tensor) -> Tensor:
        """Class probabilities of each target row. `labels` holds a class index or UNLABELED for each.

        A class with neither source rows nor labels has probability 0, unless that holds for every class.
        """
        labeled, has_examples = labels != UNLABELED, self._source_classes.clone()
        has_examples[labels[labeled]] = True
        regression = predict_posterior_mean(self._regression_models, labels)
        if labeled.all() or not has_examples.any():
            return clamp_labeled_rows(regression, labels)
        reliability = self._shift.compute_baseline_reliability(int(labeled.sum()))
        logits = self.baseline.predict_logits(labels).log_softmax(dim=1)
        if self._features.parent_logits is not None:
            reliability = PARENT_RELIABILITY
        elif labeled.any():
            logits = self._restore_unlabeled_classes(logits, labels[labeled], regression)
        # In `adapt`, the parent has no logit for a new class.
        logits = torch.where(logits.isinf(), regression.logit(eps=1e-6), logits)
        # A shift larger than the distance between classes would put the whole target in one class. Where that
        # has not happened, uneven predictions are more likely a skewed target.
        bias = max(0, 1 - 2 * reliability) * measure_collapse(logits) * logits.mean(dim=0)
        baseline = (logits - bias).softmax(dim=1)

        probabilities = (baseline + regression) / 2
        assortativity = max(self._source_assortativity, self.graph.measure_assortativity(baseline.argmax(dim=1)))
        if (weight := min(1, (assortativity - MIN_ASSORTATIVITY) / (FULL_ASSORTATIVITY - MIN_ASSORTATIVITY)) / 2) > 0:
            propagated = self._self_training.predict_probabilities(labels, logits, reliability)
            probabilities = probabilities.lerp(propagated, weight)
        return clamp_labeled_rows(normalize(probabilities * has_examples, p=1, dim=1), labels)

    def _restore_unlabeled_classes(self, logits: Tensor, labeled_classes: Tensor, regression: Tensor) -> Tensor:
        """The baseline learns that the target's style means a labeled class, and so suppresses the others.

        The regression sees no shift, and drops a class only where labels contradict it. So it sets their minimum.
        """
        is_unlabeled = self._source_classes.index_fill(0, labeled_classes, False)
        if not is_unlabeled.any():
            return logits
        confidence, predicted = regression.max(dim=1)
        frequencies = predicted.bincount(confidence, minlength=len(is_unlabeled)) / len(predicted)
        return enforce_minimum_frequencies(logits, frequencies * is_unlabeled)

    def _fit_source(self, features: DomainFeatures) -> None:
        """Fit everything that depends on the classes, but not on the target's labels."""
        self._features, self.baseline = features, Baseline(features)
        source, width = features.build_source_examples(), features.pooled_width
        self._shift = measure_domain_shift(source.with_features(source.features[:, :width]), self._sample[:, :width])
        self._source_classes = source.targets.any(dim=0)
        source = source.with_features(self._projection(source.features)).balance()
        self._self_training = SelfTraining(self._settings, source, self.points, self.graph)

        points = l2_normalize(self.points)
        prior_mean = torch.zeros(len(points), features.class_count).softmax(dim=1)
        self._source_assortativity = 0.0
        if len(source.features):
            prior_mean = fit_centered_probe(source, 1.0)(points).softmax(dim=1)
            self._source_assortativity = self.graph.measure_assortativity(prior_mean.argmax(dim=1))
        # Labels that contradict the graph move the posterior from the second model to the first.
        self._regression_models = (
            RegressionModel(points, prior_mean),
            RegressionModel(self.smoothed_points, self.graph.smooth_rows(prior_mean)),
        )
