"""The events of scheduled forecasts: breaches of a long position's one-bar value at risk."""

from datetime import date

import polars as pl

from volvane.app.db import result_tables
from volvane.app.db.database import Database
from volvane.app.jobs.forecast.schemas import ForecastRequest, ForecastResult
from volvane.app.prices.series_loader import resolve_series
from volvane.app.schedules.event_schemas import Change
from volvane.app.schedules.monitor import Baseline, Monitor, Observation, ScheduledJob
from volvane.core.base_model import Record

type _ForecastJob = ScheduledJob[ForecastRequest, ForecastResult]


class Threshold(Record):
    """A one-bar value at risk, as a positive fraction, with its confidence level."""

    level: float
    value_at_risk: float


class ForecastState(Record):
    """What the next run needs to test the bars that arrive after a forecast."""

    last_date: date
    next_threshold: Threshold | None
    """For the bar after `last_date`. Null if the forecast has no horizon of one bar."""
    last_threshold: Threshold | None = None
    """For the bar at `last_date`, whose close may be provisional."""
    last_breach_date: date | None = None


def observe_forecast(
    database: Database, job: _ForecastJob, baseline: Baseline[ForecastState] | None
) -> Observation[ForecastState]:
    """Test each bar since `baseline` at the highest level. No bar is reported twice."""
    last_date = job.result.last_date
    assert last_date is not None  # a schedule's series is a ticker, which has dates
    state = ForecastState(last_date=last_date, next_threshold=_get_next_threshold(job.result))
    if baseline is None:
        return Observation(state=state, last_date=last_date)
    bars = _list_testable_bars(database, job, baseline.state)
    breaches = {
        bar_date: _describe_breach(bar_date, loss, threshold, job.result.value)
        for bar_date, (loss, threshold) in bars.items()
        if loss > threshold.value_at_risk
        and bar_date > (baseline.state.last_breach_date or date.min)
    }
    tested_fields = {
        "last_threshold": bars[last_date][1] if last_date in bars else None,
        "last_breach_date": max(breaches, default=baseline.state.last_breach_date),
    }
    return Observation(
        state=state.model_copy(update=tested_fields),
        changes=list(breaches.values()),
        last_date=last_date,
    )


def _get_next_threshold(result: ForecastResult) -> Threshold | None:
    horizon = result.horizons[0]
    risk = horizon.risk[-1]
    is_one_bar = horizon.horizon == 1
    return (
        Threshold(level=risk.level, value_at_risk=risk.value_at_risk.estimate)
        if is_one_bar
        else None
    )


def _list_testable_bars(
    database: Database, job: _ForecastJob, previous: ForecastState
) -> dict[date, tuple[float, Threshold]]:
    """Map each date from `previous.last_date` on to its bar's loss and threshold, if it has one.

    The first new bar has the value at risk that was issued for it. None was issued for the bars
    that arrived with it, so they have the backtest's, which saw only the closes before each.
    """
    assert job.request.series is not None
    series = resolve_series(database, job.request.series)
    losses = 1 - series.closes[1:] / series.closes[:-1]
    bars = pl.DataFrame({"date": series.time_index, "loss": losses})
    bars = bars.filter(pl.col("date") >= previous.last_date)
    new_dates = [bar_date for bar_date in bars["date"] if bar_date > previous.last_date]
    thresholds: dict[date, Threshold | None] = dict.fromkeys(new_dates, previous.next_threshold)
    if unissued_dates := new_dates[1:] if previous.next_threshold else new_dates:
        thresholds |= _load_backtest_thresholds(database, job, unissued_dates)
    thresholds[previous.last_date] = previous.last_threshold
    return {
        bar_date: (loss, threshold)
        for bar_date, loss in bars.iter_rows()
        if (threshold := thresholds[bar_date])
    }


def _load_backtest_thresholds(
    database: Database, job: _ForecastJob, dates: list[date]
) -> dict[date, Threshold]:
    """Return the thresholds of those `dates` that the out-of-sample backtest of `job` covers."""
    if job.result.backtest is None or job.result.backtest.in_sample:
        return {}
    level = job.request.levels[-1]
    table = result_tables.load_table(database, job.id, "backtest")
    rows = table.filter(pl.col("date").is_in(dates)).select("date", f"value_at_risk_{level}")
    return {
        bar_date: Threshold(level=level, value_at_risk=value_at_risk)
        for bar_date, value_at_risk in rows.drop_nulls().iter_rows()
    }


def _describe_breach(
    bar_date: date, loss: float, threshold: Threshold, position_value: float | None
) -> Change:
    amount = f" ({loss * position_value:,.0f})" if position_value else ""
    return Change(
        kind="value_at_risk_breached",
        message=f"The price fell {loss:.2%}{amount} on {bar_date}, beyond its value at risk at "
        f"{100 * threshold.level:g}% of {threshold.value_at_risk:.2%}.",
        details={"date": bar_date.isoformat(), "return": -loss, **threshold.model_dump()},
    )


FORECAST_MONITOR = Monitor[ForecastRequest, ForecastResult, ForecastState](
    state_schema=ForecastState, observe_job=observe_forecast
)
