"""Sending HTTP requests, with retries where they are safe."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from http import HTTPStatus
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, stop_after_attempt, wait_exponential, wait_random

from volvane.client.errors import RefusedError, UnreachableError, VolvaneError
from volvane.client.records import RecordIterator

type Json = dict[str, Any]

DEFAULT_URL = "http://127.0.0.1:8000"

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_TRANSIENT_STATUSES = frozenset({429, 502, 503, 504})
_IDEMPOTENT_POST_SUFFIXES = (
    "/v1/readings",
    "/v1/weight-readings",
    "/v1/holding-readings",
    "/v1/imports",
    "/prices",
    "/restore",
    "/cancel",
)
_MAX_RETRY_AFTER_SECONDS = 60
_BACKOFF = wait_exponential(0.1, max=5) + wait_random(0, 0.1)


class Connection:
    """An HTTP session with the service at `url`, which retries up to `max_retries` times."""

    def __init__(self, url: str, api_key: str | None, max_retries: int) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._max_retries = max_retries
        try:
            is_loopback = httpx.URL(self.url).host in _LOOPBACK_HOSTS
        except httpx.InvalidURL as error:
            raise VolvaneError(f"The service URL must look like {DEFAULT_URL}: {error}") from error
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {api_key.strip()}"} if api_key else {},
            timeout=httpx.Timeout(120, connect=5),
            trust_env=not is_loopback,  # no proxy can reach this machine's loopback
            verify=self.url.startswith("https") or not is_loopback,  # loading certificates is slow
        )

    def close(self) -> None:
        """Close the pooled sockets."""
        self._http.close()

    def request_json(self, method: str, path: str, body: object = None, **query: Any) -> Json:
        """Send a request as `send_request` does, and return the parsed response body."""
        content: Json = self.send_request(method, path, body, query=query).json()
        return content

    def iterate_items(self, path: str, **query: Any) -> RecordIterator:
        """Iterate over the items of the paginated list at `path`, following its `next` links."""
        return RecordIterator(lambda: self._iterate_pages(path, query))

    def _iterate_pages(self, path: str, query: Mapping[str, Any]) -> Iterator[Json]:
        page = self.request_json("GET", path, **query)
        yield from page["items"]
        while page["next"]:
            page = self.request_json("GET", page["next"])
            yield from page["items"]

    def send_request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """Send a request, and return its successful response.

        Args:
            method: The HTTP method.
            path: The path under `url`.
            body: Sent unchanged if it is `bytes`, and otherwise as JSON. None sends no body.
            query: Query parameters. Those that are None are omitted.
            headers: Additional request headers.

        Raises:
            UnreachableError: The last attempt got no response.
            RefusedError: The last attempt got an error status.
        """
        headers = dict(headers or {})
        if not (body is None or isinstance(body, bytes)):
            body = json.dumps(body, default=_to_json_value).encode()
            headers["Content-Type"] = "application/json"
        query = {name: value for name, value in (query or {}).items() if value is not None}
        request = self._http.build_request(
            method, path, content=body, params=query or None, headers=headers
        )
        retrying = Retrying(
            retry=_should_retry,
            stop=stop_after_attempt(self._max_retries + 1),
            wait=_compute_retry_delay,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        try:
            response: httpx.Response = retrying(self._http.send, request)
        except httpx.TransportError as error:
            raise UnreachableError(f"Cannot reach Volvane at {self.url}: {error}") from error
        if response.is_success:
            return response
        if "problem+json" in response.headers.get("content-type", ""):
            raise RefusedError(response.json())
        detail = f"{self.url} responded with {response.status_code} {response.reason_phrase}."
        raise RefusedError({"status": response.status_code, "detail": detail})


def _is_idempotent(request: httpx.Request) -> bool:
    return (
        request.method != "POST"
        or "Idempotency-Key" in request.headers
        or request.url.path.endswith(_IDEMPOTENT_POST_SUFFIXES)
    )


def _should_retry(state: RetryCallState) -> bool:
    """Retry a transient failure if the request is idempotent, or cannot have been processed."""
    assert state.outcome
    is_idempotent = _is_idempotent(state.args[0])
    if error := state.outcome.exception():
        return isinstance(error, httpx.TransportError if is_idempotent else httpx.ConnectError)
    status: int = state.outcome.result().status_code
    if is_idempotent:
        return status in _TRANSIENT_STATUSES
    return status == HTTPStatus.TOO_MANY_REQUESTS


def _compute_retry_delay(state: RetryCallState) -> float:
    """Return the seconds to wait: the response's Retry-After, or else exponential backoff."""
    if state.outcome and not state.outcome.failed:
        with suppress(KeyError, ValueError):
            retry_after_seconds = float(state.outcome.result().headers["Retry-After"])
            return min(retry_after_seconds, _MAX_RETRY_AFTER_SECONDS)
    return _BACKOFF(state)


def _to_json_value(value: Any) -> Any:
    """Convert a date, a range, or a NumPy or pandas array or scalar for `json.dumps`."""
    if isinstance(value, date) and str(value) != "NaT":
        return date.isoformat(value)  # drops the time of a timestamp
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "columns") and [*value.columns] == [*getattr(value, "index", ())]:
        return value.to_numpy().tolist()  # a matrix of correlations
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"A request value of type {type(value).__name__} is not JSON serializable")
