"""Finding labels that a model which did not train on them contradicts strongly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from promm_cli.datasets.samples import Sample
from promm_cli.evaluation.calibration import convert_to_logits, match_mean_confidence

MAX_ERROR_COUNT = 12

DomainName = Literal["source", "target"]
MIN_CONFIDENCE: dict[DomainName, float] = {"target": 2 / 3, "source": 0.9}
"""Of the predicted class, after calibration. A source has many more labels, and one wrong label matters less."""


@dataclass(frozen=True)
class LabelError:
    sample: Sample
    predicted_class: int
    domain: DomainName


def find_label_errors(
    samples: Sequence[Sample], labels: np.ndarray, probabilities: np.ndarray, domain: DomainName
) -> list[LabelError]:
    """The strongest cases first. `probabilities` are from fits without these labels."""
    rows = find_mislabeled_rows(labels, probabilities, domain)[:MAX_ERROR_COUNT]
    return [LabelError(samples[row], int(probabilities[row].argmax()), domain) for row in rows]


def find_mislabeled_rows(labels: np.ndarray, probabilities: np.ndarray, domain: DomainName = "target") -> np.ndarray:
    """The probabilities are first calibrated to their accuracy on `labels`, so a poor model flags little."""
    if not len(labels):
        return np.zeros(0, np.int64)
    logits, is_wrong = convert_to_logits(probabilities), probabilities.argmax(axis=1) != labels
    temperature = match_mean_confidence(logits, ((~is_wrong).sum() + 1) / (len(labels) + 2))
    confidence = softmax(logits / temperature, axis=1).max(axis=1)
    rows = np.flatnonzero(is_wrong & (confidence >= MIN_CONFIDENCE[domain]))
    return rows[np.argsort(-confidence[rows], kind="stable")]
