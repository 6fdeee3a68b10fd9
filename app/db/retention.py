"""Deletion of the rows that are older than the operator's retention period."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Table, delete, func, or_, select, update

from volvane.app.db.clock import now
from volvane.app.db.database import Database
from volvane.app.db.fits import select_latest_fit_numbers
from volvane.app.db.portfolio_reports import select_latest_report_numbers
from volvane.app.db.schema import (
    FIT_IS_ORIGINAL,
    FIT_IS_STANDING_FORECAST,
    FIT_IS_STANDING_VERDICT,
    events,
    fits,
    jobs,
    run_items,
    schedule_runs,
    snapshots,
    tickers,
)
from volvane.app.db.snapshot_prices import SELECT_BASE_IDS

_BATCH_SIZE = 200  # keeps each write transaction short
_SECONDS_PER_DAY = 86_400


def purge_expired_rows(database: Database, retention_days: float) -> int:
    """Delete a batch of the jobs, runs, events and snapshots older than `retention_days`.

    Only the parameter histories of deleted tickers expire.

    Returns:
        The number of rows in the batch.
    """
    cutoff = now(-_SECONDS_PER_DAY * retention_days)
    row_count = _purge_jobs(database, cutoff)
    row_count += _purge_runs(database, cutoff)
    row_count += _purge_events(database, cutoff)
    row_count += _purge_archived_fits(database, cutoff)
    row_count += _purge_snapshots(database, cutoff)  # last: the purged jobs no longer use theirs
    return row_count


def _purge_jobs(database: Database, cutoff: ColumnElement[datetime]) -> int:
    """Delete jobs that finished before `cutoff`, except those that the watchlist shows."""
    is_latest_fit = or_(
        fits.c.number.in_(select_latest_fit_numbers(FIT_IS_ORIGINAL)),
        fits.c.number.in_(select_latest_fit_numbers(FIT_IS_STANDING_VERDICT)),
        fits.c.number.in_(select_latest_fit_numbers(FIT_IS_STANDING_FORECAST)),
    )
    is_in_watchlist = jobs.c.number.in_(select_latest_report_numbers()) | jobs.c.id.in_(
        select(fits.c.job).where(is_latest_fit, fits.c.job.is_not(None))
    )
    job_ids = _fetch_id_batch(
        database, jobs, jobs.c.finished_at < cutoff, jobs.c.shard.is_(None), ~is_in_watchlist
    )
    if job_ids:
        with database.begin_write() as transaction:
            # Detach the fits, or the deletion would cascade to them.
            transaction.execute(update(fits).where(fits.c.job.in_(job_ids)).values(job=None))
            transaction.execute(delete(jobs).where(jobs.c.id.in_(job_ids)))
    return len(job_ids)


def _purge_runs(database: Database, cutoff: ColumnElement[datetime]) -> int:
    """Delete runs that finished before `cutoff`, except those that the next run compares with."""
    last_fitted_numbers = (
        select(func.max(run_items.c.number))
        .where(run_items.c.fit.is_not(None))
        .group_by(run_items.c.schedule, run_items.c.ticker, run_items.c.portfolio)
    )
    is_baseline = schedule_runs.c.id.in_(
        select(run_items.c.run).where(run_items.c.number.in_(last_fitted_numbers))
    )
    return _delete_batch(
        database, schedule_runs, schedule_runs.c.finished_at < cutoff, ~is_baseline
    )


def _purge_events(database: Database, cutoff: ColumnElement[datetime]) -> int:
    """Delete events that were created before `cutoff`, except those with a pending delivery."""
    return _delete_batch(
        database, events, events.c.created_at < cutoff, events.c.next_attempt_at.is_(None)
    )


def _purge_archived_fits(database: Database, cutoff: ColumnElement[datetime]) -> int:
    """Delete the fits of tickers that were deleted before `cutoff`, except stored jobs' fits."""
    return _delete_batch(database, fits, fits.c.deleted_at < cutoff, fits.c.job.is_(None))


def _purge_snapshots(database: Database, cutoff: ColumnElement[datetime]) -> int:
    """Delete snapshots replaced before `cutoff`, except bases and those of stored jobs' fits."""
    referenced_ids = select(tickers.c.snapshot).union(
        select(fits.c.snapshot).where(fits.c.job.is_not(None)), SELECT_BASE_IDS
    )
    return _delete_batch(
        database, snapshots, snapshots.c.replaced_at < cutoff, snapshots.c.id.not_in(referenced_ids)
    )


def _delete_batch(database: Database, table: Table, *conditions: ColumnElement[bool]) -> int:
    """Delete a batch of the rows of `table` that satisfy `conditions`, and return its size."""
    row_ids = _fetch_id_batch(database, table, *conditions)
    if row_ids:
        with database.begin_write() as transaction:
            # Repeat the conditions, because a row may have changed since it was selected.
            transaction.execute(delete(table).where(_get_key(table).in_(row_ids), *conditions))
    return len(row_ids)


def _fetch_id_batch(
    database: Database, table: Table, *conditions: ColumnElement[bool]
) -> list[Any]:
    return database.fetch_scalars(select(_get_key(table)).where(*conditions).limit(_BATCH_SIZE))


def _get_key(table: Table) -> ColumnElement[Any]:
    return table.c.id if "id" in table.c else table.c.number
