"""One attempt at a job or a shard: claim its row, run it under a heartbeat, store its output."""

import logging
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Concatenate

from sqlalchemy.exc import OperationalError
from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_fixed,
)

from volvane.app.cancellation import LOADING_CONTEXT
from volvane.app.db import leases, recovery
from volvane.app.db.database import Database
from volvane.app.db.faults import describe_storage_fault
from volvane.app.db.leases import JobClaim, Lease
from volvane.app.errors import Problem, build_input_problem, build_problem
from volvane.app.jobs.outputs import ChunkedComputation, HandlerResult, JobOutput, run_to_completion
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.settings import Settings
from volvane.core.errors import InputError
from volvane.core.numerics.execution_context import ExecutionContext, StoppedError
from volvane.worker import sharding
from volvane.worker.cpu_quota import count_usable_cores
from volvane.worker.output_files import OutputFiles

_HEARTBEAT_SECONDS = 0.25  # also the delay before a cancelled job stops
_RETRY_DELAY_SECONDS = 0.5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Executor:
    """Runs jobs for the worker `name`, and claims no more once `is_shutting_down` returns True."""

    settings: Settings
    database: Database
    name: str
    is_shutting_down: Callable[[], bool] = lambda: False

    def execute(self, row_id: str) -> None:
        """Run row `row_id` if it is queued. After a shard, run the job's others and its merge."""
        if self.is_shutting_down():
            return
        claim = self._call_with_retry(leases.claim_job, row_id, self._lease)
        if claim is None:
            return
        with ExecutionContext(self.settings.threads or count_usable_cores()) as context:
            # All the shards of a job share one load of its inputs.
            get_handler_result = cache(partial(self._run_handler, claim, context))
            while claim and not self.is_shutting_down():
                claim = self._run_attempt(claim, get_handler_result, context)
        if claim:  # claimed after the shutdown had requeued this worker's other rows
            self._call_with_retry(recovery.requeue_worker_jobs, self.name)

    @property
    def _lease(self) -> Lease:
        return Lease(self.name, self.settings.lease_seconds)

    def _run_attempt(
        self,
        claim: JobClaim,
        get_handler_result: Callable[[], HandlerResult[Any]],
        context: ExecutionContext,
    ) -> JobClaim | None:
        """Run `claim` and record any failure. Returns the next claim of the same job, if any."""
        context.reset()
        log_context = _build_log_context(claim)
        try:
            with self._run_heartbeat(claim, context):
                return self._process_claim(claim, get_handler_result(), context)
        except StoppedError:
            logger.info(
                "Job %s stopped: it was cancelled, deleted or requeued", claim.id, extra=log_context
            )
        except InputError as error:
            logger.info("Job %s failed: %s", claim.id, error, extra=log_context)
            self._fail_job(claim, build_input_problem(error))
        except Exception as error:
            if storage_fault := describe_storage_fault(error):
                logger.exception("Job %s failed: %s", claim.id, storage_fault, extra=log_context)
                self._fail_job(claim, build_problem(507, storage_fault))
            elif isinstance(error, OperationalError):
                message = "Job %s lost the database, and will be run again"
                logger.exception(message, claim.id, extra=log_context)
            else:
                logger.exception("Job %s failed", claim.id, extra=log_context)
                detail = f"Volvane failed on job {claim.id}. The worker's log has more."
                self._fail_job(claim, build_problem(500, detail))
        return None

    def _run_handler(self, claim: JobClaim, context: ExecutionContext) -> HandlerResult[Any]:
        job_type = JOB_TYPES[claim.kind]
        request = job_type.request_schema.model_validate(claim.request)
        with LOADING_CONTEXT.set(context):
            inputs = self._call_with_retry(job_type.load_inputs, request)
        return job_type.run(inputs, context)

    def _process_claim(
        self, claim: JobClaim, handler_result: HandlerResult[Any], context: ExecutionContext
    ) -> JobClaim | None:
        """Finish a whole job, compute one shard, or merge the shards, as `claim` requires."""
        if not (isinstance(handler_result, ChunkedComputation) and claim.shards):
            self._store_output(claim, run_to_completion(handler_result, context))
        elif claim.shard is not None:
            with OutputFiles() as output_files:
                sharding.compute_shard(
                    handler_result,
                    output_files,
                    context,
                    shard_index=claim.shard,
                    shard_count=claim.shards,
                    slot_count=self.settings.slots,
                )
                return self._call_with_retry(
                    leases.finish_shard, claim, output_files.files, self._lease
                )
        elif merged := self._call_with_retry(sharding.merge_shards, claim):
            output = handler_result.build_output(merged)
            self._store_output(claim, output, stored_tables=handler_result.row_tables)
        else:  # the shards are from another version; the sweeper deletes them
            self._store_output(replace(claim, shards=0), run_to_completion(handler_result, context))
        return None

    def _store_output(
        self, claim: JobClaim, output: JobOutput[Any], stored_tables: Container[str] = ()
    ) -> None:
        """Store `output`, except the tables in `stored_tables`, which its shards have written."""
        result = output.add_table_row_counts().model_dump(mode="json")
        with OutputFiles() as output_files:
            for name, frame in output.tables.items():
                if name in stored_tables:
                    output_files.count_table_bytes(int(frame.estimated_size()))
                else:
                    output_files.add_table(name, frame)
            files = output_files.files
            is_stored = self._call_with_retry(
                leases.store_job_result,
                claim,
                result,
                files,
                output.warnings,
                output.fits,
                output.recomputable_tables,
                output.portfolio_summary,
            )
        if not is_stored:
            raise StoppedError
        logger.info("Job %s (%s) finished", claim.id, claim.kind, extra=_build_log_context(claim))

    def _fail_job(self, claim: JobClaim, error: Problem) -> None:
        self._call_with_retry(leases.fail_job, claim, error)
        recovery.clean_up_shards(self.database)

    def _call_with_retry[**P, R](
        self, operation: Callable[Concatenate[Database, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call `operation` with the database, retrying `OperationalError` for `lease_seconds`.

        The lease has expired by then, so the error propagates and the sweeper requeues the job.
        A first attempt that was slower than that is still retried once.
        """
        retrying = Retrying(
            retry=retry_if_exception_type(OperationalError),
            stop=stop_after_delay(self.settings.lease_seconds) & stop_after_attempt(2),
            wait=wait_fixed(_RETRY_DELAY_SECONDS),
            reraise=True,
        )
        return retrying(operation, self.database, *args, **kwargs)

    @contextmanager
    def _run_heartbeat(self, claim: JobClaim, context: ExecutionContext) -> Iterator[None]:
        """Renew the lease of `claim` on a thread, and stop `context` if the claim is lost."""
        is_finished = threading.Event()

        def renew_until_finished() -> None:
            while not is_finished.wait(_HEARTBEAT_SECONDS):
                try:
                    if not leases.renew_job_lease(
                        self.database, claim, context.progress, self._lease
                    ):
                        context.request_stop()
                        return
                except OperationalError as error:
                    message = "Job %s could not renew its lease: %s"
                    logger.warning(message, claim.id, error.orig, extra=_build_log_context(claim))

        thread = threading.Thread(target=renew_until_finished, name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_finished.set()
            thread.join()  # a late renewal would otherwise stop the next shard


def _build_log_context(claim: JobClaim) -> dict[str, object]:
    return {"job_id": claim.job_id, "shard": claim.shard, "attempt": claim.attempt}
