"""Risk reports, run in this process."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from tests.support.in_process_jobs import JobRunner
from tests.support.joint_returns import apply_gjr, build_equal_correlations
from volvane.app.db import jobs
from volvane.app.jobs.outputs import run_to_completion
from volvane.app.jobs.risk_report.job_type import RISK_REPORT
from volvane.app.jobs.stored_results import build_job_report, parse_job_result
from volvane.core.errors import InputError
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import merge_partial_results

BAR_COUNT = 700
DATES = np.busday_offset("2019-01-01", np.arange(BAR_COUNT + 1))
QUICK = {"paths": 4000, "holdout": 0, "horizon": [1, 5], "levels": [0.99]}


def simulate_closes(bar_count, asset_count, seed):
    rng = np.random.default_rng(seed)
    correlations = build_equal_correlations(asset_count, 0.5)
    residuals = rng.multivariate_normal(np.zeros(asset_count), correlations, bar_count)
    log_returns, _ = apply_gjr(residuals, np.full(asset_count, 1e-4))
    return 100 * np.exp(np.vstack([np.zeros(asset_count), log_returns]).cumsum(axis=0)).T


A, B, C = simulate_closes(BAR_COUNT, 3, seed=0)


def to_series(closes, dates=DATES, rows=slice(None)):
    return {"closes": closes[rows].tolist(), "dates": dates[rows].tolist()}


def hold(label, closes, weight, **series_fields):
    return {"label": label, "series": to_series(closes, **series_fields), "weight": weight}


HOLDINGS = [hold("A", A, 0.5), hold("B", B, 0.4), hold("C", C, -0.2, rows=slice(400, None))]


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    runner = JobRunner(tmp_path_factory.mktemp("jobs"))
    yield runner
    runner.database.engine.dispose()


@pytest.fixture(scope="module")
def run_report(runner):
    def run(holdings, **fields):
        job = runner.run("risk-report", **(QUICK | {"holdings": holdings} | fields))
        assert job["error"] is None
        return job

    return run


@pytest.fixture(scope="module")
def report(run_report):
    trades = [{"weights": {"A": 0.1}}, {"method": "minimum_variance"}, {"method": "equal_risk"}]
    scenarios = [
        "covid_2020",
        {"start": "2021-01-04", "end": "2021-03-01"},
        {"shocks": {"A": -0.2}},
    ]
    return run_report(HOLDINGS, value=1e6, trades=trades, scenarios=scenarios, holdout=0.3)


def get_risk(job):
    return job["result"]["horizons"][-1]["risk"][-1]


def get_shortfall(job):
    return get_risk(job)["expected_shortfall"]["estimate"]


def load_panel(runner, holdings):
    request = RISK_REPORT.request_schema(holdings=holdings)
    return RISK_REPORT.load_inputs(runner.database, request).panel


def load_covariance(runner, job):
    volatilities = [asset["volatility"] for asset in job["result"]["assets"]]
    return runner.load_table(job, "correlations")[:, 1:].to_numpy() * np.outer(*[volatilities] * 2)


def test_contributions_add_up_and_losses_are_also_in_money(report):
    for risk in (risk for horizon in report["result"]["horizons"] for risk in horizon["risk"]):
        assert [row["label"] for row in risk["contributions"]] == ["A", "B", "C"]
        for measure in ("value_at_risk", "expected_shortfall"):
            total = risk[measure]["estimate"]
            assert sum(row[measure] for row in risk["contributions"]) == pytest.approx(total)
            assert risk[measure]["lower"] < total < risk[measure]["upper"]
            assert risk["money"][measure]["estimate"] == pytest.approx(1e6 * total)
            assert risk["contributions"][2][measure] < 0


def test_report_leads_with_the_value_at_risk(report):
    amount = get_risk(report)["money"]["value_at_risk"]["estimate"]

    text = build_job_report(report)

    assert text.headline.startswith("Over the next 5 days, the portfolio has a 1% chance")
    assert f"{amount:,.0f}" in text.headline
    assert "The largest source is" in text.reason


def test_stored_request_gives_the_same_result_on_any_threads_and_shards(runner, report):
    request = RISK_REPORT.request_schema.model_validate(report["request"])
    with ExecutionContext(thread_count=3) as context:
        computation = RISK_REPORT.run(RISK_REPORT.load_inputs(runner.database, request), context)
        shards = [
            computation.compute_chunks(chunks, lambda: None) for chunks in (range(1), range(1, 3))
        ]
        outputs = [computation.build_output(merge_partial_results(shards))]
        context.reset()
        outputs.append(run_to_completion(computation, context))

    assert context.progress == pytest.approx(1)
    for output in outputs:
        assert output.add_table_row_counts().model_dump(mode="json") == report["result"]


def test_single_asset_agrees_with_its_forecast(runner, run_report):
    [closes] = simulate_closes(2500, 1, seed=1)
    series = {"closes": closes.tolist()}
    fields = {"horizon": [1, 21], "levels": [0.95, 0.99], "paths": 20_000, "holdout": 0}

    portfolio = run_report([{"series": series, "weight": 1}], **fields)["result"]
    forecast = runner.run("forecast", series=series, **fields)["result"]

    for horizon, expected in zip(portfolio["horizons"], forecast["horizons"], strict=True):
        pairs = [(horizon["volatility"], expected["volatility"])] + [
            (risk[measure], expected_risk[measure])
            for risk, expected_risk in zip(horizon["risk"], expected["risk"], strict=True)
            for measure in ("value_at_risk", "expected_shortfall")
        ]
        for figure, expected_figure in pairs:
            assert figure["sd"] < 0.06 * figure["estimate"]
            assert figure["estimate"] == pytest.approx(
                expected_figure["estimate"], abs=2 * figure["sd"]
            )


@pytest.mark.parametrize(
    "short_leg",
    [
        hold("Copy", A, -1),
        hold("Scaled", 0.37 * A, -1),
        hold("Younger", A, -1, rows=slice(300, None)),
    ],
    ids=["copy", "scaled", "younger"],
)
def test_perfect_hedge_has_no_risk(runner, run_report, short_leg):
    job = run_report([hold("A", A, 1), short_leg], holdout=0.1)

    for horizon in job["result"]["horizons"]:
        [risk] = horizon["risk"]
        assert horizon["volatility"]["upper"] == 0
        assert risk["value_at_risk"]["upper"] == risk["expected_shortfall"]["upper"] == 0
    assert job["result"]["backtest"] is None
    assert job["warnings"] == []
    assert "no risk" in build_job_report(job).headline


def test_splitting_a_holding_or_adding_cash_changes_nothing(run_report, report):
    holdings = [
        hold("A", A, 0.3),
        *HOLDINGS[1:],
        hold("A again", A, 0.2),
        {"cash": True, "weight": 0.3},
    ]

    job = run_report(holdings)

    assert get_shortfall(job) == pytest.approx(get_shortfall(report), rel=1e-5)
    first, _, _, second, cash = (
        row["expected_shortfall"] for row in get_risk(job)["contributions"]
    )
    assert first == pytest.approx(1.5 * second)
    assert cash == 0


def test_foreign_holding_has_the_risk_of_its_converted_prices(run_report):
    rate = to_series(B)
    foreign = hold("A", A, 1) | {"exchange_rate": rate}
    inverse = hold("A", A, 1) | {"exchange_rate": to_series(1 / B), "invert_exchange_rate": True}
    period = {"start": "2021-01-04", "end": "2021-03-01"}

    direct, inverted, converted = (
        run_report([holding], scenarios=[period])
        for holding in (foreign, inverse, hold("A", A * B, 1))
    )

    for job in (direct, inverted):
        assert get_shortfall(job) == pytest.approx(get_shortfall(converted), rel=0.2)
        loss, expected = (
            row["result"]["scenarios"][0]["loss"]["estimate"] for row in (job, converted)
        )
        assert loss == pytest.approx(expected)


def test_units_give_weights_and_the_value(run_report):
    holdings = [{"series": to_series(A), "units": 10}, {"cash": True, "units": 500}]

    result = run_report(holdings)["result"]

    assert result["value"] == pytest.approx(10 * A[-1] + 500)
    assert result["holdings"][0]["weight"] == pytest.approx(10 * A[-1] / result["value"])


def test_more_assets_than_bars_give_the_risk_of_their_distribution(run_report):
    rng = np.random.default_rng(2)
    log_returns = 0.01 * (rng.normal(size=(80, 50)) + rng.normal(size=50))
    weights = np.resize([1, -1], 80) / 40
    holdings = [
        {"series": {"log_returns": row.tolist()}, "weight": weight}
        for row, weight in zip(log_returns, weights.tolist(), strict=True)
    ]

    volatility = run_report(holdings)["result"]["horizons"][0]["volatility"]

    expected = 0.01 * np.linalg.norm(weights) * np.sqrt(252)
    assert volatility["estimate"] == pytest.approx(expected, rel=0.25)
    assert volatility["lower"] < expected < volatility["upper"]


def test_calendars_are_joined_without_losing_a_move(runner):
    every_day = DATES[0] + np.arange(BAR_COUNT + 1).astype("timedelta64[D]")
    holdings = [
        hold("Holidays", A, 0.3, rows=np.arange(BAR_COUNT + 1) % 40 != 5),
        hold("Weekdays", B, 0.3),
        hold("Every day", C, 0.3, dates=every_day),
    ]

    panel = load_panel(runner, holdings)

    dates = panel.time_index.to_numpy()
    assert np.is_busday(dates).all()
    assert panel.returns.periods_per_year == pytest.approx(252, abs=5)
    last_row = every_day.searchsorted(dates[dates <= every_day[-1]][-1])
    expected = np.log([A[-1] / A[0], B[-1] / B[0], C[last_row] / C[0]])
    np.testing.assert_allclose(np.nansum(panel.returns.log_returns, axis=0), expected)


def test_undated_series_may_start_late_or_be_in_percent(runner):
    percent_returns = 100 * np.diff(np.log(A))
    holdings = [
        {"series": {"log_returns": percent_returns.tolist(), "percent": True}, "weight": 0.5},
        {"series": {"closes": [None] * 600 + B[600:].tolist()}, "weight": 0.5},
    ]

    log_returns = load_panel(runner, holdings).returns.log_returns

    np.testing.assert_allclose(log_returns[:, 0], percent_returns / 100, atol=1e-14)
    np.testing.assert_allclose(log_returns[600:, 1], np.diff(np.log(B[600:])))
    assert np.isnan(log_returns[:600, 1]).all()


def test_one_extreme_move_does_not_set_the_scale_of_later_tails(run_report):
    crashed = np.where(np.arange(BAR_COUNT + 1) < 150, 1, 0.55) * A
    holdings = [hold("A", closes, 1) for closes in (A, crashed)]
    holdings[1]["series"]["clean"] = False

    usual, after_crash = (get_risk(run_report([holding])) for holding in holdings)

    assert after_crash["value_at_risk"]["estimate"] < 1.5 * usual["value_at_risk"]["estimate"]


def test_scattered_gaps_in_many_series_drop_no_dates(runner):
    holdings = [
        hold(
            f"S{index}",
            A ** (1 + index / 20),
            0.05,
            rows=np.arange(BAR_COUNT + 1) % 25 != index + 1,
        )
        for index in range(20)
    ]

    assert load_panel(runner, holdings).returns.bar_count == BAR_COUNT


@pytest.mark.parametrize(("other_count", "step"), [(0, 1), (1, 1), (2, 1), (1, 5)])
def test_move_across_a_gap_is_not_a_return(runner, other_count, step):
    bars = np.arange(0, BAR_COUNT + 1, step)
    rows = bars[(bars <= 200) | (bars >= 450)]
    others = [hold("B", B, 0.3, rows=bars), hold("C", C, 0.3, rows=bars)][:other_count]

    panel = load_panel(runner, [hold("A", A, 0.4, rows=rows), *others])

    _, series = panel.returns.select_asset(0)
    expected = np.diff(np.log(A[rows]))[np.diff(rows) == step]
    np.testing.assert_allclose(series.log_returns, expected)
    assert panel.returns.periods_per_year == pytest.approx(252 / step, rel=0.05)
    if others:
        _, series = panel.returns.select_asset(1)
        other_rows = bars if step == 1 else rows  # weekly bars are joined on common dates
        expected = np.diff(np.log(B[other_rows]))[np.diff(other_rows) == step]
        np.testing.assert_allclose(series.log_returns, expected)


def test_risk_and_backtest_do_not_depend_on_the_move_across_a_gap(run_report):
    bars = np.arange(BAR_COUNT + 1)
    rows = (bars <= 440) | (bars >= 690)
    raised = np.where(bars < 690, 1, 1.3) * A

    usual, after_move = (
        run_report([hold("A", closes, 0.5, rows=rows), hold("B", B, 0.5)], holdout=0.5)
        for closes in (A, raised)
    )

    assert get_shortfall(after_move) == pytest.approx(get_shortfall(usual), rel=1e-3)
    assert after_move["result"]["assets"][0]["observations"] == BAR_COUNT - 250
    assert after_move["result"]["backtest"]["observations"] == BAR_COUNT // 2


def test_historical_scenario_applies_each_move_and_marks_the_estimated(runner, report):
    covid, period, _ = report["result"]["scenarios"]
    first, last = DATES.searchsorted(np.array(["2021-01-04", "2021-03-01"], "datetime64[D]"))
    returns = np.array([closes[last] / closes[first] - 1 for closes in (A, B, C)])

    assert period["loss"] == {
        "estimate": pytest.approx(-returns @ [0.5, 0.4, -0.2]),
        "sd": None,
        "lower": None,
        "upper": None,
    }
    assert period["money"] == pytest.approx(1e6 * period["loss"]["estimate"])
    assert covid["estimated_weight"] == pytest.approx(0.2 / 1.1)
    assert covid["loss"]["sd"] > 0
    rows = runner.load_table(report, "scenarios").filter(scenario=covid["name"])
    assert rows["is_estimated"].to_list() == [False, False, True]


def test_hypothetical_scenario_moves_the_others_by_their_conditional_expectation(runner, report):
    covariance = load_covariance(runner, report)

    rows = runner.load_table(report, "scenarios").filter(scenario="A -20%")

    expected = np.expm1(np.log(0.8) * covariance[0] / covariance[0, 0])
    np.testing.assert_allclose(rows["return"], expected, rtol=1e-5)


def test_default_scenarios_are_the_episodes_that_the_prices_cover(runner):
    request = runner.submit("risk-report", holdings=HOLDINGS).request

    assert [scenario.episode for scenario in request.scenarios] == ["covid_2020"]


def test_trade_has_the_risk_of_a_report_on_its_weights(run_report, report):
    trade = report["result"]["trades"][0]

    traded = run_report([hold("A", A, 0.1), *HOLDINGS[1:]])

    assert trade["turnover"] == pytest.approx(0.4)
    assert (
        trade["horizons"][-1]["risk"][-1]["expected_shortfall"]
        == get_risk(traded)["expected_shortfall"]
    )


def test_methods_optimise_the_reported_covariance(runner, report):
    covariance = load_covariance(runner, report)

    minimum_variance, equal_risk = (
        np.array([*trade["weights"].values()]) for trade in report["result"]["trades"][1:]
    )

    assert minimum_variance.sum() == pytest.approx(0.7)
    marginal_risks = (covariance @ minimum_variance)[minimum_variance > 0]
    np.testing.assert_allclose(marginal_risks, (covariance @ minimum_variance).min(), rtol=1e-4)
    contributions = equal_risk * (covariance @ equal_risk)
    np.testing.assert_allclose(contributions, contributions.mean(), rtol=1e-4)


def test_change_adds_up_and_outlasts_the_previous_job(runner, run_report):
    earlier = run_report([hold("A", A, 0.5, rows=slice(-20)), hold("C", C, 0.1, rows=slice(-20))])

    later = run_report(HOLDINGS[:2], previous=earlier["id"])
    jobs.delete_job(runner.database, earlier["id"])
    repeated = runner.run("risk-report", **later["request"])

    change = later["result"]["change"]
    rows = {row["label"]: row for row in change["holdings"]}
    assert change["previous_date"] == str(DATES[-21])
    assert change["expected_shortfall"] == pytest.approx(
        get_shortfall(later) - get_shortfall(earlier)
    )
    parts = [row[cause] for row in rows.values() for cause in ("from_weights", "from_market")]
    assert sum(parts) == pytest.approx(change["expected_shortfall"])
    assert rows["B"]["from_weights"] > 0 > rows["C"]["from_weights"]
    assert repeated["result"] == later["result"]


def test_change_is_attributed_to_its_only_cause(run_report, report):
    traded = run_report([hold("A", A, 0.1), *HOLDINGS[1:]], previous=report["id"])
    earlier = run_report([hold("A", A, 0.5, rows=slice(-20)), *HOLDINGS[1:]], previous=report["id"])

    for job, cause, other_cause in (
        (traded, "from_weights", "from_market"),
        (earlier, "from_market", "from_weights"),
    ):
        rows = job["result"]["change"]["holdings"]
        assert abs(rows[0][cause]) > 1e-4
        assert [row[other_cause] for row in rows] == pytest.approx([0, 0, 0], abs=1e-8)


def test_archived_tables_are_recomputed(runner, report):
    request = RISK_REPORT.request_schema.model_validate(report["request"])
    inputs = RISK_REPORT.load_inputs(runner.database, request)

    tables = RISK_REPORT.recompute_tables(
        inputs, parse_job_result(report), None, ExecutionContext(1)
    )

    assert tables.keys() == report["result"]["tables"].keys() - {"correlations"}
    for name, table in tables.items():
        assert table.equals(runner.load_table(report, name)), name


def test_warning_that_many_series_share_is_given_once(runner):
    spiked = np.where(np.arange(BAR_COUNT + 1) == 300, 3, 1)
    holdings = [hold(f"S{index}", A ** (1 + index / 9) * spiked, 0.2) for index in range(5)]

    [warning] = runner.submit("risk-report", holdings=holdings).warnings

    assert warning.message.startswith("S0: ")
    assert warning.message.endswith("S1, S2, S3, S4.")


def test_backtest_never_sees_the_future(runner, run_report, report):
    changed_a = A.copy()
    changed_a[641:] = A[640] * (A[641:] / A[640]) ** 3
    changed_b = np.where(np.arange(BAR_COUNT + 1) > 640, B[640], B)
    holdings = [hold("A", changed_a, 0.5), hold("B", changed_b, 0.4), HOLDINGS[2]]
    holdings[1]["series"]["clean"] = False

    original, changed = (
        runner.load_table(job, "backtest") for job in (report, run_report(holdings, holdout=0.3))
    )

    is_known = (original["date"] <= DATES[641].item()).to_numpy()
    forecasts, changed_forecasts = (table[:, 2:].to_numpy() for table in (original, changed))
    np.testing.assert_allclose(changed_forecasts[is_known], forecasts[is_known], rtol=1e-9)
    assert not np.allclose(changed_forecasts[~is_known], forecasts[~is_known], rtol=0.01)


def test_backtest_forecasts_what_a_report_said_then(runner, run_report, report):
    first_row = runner.load_table(report, "backtest").row(0, named=True)
    earlier_rows = slice(DATES.searchsorted(np.datetime64(first_row["date"])))
    holdings = [hold("A", A, 0.5, rows=earlier_rows), hold("B", B, 0.4, rows=earlier_rows)]
    holdings.append(hold("C", C, -0.2, rows=slice(400, earlier_rows.stop)))

    risk = get_risk(run_report(holdings, horizon=[1], paths=20_000))

    for measure in ("value_at_risk", "expected_shortfall"):
        assert first_row[f"{measure}_0.99"] == pytest.approx(risk[measure]["estimate"], rel=0.01)


def test_backtest_counts_the_breaches_of_its_table(runner, report):
    table = runner.load_table(report, "backtest")
    backtest = report["result"]["backtest"]

    assert (backtest["observations"], backtest["fits"]) == (210, 2)
    assert table["date"][-1] == date.fromisoformat(report["result"]["last_date"])
    breaches = table.filter(pl.col("return") < -pl.col("value_at_risk_0.99"))
    assert backtest["levels"][0]["breaches"] == len(breaches)


@pytest.mark.parametrize(
    ("fields", "field", "message"),
    [
        ({"holdings": [{"cash": True, "weight": 1}]}, "holdings", "only cash"),
        (
            {"holdings": [*HOLDINGS[:1], hold("New", B, 0.1, rows=slice(-9, None))]},
            "holdings",
            "New has 8 returns",
        ),
        ({"scenarios": [{"shocks": {"Z": -0.1}}]}, "scenarios.0.shocks", "Z is not"),
        ({"scenarios": ["lehman_2008"]}, "scenarios.0", "2008-09-12"),
        ({"trades": [{"weights": {"Z": 0.1}}]}, "trades.0.weights", "Z is not a holding"),
        ({"trades": [{"weights": {"A": 30}}]}, "trades.0.weights", "write 25% as 0.25"),
        ({"previous": "missing"}, "previous", "missing"),
        ({"horizon": 1000}, "horizon", "the limit is 504"),
    ],
)
def test_invalid_input_names_its_cause(runner, fields, field, message):
    with pytest.raises(InputError, match=message) as error:
        runner.submit("risk-report", **({"holdings": HOLDINGS} | fields))

    assert error.value.field == field


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"holdings": None}, "Give holdings"),
        ({"scenarios": [{"start": "2020-01-02"}]}, "both start and end"),
        ({"scenarios": [{"shocks": {"A": -20}}]}, "greater than -1"),
        ({"trades": [{}]}, "weights and method"),
        ({"model": "heston"}, "ensemble"),
    ],
)
def test_invalid_request_is_rejected(fields, message):
    with pytest.raises(ValidationError, match=message):
        RISK_REPORT.request_schema(**({"holdings": HOLDINGS} | fields))
