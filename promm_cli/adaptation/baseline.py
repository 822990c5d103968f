"""What the labels give without adaptation: a probe on pooled features or, in `adapt`, the parent model."""

import torch
from torch import Tensor

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.probe import concatenate_examples, fit_probe, select_labeled_examples
from promm_cli.adaptation.projection import l2_normalize

L2_PENALTY = 3e-4


class Baseline:
    def __init__(self, features: DomainFeatures) -> None:
        source = features.build_source_examples()
        self._source = source.with_features(source.features[:, : features.pooled_width])
        self._target = features.target[:, : features.pooled_width]
        self._class_count = features.class_count
        self._parent_logits = features.parent_logits
        self._last_result: tuple[Tensor, Tensor] | None = None

    def predict_logits(self, labels: Tensor) -> Tensor:
        """Logits of each target row, given the target's `labels`."""
        if self._parent_logits is not None:
            return self._parent_logits
        # The teacher and its caller ask for the same labels in succession.
        if self._last_result is None or not self._last_result[0].equal(labels):
            self._last_result = labels.clone(), self._fit_and_predict(labels)
        return self._last_result[1]

    def predict_probabilities(self, labels: Tensor) -> Tensor:
        return self.predict_logits(labels).softmax(dim=1)

    def _fit_and_predict(self, labels: Tensor) -> Tensor:
        # The source and the labeled target have the same total weight.
        examples = concatenate_examples(self._source, select_labeled_examples(self._target, labels, self._class_count))
        probe = fit_probe(examples.with_features(l2_normalize(examples.features)), L2_PENALTY, iterations=40)
        return torch.cat([probe(l2_normalize(block)) for block in self._target.split(8192)])
