"""The API routes for stored portfolios and files of holdings."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import ValidationError

from volvane.app.api.dependencies import PortfolioNameInPath, ServicesDependency
from volvane.app.api.parsing_threads import run_in_parsing_thread
from volvane.app.api.responses import build_json_response, build_page_response
from volvane.app.db import portfolio_reports, portfolios, schedules
from volvane.app.db.database import Database
from volvane.app.errors import ConflictError, to_input_error
from volvane.app.portfolios import storage
from volvane.app.portfolios.api_schemas import (
    PortfolioChange,
    PortfolioList,
    PortfolioRequest,
    ReportPage,
    StoredPortfolio,
)
from volvane.app.portfolios.file_schemas import (
    HoldingsFileOptions,
    HoldingsReading,
    HoldingsReadingQuery,
)
from volvane.app.portfolios.schemas import (
    PortfolioDefinition,
    PortfolioName,
)
from volvane.app.portfolios.serialization import serialize_portfolios, serialize_report
from volvane.app.schemas.fields import PageQuery
from volvane.core.errors import InputError, Notice

router = APIRouter(prefix="/v1", tags=["portfolios"])

_DEFINITION_JSON = re.compile(rb'\s*\{.*?"holdings"\s*:\s*\[', re.DOTALL)
_CSV_CONTENT = {
    "text/csv": {"schema": {"type": "string"}, "example": "ticker,weight\nSIMULATED-INDEX,60%\n"}
}
_JSON_CONTENT = {
    "application/json": {
        "schema": {"type": "object", "description": "The fields of a POST to /v1/portfolios."},
        "example": {"holdings": [{"ticker": "SIMULATED-INDEX", "weight": 0.6}]},
    }
}
_CREATED_RESPONSES: dict[int | str, dict[str, Any]] = {
    201: {"model": StoredPortfolio, "description": "The portfolio is new."}
}


class _Replacement(PortfolioDefinition):
    """The JSON body of a PUT, which may repeat the name in its path."""

    name: PortfolioName | None = None


@router.post("/portfolios", status_code=201, response_model=StoredPortfolio)
def create_portfolio(request: PortfolioRequest, services: ServicesDependency) -> Response:
    """Store a new portfolio."""
    storage.create_portfolio(services.database, request.name, _extract_definition(request))
    return _build_portfolio_response(services.database, request.name, is_new=True)


@router.get("/portfolios", response_model=PortfolioList)
def list_portfolios(services: ServicesDependency) -> Response:
    """List the portfolios, each with its latest report in brief."""
    rows = portfolios.list_portfolios(services.database)
    return build_json_response({"items": serialize_portfolios(services.database, rows)})


@router.get("/portfolios/{name}", response_model=StoredPortfolio)
def get_portfolio(name: PortfolioNameInPath, services: ServicesDependency) -> Response:
    """Return a portfolio."""
    return _build_portfolio_response(services.database, name)


@router.put(
    "/portfolios/{name}",
    response_model=StoredPortfolio,
    responses=_CREATED_RESPONSES,
    openapi_extra={"requestBody": {"required": True, "content": _CSV_CONTENT | _JSON_CONTENT}},
)
async def store_portfolio(
    name: PortfolioNameInPath,
    options: Annotated[HoldingsFileOptions, Query()],
    request: Request,
    services: ServicesDependency,
) -> Response:
    """Create or replace a portfolio, from JSON or a file of holdings. A file keeps its limits."""
    body = await request.body()
    return await run_in_parsing_thread(_store_body, services.database, name, body, options)


@router.patch("/portfolios/{name}", response_model=StoredPortfolio)
def change_portfolio(
    name: PortfolioNameInPath, change: PortfolioChange, services: ServicesDependency
) -> Response:
    """Change some fields. Its reports, events and schedules follow a new name."""
    changes = {field: getattr(change, field) for field in change.model_fields_set}
    new_name = storage.change_portfolio(services.database, name, changes)
    return _build_portfolio_response(services.database, new_name)


@router.delete("/portfolios/{name}", status_code=204)
def delete_portfolio(
    name: PortfolioNameInPath,
    services: ServicesDependency,
    *,
    force: Annotated[bool, Query(description="Delete it even if it is scheduled.")] = False,
) -> None:
    """Delete a portfolio. Its jobs and events stay."""
    portfolios.get_portfolio(services.database, name)  # raises `NotFoundError`
    if not force and (rows := schedules.list_portfolio_schedules(services.database, name)):
        labels = ", ".join(row["definition"]["name"] or row["id"] for row in rows)
        raise ConflictError(
            f"{name} was not deleted, because it is scheduled: {labels}. To remove it from each "
            "schedule, or pause one that has no other portfolio, set `force` to true."
        )
    portfolios.delete_portfolio(services.database, name)


@router.get("/portfolios/{name}/reports", response_model=ReportPage)
def list_portfolio_reports(
    name: PortfolioNameInPath,
    query: Annotated[PageQuery, Query()],
    request: Request,
    services: ServicesDependency,
) -> Response:
    """List a portfolio's risk reports in brief, newest first."""
    portfolios.get_portfolio(services.database, name)  # raises `NotFoundError`
    rows, cursor = portfolio_reports.list_reports(
        services.database, name, query.cursor, query.limit
    )
    return build_page_response(request, [serialize_report(row) for row in rows], cursor)


@router.post(
    "/holding-readings", openapi_extra={"requestBody": {"required": True, "content": _CSV_CONTENT}}
)
async def read_holdings(
    query: Annotated[HoldingsReadingQuery, Query()], request: Request, services: ServicesDependency
) -> HoldingsReading:
    """Show how a file of holdings is read, and store nothing."""
    body = await request.body()
    return await run_in_parsing_thread(
        storage.read_holdings_file, services.database, body, query, query.portfolio
    )


def _store_body(
    database: Database, name: str, body: bytes, options: HoldingsFileOptions
) -> Response:
    if not _DEFINITION_JSON.match(body):
        is_new, warnings = storage.store_holdings_file(database, name, body, options)
        return _build_portfolio_response(database, name, is_new=is_new, warnings=warnings)
    try:
        replacement = _Replacement.model_validate_json(body)
    except ValidationError as error:
        raise to_input_error("", error) from error
    if replacement.name not in (None, name):
        raise InputError(f"The path names {name}. To rename it, use PATCH.", field="name")
    if option_names := sorted(options.model_dump(exclude_none=True)):
        raise InputError("This option is for files. Use the JSON's fields.", field=option_names[0])
    is_new = storage.store_portfolio(database, name, _extract_definition(replacement))
    return _build_portfolio_response(database, name, is_new=is_new)


def _extract_definition(request: PortfolioDefinition) -> PortfolioDefinition:
    fields = {name: getattr(request, name) for name in PortfolioDefinition.model_fields}
    return PortfolioDefinition.model_construct(**fields)


def _build_portfolio_response(
    database: Database, name: str, *, is_new: bool = False, warnings: Sequence[Notice] = ()
) -> Response:
    [body] = serialize_portfolios(database, [portfolios.get_portfolio(database, name)])
    body["warnings"] += warnings
    if is_new:
        return build_json_response(body, 201, {"Location": body["links"]["self"]})
    return build_json_response(body)
