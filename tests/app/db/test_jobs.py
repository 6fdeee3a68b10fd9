import io
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from sqlalchemy import select, update

from tests.app.db.helpers import create_queued_job
from volvane.app.db import jobs, leases, recovery, result_tables, schema
from volvane.app.db.clock import now
from volvane.app.db.leases import Lease
from volvane.app.db.parquet import to_parquet


def build_live_lease(worker):
    return Lease(worker, duration_seconds=30)


def build_expired_lease(worker):
    return Lease(worker, duration_seconds=-1)


def store_labelled_result(database, claim, label):
    """Store a result and a table that both contain `label`."""
    tables = {"table": io.BytesIO(to_parquet(pl.DataFrame({"by": label})))}
    leases.store_job_result(database, claim, {"by": label}, tables, warnings=[])


def list_ids_to_send(database, empty_queues):
    return [message.id for message in recovery.list_messages_to_send(database, empty_queues)]


def test_only_one_concurrent_claim_succeeds(database):
    job_id = create_queued_job(database)
    worker_leases = [build_live_lease(f"worker-{index}") for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        claims = list(
            pool.map(lambda lease: leases.claim_job(database, job_id, lease), worker_leases)
        )
    assert claims.count(None) == 7


def test_concurrent_requests_with_one_idempotency_key_create_one_job(database):
    with ThreadPoolExecutor(8) as pool:
        job_ids = list(pool.map(lambda _: create_queued_job(database, "key"), range(8)))
    assert job_ids.count(None) == 7


def test_writes_of_a_stale_attempt_are_fenced(database):
    job_id = create_queued_job(database)
    stale_claim = leases.claim_job(database, job_id, build_expired_lease("suspended"))
    assert recovery.requeue_expired_leases(database, max_crashes=3) == [job_id]
    current_claim = leases.claim_job(database, job_id, build_live_lease("healthy"))
    assert recovery.requeue_expired_leases(database, max_crashes=3) == []

    assert not leases.renew_job_lease(database, stale_claim, 0.9, build_live_lease("worker"))
    store_labelled_result(database, stale_claim, "suspended")
    store_labelled_result(database, current_claim, "healthy")
    assert jobs.get_job(database, job_id)["result"] == {"by": "healthy"}
    assert result_tables.load_table(database, job_id, "table").item() == "healthy"

    jobs.delete_job(database, job_id)
    assert database.fetch_rows(select(schema.result_tables)) == []


@pytest.mark.parametrize("database", ["postgres"], indirect=True)  # SQLite has no row locks
def test_a_locked_row_does_not_block_the_recovery_of_other_jobs(database):
    locked_id, expired_id, timed_out_id = (create_queued_job(database) for _ in range(3))
    claim = leases.claim_job(database, locked_id, build_expired_lease("slow"))
    leases.claim_job(database, expired_id, build_expired_lease("crashed"))
    leases.claim_job(database, timed_out_id, build_live_lease("healthy"))
    with ThreadPoolExecutor(1) as sweeper, database.begin_write() as transaction:
        transaction.execute(claim.build_fenced_update().values(status="succeeded"))
        requeued = sweeper.submit(recovery.requeue_expired_leases, database, max_crashes=3)
        assert requeued.result(timeout=30) == [expired_id]
        failed = sweeper.submit(recovery.fail_timed_out_jobs, database, timeout_seconds=-1)
        assert failed.result(timeout=30) == [timed_out_id]
    assert jobs.get_job(database, locked_id)["status"] == "succeeded"


def test_a_late_result_does_not_overwrite_a_cancellation(database):
    job_id = create_queued_job(database)
    lease = build_live_lease("worker")
    claim = leases.claim_job(database, job_id, lease)
    jobs.cancel_job(database, job_id)
    assert not leases.renew_job_lease(database, claim, 0.5, lease)
    leases.store_job_result(database, claim, result={}, tables={}, warnings=[])
    assert jobs.get_job(database, job_id)["status"] == "cancelled"


def test_expired_leases_count_towards_max_crashes_but_shutdowns_do_not(database):
    job_id = create_queued_job(database)
    for _ in range(5):
        assert leases.claim_job(database, job_id, build_live_lease("stopping"))
        recovery.requeue_worker_jobs(database, "stopping")
    for _ in range(3):
        assert leases.claim_job(database, job_id, build_expired_lease("crashing"))
        recovery.requeue_expired_leases(database, max_crashes=3)
    job = jobs.get_job(database, job_id)
    assert job["status"] == "failed"
    assert "died 3 times" in job["error"]["detail"]


def test_a_message_is_resent_within_ten_minutes_only_if_its_queue_is_empty(database):
    unsent_id, new_id, recent_id, old_id = (create_queued_job(database) for _ in range(4))
    with database.begin_write() as transaction:
        for job_id, age_seconds in ((new_id, 0), (recent_id, 60), (old_id, 700)):
            statement = update(schema.jobs).filter_by(id=job_id)
            transaction.execute(statement.values(sent_at=now(-age_seconds)))
    assert list_ids_to_send(database, empty_queues=[]) == [unsent_id, old_id]
    assert list_ids_to_send(database, empty_queues=["short"]) == [unsent_id, recent_id, old_id]
