"""Backups. A backup is one SQLite file with the service's schema, whatever the source backend."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, func, insert, inspect, select
from sqlalchemy.exc import DatabaseError

from volvane.app.db import migrations, recovery
from volvane.app.db.database import Database, build_sqlite_url
from volvane.app.db.schema import deleted_jobs, jobs, metadata, sessions, workers
from volvane.app.errors import ConflictError

# A restored session would be valid again, even if it had been signed out since the backup.
_TRANSIENT_TABLES = {deleted_jobs, sessions, workers}
_BACKUP_TABLES = [table for table in metadata.sorted_tables if table not in _TRANSIENT_TABLES]
_DEFAULT_BATCH_SIZE = 1000
_LARGE_ROW_BATCH_SIZES = {"result_tables": 8, "snapshots": 100, "jobs": 100}


def create_backup(database: Database, path: Path) -> dict[str, int]:
    """Write a consistent copy of `database` to `path`, and return each table's row count.

    The database may be in use, and may have an older schema revision, which the backup keeps.

    Raises:
        ConflictError: If `path` exists, or `database` has never been migrated.
    """
    if path.exists():
        raise ConflictError(f"{path} exists already.")
    with (
        _create_temporary_database(path.parent) as (backup_path, backup),
        database.begin_snapshot_read() as source,
    ):
        revision = migrations.get_current_revision(source)
        if revision is None:
            raise ConflictError("The database has no Volvane tables.")
        migrations.apply_migrations(backup, revision)
        with backup.engine.begin() as target:
            row_counts = _copy_tables(source, target)
        backup.engine.dispose()  # checkpoints the write-ahead log into the file
        backup_path.chmod(0o600)
        backup_path.rename(path)
    return row_counts


def restore_backup(path: Path, database: Database) -> dict[str, int]:
    """Load the backup at `path` into `database` atomically, and return each table's row count.

    The backup may come from this or any earlier version. It is not modified.

    Raises:
        ConflictError: If `path` is not a backup, or `database` is not empty.
    """
    with _create_temporary_database(parent_directory=None) as (backup_path, backup):
        shutil.copyfile(path, backup_path)
        try:
            with backup.engine.connect() as source:
                revision = migrations.get_current_revision(source)
        except DatabaseError:
            revision = None
        if revision is None:
            raise ConflictError(f"{path} is not a backup of a Volvane database.")
        migrations.apply_migrations(backup)
        _validate_database_is_empty(database)
        migrations.apply_migrations(database)
        with backup.engine.connect() as source, database.engine.begin() as target:
            row_counts = _copy_tables(source, target)
            recovery.requeue_unfinished_jobs(target)
            if not database.is_embedded:
                _advance_sequences(target)
    return row_counts


def _validate_database_is_empty(database: Database) -> None:
    with database.engine.connect() as connection:
        inspector = inspect(connection)
        for table in _BACKUP_TABLES:
            count_query = select(func.count()).select_from(table)
            if inspector.has_table(table.name) and connection.scalar(count_query):
                raise ConflictError("The database is not empty. Restore into a new one.")


@contextmanager
def _create_temporary_database(parent_directory: Path | None) -> Iterator[tuple[Path, Database]]:
    """Yield the path and the handle of an SQLite database that is deleted on exit."""
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        path = Path(directory, "backup.db")
        database = Database(build_sqlite_url(path))
        try:
            yield path, database
        finally:
            database.engine.dispose()


def _copy_tables(source: Connection, target: Connection) -> dict[str, int]:
    """Copy the tables and columns that `source` has, and return each table's row count."""
    inspector = inspect(source)
    row_counts = {}
    for table in _BACKUP_TABLES:
        if not inspector.has_table(table.name):
            continue
        names = [column["name"] for column in inspector.get_columns(table.name)]
        columns = [table.c[name] for name in names if table.c[name] is not jobs.c.worker]
        batch_size = _LARGE_ROW_BATCH_SIZES.get(table.name, _DEFAULT_BATCH_SIZE)
        query = (
            select(*columns)
            .order_by(*table.primary_key)  # a job must precede the shards that reference it
            .execution_options(yield_per=batch_size)
        )
        row_counts[table.name] = 0
        for rows in source.execute(query).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])
            row_counts[table.name] += len(rows)
    return row_counts


def _advance_sequences(target: Connection) -> None:
    """Set each Postgres `number` sequence to the largest value that was copied."""
    for table in _BACKUP_TABLES:
        if "number" in table.c:
            sequence = func.pg_get_serial_sequence(table.name, "number")
            target.execute(select(func.setval(sequence, func.max(table.c.number))))
