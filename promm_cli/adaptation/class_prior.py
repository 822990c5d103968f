"""Estimating the target's class prior, and biasing predictions toward it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from promm_cli.adaptation.subsampling import MAX_FIT_SAMPLES, subsample_indices

# A class prior counts as uniform up to the first divergence from uniform, in nats, and as skewed from the second.
UNIFORM_DIVERGENCE, SKEWED_DIVERGENCE = 0.17, 0.37
SMOOTHING_MASS = 0.02


def count_class_frequencies(scores: Tensor) -> Tensor:
    return torch.bincount(scores.argmax(dim=1), minlength=scores.shape[1]) / len(scores)


def measure_skew(frequencies: Tensor, row_count: int) -> float:
    """From 0, where prediction errors and sampling explain `frequencies` under a uniform prior, to 1."""
    sampling_bias = (len(frequencies) - 1) / (4 * row_count)
    divergence = math.log(len(frequencies)) + float(torch.xlogy(frequencies, frequencies).sum()) - sampling_bias
    return min(1.0, max(0.0, (divergence - UNIFORM_DIVERGENCE) / (SKEWED_DIVERGENCE - UNIFORM_DIVERGENCE)))


def measure_collapse(scores: Tensor) -> float:
    """From 0, where all classes are predicted equally often, to 1, where only one is."""
    effective_class_count = float(torch.special.entr(count_class_frequencies(scores)).sum().exp())
    return 1 - (effective_class_count - 1) / max(1, scores.shape[1] - 1)


def shrink_to_uniform(frequencies: Tensor, skew: float) -> Tensor:
    return normalize((frequencies + SMOOTHING_MASS / len(frequencies)) ** skew, p=1, dim=0)


def align_to_class_prior(class_prior: Tensor, logits: Tensor, strength: float) -> Tensor:
    """Probabilities biased toward `class_prior`. A `strength` of 1 enforces the prior, as Sinkhorn scaling does."""
    sample, bias = logits[subsample_indices(len(logits), MAX_FIT_SAMPLES)], torch.zeros_like(class_prior)
    for _ in range(8):
        predicted_prior = (sample + bias).softmax(dim=1).mean(dim=0) + 1e-3 / len(class_prior)
        bias = strength * (bias + (class_prior / predicted_prior).log())
    return (logits + bias).softmax(dim=1)


def enforce_minimum_frequencies(logits: Tensor, minimum_frequencies: Tensor) -> Tensor:
    """Log probabilities with the least bias that raises each class's mean probability to its minimum."""
    sample, bias = logits[subsample_indices(len(logits), MAX_FIT_SAMPLES)], torch.zeros_like(minimum_frequencies)
    for _ in range(20):
        frequencies = (sample + bias).softmax(dim=1).mean(dim=0) + 1e-6
        bias = (bias + (minimum_frequencies / frequencies).log()).clamp(min=0)
    return (logits + bias).log_softmax(dim=1)
