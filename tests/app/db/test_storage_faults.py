"""A full disk and a damaged file in SQLite, and a frozen or busy Postgres."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from tests.app.db.helpers import create_queued_job
from tests.conftest import create_temporary_database
from tests.support.processes import suspend_processes, wait_until
from tests.support.servers import start_private_servers
from volvane.app.db import database as database_module
from volvane.app.db import jobs, result_tables
from volvane.app.db.database import Database, build_sqlite_url
from volvane.app.db.faults import describe_database_error, describe_storage_fault
from volvane.app.db.migrations import apply_migrations
from volvane.app.db.parquet import write_parquet

MEBIBYTE = 2**20
DISK_BYTES = 40 * MEBIBYTE


def count_directory_bytes(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


@pytest.fixture
def small_database(tmp_path, monkeypatch):
    """An SQLite database whose disk reports a size of `DISK_BYTES`."""

    def get_disk_usage(_):
        return SimpleNamespace(free=DISK_BYTES - count_directory_bytes(tmp_path))

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    database = Database(build_sqlite_url(tmp_path / "test.db"))
    apply_migrations(database)
    yield database
    database.engine.dispose()


def store_job(database, byte_count):
    """Store a job with a table of `byte_count` bytes, and return its id."""
    job_id = create_queued_job(database)
    with database.begin_write() as transaction:
        files = {"rows": BytesIO(os.urandom(byte_count))}
        result_tables.insert_files(transaction, job_id, files, shard_index=0, recomputable_names=())
    return job_id


def test_a_full_database_leaves_space_to_delete_jobs_and_then_shrinks(small_database, tmp_path):
    database = small_database
    database.enable_space_release()
    job_ids = []
    while database.find_storage_fault() is None:
        job_ids.append(store_job(database, MEBIBYTE // 2))
    assert "disk is full" in database.find_storage_fault()
    with pytest.raises(OperationalError) as failure:
        store_job(database, 2 * MEBIBYTE)
    assert "disk is full" in describe_database_error(failure.value)
    with pytest.raises(OperationalError):
        database.validate_free_space()
    assert 0.75 * DISK_BYTES < count_directory_bytes(tmp_path) < DISK_BYTES

    for job_id in job_ids:
        jobs.delete_job(database, job_id)
        database.release_free_space()
        assert count_directory_bytes(tmp_path) < DISK_BYTES

    assert count_directory_bytes(tmp_path) < 6 * MEBIBYTE
    assert database.find_storage_fault() is None
    store_job(database, 2 * MEBIBYTE)


def test_a_database_from_before_incremental_vacuum_keeps_its_rows_and_shrinks(
    small_database, tmp_path
):
    kept_id = store_job(small_database, 1000)
    deleted_id = store_job(small_database, 8 * MEBIBYTE)
    small_database.enable_space_release()
    jobs.delete_job(small_database, deleted_id)
    small_database.release_free_space()
    assert (tmp_path / "test.db").stat().st_size < 2 * MEBIBYTE
    [piece] = result_tables.iterate_pieces(small_database, kept_id, "rows")
    assert len(piece.content) == 1000


def test_listeners_are_notified_before_the_log_is_checkpointed(small_database, tmp_path):
    database_path = tmp_path / "test.db"
    job_id = create_queued_job(small_database)
    notified_sizes = []
    with (
        small_database.subscribe_to_local_changes(
            lambda _: notified_sizes.append(database_path.stat().st_size)
        ),
        small_database.begin_write() as transaction,
    ):
        files = {"rows": BytesIO(bytes(5 * MEBIBYTE))}
        result_tables.insert_files(transaction, job_id, files, shard_index=0, recomputable_names=())
        transaction.changed_job_ids.add(job_id)
    assert notified_sizes[0] < MEBIBYTE
    assert database_path.stat().st_size > 5 * MEBIBYTE


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's always-full device")
def test_a_table_written_to_a_full_disk_is_a_storage_fault():
    with Path("/dev/full").open("wb") as file, pytest.raises(pl.exceptions.ComputeError) as failure:
        write_parquet(pl.DataFrame({"price": [1.0]}), file)
    assert "TMPDIR" in describe_storage_fault(failure.value)


def test_a_damaged_page_is_named_and_reported_to_readiness(small_database, tmp_path):
    job_id = create_queued_job(small_database)
    small_database.engine.dispose()
    with closing(sqlite3.connect(tmp_path / "test.db")) as connection:
        [(offset,)] = connection.execute(
            "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size"
            " WHERE name = 'jobs'"
        )
    with (tmp_path / "test.db").open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 100)
    with pytest.raises(OperationalError) as failure:
        jobs.get_job(small_database, job_id)
    assert "damaged" in describe_database_error(failure.value)
    assert "damaged" in small_database.find_storage_fault()


def test_every_caller_of_a_frozen_postgres_fails_and_later_recovers():
    with start_private_servers() as (postgres, _), ThreadPoolExecutor(20) as pool:
        database = Database(postgres.url, max_connections=2)
        database.get_current_time()
        with suspend_processes(postgres.get_process_tree()):
            futures = [pool.submit(database.get_current_time) for _ in range(20)]
            for future in futures:
                assert isinstance(future.exception(timeout=20), OperationalError)
        wait_until(lambda: pool.submit(database.get_current_time).exception() is None)
        assert database.find_storage_fault() is None
        database.engine.dispose()


def test_a_slow_query_succeeds_while_another_caller_times_out_on_the_pool(monkeypatch):
    monkeypatch.setattr(database_module, "_POOL_TIMEOUT_SECONDS", 0.1)
    with create_temporary_database() as url, ThreadPoolExecutor(1) as pool:
        database = Database(url, max_connections=1)
        slow_query = pool.submit(database.fetch_rows, select(func.pg_sleep(1.5)))
        wait_until(database.engine.pool.checkedout)
        with pytest.raises(OperationalError, match="QueuePool"):
            database.get_current_time()
        assert len(slow_query.result()) == 1
        database.engine.dispose()
