"""Advances each batch: submits its tickers' jobs a few at a time, and stores its summary."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy.exc import OperationalError

from volvane.app.broker import Queue
from volvane.app.db import batches, jobs
from volvane.app.db.batches import OpenBatch
from volvane.app.db.leases import JobClaim, store_job_result
from volvane.app.errors import NotFoundError, Problem, build_input_problem, build_problem
from volvane.app.jobs.batch.handler import summarize_batch
from volvane.app.jobs.batch.inputs import BatchInputs, build_item_request
from volvane.app.jobs.batch.schemas import BatchRequest
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.submission import JobSubmitter
from volvane.core.errors import InputError
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.worker.output_files import OutputFiles

_PROGRESS_BEFORE_SUMMARY = 0.99
_MIN_PROGRESS_STEP = 0.002  # bounds the writes of a batch's progress

logger = logging.getLogger(__name__)


class BatchRunner:
    """Advances every open batch. Any number of runners may run concurrently.

    All batches together keep at most `Settings.scheduled_at_once` jobs in the bulk queue, so that
    no other job waits behind a whole batch. The next job goes to the owner with the fewest.
    """

    def __init__(self, submitter: JobSubmitter) -> None:
        self._submitter = submitter
        self._database = submitter.database
        self._requests: dict[str, BatchRequest] = {}

    def advance_batches(self) -> bool:
        """Record progress, finish batches and submit jobs, once. Return whether any was open."""
        open_batches = batches.list_open_batches(self._database)
        cached_requests = self._requests
        self._requests = {}
        for batch in open_batches:
            with self._isolate_failure(batch):
                request = cached_requests.get(batch.id) or self._load_request(batch)
                self._requests[batch.id] = request
                self._record_progress(batch, request)
        while batch_to_serve := self._select_next_batch(open_batches):
            with self._isolate_failure(batch_to_serve):
                self._submit_next_job(batch_to_serve)
        return bool(open_batches)

    @contextmanager
    def _isolate_failure(self, batch: OpenBatch) -> Iterator[None]:
        """Fail `batch` on an unexpected exception, so that the other batches continue."""
        try:
            yield
        except OperationalError:
            raise
        except NotFoundError:  # it was deleted since it was listed
            self._requests.pop(batch.id, None)
        except Exception:
            logger.exception("Batch %s failed", batch.id, extra={"job_id": batch.id})
            self._requests.pop(batch.id, None)
            batches.fail_batch(self._database, batch.id, _build_internal_problem())

    def _load_request(self, batch: OpenBatch) -> BatchRequest:
        return BatchRequest.model_validate(jobs.get_job(self._database, batch.id)["request"])

    def _record_progress(self, batch: OpenBatch, request: BatchRequest) -> None:
        finished_count = batch.submitted_count - batch.active_count
        if finished_count == len(request.tickers):
            self._store_summary(batch, request)
            return
        fraction = (finished_count + batch.active_progress) / len(request.tickers)
        progress = _PROGRESS_BEFORE_SUMMARY * fraction
        if progress >= batch.progress + _MIN_PROGRESS_STEP:
            batches.record_batch_progress(self._database, batch.id, progress)

    def _select_next_batch(self, open_batches: list[OpenBatch]) -> OpenBatch | None:
        """Return the batch whose job is submitted next, or None if there is no capacity or none."""
        active_counts: Counter[str | None] = Counter()
        for batch in open_batches:
            active_counts[batch.owner] += batch.active_count
        if active_counts.total() >= self._submitter.settings.scheduled_at_once:
            return None
        waiting_batches = (
            batch
            for batch in open_batches
            if batch.id in self._requests
            and batch.submitted_count < len(self._requests[batch.id].tickers)
        )
        return min(
            waiting_batches,
            key=lambda batch: (
                active_counts[batch.owner],
                batch.active_count,
                batch.submitted_count,
            ),
            default=None,
        )

    def _submit_next_job(self, batch: OpenBatch) -> None:
        """Give the next ticker of `batch` a job, which has failed if its inputs are invalid."""
        request = self._requests[batch.id]
        job_type = JOB_TYPES[request.kind]
        slot = jobs.BatchSlot(batch.id, batch.submitted_count)
        ticker = request.tickers[slot.batch_index]
        item_request = build_item_request(job_type, request, ticker)
        submitted_request = self._build_submitted_request(batch, ticker)
        try:
            is_inserted = self._submitter.submit_batch_job(
                job_type, item_request, slot, batch.owner, submitted_request
            )
            batch.active_count += 1
        except OperationalError:
            raise
        except Exception as error:
            if not isinstance(error, InputError):
                logger.exception("%s failed in batch %s", ticker, batch.id)
            is_inserted = batches.insert_rejected_job(
                self._database,
                slot,
                build_input_problem(error)
                if isinstance(error, InputError)
                else _build_internal_problem(),
                kind=job_type.name,
                ticker=ticker,
                request=item_request.model_dump(mode="json"),
                submitted_request=submitted_request,
                owner=batch.owner,
                queue=Queue.BULK,
            )
        batch.submitted_count += 1
        if not is_inserted:  # the batch has ended, or another runner is ahead
            del self._requests[batch.id]

    def _build_submitted_request(self, batch: OpenBatch, ticker: str) -> dict[str, Any]:
        """Return the request for `ticker` as the owner of `batch` would have written it."""
        fields = batches.get_submitted_job_fields(self._database, batch.id)
        return fields | {"series": (fields.get("series") or {}) | {"ticker": ticker}}

    def _store_summary(self, batch: OpenBatch, request: BatchRequest) -> None:
        job = jobs.get_job(self._database, batch.id)
        inputs = BatchInputs(
            request=request,
            job_type=JOB_TYPES[request.kind],
            finished_jobs=batches.iterate_batch_jobs(self._database, batch.id),
        )
        with ExecutionContext(1) as context:
            output = summarize_batch(inputs, context)
        # No worker claims a batch, so its attempt stays 0. A second runner finds that it has ended.
        claim = JobClaim(
            id=batch.id,
            attempt=0,
            kind=job["kind"],
            request=job["request"],
            warnings=job["warnings"],
            parent=None,
            shard=None,
            shards=0,
        )
        result = output.add_table_row_counts().model_dump(mode="json")
        with OutputFiles() as output_files:
            for name, frame in output.tables.items():
                output_files.add_table(name, frame)
            store_job_result(self._database, claim, result, output_files.files, output.warnings)


def _build_internal_problem() -> Problem:
    return build_problem(500, "Volvane failed. The scheduler's log has more.")
