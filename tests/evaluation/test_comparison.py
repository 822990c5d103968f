import numpy as np
import pytest
from scipy.stats import binomtest

from promm_cli.artifacts.manifest import Metrics
from promm_cli.evaluation.comparison import compare_models
from promm_cli.evaluation.metrics import compute_group_weights
from promm_cli.reporting.summary import summarize_run


def compare_counts(wins, losses, ties, group_size=1):
    outcomes = np.repeat([[True, False], [False, True], [True, True]], group_size * np.array([wins, losses, ties]), 0)
    weights = compute_group_weights(np.arange(len(outcomes)) // group_size)
    return compare_models(*outcomes.T, weights, (wins + losses) / (wins + losses + ties))


@pytest.mark.parametrize(
    ("wins", "losses", "expected"),
    [
        (6, 0, "Adapting helped."),
        (20, 40, "Adapting did harm."),
        (5, 0, "The effect of adapting is not known."),
        (9, 9, "The effect of adapting is not known."),
    ],
)
def test_headline_follows_exact_sign_test(wins, losses, expected):
    comparison = compare_counts(wins, losses, 50)
    assert comparison.p_value == pytest.approx(binomtest(wins, wins + losses).pvalue)
    headline, (_, evidence) = summarize_run(Metrics(comparison=comparison))
    assert headline == expected and ("random labels" in evidence) == ("not known" in expected)


def test_repeated_frames_add_no_evidence():
    assert compare_counts(3, 0, 10, group_size=20).p_value == pytest.approx(compare_counts(3, 0, 10).p_value)


def test_required_label_count_reveals_stated_difference():
    plan, rng = compare_models(*np.zeros((2, 0), bool), np.zeros(0), disagreement=0.3), np.random.default_rng(0)
    assert (plan.verdict, plan.difference) == ("unknown", None)
    gain = plan.detectable_difference
    draws = rng.multinomial(plan.required_label_count, [(0.3 + gain) / 2, (0.3 - gain) / 2, 0.7], 200)
    assert np.mean([compare_counts(*counts).verdict == "better" for counts in draws]) == pytest.approx(0.8, abs=0.1)
