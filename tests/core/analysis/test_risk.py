import tracemalloc

import numpy as np
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats import diagnostic, stattools
from statsmodels.tsa.stattools import acf

from volvane.core.analysis.forecast import Forecast
from volvane.core.analysis.holdout import FittedWindow, predict_windows
from volvane.core.analysis.path_summary import summarize_paths
from volvane.core.analysis.residuals import diagnose_residuals
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationProblem, NoOptions
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.random import derive_key
from volvane.core.series import ReturnSeries
from volvane.core.simulation.simulator import SimulationWorkspace, TimeGrid

GARCH_PARAMETERS = MODELS["garch"].example_parameters | {"v0": 4e-4}


def run_forecast(model_name, parameters, horizons, thread_count=2, path_count=100_001):
    """Return the summaries at `horizons` and the term structure of a seeded forecast."""
    time_grid = TimeGrid(step_count=horizons[-1], dt=1 / 252, scheme="exact")
    forecast = Forecast(
        path_generator=MODELS[model_name].simulator.build_path_generator(parameters, time_grid),
        path_count=path_count,
        horizons=horizons,
        levels=(0.95, 0.99),
        dt=time_grid.dt,
        seed=0,
    )
    with ExecutionContext(thread_count) as context:
        output = forecast.compute_output(context)
    return output.horizons, output.tables["term_structure"]


def test_residual_diagnostics_match_statsmodels():
    residuals = np.random.default_rng(0).standard_t(6, 700)
    tests, tables = diagnose_residuals(residuals)

    expected_statistic, expected_p_value, *_ = stattools.jarque_bera(residuals)
    assert tests.jarque_bera.statistic == pytest.approx(expected_statistic)
    assert tests.jarque_bera.p_value == pytest.approx(expected_p_value)
    for tests_by_lag, values in (
        (tests.ljung_box, residuals),
        (tests.ljung_box_squares, residuals**2),
    ):
        expected_p_values = diagnostic.acorr_ljungbox(values, [10, 15, 20])["lb_pvalue"].values
        assert [test.p_value for test in tests_by_lag.values()] == pytest.approx(expected_p_values)
    lagged_squares = (residuals[lag : lag - 12] ** 2 for lag in range(12))
    regression = OLS(residuals[12:] ** 2, np.column_stack([np.ones(688), *lagged_squares])).fit()
    assert tests.arch_lm.statistic == pytest.approx(688 * regression.rsquared)
    assert tables["acf"]["squares"] == pytest.approx(acf(residuals**2, nlags=40)[1:])
    assert tables["qq"]["residual"][0] == residuals.min()
    assert tables["qq"]["residual"][-1] == residuals.max()


def test_lognormal_forecast_matches_the_closed_forms():
    parameters = {"sigma": 0.3, "mu_bar": 0.1, "sigma_mu": 0}
    horizons, _ = run_forecast("latent_drift", parameters, horizons=(1, 10, 300))
    for horizon in horizons:
        drift = 0.1 * horizon.years
        sd = 0.3 * np.sqrt(horizon.years)
        assert horizon.volatility.estimate == pytest.approx(0.3, abs=4 * horizon.volatility.sd)
        for risk in horizon.risk:
            z = stats.norm.ppf(1 - risk.level)
            value_at_risk = 1 - np.exp(drift - sd**2 / 2 + sd * z)
            shortfall = 1 - np.exp(drift) * stats.norm.cdf(z - sd) / (1 - risk.level)
            short_value_at_risk = np.expm1(drift - sd**2 / 2 - sd * z)
            short_shortfall = np.exp(drift) * stats.norm.cdf(z + sd) / (1 - risk.level) - 1
            for actual, expected in (
                (risk.short_value_at_risk, short_value_at_risk),
                (risk.short_expected_shortfall, short_shortfall),
                (risk.value_at_risk, value_at_risk),
                (risk.expected_shortfall, shortfall),
            ):
                assert actual.estimate == pytest.approx(expected, abs=4 * actual.sd)
                assert actual.sd < 0.01 * expected


def test_garch_term_structure_decays_at_the_persistence_rate():
    _, term_structure = run_forecast("garch", GARCH_PARAMETERS, horizons=(5, 100))
    forward_variance = 252 * (1e-4 + 3e-4 * 0.98 ** np.arange(100))
    for name, expected_variance in (
        ("forward_volatility", forward_variance),
        ("volatility", forward_variance.cumsum() / np.arange(1, 101)),
    ):
        errors = np.abs(term_structure[name] - np.sqrt(expected_variance))
        assert np.max(errors / term_structure[f"{name}_se"]) < 4.5


def test_forecast_is_independent_of_thread_count():
    expected, _ = run_forecast("garch", GARCH_PARAMETERS, horizons=(5, 100), thread_count=2)
    actual, _ = run_forecast("garch", GARCH_PARAMETERS, horizons=(5, 100), thread_count=3)
    assert actual == expected


def test_forecast_memory_does_not_grow_with_the_paths():
    def measure_peak_bytes(path_count):
        tracemalloc.start()
        run_forecast("garch", GARCH_PARAMETERS, tuple(range(1, 21)), 1, path_count)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(1_000_000) < 1.1 * measure_peak_bytes(100_000)


def test_histogram_resolves_rare_jumps_beside_a_tiny_diffusion():
    diffusion = {"mu": 0.05, "kappa": 1, "theta": 1e-8, "sigma": 0, "rho": 0}
    parameters = diffusion | {"jump_intensity": 2, "jump_mean": -0.1, "jump_sd": 0.05}
    time_grid = TimeGrid(step_count=3, dt=1 / 252, scheme="qe")
    generator = MODELS["bates"].simulator.build_path_generator(parameters, time_grid)
    workspace = SimulationWorkspace(derive_key(0), group_count=4000, step_count=3, initial_price=1)
    returns = workspace.generate_batch(generator, first_group=0).prices[:, -1].ravel() - 1
    steps = np.array([3])
    with ExecutionContext() as context:
        summary = summarize_paths(generator, len(returns), steps, seed=0, context=context)
    probabilities = np.array([0.002, 0.01, 0.1, 0.5, 0.99])
    quantiles = summary.compute_quantiles(steps, probabilities)[:, 0]
    assert quantiles == pytest.approx(np.quantile(returns, probabilities), rel=0.003)


@pytest.mark.parametrize("nu", [3.5, 30])
def test_one_bar_forecasts_match_the_integrals_of_student_t(nu):
    parameters = {"mu": 0.001, "omega": 1e-4, "alpha_1": 0.0, "beta_1": 0.0, "nu": nu}
    series = ReturnSeries(np.random.default_rng(0).normal(0, 0.01, 100), periods_per_year=252)
    windows = [FittedWindow(parameters, bars=range(90, 100))]
    with ExecutionContext() as context:
        risk = predict_windows(
            MODELS["garch"], CalibrationProblem(series, NoOptions()), windows, (0.975,), context
        ).risk
    distribution = stats.t(nu, loc=0.001, scale=0.01 * np.sqrt(1 - 2 / nu))
    lower, upper = distribution.ppf([0.025, 0.975])
    long_shortfall = -distribution.expect(np.expm1, lb=-1, ub=lower, conditional=True)
    short_shortfall = distribution.expect(np.expm1, lb=upper, ub=1, conditional=True)
    assert risk.long.value_at_risk == pytest.approx(-np.expm1(lower), rel=1e-4)
    assert risk.short.value_at_risk == pytest.approx(np.expm1(upper), rel=1e-4)
    assert risk.long.expected_shortfall == pytest.approx(long_shortfall, rel=0.003)
    assert risk.short.expected_shortfall == pytest.approx(short_shortfall, rel=0.003)
