"""Naming the cause of a database error. Every fault of the database is an `OperationalError`."""

import errno
import os
import re
import sqlite3

from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError
lazy import psycopg
lazy from polars.exceptions import ComputeError

from volvane.app.errors import DATABASE_UNREACHABLE_MESSAGE

DISK_FULL_MESSAGE = "The database's disk is full. Delete jobs, or free other space on it."

# Postgres cannot even vacuum on a full disk, so deleting jobs would not help.
_POSTGRES_DISK_FULL_MESSAGE = "The database's disk is full. Enlarge it, or free other space on it."
_DISK_ERROR_MESSAGE = "The database's disk is full, over its quota or failing."
_TEMPORARY_DISK_FULL_MESSAGE = "The disk for temporary files (TMPDIR) is full."
_CORRUPTION_MESSAGE = "The database is damaged. Restore a backup into a new one."
_SQLITE_MESSAGES = {
    sqlite3.SQLITE_FULL: DISK_FULL_MESSAGE,
    sqlite3.SQLITE_IOERR: _DISK_ERROR_MESSAGE,
    sqlite3.SQLITE_CORRUPT: _CORRUPTION_MESSAGE,
    sqlite3.SQLITE_NOTADB: _CORRUPTION_MESSAGE,
}
_POSTGRES_MESSAGES_BY_SQLSTATE = {
    "53100": _POSTGRES_DISK_FULL_MESSAGE,
    "58030": _DISK_ERROR_MESSAGE,
    "XX001": _CORRUPTION_MESSAGE,  # of data
    "XX002": _CORRUPTION_MESSAGE,  # of an index
}
# Postgres rejects connections on a full disk, and a rejection has no error code.
_FULL_DISK_TEXT = re.compile("No space left on device|could not write init file")
_FULL_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SQLITE_PRIMARY_CODE_MASK = 0xFF


class DiskFullError(sqlite3.OperationalError):
    """SQLite's own error for a full disk, for a check that precedes the write."""

    sqlite_errorcode = sqlite3.SQLITE_FULL


def describe_storage_fault(error: BaseException) -> str | None:
    """Return the message for a full disk or damaged data, or None for any other `error`."""
    match error:
        case OperationalError(orig=BaseException() as driver_error):
            return describe_storage_fault(driver_error)
        case sqlite3.Error(sqlite_errorcode=error_code):
            return _SQLITE_MESSAGES.get(error_code & _SQLITE_PRIMARY_CODE_MASK)
        case psycopg.OperationalError(sqlstate=None) if _FULL_DISK_TEXT.search(str(error)):
            return _POSTGRES_DISK_FULL_MESSAGE
        case psycopg.Error(sqlstate=str(sqlstate)):
            return _POSTGRES_MESSAGES_BY_SQLSTATE.get(sqlstate)
        case _:
            return _TEMPORARY_DISK_FULL_MESSAGE if _is_full_disk_error(error) else None


def _is_full_disk_error(error: BaseException) -> bool:
    if isinstance(error, ComputeError):  # Polars keeps only the text of a failed write's error
        return any(os.strerror(code) in str(error) for code in _FULL_DISK_ERRNOS)
    return isinstance(error, OSError) and error.errno in _FULL_DISK_ERRNOS


def describe_database_error(error: OperationalError) -> str:
    """Return the cause of `error` for a client, without the server's address or paths."""
    return describe_storage_fault(error) or DATABASE_UNREACHABLE_MESSAGE


def format_database_error(error: OperationalError) -> str:
    """Return the cause of `error` for an operator, on one line, with the driver's message."""
    return f"{describe_database_error(error)} ({' '.join(str(error.orig).split())})"


def translate_driver_error(context: ExceptionContext) -> OperationalError | None:
    """Return an `OperationalError` for a fault that the driver reports as another type."""
    error = context.original_exception
    if isinstance(context.sqlalchemy_exception, OperationalError):
        return None
    is_idle_timeout = isinstance(error, psycopg.errors.IdleInTransactionSessionTimeout)
    if is_idle_timeout or describe_storage_fault(error):
        return OperationalError(None, None, error)
    return None
