"""The API's listening socket and its uvicorn server."""

import asyncio
import logging
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import override

import uvicorn

from volvane.app.api.auth import is_loopback
from volvane.app.db import api_keys
from volvane.app.db.database import Database
from volvane.app.settings import Settings
from volvane.garbage_collection import freeze_allocations
lazy from volvane.app.main import create_app

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_MAX_THREADS = 40  # they mostly wait for the database, so asyncio's default of cores + 4 is too few

logger = logging.getLogger(__name__)


class ApiServer(uvicorn.Server):
    """Serves the API. At shutdown, each long poll returns its job's current state."""

    def __init__(self, settings: Settings, database: Database) -> None:
        with freeze_allocations():
            self._app = create_app(settings, database)
        super().__init__(uvicorn.Config(self._app, log_config=None, timeout_graceful_shutdown=10))

    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Start serving, and log the URL of each of `sockets`."""
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
        await super().startup(sockets)
        for listener in sockets or ():
            logger.info("Volvane is at %s", get_listener_url(listener))

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Release the long polls, and let the other requests finish."""
        self._app.state.services.job_watcher.release_waiters()
        await super().shutdown(sockets)


def open_listener(host: str, port: int, database: Database) -> socket.socket:
    """Return a socket that listens on `host` and `port`, or exit with the reason.

    A `host` other than loopback requires an API key in `database`.
    """
    if not (is_loopback(host) or api_keys.list_api_keys(database)):
        sys.exit(
            f"Listening on {host} needs an API key. Create one with `volvane keys create NAME`."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        sys.exit(f"Cannot listen on {host}:{port}: {error.strerror}. Choose a --port.")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def get_listener_url(listener: socket.socket) -> str:
    """Return the URL at which a client on this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK_BY_WILDCARD.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
