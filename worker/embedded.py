"""Embedded mode: SQLite, an in-memory broker, and the workers as threads of this process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from volvane.app.broker import Queue
from volvane.app.db import recovery
from volvane.app.db.database import Database
from volvane.app.settings import Settings
from volvane.worker.consumer import Consumer
from volvane.worker.kernels import limit_blas_threads, prepare_kernels
from volvane.worker.scheduler import run_periodic_tasks


@contextmanager
def run_embedded_backend(
    settings: Settings, database: Database, *, is_persistent: bool
) -> Iterator[None]:
    """Run the workers and the scheduler on background threads until the context exits.

    Args:
        settings: The service's settings.
        database: A database from which no other process runs jobs.
        is_persistent: False for a service that handles one command, and so loads kernels only
            on demand and starts no scheduled runs.
    """
    database.enable_space_release()
    # The previous process has exited, so its claims are stale and its in-memory messages are lost.
    recovery.requeue_expired_leases(database, settings.max_crashes, all_running=True)
    recovery.mark_all_messages_unsent(database)

    consumer = Consumer(settings, database, list(Queue), pool="threads")
    initialize_numerics = prepare_kernels if is_persistent else limit_blas_threads
    threading.Thread(target=initialize_numerics, daemon=True).start()
    for controller in consumer.controllers:
        threading.Thread(target=controller.start, daemon=True).start()
    try:
        with run_periodic_tasks(settings, database, is_persistent=is_persistent):
            yield
    finally:
        consumer.shut_down()
