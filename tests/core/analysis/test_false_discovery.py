import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from volvane.core.analysis.false_discovery import FALSE_DISCOVERY_RATE, adjust_verdicts


def judge_alone(p_values):
    return {index: ("active" if p <= 0.05 else "passive", p) for index, p in enumerate(p_values)}


@given(st.lists(st.integers(1, 120).map(lambda count: count / 1000), min_size=1, max_size=40))
def test_adjusted_p_values_match_scipy(p_values):
    expected = false_discovery_control([p if p <= 0.05 else 1.0 for p in p_values])
    for index, adjusted in adjust_verdicts(judge_alone(p_values)).items():
        if p_values[index] <= 0.05:
            assert adjusted.adjusted_p_value == pytest.approx(expected[index])
            assert (adjusted.verdict == "active") == (expected[index] < 0.1 + 1e-9)
        else:
            assert adjusted == ("passive", None)


def test_false_discovery_rate_is_controlled():
    rng = np.random.default_rng(0)
    false_fractions = []
    for _ in range(400):
        p_values = [0.001] * 4 + rng.uniform(size=96).tolist()
        adjusted = adjust_verdicts(judge_alone(p_values))
        active = np.array([index for index in adjusted if adjusted[index].verdict == "active"])
        assert list(active[:4]) == [0, 1, 2, 3]
        false_fractions.append(np.mean(active >= 4))
    standard_error = np.std(false_fractions) / np.sqrt(len(false_fractions))
    assert np.mean(false_fractions) < FALSE_DISCOVERY_RATE + 2 * standard_error


def test_passive_tickers_with_small_p_values_admit_no_other():
    verdicts = dict.fromkeys(range(20), ("passive", 0.001)) | {"lucky": ("active", 0.04)}
    assert adjust_verdicts(verdicts)["lucky"] == ("passive", pytest.approx(0.84))


def test_verdict_without_a_p_value_is_unchanged():
    assert adjust_verdicts({"A": ("active", None)}) == {"A": ("active", None)}
