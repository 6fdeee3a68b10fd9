"""Forecasts and comparisons of inline series, run in this process."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from tests.support.calibration_helpers import fit_model, get_point_estimates, predict_returns
from tests.support.in_process_jobs import JobRunner
from tests.support.samples import HESTON, simulate_index_returns
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.stored_results import parse_job_result
from volvane.core.errors import InputError
from volvane.core.estimates import Estimate
from volvane.core.models import MODELS
from volvane.core.numerics.execution_context import ExecutionContext

LOG_RETURNS = simulate_index_returns(800)
SERIES = {"log_returns": LOG_RETURNS.tolist()}
REQUEST = {"series": SERIES, "horizon": 5, "paths": 10_000, "value": 2e6}


def prepare_submission(kind, request):
    job_type = JOB_TYPES[kind]
    return job_type.prepare_submission(None, job_type.request_schema.model_validate(request))


def run_job(kind, request, thread_count=2):
    job_type = JOB_TYPES[kind]
    inputs = job_type.load_inputs(None, prepare_submission(kind, request).request)
    with ExecutionContext(thread_count) as context:
        return job_type.run(inputs, context)


@pytest.fixture(scope="module")
def output():
    return run_job("forecast", REQUEST)


def test_series_alone_runs_the_ensemble_with_rolling_refits(output):
    backtest = output.result.backtest
    assert output.result.model == "ensemble"
    assert backtest.refit_bars == 21
    assert backtest.fits == 10
    assert len(output.tables["backtest"]) == backtest.observations == 200
    assert len(output.tables["horizon_backtest"]) == backtest.longest_horizon.observations == 40


def test_stored_request_gives_the_same_output_on_one_thread(output):
    stored_request = prepare_submission("forecast", REQUEST).request.model_dump(mode="json")
    repeated_output = run_job("forecast", stored_request, thread_count=1)
    assert stored_request["refit_bars"] == 21
    assert repeated_output.result == output.result
    assert all(repeated_output.tables[name].equals(table) for name, table in output.tables.items())


def test_money_is_the_value_times_each_loss(output):
    risk = output.result.horizons[-1].risk[-1]
    for measure, amount in risk.money:
        expected = {name: 2e6 * number for name, number in getattr(risk, measure)}
        assert dict(amount) == pytest.approx(expected)


def test_report_leads_with_the_value_at_risk(output):
    amount = output.result.horizons[-1].risk[-1].money.value_at_risk.estimate
    headline = JOB_TYPES["forecast"].build_report(output.result).headline
    assert headline.startswith("Over the next 5 days, a long position has a 1% chance")
    assert f"{amount:,.0f}" in headline


def test_horizon_backtest_compounds_the_returns_up_to_each_row(output):
    table = output.tables["horizon_backtest"]
    assert table["bar"].to_list() == list(range(605, 801, 5))
    assert table["return"].to_numpy() == pytest.approx(
        np.expm1(LOG_RETURNS[600:].reshape(40, 5).sum(axis=1))
    )


def test_backtest_table_can_be_recomputed(output):
    job_type = JOB_TYPES["forecast"]
    inputs = job_type.load_inputs(None, prepare_submission("forecast", REQUEST).request)
    with ExecutionContext() as context:
        tables = job_type.recompute_tables(inputs, output.result, output.tables.get, context)
    assert tables.keys() == output.recomputable_tables == {"backtest"}
    assert tables["backtest"].equals(output.tables["backtest"])


@pytest.mark.parametrize(
    "fields",
    [{}, {"model": "garch"}, {"model": "heston", "method": "mle"}, {"model": "latent_drift"}],
    ids=lambda fields: fields.get("model", "ensemble"),
)
def test_no_forecast_changes_when_later_prices_do(fields):
    modified_returns = np.append(LOG_RETURNS[:700], -3 * LOG_RETURNS[700:])
    original, modified = (
        run_job("forecast", REQUEST | fields | {"series": {"log_returns": returns.tolist()}}).tables
        for returns in (LOG_RETURNS, modified_returns)
    )
    # The first modified return is in the last of these rows, so its forecast must be equal too.
    for name, row_count in (("backtest", 101), ("horizon_backtest", 21)):
        expected = original[name].drop("return").to_numpy()
        actual = modified[name].drop("return").to_numpy()
        # Heston's filter reads later returns to select the negligible nodes that it skips.
        assert actual[:row_count] == pytest.approx(expected[:row_count], rel=1e-6)
        assert actual[row_count:] != pytest.approx(expected[row_count:], rel=1e-6)


def test_each_refit_matches_a_separate_fit_to_the_earlier_bars():
    request = {"series": SERIES, "models": ["garch"], "refit_bars": 80}
    log_densities = run_job("comparison", request).tables["held_out"]["garch"].to_numpy()
    for start in (600, 680, 760):
        parameters = get_point_estimates(fit_model("garch", "mle", LOG_RETURNS[:start]))
        expected = predict_returns("garch", LOG_RETURNS, parameters).log_densities[start:][:80]
        assert log_densities[start - 600 :][:80] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("models", "expected_refit_bars"), [(["garch", "ensemble"], 21), (["garch", "heston"], 0)]
)
def test_comparison_refits_by_default_only_if_every_model_is_fast(models, expected_refit_bars):
    submission = prepare_submission("comparison", {"series": SERIES, "models": models})
    assert submission.request.refit_bars == expected_refit_bars


def test_interval_of_a_fit_without_covariance_has_the_error_of_its_volatility():
    log_returns = np.random.default_rng(0).normal(0, 0.01, 500)
    request = REQUEST | {"series": {"log_returns": log_returns.tolist()}, "model": "latent_drift"}
    volatility = run_job("forecast", request | {"paths": 100_000}).result.horizons[0].volatility
    assert volatility.sd == pytest.approx(volatility.estimate / np.sqrt(2 * 500), rel=0.39)


def test_interval_has_the_sampling_error_of_a_constant_volatility():
    log_returns = np.random.default_rng(0).normal(0, 0.01, 500)
    log_returns[-1] = -0.01  # at this size, the next variance does not depend on the fitted alpha
    request = {
        "series": {"log_returns": log_returns.tolist()},
        "model": "garch",
        "options": {"q": 0},
        "horizon": [1],
        "levels": [0.99],
    }
    result = run_job("forecast", request).result
    # The quantile is mean - z sd, whose two estimates are independent.
    expected_sd = 0.01 * np.sqrt((1 + stats.norm.ppf(0.99) ** 2 / 2) / 500)
    assert result.interval_sources == ["monte_carlo", "parameters"]
    assert result.horizons[0].risk[0].value_at_risk.sd == pytest.approx(expected_sd, rel=0.39)


def test_stressed_volatility_starts_the_paths_and_decays(output):
    result = run_job("forecast", REQUEST | {"initial_volatility": 0.8}).result
    first, last = (horizon.volatility for horizon in result.horizons)
    assert first.estimate == pytest.approx(0.8, abs=4 * first.sd)
    assert output.result.horizons[-1].volatility.upper < last.estimate < first.upper
    assert result.backtest == output.result.backtest


def test_estimate_just_past_its_bound_is_usable():
    model = MODELS["heston"]
    values = HESTON | {"sigma": 100.00000000000006}
    estimates = {name: Estimate(estimate=value) for name, value in values.items()}
    assert model.validate_point_estimates(estimates, model.parameter_schema)["sigma"] == 100


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"series": None}, "Give a series, a calibration"),
        ({"calibration": "abc"}, "not both"),
        ({"series": None, "parameters": HESTON, "method": "mle"}, "go with series"),
        ({"method": "if2"}, "The methods of ensemble"),
        ({"model": "garch", "options": {"p": 0}}, "options.p"),
        ({"periods_per_year": 12}, "goes inside it"),
        ({"scheme": "qe"}, "The schemes of ensemble"),
        ({"model": "latent_drift", "initial_volatility": 0.5}, "volatility is constant"),
        ({"series": {"log_returns": [0.01, -0.01]}}, "has 2 returns"),
    ],
)
def test_invalid_request_is_rejected_with_its_cause(fields, expected_message):
    with pytest.raises((ValidationError, InputError), match=expected_message):
        prepare_submission("forecast", REQUEST | fields)


# A rate that rises from 0.5% to 5% a year, with little noise.
CASH_RETURNS = np.linspace(2e-5, 2e-4, 800) + np.random.default_rng(0).normal(0, 2e-5, 800)
CASH_REQUEST = REQUEST | {"series": {"log_returns": CASH_RETURNS.tolist()}, "refit_bars": 100}


@pytest.fixture(scope="module")
def cash_output():
    return run_job("forecast", CASH_REQUEST)


def test_ordinary_series_has_no_moving_mean(output):
    assert not output.result.moving_mean
    assert output.result.moving_mean_bars == 0


def test_money_market_series_is_forecast_from_its_latest_rate(cash_output):
    result = cash_output.result
    risk = result.horizons[-1].risk[-1]
    assert result.moving_mean
    assert result.drift.lower < 252 * 2e-4 < result.drift.upper
    assert 8e-4 < -risk.value_at_risk.estimate < 1e-3 < risk.short_value_at_risk.estimate < 1.2e-3
    assert "moving mean" in JOB_TYPES["forecast"].build_report(result).assumptions[0]


def test_repeated_closes_of_earlier_years_do_not_lower_the_annual_rate(cash_output):
    log_returns = np.append(np.tile([0, 0, 0, 1e-5], 100), CASH_RETURNS)
    fields = {"series": {"log_returns": log_returns.tolist()}, "holdout": 0, "horizon": 1}
    drift = run_job("forecast", CASH_REQUEST | fields).result.drift
    assert drift.estimate == pytest.approx(cash_output.result.drift.estimate, rel=0.05)


def test_money_market_series_passes_its_backtests(cash_output):
    backtest = cash_output.result.backtest
    longest = backtest.longest_horizon
    coverages = [*backtest.levels, *backtest.short_levels, *longest.levels, *longest.short_levels]
    assert cash_output.result.moving_mean_bars == 200
    assert [coverage for coverage in coverages if backtest.is_rejected(coverage)] == []


def test_money_market_backtests_repeat_the_forecast_from_the_earlier_bars(cash_output):
    fields = {"series": {"log_returns": CASH_RETURNS[:700].tolist()}, "holdout": 0, "horizon": [5]}
    risk = run_job("forecast", CASH_REQUEST | fields).result.horizons[-1].risk[0]
    backtested_loss = cash_output.tables["horizon_backtest"]["value_at_risk_0.95"][20]
    assert backtested_loss == pytest.approx(
        risk.value_at_risk.estimate, abs=6 * risk.value_at_risk.sd
    )


def test_no_money_market_forecast_changes_when_later_prices_do(cash_output):
    series = {"log_returns": np.append(CASH_RETURNS[:700], LOG_RETURNS[700:]).tolist()}
    tables = run_job("forecast", CASH_REQUEST | {"series": series}).tables
    for name, row_count in (("backtest", 101), ("horizon_backtest", 21)):
        expected = cash_output.tables[name].drop("return").to_numpy()[:row_count]
        assert tables[name].drop("return").to_numpy()[:row_count] == pytest.approx(expected)


@pytest.mark.parametrize("drift", ["realised", "fitted"])
def test_recomputed_table_has_a_moving_mean_only_if_the_stored_result_does(drift):
    stored_output = run_job("forecast", CASH_REQUEST | {"drift": drift, "horizon": 1})
    job_type = JOB_TYPES["forecast"]
    inputs = job_type.load_inputs(None, prepare_submission("forecast", CASH_REQUEST).request)
    with ExecutionContext() as context:
        tables = job_type.recompute_tables(inputs, stored_output.result, None, context)
    assert stored_output.result.moving_mean == (drift == "realised")
    assert tables["backtest"].equals(stored_output.tables["backtest"])


def test_money_market_calibration_is_forecast_only_in_its_own_bars(tmp_path, cash_output):
    runner = JobRunner(tmp_path)
    calibration = runner.run("calibration", series=CASH_REQUEST["series"], model="latent_drift")
    request = {"calibration": calibration["id"], "horizon": 1, "paths": 2000, "holdout": 0}
    result = parse_job_result(runner.run("forecast", **request))
    with pytest.raises(InputError, match="Omit periods_per_year"):
        runner.run("forecast", **request, periods_per_year=52)
    runner.database.engine.dispose()
    assert result.drift == cash_output.result.drift
