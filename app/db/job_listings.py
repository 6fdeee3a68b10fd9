"""What pages show about jobs beyond their summary rows: tickers, specification, and request."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import select

from volvane.app.db.database import Database
from volvane.app.db.schema import job_tickers, jobs


class JobListing(NamedTuple):
    """What tells a job apart from the others in a list or a menu.

    Attributes:
        tickers: The tickers of its series, in their order.
        method: With `options`, those of its request, if it has such fields.
        is_standing: Whether its verdict or forecast is its ticker's, as opposed to a what-if.
    """

    tickers: list[str]
    portfolio: str | None
    model: str | None
    method: str | None
    options: dict[str, Any] | None
    is_standing: bool
    created_at: datetime


def get_listings(database: Database, job_ids: Collection[str]) -> dict[str, JobListing]:
    """Return the listing of each of `job_ids` that exists, by id, newest first."""
    symbols_by_job = defaultdict(list)
    ticker_query = select(job_tickers).where(job_tickers.c.job.in_(job_ids))
    for row in database.fetch_rows(ticker_query.order_by(job_tickers.c.position)):
        symbols_by_job[row["job"]].append(row["ticker"])
    query = select(
        *jobs.c["id", "ticker", "portfolio", "model", "is_standing", "created_at"],
        jobs.c.request["method"].as_string().label("method"),
        jobs.c.request["options"].label("options"),
    ).where(jobs.c.id.in_(job_ids))
    listings = {}
    for row in database.fetch_rows(query.order_by(jobs.c.number.desc())):
        job_id = row.pop("id")
        symbol = row.pop("ticker")
        symbols = symbols_by_job[job_id] or ([symbol] if symbol else [])
        listings[job_id] = JobListing(tickers=symbols, **row)
    return listings


def get_submitted_request(database: Database, job_id: str) -> dict[str, Any] | None:
    """Return the request of the job `job_id` as its client sent it, if that was stored."""
    values = database.fetch_scalars(select(jobs.c.submitted_request).filter_by(id=job_id))
    return next(iter(values), None)
