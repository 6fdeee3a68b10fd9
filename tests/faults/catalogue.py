"""The faults. Each is injected while the target jobs run, and asserts that it took effect."""

from concurrent.futures import ThreadPoolExecutor

from tests.faults.harness import Barrier
from tests.faults.trials import SHARDED_JOB, build_tiny_job
from tests.support.processes import suspend_processes, wait_until
from volvane.app.broker import RUN_JOB_TASK, create_celery_app


def kill_pool_children(harness, targets):
    harness.kill_pool_children(targets.row_ids)
    _release_and_wait_for_requeue(harness, targets)


def kill_worker(harness, targets):
    harness.kill_process_tree("worker")
    harness.start_process("worker")
    _release_and_wait_for_requeue(harness, targets)


def freeze_worker(harness, targets):
    """Suspend the merge inside its transaction. Every target has lost its lease on resuming."""
    with suspend_processes(harness.get_process_tree("worker")):
        _release_and_wait_for_requeue(harness, targets)
        wait_until(lambda: "No worker" in harness.http.get("/readyz").text)


def kill_api(harness, targets):
    """Kill the API while it commits a job, so that it notifies neither client nor broker."""
    barrier = Barrier(harness.postgres, "accepting")
    with ThreadPoolExecutor(1) as pool:
        submission = pool.submit(harness.submit_with_retry, *SHARDED_JOB, barrier.idempotency_key)
        wait_until(barrier.list_blocked_backends)
        harness.kill_process_tree("api")
        barrier.release()
        targets.release()
        query = "SELECT id FROM jobs WHERE idempotency_key = '/' || %s"
        committed_ids = wait_until(
            lambda: harness.postgres.fetch_column(query, barrier.idempotency_key)
        )
        assert not submission.done()
        harness.start_process("api")
        assert [submission.result()] == committed_ids


def kill_scheduler(harness, targets):
    """Kill the pool children too, so that leases expire with no scheduler to requeue them."""
    harness.kill_process_tree("scheduler")
    harness.kill_pool_children(targets.row_ids)
    targets.release()
    query = "SELECT id FROM jobs WHERE id = ANY(%s) AND status = 'running' AND lease_until < now()"
    wait_until(
        lambda: set(harness.postgres.fetch_column(query, targets.row_ids)) == set(targets.row_ids)
    )
    harness.start_process("scheduler")
    _release_and_wait_for_requeue(harness, targets)


def empty_redis(harness, targets):
    with suspend_processes(harness.get_consumer_processes()):
        job_id = _enqueue_shards(harness)
        harness.redis.client.flushall()
        _assert_shards_are_queued(harness, job_id)


def restart_redis(harness, targets):
    with suspend_processes(harness.get_consumer_processes()):
        job_id = _enqueue_shards(harness)
        harness.redis.crash()
        _assert_shards_are_queued(harness, job_id)
    _assert_job_is_accepted_without_broker(harness)
    harness.redis.start()


def freeze_redis(harness, targets):
    """Let the targets finish while Redis is suspended, so that they cannot be acknowledged."""
    with suspend_processes([harness.redis.process]):
        targets.release()
        _assert_job_is_accepted_without_broker(harness)
        harness.wait_until_finished(targets.row_ids)


def fill_redis(harness, targets):
    harness.redis.client.config_set("maxmemory", 1)
    try:
        targets.release()
        _assert_job_is_accepted_without_broker(harness, cause="broker is full")
        harness.wait_until_finished(targets.row_ids)
    finally:
        harness.redis.client.config_set("maxmemory", 0)


def fill_disk_briefly(harness, targets):
    """Reject each job's first attempt to store its tables, as a full disk would."""
    log_offset = len(harness.postgres.log_path.read_text())
    with harness.simulate_full_disk("once"):
        targets.release()
        harness.wait_until_finished(targets.row_ids)
    rejection_count = harness.postgres.log_path.read_text()[log_offset:].count("ERROR:  disk_full")
    assert rejection_count >= len(targets.row_ids)


def freeze_postgres(harness, targets):
    with suspend_processes(harness.postgres.get_process_tree()):
        for path in ("/v1/jobs", "/readyz"):
            response = harness.http.get(path, timeout=30)
            assert "database is unreachable" in response.json()["detail"]


def restart_postgres(harness, targets):
    harness.postgres.crash()
    assert harness.http.get("/v1/jobs").status_code == 503
    harness.postgres.start()
    _assert_targets_had_not_finished(harness, targets)


def stop_postgres_beyond_a_lease(harness, targets):
    merge_row_id = targets.row_ids[0]
    harness.postgres.crash()
    wait_until(lambda: f"Job {merge_row_id} lost the database" in harness.read_log("worker"))
    harness.postgres.start()
    _assert_targets_had_not_finished(harness, targets)
    wait_until(lambda: harness.count_requeues(merge_row_id))


def deliver_twice(harness, targets):
    """Send two more messages for every row of five jobs, be it queued, running or finished."""
    with (
        suspend_processes(harness.get_consumer_processes()),
        create_celery_app(harness.redis.url) as celery,
    ):
        job_ids = [*targets.job_ids, _enqueue_shards(harness)]
        initial_message_count = harness.count_broker_messages()
        rows = harness.postgres.fetch_column(
            "SELECT ARRAY[id, queue] FROM jobs WHERE coalesce(parent, id) = ANY(%s)", job_ids
        )
        for row_id, queue in rows:
            for _ in range(2):
                celery.send_task(RUN_JOB_TASK, [row_id], queue=queue)
        assert harness.count_broker_messages() - initial_message_count > len(rows)
    wait_until(lambda: harness.count_broker_messages() == 0)
    targets.release()
    harness.wait_until_finished(job_ids)
    for row_id, _ in rows:
        assert harness.count_claims(row_id) == 1 + harness.count_requeues(row_id)


def _release_and_wait_for_requeue(harness, targets):
    targets.release()
    wait_until(lambda: all(map(harness.count_requeues, targets.row_ids)))


def _enqueue_shards(harness):
    """Leave a new job's messages in Redis and return its id. The consumers must be suspended."""
    job_id = harness.submit_with_retry(*SHARDED_JOB)
    assert harness.count_broker_messages() > 0
    return job_id


def _assert_shards_are_queued(harness, job_id):
    shard_ids = harness.postgres.fetch_column(
        "SELECT id FROM jobs WHERE parent = %s AND status = 'queued' AND sent_at IS NOT NULL",
        job_id,
    )
    assert len(shard_ids) > 1  # a consumer's pending read may have taken one message


def _assert_job_is_accepted_without_broker(harness, cause="broker is unreachable"):
    job_id = harness.submit_with_retry(*build_tiny_job())
    assert harness.postgres.fetch_column("SELECT sent_at FROM jobs WHERE id = %s", job_id) == [None]
    assert cause in harness.http.get("/readyz").text


def _assert_targets_had_not_finished(harness, targets):
    """Assert that no target succeeded before Postgres last started."""
    finished_row_ids = harness.postgres.fetch_column(
        "SELECT row_id FROM status_history WHERE row_id = ANY(%s) AND new_status = 'succeeded' "
        "AND changed_at < pg_postmaster_start_time()",
        targets.row_ids,
    )
    assert finished_row_ids == []


MAIN_FAULTS = [
    kill_pool_children,
    kill_worker,
    freeze_worker,
    kill_api,
    kill_scheduler,
    empty_redis,
    freeze_redis,
    freeze_postgres,
    restart_postgres,
    deliver_twice,
]
ALL_FAULTS = [
    *MAIN_FAULTS,
    fill_redis,
    fill_disk_briefly,
    restart_redis,
    stop_postgres_beyond_a_lease,
]
