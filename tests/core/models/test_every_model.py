"""Contract tests for every model in the registry."""

import numpy as np
import pytest
from scipy import stats

from tests.support.calibration_helpers import (
    fit_model,
    get_warning_codes,
    predict_returns,
    simulate_model,
)
from volvane.core.analysis.residuals import diagnose_residuals
from volvane.core.models import MODELS

pytestmark = pytest.mark.parametrize("model_name", MODELS)


def test_predictions_are_calibrated_on_simulated_paths(model_name):
    [returns], _ = simulate_model(model_name, step_count=6000, seed=3)
    parameters = MODELS[model_name].example_parameters
    levels = [0.01, 0.5]
    predictions = predict_returns(model_name, returns, parameters, levels)
    log_densities, residuals, quantiles = predictions[:3]

    assert stats.kstest(residuals, "norm").pvalue > 0.001
    residual_tests = diagnose_residuals(residuals).tests
    assert residual_tests.ljung_box["10"].p_value > 0.001
    assert residual_tests.arch_lm.p_value > 0.001
    for level, level_quantiles in zip(levels, quantiles, strict=True):
        is_inconsistent = (returns < level_quantiles) != (residuals < stats.norm.ppf(level))
        assert np.mean(is_inconsistent) < 1e-3

    calibration = fit_model(model_name, "fixed", returns, parameters=parameters)
    tolerance = 1.5 if "log_likelihood_se" in calibration.diagnostics else 0.01
    assert log_densities.sum() == pytest.approx(calibration.log_likelihood, abs=tolerance)


def test_predictions_have_no_lookahead(model_name):
    [returns], _ = simulate_model(model_name, step_count=400)
    modified_returns = np.append(returns[:300], -3 * returns[300:])
    parameters = MODELS[model_name].example_parameters
    original, modified = (
        predict_returns(
            model_name, series, parameters, tail_probabilities=[0.01], training_bar_count=200
        )
        for series in (returns, modified_returns)
    )
    assert original.quantiles[0, :301] == pytest.approx(modified.quantiles[0, :301], rel=1e-5)
    assert original.log_densities[:300] == pytest.approx(modified.log_densities[:300], abs=1e-5)


def test_filtered_intervals_cover_the_simulated_state(model_name):
    model = MODELS[model_name]
    returns, states = simulate_model(model_name, step_count=3000, path_count=4, seed=1)
    column_prefix = f"filtered_{model.simulator.hidden_state_name}"
    is_covered = []
    for path_returns, true_states in zip(returns, states[:, 201:], strict=True):
        calibration = fit_model(
            model_name, "fixed", path_returns, parameters=model.example_parameters
        )
        lower = calibration.states[f"{column_prefix}_lower"][200:]
        upper = calibration.states[f"{column_prefix}_upper"][200:]
        is_covered.append((lower - 1e-6 <= true_states) & (true_states <= upper + 1e-6))
    assert np.mean(is_covered) > 0.88


@pytest.mark.parametrize("anomaly", ["crash", "stale"])
def test_fit_matches_or_beats_a_normal_fit_after_a_crash_or_stale_prices(model_name, anomaly):
    rng = np.random.default_rng(0)
    returns = rng.normal(0, 0.01, 300)
    if anomaly == "crash":
        returns[200] = np.log(0.75)
    else:
        returns[rng.random(300) < 0.4] = 0
    method_name = next(
        name for name, method in MODELS[model_name].methods.items() if method.maximizes_likelihood
    )
    calibration = fit_model(model_name, method_name, returns)

    traded_returns = returns[returns != 0]
    normal_fit = stats.norm(traded_returns.mean(), traded_returns.std())
    # Priors expect volatility to cluster, and so few returns cannot overrule them.
    tolerance = 8 if method_name == "posterior_mode" else 0.5
    assert calibration.log_likelihood > normal_fit.logpdf(traded_returns).sum() - tolerance
    has_stale_warning = "stale_prices" in get_warning_codes(calibration)
    assert has_stale_warning == (anomaly == "stale")
