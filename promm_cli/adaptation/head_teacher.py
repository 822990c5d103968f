"""The teacher of a network that is being trained: label propagation from its own head, over its own features."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from promm_cli.adaptation.class_prior import align_to_class_prior
from promm_cli.adaptation.graph import NeighborGraph
from promm_cli.adaptation.projection import center_and_normalize
from promm_cli.adaptation.self_training import SHARPENING_EXPONENT
from promm_cli.config.recipe import TeacherSettings
from promm_cli.datasets.task import UNLABELED

PRIOR_STRENGTH = 0.5
CENTROID_TEMPERATURE = 0.1


class HeadTeacher:
    def __init__(self, settings: TeacherSettings, features: Tensor, logits: Tensor) -> None:
        """`features` and `logits` are the network's outputs for each target row."""
        self._settings, self._logits = settings, logits
        self._points = center_and_normalize(features)
        self._graph = NeighborGraph(self._points, settings.neighbours)

    def predict_probabilities(self, labels: Tensor) -> Tensor:
        """The mean of propagation from the head and from class centroids, which also follow the labeled rows."""
        known = (labels[:, None] == torch.arange(self._logits.shape[1])).float()
        is_labeled = labels[:, None] != UNLABELED

        def propagate(logits: Tensor) -> Tensor:
            aligned = align_to_class_prior(torch.full_like(logits[0], 1 / logits.shape[1]), logits, PRIOR_STRENGTH)
            seeds = torch.where(is_labeled, self._settings.shot_weight * known, aligned)
            return self._graph.propagate_labels(seeds, self._settings.spread, steps=10)

        from_head = propagate(self._logits)
        centroids = normalize(normalize(from_head.square().T @ self._points) + normalize(known.T @ self._points) / 2)
        distributions = (from_head + propagate(self._points @ centroids.T / CENTROID_TEMPERATURE)) / 2
        return torch.where(is_labeled, known, distributions)


def select_confident_targets(distributions: Tensor, fraction: float) -> Tensor:
    """Sharpened `distributions` for the most confident `fraction` of each class. Other rows are 0 and give no loss."""
    confidence, predicted = distributions.max(dim=1)
    targets = normalize(distributions**SHARPENING_EXPONENT, p=1, dim=1)
    for label in predicted.unique():
        members = predicted == label
        targets[members & (confidence < confidence[members].quantile(1 - fraction))] = 0
    return targets
