"""The events of scheduled forecasts, risk reports and verdicts, with jobs run in process."""

from dataclasses import replace
from itertools import count

import pytest

from tests.app.prices.helpers import save_bars
from tests.support.mock_providers import simulate_bars
from tests.worker.schedule_helpers import list_statuses, run_schedule
from volvane.app.db import events, fits, jobs, portfolios, schedule_runs, schedules, tickers
from volvane.app.jobs.calibration.job_type import CALIBRATION
from volvane.app.jobs.recommendation.job_type import RECOMMENDATION
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.portfolios import storage
from volvane.app.portfolios.history import load_recent_reports
from volvane.app.portfolios.schemas import PortfolioDefinition
from volvane.app.prices.history import clean_history
from volvane.app.schedules.schemas import ScheduleRequest

BARS = simulate_bars(410)
FAST_REQUEST = {"model": "garch", "horizon": 1, "paths": 5000, "refit_bars": 0}
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def create_schedule(database, **fields):
    request = ScheduleRequest(cron="0 6 * * *", **fields)
    return schedules.create_schedule(database, request.model_dump(mode="json"))["id"]


def append_returns(*simple_returns):
    """Return the first 400 of `BARS`, followed by a bar for each of `simple_returns`."""
    bars = BARS[:400]
    for (bar_date, _), simple_return in zip(BARS[400:], simple_returns, strict=False):
        bars.append((bar_date, bars[-1][1] * (1 + simple_return)))
    return bars


def list_events(database, kind):
    return events.list_events(database, {"kind": kind}, None, 50)[0][::-1]


def run_forecasts(database, runner, *return_lists):
    """Run one forecast schedule after storing each of `return_lists`, and return its jobs."""
    schedule_id = create_schedule(database, tickers=["AAA"], kind="forecast", request=FAST_REQUEST)
    job_rows = []
    for simple_returns in return_lists:
        save_bars(database, append_returns(*simple_returns))
        [item] = schedule_runs.list_run_items(database, run_schedule(database, runner, schedule_id))
        assert item["status"] == "succeeded", item["message"]
        job_rows.append(jobs.get_job(database, item["job"]))
    return job_rows


@only_postgres
def test_a_breach_of_the_issued_value_at_risk_raises_one_event(database, runner):
    first_job, *_ = run_forecasts(database, runner, [], [-0.05, 0.001, 0], [-0.05, 0.001, 0, 0.001])
    issued = first_job["result"]["horizons"][0]["risk"][-1]["value_at_risk"]["estimate"]
    [event] = list_events(database, "value_at_risk_breached")
    assert event["ticker"] == "AAA"
    assert event["details"] == {
        "date": str(BARS[400][0]),
        "return": pytest.approx(-0.05),
        "level": 0.99,
        "value_at_risk": issued,
    }
    assert fits.list_watchlist_entries(database)[0]["forecast"]["last_date"] == BARS[403][0]


@only_sqlite
@pytest.mark.parametrize(
    ("return_lists", "expected_indices"),
    [
        pytest.param([[0.001, -0.05, 0.001]], [401], id="inside several bars"),
        pytest.param([[-0.015] * 3], [], id="small losses that add up"),
        pytest.param([[0.05]], [], id="a gain"),
        pytest.param([[0.001], [-0.05], [-0.06]], [400], id="a corrected close"),
    ],
)
def test_each_bar_is_tested_alone_and_once(database, runner, return_lists, expected_indices):
    run_forecasts(database, runner, [], *return_lists)
    breaches = list_events(database, "value_at_risk_breached")
    expected_dates = [str(BARS[index][0]) for index in expected_indices]
    assert [event["details"]["date"] for event in breaches] == expected_dates


def store_portfolio(database, weight):
    definition = PortfolioDefinition(
        holdings=[{"ticker": "AAA", "weight": weight}, {"ticker": "BBB", "weight": 0.1}],
        limits=[{"maximum": 0.015}],
    )
    storage.store_portfolio(database, "Desk", definition)


def save_tickers(database, bars_by_symbol):
    for symbol, bars in bars_by_symbol.items():
        dates, closes = zip(*bars, strict=True)
        tickers.save_history(database, symbol, clean_history(closes, dates, None))


def create_portfolio_schedule(database, **fields):
    request = FAST_REQUEST | {"holdout": 0}
    return create_schedule(database, portfolios=["Desk"], request=request, **fields)


@only_postgres
def test_a_portfolio_is_reported_after_its_prices_are_refreshed(database, runner, tiingo):
    tiingo.symbols = {"AAA": BARS, "BBB": simulate_bars(410, seed=1)}
    save_tickers(database, {symbol: bars[:400] for symbol, bars in tiingo.symbols.items()})
    store_portfolio(database, weight=0.3)
    schedule_id = create_portfolio_schedule(database, provider="tiingo")
    items = schedule_runs.list_run_items(database, run_schedule(database, runner, schedule_id))
    assert [(item["ticker"], item["portfolio"], item["status"]) for item in items] == [
        ("AAA", None, "succeeded"),
        ("BBB", None, "succeeded"),
        (None, "Desk", "succeeded"),
    ]
    [report] = load_recent_reports(database, "Desk")
    assert report.last_date == BARS[-1][0]
    assert list_statuses(database, run_schedule(database, runner, schedule_id))[-1] == "skipped"


@only_sqlite
def test_a_limit_raises_an_event_each_time_it_is_crossed(database, runner):
    save_tickers(database, {"AAA": BARS, "BBB": simulate_bars(410, seed=1)})
    schedule_id = create_portfolio_schedule(database)
    for weight in (0.9, 0.95, 0.3, 0.9):  # a weight of 1 has a value at risk of about 2.3%
        store_portfolio(database, weight)
        assert list_statuses(database, run_schedule(database, runner, schedule_id)) == ["succeeded"]
    portfolio_row = portfolios.get_portfolio(database, "Desk")
    portfolios.update_portfolio(
        database, portfolio_row, name="Book", definition=portfolio_row["definition"]
    )
    assert list_statuses(database, run_schedule(database, runner, schedule_id)) != ["failed"]

    book_events, _ = events.list_events(database, {"portfolio": "Book"}, None, 50)
    limit_events = [event for event in book_events if event["kind"].startswith("limit")]
    assert [event["kind"] for event in limit_events] == [
        "limit_exceeded",
        "limit_restored",
        "limit_exceeded",
    ]
    first_report = load_recent_reports(database, "Book")[-1]
    assert limit_events[-1]["message"] == (
        f"The 1-bar value at risk at 99% is {first_report.value_at_risk.estimate:.2%}, above its "
        "limit of 1.50%."
    )


@only_sqlite
def test_a_holding_whose_prices_lag_the_others_has_stopped(database, runner):
    save_tickers(database, {"AAA": BARS, "BBB": simulate_bars(402, seed=1)})
    store_portfolio(database, weight=0.3)
    run_schedule(database, runner, create_portfolio_schedule(database))
    [event] = list_events(database, "feed_stopped")
    assert (event["ticker"], event["portfolio"]) == ("BBB", "Desk")


@only_sqlite
def test_a_job_type_without_a_monitor_runs_again_when_a_benchmark_changes(database, runner):
    save_tickers(database, {"AAA": BARS, "BBB": simulate_bars(400, seed=1)})
    request = {"benchmarks": [{"ticker": "BBB"}]}
    schedule_id = create_schedule(database, tickers=["AAA"], kind="attribution", request=request)
    statuses = []
    for bar_count in (400, 400, 410):
        save_tickers(database, {"BBB": simulate_bars(bar_count, seed=1)})
        statuses += list_statuses(database, run_schedule(database, runner, schedule_id))
    assert statuses == ["succeeded", "skipped", "succeeded"]


@only_sqlite
def test_a_schedule_runs_after_a_change_of_kind(database, runner):
    run_forecasts(database, runner, [])
    [schedule] = schedules.list_schedules(database)
    job_fields = {"kind": "calibration", "request": {"model": "garch"}}
    schedules.replace_definition(database, schedule, schedule["definition"] | job_fields)
    assert list_statuses(database, run_schedule(database, runner, schedule["id"])) == ["succeeded"]


@pytest.fixture
def run_verdicts(database, runner, monkeypatch):
    """A function that runs one schedule in which each ticker's fit gets a given p-value."""
    p_values = {}
    insert_fits = fits.insert_fits

    def insert_fits_with_verdicts(transaction, job_id, new_fits):
        [fit] = new_fits
        p_value = p_values[fit.ticker]
        verdict = "active" if p_value < 0.05 else "passive"
        fields = {"verdict": verdict, "verdict_rule": "alpha", "p_value": p_value}
        insert_fits(transaction, job_id, [fit.model_copy(update=fields)])

    # Calibrations are fast, and real prices cannot be made to have chosen p-values.
    monkeypatch.setattr(fits, "insert_fits", insert_fits_with_verdicts)
    monkeypatch.setitem(
        JOB_TYPES, "calibration", replace(CALIBRATION, monitor=RECOMMENDATION.monitor)
    )
    schedule_id = create_schedule(database, tickers=[*"ABCD"], model="garch")
    bar_counts = count(200)

    def run(**new_p_values):
        p_values.update(new_p_values)
        save_tickers(database, dict.fromkeys(new_p_values, BARS[: next(bar_counts)]))
        run_id = run_schedule(database, runner, schedule_id)
        flips, _ = events.list_events(database, {"run": run_id, "kind": "verdict_flipped"}, None, 9)
        watchlist = {row["symbol"]: row["verdict"] for row in fits.list_watchlist_entries(database)}
        verdicts = {event["ticker"]: event["details"]["after"] for event in flips}
        assert verdicts.items() <= watchlist.items()
        return verdicts

    return run


@only_postgres
def test_verdict_events_control_the_false_discovery_rate_as_the_watchlist_does(run_verdicts):
    # Of 4 tickers, the k-th smallest p-value is a discovery at 10% if it is at most k / 40.
    assert run_verdicts(A=0.5, B=0.5, C=0.5, D=0.5) == {}
    assert run_verdicts(A=0.04) == {}
    assert run_verdicts(B=0.01) == {"A": "active", "B": "active"}
    assert run_verdicts() == {}
    assert run_verdicts(B=0.5) == {"A": "passive", "B": "passive"}


@only_sqlite
def test_a_change_of_settings_alone_flips_no_verdict(database, run_verdicts):
    run_verdicts(A=0.5, B=0.5, C=0.5, D=0.5)
    [schedule] = schedules.list_schedules(database)
    schedules.replace_definition(database, schedule, schedule["definition"] | {"window_years": 0.6})
    assert run_verdicts(A=0.001) == {}
    assert run_verdicts(A=0.5) == {"A": "passive"}
