from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.oracles.score_driven import compute_ensemble_log_densities
from tests.support.calibration_helpers import (
    fit_model,
    get_point_estimates,
    predict_returns,
    simulate_model,
)
from tests.support.reference_data import load_reference_bars, load_reference_returns
from volvane.core.errors import InputError
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationProblem, NoOptions
from volvane.core.models.predictions import PredictionOptions
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries

ENSEMBLE = MODELS["ensemble"]
CONTEXT = ExecutionContext(thread_count=1)
# Every term of a model of closes, with members that disagree.
CLOSE_PARAMETERS = ENSEMBLE.example_parameters | {
    "rho_fast": 0.1,
    "rho_slow": -0.02,
    "weekly": 0.02,
    "gjr_nu": 4,
    "tarch_lambda": 0.2,
    "tarch_omega": -4.4,
}
RANGE_PARAMETERS = CLOSE_PARAMETERS | {
    prefix + name: value
    for prefix in ("", "tarch_", "gjr_")
    for name, value in {"g_slow": 0.03, "g_fast": 0.1, "offset": -0.15}.items()
}


def fit_series(series, model_name="ensemble"):
    method = MODELS[model_name].methods["posterior_mode"]
    return method.fit(CalibrationProblem(series, NoOptions()), CONTEXT)


def predict_series(series, parameters, model_name="ensemble"):
    options = PredictionOptions(in_sample_count=len(series.log_returns))
    return MODELS[model_name].predict(series, parameters, options, CONTEXT)


def simulate_bars_with_ranges(parameters, bar_count, rng):
    """Simulate the score-driven model's range terms alone, with t errors and log-normal ranges."""
    slow = fast = 0.0
    returns = rng.standard_t(8, bar_count) * np.sqrt(6 / 8)
    surprises = rng.normal(0, 0.35, bar_count)
    ranges = np.exp(parameters["offset"] + surprises)
    for bar, surprise in enumerate(surprises):
        returns[bar] *= 0.01 * np.exp(slow + fast)
        ranges[bar] *= 0.01 * np.exp(slow + fast)
        slow = parameters["phi_slow"] * slow + parameters["g_slow"] * surprise
        fast = parameters["phi_fast"] * fast + parameters["g_fast"] * surprise
    return ReturnSeries(returns, 252, range_volatilities=ranges)


def test_log_densities_match_the_equations_in_plain_python():
    rng = np.random.default_rng(0)
    returns = 0.01 * rng.standard_t(4, 120)
    ranges = np.where(rng.random(120) < 0.2, np.nan, rng.lognormal(-4.7, 0.8, 120))
    parameters = RANGE_PARAMETERS | {"h0": -4.0}
    predictions = predict_series(ReturnSeries(returns, 252, range_volatilities=ranges), parameters)
    expected = compute_ensemble_log_densities(parameters, returns, ranges)
    assert predictions.log_densities == pytest.approx(expected, abs=1e-6)


def test_quantiles_integrate_the_predictive_density():
    [returns], _ = simulate_model("ensemble", 60, **CLOSE_PARAMETERS)
    levels = [1e-5, 0.01, 0.6, 0.99]
    quantiles = predict_returns("ensemble", returns, CLOSE_PARAMETERS, levels).quantiles[:, -1]

    def compute_density(last_return):
        trial_returns = np.append(returns[:-1], last_return)
        return np.exp(
            predict_returns("ensemble", trial_returns, CLOSE_PARAMETERS).log_densities[-1]
        )

    nodes, weights = np.polynomial.legendre.leggauss(40)
    half_widths = np.diff(quantiles) / 2
    probabilities = [
        half_width * weights @ [compute_density(lower + half_width * (1 + node)) for node in nodes]
        for lower, half_width in zip(quantiles, half_widths, strict=False)
    ]
    assert probabilities == pytest.approx(np.diff(levels), rel=1e-4)


def test_a_simulation_continues_from_the_state_before_any_bar():
    [returns], _ = simulate_model("ensemble", 101, **CLOSE_PARAMETERS)
    states = predict_returns("ensemble", returns, CLOSE_PARAMETERS).initial_states
    start = {name: values[100] for name, values in states.items()}
    [later_returns], [volatilities] = simulate_model(
        "ensemble", 30, seed=1, **CLOSE_PARAMETERS, **start
    )
    all_returns = np.append(returns[:100], later_returns)
    expected = predict_returns("ensemble", all_returns, CLOSE_PARAMETERS).volatilities[100:]
    assert volatilities[1:] == pytest.approx(expected * np.sqrt(252), rel=1e-9)


def test_the_final_state_of_a_fit_is_the_state_before_the_next_bar():
    [returns], _ = simulate_model("ensemble", 101, **CLOSE_PARAMETERS)
    derived = fit_model("ensemble", "fixed", returns[:100], parameters=CLOSE_PARAMETERS).derived
    final_state = ENSEMBLE.simulator.sample_final_state(derived, 1, None)
    states = predict_returns("ensemble", returns, CLOSE_PARAMETERS).initial_states
    assert {name: values[0] for name, values in final_state.items()} == pytest.approx(
        {name: values[100] for name, values in states.items()}
    )


def test_the_first_simulated_bar_has_the_predictive_quantiles():
    levels = np.array([0.01, 0.5, 0.95])
    quantiles = predict_returns("ensemble", np.ones(1), CLOSE_PARAMETERS, levels).quantiles
    returns, _ = simulate_model("ensemble", 1, path_count=100_000, **CLOSE_PARAMETERS)
    frequencies = (returns[:, 0] < quantiles).mean(axis=1)
    z_scores = (frequencies - levels) / np.sqrt(levels * (1 - levels) / 100_000)
    assert np.abs(z_scores).max() < 4


def test_v0_sets_the_variance_of_the_first_bar():
    _, volatilities = simulate_model("ensemble", 2, **RANGE_PARAMETERS, v0=0.6**2 / 252)
    assert volatilities[0, 1] == pytest.approx(0.6)


@pytest.mark.parametrize("model_name", ["score_driven", "ensemble"])
def test_intervals_cover_the_true_parameters(model_name):
    true_parameters = MODELS[model_name].example_parameters
    paths, _ = simulate_model(model_name, 3000, path_count=16)
    fits = [fit_model(model_name, "posterior_mode", returns).parameters for returns in paths]
    is_covered = [
        fit[name].lower <= value <= fit[name].upper
        for fit in fits
        for name, value in true_parameters.items()
    ]
    assert np.mean(is_covered) > 0.9


def test_the_range_terms_are_recovered_far_from_their_priors():
    true_values = {"phi_slow": 0.99, "phi_fast": 0.8, "g_slow": 0.1, "g_fast": 0.3, "offset": 0.2}
    series = simulate_bars_with_ranges(true_values, 20_000, np.random.default_rng(0))
    estimates = fit_series(series, "score_driven").parameters
    z_scores = [
        (estimates[name].estimate - value) / estimates[name].sd
        for name, value in true_values.items()
    ]
    assert np.abs(z_scores).max() < 3.5


def test_ranges_raise_the_likelihood_of_real_returns(shared):
    series = load_reference_bars("SPY")
    closes_only = replace(series, range_volatilities=None)
    assert fit_series(series).log_likelihood > fit_series(closes_only).log_likelihood + 15


def test_volatility_still_follows_returns_after_the_ranges_stop(shared):
    series = load_reference_bars("SPY")
    parameters = get_point_estimates(fit_series(series))
    returns = np.append(series.log_returns, 0.04 * (-1) ** np.arange(30))
    ranges = np.append(series.range_volatilities, np.full(30, np.nan))
    predictions = predict_series(ReturnSeries(returns, 252, range_volatilities=ranges), parameters)
    assert 0.025 < predictions.volatilities[-1] < 0.055


def test_bitcoin_is_forecast_to_be_calmer_at_weekends(shared):
    series = load_reference_bars("BTC_USD")
    volatilities = predict_series(series, get_point_estimates(fit_series(series))).volatilities
    mean_volatilities = volatilities[-700:].reshape(-1, 7).mean(axis=0)
    mean_magnitudes = np.abs(series.log_returns[-700:]).reshape(-1, 7).mean(axis=0)
    assert mean_volatilities.argmin() == mean_magnitudes.argmin()
    assert mean_volatilities.min() < 0.7 * mean_volatilities.max()


def test_a_crash_in_the_first_bars_does_not_set_the_long_run_volatility(shared):
    returns = load_reference_returns("sp500", start="2020-03-12")
    parameters = get_point_estimates(fit_model("ensemble", "posterior_mode", returns))
    paths, _ = simulate_model("ensemble", 500, path_count=256, **parameters)
    assert paths.std() == pytest.approx(returns.std(), rel=0.25)


@given(exponent=st.floats(-1, 2), seed=st.integers(0, 5))
def test_the_fit_is_equivariant_to_the_return_unit(exponent, seed):
    [returns], _ = simulate_model("ensemble", 400, seed=seed)
    unscaled = fit_model("ensemble", "posterior_mode", returns)
    scaled = fit_series(ReturnSeries(returns * 10**exponent, 252))
    expected = unscaled.log_likelihood - 400 * exponent * np.log(10)
    assert scaled.log_likelihood == pytest.approx(expected, abs=0.05)


@given(seed=st.integers(0, 1000), bar_count=st.integers(30, 300), tail=st.floats(0.7, 5))
def test_any_fit_and_its_draws_are_valid_parameters(seed, bar_count, tail):
    rng = np.random.default_rng(seed)
    returns = np.clip(1e-3 * stats.t.rvs(tail, size=bar_count, random_state=rng), -2, 2)
    calibration = fit_series(ReturnSeries(returns, 252))
    state = ENSEMBLE.simulator.sample_final_state(calibration.derived, 1, None)
    start = {name: float(values[0]) for name, values in state.items()}
    for parameters in (get_point_estimates(calibration), *calibration.sample_parameters(2, rng)):
        ENSEMBLE.simulator.parameter_schema.model_validate(parameters | start)
    assert np.isfinite(calibration.log_likelihood)


def test_fixed_rejects_an_omega_on_another_scale():
    [returns], _ = simulate_model("ensemble", 100)
    with pytest.raises(InputError, match="gjr_omega is -25"):
        fit_model("ensemble", "fixed", returns, parameters=CLOSE_PARAMETERS | {"gjr_omega": -25})
