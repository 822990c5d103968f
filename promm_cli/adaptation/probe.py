"""Logistic regression on frozen features: the baseline, and the teacher's building block."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from promm_cli.datasets.task import UNLABELED

# Unit features need large logits. Scaling them keeps the weights, and the solver's steps, near 1.
FEATURE_SCALE = 10.0


@dataclass(frozen=True)
class Examples:
    features: Tensor
    targets: Tensor
    """Class probabilities."""
    weights: Tensor

    def with_features(self, features: Tensor) -> Examples:
        return Examples(features, self.targets, self.weights)

    def balance(self, class_prior: Tensor | float = 1.0) -> Examples:
        """Reweighted so that each class present has its weight in `class_prior`."""
        totals = (self.weights @ self.targets).clamp(min=1e-12)
        return Examples(self.features, self.targets, self.weights * (self.targets @ (class_prior / totals)))


@dataclass(frozen=True)
class Probe:
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)


def select_labeled_examples(features: Tensor, labels: Tensor, class_count: int) -> Examples:
    """The rows whose label is not UNLABELED, with weights that sum to 1."""
    rows = (labels != UNLABELED).nonzero().flatten()
    return Examples(features[rows], torch.eye(class_count)[labels[rows]], torch.ones(len(rows)) / len(rows))


def concatenate_examples(*groups: Examples) -> Examples:
    return Examples(*(torch.cat([getattr(group, field.name) for group in groups]) for field in fields(Examples)))


def fit_probe(examples: Examples, l2: float, iterations: int = 20) -> Probe:
    features, targets, weights = examples.features, examples.targets, examples.weights / examples.weights.sum()
    # Each class gets 1 / class_count of the loss, so a constant penalty would underfit when there are many.
    l2 *= min(1, 32 / targets.shape[1])
    mean = weights @ features
    # With a column for each example, the softmax and the products vectorize well however few the classes are.
    inputs, weighted_targets = (features - mean).mul_(FEATURE_SCALE).T.contiguous(), targets.T.contiguous() * weights
    weight, bias = torch.zeros(targets.shape[1], features.shape[1]), torch.zeros(targets.shape[1])

    def compute_loss_and_gradient() -> Tensor:
        log_probabilities = torch.addmm(bias[:, None], weight, inputs).log_softmax(dim=0)
        cross_entropy = -log_probabilities.flatten() @ weighted_targets.flatten()
        errors = log_probabilities.exp_().mul_(weights).sub_(weighted_targets)
        weight.grad, bias.grad = torch.addmm(weight, errors, inputs.T, beta=l2), errors.sum(dim=1)
        return l2 / 2 * weight.square().sum() + cross_entropy

    solver = torch.optim.LBFGS([weight, bias], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe")
    solver.step(compute_loss_and_gradient)
    return Probe(FEATURE_SCALE * weight.T, bias - FEATURE_SCALE * weight @ mean)
