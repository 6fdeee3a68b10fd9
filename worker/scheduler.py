"""The service's periodic tasks, each in a loop on its own thread.

They are not Celery beat tasks, because they must keep running when the broker is down and when
every worker slot is busy. They coordinate through the database, so any number of schedulers may
run.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from sqlalchemy.exc import OperationalError

from volvane.app.broker import Broker
from volvane.app.db import events, retention, schedules, workers
from volvane.app.db.database import Database
from volvane.app.db.faults import format_database_error
from volvane.app.jobs.submission import JobSubmitter
from volvane.app.prices.providers import DirectoryWatcher
from volvane.app.schedules.event_schemas import Change
from volvane.app.settings import Settings
from volvane.worker.batch_runner import BatchRunner
from volvane.worker.scheduling.runner import ScheduleRunner
from volvane.worker.scheduling.webhook import WebhookSender
from volvane.worker.sweeper import Sweeper

_BUSY_INTERVAL_SECONDS = 0.05

logger = logging.getLogger(__name__)


class PeriodicTask(NamedTuple):
    """A function that the scheduler calls repeatedly.

    Attributes:
        function: Returns a truthy value if it may have more work, in which case it is called
            again after `_BUSY_INTERVAL_SECONDS`.
        interval_seconds: The delay after any other call.
    """

    function: Callable[[], object]
    interval_seconds: float


@contextmanager
def run_periodic_tasks(
    settings: Settings, database: Database, *, is_persistent: bool = True
) -> Iterator[None]:
    """Run the periodic tasks until the context exits.

    If `is_persistent` is false, the service handles one command: it recovers jobs and advances
    open runs and batches, but initiates no work.
    """
    broker = Broker(settings.broker_url, database)
    submitter = JobSubmitter(settings, database, broker)
    runner = ScheduleRunner(submitter)
    tasks = [
        PeriodicTask(Sweeper(settings, database, broker).recover_jobs, interval_seconds=1),
        PeriodicTask(runner.advance_runs, interval_seconds=0.5),
        PeriodicTask(BatchRunner(submitter).advance_batches, interval_seconds=0.25),
    ]
    if is_persistent:
        tasks += _build_persistent_tasks(settings, database)
    stop_event = threading.Event()
    for task in tasks:
        threading.Thread(target=_repeat_task, args=(task, stop_event), daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
        runner.shut_down()


def _build_persistent_tasks(settings: Settings, database: Database) -> list[PeriodicTask]:
    """Return the tasks that only a persistent service runs, as far as `settings` enable them."""
    record_heartbeat = partial(
        workers.record_heartbeat,
        database,
        workers.generate_process_name(),
        workers.SCHEDULER_ROLE,
        ttl_seconds=settings.lease_seconds,
    )
    tasks = [PeriodicTask(record_heartbeat, interval_seconds=settings.lease_seconds / 3)]
    if database.is_embedded:
        tasks.append(PeriodicTask(database.release_free_space, interval_seconds=60))
    if settings.retention_days:
        purge_rows = partial(retention.purge_expired_rows, database, settings.retention_days)
        tasks.append(PeriodicTask(purge_rows, interval_seconds=600))
    tasks.append(PeriodicTask(partial(_start_due_runs, database), interval_seconds=1))
    if watcher := DirectoryWatcher.from_environment():
        import_files = partial(_import_price_files, settings, database, watcher)
        tasks.append(PeriodicTask(import_files, interval_seconds=2))
    if settings.webhook_url and settings.webhook_secret:
        sender = WebhookSender(
            database,
            url=settings.webhook_url.get_secret_value(),
            secret=settings.webhook_secret.get_secret_value(),
        )
        tasks.append(PeriodicTask(sender.deliver_next_event, interval_seconds=1))
    return tasks


def _repeat_task(task: PeriodicTask, stop_event: threading.Event) -> None:
    """Call `task` until `stop_event` is set. Exceptions are logged, and do not end the loop."""
    while not stop_event.is_set():
        has_more_work = False
        try:
            has_more_work = bool(task.function())
        except OperationalError as error:
            logger.warning("%s", format_database_error(error))
        except Exception:
            if not stop_event.is_set():
                logger.exception("A periodic task failed")
        stop_event.wait(_BUSY_INTERVAL_SECONDS if has_more_work else task.interval_seconds)


def _start_due_runs(database: Database) -> list[str]:
    return schedules.start_due_runs(database, database.get_current_time())


def _import_price_files(settings: Settings, database: Database, watcher: DirectoryWatcher) -> None:
    """Import the new files in the price directory, and store an event for each failure."""
    should_deliver = settings.webhook_url is not None
    for name, message in watcher.poll_directory(database):
        failure = Change(kind="refresh_failed", message=message)
        with database.begin_write() as transaction:
            events.insert_events(transaction, name, [failure], should_deliver=should_deliver)
