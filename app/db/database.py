"""The connection to Postgres or SQLite, and the differences between the two backends."""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, cast, override

import pydantic_core
from sqlalchemy import (
    URL,
    Column,
    Connection,
    Executable,
    ExecutionContext,
    PoolProxiedConnection,
    QueuePool,
    Result,
    Select,
    Table,
    create_engine,
    event,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
lazy import psycopg

from volvane.app.db.clock import now
from volvane.app.db.faults import (
    DISK_FULL_MESSAGE,
    DiskFullError,
    describe_storage_fault,
    translate_driver_error,
)
from volvane.app.db.sqlite import BUSY_TIMEOUT_SECONDS, DatabaseFile, configure_connection
lazy from volvane.app.db.postgres import FREE_SPACE_PROBE, ServerMonitor, build_postgres_url

type JobListener = Callable[[str], object]
"""Called with the id of a job that has changed."""

type RowType[Row] = Callable[..., Row]
"""A `TypedDict` or record class whose fields are named after the columns of a query."""

_JOB_CHANGE_CHANNEL = "volvane_jobs"
_POOL_TIMEOUT_SECONDS = 10
_STORAGE_FAULT_TTL_SECONDS = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transaction:
    """An open write transaction.

    Attributes:
        connection: The connection that the transaction runs on.
        changed_job_ids: The jobs whose listeners are notified once the transaction commits.
    """

    connection: Connection
    changed_job_ids: set[str] = field(default_factory=set)

    def execute(self, statement: Executable) -> Result[Any]:
        """Execute `statement` in this transaction."""
        return self.connection.execute(statement)

    def fetch_first_row[Row](self, row_type: RowType[Row], statement: Executable) -> Row | None:
        """Execute `statement`, and return its first row as a `row_type`, or None if it has none."""
        row = self.execute(statement).mappings().first()
        return None if row is None else row_type(**row)

    def update_jobs(self, statement: Executable) -> list[str]:
        """Execute `statement`, an UPDATE that returns job ids, and mark those jobs as changed."""
        job_ids = list(self.execute(statement).scalars())
        self.changed_job_ids.update(job_ids)
        return job_ids


class _ConnectionPool(QueuePool):
    """Reports its timeout as an `OperationalError`, which callers retry or convert to a 503."""

    _sqla_logger_namespace = "sqlalchemy.pool.impl.QueuePool"  # or it would log at our level

    @override
    def connect(self) -> PoolProxiedConnection:
        try:
            return super().connect()
        except PoolTimeoutError as error:
            raise OperationalError(None, None, error) from error


class Database:
    """An SQLAlchemy engine, with notifications of changes to jobs.

    Args:
        url: The URL of an SQLite file or of a Postgres database.
        max_connections: The size of the pool for Postgres. SQLite's is unlimited, so that writers
            that wait for the lock delay no reader.

    Attributes:
        is_embedded: True for SQLite, False for Postgres.
        engine: The engine, which owns the connection pool.
    """

    def __init__(self, url: str, *, max_connections: int = 5) -> None:
        parsed_url = make_url(url)
        self.is_embedded = parsed_url.get_backend_name() == "sqlite"
        self.engine = create_engine(
            parsed_url if self.is_embedded else build_postgres_url(parsed_url),
            connect_args={"timeout": BUSY_TIMEOUT_SECONDS} if self.is_embedded else {},
            hide_parameters=True,  # keeps users' data out of logged errors
            poolclass=_ConnectionPool,
            pool_size=max_connections,
            max_overflow=-1 if self.is_embedded else 0,
            pool_timeout=_POOL_TIMEOUT_SECONDS,
            pool_pre_ping=not self.is_embedded,
            json_serializer=_serialize_json,
            json_deserializer=pydantic_core.from_json,
        )
        self._listeners: list[JobListener] = []
        self._write_lock = threading.Lock()
        self._storage_fault: str | None = None
        self._storage_fault_time = -math.inf
        self._file: DatabaseFile | None = None
        event.listen(self.engine, "handle_error", self._handle_driver_error)
        if self.is_embedded:
            self._file = DatabaseFile(Path(parsed_url.database or ""))
            event.listen(self.engine, "connect", configure_connection)
        else:
            self._monitor = ServerMonitor(self.engine.url)
            event.listen(self.engine, "do_connect", self._connect_to_postgres, named=True)
            event.listen(self.engine, "before_cursor_execute", _apply_binary_option, named=True)

    def fetch_rows(self, statement: Executable) -> list[dict[str, Any]]:
        """Return the rows of `statement` as untyped dictionaries."""
        return self.fetch_typed_rows(dict, statement)

    def fetch_typed_rows[Row](self, row_type: RowType[Row], statement: Executable) -> list[Row]:
        """Return the rows of `statement`, each as a `row_type`."""
        with self._connect_with_autocommit() as connection:
            result = connection.execute(statement)
            # SQLAlchemy's names are a subclass of `str`, which takes far longer to write as JSON.
            names = list(map(str, result.keys()))
            return [row_type(**dict(zip(names, row, strict=True))) for row in result.all()]

    def fetch_first_row[Row](self, row_type: RowType[Row], statement: Executable) -> Row | None:
        """Return the first row of `statement` as a `row_type`, or None if it has none."""
        rows = self.fetch_typed_rows(row_type, statement)
        return rows[0] if rows else None

    def fetch_scalars[Value](self, query: Select[Value]) -> list[Value]:
        """Return the values of the only column of `query`."""
        with self._connect_with_autocommit() as connection:
            return list(connection.scalars(query))

    def fetch_scalar[Value](self, query: Select[Value]) -> Value:
        """Return the value of `query`, which has one row and one column."""
        return self.fetch_scalars(query)[0]

    def fetch_page[Row](
        self,
        row_type: RowType[Row],
        query: Select[Any],
        *,
        cursor_column: Column[int],
        cursor: int | None,
        limit: int,
    ) -> tuple[list[Row], int | None]:
        """Return one page of `query`, in descending order of `cursor_column`.

        Args:
            row_type: The type of the returned rows.
            query: An unordered query that does not select `cursor_column`.
            cursor_column: A column with unique values.
            cursor: The exclusive upper bound on `cursor_column`, or None for the first page.
            limit: The maximum number of rows.

        Returns:
            rows: The rows of the page.
            next_cursor: The `cursor` of the next page, or None if this page is the last.
        """
        query = query.add_columns(cursor_column).order_by(cursor_column.desc()).limit(limit + 1)
        if cursor is not None:
            query = query.where(cursor_column < cursor)
        rows = self.fetch_rows(query)
        cursors = [row.pop(cursor_column.name) for row in rows]
        next_cursor = cursors[limit - 1] if len(rows) > limit else None
        return [row_type(**row) for row in rows[:limit]], next_cursor

    def get_current_time(self) -> datetime:
        """Return the time on the database's clock, which all hosts share."""
        return self.fetch_scalar(select(now()))

    @contextmanager
    def begin_snapshot_read(self) -> Iterator[Connection]:
        """Yield a connection whose queries all see one state, despite concurrent writes."""
        with self.engine.connect() as connection:
            if self.is_embedded:
                # The sqlite3 driver begins no transaction for a SELECT.
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def begin_write(self) -> Iterator[Transaction]:
        """Yield a transaction, commit it on exit, and notify the listeners of its changed jobs.

        Its first statement must be a write: SQLite cannot upgrade a stale read transaction.
        """
        with self._queue_for_write(), self.engine.connect() as connection:
            with connection.begin():
                if self._file:
                    with _use_sqlite_driver(connection) as driver_connection:
                        self._file.limit_growth(driver_connection)
                        self._file.defer_checkpoints(driver_connection)
                transaction = Transaction(connection)
                yield transaction
                if not self.is_embedded:
                    for job_id in transaction.changed_job_ids:
                        connection.execute(select(func.pg_notify(_JOB_CHANGE_CHANNEL, job_id)))
            for listener in self._listeners:
                for job_id in transaction.changed_job_ids:
                    listener(job_id)
            if self._file:  # the commit is durable already, so listeners need not wait for this
                self._file.checkpoint_large_log(driver_connection)

    def set_idle_transaction_timeout(self, timeout_seconds: float) -> None:
        """Make Postgres close a connection whose transaction idles for `timeout_seconds`.

        Otherwise a suspended process would keep its row locks, and the sweeper could never
        requeue those rows.
        """

        def set_session_timeout(connection: psycopg.Connection, _: object) -> None:
            timeout_ms = round(timeout_seconds * 1000)
            connection.execute(f"SET idle_in_transaction_session_timeout = {timeout_ms}")
            connection.commit()

        if not self.is_embedded:
            event.listen(self.engine, "connect", set_session_timeout)

    def reset_after_fork(self) -> None:
        """Abandon the connections and the locks that this process inherited from its parent."""
        self.engine.dispose(close=False)
        self._monitor = ServerMonitor(self.engine.url)

    def find_storage_fault(self) -> str | None:
        """Return why the database cannot store a result, or None if it can."""
        if time.monotonic() < self._storage_fault_time + _STORAGE_FAULT_TTL_SECONDS:
            return self._storage_fault
        with self.engine.connect() as connection:
            if self._file:
                with _use_sqlite_driver(connection) as driver_connection:
                    has_free_space = self._file.has_free_space(driver_connection)
                return None if has_free_space else DISK_FULL_MESSAGE
            try:
                connection.execute(FREE_SPACE_PROBE)
            except OperationalError as error:
                self._storage_fault_time = -math.inf  # the next probe detects the recovery
                if error.connection_invalidated:
                    raise
                return describe_storage_fault(error)
        return None

    def validate_free_space(self) -> None:
        """Raise `OperationalError` if SQLite's disk is full. For Postgres, only a write tells."""
        if self._file:
            with self.engine.connect() as connection, _use_sqlite_driver(connection) as driver:
                if not self._file.has_free_space(driver):
                    raise DiskFullError("only the reserve is free")

    def release_free_space(self) -> None:
        """Return the space of deleted rows to the file system. Postgres has autovacuum for this."""
        try:
            if self._file and self._file.release_free_pages():
                self._storage_fault_time = -math.inf
        except sqlite3.DatabaseError as error:
            logger.warning("The database file could not shrink: %s", error)

    def enable_space_release(self) -> None:
        """Prepare an SQLite file for `release_free_space`. No other writer may be active."""
        if self._file:
            self._file.enable_incremental_vacuum()

    def build_insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """Return an INSERT into `table` that supports this backend's ON CONFLICT clause."""
        return sqlite.insert(table) if self.is_embedded else postgresql.insert(table)

    @contextmanager
    def subscribe_to_local_changes(self, listener: JobListener) -> Iterator[None]:
        """Call `listener`, on the writer's thread, for each job that this process changes."""
        # The list is replaced, never mutated, because other threads may be iterating over it.
        self._listeners = [*self._listeners, listener]
        try:
            yield
        finally:
            self._listeners = [
                subscriber for subscriber in self._listeners if subscriber is not listener
            ]

    async def listen_for_all_changes(self, listener: JobListener) -> None:
        """Call `listener` for each job that any process changes, until Postgres disconnects."""
        connection = await psycopg.AsyncConnection.connect(self._monitor.conninfo, autocommit=True)
        async with connection:
            await connection.execute(f"LISTEN {_JOB_CHANGE_CHANNEL}")
            async for notification in connection.notifies():
                listener(notification.payload)

    @contextmanager
    def _queue_for_write(self) -> Iterator[None]:
        """Serialize this process's SQLite writers fairly. SQLite polls, which can starve one."""
        is_locked = self.is_embedded and self._write_lock.acquire(timeout=BUSY_TIMEOUT_SECONDS)
        try:
            yield  # after a timeout, SQLite's own lock still applies
        finally:
            if is_locked:
                self._write_lock.release()

    def _connect_to_postgres(
        self, cargs: list[Any], cparams: dict[str, Any], **_: object
    ) -> psycopg.Connection[Any]:
        return self._monitor.open_connection(*cargs, **cparams)

    def _handle_driver_error(self, context: ExceptionContext) -> OperationalError | None:
        """Remember a storage fault for `find_storage_fault`, and return the error to raise."""
        if storage_fault := describe_storage_fault(context.original_exception):
            self._storage_fault = storage_fault
            self._storage_fault_time = time.monotonic()
        return translate_driver_error(context)

    def _connect_with_autocommit(self) -> Connection:
        return self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")


def get_columns(table: Table, row_type: type) -> list[Column[Any]]:
    """Return the columns of `table` that the fields of `row_type` name, in the fields' order."""
    return [table.c[name] for name in row_type.__annotations__]


def build_sqlite_url(path: Path) -> str:
    """Return the database URL of the SQLite file at `path`."""
    return URL.create("sqlite", database=str(path)).render_as_string()


def _serialize_json(value: object) -> str:
    return pydantic_core.to_json(value, inf_nan_mode="null").decode()


@contextmanager
def _use_sqlite_driver(connection: Connection) -> Iterator[sqlite3.Connection]:
    """Yield the driver's connection, and convert its errors to `OperationalError`."""
    try:
        yield cast("sqlite3.Connection", connection.connection.driver_connection)
    except sqlite3.DatabaseError as error:
        raise OperationalError(None, None, error) from error


def _apply_binary_option(
    cursor: psycopg.Cursor, context: ExecutionContext | None, **_: object
) -> None:
    """Apply the execution option `binary`. Large blobs are much slower to fetch as hex text."""
    if context is not None and context.execution_options.get("binary"):
        cursor.format = psycopg.pq.Format.BINARY
