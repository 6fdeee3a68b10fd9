"""Connections to Postgres that fail within seconds if the server stops responding.

A fixed timeout cannot distinguish a frozen server from a slow query or a lock wait, and TCP
keepalives still succeed while only the server's processes are frozen. So a connection that has
waited for `_STALL_SECONDS` tests whether the server accepts a new one, and waits on if it does.
"""

import math
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any, override

import psycopg
from sqlalchemy import URL, text

_STALL_SECONDS = 1
_PROBE_TTL_SECONDS = 1
_UNRESPONSIVE_MESSAGE = "the server does not respond"
_DEFAULT_PARAMETERS = {
    "connect_timeout": "3",
    # These close a connection that the network has dropped while the server remains reachable.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}

# Spills about 1 MB to a temporary file, so it fails on a full disk and leaves no dead rows.
FREE_SPACE_PROBE = text(
    "SELECT count(*) FROM set_config('work_mem', '64kB', true) AS setting,"
    " unnest(array_fill(repeat(setting, 250), ARRAY[1000]))"
)


def build_postgres_url(url: URL) -> URL:
    """Return `url` for the psycopg driver, with default timeouts where it specifies none."""
    return url.set(drivername="postgresql+psycopg", query=_DEFAULT_PARAMETERS | dict(url.query))


class ServerMonitor:
    """Opens the connections of one process, and shares among them whether the server responds."""

    def __init__(self, url: URL) -> None:
        self.conninfo = url.set(drivername="postgresql").render_as_string(hide_password=False)
        self._probe_lock = threading.Lock()
        self._is_responsive = True
        self._probe_time = -math.inf

    def open_connection(self, *arguments: Any, **parameters: Any) -> psycopg.Connection[Any]:
        """Call `psycopg.connect`, but fail at once if the server has just been found frozen."""
        if not (self._is_responsive or self.probe_server()):
            raise psycopg.OperationalError(_UNRESPONSIVE_MESSAGE)
        try:
            connection = _MonitoredConnection.connect(*arguments, **parameters)
        except psycopg.errors.ConnectionTimeout:
            self._record_probe(is_responsive=False)
            raise
        connection.monitor = self
        return connection

    def probe_server(self) -> bool:
        """Return whether the server accepts or rejects a connection before the timeout."""
        with self._probe_lock:
            if time.monotonic() > self._probe_time + _PROBE_TTL_SECONDS:
                is_responsive = True
                with suppress(psycopg.OperationalError):
                    try:
                        psycopg.connect(self.conninfo).close()
                    except psycopg.errors.ConnectionTimeout:
                        is_responsive = False
                self._record_probe(is_responsive=is_responsive)
            return self._is_responsive

    def _record_probe(self, *, is_responsive: bool) -> None:
        self._is_responsive = is_responsive
        self._probe_time = time.monotonic()


class _MonitoredConnection(psycopg.Connection[Any]):
    """Closes itself, and raises `OperationalError`, if it waits for an unresponsive server."""

    monitor: ServerMonitor

    @override
    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._monitor_operation(gen), *args, **kwargs)

    def _monitor_operation(self, operation: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Delegate to `operation`, which psycopg resumes ten times a second while it waits."""
        probe_time = time.monotonic() + _STALL_SECONDS
        try:
            awaited_events = next(operation)
            while True:
                ready_events = yield awaited_events
                if ready_events:
                    probe_time = time.monotonic() + _STALL_SECONDS
                elif time.monotonic() > probe_time and not self.monitor.probe_server():
                    self.pgconn.finish()
                    raise psycopg.OperationalError(_UNRESPONSIVE_MESSAGE)
                awaited_events = operation.send(ready_events)
        except StopIteration as stop:
            return stop.value
