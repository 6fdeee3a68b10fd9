"""The names of a job's downloads."""

from volvane.app.db import job_listings, jobs
from volvane.app.db.database import Database
from volvane.app.web.downloads import build_download_headers

_ID_PREFIX_LENGTH = 8
_MAX_NAMED_TICKERS = 3


def describe_job_subject(database: Database, job_id: str) -> tuple[str, str]:
    """Return the portfolio or the tickers of the job `job_id`, which may be "", and its kind."""
    subject, kind = jobs.get_job_subject(database, job_id)
    if subject:
        return subject, kind
    listing = job_listings.get_listings(database, [job_id]).get(job_id)
    symbols = listing.tickers if listing else []
    if len(symbols) > _MAX_NAMED_TICKERS:
        return f"{symbols[0]} and {len(symbols) - 1:,} more", kind
    return ", ".join(symbols), kind


def build_job_download_headers(
    database: Database, job_id: str, name: str, extension: str, *, is_inline: bool = False
) -> dict[str, str]:
    """Return the header that names the output `name` like `SPY-backtest-equity-1f3a9c07.csv`."""
    subject, kind = describe_job_subject(database, job_id)
    return build_download_headers(
        subject, kind, name, job_id[:_ID_PREFIX_LENGTH], extension=extension, is_inline=is_inline
    )
