"""Recovery of jobs after a worker crash, a shutdown or a lost broker message."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, and_, delete, exists, or_, select, tuple_, update

from volvane.app.db.clock import now
from volvane.app.db.database import Database, get_columns
from volvane.app.db.jobs import JobMessage, build_unfinished_job_update
from volvane.app.db.leases import JOB_LEASES, build_failure_values, select_unlocked_job_ids
from volvane.app.db.schema import JOB_IS_BATCH, UNFINISHED_STATUSES, Status, jobs
from volvane.app.errors import build_problem

_EMPTY_QUEUE_RESEND_SECONDS = 5
_UNCONDITIONAL_RESEND_SECONDS = 600
_MAX_MESSAGES_PER_SWEEP = 1000
_REQUEUE_VALUES = {"status": Status.QUEUED, "progress": 0, "sent_at": None, "started_at": None}
# A job with unfinished shards has the status `running`, but no worker has claimed its own row.
_UPDATE_CLAIMED_ROWS = (
    update(jobs).filter_by(status=Status.RUNNING, shards_left=0).returning(jobs.c.id)
)
_MARK_ALL_UNSENT = update(jobs).filter_by(status=Status.QUEUED).values(sent_at=None)
_SELECT_HAS_UNFINISHED_JOBS = select(exists().where(jobs.c.status.in_(UNFINISHED_STATUSES)))
_SHARDS = jobs.alias()
_SELECT_SHARDS_TO_CLEAN = (
    select(_SHARDS.c.parent, _SHARDS.c.error)
    .join(jobs, jobs.c.id == _SHARDS.c.parent)
    .where(_SHARDS.c.parent.is_not(None))
    .where(or_(_SHARDS.c.status == Status.FAILED, jobs.c.status.not_in(UNFINISHED_STATUSES)))
)


def has_unfinished_jobs(database: Database) -> bool:
    """Return whether any row is queued or running."""
    return database.fetch_scalar(_SELECT_HAS_UNFINISHED_JOBS)


def requeue_worker_jobs(database: Database, worker: str) -> None:
    """Requeue the rows that `worker` has claimed, at its shutdown. No crash is counted."""
    statement = _UPDATE_CLAIMED_ROWS.filter_by(worker=worker).values(_REQUEUE_VALUES)
    with database.begin_write() as transaction:
        transaction.update_jobs(statement)


def requeue_expired_leases(
    database: Database, max_crashes: int, *, all_running: bool = False
) -> list[str]:
    """Count a crash for each row whose lease has expired, and requeue or fail the row.

    Args:
        database: The service's database.
        max_crashes: The crash count at which a row fails instead of being requeued.
        all_running: Whether to treat every lease as expired.

    Returns:
        The ids of the failed rows, followed by those of the requeued rows.
    """
    statement = _UPDATE_CLAIMED_ROWS.values(crashes=jobs.c.crashes + 1)
    if not all_running:
        running_ids = select_unlocked_job_ids(status=Status.RUNNING)
        expired_ids = running_ids.where(JOB_LEASES.build_expiry_condition())
        statement = statement.where(jobs.c.id.in_(expired_ids))
    error = build_problem(
        500, f"The job's worker died {max_crashes} times, perhaps for lack of memory."
    )
    has_reached_crash_limit = jobs.c.crashes + 1 >= max_crashes
    with database.begin_write() as transaction:
        failed_ids = transaction.update_jobs(
            statement.where(has_reached_crash_limit).values(build_failure_values(error))
        )
        requeued_ids = transaction.update_jobs(
            statement.where(~has_reached_crash_limit).values(_REQUEUE_VALUES)
        )
    return failed_ids + requeued_ids


def fail_timed_out_jobs(database: Database, timeout_seconds: float) -> list[str]:
    """Fail the jobs that have run for over `timeout_seconds`, and return their ids.

    Their workers stop at the next heartbeat.
    """
    error = build_problem(
        422, f"The job ran for longer than the limit of {timeout_seconds:,g} seconds."
    )
    has_timed_out = and_(
        jobs.c.status == Status.RUNNING,
        jobs.c.shard.is_(None),
        ~JOB_IS_BATCH,  # each of its jobs has its own timeout
        jobs.c.started_at < now(-timeout_seconds),
    )
    # Wait for the row of a job with unfinished shards: together they may lock it continuously,
    # but each does so only briefly. Skip any other locked row.
    is_lockable = or_(
        jobs.c.shards_left > 0, jobs.c.id.in_(select_unlocked_job_ids().where(has_timed_out))
    )
    statement = update(jobs).where(has_timed_out, is_lockable).values(build_failure_values(error))
    with database.begin_write() as transaction:
        return transaction.update_jobs(statement.returning(jobs.c.id))


def clean_up_shards(database: Database) -> None:
    """Fail the jobs that have a failed shard, and delete the shards of finished jobs."""
    shards = database.fetch_rows(_SELECT_SHARDS_TO_CLEAN)
    errors_by_job_id = {shard["parent"]: shard["error"] for shard in shards}
    for job_id, error in errors_by_job_id.items():
        fail_parent = build_unfinished_job_update(job_id).values(build_failure_values(error))
        delete_shards = delete(jobs).where(jobs.c.id.in_(select_unlocked_job_ids(parent=job_id)))
        with database.begin_write() as transaction:
            transaction.update_jobs(fail_parent.returning(jobs.c.id))
            transaction.execute(delete_shards)


def list_messages_to_send(database: Database, empty_queues: Collection[str]) -> list[JobMessage]:
    """Return a message for each queued row whose message was never sent or is presumed lost.

    An old message may simply be waiting in a long queue. So it is presumed lost after a few
    seconds only if its queue is in `empty_queues`, and otherwise after ten minutes.
    """
    needs_message = or_(
        jobs.c.sent_at.is_(None),
        and_(jobs.c.queue.in_(empty_queues), jobs.c.sent_at < now(-_EMPTY_QUEUE_RESEND_SECONDS)),
        jobs.c.sent_at < now(-_UNCONDITIONAL_RESEND_SECONDS),
    )
    query = (
        select(*get_columns(jobs, JobMessage))
        .filter_by(status=Status.QUEUED, shards_left=0)
        .where(needs_message)
        .order_by(jobs.c.number)
        .limit(_MAX_MESSAGES_PER_SWEEP)
    )
    return database.fetch_typed_rows(JobMessage, query)


def mark_messages_sent(database: Database, messages: Sequence[JobMessage]) -> None:
    """Record that `messages` were sent, except for rows that were claimed since they were read."""
    sent_attempts = [(message.id, message.attempt) for message in messages]
    queued_ids = select_unlocked_job_ids(status=Status.QUEUED).where(
        tuple_(jobs.c.id, jobs.c.attempt).in_(sent_attempts)
    )
    with database.begin_write() as transaction:
        transaction.execute(update(jobs).where(jobs.c.id.in_(queued_ids)).values(sent_at=now()))


def mark_all_messages_unsent(database: Database) -> None:
    """Mark every queued row as unsent, for a broker that is known to be empty."""
    with database.begin_write() as transaction:
        transaction.execute(_MARK_ALL_UNSENT)


def requeue_unfinished_jobs(connection: Connection) -> None:
    """Requeue every unfinished row in a restored database, which has no workers or messages."""
    connection.execute(_UPDATE_CLAIMED_ROWS.values(_REQUEUE_VALUES))
    connection.execute(_MARK_ALL_UNSENT)
