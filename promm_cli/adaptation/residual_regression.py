"""Bayesian linear regression of the labels on the errors of a label-free prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from promm_cli.datasets.task import UNLABELED

# The hyperparameters, which are averaged out. Variances are relative to that of a unit-length feature.
PRIOR_MEAN_SCALES = torch.linspace(0, 1.25, 6)
NOISE_VARIANCES = torch.tensor([0.1, 0.3, 1.0, 3.0])
INTERCEPT_VARIANCE = 0.1


@dataclass(frozen=True)
class RegressionModel:
    points: Tensor
    """Unit-length rows."""
    prior_mean: Tensor
    """The class probabilities of each row before any target label is seen."""


def predict_posterior_mean(models: Sequence[RegressionModel], labels: Tensor) -> Tensor:
    """Class probabilities of each row, averaged over `models` by their marginal likelihood of `labels`."""
    if (labels == UNLABELED).all():
        mean_scores = torch.stack([model.prior_mean for model in models]).mean(dim=0)
    else:
        scores, log_evidence = zip(*(_fit_model(model, labels) for model in models), strict=True)
        mean_scores = torch.tensordot(torch.stack(log_evidence).softmax(dim=0), torch.stack(scores), dims=1)
    return normalize(mean_scores.clamp(min=1e-6), p=1, dim=1)


def _fit_model(model: RegressionModel, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the class scores of each row, and the log marginal likelihood for each class."""
    labeled, class_count = labels != UNLABELED, model.prior_mean.shape[1]
    prior_mean, label_count = model.prior_mean - 1 / class_count, int(labeled.sum())
    design = pad(model.points[labeled], (0, 1), value=math.sqrt(INTERCEPT_VARIANCE))
    left, singular_values, right = torch.linalg.svd(design, full_matrices=False)

    # Indices: s prior mean scale, v noise variance, k singular vector, c class.
    targets = one_hot(labels[labeled], class_count) - 1 / class_count
    residuals = targets - PRIOR_MEAN_SCALES[:, None, None] * prior_mean[labeled]
    components = left.T @ residuals
    variances = singular_values**2 + NOISE_VARIANCES[:, None]
    explained = torch.einsum("skc,vk->sv", components**2, singular_values**2 / variances)
    errors = (residuals.square().sum(dim=(1, 2))[:, None] - explained).clamp(min=1e-6)
    # The signal variance is at its maximum-likelihood value.
    log_evidence = -(label_count * errors.log() + (variances / NOISE_VARIANCES[:, None]).log().sum(dim=1)) / 2

    degrees_of_freedom = max(1, class_count - 1)
    total = (degrees_of_freedom * log_evidence).flatten().logsumexp(dim=0)
    posterior = (degrees_of_freedom * log_evidence - total).exp()
    weights = right.T @ torch.einsum("sv,vk,skc->kc", posterior, singular_values / variances, components)
    correction = model.points @ weights[:-1] + math.sqrt(INTERCEPT_VARIANCE) * weights[-1]
    scale = posterior.sum(dim=1) @ PRIOR_MEAN_SCALES
    return 1 / class_count + scale * prior_mean + correction, total / degrees_of_freedom
