"""Server mode: a prefork worker for each queue, so that a crash costs one job one attempt."""

import gc
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import billiard
from celery import signals

from volvane.app.broker import Queue
from volvane.app.db.database import Database
from volvane.app.settings import Settings
from volvane.worker.consumer import Consumer
from volvane.worker.kernels import prepare_kernels

# A worker that exits sooner after its start would do so again, so it is not restarted.
_MIN_UPTIME_SECONDS = 3

logger = logging.getLogger(__name__)


def run_workers(settings: Settings, queues: Sequence[Queue]) -> int:
    """Fork a worker for each of `queues`, until SIGTERM or SIGINT, and restart any that exits.

    Celery exits on errors that it cannot recover from, some of which follow a broker's restart.

    Returns:
        The exit code: 1 if a worker could not stay up or stopped with an error, otherwise 0.
    """
    # Before forking, so that each child inherits the kernels that are ready.
    compiler = prepare_kernels(waits_for_compiler=False)
    gc.freeze()  # otherwise each child's garbage collector would write to, and copy, every page
    fork_context = multiprocessing.get_context("fork")
    children: dict[Queue, BaseProcess] = {}
    start_times: dict[Queue, float] = {}
    is_stopping = False

    def start_child(queue: Queue) -> None:
        child = fork_context.Process(target=_consume_queue, args=(settings, queue, os.getpid()))
        child.start()
        children[queue] = child
        start_times[queue] = time.monotonic()

    def terminate_children(*_: object) -> None:
        nonlocal is_stopping
        is_stopping = True
        for child in children.values():
            child.terminate()

    for queue in queues:
        start_child(queue)
    signal.signal(signal.SIGTERM, terminate_children)
    signal.signal(signal.SIGINT, terminate_children)
    has_failed = False
    while not (is_stopping or has_failed):
        # A pool's processes inherit the sentinel, so an exit does not always close it.
        wait([child.sentinel for child in children.values()], timeout=1)
        if compiler:
            compiler.poll()
        for queue in [queue for queue, child in children.items() if not child.is_alive()]:
            has_failed |= time.monotonic() - start_times[queue] < _MIN_UPTIME_SECONDS
            if not (is_stopping or has_failed):
                logger.error("The worker of the queue %s exited, and is restarted", queue)
                start_child(queue)
    was_requested = is_stopping
    terminate_children()
    for child in children.values():
        child.join()
    return int(not was_requested or any(child.exitcode for child in children.values()))


def _consume_queue(settings: Settings, queue: Queue, parent_pid: int) -> None:
    """Run a prefork worker for `queue`, until a signal arrives or `parent_pid` exits."""
    for signal_number in (signal.SIGTERM, signal.SIGINT):  # a restart inherits the parent's handler
        signal.signal(signal_number, signal.SIG_DFL)
    billiard.set_start_method("fork", force=True)  # on macOS, spawned children would lack the task
    # This process and each of its children have one connection, which heartbeats share.
    database = Database(settings.database_url, max_connections=1)
    database.set_idle_transaction_timeout(settings.lease_seconds)
    consumer = Consumer(settings, database, [queue], pool="prefork")

    def drop_inherited_connections(**_: object) -> None:
        database.reset_after_fork()

    def shut_down_consumer(**_: object) -> None:
        consumer.shut_down()

    def terminate_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    signals.worker_process_init.connect(drop_inherited_connections)
    signals.worker_shutting_down.connect(shut_down_consumer)
    threading.Thread(target=terminate_when_orphaned, daemon=True).start()
    consumer.controllers[0].start()
