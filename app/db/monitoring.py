"""The queries behind the Prometheus metrics."""

from datetime import datetime
from typing import TypedDict

from sqlalchemy import ColumnElement, delete, func, select, union
from sqlalchemy.exc import OperationalError

from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.faults import describe_storage_fault
from volvane.app.db.schema import UNFINISHED_STATUSES, deleted_jobs, events, jobs, schedules

_MAX_FINISHED_JOBS = 50_000
_DELETED_JOB_TTL_SECONDS = 86_400  # far above any scrape interval


class JobGroupRow(TypedDict):
    """The `count` and the `oldest` creation time of the jobs with one queue and status."""

    queue: str
    status: str
    count: int
    oldest: datetime


class FinishedJobRow(TypedDict):
    """The timestamps of a finished job. `started_at` is None if it was queued when it ended."""

    id: str
    kind: str
    queue: str
    status: str
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime


def summarize_unfinished_jobs(database: Database) -> list[JobGroupRow]:
    """Aggregate the queued and running jobs by queue and status."""
    query = (
        select(
            jobs.c.queue,
            jobs.c.status,
            func.count().label("count"),
            func.min(jobs.c.created_at).label("oldest"),
        )
        .where(jobs.c.status.in_(UNFINISHED_STATUSES), jobs.c.shard.is_(None))
        .group_by(jobs.c.queue, jobs.c.status)
    )
    return database.fetch_typed_rows(JobGroupRow, query)


def list_jobs_finished_since(database: Database, since: datetime) -> list[FinishedJobRow]:
    """Return up to `_MAX_FINISHED_JOBS` jobs that finished after `since`, latest first."""
    finished_jobs = union(
        select(*get_columns(jobs, FinishedJobRow)).where(
            jobs.c.finished_at > since, jobs.c.shard.is_(None)
        ),
        select(*get_columns(deleted_jobs, FinishedJobRow)).where(
            deleted_jobs.c.finished_at > since
        ),
    )
    latest_first = finished_jobs.selected_columns.finished_at.desc()
    query = finished_jobs.order_by(latest_first).limit(_MAX_FINISHED_JOBS)
    return database.fetch_typed_rows(FinishedJobRow, query)


def record_deleted_jobs(
    database: Database, transaction: Transaction, condition: ColumnElement[bool]
) -> None:
    """Keep, for the next scrape, the timestamps of the jobs that match `condition`.

    Call this in the `transaction` that deletes those jobs, before it does.
    """
    cutoff = now(-_DELETED_JOB_TTL_SECONDS)
    transaction.execute(delete(deleted_jobs).where(deleted_jobs.c.finished_at < cutoff))
    recent_jobs = select(*get_columns(jobs, FinishedJobRow)).where(
        condition, jobs.c.finished_at > cutoff
    )
    statement = (
        database.build_insert(deleted_jobs)
        .from_select(get_columns(deleted_jobs, FinishedJobRow), recent_jobs)
        .on_conflict_do_nothing()
    )
    try:
        with transaction.connection.begin_nested():
            transaction.execute(statement)
    except OperationalError as error:
        if not describe_storage_fault(error):  # a full disk must not prevent the deletion
            raise


def get_earliest_tick(database: Database) -> datetime | None:
    """Return the earliest tick that has not run. It is in the future unless a schedule is late."""
    tick: datetime | None = database.fetch_scalar(select(func.min(schedules.c.next_run_at)))
    return tick


def count_undelivered_events(database: Database) -> int:
    """Count the events whose delivery to the webhook is pending."""
    return database.fetch_scalar(select(func.count()).where(events.c.next_attempt_at.is_not(None)))
