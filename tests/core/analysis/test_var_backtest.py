import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from volvane.core.analysis.var_backtest import (
    BaselZone,
    Coverage,
    HorizonBacktest,
    RiskBacktest,
    RiskHistory,
    TailForecasts,
)


def compute_student_t_forecasts(level, bar_count, nu=5):
    """Return the true value at risk and expected shortfall of each bar with Student's t losses."""
    value_at_risk = stats.t.ppf(level, nu)
    shortfall = stats.t.pdf(value_at_risk, nu) * (nu + value_at_risk**2) / (nu - 1) / (1 - level)
    return np.full(bar_count, value_at_risk), np.full(bar_count, shortfall)


def test_coverage_tests_match_scipy_likelihood_ratios():
    is_breach = np.zeros(500, bool)
    is_breach[[10, 11, 12, 100, 200, 201, 300, 400, 450]] = True
    coverage = Coverage.from_breaches(is_breach, level=0.99)

    kupiec = stats.power_divergence([9, 491], [5, 495], lambda_="log-likelihood")
    independence = stats.chi2_contingency(
        [[484, 6], [6, 3]], correction=False, lambda_="log-likelihood"
    )
    joint_p_value = stats.chi2.sf(kupiec.statistic + independence.statistic, 2)
    assert coverage.kupiec.statistic == pytest.approx(kupiec.statistic)
    assert coverage.kupiec.p_value == pytest.approx(kupiec.pvalue)
    assert coverage.independence.p_value == pytest.approx(independence.pvalue)
    assert coverage.christoffersen.p_value == pytest.approx(joint_p_value)


def test_kupiec_statistic_is_finite_without_breaches():
    coverage = Coverage.from_breaches(np.zeros(250, bool), level=0.99)
    assert coverage.kupiec.statistic == pytest.approx(-500 * np.log(0.99))


@pytest.mark.parametrize(
    ("breach_count", "expected_zone"), [(4, "green"), (5, "yellow"), (9, "yellow"), (10, "red")]
)
def test_basel_zones_match_the_accord_on_the_last_250_bars(breach_count, expected_zone):
    is_breach = np.append(np.ones(100, bool), np.arange(250) < breach_count)
    assert BaselZone.from_breaches(is_breach, level=0.99).zone == expected_zone


def test_short_sample_without_breaches_is_green():
    assert BaselZone.from_breaches(np.zeros(3, bool), level=0.99).zone == "green"


def test_shortfall_test_has_its_nominal_size_and_the_published_threshold():
    forecasts = compute_student_t_forecasts(0.975, bar_count=250)
    samples = np.random.default_rng(0).standard_t(5, (1000, 250))
    tests = [Coverage.from_losses(losses, *forecasts, 0.975).acerbi_szekely for losses in samples]
    rejected_statistics = [test.statistic for test in tests if test.p_value < 0.05]
    assert len(rejected_statistics) == pytest.approx(50, abs=3 * np.sqrt(1000 * 0.05 * 0.95))
    assert max(rejected_statistics) == pytest.approx(-0.7, abs=0.05)


def test_shortfall_test_rejects_larger_breaches_that_kupiec_accepts():
    value_at_risk, shortfall = compute_student_t_forecasts(0.975, bar_count=1000)
    losses = np.where(np.arange(1000) % 40 == 0, 2 * shortfall, 0)
    coverage = Coverage.from_losses(losses, value_at_risk, shortfall, 0.975)
    assert coverage.kupiec.p_value == pytest.approx(1)
    assert coverage.acerbi_szekely.statistic == pytest.approx(-1)
    assert coverage.acerbi_szekely.p_value < 0.001


@settings(max_examples=25, derandomize=True, deadline=None)
@given(level=st.floats(0.5, 0.995), offset=st.floats(-1, 1))
def test_sample_quantile_minimizes_the_quantile_loss(level, offset):
    losses = np.random.default_rng(0).normal(size=400)
    quantile = np.full(400, np.quantile(losses, level, method="inverted_cdf"))
    minimum, shifted = (
        Coverage.from_losses(losses, forecast, forecast + 1, level).quantile_loss.estimate
        for forecast in (quantile, quantile + offset)
    )
    assert 0 < minimum <= shifted + 1e-12


def test_falls_breach_a_long_position_and_rises_a_short_one():
    tails = TailForecasts(np.full((1, 5), 0.02), np.full((1, 5), 0.03))
    returns = np.array([-0.05, -0.03, 0.01, 0.04, -0.01])
    tests = RiskHistory(levels=(0.9,), returns=returns, long=tails, short=tails).run_tests()
    assert tests.levels[0].breaches == 2
    assert tests.short_levels[0].breaches == 1


@pytest.mark.parametrize(("breach_count", "expected_count"), [(0, 0), (3, 0), (4, 1)])
def test_longest_horizon_warns_only_of_too_many_breaches(breach_count, expected_count):
    coverage = Coverage.from_breaches(np.arange(100) < breach_count, level=0.99)
    backtest = RiskBacktest(
        in_sample=False,
        observations=1000,
        first_date=None,
        levels=[Coverage.from_breaches(np.arange(1000) % 100 == 0, level=0.99)],
        longest_horizon=HorizonBacktest(
            horizon=10, observations=100, levels=[coverage], short_levels=[]
        ),
    )
    assert len(backtest.build_warnings()) == expected_count
