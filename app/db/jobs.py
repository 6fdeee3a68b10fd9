"""Clients' operations on jobs. Workers' operations are in `leases`."""

import uuid
from collections.abc import Collection, Mapping
from compression import zstd
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypedDict, cast

from pydantic_core import from_json
from sqlalchemy import Update, delete, func, insert, select, union_all, update

from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.monitoring import record_deleted_jobs
from volvane.app.db.schema import JOB_IS_IN_BATCH, UNFINISHED_STATUSES, Status, job_tickers, jobs
from volvane.app.errors import ConflictError, NotFoundError
from volvane.core.base_model import Record
from volvane.core.errors import InputError, Notice


class JobSummaryRow(TypedDict):
    """A job without its JSON columns, which may be large."""

    id: str
    kind: str
    ticker: str | None
    model: str | None
    status: str
    progress: float
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobRow(JobSummaryRow):
    """A complete job. `result` is None unless it succeeded, and `error` unless it failed."""

    request: dict[str, Any]
    result: dict[str, Any] | None
    error: dict[str, Any] | None
    warnings: list[dict[str, str]]


class JobState(NamedTuple):
    """The fields of a job that change while it runs."""

    status: str
    progress: float


class JobMessage(NamedTuple):
    """A broker message for a queued row.

    Attributes:
        id: The id of the job or shard, which is all that the worker receives.
        queue: The queue to publish to.
        attempt: The row's attempt counter when the message was built.
    """

    id: str
    queue: str
    attempt: int = 0


class OutputSizeEstimate(NamedTuple):
    """The approximate size of a job's result tables.

    Attributes:
        byte_count: The total size in bytes.
        field: The request field that determines the size, for error messages.
    """

    byte_count: int = 0
    field: str | None = None


class BatchSlot(NamedTuple):
    """The id of a `batch`, and the `batch_index` of one of its tickers."""

    batch: str
    batch_index: int


@dataclass(frozen=True)
class JobSubmission:
    """A job that is ready to be queued.

    Attributes:
        request: The validated request, with every default resolved.
        submitted_request: The request's JSON as the client sent it, which a rerun starts from.
        cpu_seconds: The estimated processor time.
        warnings: The warnings that validation produced.
        ticker: The ticker that the job is listed under, if any.
        model: The model that the job is listed under, if any.
        portfolio: The stored portfolio that the job is listed under, if any.
        is_standing: Whether its verdict or forecast becomes the ticker's. A scheduled job's does.
        is_batch: Whether the scheduler advances it, instead of a worker running it.
        batch_slot: The slot that it fills, if a batch submits it.
        chunk_count: The number of independent chunks, which bounds the number of shards.
        output_size: The estimated size of the result tables.
    """

    request: Record
    cpu_seconds: float
    warnings: list[Notice]
    ticker: str | None = None
    model: str | None = None
    portfolio: str | None = None
    is_standing: bool = False
    is_batch: bool = False
    batch_slot: BatchSlot | None = None
    submitted_request: dict[str, Any] | None = None
    chunk_count: int = 1
    output_size: OutputSizeEstimate = OutputSizeEstimate()  # noqa: RUF009 - it is immutable


_MAX_SUBJECT_TICKERS = 4
_SUMMARY_COLUMNS = get_columns(jobs, JobSummaryRow)
_JOB_COLUMNS = get_columns(jobs, JobRow)


def create_job(
    database: Database,
    kind: str,
    submission: JobSubmission,
    placement: tuple[str, int],
    idempotency: tuple[str, str] | None = None,
    owner: str | None = None,
) -> tuple[JobRow, list[JobMessage]] | None:
    """Insert a queued job and its shards.

    Args:
        database: The service's database.
        kind: The name of the job type.
        submission: The request and its metadata.
        placement: The queue and the shard count, which is zero for an unsharded job.
        idempotency: The idempotency key and the digest of the request, if a key was sent.
        owner: The name of the API key; empty without authentication, None for a schedule.

    Returns:
        The job and the messages to publish, or None if a concurrent request used the same
        idempotency key, or if the `batch_slot` of `submission` is not its batch's next.
    """
    queue, shard_count = placement
    idempotency_key, request_digest = idempotency or (None, None)
    job_id = uuid.uuid4().hex
    request = submission.request.model_dump(mode="json")
    common_values = {
        "kind": kind,
        "status": Status.QUEUED,
        "queue": queue,
        "shards": shard_count,
        "created_at": now(),
    }
    insert_job = (
        database.build_insert(jobs)
        .values(
            **common_values,
            id=job_id,
            request=request,
            submitted_request=submission.submitted_request,
            warnings=submission.warnings,
            ticker=submission.ticker,
            model=submission.model,
            portfolio=submission.portfolio,
            owner=owner,
            is_standing=submission.is_standing or owner is None,
            shards_left=1 if submission.is_batch else shard_count,
            submitted_count=0 if submission.is_batch else None,
            **(submission.batch_slot._asdict() if submission.batch_slot else {}),
            idempotency_key=idempotency_key,
            request_digest=request_digest,
        )
        .on_conflict_do_nothing()
        .returning(*_JOB_COLUMNS)
    )
    shard_ids = [f"{job_id}.{index}" for index in range(shard_count)]
    with database.begin_write() as transaction:
        if submission.batch_slot and not reserve_batch_slot(transaction, submission.batch_slot):
            return None
        job = transaction.fetch_first_row(JobRow, insert_job)
        if job is None:
            return None
        if ticker_rows := _list_series_tickers(request):
            transaction.connection.execute(insert(job_tickers).values(job=job_id), ticker_rows)
        if shard_ids:
            transaction.connection.execute(
                insert(jobs).values(**common_values, parent=job_id, request={}, warnings=[]),
                [{"id": shard_id, "shard": index} for index, shard_id in enumerate(shard_ids)],
            )
    row_ids = [] if submission.is_batch else shard_ids or [job_id]
    return job, [JobMessage(row_id, queue) for row_id in row_ids]


def reserve_batch_slot(transaction: Transaction, slot: BatchSlot) -> bool:
    """Advance the batch of `slot` past it. Return False if it has ended, or is at another slot."""
    statement = build_unfinished_job_update(slot.batch).filter_by(submitted_count=slot.batch_index)
    statement = statement.values(
        submitted_count=slot.batch_index + 1,
        status=Status.RUNNING,
        started_at=func.coalesce(jobs.c.started_at, now()),
    )
    return bool(transaction.update_jobs(statement.returning(jobs.c.id)))


def _list_series_tickers(request: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the `position` and the `ticker` of each stored series, if `request` has several."""
    series_list = request.get("series")
    if not isinstance(series_list, list) or len(series_list) < 2:
        return []
    return [
        {"position": position, "ticker": series["ticker"]}
        for position, series in enumerate(series_list)
        if series.get("ticker")
    ]


def count_unfinished_jobs(database: Database, owner: str) -> int:
    """Count the queued and running jobs of the API key named `owner`. A batch counts as one."""
    is_unfinished = jobs.c.status.in_(UNFINISHED_STATUSES) & ~JOB_IS_IN_BATCH
    return database.fetch_scalar(select(func.count()).where(jobs.c.owner == owner, is_unfinished))


def find_job_by_idempotency_key(
    database: Database, idempotency_key: str, request_digest: str
) -> JobRow | None:
    """Return the job that was created with `idempotency_key`, or None if the key is unused.

    Raises:
        InputError: If the digest of that job's request is not `request_digest`.
    """
    query = select(*_JOB_COLUMNS, jobs.c.request_digest).filter_by(idempotency_key=idempotency_key)
    rows = database.fetch_rows(query)
    if not rows:
        return None
    if rows[0].pop("request_digest") != request_digest:
        raise InputError(
            "This key was already used for a different request.", field="Idempotency-Key"
        )
    return cast(JobRow, rows[0])


def get_job(database: Database, job_id: str) -> JobRow:
    """Return the job `job_id`, or raise `NotFoundError`."""
    rows = database.fetch_rows(select(*_JOB_COLUMNS, jobs.c.archived_result).filter_by(id=job_id))
    if not rows:
        raise _build_not_found_error(job_id)
    if archived_result := rows[0].pop("archived_result"):
        rows[0]["result"] = from_json(zstd.decompress(archived_result))
    return cast(JobRow, rows[0])


def validate_job_exists(database: Database, job_id: str) -> None:
    """Raise `NotFoundError` unless `job_id` exists, without reading its request or result."""
    if not get_job_states(database, [job_id]):
        raise _build_not_found_error(job_id)


def get_job_subject(database: Database, job_id: str) -> tuple[str | None, str]:
    """Return the tickers or the portfolio of the job `job_id`, if it has any, and its kind."""
    subject = func.coalesce(jobs.c.ticker, jobs.c.portfolio).label("subject")
    rows = database.fetch_rows(select(subject, jobs.c.kind).where(jobs.c.id == job_id))
    if not rows:
        raise _build_not_found_error(job_id)
    query = select(job_tickers.c.ticker).filter_by(job=job_id).order_by(job_tickers.c.position)
    symbols = database.fetch_scalars(query)
    if len(symbols) > _MAX_SUBJECT_TICKERS:
        symbols = [symbols[0], f"and {len(symbols) - 1} more"]
    return rows[0]["subject"] or " ".join(symbols) or None, rows[0]["kind"]


def get_job_states(database: Database, job_ids: Collection[str]) -> dict[str, JobState]:
    """Map each of `job_ids` that exists to its state."""
    query = select(jobs.c.id, jobs.c.status, jobs.c.progress).where(jobs.c.id.in_(job_ids))
    rows = database.fetch_rows(query)
    return {row["id"]: JobState(row["status"], row["progress"]) for row in rows}


def list_jobs(
    database: Database, filters: Mapping[str, str], cursor: int | None, limit: int
) -> tuple[list[JobSummaryRow], int | None]:
    """Return a page of the jobs that match `filters`, newest first, and the next `cursor`."""
    filters = dict(filters)
    query = select(*_SUMMARY_COLUMNS)
    if symbol := filters.pop("ticker", None):
        job_ids = union_all(
            select(jobs.c.id).filter_by(ticker=symbol).correlate(None),
            select(job_tickers.c.job).filter_by(ticker=symbol),
        )
        query = query.where(jobs.c.id.in_(job_ids))
    query = query.filter_by(shard=None, **filters)
    return database.fetch_page(
        JobSummaryRow, query, cursor_column=jobs.c.number, cursor=cursor, limit=limit
    )


def build_unfinished_job_update(job_id: str) -> Update:
    """Return an UPDATE that matches the job `job_id` only while it is queued or running."""
    return update(jobs).filter_by(id=job_id).where(jobs.c.status.in_(UNFINISHED_STATUSES))


def cancel_job(database: Database, job_id: str) -> JobRow:
    """Cancel the job `job_id` and return it. Its worker stops at the next heartbeat.

    A batch's unfinished jobs are cancelled with it.

    Raises:
        NotFoundError: If the job does not exist.
        ConflictError: If the job has already succeeded or failed.
    """
    with database.begin_write() as transaction:
        transaction.execute(
            build_unfinished_job_update(job_id).values(status=Status.CANCELLED, finished_at=now())
        )
        transaction.changed_job_ids.add(job_id)
        transaction.update_jobs(
            update(jobs)
            .where(jobs.c.batch == job_id, jobs.c.status.in_(UNFINISHED_STATUSES))
            .values(status=Status.CANCELLED, finished_at=now())
            .returning(jobs.c.id)
        )
    # A shard locks its own row and then its parent's. A separate transaction avoids a deadlock.
    with database.begin_write() as transaction:
        transaction.execute(delete(jobs).filter_by(parent=job_id))
    job = get_job(database, job_id)
    if job["status"] != Status.CANCELLED:
        raise ConflictError(f"Job {job_id} has already {job['status']}.")
    return job


def delete_job(database: Database, job_id: str) -> None:
    """Delete the job `job_id` and its result tables, cancelling it first if it is unfinished."""
    with suppress(ConflictError):
        cancel_job(database, job_id)
    with database.begin_write() as transaction:
        record_deleted_jobs(database, transaction, jobs.c.id == job_id)
        if not transaction.execute(delete(jobs).filter_by(id=job_id).returning(jobs.c.id)).first():
            raise _build_not_found_error(job_id)
        transaction.changed_job_ids.add(job_id)


def _build_not_found_error(job_id: str) -> NotFoundError:
    return NotFoundError(f"There is no job {job_id}.")
