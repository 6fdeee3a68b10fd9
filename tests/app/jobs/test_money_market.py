"""Risk reports, simulations and maps of a series whose return is mostly an interest rate."""

import numpy as np
import pytest

from tests.support.in_process_jobs import JobRunner
from volvane.app.jobs.risk_report.job_type import RISK_REPORT
from volvane.app.jobs.stored_results import build_job_report, parse_job_result
from volvane.core.numerics.execution_context import ExecutionContext

BAR_COUNT = 800
LATEST_RATE = 2e-4  # a bar, and nearly twice the mean
NOISE, SHARE_NOISE = np.random.default_rng(0).standard_normal((2, BAR_COUNT))
BILL_RETURNS = np.linspace(2e-5, LATEST_RATE, BAR_COUNT) + 2e-5 * NOISE
COST_AXIS = {"parameter": "cost_bps", "values": [0, 10]}


def hold(label, log_returns, weight):
    closes = np.exp(np.append(0, log_returns.cumsum()))
    return {"label": label, "series": {"closes": closes.tolist()}, "weight": weight}


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    runner = JobRunner(tmp_path_factory.mktemp("jobs"))
    yield runner
    runner.database.engine.dispose()


def run_report(runner, *holdings, holdout=0.5):
    fields = {"paths": 4000, "horizon": [1, 5], "levels": [0.95], "holdout": holdout}
    return runner.run("risk-report", holdings=holdings, **fields)


@pytest.fixture(scope="module")
def report(runner):
    return run_report(runner, hold("BILLS", BILL_RETURNS, 1))


@pytest.fixture(scope="module")
def calibration(runner):
    return runner.run("calibration", series={"log_returns": BILL_RETURNS.tolist()}, model="garch")


def test_report_starts_from_the_latest_rate(report):
    result = parse_job_result(report)
    for horizon in result.horizons:
        expected_gain = LATEST_RATE * horizon.horizon - 1.645 * 2e-5 * horizon.horizon**0.5
        assert -horizon.risk[0].value_at_risk.estimate == pytest.approx(expected_gain, rel=0.08)
    assert result.assets[0].model == "moving_mean"
    text = build_job_report(report)
    assert "chance of gaining less than 0.09%" in text.headline
    assert "Money-market assets follow" in text.assumptions[1]


def test_report_passes_its_backtest(report):
    backtest = parse_job_result(report).backtest
    assert not any(map(backtest.is_rejected, [*backtest.levels, *backtest.short_levels]))


def test_no_backtested_loss_changes_when_later_prices_do(runner, report):
    log_returns = np.append(BILL_RETURNS[:600], 0.01 * SHARE_NOISE[600:])
    changed_report = run_report(runner, hold("BILLS", log_returns, 1))
    actual, expected = (
        runner.load_table(job, "backtest").drop("return")[:201] for job in (changed_report, report)
    )
    assert actual.equals(expected)


def test_suspended_share_keeps_its_risk(runner):
    log_returns = np.append(1e-3 + 0.01 * SHARE_NOISE[:500], np.zeros(300))
    holding = hold("SUSPENDED", log_returns, 1)
    holding["series"]["clean"] = False
    result = parse_job_result(run_report(runner, holding, holdout=0))
    assert not result.moving_mean
    assert result.assets[0].volatility > 0.03


@pytest.mark.parametrize("has_moving_mean", [True, False])
def test_recomputed_backtest_has_a_moving_mean_only_if_the_stored_result_does(
    runner, report, has_moving_mean
):
    request = RISK_REPORT.request_schema.model_validate(report["request"])
    inputs = RISK_REPORT.load_inputs(runner.database, request)
    result = parse_job_result(report).model_copy(update={"moving_mean": has_moving_mean})
    tables = RISK_REPORT.recompute_tables(inputs, result, None, ExecutionContext(1))
    assert tables["backtest"].equals(runner.load_table(report, "backtest")) == has_moving_mean


def test_simulation_of_a_report_earns_the_latest_rate(runner):
    holdings = (hold("BILLS", BILL_RETURNS, 0.5), hold("SHARE", 0.01 * SHARE_NOISE, 0.5))
    job_id = run_report(runner, *holdings, holdout=0)["id"]
    job = runner.run("simulation", risk_report=job_id, paths=500, steps=20)
    bills, share = parse_job_result(job).assets
    assert (bills.moving_mean, share.moving_mean) == (True, False)
    gain = bills.terminal.quantiles["0.5"] / bills.initial_price - 1
    assert gain == pytest.approx(20 * LATEST_RATE, rel=0.05)


@pytest.mark.parametrize(
    ("fields", "expected_rate"),
    [({}, LATEST_RATE), ({"drift": "fitted"}, None)],
    ids=["default", "fitted"],
)
def test_simulation_earns_the_latest_rate_unless_the_fitted_one_is_requested(
    runner, calibration, fields, expected_rate
):
    job = runner.run("simulation", calibration=calibration["id"], paths=500, steps=20, **fields)
    result = parse_job_result(job)
    fitted_rate = calibration["result"]["parameters"]["mu"]["estimate"]
    gain = result.terminal.quantiles["0.5"] / result.initial_price - 1
    assert gain == pytest.approx(20 * (expected_rate or fitted_rate), rel=0.05)
    assert result.moving_mean == bool(expected_rate)


@pytest.mark.parametrize("axis", [COST_AXIS, {"parameter": "alpha_1", "values": [0.01, 0.02]}])
def test_map_earns_the_latest_rate(runner, calibration, axis):
    job = runner.run("aspi-map", calibration=calibration["id"], x=axis, y=None, paths=200, steps=60)
    growth = parse_job_result(job).growth.fully_invested
    assert np.ravel(growth) == pytest.approx(252 * LATEST_RATE, rel=0.07)


def test_map_marks_the_latest_rate(runner, calibration):
    axis = {"parameter": "mu", "values": [0, 4e-4]}
    job = runner.run("aspi-map", calibration=calibration["id"], x=axis, y=None, paths=16, steps=60)
    (mark,) = parse_job_result(job).marks
    assert mark.x.estimate == pytest.approx(LATEST_RATE, rel=0.05)
