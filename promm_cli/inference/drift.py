"""Two-sample tests of a batch against the target's stored distributions."""

import math
from dataclasses import dataclass

import numpy as np

from promm_cli.artifacts.monitoring import (
    NOVELTY_THRESHOLD,
    PIXEL_STATISTICS,
    STATISTIC_NAMES,
    Distribution,
    Monitoring,
)

SIGNIFICANCE_LEVEL = 0.01
# In a large batch a harmless difference is significant too, so the verdict also needs this effect size.
MIN_EFFECT_SIZE = 0.1
NOVEL_FRACTION = "novel_fraction"
TEST_COUNT = len(STATISTIC_NAMES) + 1

# By statistic: the description of a decrease, and of an increase.
CHANGE_DESCRIPTIONS = {
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "sharpness": ("blurrier", "sharper or noisier"),
}


@dataclass(frozen=True)
class DriftTest:
    statistic: str
    effect_size: float
    """The largest difference between the two cumulative distributions, from 0 to 1."""
    is_increase: bool
    p_value: float
    """With the Bonferroni correction for `TEST_COUNT` tests."""

    @property
    def is_significant(self) -> bool:
        return self.p_value < SIGNIFICANCE_LEVEL and self.effect_size >= MIN_EFFECT_SIZE


def run_drift_tests(novelty: np.ndarray, statistics: np.ndarray, reference: Monitoring) -> list[DriftTest]:
    """One test for each column of `statistics` and one for the novel fraction, the most significant first."""
    tests = [
        _compare_distribution(name, values, reference.distributions[name], reference.image_count)
        for name, values in zip(STATISTIC_NAMES, statistics.T, strict=True)
    ]
    tests.append(_compare_novel_fraction(novelty > NOVELTY_THRESHOLD, reference))
    return sorted(tests, key=lambda test: (not test.is_significant, test.p_value, -test.effect_size))


def build_advice(tests: list[DriftTest], image_count: int) -> list[str]:
    """What changed and what to do about it, a sentence or two for each finding."""
    changes = {test.statistic: test.is_increase for test in tests if test.is_significant}
    if not changes:
        detectable = math.sqrt(math.log(2 * TEST_COUNT / SIGNIFICANCE_LEVEL) / (2 * image_count))
        if detectable > 0.3:
            return [f"A batch of {image_count} shows only very large changes. Repeat the test with 150 images or more."]
        return ["No action is needed. This test uses no labels: `promm eval` on labeled images measures accuracy."]
    advice = []
    if symptoms := [CHANGE_DESCRIPTIONS[name][changes[name]] for name in PIXEL_STATISTICS if name in changes]:
        advice.append(f"The images are {' and '.join(symptoms)} than before. Check the lighting, lens and focus.")
    if "residual" in changes or NOVEL_FRACTION in changes:
        advice.append("Many images are unlike the target. Look through the most novel ones for new kinds of object.")
    if not advice:
        advice.append("Each image resembles the target, but their mix has changed. Compare the class shares.")
    return [
        *advice,
        "Label a random sample and run `promm eval` to measure the accuracy. If the change is permanent, run "
        "`promm adapt --tgt` on the new images.",
    ]


def _compare_distribution(name: str, values: np.ndarray, reference: Distribution, max_count: int) -> DriftTest:
    """The Kolmogorov-Smirnov test. Evaluating it only at the stored quantiles makes it conservative."""
    quantiles = np.array(reference.quantiles)
    # The quantiles are rounded, so a value that equals one may lie on either side of it.
    tolerance, step = 1e-4 * (1 + np.abs(quantiles)), 1 / (len(quantiles) + 1)
    levels, ordered = step * np.arange(1, len(quantiles) + 1), np.sort(values)
    increase = float((levels - np.searchsorted(ordered, quantiles + tolerance) / len(values)).max())
    decrease = float((np.searchsorted(ordered, quantiles - tolerance) / len(values) - levels).max())
    if name == "residual":  # the images of the fit itself have lower residuals than held-out ones
        decrease = 0.0
    distance = max(increase, decrease, 0.0)
    effective_count = _compute_effective_count(len(values), min(reference.count, max_count))
    p_value = 2 * math.exp(-2 * effective_count * distance**2)
    return DriftTest(name, distance, increase > decrease, min(1.0, TEST_COUNT * p_value))


def _compare_novel_fraction(is_novel: np.ndarray, reference: Monitoring) -> DriftTest:
    """A one-sided test of two proportions. It detects a small share of novel images, which shifts no median."""
    fraction = float(is_novel.mean())
    # One more than observed: a small reference may contain no novel image at all.
    expected = min(1.0, reference.novel_fraction + 1 / reference.image_count)
    cohens_h = 2 * (math.asin(math.sqrt(fraction)) - math.asin(math.sqrt(expected)))
    z_score = cohens_h * math.sqrt(_compute_effective_count(len(is_novel), reference.image_count))
    p_value = math.erfc(z_score / math.sqrt(2)) / 2
    difference = max(0.0, fraction - reference.novel_fraction)
    return DriftTest(NOVEL_FRACTION, difference, True, min(1.0, TEST_COUNT * p_value))


def _compute_effective_count(count: int, reference_count: int) -> float:
    return count * reference_count / (count + reference_count)
