import numpy as np
import pytest
from scipy import stats

from tests.support.samples import simulate_index_returns
from volvane.core.analysis.moving_mean import (
    MovingMean,
    add_moving_mean,
    fit_latest_state,
    fit_moving_mean,
)
from volvane.core.analysis.path_summary import summarize_paths
from volvane.core.models import MODELS
from volvane.core.models.predictions import PredictionOptions
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.series import ReturnSeries

NOISE = np.random.default_rng(0).standard_normal(600)
RATES = np.linspace(2e-5, 2e-4, 600)
CASH = ReturnSeries(RATES + 2e-5 * NOISE, 252)


def predict_returns(series, levels):
    options = PredictionOptions(in_sample_count=500, quantile_levels=np.array(levels))
    with ExecutionContext(1) as context:
        return add_moving_mean(MODELS["ensemble"]).predict(series, {}, options, context)


@pytest.mark.parametrize(
    "log_returns",
    [simulate_index_returns(600), 1e-4 + 2e-5 * NOISE, 100 * CASH.log_returns, RATES[:99]],
    ids=["index", "constant_rate", "volatile", "short"],
)
def test_series_that_is_not_money_market_has_no_moving_mean(log_returns):
    assert fit_moving_mean(ReturnSeries(log_returns, 252)) is None


def test_rate_without_noise_has_a_gain_of_one():
    series = ReturnSeries(np.repeat(RATES[::20], 20), 252)
    assert fit_moving_mean(series) == MovingMean(gain=1, reversal=0)


@pytest.mark.parametrize(
    "rates", [RATES, np.repeat([0, 2.5e-4, 1.8e-4], [100, 250, 250])], ids=["rising", "at_its_mean"]
)
def test_moving_rate_is_detected_under_noise_as_large_as_itself(rates):
    assert fit_moving_mean(ReturnSeries(rates + 1.5e-4 * NOISE, 252))


def test_rate_after_months_at_zero_has_its_whole_annual_size():
    log_returns = np.repeat([1e-4, 0, 1.6e-4], [300, 200, 60])
    state = fit_latest_state(ReturnSeries(log_returns, 252))
    assert state.estimate_drift().estimate == pytest.approx(252 * 1.6e-4)


def test_initial_volatility_does_not_enlarge_the_moves_of_the_rate():
    state = MovingMean(gain=1.0, reversal=0.0).filter_state(ReturnSeries(RATES, 252))
    steps = np.array([252])
    generator = state.build_path_generator(252, 1 / 252, initial_volatility=0.01)
    with ExecutionContext(1) as context:
        summary = summarize_paths(generator, 2000, steps, 0, context)
    quartiles = summary.compute_quantiles(steps, np.array([0.25, 0.75]))
    assert np.ptp(quartiles) == pytest.approx(1.35 * 0.01, rel=0.15)


def test_state_matches_a_plain_recursion():
    level = CASH.log_returns[:30].mean()
    error = variance = 0
    for log_return in CASH.log_returns:
        error = log_return - (level - 0.4 * error)
        level += 0.08 * error
        variance = 0.98 * variance + 0.02 * error**2
    state = MovingMean(gain=0.08, reversal=-0.4).filter_state(CASH)
    assert state.level == pytest.approx(level)
    assert state.last_error == pytest.approx(error)
    assert state.variance / variance == pytest.approx(1, rel=1e-4)


def test_unadjusted_dividend_is_not_expected_to_reverse():
    series = ReturnSeries(np.append(CASH.log_returns, -3e-3), 252)
    state = MovingMean(gain=0.02, reversal=-0.4).filter_state(series)
    assert 0 < state.next_mean < RATES[-1]


def test_predictions_in_percent_have_students_t_distribution():
    state = fit_moving_mean(CASH.take_first_bars(500)).filter_state(CASH.take_first_bars(599))
    mean = state.level + state.reversal * state.last_error
    expected = stats.t(6, loc=100 * mean, scale=100 * np.sqrt(state.variance * 4 / 6))
    series = ReturnSeries(100 * CASH.log_returns, 252, return_unit=0.01)
    predictions = predict_returns(series, [0.01, 0.99])
    assert predictions.quantiles[:, -1] == pytest.approx(expected.ppf([0.01, 0.99]))
    assert predictions.log_densities[-1] == pytest.approx(expected.logpdf(series.log_returns[-1]))


@pytest.mark.parametrize("step_count", [1, 10])
def test_paths_match_a_plain_simulation(step_count):
    path_count = 20_000
    state = MovingMean(gain=0.3, reversal=-0.4).filter_state(CASH)
    level = state.level
    error = state.last_error
    variance = state.variance
    totals = 0
    for shock in np.random.default_rng(1).standard_t(6, (step_count, path_count)):
        mean = level - 0.4 * error
        error = shock * np.sqrt(variance * 4 / 6)
        totals = totals + mean + error
        level = level + 0.3 * error
        variance = 0.98 * variance + 0.02 * error**2
    steps = np.array([step_count])
    with ExecutionContext(1) as context:
        generator = state.build_path_generator(step_count, 1 / 252)
        summary = summarize_paths(generator, path_count, steps, 0, context)
    levels = np.array([0.01, 0.5, 0.99])
    frequencies = (np.expm1(totals) < summary.compute_quantiles(steps, levels)).mean(axis=1)
    standard_errors = np.sqrt(2 * levels * (1 - levels) / path_count)
    assert np.abs((frequencies - levels) / standard_errors).max() < 4


def test_innovation_filter_matches_a_plain_recursion():
    state = MovingMean(gain=0.3, reversal=-0.4).filter_state(CASH)
    residuals = np.random.default_rng(2).standard_normal((20, SIMD_WIDTH), np.float32)
    level, error, variance = state.level, state.last_error, state.variance
    expected = []
    for shock in residuals.astype(float):
        mean = level - 0.4 * error
        error = shock * np.sqrt(variance)
        expected.append(mean + error)
        level = level + 0.3 * error
        variance = 0.98 * variance + 0.02 * error**2
    state.build_innovation_filter()(residuals)
    assert residuals + state.next_mean == pytest.approx(np.array(expected), abs=1e-9)


@pytest.mark.parametrize("steps_per_year", [52, 504])
def test_year_of_longer_or_shorter_steps_has_the_same_quartiles(steps_per_year):
    state = MovingMean(gain=0.08, reversal=0.0).filter_state(CASH)
    quartiles = []
    for step_count in (252, steps_per_year):
        steps = np.array([step_count])
        generator = state.build_path_generator(step_count, 1 / step_count)
        with ExecutionContext(1) as context:
            summary = summarize_paths(generator, 8000, steps, 0, context)
        quartiles.append(summary.compute_quantiles(steps, np.array([0.25, 0.75])).ravel())
    expected, actual = quartiles
    assert actual == pytest.approx(expected, abs=0.06 * np.ptp(expected))
