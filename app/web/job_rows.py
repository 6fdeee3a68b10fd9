"""The rows of the dashboard's lists of jobs."""

from collections.abc import Mapping
from typing import Any

from volvane.app.db import job_listings, jobs
from volvane.app.db.database import Database
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.specifications import format_specification


def list_job_rows(
    database: Database, filters: Mapping[str, Any], cursor: int | None, limit: int
) -> tuple[list[dict[str, Any]], int | None]:
    """As `jobs.list_jobs`, with each job's `title`, `tickers`, `portfolio` and `specification`."""
    rows, next_cursor = jobs.list_jobs(database, filters, cursor, limit)
    listings = job_listings.get_listings(database, [row["id"] for row in rows])
    return [
        {**row, **describe_listing(row["kind"], listing)}
        for row in rows
        if (listing := listings.get(row["id"]))  # unless it has just been deleted
    ], next_cursor


def describe_listing(kind: str, listing: job_listings.JobListing) -> dict[str, Any]:
    """Return what the macros of `parts.html` show about a job of `kind`."""
    has_verdict = kind == "recommendation" and len(listing.tickers) == 1
    return {
        "title": JOB_TYPES[kind].title if kind in JOB_TYPES else kind,
        "tickers": listing.tickers,
        "portfolio": listing.portfolio,
        "specification": format_specification(listing.model, listing.method, listing.options),
        "is_what_if": has_verdict and not listing.is_standing,
    }
