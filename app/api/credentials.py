"""Resolving the bearer token or the session cookie of a request to an API key."""

import asyncio
import math
import time
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread
from fastapi import Request
from sqlalchemy.exc import OperationalError

from volvane.app.db import api_keys, sessions
from volvane.app.db.api_keys import ApiKey
from volvane.app.db.database import Database

SESSION_COOKIE = "volvane_session"
STATIC_PATH_PREFIXES = ("/static/", "/static-offline-docs/")  # public, so they need no session
KEY_CACHE_TTL_SECONDS = 1  # so also the time for which a revoked key may still work

_MAX_CONCURRENT_QUERIES = 4


class KeyLookup(NamedTuple):
    """The result of looking up a credential.

    Attributes:
        key: The credential's API key, or None if it is unknown, expired or revoked.
        is_key_required: Whether any key has been created, which turns authentication on.
    """

    key: ApiKey | None
    is_key_required: bool


class Authenticator:
    """Looks up credentials. API keys are cached; sessions are not, so sign-out is immediate."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._reload_lock = asyncio.Lock()
        self._keys_by_digest: dict[str, ApiKey | None] = {}
        self._load_time = -math.inf
        # Every request waits for these queries, so they share no threads with the routes.
        self._limiter = CapacityLimiter(_MAX_CONCURRENT_QUERIES)

    async def look_up_request(self, request: Request) -> KeyLookup:
        """Find the key of the bearer token of `request`, or else of its session cookie."""
        secret = get_bearer_token(request)
        lookup = await self.look_up_secret(secret)
        session_token = request.cookies.get(SESSION_COOKIE)
        is_static = request.scope["path"].startswith(STATIC_PATH_PREFIXES)
        if secret is None and session_token and lookup.is_key_required and not is_static:
            key = await to_thread.run_sync(
                sessions.find_session_key, self._database, session_token, limiter=self._limiter
            )
            return lookup._replace(key=key)
        return lookup

    async def look_up_secret(self, secret: str | None) -> KeyLookup:
        """Find the key of `secret`. Raises `OperationalError` if the keys have never loaded."""
        digest = api_keys.hash_secret(secret or "")
        is_cache_miss = secret and digest not in self._keys_by_digest
        min_load_time = time.monotonic() - (0 if is_cache_miss else KEY_CACHE_TTL_SECONDS)
        if self._load_time < min_load_time:
            async with self._reload_lock:
                if self._load_time < min_load_time:  # unless another request has reloaded them
                    await self._reload_keys()
        return KeyLookup(
            key=self._keys_by_digest.get(digest), is_key_required=bool(self._keys_by_digest)
        )

    async def _reload_keys(self) -> None:
        """Load the keys. During a database outage, retain those that were loaded last."""
        try:
            self._keys_by_digest = await to_thread.run_sync(
                api_keys.load_keys_by_digest, self._database, limiter=self._limiter
            )
        except OperationalError:
            if self._load_time == -math.inf:
                raise
        self._load_time = time.monotonic()


def get_bearer_token(request: Request) -> str | None:
    """Return the token in the Authorization header of `request`, or None if it has none."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
