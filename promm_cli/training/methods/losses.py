"""Loss terms that several methods share."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from promm_cli.datasets.task import UNLABELED
from promm_cli.models.classifier import Classifier, Output
from promm_cli.training.batch import Batch


def forward_labeled(model: Classifier, batch: Batch, view: str = "weak") -> Output:
    """Run source and labeled target in one forward pass."""
    return _forward_if_any(model, batch.labeled(view))


def forward_by_domain(model: Classifier, batch: Batch) -> list[Output]:
    """Return the outputs of the source, the shots, the weak view and the strong view.

    No pass mixes the domains, so BatchNorm normalizes each with its own statistics. The weak view has no gradient.
    """
    source = _forward_if_any(model, batch.source.weak)
    shots, unlabeled = batch.target, batch.unlabeled
    target, strong = model(torch.cat([shots.weak, unlabeled.strong])).split(len(shots), len(unlabeled))
    with torch.no_grad():
        return [source, target, model(unlabeled.weak), strong]


def _forward_if_any(model: Classifier, inputs: Tensor) -> Output:
    """BatchNorm fails on an empty batch."""
    if len(inputs):
        return model(inputs)
    features = model.head.linear.weight[:0]
    return Output(features, model.head.classify(features))


def forward_both_views(model: Classifier, batch: Batch) -> list[Output]:
    """Run the unlabeled batch's weak and strong views in one forward pass."""
    unlabeled = batch.unlabeled
    return model(torch.cat([unlabeled.weak, unlabeled.strong])).split(len(unlabeled), len(unlabeled))


def compute_entropies(logits: Tensor) -> Tensor:
    return -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)


def select_confident_labels(weak_logits: Tensor, threshold: float) -> Tensor:
    """Return the predicted label where its confidence is at least `threshold`, else `UNLABELED`."""
    confidence, labels = weak_logits.detach().softmax(dim=1).max(dim=1)
    return torch.where(confidence >= threshold, labels, UNLABELED)


def compute_pseudo_label_loss(strong_logits: Tensor, labels: Tensor) -> Tensor:
    """Average over the whole batch; `UNLABELED` samples contribute 0."""
    return cross_entropy(strong_logits, labels, ignore_index=UNLABELED, reduction="none").mean()
