"""Converting every exception to an RFC 9457 problem response."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from volvane.app.db.faults import (
    describe_database_error,
    describe_storage_fault,
    format_database_error,
)
from volvane.app.errors import (
    MAX_FIELD_PATH_LENGTH,
    PROBLEM_MEDIA_TYPE,
    BusyError,
    ConflictError,
    FieldError,
    NotFoundError,
    Problem,
    build_input_problem,
    build_problem,
)
from volvane.app.schemas.fields import SYMBOL_PATTERN, SYMBOL_RULE
from volvane.app.web.templating import render_error_page
from volvane.core.errors import InputError

_MAX_FIELD_ERRORS = 10

logger = logging.getLogger(__name__)

PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "model": Problem,
        "content": {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status, description in (("4XX", "The request was refused."), (503, "Try again later."))
}


def build_unavailable_error(detail: str) -> HTTPException:
    """Return a 503 with `detail`, which asks the client to retry."""
    return HTTPException(503, detail, {"Retry-After": "2"})


def build_database_error(error: OperationalError) -> HTTPException:
    """Log `error`, and return the 503 that names its cause."""
    logger.warning("%s", format_database_error(error))
    return build_unavailable_error(describe_database_error(error))


def accepts_html(request: Request) -> bool:
    """Return whether `request` accepts HTML and is for a path outside the API."""
    is_api_path = request.scope["path"].startswith("/v1/")
    return "text/html" in request.headers.get("accept", "") and not is_api_path


def build_problem_response(
    request: Request, error: Problem, headers: Mapping[str, str] | None = None
) -> Response:
    """Return `error` as an HTML page if `request` accepts one, and otherwise as JSON."""
    if accepts_html(request):
        return render_error_page(request, error, headers)
    return Response(json.dumps(error.model_dump()), error.status, headers, PROBLEM_MEDIA_TYPE)


def _to_field_error(error: Mapping[str, Any]) -> FieldError:
    """Convert one pydantic `error`, rewording the messages that expose the implementation."""
    path = error["loc"][1:] or error["loc"]  # without the leading "body", "query" or "path"
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "json_invalid":
        path = ["body"]
        message = f"Not valid JSON: {error['ctx']['error']}"
    elif isinstance(error.get("input"), bytes):
        message = "Send JSON, with the header Content-Type: application/json"
    elif error["type"] == "model_type":
        message = "Input should be an object"
    elif error["type"] == "extra_forbidden":
        message = "Unknown field"
    elif error.get("ctx", {}).get("pattern") == SYMBOL_PATTERN:
        message = f"A symbol {SYMBOL_RULE}"
    return FieldError(field=".".join(map(str, path))[:MAX_FIELD_PATH_LENGTH], message=message)


def install_error_handlers(app: FastAPI) -> None:
    """Register on `app` the HTTP status and the problem details for each exception type."""

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        field_errors = [*map(_to_field_error, error.errors()[:_MAX_FIELD_ERRORS])]
        detail = "; ".join(f"{failure.field}: {failure.message}" for failure in field_errors)
        return build_problem_response(request, build_problem(422, f"{detail}.", field_errors))

    @app.exception_handler(InputError)
    async def handle_input_error(request: Request, error: InputError) -> Response:
        return build_problem_response(request, build_input_problem(error))

    @app.exception_handler(NotFoundError)
    async def handle_not_found(request: Request, error: NotFoundError) -> Response:
        return build_problem_response(request, build_problem(404, str(error)))

    @app.exception_handler(ConflictError)
    async def handle_conflict(request: Request, error: ConflictError) -> Response:
        return build_problem_response(request, build_problem(409, str(error)))

    @app.exception_handler(BusyError)
    async def handle_busy(request: Request, error: BusyError) -> Response:
        return build_problem_response(request, build_problem(429, str(error)), {"Retry-After": "5"})

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        if error.status_code == 204:
            return Response(status_code=204)
        return build_problem_response(
            request, build_problem(error.status_code, error.detail), error.headers
        )

    @app.exception_handler(OperationalError)
    async def handle_database_error(request: Request, error: OperationalError) -> Response:
        return await handle_http_error(request, build_database_error(error))

    app.add_exception_handler(Exception, _handle_unexpected_error)


async def _handle_unexpected_error(request: Request, error: Exception) -> Response:
    if storage_fault := describe_storage_fault(error):
        return build_problem_response(request, build_problem(503, storage_fault))
    problem = build_problem(500, "Internal error. See the service's log for details.")
    return build_problem_response(request, problem)
