"""The Celery broker, which notifies workers of job ids. The job's row is the source of truth."""

import logging
import math
import os
from collections.abc import Sequence
from enum import StrEnum
from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from kombu.exceptions import ChannelError, KombuError
lazy import redis

from volvane.app.db import recovery
from volvane.app.db.database import Database
from volvane.app.db.jobs import JobMessage, JobSubmission
from volvane.app.settings import MEMORY_BROKER_URL

RUN_JOB_TASK = "volvane.run_job"
_SHORT_QUEUE_MAX_CPU_SECONDS = 0.5
_LONG_QUEUE_MAX_CPU_SECONDS = 20
_MAX_SHARDS = 256
_TLS_DEFAULTS = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}  # kombu's: no checks
_PROBE_KEY = "volvane:probe"

logger = logging.getLogger(__name__)


class Queue(StrEnum):
    """A job queue. Each has separate workers, so short jobs never wait behind long ones."""

    SHORT = "short"
    LONG = "long"
    BULK = "bulk"


def select_queue_and_shard_count(job: JobSubmission, shard_seconds: float) -> tuple[Queue, int]:
    """Choose the queue and the number of shards for `job`, from its estimated CPU time.

    Args:
        job: The job, with its `cpu_seconds` and `chunk_count`.
        shard_seconds: The CPU time, in seconds, from which a job is sharded.

    Returns:
        The queue, and the shard count, which is 0 if the job is not sharded.
    """
    if job.cpu_seconds < _SHORT_QUEUE_MAX_CPU_SECONDS:
        queue = Queue.SHORT
    elif job.cpu_seconds < _LONG_QUEUE_MAX_CPU_SECONDS:
        queue = Queue.LONG
    else:
        queue = Queue.BULK
    if job.chunk_count == 1 or job.cpu_seconds < shard_seconds:
        return queue, 0
    # Each shard adds some milliseconds of overhead, and doubling the shard count halves the idle
    # time at the end. So the count grows with the square root of the work. It is a multiple of
    # four, so that it divides evenly among workers.
    shard_count = 4 * round(math.sqrt(job.cpu_seconds / shard_seconds))
    return queue, min(shard_count, job.chunk_count, _MAX_SHARDS)


def create_celery_app(broker_url: str) -> Celery:
    """Configure Celery to deliver only job ids: the database has the state, results and retries."""
    # These variables belong to the operator's other applications, but Celery prefers them to any
    # configuration. So would its Django integration, which `fixups` disables.
    for variable in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[variable]
    celery = Celery(
        "volvane", broker=_add_tls_defaults(broker_url), set_as_current=False, fixups=[]
    )
    redis_options = {
        "socket_timeout": 2,
        "socket_connect_timeout": 2,
        "socket_keepalive": True,
        "max_retries": 0,  # otherwise a publish blocks for seconds while Redis is down
        # The sweeper resends lost messages, and an ack that Redis missed would leak a slot.
        "ack_emulation": False,
    }
    celery.conf.update(
        task_ignore_result=True,
        task_acks_late=True,  # with a prefetch multiplier of 1, a busy worker reserves no extra job
        worker_prefetch_multiplier=1,
        task_publish_retry=False,  # the sweeper retries
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_enable_remote_control=False,  # jobs are cancelled through their row
        worker_hijack_root_logger=False,
        worker_proc_alive_timeout=60,
        broker_transport_options=(
            {"polling_interval": 0.01} if broker_url == MEMORY_BROKER_URL else redis_options
        ),
    )
    return celery


def _add_tls_defaults(broker_url: str) -> str:
    """Make a `rediss` URL verify the certificate and the host name, unless its query opts out."""
    if not broker_url.startswith("rediss:"):
        return broker_url
    address, _, query = broker_url.partition("?")
    return f"{address}?{urlencode(_TLS_DEFAULTS | dict(parse_qsl(query)))}"


class Broker:
    """Publishes the ids of committed jobs to the broker at `url`."""

    def __init__(self, url: str, database: Database) -> None:
        self._celery = create_celery_app(url)
        self._is_redis = url.startswith("redis")
        self._database = database

    def send_messages(self, messages: Sequence[JobMessage]) -> None:
        """Publish `messages` until one fails. The sweeper resends any not marked as sent."""
        sent_messages = []
        for message in messages:
            try:
                self._celery.send_task(
                    RUN_JOB_TASK, [message.id], queue=message.queue, ignore_result=True
                )
            except _get_broker_error_types() as error:
                logger.warning(
                    "Cannot publish job %s to the broker, and will retry: %s",
                    message.id,
                    error,
                    extra={"job_id": message.id},
                )
                break
            sent_messages.append(message)
        if sent_messages:
            recovery.mark_messages_sent(self._database, sent_messages)

    def get_queue_depths(self) -> dict[Queue, int] | None:
        """Return the number of messages in each queue, or None if the broker has a fault."""
        connection: Any  # kombu's stubs lack the channel's methods
        with self._celery.connection_for_write() as connection:
            try:
                return {queue: _count_messages(connection, queue) for queue in Queue}
            except _get_broker_error_types():
                return None

    def find_fault(self) -> str | None:
        """Return why the broker would not accept a message, or None if it would."""
        if not self._is_redis:
            return None
        connection: Any
        with self._celery.connection_for_write() as connection:
            try:
                connection.default_channel.client.set(_PROBE_KEY, 1, ex=1)
            except _get_broker_error_types() as error:
                logger.warning("The broker cannot accept messages: %s", error)
                return _describe_broker_error(error)
        return None


def _get_broker_error_types() -> tuple[type[Exception], ...]:
    """Return what a faulty broker raises. A constant would make embedded mode import `redis`."""
    return KombuError, ChannelError, redis.RedisError, OSError


def _describe_broker_error(error: BaseException) -> str:
    """Return the cause of `error` for a client, without the broker's address."""
    cause = error.__cause__ or error
    if isinstance(cause, redis.OutOfMemoryError):
        return "The broker is full: Redis has reached its maxmemory."
    if isinstance(cause, redis.AuthenticationError):
        return "The broker rejected the password."
    if isinstance(cause, redis.ResponseError):
        return "The broker rejects writes. See the service's log."
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        return "The broker's TLS certificate is not trusted, or is for another host."
    return "The broker is unreachable."


def _count_messages(connection: Any, queue: Queue) -> int:
    try:
        return int(connection.default_channel.queue_declare(queue, passive=True).message_count)
    except ChannelError:  # an empty queue does not exist
        return 0
