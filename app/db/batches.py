"""The rows of open batches and of their jobs.

A batch holds no lease, so it needs no recovery. Its `submitted_count` advances in the transaction
that inserts a ticker's job, so that each ticker gets exactly one, whichever scheduler inserts it.
"""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

from sqlalchemy import func, insert, select

from volvane.app.db.clock import now
from volvane.app.db.database import Database, get_columns
from volvane.app.db.jobs import BatchSlot, JobRow, build_unfinished_job_update, reserve_batch_slot
from volvane.app.db.leases import build_failure_values
from volvane.app.db.schema import JOB_IS_BATCH, JOB_IS_IN_BATCH, UNFINISHED_STATUSES, jobs
from volvane.app.errors import Problem

_JOBS_PER_PAGE = 50
_IS_UNFINISHED = jobs.c.status.in_(UNFINISHED_STATUSES)
_ACTIVE_JOBS = (
    select(jobs.c.batch, func.count().label("job_count"), func.sum(jobs.c.progress).label("total"))
    .where(_IS_UNFINISHED, JOB_IS_IN_BATCH)
    .group_by(jobs.c.batch)
    .subquery()
)
_SELECT_OPEN_BATCHES = (  # it is polled, and building it takes longer than running it
    select(
        *jobs.c["id", "owner", "progress", "submitted_count"],
        func.coalesce(_ACTIVE_JOBS.c.job_count, 0).label("active_count"),
        func.coalesce(_ACTIVE_JOBS.c.total, 0).label("active_progress"),
    )
    .outerjoin_from(jobs, _ACTIVE_JOBS, _ACTIVE_JOBS.c.batch == jobs.c.id)
    .where(_IS_UNFINISHED, JOB_IS_BATCH)
    .order_by(jobs.c.number)
)


@dataclass(kw_only=True)
class OpenBatch:
    """An unfinished batch.

    Attributes:
        id: The id of its job.
        owner: The name of its API key.
        progress: The stored fraction.
        submitted_count: The number of its tickers that have a job.
        active_count: The number of those jobs that are queued or running.
        active_progress: The sum of their progress.
    """

    id: str
    owner: str | None
    progress: float
    submitted_count: int
    active_count: int
    active_progress: float


def list_open_batches(database: Database) -> list[OpenBatch]:
    """Return the unfinished batches, oldest first. One statement reads all the counts."""
    return database.fetch_typed_rows(OpenBatch, _SELECT_OPEN_BATCHES)


def get_submitted_job_fields(database: Database, batch_id: str) -> dict[str, Any]:
    """Return the field `request` of the batch `batch_id` as it was sent, without defaults."""
    query = select(jobs.c.submitted_request["request"]).where(jobs.c.id == batch_id)
    return next(iter(database.fetch_scalars(query)), None) or {}


def record_batch_progress(database: Database, batch_id: str, progress: float) -> None:
    """Raise the progress of the unfinished batch `batch_id` to `progress`."""
    statement = build_unfinished_job_update(batch_id).where(jobs.c.progress < progress)
    with database.begin_write() as transaction:
        transaction.update_jobs(statement.values(progress=progress).returning(jobs.c.id))


def fail_batch(database: Database, batch_id: str, error: Problem) -> None:
    """Mark the batch `batch_id` as failed with `error`, unless it has ended."""
    statement = build_unfinished_job_update(batch_id).values(build_failure_values(error))
    with database.begin_write() as transaction:
        transaction.update_jobs(statement.returning(jobs.c.id))


def insert_rejected_job(
    database: Database, slot: BatchSlot, error: Problem, **column_values: Any
) -> bool:
    """Fill `slot` with a job that failed with `error`. Return False if `slot` is not the next.

    `column_values` are the job's `kind`, `ticker`, `request`, `owner` and `queue`.
    """
    statement = insert(jobs).values(
        id=uuid.uuid4().hex,
        created_at=now(),
        warnings=[],
        **slot._asdict(),
        **build_failure_values(error),
        **column_values,
    )
    with database.begin_write() as transaction:
        if is_reserved := reserve_batch_slot(transaction, slot):
            transaction.execute(statement)
    return is_reserved


def iterate_batch_jobs(database: Database, batch_id: str) -> Iterator[tuple[int, JobRow]]:
    """Yield the ticker's index and the row of each job of `batch_id`, reading a page at a time."""
    query = select(*get_columns(jobs, JobRow), jobs.c.batch_index).filter_by(batch=batch_id)
    query = query.order_by(jobs.c.batch_index).limit(_JOBS_PER_PAGE)
    index = -1
    while rows := database.fetch_rows(query.where(jobs.c.batch_index > index)):
        for row in rows:
            index = row.pop("batch_index")
            yield index, cast(JobRow, row)
