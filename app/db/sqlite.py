"""The file of an SQLite database: its settings, its growth, and returning its free pages.

A deletion is a write too, so a database that had filled its disk could never shrink. Therefore
each transaction may grow the database only as far as leaves `_RESERVED_BYTES` free.
"""

import logging
import shutil
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

if sys.platform != "win32":
    import resource

BUSY_TIMEOUT_SECONDS = 30

_MEBIBYTE = 2**20
_WAL_BYTES = 4 * _MEBIBYTE  # the size above which the write-ahead log is checkpointed
_RESERVED_BYTES = _WAL_BYTES + 2 * _MEBIBYTE
_MIN_FREE_BYTES = _MEBIBYTE
_SMALL_WRITE_PAGES = 16  # may come from the reserve, so that jobs can still fail or be cancelled
_PAGES_PER_VACUUM_STEP = 256
_INCREMENTAL_VACUUM_MODE = 2
_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    f"journal_size_limit={_WAL_BYTES}",
    "secure_delete=FAST",  # overwriting a deleted table's pages would need as much space again
)

logger = logging.getLogger(__name__)


def configure_connection(connection: sqlite3.Connection, _: object = None) -> None:
    """Apply the settings that each new `connection` needs."""
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


class DatabaseFile:
    """Manages the disk space of the SQLite database at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def limit_growth(self, connection: sqlite3.Connection) -> None:
        """Make the next transaction on `connection` fail before it would use the reserve."""
        max_page_count = self._compute_max_bytes() // _read_pragma(connection, "page_size")
        small_write_limit = _read_pragma(connection, "page_count") + _SMALL_WRITE_PAGES
        if max_page_count < small_write_limit:
            _try_checkpoint(connection)  # lets the write reuse the log's space
        _read_pragma(connection, f"max_page_count={max(max_page_count, small_write_limit)}")

    def defer_checkpoints(self, connection: sqlite3.Connection) -> None:
        """Make commits on `connection` leave their checkpoint to `checkpoint_large_log`."""
        _read_pragma(connection, "wal_autocheckpoint=0")

    def checkpoint_large_log(self, connection: sqlite3.Connection) -> None:
        """Copy the write-ahead log into the file, if it is over `_WAL_BYTES`."""
        if self._count_log_bytes() > _WAL_BYTES:
            _try_checkpoint(connection)

    def has_free_space(self, connection: sqlite3.Connection) -> bool:
        """Return whether the database of `connection` can store `_MIN_FREE_BYTES` more."""
        return self._compute_max_bytes() - _count_used_bytes(connection) >= _MIN_FREE_BYTES

    def release_free_pages(self) -> bool:
        """Shrink the file by its free pages, and return whether it had enough to do so.

        Each step is a short transaction, which fits in the reserve and delays no other writer.
        """
        with closing(self._open_connection()) as connection:
            if _read_pragma(connection, "auto_vacuum") != _INCREMENTAL_VACUUM_MODE:
                return False
            step_count = _read_pragma(connection, "freelist_count") // _PAGES_PER_VACUUM_STEP
            for _ in range(step_count):
                start_time = time.monotonic()
                connection.executescript(
                    f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM_STEP});"
                    "PRAGMA wal_checkpoint(PASSIVE);"
                )
                time.sleep(time.monotonic() - start_time)  # other writers poll for the lock
            return step_count > 0

    def enable_incremental_vacuum(self) -> None:
        """Rewrite the file once, in the format that `release_free_pages` needs, if it fits."""
        with closing(self._open_connection()) as connection:
            if _read_pragma(connection, "auto_vacuum") == _INCREMENTAL_VACUUM_MODE:
                return
            try:
                # The copy passes through a temporary file and then through the log.
                if self._compute_max_bytes() < 2 * _count_used_bytes(connection):
                    raise sqlite3.OperationalError("the disk has no space for two copies")
                connection.executescript(
                    "PRAGMA auto_vacuum=INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE);"
                )
            except sqlite3.DatabaseError as error:
                logger.warning("%s cannot shrink until it is rewritten: %s", self._path, error)

    def _open_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=BUSY_TIMEOUT_SECONDS, autocommit=True)
        configure_connection(connection)
        return connection

    def _compute_max_bytes(self) -> int:
        """Return the size to which the database may grow."""
        free_bytes = shutil.disk_usage(self._path.parent).free
        available_bytes = free_bytes + self._count_log_bytes() - _RESERVED_BYTES
        # New pages are written twice: to the log, and from there to the file.
        max_bytes = self._path.stat().st_size + available_bytes // 2
        if sys.platform != "win32":
            file_size_limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
            if file_size_limit != resource.RLIM_INFINITY:
                return min(max_bytes, file_size_limit - _RESERVED_BYTES)
        return max_bytes

    def _count_log_bytes(self) -> int:
        try:
            return Path(f"{self._path}-wal").stat().st_size
        except FileNotFoundError:
            return 0


def _try_checkpoint(connection: sqlite3.Connection) -> None:
    """Checkpoint the write-ahead log. After a failure, the log still has every committed write."""
    with suppress(sqlite3.DatabaseError):
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _count_used_bytes(connection: sqlite3.Connection) -> int:
    page_count = _read_pragma(connection, "page_count") - _read_pragma(connection, "freelist_count")
    return page_count * _read_pragma(connection, "page_size")


def _read_pragma(connection: sqlite3.Connection, pragma: str) -> int:
    [(value,)] = connection.execute(f"PRAGMA {pragma}")
    return int(value)
