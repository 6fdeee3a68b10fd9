"""Converting a valid request to a queued job, for API clients and for schedules."""

import hashlib
import json
import logging
from dataclasses import dataclass, replace
from typing import Any

from volvane.app.broker import Broker, Queue, select_queue_and_shard_count
from volvane.app.db import jobs, workers
from volvane.app.db.database import Database
from volvane.app.errors import BusyError
from volvane.app.jobs.base import JobType
from volvane.app.limits import LIMITS
from volvane.app.settings import Settings
from volvane.core.base_model import Record
from volvane.core.errors import InputError

_SHARD_SECONDS = 1
# The threads of one worker already use every core, so shards only save work over a restart.
_ONE_WORKER_SHARD_SECONDS = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobSubmitter:
    """Validates, stores and enqueues jobs."""

    settings: Settings
    database: Database
    broker: Broker

    def submit_job[Request: Record](
        self,
        job_type: JobType[Request, Any, Any],
        request: Request,
        idempotency_key: str | None,
        owner: str | None,
        submitted_request: dict[str, Any] | None = None,
    ) -> jobs.JobRow:
        """Commit a job and publish its id, or return the job that `idempotency_key` created.

        Args:
            job_type: The type of the job.
            request: The request as the client sent it.
            idempotency_key: Identifies the retries of one submission by `owner`.
            owner: The name of the API key, "" if the service has no keys, or None for a schedule.
            submitted_request: The JSON of `request` before validation, to store beside it.

        Raises:
            BusyError: `owner` has too many unfinished jobs.
            InputError: The inputs are invalid or exceed a limit.
        """
        if idempotency_key and owner is not None:
            idempotency_key = f"{owner}/{idempotency_key}"  # no key's name contains a slash
        idempotency = (
            (idempotency_key, hash_request(job_type, request)) if idempotency_key else None
        )
        while True:  # repeats if a concurrent request inserts the same key first
            if idempotency and (
                existing_job := jobs.find_job_by_idempotency_key(self.database, *idempotency)
            ):
                return existing_job
            self.database.validate_free_space()
            if owner is not None:
                self._validate_unfinished_job_count(owner)
            submission = job_type.prepare_submission(self.database, request)
            submission = replace(submission, submitted_request=submitted_request)
            validate_job_limits(submission)
            queue, shard_count = self._select_placement(submission)
            placement = (Queue.BULK if owner is None else queue, shard_count)
            created = jobs.create_job(
                self.database, job_type.name, submission, placement, idempotency, owner
            )
            if created:
                job, messages = created
                self.broker.send_messages(messages)
                log_context = {"job_id": job["id"], "kind": job_type.name, "owner": owner}
                logger.info("Job %s (%s) accepted", job["id"], job_type.name, extra=log_context)
                return job

    def submit_batch_job[Request: Record](
        self,
        job_type: JobType[Request, Any, Any],
        request: Request,
        slot: jobs.BatchSlot,
        owner: str | None,
        submitted_request: dict[str, Any],
    ) -> bool:
        """Fill `slot` with a job in the bulk queue. Return False if it is not its batch's next.

        Raises:
            InputError: The inputs are invalid or exceed a limit.
        """
        submission = job_type.prepare_submission(self.database, request)
        submission = replace(submission, batch_slot=slot, submitted_request=submitted_request)
        validate_job_limits(submission)
        _, shard_count = self._select_placement(submission)
        placement = (Queue.BULK, shard_count)
        created = jobs.create_job(self.database, job_type.name, submission, placement, owner=owner)
        if created:
            self.broker.send_messages(created[1])
        return created is not None

    def _validate_unfinished_job_count(self, owner: str) -> None:
        if jobs.count_unfinished_jobs(self.database, owner) >= LIMITS.max_queued_jobs:
            raise BusyError(
                f"This API key has reached the limit of {LIMITS.max_queued_jobs:,} unfinished jobs."
                " Wait for some to finish, or cancel them."
            )

    def _select_placement(self, submission: jobs.JobSubmission) -> tuple[Queue, int]:
        """Return the queue and the shard count of `submission`."""
        shard_seconds = self.settings.shard_seconds
        if shard_seconds is None:
            is_large = submission.cpu_seconds >= _SHARD_SECONDS
            has_one_worker = is_large and self._has_one_worker()  # a small job skips the query
            shard_seconds = _ONE_WORKER_SHARD_SECONDS if has_one_worker else _SHARD_SECONDS
        return select_queue_and_shard_count(submission, shard_seconds)

    def _has_one_worker(self) -> bool:
        if self.database.is_embedded:
            return True
        process_counts = workers.count_live_processes(self.database)
        return max(process_counts[queue] for queue in Queue) == 1


def validate_job_limits(submission: jobs.JobSubmission) -> None:
    """Raise `InputError` if the estimated time or output of `submission` exceeds its limit."""
    if submission.cpu_seconds > LIMITS.max_job_cpu_seconds:
        raise InputError(
            f"The job would take about {submission.cpu_seconds:,.0f} seconds of processor time, "
            f"and the limit is {LIMITS.max_job_cpu_seconds:,g}."
        )
    if submission.output_size.byte_count > LIMITS.max_output_bytes:
        raise InputError(
            f"The job would store about {submission.output_size.byte_count:,} bytes, and the limit "
            f"is {LIMITS.max_output_bytes:,}.",
            field=submission.output_size.field,
        )


def hash_request(job_type: JobType[Any, Any, Any], request: Record) -> str:
    """Hash `request` as sent, not as resolved: a retry may find a newer snapshot of its ticker."""
    canonical_json = json.dumps([job_type.name, request.model_dump(mode="json")], sort_keys=True)
    return hashlib.sha256(canonical_json.encode()).hexdigest()
