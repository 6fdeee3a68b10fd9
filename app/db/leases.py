"""Workers' operations on jobs and their shards.

The row is the source of truth, and a broker message carries only its id. A worker claims the row,
renews its lease while it runs, and fences every later write (see `leased_table`). So a job that is
delivered twice runs once, and a worker whose job was requeued can no longer modify it.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import (
    Column,
    ColumnElement,
    ScalarSelect,
    Select,
    Update,
    case,
    delete,
    func,
    select,
    update,
)

from volvane.app.db import fits
from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.jobs import build_unfinished_job_update
from volvane.app.db.leased_table import LeasedTable
from volvane.app.db.result_tables import TableFiles, insert_files
from volvane.app.db.schema import Status, jobs, result_tables
from volvane.app.errors import Problem
from volvane.app.prices.fit_schemas import Fit
from volvane.core.base_model import Record
from volvane.core.errors import Notice

JOB_LEASES = LeasedTable(
    table=jobs, attempt_column=jobs.c.attempt, expiry_column=jobs.c.lease_until
)
# The only entry of a shard in `result_tables` that is not transferred to its parent job.
PARTIAL_RESULT_NAME = "tally"

_PROGRESS_BEFORE_MERGE = 0.98
_FIRST_START_TIME = func.coalesce(jobs.c.started_at, now())


class Lease(NamedTuple):
    """The name of a worker, and how long its claims last without a renewal."""

    worker: str
    duration_seconds: float


@dataclass(frozen=True)
class JobClaim:
    """One attempt at an unsharded job, at a shard, or at the merge of a sharded job.

    The fields are named after the columns of `jobs`.

    Attributes:
        id: The id of the claimed row.
        attempt: The fencing token.
        kind: The name of the job type.
        request: The job's request. A shard has that of its parent.
        warnings: The warnings that were stored at submission.
        parent: For a shard, the id of its job; otherwise None.
        shard: For a shard, its zero-based index; otherwise None.
        shards: The job's shard count, which is zero if it is unsharded.
    """

    id: str
    attempt: int
    kind: str
    request: dict[str, Any]
    warnings: list[dict[str, str]]
    parent: str | None
    shard: int | None
    shards: int

    @property
    def job_id(self) -> str:
        """The id that clients see: for a shard, that of its parent."""
        return self.parent or self.id

    def build_fenced_update(self) -> Update:
        """Return an UPDATE that matches the row, and returns its id, while this attempt runs."""
        statement = JOB_LEASES.build_fenced_update(self.attempt, id=self.id, status=Status.RUNNING)
        return statement.returning(jobs.c.id)


_CLAIM_COLUMNS = get_columns(jobs, JobClaim)


def claim_job(database: Database, row_id: str, lease: Lease) -> JobClaim | None:
    """Claim the job or shard `row_id`. Return None if it is not queued, or its parent has ended."""
    with database.begin_write() as transaction:
        claim = _claim_row(transaction, row_id, Status.QUEUED, lease)
        if claim is None or claim.parent is None:
            return claim
        request = _update_parent(
            transaction,
            claim.parent,
            returning=jobs.c.request,
            status=Status.RUNNING,
            started_at=_FIRST_START_TIME,
        )
        return None if request is None else replace(claim, request=request)


def renew_job_lease(database: Database, claim: JobClaim, progress: float, lease: Lease) -> bool:
    """Record `progress`, in [0, 1], and extend the lease of `claim`.

    Returns:
        False if the worker should stop, because `claim` is stale or the job has ended.
    """
    statement = claim.build_fenced_update().values(progress=_build_monotonic_progress(progress))
    statement = JOB_LEASES.add_renewal(statement, lease.duration_seconds)
    with database.begin_write() as transaction:
        if not transaction.execute(statement).first():
            return False
        transaction.changed_job_ids.add(claim.job_id)
        if claim.parent is None:
            return True
        return _update_parent(transaction, claim.parent, returning=jobs.c.id) is not None


def store_job_result(
    database: Database,
    claim: JobClaim,
    result: dict[str, Any],
    tables: TableFiles,
    warnings: list[Notice],
    new_fits: Sequence[Fit] = (),
    recomputable_tables: Container[str] = (),
    portfolio_summary: Record | None = None,
) -> bool:
    """Mark a job as succeeded and store its output, in one transaction.

    A sharded job also takes over the table chunks of its shards, which are then deleted.

    Args:
        database: The service's database.
        claim: The attempt that produced the output.
        result: The JSON result.
        tables: The Parquet file of each result table, by name.
        warnings: The warnings to append to those of the submission.
        new_fits: The fits to add to their tickers' histories.
        recomputable_tables: The names of the tables that archiving the job may delete.
        portfolio_summary: The entry in the history of the job's portfolio, if any.

    Returns:
        False, with nothing stored, if `claim` is stale.
    """
    all_warnings = [*claim.warnings, *warnings]
    with database.begin_write() as transaction:
        if not _mark_succeeded(
            transaction,
            claim,
            tables,
            recomputable_tables,
            result=result,
            warnings=all_warnings,
            portfolio_summary=portfolio_summary,
        ):
            return False
        fits.insert_fits(transaction, claim.id, new_fits)
        if claim.shards:
            shard_ids = select(jobs.c.id).filter_by(parent=claim.id)
            transaction.execute(
                update(result_tables)
                .where(result_tables.c.job.in_(shard_ids))
                .where(result_tables.c.name != PARTIAL_RESULT_NAME)
                .values(job=claim.id)
            )
            # Every shard has finished, so none is locked.
            transaction.execute(delete(jobs).filter_by(parent=claim.id))
    return True


def finish_shard(
    database: Database, claim: JobClaim, contents: TableFiles, lease: Lease
) -> JobClaim | None:
    """Store the `contents` of the shard in `claim`, and claim more work from the same job.

    Returns:
        A claim on the next queued shard or, after the last shard, on the merge. None if `claim`
        is stale, the job has ended, or other workers have claimed all remaining shards.
    """
    with database.begin_write() as transaction:
        if claim.parent is None or not _mark_succeeded(transaction, claim, contents):
            return None
        # Decrement a counter: if the last two shards counted their unfinished siblings instead,
        # each could see the other, and neither would claim the merge.
        remaining_shard_count = _update_parent(
            transaction,
            claim.parent,
            returning=jobs.c.shards_left,
            shards_left=jobs.c.shards_left - 1,
        )
        if remaining_shard_count is None:
            return None
        if remaining_shard_count:
            queued_shard_ids = select_unlocked_job_ids(status=Status.QUEUED, parent=claim.parent)
            next_shard_id = queued_shard_ids.order_by(jobs.c.shard).limit(1).scalar_subquery()
            next_claim = _claim_row(transaction, next_shard_id, Status.QUEUED, lease)
        else:
            next_claim = _claim_row(transaction, claim.parent, Status.RUNNING, lease)
    return None if next_claim is None else replace(next_claim, request=claim.request)


def fail_job(database: Database, claim: JobClaim, error: Problem) -> None:
    """Mark the job or shard in `claim` as failed with `error`, unless `claim` is stale."""
    with database.begin_write() as transaction:
        transaction.update_jobs(claim.build_fenced_update().values(build_failure_values(error)))


def build_failure_values(error: Problem | dict[str, Any]) -> dict[str, Any]:
    """Return the column values of a row that has just failed with `error`."""
    return {"status": Status.FAILED, "finished_at": now(), "error": error}


def select_unlocked_job_ids(**column_values: object) -> Select[str]:
    """Select and lock the ids of the rows with `column_values`.

    Rows that another transaction has locked are skipped, because its write may be slow.
    """
    query = select(jobs.c.id).filter_by(**column_values)
    return query.with_for_update(skip_locked=True, key_share=True)


def _claim_row(
    transaction: Transaction, row_id: str | ScalarSelect[str], expected_status: Status, lease: Lease
) -> JobClaim | None:
    """Claim `row_id` if it has `expected_status` and no unfinished shards."""
    statement = (
        JOB_LEASES.build_claim_update(lease.duration_seconds)
        .filter_by(id=row_id, status=expected_status, shards_left=0)
        .values(status=Status.RUNNING, worker=lease.worker, started_at=_FIRST_START_TIME)
        .returning(*_CLAIM_COLUMNS)
    )
    claim = transaction.fetch_first_row(JobClaim, statement)
    if claim is not None:
        transaction.changed_job_ids.add(claim.job_id)
    return claim


def _mark_succeeded(
    transaction: Transaction,
    claim: JobClaim,
    tables: TableFiles,
    recomputable_tables: Container[str] = (),
    **column_values: object,
) -> bool:
    """Finish the row in `claim` with `tables` and `column_values`. Return False if it is stale."""
    statement = claim.build_fenced_update().values(
        status=Status.SUCCEEDED, progress=1, finished_at=now(), **column_values
    )
    if not transaction.execute(statement).first():
        return False
    transaction.changed_job_ids.add(claim.job_id)
    insert_files(
        transaction,
        claim.id,
        tables,
        shard_index=claim.shard or 0,
        recomputable_names=recomputable_tables,
    )
    return True


def _update_parent[Value](
    transaction: Transaction, job_id: str, *, returning: Column[Value], **column_values: Any
) -> Value | None:
    """Recompute the progress of the sharded job `job_id`, and set its `column_values`.

    Returns:
        The new value of the column `returning`, or None if the job has ended.
    """
    shards = jobs.alias()
    running_progress = (
        select(func.coalesce(func.sum(shards.c.progress), 0))
        .filter_by(parent=job_id, status=Status.RUNNING)
        .scalar_subquery()
    )
    # Finished shards come from the counter: a subquery would miss concurrent commits.
    remaining_work = column_values.get("shards_left", jobs.c.shards_left) - running_progress
    remaining_fraction = case((remaining_work > 0, remaining_work), else_=0) / jobs.c.shards
    progress = _PROGRESS_BEFORE_MERGE * (1 - remaining_fraction)
    statement = build_unfinished_job_update(job_id).values(
        progress=_build_monotonic_progress(progress), **column_values
    )
    return transaction.connection.scalar(statement.returning(returning))


def _build_monotonic_progress(progress: float | ColumnElement[Any]) -> ColumnElement[float]:
    """Return an SQL expression for the greater of `progress` and the stored progress."""
    return case((jobs.c.progress > progress, jobs.c.progress), else_=progress)
