"""The entry point of each of the service's processes."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from volvane.admin_helpers import ensure_current_schema, prepare_embedded_database_url
from volvane.app.broker import Queue
from volvane.app.db.database import Database
from volvane.app.settings import MEMORY_BROKER_URL, Settings
from volvane.data_directory import lock_data_directory, publish_service_url
from volvane.http_server import ApiServer, get_listener_url, open_listener
from volvane.logs import LogFormat, configure_logging
lazy from volvane.worker.embedded import run_embedded_backend
lazy from volvane.worker.scheduler import run_periodic_tasks
lazy from volvane.worker.server import run_workers

_MIN_IDLE_TRANSACTION_TIMEOUT_SECONDS = 30
_MAX_CONNECTIONS = 8  # of an API or a scheduler. docs/operations.md has the budget

logger = logging.getLogger(__name__)


def run_embedded_service(
    host: str, port: int, data_dir: Path, *, on_start: Callable[[str], None] | None = None
) -> None:
    """Run the API, the workers and the scheduler in this process, until it is signalled.

    Args:
        host: The address to listen on.
        port: The port to listen on, or 0 for any free port.
        data_dir: The data directory, which stays locked while the service runs.
        on_start: Called with the service's URL, in a daemon thread.
    """
    with lock_data_directory(data_dir):
        settings = _load_embedded_settings(data_dir)
        database = _initialize_process(settings, default_log_format="text")
        with (
            open_listener(host, port, database) as listener,
            run_embedded_backend(settings, database, is_persistent=True),
        ):
            url = get_listener_url(listener)
            publish_service_url(data_dir, url)
            logger.info("The data directory is %s", data_dir)
            if on_start:
                threading.Thread(target=on_start, args=[url], daemon=True).start()
            ApiServer(settings, database).run([listener])


@contextmanager
def run_temporary_service(data_dir: Path) -> Iterator[str]:
    """Run embedded mode in background threads and yield its URL. The caller locks `data_dir`."""
    settings = _load_embedded_settings(data_dir)
    database = Database(settings.database_url)
    ensure_current_schema(database)
    with (
        open_listener("127.0.0.1", 0, database) as listener,
        run_embedded_backend(settings, database, is_persistent=False),
    ):
        server = ApiServer(settings, database)
        threading.Thread(target=server.run, args=[[listener.dup()]], daemon=True).start()
        yield get_listener_url(listener)


def run_api(host: str, port: int) -> None:
    """Run server mode's API on `host` and `port`."""
    settings = Settings()
    database = _initialize_process(settings, default_log_format="json")
    with open_listener(host, port, database) as listener:
        ApiServer(settings, database).run([listener])


def run_worker(queue_name: str | None, *, slot_count: int | None, thread_count: int | None) -> None:
    """Run server mode's workers, and exit with their exit code.

    Args:
        queue_name: The one queue to consume, or None for every queue.
        slot_count: Overrides VOLVANE_SLOTS, unless None.
        thread_count: Overrides VOLVANE_THREADS, unless None.
    """
    if sys.platform == "win32":
        sys.exit("A worker needs fork, which Windows lacks. Use `volvane serve`, or a container.")
    if queue_name is not None and queue_name not in Queue:
        sys.exit(f"Unknown --queue {queue_name!r}. The queues are {', '.join(Queue)}.")
    settings = Settings()
    database = _initialize_process(settings, default_log_format="json")
    database.engine.dispose()  # a connection must not cross a fork
    overrides = {"slots": slot_count or settings.slots, "threads": thread_count or settings.threads}
    queues = [Queue(queue_name)] if queue_name else list(Queue)
    sys.exit(run_workers(settings.model_copy(update=overrides), queues))


def run_scheduler() -> None:
    """Run server mode's scheduler, until the process is signalled."""
    settings = Settings()
    database = _initialize_process(settings, default_log_format="json")
    with run_periodic_tasks(settings, database):
        logger.info("The scheduler is running")
        threading.Event().wait()


def _load_embedded_settings(data_dir: Path) -> Settings:
    """Read the settings, with the SQLite database in `data_dir` and the in-memory broker."""
    return Settings(
        database_url=prepare_embedded_database_url(data_dir), broker_url=MEMORY_BROKER_URL
    )


def _initialize_process(settings: Settings, *, default_log_format: LogFormat) -> Database:
    """Configure logging and SIGTERM, and return the database, with its schema checked."""
    configure_logging(settings.log_format or default_log_format)
    # uvicorn re-raises the signal after its shutdown. SystemExit lets our context managers exit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    database = Database(settings.database_url, max_connections=_MAX_CONNECTIONS)
    database.set_idle_transaction_timeout(
        max(settings.lease_seconds, _MIN_IDLE_TRANSACTION_TIMEOUT_SECONDS)
    )
    ensure_current_schema(database)
    return database
