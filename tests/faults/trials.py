"""Injecting a fault while clients submit jobs."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from tests.faults.harness import TICKERS, Barrier
from tests.support.processes import wait_until
from tests.support.samples import (
    BATES,
    build_quick_calibration,
    build_slow_calibration,
    simulate_index_returns,
)

# The reference service runs each distinct request once, so this bounds its work.
DISTINCT_JOB_COUNT = 500

# Each is a job type and a request.
SHARDED_JOB = ("simulation", {"parameters": BATES, "paths": 40_000, "steps": 1008})
_RISK_REPORT = (
    "risk-report",
    {"holdings": [{"ticker": symbol, "weight": 0.25} for symbol in TICKERS], "paths": 20_000},
)
_CALIBRATION = ("calibration", build_slow_calibration(3000))
_FORECAST = ("forecast", {"series": {"ticker": TICKERS[0]}, "paths": 20_000})
_BATCH = ("batch", {"kind": "calibration", "tickers": TICKERS, "request": {"model": "garch"}})

# The jobs to interrupt in a merge, in a shard and whole. Consecutive trials alternate.
_target_jobs = itertools.cycle(
    [(SHARDED_JOB, _RISK_REPORT, _CALIBRATION), (_RISK_REPORT, SHARDED_JOB, _FORECAST)]
)
_seeds = itertools.cycle(range(DISTINCT_JOB_COUNT))


def build_tiny_job():
    """Return a job's type and request. Consecutive ones differ, so that swapped results would."""
    seed = next(_seeds)
    if seed % 50 == 10:
        series = {"ticker": TICKERS[seed // 50 % len(TICKERS)]}
        return "forecast", {"series": series, "paths": 2000, "horizon": 1, "seed": seed}
    if seed % 100 == 20:
        return "risk-report", _RISK_REPORT[1] | {"paths": 2000, "horizon": 1, "seed": seed}
    if seed % 10:
        return "simulation", {"parameters": BATES, "paths": 200, "steps": 20, "seed": seed}
    returns = simulate_index_returns() * (1 + seed / 1e4)
    return "calibration", build_quick_calibration(series={"log_returns": returns.tolist()})


class TargetJobs:
    """A merge, a shard, a whole job and a batch's job, each unable to commit until `release`.

    Attributes:
        barriers: The `Barrier` of each of the four.
        job_ids: The id of each one's job.
        row_ids: The id of each one's row, which for the shard differs from its job's.
    """

    def __init__(self, harness, exit_stack):
        self.barriers = []
        exit_stack.callback(self.release)

        def submit_blocked_job(stage, job):
            self.barriers.append(Barrier(harness.postgres, stage))
            return harness.submit_with_retry(*job, self.barriers[-1].idempotency_key)

        merging_job, sharded_job, unsharded_job = next(_target_jobs)
        merging_job_id = submit_blocked_job("finishing", merging_job)
        wait_until(self.barriers[0].list_blocked_backends)
        sharded_job_id = submit_blocked_job("first_shard", sharded_job)
        unsharded_job_id = submit_blocked_job("finishing", unsharded_job)
        batch_id = submit_blocked_job("first_ticker", _BATCH)
        item_query = "SELECT id FROM jobs WHERE batch = %s AND batch_index = 0"
        [item_id] = wait_until(lambda: harness.postgres.fetch_column(item_query, batch_id))
        self.job_ids = [merging_job_id, sharded_job_id, unsharded_job_id, item_id]
        self.row_ids = [merging_job_id, f"{sharded_job_id}.0", unsharded_job_id, item_id]

        # Only the merge need have reached its barrier, so a fault also interrupts kernels.
        running_query = "SELECT id FROM jobs WHERE id = ANY(%s) AND status = 'running'"
        wait_until(
            lambda: (
                set(harness.postgres.fetch_column(running_query, self.row_ids)) == set(self.row_ids)
            )
        )

    def release(self):
        for barrier in self.barriers:
            barrier.release()


@contextmanager
def start_target_jobs(harness):
    """Yield running `TargetJobs`, and release their barriers on exit."""
    with ExitStack() as exit_stack:
        yield TargetJobs(harness, exit_stack)


@contextmanager
def generate_traffic(harness, client_count, jobs_per_client):
    """Have each client submit `jobs_per_client` tiny jobs, then one every 0.5 s until exit."""
    stop_event = threading.Event()

    def submit_jobs():
        for _ in range(jobs_per_client):
            harness.submit_with_retry(*build_tiny_job())
        while not stop_event.wait(0.5):
            harness.submit_with_retry(*build_tiny_job())

    with ThreadPoolExecutor(client_count) as pool:
        futures = [pool.submit(submit_jobs) for _ in range(client_count)]
        try:
            yield
        finally:
            stop_event.set()
        for future in futures:
            future.result()


def run_fault_trial(harness, inject_fault, client_count=1, jobs_per_client=3):
    """Call `inject_fault` once, wait for recovery, and return the jobs accepted meanwhile."""
    first_job_index = len(harness.accepted_jobs)
    with (
        start_target_jobs(harness) as targets,
        generate_traffic(harness, client_count, jobs_per_client),
    ):
        inject_fault(harness, targets)
        targets.release()
    harness.wait_until_ready()
    with suppress(AssertionError):  # `InvariantChecker` counts an unfinished job as lost
        harness.wait_until_idle()
    return harness.accepted_jobs[first_job_index:]
