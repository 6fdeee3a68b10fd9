"""Rendering pages. Every value in a template is escaped."""

import json
import shlex
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from volvane.app.errors import Problem
from volvane.app.jobs.forecast.report_blocks import format_loss
from volvane.app.settings import VERSION
from volvane.app.web import formatting
from volvane.app.web.forms.labels import remove_api_advice
from volvane.app.web.glossary import format_warning_title

_MAX_INLINE_BODY_LENGTH = 4000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def _format_stored_interval(
    estimate: Mapping[str, Any], formatter: formatting.NumberFormatter = formatting.format_number
) -> str:
    return formatting.format_interval(estimate["lower"], estimate["upper"], formatter)


def _format_local_time(timestamp: datetime, timezone: str) -> str:
    return f"{timestamp.astimezone(ZoneInfo(timezone)):%a %Y-%m-%d %H:%M %Z}"


_environment = Environment(
    loader=PackageLoader("volvane.app.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals |= {
    "version": VERSION,
    "loss": format_loss,
    "can_write": True,
    "SummaryMetric": formatting.SummaryMetric,
    "percent": formatting.format_percent,
}
_environment.filters |= {
    "age": formatting.format_age,
    "interval": _format_stored_interval,
    "local_time": _format_local_time,
    "loss": format_loss,
    "number": formatting.format_number,
    "p_value": formatting.format_p_value,
    "percent": formatting.format_percent,
    "price": formatting.format_price,
    "segment": partial(quote, safe=""),
    "without_api_advice": remove_api_advice,
    "warning_title": format_warning_title,
}
# Imported macros see only globals, so a read-only key gets an environment of its own.
_read_only_environment = _environment.overlay()
_read_only_environment.globals = _environment.globals | {"can_write": False}


def render_page(
    request: Request,
    template: str,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    **context: Any,
) -> HTMLResponse:
    """Render the Jinja template named `template` with `context`."""
    key = getattr(request.state, "key", None)

    def format_curl(path: str, body: object = None, method: str = "POST") -> str:
        """Return the command that gets `path`, or that sends it `body`: a value or JSON text."""
        arguments = ["curl", shlex.quote(f"{str(request.base_url).rstrip('/')}{path}")]
        if key:
            arguments.append('-H "Authorization: Bearer $VOLVANE_API_KEY"')
        if body is not None:
            text = body if isinstance(body, str) else json.dumps(body)
            is_short = len(text) <= _MAX_INLINE_BODY_LENGTH
            arguments.append("-H 'Prefer: wait=60'" if method == "POST" else f"-X {method}")
            arguments += ["--json", shlex.quote(text) if is_short else "@request.json"]
        return " ".join(arguments)

    environment = _read_only_environment if key and key.read_only else _environment
    html = environment.get_template(f"{template}.html").render(
        context, path=request.url.path, format_curl=format_curl, key=key
    )
    return HTMLResponse(html, status, _HEADERS | dict(headers or {}))


def render_error_page(
    request: Request, error: Problem, headers: Mapping[str, str] | None
) -> HTMLResponse:
    """Render `error` as a page, for a request that accepts HTML."""
    return render_page(request, "error", error.status, headers, error=error)
