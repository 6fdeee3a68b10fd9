"""Waiting for jobs to change, without holding a thread or a connection for each client."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from sqlalchemy.exc import SQLAlchemyError
lazy import psycopg

from volvane.app.db import jobs
from volvane.app.db.database import Database
from volvane.app.db.jobs import JobState
from volvane.app.db.schema import UNFINISHED_STATUSES

_POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)


class JobWatcher:
    """Wakes waiters on the database's notifications. One shared poll covers any that are lost."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self.is_released = False

    @asynccontextmanager
    async def run_listeners(self) -> AsyncIterator[None]:
        """Listen for job changes until the context exits."""
        loop = asyncio.get_running_loop()
        tasks = [loop.create_task(self._poll_job_states())]
        if not self._database.is_embedded:
            tasks.append(loop.create_task(self._listen_for_notifications()))
        with self._database.subscribe_to_local_changes(
            lambda job_id: loop.call_soon_threadsafe(self._wake_waiters, job_id)
        ):
            yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def stream_job_states(self, job_id: str) -> AsyncGenerator[JobState]:
        """Yield the job's state now and after each change, until it ends or is deleted."""
        wake_event = asyncio.Event()
        last_state = None
        self._waiters[job_id].add(wake_event)  # before the first read, so no change is missed
        try:
            while last_state is None or (
                last_state.status in UNFINISHED_STATUSES and not self.is_released
            ):
                if last_state is not None:
                    await wake_event.wait()
                    wake_event.clear()
                states = await asyncio.to_thread(jobs.get_job_states, self._database, [job_id])
                state = states.get(job_id)
                if state is None:
                    return
                if state != last_state:
                    last_state = state
                    yield state
        finally:
            self._waiters[job_id].discard(wake_event)
            if not self._waiters[job_id]:
                del self._waiters[job_id]

    async def wait_for_job(self, job_id: str, timeout_seconds: float) -> None:
        """Return once the job has ended, or after `timeout_seconds`."""
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(timeout_seconds),
                aclosing(self.stream_job_states(job_id)) as states,
            ):
                async for _ in states:
                    pass

    def release_waiters(self) -> None:
        """End every current and future wait, for shutdown."""
        self.is_released = True
        for job_id in self._waiters:
            self._wake_waiters(job_id)

    def _wake_waiters(self, job_id: str) -> None:
        for wake_event in self._waiters.get(job_id, ()):
            wake_event.set()

    async def _poll_job_states(self) -> None:
        previous_states: dict[str, JobState] = {}
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if job_ids := list(self._waiters):
                with suppress(SQLAlchemyError):  # the next poll tries again
                    states = await asyncio.to_thread(jobs.get_job_states, self._database, job_ids)
                    for job_id in job_ids:
                        if job_id not in states or states[job_id] != previous_states.get(job_id):
                            self._wake_waiters(job_id)
                    previous_states = states

    async def _listen_for_notifications(self) -> None:
        while True:
            try:
                await self._database.listen_for_all_changes(self._wake_waiters)
            except psycopg.Error as error:
                logger.warning("Lost the database's notifications: %s", error)
            await asyncio.sleep(1)
