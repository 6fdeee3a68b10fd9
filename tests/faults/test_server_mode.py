"""A short fault suite. `python -m benchmarks.faults` runs it over 10,000 jobs."""

import time

import pytest

from tests.faults.catalogue import MAIN_FAULTS
from tests.faults.harness import SETTINGS, start_fault_harness
from tests.faults.invariants import InvariantChecker
from tests.faults.trials import build_tiny_job, run_fault_trial, start_target_jobs
from tests.support.processes import wait_until


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    with start_fault_harness(tmp_path_factory.mktemp("harness")) as harness:
        yield harness


@pytest.fixture(scope="module")
def invariant_checker(harness, embedded):
    return InvariantChecker(harness, reference_service=embedded)


@pytest.mark.parametrize("inject_fault", MAIN_FAULTS)
def test_fault_does_not_lose_duplicate_or_change_jobs(harness, invariant_checker, inject_fault):
    counts = invariant_checker.audit_jobs(run_fault_trial(harness, inject_fault))
    assert counts.lost_count == 0
    assert counts.duplicated_count == 0
    assert counts.mismatched_count == 0


def test_job_shard_and_merge_fail_with_a_reason_at_the_crash_limit(harness):
    with start_target_jobs(harness) as targets:
        for _ in range(SETTINGS["max_crashes"]):
            backend_pids = [
                pid
                for barrier in targets.barriers
                for pid in wait_until(barrier.list_blocked_backends)
            ]
            harness.kill_pool_children(targets.row_ids)
            # A backend that waits at a barrier does not detect that its client has died.
            for pid in backend_pids:
                harness.postgres.fetch_column("SELECT pg_terminate_backend(%s, 60000)", pid)
        harness.wait_until_idle()
    for job_id, row_id in zip(targets.job_ids, targets.row_ids, strict=True):
        assert "worker died 3 times" in harness.client.job(job_id).error["detail"]
        assert harness.count_requeues(row_id) == 2
    next_job_id = harness.submit_with_retry(*build_tiny_job())
    assert harness.client.job(next_job_id).wait(120).status == "succeeded"


def test_job_fails_with_the_reason_while_the_disk_stays_full(harness):
    with harness.simulate_full_disk("always"):
        job_id = harness.submit_with_retry(*build_tiny_job())
        harness.wait_until_finished([job_id])
    error = harness.client.job(job_id).error
    assert error["status"] == 507
    assert "disk is full" in error["detail"]
    assert harness.count_claims(job_id) == 1


def test_consumers_that_exit_are_restarted(harness):
    consumers = harness.get_consumer_processes()
    wait_until(lambda: all(time.time() - process.create_time() > 5 for process in consumers))
    for process in consumers:
        process.terminate()
    wait_until(lambda: not any(process.is_running() for process in consumers))

    job_id = harness.submit_with_retry(*build_tiny_job())
    assert harness.client.job(job_id).wait(120).status == "succeeded"
    wait_until(lambda: len(harness.get_consumer_processes()) == len(consumers))


def test_invariant_checker_detects_each_type_of_violation(harness, invariant_checker):
    job_ids = [harness.submit_with_retry(*build_tiny_job()) for _ in range(3)]
    lost_id, duplicated_id, mismatched_id = job_ids
    harness.wait_until_idle()
    with harness.postgres.open_connection() as connection:
        connection.execute("DELETE FROM jobs WHERE id = %s", [lost_id])
        connection.execute("UPDATE jobs SET status = 'succeeded' WHERE id = %s", [duplicated_id])
        connection.execute(
            """UPDATE jobs SET result = '{"tables": {}}' WHERE id = %s""", [mismatched_id]
        )
    counts = invariant_checker.audit_jobs(harness.accepted_jobs[-len(job_ids) :])
    assert counts.lost_count == 1
    assert counts.duplicated_count == 1
    assert counts.mismatched_count == 1
