"""What is happening to each ticker: its unfinished and failed jobs, and its recent changes."""

from typing import Any, TypedDict

from sqlalchemy import exists, select

from volvane.app.db.clock import now
from volvane.app.db.database import Database, get_columns
from volvane.app.db.fits import select_latest_fit_numbers
from volvane.app.db.schema import (
    FIT_IS_LIVE,
    FIT_IS_STANDING_FORECAST,
    JOB_IS_BATCH,
    UNFINISHED_STATUSES,
    Status,
    events,
    fits,
    jobs,
)

RECENT_DAYS = 4  # from a Friday's run to the Tuesday after a long weekend

_RECENT_SECONDS = RECENT_DAYS * 86_400
_MAX_SCANNED_ROWS = 5000
_IS_UNFINISHED = jobs.c.status.in_(UNFINISHED_STATUSES)


class TickerJobRow(TypedDict):
    """A job that the watchlist mentions beside its ticker."""

    id: str
    ticker: str
    kind: str
    status: str


class OpenBatchRow(TypedDict):
    """An unfinished batch. The first `submitted_count` tickers of its `request` have a job."""

    id: str
    progress: float
    submitted_count: int
    request: dict[str, Any]


def list_unfinished_ticker_jobs(database: Database) -> list[TickerJobRow]:
    """Return the oldest queued and running jobs that have a ticker."""
    query = select(*get_columns(jobs, TickerJobRow)).where(_IS_UNFINISHED)
    rows = database.fetch_typed_rows(TickerJobRow, query.limit(_MAX_SCANNED_ROWS))
    return [row for row in rows if row["ticker"]]


def list_unresolved_failures(database: Database) -> list[TickerJobRow]:
    """Return the recent failed jobs whose ticker has had no later job of the same kind."""
    latest_failures = (
        select(*jobs.c["id", "ticker", "kind", "status", "number", "finished_at"])
        .filter_by(status=Status.FAILED)
        .order_by(jobs.c.number.desc())
        .limit(_MAX_SCANNED_ROWS)
        .subquery()
    )
    has_later_job = exists().where(
        jobs.c.ticker == latest_failures.c.ticker,
        jobs.c.number > latest_failures.c.number,
        jobs.c.kind + "" == latest_failures.c.kind,  # an expression, so the ticker's index is used
    )
    query = select(*latest_failures.c[tuple(TickerJobRow.__annotations__)]).where(
        latest_failures.c.finished_at > now(-_RECENT_SECONDS),
        latest_failures.c.ticker.is_not(None),
        ~has_later_job,
    )
    return database.fetch_typed_rows(TickerJobRow, query)


def list_open_batch_rows(database: Database) -> list[OpenBatchRow]:
    """Return the unfinished batches, oldest first."""
    query = select(*get_columns(jobs, OpenBatchRow)).where(_IS_UNFINISHED, JOB_IS_BATCH)
    return database.fetch_typed_rows(OpenBatchRow, query.order_by(jobs.c.number))


def get_recent_event_kinds(database: Database) -> dict[str, list[str]]:
    """Map each ticker with events in the last `RECENT_DAYS` to their kinds."""
    latest_events = (
        select(*events.c["ticker", "kind", "created_at"])
        .order_by(events.c.number.desc())
        .limit(_MAX_SCANNED_ROWS)
        .subquery()
    )
    query = (
        select(latest_events.c.ticker, latest_events.c.kind)
        .where(latest_events.c.created_at > now(-_RECENT_SECONDS))
        .distinct()
        .order_by(latest_events.c.kind)
    )
    kinds: dict[str, list[str]] = {}
    for row in database.fetch_rows(query):
        kinds.setdefault(row["ticker"], []).append(row["kind"])
    return kinds


def get_previous_volatilities(database: Database) -> dict[str, float | None]:
    """Map each ticker with a standing forecast to the volatility of its model's previous one."""
    latest = fits.alias()
    previous_volatility = (
        select(fits.c.volatility["estimate"].as_float())
        .where(
            fits.c.ticker == latest.c.ticker,
            fits.c.last_date < latest.c.last_date,
            fits.c.model == latest.c.model,
            FIT_IS_STANDING_FORECAST,
            FIT_IS_LIVE,
        )
        .order_by(fits.c.last_date.desc(), fits.c.number.desc())
        .limit(1)
        .scalar_subquery()
    )
    query = select(latest.c.ticker, previous_volatility.label("volatility")).where(
        latest.c.number.in_(select_latest_fit_numbers(FIT_IS_STANDING_FORECAST))
    )
    return {row["ticker"]: row["volatility"] for row in database.fetch_rows(query)}
