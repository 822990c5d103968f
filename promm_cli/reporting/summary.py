"""The conclusions that the report and the command line both state."""

from promm_cli.artifacts.manifest import Calibration, Comparison, Metrics
from promm_cli.evaluation.metrics import Score

ADAPTATION_HEADLINES = {
    "better": "Adapting helped.",
    "worse": "Adapting did harm.",
    "unknown": "The effect of adapting is not known.",
}
COMPARISON_HEADLINES = {
    "better": "This model is more accurate than the other.",
    "worse": "This model is less accurate than the other.",
    "unknown": "It is not known which model is more accurate.",
}


def summarize_run(metrics: Metrics) -> tuple[str, list[str]]:
    """The headline and the paragraphs that support it."""
    if metrics.accuracy is not None:
        accuracy = (
            f"The model is right on {metrics.accuracy:.1%} of {metrics.count:,} images whose labels were hidden, "
            f"and the baseline on {metrics.baseline_accuracy:.1%}."
        )
    elif estimate := metrics.estimate:
        accuracy = (
            f"Cross-validation on {estimate.label_count:,} labels estimates the accuracy at {estimate.accuracy:.0%}, "
            f"with a 90% interval of {estimate.low:.0%} to {estimate.high:.0%}."
        )
    else:
        accuracy = metrics.estimate_advice or ""
    assert metrics.comparison is not None  # only format 1 lacks it
    evidence = describe_comparison(metrics.comparison, "the baseline")
    return ADAPTATION_HEADLINES[metrics.comparison.verdict], [accuracy, evidence]


def summarize_score(score: Score, comparison: Comparison | None) -> tuple[str, list[str]]:
    accuracy = f"The model is right on {score.accuracy:.1%} of {score.count:,} images that it was not trained on."
    if comparison is None:
        return f"Accuracy is {score.accuracy:.0%} on these images.", [accuracy]
    return COMPARISON_HEADLINES[comparison.verdict], [accuracy, describe_comparison(comparison, "the other")]


def describe_calibration(calibration: Calibration) -> str:
    count, advice = calibration.label_count, "To fit it to labeled images, run promm calibrate."
    return {
        "none": f"Confidence is not calibrated: it is set conservatively, without labels. {advice}",
        "neighbor-agreement": f"Confidence was set by promm 0.1.0, and can be far too high. {advice}",
        "cross-validation": f"Confidence is calibrated by cross-validation on {count:,} labels.",
        "held-out": f"Confidence is calibrated on {count:,} held-out labels.",
    }[calibration.basis]


def describe_comparison(comparison: Comparison, other_name: str) -> str:
    """The evidence and, if it is not enough, the number of labels that would be."""
    sentences = []
    if comparison.label_count:
        sentences.append(
            f"Of {comparison.label_count:,} labeled images, only this model is right on {comparison.win_count:,} "
            f"and only {other_name} on {comparison.loss_count:,} (paired test, p = {comparison.p_value:.2g})."
        )
    if comparison.effective_label_count and comparison.effective_label_count < 0.8 * comparison.label_count:
        sentences.append(f"After weighting and grouping, they count as {comparison.effective_label_count:,}.")
    if comparison.required_label_count and comparison.detectable_difference:
        sentences.append(
            f"This model and {other_name} disagree on {comparison.disagreement:.0%} of the images. About "
            f"{comparison.required_label_count:,} random labels would show a difference of "
            f"{100 * comparison.detectable_difference:.1f} points."
        )
    elif comparison.verdict == "unknown":
        sentences.append(f"This model and {other_name} agree on {1 - comparison.disagreement:.1%} of the images.")
    return " ".join(sentences)
