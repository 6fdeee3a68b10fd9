"""Converts the outcomes of a run's jobs to baselines and events, through their job types."""

from collections.abc import Iterable
from datetime import date
from typing import Any

from pydantic import ValidationError

from volvane.app.db import events, run_items
from volvane.app.db.database import Database
from volvane.app.db.jobs import JobRow
from volvane.app.db.run_items import BaselineRow, BaselineUpdate, OpenRunRow
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.stored_results import parse_job_result
from volvane.app.schedules.change_detection import detect_stopped_feed
from volvane.app.schedules.event_schemas import Change
from volvane.app.schedules.monitor import Baseline, Monitor, Observation, ScheduledJob
from volvane.core.base_model import Record


def observe_job(
    database: Database, job: JobRow, row: BaselineRow | None, settings_digest: str | None
) -> Observation[Record]:
    """Compare the successful `job`, which had `settings_digest`, with the baseline in `row`."""
    monitor = JOB_TYPES[job["kind"]].monitor
    if monitor is None:
        return Observation(state=Record())
    baseline = None
    if row is not None and (state := _parse_state(monitor, row)) is not None:
        has_same_settings = row["settings_digest"] == settings_digest
        baseline = Baseline(job_id=row["job"], state=state, has_same_settings=has_same_settings)
    request = JOB_TYPES[job["kind"]].request_schema.model_validate(job["request"])
    scheduled_job = ScheduledJob(id=job["id"], request=request, result=parse_job_result(job))
    return monitor.observe_job(database, scheduled_job, baseline)


def review_run(database: Database, run: OpenRunRow) -> list[BaselineUpdate]:
    """Return the changes that depend on all the tickers of `run`, which has no open item."""
    monitor = JOB_TYPES[run["definition"]["kind"]].monitor
    if monitor is None or monitor.review_run is None:
        return []
    rows = {str(row["ticker"]): row for row in run_items.list_run_baselines(database, run["id"])}
    states = {
        ticker: state
        for ticker, row in rows.items()
        if (state := _parse_state(monitor, row)) is not None
    }
    return [
        BaselineUpdate(rows[ticker], observation.state.model_dump(mode="json"), observation.changes)
        for ticker, observation in monitor.review_run(database, states).items()
    ]


def detect_stopped_feeds(
    database: Database, tickers: Iterable[TickerRow], today: date
) -> list[Change]:
    """Return a change for each of `tickers` that has stopped by `today`, once for a last date."""
    changes = []
    for ticker in tickers:
        change = detect_stopped_feed(ticker["last_date"], ticker["periods_per_year"], today)
        if change is None:
            continue
        filters = {"ticker": ticker["symbol"], "kind": change.kind}
        latest_events, _ = events.list_events(database, filters, cursor=None, limit=1)
        if not any(event["details"] == change.details for event in latest_events):
            changes.append(change.model_copy(update={"ticker": ticker["symbol"]}))
    return changes


def _parse_state[State: Record](
    monitor: Monitor[Any, Any, State], row: BaselineRow
) -> State | None:
    """Return the state in `row`, or None if the schedule then ran an unrelated job type."""
    try:
        return monitor.state_schema.model_validate(row["fit"])
    except ValidationError:
        return None
