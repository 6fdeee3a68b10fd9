"""Server mode on a private Postgres and Redis, with a client and controls for injecting faults."""

import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.processes import Deployment, wait_until
from tests.support.samples import format_csv, simulate_index_prices
from tests.support.servers import start_private_servers
from volvane import Client
from volvane.app.broker import Queue
from volvane.app.jobs.registry import JOB_TYPES

SETTINGS = {
    "lease_seconds": 2,
    "max_crashes": 3,
    "slots": 4,  # barriers may block three
    "threads": 1,
    "shard_seconds": 0.05,
}
TICKERS = [f"FAULTS-{index}" for index in range(4)]


class AcceptedJob(NamedTuple):
    """A submission that the API acknowledged."""

    id: str
    idempotency_key: str
    kind: str
    request: dict


class Barrier:
    """Blocks the job submitted with `idempotency_key` in `stage`. See audit_triggers.sql."""

    def __init__(self, postgres, stage):
        self.idempotency_key = uuid.uuid4().hex
        self._postgres = postgres
        self._lock_connection = postgres.open_connection()
        self._lock_connection.execute(
            "SELECT pg_advisory_lock(hashtext(%s))", [stage + self.idempotency_key]
        )

    def list_blocked_backends(self):
        """Return the process ids of the Postgres backends that wait at this barrier."""
        return self._postgres.fetch_column(
            "SELECT pid FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))",
            self._lock_connection.info.backend_pid,
        )

    def release(self):
        self._lock_connection.close()


class FaultHarness(Deployment):
    """A server-mode deployment whose Postgres and Redis a test controls.

    A "row" is a row of the `jobs` table: a job or one of its shards.

    Attributes:
        postgres: The `PostgresServer`.
        redis: The `RedisServer`.
        accepted_jobs: Every `AcceptedJob` so far, in order of acknowledgement.
        client: A `volvane.Client` that retries through an outage.
    """

    def __init__(self, directory, postgres, redis):
        urls = {"database_url": postgres.url, "broker_url": redis.url}
        super().__init__("server", directory, SETTINGS | urls)
        self.postgres = postgres
        self.redis = redis
        self.accepted_jobs = []
        self.client = Client(f"127.0.0.1:{self.port}", progress=False, retries=40)

    def submit_with_retry(self, kind, request, idempotency_key=None):
        """Submit `request` through `client`, which retries under one key. Return the job's id."""
        idempotency_key = idempotency_key or uuid.uuid4().hex
        job = self.client.submit(
            JOB_TYPES[kind].path.removeprefix("/v1/"), request, idempotency_key
        )
        self.accepted_jobs.append(
            AcceptedJob(id=job.id, idempotency_key=idempotency_key, kind=kind, request=request)
        )
        return job.id

    def list_unfinished_row_ids(self):
        return self.postgres.fetch_column(
            "SELECT id FROM jobs WHERE status IN ('queued', 'running')"
        )

    def wait_until_idle(self):
        """Wait until no row is queued or running."""
        wait_until(lambda: not self.list_unfinished_row_ids())

    def wait_until_finished(self, row_ids):
        wait_until(lambda: set(row_ids).isdisjoint(self.list_unfinished_row_ids()))

    def count_claims(self, row_id):
        """Return how often the row `row_id` changed from queued to running."""
        return self._count_transitions(row_id, "queued", "running")

    def count_requeues(self, row_id):
        """Return how often the row `row_id` changed from running to queued."""
        return self._count_transitions(row_id, "running", "queued")

    def count_broker_messages(self):
        return sum(self.redis.client.llen(queue) for queue in Queue)

    def get_consumer_processes(self):
        """Return the worker's consumer process for each queue. Its children are its pool."""
        return self.processes["worker"].children()

    def kill_pool_children(self, row_ids):
        """Kill every child of each pool that runs one of `row_ids`: a row names only the pool."""
        worker_names = self.postgres.fetch_column(
            "SELECT worker FROM jobs WHERE id = ANY(%s)", row_ids
        )
        consumer_pids = {int(name.partition("-")[0]) for name in worker_names}
        children = [
            child
            for consumer in self.get_consumer_processes()
            if consumer.pid in consumer_pids
            for child in consumer.children()
        ]
        for child in children:
            child.kill()
        wait_until(lambda: all(map(_has_exited, children)))

    @contextmanager
    def simulate_full_disk(self, mode):
        """Reject the writes of result tables: "always", or "once" for each job."""
        with self.postgres.open_connection() as connection:
            connection.execute("INSERT INTO full_disk VALUES (%s)", [mode])
            try:
                yield
            finally:
                connection.execute("DELETE FROM full_disk")

    def close(self):
        super().close()
        self.client.connection.close()

    def _count_transitions(self, row_id, old_status, new_status):
        (count,) = self.postgres.fetch_column(
            "SELECT count(*) FROM status_history "
            "WHERE row_id = %s AND old_status = %s AND new_status = %s",
            row_id,
            old_status,
            new_status,
        )
        return count


def _has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def upload_tickers(service):
    for seed, symbol in enumerate(TICKERS):
        service.upload_prices(symbol, format_csv(simulate_index_prices(400, seed)))


@contextmanager
def start_fault_harness(directory):
    """Yield a running `FaultHarness` in `directory`, with the audit triggers installed."""
    with (
        start_private_servers() as (postgres, redis),
        closing(FaultHarness(directory, postgres, redis)) as harness,
    ):
        harness.start_all()
        with postgres.open_connection() as connection:
            connection.execute(Path(__file__).with_name("audit_triggers.sql").read_text())
        upload_tickers(harness)
        yield harness
