"""Fitting the temperature that turns a model's logits into calibrated probabilities."""

import math

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import log_softmax, softmax

from promm_cli.evaluation.estimate import OutOfFoldPredictions, WeightedLabels, score_labels

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.1, 50.0
PRIOR_SAMPLE_SIZE = 15
"""The number of labels that the prior on the accuracy counts as."""
MAX_PRIOR_ACCURACY = 0.95
MIN_PRIOR_SKILL = 0.1
"""The prior is at least this far from chance to 1, so that the probabilities never become uniform."""


def compute_prior_accuracy(predicted: np.ndarray, teacher_probabilities: np.ndarray, assortativity: float) -> float:
    """A conservative accuracy without labels. It sets the confidence, and is never reported as an estimate.

    It is the lower of two figures that a wrong model can also reach: the teacher's mean probability of the `predicted`
    classes, and their `assortativity`, which is how often neighbors share one, from 0 at chance to 1.
    """
    chance = 1 / teacher_probabilities.shape[1]
    confidence = float(teacher_probabilities[np.arange(len(predicted)), predicted].mean())
    accuracy = min(confidence, chance + (1 - chance) * assortativity, MAX_PRIOR_ACCURACY)
    return max(accuracy, chance + (1 - chance) * MIN_PRIOR_SKILL)


def compute_posterior_accuracy(
    prior_accuracy: float, out_of_fold: OutOfFoldPredictions, predicted: np.ndarray, weighted: WeightedLabels
) -> float:
    correct = weighted.weights @ score_labels(out_of_fold, predicted, weighted)
    return float((correct + PRIOR_SAMPLE_SIZE * prior_accuracy) / (weighted.effective_count + PRIOR_SAMPLE_SIZE))


def match_mean_confidence(logits: np.ndarray, accuracy: float) -> float:
    """The temperature at which mean confidence equals `accuracy`.

    An accuracy, unlike a temperature, carries over from the cross-validated teacher to a model of another logit scale.
    """

    def compute_excess(temperature: float) -> float:
        return float(softmax(logits / temperature, axis=1).max(axis=1).mean()) - accuracy

    if compute_excess(MIN_TEMPERATURE) <= 0:
        return MIN_TEMPERATURE
    if compute_excess(MAX_TEMPERATURE) >= 0:
        return MAX_TEMPERATURE
    return float(brentq(compute_excess, MIN_TEMPERATURE, MAX_TEMPERATURE, xtol=1e-4))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The most probable temperature given `labels`. Its log-normal prior keeps it finite when no label is missed."""

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = log_softmax(logits / math.exp(log_temperature), axis=1)
        return log_temperature**2 / 2 - float(log_probabilities[np.arange(len(labels)), labels].sum())

    return math.exp(minimize_scalar(compute_loss, bounds=(-5, 5), method="bounded").x)


def convert_to_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(np.float64).clip(min=np.finfo(np.float32).smallest_subnormal))
