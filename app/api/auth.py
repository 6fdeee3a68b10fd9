"""Access control: cross-site request checks, API key authentication and rate limiting."""

import asyncio
import math
import time
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from anyio import CancelScope
from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from sqlalchemy.exc import OperationalError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from volvane.app.api.credentials import (
    KEY_CACHE_TTL_SECONDS,
    SESSION_COOKIE,
    STATIC_PATH_PREFIXES,
    Authenticator,
    get_bearer_token,
)
from volvane.app.api.error_handlers import (
    accepts_html,
    build_database_error,
    build_problem_response,
)
from volvane.app.errors import build_problem
from volvane.app.limits import LIMITS

_PROBE_PATHS = ("/healthz", "/readyz")
_PUBLIC_PATHS = ("/sign-in", "/sign-out", "/docs", "/openapi.json")


def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an IP address, can only refer to this machine."""
    with suppress(ValueError):
        address = ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost" or host.endswith(".localhost")


class AuthMiddleware:
    """ASGI middleware that rejects a request, or stores its API key in `request.state.key`."""

    def __init__(
        self, app: ASGIApp, authenticator: Authenticator, allowed_origins: list[str]
    ) -> None:
        self._app = app
        self._authenticator = authenticator
        self._allowed_origins = allowed_origins
        self._rate_limit = RateLimitItemPerMinute(LIMITS.max_requests_a_minute)
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward an authorized request or a health probe. Respond to others with the error."""
        if scope["type"] != "http" or scope["path"] in _PROBE_PATHS:
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        try:
            await self._authorize_request(request)
        except HTTPException as error:
            await _build_error_response(request, error)(scope, receive, send)
        except OperationalError as error:
            response = _build_error_response(request, build_database_error(error))
            await response(scope, receive, send)
        else:
            if request.method == "GET":
                await self._forward_while_authorized(request, receive, send)
            else:
                await self._app(scope, receive, send)

    async def _forward_while_authorized(
        self, request: Request, receive: Receive, send: Send
    ) -> None:
        """Forward `request`, and end its long poll or event stream if its credential ends."""
        response_headers: Headers | None = None

        async def record_and_send(message: Message) -> None:
            nonlocal response_headers
            if message["type"] == "http.response.start":
                response_headers = Headers(raw=list(message.get("headers", ())))
            await send(message)

        async def interrupt_when_unauthorized() -> None:
            await self._wait_until_unauthorized(request)
            # Any other response that has started must complete, or it would look truncated.
            if response_headers is None or _is_event_stream(response_headers):
                cancel_scope.cancel()

        with CancelScope() as cancel_scope:
            watchdog = asyncio.create_task(interrupt_when_unauthorized())
            try:
                await self._app(request.scope, receive, record_and_send)
            finally:
                watchdog.cancel()
        if not cancel_scope.cancelled_caught:
            return
        if response_headers is None:
            response = _build_error_response(request, _build_unauthorized_error(request))
            await response(request.scope, receive, send)
        else:
            await send({"type": "http.response.body"})

    async def _wait_until_unauthorized(self, request: Request) -> None:
        """Return once `request` would be rejected for its credential."""
        while True:
            await asyncio.sleep(KEY_CACHE_TTL_SECONDS / 2)
            with suppress(OperationalError):  # nothing can be revoked during an outage
                key, is_key_required = await self._authenticator.look_up_request(request)
                if key is None and is_key_required and not _is_public_path(request.scope["path"]):
                    return

    async def _authorize_request(self, request: Request) -> None:
        """Set `request.state.key`, and raise `HTTPException` unless `request` is allowed."""
        self._validate_origin(request)
        key, is_key_required = await self._authenticator.look_up_request(request)
        request.state.key = key
        client_host = request.client.host if request.client else ""
        self._enforce_rate_limit(f"key {key.name}" if key else f"address {client_host}")
        if not is_key_required:
            # Checking Host prevents DNS rebinding: a site whose name resolves to 127.0.0.1 passes
            # the origin check.
            if not (is_loopback(client_host) and is_loopback(_get_requested_host(request))):
                detail = "Without API keys, Volvane serves only localhost. See `volvane keys`."
                raise HTTPException(403, detail)
        elif not _is_public_path(request.scope["path"]):
            if key is None:
                raise _build_unauthorized_error(request)
            if key.read_only and request.method not in ("GET", "HEAD"):
                raise HTTPException(403, f"The key {key.name} is read-only.")

    def _validate_origin(self, request: Request) -> None:
        """Reject a cross-site `request`, unless it is a navigation or its origin is allowed."""
        headers = request.headers
        fetch_site = headers.get("sec-fetch-site")
        origin = headers.get("origin")
        if fetch_site is None:  # not a browser, or an old one, or one without HTTPS
            is_trusted = origin is None or origin.partition("://")[2] == headers.get("host")
        else:
            is_navigation = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
            is_trusted = fetch_site in ("same-origin", "none") or is_navigation
        # A request for an image has a Referer but no Origin.
        source_origin = origin or "/".join(headers.get("referer", "").split("/")[:3])
        if not is_trusted and source_origin not in self._allowed_origins:
            detail = "Cross-site requests are allowed only from origins in VOLVANE_CORS_ORIGINS."
            raise HTTPException(403, detail)

    def _enforce_rate_limit(self, caller_id: str) -> None:
        """Count a request by `caller_id`, and raise a 429 if it exceeds the limit."""
        if self._limiter.hit(self._rate_limit, caller_id):
            return
        reset_time = self._limiter.get_window_stats(self._rate_limit, caller_id).reset_time
        retry_after_seconds = max(math.ceil(reset_time - time.time()), 1)
        detail = f"The rate limit of {self._rate_limit.amount:,} requests a minute is exceeded."
        raise HTTPException(429, detail, {"Retry-After": str(retry_after_seconds)})


def _is_public_path(path: str) -> bool:
    return path in _PUBLIC_PATHS or path.startswith(STATIC_PATH_PREFIXES)


def _is_event_stream(headers: Headers) -> bool:
    return headers.get("content-type", "").startswith("text/event-stream")


def _build_unauthorized_error(request: Request) -> HTTPException:
    """Return the 401 for `request`, with the remedy for its type of credential."""
    if get_bearer_token(request):
        detail = "This key is unknown or revoked. Send one as Authorization: Bearer KEY."
    elif SESSION_COOKIE in request.cookies:
        detail = "This session has ended. Sign in again."
    else:
        detail = "This needs an API key. Sign in, or send one as Authorization: Bearer KEY."
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _get_requested_host(request: Request) -> str:
    """Return the name in the Host header of `request`, or "" if it is missing or malformed."""
    with suppress(ValueError):
        return urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    return ""


def _build_error_response(request: Request, error: HTTPException) -> Response:
    """Return `error` as problem details, or redirect an unauthenticated browser to sign in."""
    if error.status_code == 401 and accepts_html(request):
        query = urlencode({"then": f"{request.url.path}?{request.url.query}".rstrip("?")})
        return RedirectResponse(f"/sign-in?{query}", 303)
    problem = build_problem(error.status_code, error.detail)
    return build_problem_response(request, problem, error.headers)
