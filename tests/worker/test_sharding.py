from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import pytest
from sqlalchemy import select

from tests.support.samples import BATES, simulate_index_returns
from volvane.app.db import jobs, leases, recovery, result_tables, schema
from volvane.app.db.leases import Lease
from volvane.app.errors import build_problem
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.settings import Settings
from volvane.worker.execution import Executor

SETTINGS = Settings(database_url="sqlite:///unused", broker_url="memory://", threads=1)
LEASE = Lease("worker", duration_seconds=30)
EXPIRED_LEASE = Lease("dead", duration_seconds=-1)
REQUESTS = {
    "simulation": {"parameters": BATES, "paths": 4001, "keep_paths": 700},
    "aspi-map": {
        "parameters": BATES,
        "x": {"parameter": "sigma", "values": [0.1 * step for step in range(9)]},
        "y": {"parameter": "fast", "values": list(range(2, 11))},
        "paths": 601,
        "steps": 500,
    },
    "calibration": {
        "series": {"log_returns": simulate_index_returns(60).tolist()},
        "model": "stochastic_leverage",
        "options": {"particles": 100, "iterations": 3, "starts": 7, "replicates": 2},
    },
    "study": {"parameters": {"omega": 1e-5, "alpha_1": 0.3}, "paths": 331, "steps": 100},
}


def create_job(database, shard_count, kind="simulation"):
    """Return the id of a new job, and the ids of the rows that workers claim."""
    job_type = JOB_TYPES[kind]
    submission = job_type.prepare_submission(database, job_type.request_schema(**REQUESTS[kind]))
    job, messages = jobs.create_job(database, kind, submission, ("long", shard_count))
    return job["id"], [message.id for message in messages]


def execute_rows(database, row_ids):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Executor(SETTINGS, database, "worker").execute, row_ids))


def load_output(database, job_id):
    """Return a job's result, without its timings, and the rows of its tables."""
    result = jobs.get_job(database, job_id)["result"]
    for record in result.get("fits", {}).values():
        del record["seconds_a_fit"]
    return result, [
        result_tables.load_table(database, job_id, name).rows() for name in result["tables"]
    ]


def compute_unsharded_output(database, kind="simulation"):
    job_id, row_ids = create_job(database, shard_count=0, kind=kind)
    execute_rows(database, row_ids)
    return load_output(database, job_id)


def list_shard_rows(database):
    return database.fetch_rows(
        select(schema.jobs).where(schema.jobs.c.parent.is_not(None)).order_by("shard")
    )


def list_unsent_ids(database):
    return [message.id for message in recovery.list_messages_to_send(database, [])]


@pytest.mark.parametrize("kind", REQUESTS)
def test_shards_in_any_order_and_delivered_twice_give_the_unsharded_result(database, kind):
    job_id, shard_ids = create_job(database, shard_count=5, kind=kind)
    execute_rows(database, [job_id, *shard_ids[::-1], *shard_ids, job_id])
    assert load_output(database, job_id) == compute_unsharded_output(database, kind)
    assert list_shard_rows(database) == []


def test_one_message_runs_all_unclaimed_shards_with_one_load(database, monkeypatch):
    expected = compute_unsharded_output(database)
    job_id, shard_ids = create_job(database, shard_count=4)
    job_type = JOB_TYPES["simulation"]
    load_inputs = Mock(wraps=job_type.load_inputs)
    monkeypatch.setitem(JOB_TYPES, "simulation", replace(job_type, load_inputs=load_inputs))
    execute_rows(database, shard_ids[2:3])
    assert load_output(database, job_id) == expected
    assert load_inputs.call_count == 1


@pytest.mark.parametrize("finished_count", [0, 1, 3])
def test_a_worker_requeues_a_row_that_it_claimed_during_shutdown(database, finished_count):
    job_id, shard_ids = create_job(database, shard_count=3)
    is_shutting_down = iter([False] * (1 + finished_count) + [True]).__next__
    Executor(SETTINGS, database, "worker", is_shutting_down).execute(shard_ids[0])
    statuses = [row["status"] for row in list_shard_rows(database)]
    assert statuses == ["succeeded"] * finished_count + ["queued"] * (3 - finished_count)
    assert list_unsent_ids(database) == (shard_ids[finished_count:] or [job_id])


@pytest.mark.parametrize("kind", ["simulation", "aspi-map"])
def test_a_job_whose_shards_span_an_upgrade_is_recomputed(database, monkeypatch, kind):
    job_id, shard_ids = create_job(database, shard_count=2, kind=kind)
    with monkeypatch.context() as old_version:
        old_version.setattr("volvane.worker.sharding._SOURCE_DIGEST", "older")
        old_version.setattr("volvane.worker.sharding.split_range", lambda chunks, *_: chunks[:1])
        is_shutting_down = iter([False, False, True]).__next__
        Executor(SETTINGS, database, "older", is_shutting_down).execute(shard_ids[0])
    execute_rows(database, shard_ids)
    assert load_output(database, job_id) == compute_unsharded_output(database, kind)
    recovery.clean_up_shards(database)
    assert list_shard_rows(database) == []


@pytest.mark.parametrize("database", ["postgres"], indirect=True)  # SQLite has no row locks
def test_the_sweeper_skips_a_locked_shard_and_deletes_it_later(database):
    job_id, shard_ids = create_job(database, shard_count=3)
    claim = leases.claim_job(database, shard_ids[1], LEASE)
    with ThreadPoolExecutor(1) as sweeper, database.begin_write() as transaction:
        transaction.execute(claim.build_fenced_update().values(status="succeeded"))
        assert sweeper.submit(recovery.fail_timed_out_jobs, database, -1).result(30) == [job_id]
        sweeper.submit(recovery.clean_up_shards, database).result(30)
    assert [row["id"] for row in list_shard_rows(database)] == [claim.id]
    recovery.clean_up_shards(database)
    assert list_shard_rows(database) == []


def test_only_the_lost_shard_is_rerun(database):
    job_id, shard_ids = create_job(database, shard_count=4)
    leases.claim_job(database, shard_ids[2], EXPIRED_LEASE)
    execute_rows(database, shard_ids)
    state = jobs.get_job_states(database, [job_id])[job_id]
    assert state.status == "running"
    assert state.progress == pytest.approx(0.75, abs=0.02)
    assert [job["id"] for job in jobs.list_jobs(database, {}, None, 10)[0]] == [job_id]
    assert recovery.requeue_expired_leases(database, 3, all_running=True) == [shard_ids[2]]
    assert list_unsent_ids(database) == [shard_ids[2]]
    assert [row["attempt"] for row in list_shard_rows(database)] == [1, 1, 1, 1]
    execute_rows(database, shard_ids)
    assert jobs.get_job(database, job_id)["status"] == "succeeded"


def test_a_lost_merge_is_rerun_from_the_stored_shards(database, monkeypatch):
    job_id, shard_ids = create_job(database, shard_count=3)
    finish_shard = leases.finish_shard

    def finish_shard_and_drop_merge(database, claim, contents, _):
        next_claim = finish_shard(database, claim, contents, EXPIRED_LEASE)
        return next_claim if next_claim.parent else None

    monkeypatch.setattr(leases, "finish_shard", finish_shard_and_drop_merge)
    execute_rows(database, shard_ids)
    assert recovery.requeue_expired_leases(database, 3) == [job_id]
    execute_rows(database, list_unsent_ids(database))
    assert load_output(database, job_id) == compute_unsharded_output(database)


def test_shards_that_finish_concurrently_give_exactly_one_merge(database):
    for _ in range(10):
        _, shard_ids = create_job(database, shard_count=4)
        claims = [leases.claim_job(database, shard_id, LEASE) for shard_id in shard_ids]
        with ThreadPoolExecutor(4) as pool:
            next_claims = list(
                pool.map(lambda claim: leases.finish_shard(database, claim, {}, LEASE), claims)
            )
        assert len([claim for claim in next_claims if claim is not None]) == 1


@pytest.mark.parametrize("status", ["cancelled", "failed"])
def test_a_finished_job_stops_and_deletes_its_shards(database, status):
    job_id, shard_ids = create_job(database, shard_count=3)
    running_claim = leases.claim_job(database, shard_ids[0], LEASE)
    failing_claim = leases.claim_job(database, shard_ids[1], LEASE)
    if status == "cancelled":
        jobs.cancel_job(database, job_id)
    else:
        leases.fail_job(database, failing_claim, build_problem(500, "The cause."))
        recovery.clean_up_shards(database)
        assert jobs.get_job(database, job_id)["error"]["detail"] == "The cause."
    assert jobs.get_job(database, job_id)["status"] == status
    assert not leases.renew_job_lease(database, running_claim, 0.5, LEASE)
    assert list_shard_rows(database) == []


def test_a_requeued_merge_keeps_the_shards_for_the_next_attempt(database, monkeypatch):
    job_id, shard_ids = create_job(database, shard_count=3)
    store_job_result = leases.store_job_result

    def requeue_then_store(*arguments):
        recovery.requeue_worker_jobs(database, "worker")
        store_job_result(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(leases, "store_job_result", requeue_then_store)
        execute_rows(database, shard_ids)
    assert jobs.get_job(database, job_id)["status"] == "queued"
    execute_rows(database, [job_id])
    assert load_output(database, job_id) == compute_unsharded_output(database)
