"""The routes that serve the charts of jobs, tickers and portfolios."""

from functools import partial
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Query, Response

from volvane.app.api.dependencies import (
    IdInPath,
    JobId,
    PortfolioNameInPath,
    ServicesDependency,
    SymbolInPath,
)
from volvane.app.api.responses import build_json_response
from volvane.app.db import jobs, tickers
from volvane.app.errors import NotFoundError
from volvane.app.jobs.download_names import build_job_download_headers
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.stored_results import load_job_table, parse_job_result
from volvane.app.portfolios.charts import (
    HISTORY_CHART,
    build_history_table,
    select_comparable_reports,
)
from volvane.app.portfolios.history import load_recent_reports
from volvane.app.prices.charts import TICKER_CHARTS, build_price_chart_table
from volvane.app.prices.fit_histories import load_fit_histories
from volvane.app.prices.fit_schemas import StoredFit
from volvane.app.schemas.models import ModelName
from volvane.app.web.charts.base import Chart
from volvane.app.web.charts.rendering import (
    MEDIA_TYPES,
    ChartOptions,
    build_specification,
    render_image,
)
from volvane.app.web.downloads import build_download_headers

_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}
}

router = APIRouter(prefix="/v1", tags=["charts"], responses=_RESPONSES)


class TickerChartOptions(ChartOptions):
    """How to draw a ticker's chart."""

    model: ModelName | None = None
    """Show only this model's parameters."""
    specification: str | None = None
    """Such as `garch (p=2, q=2)`. By default the one with the most fits."""


@router.get("/jobs/{job_id}/charts/{name}")
def get_job_chart(
    job_id: JobId,
    name: IdInPath,
    options: Annotated[ChartOptions, Query()],
    services: ServicesDependency,
) -> Response:
    """Draw one of the charts that the job's `links` list."""
    job = jobs.get_job(services.database, job_id)
    result = parse_job_result(job)
    chart = _get_chart(JOB_TYPES[job["kind"]].select_charts(result.tables), name)
    load_table = partial(load_job_table, services.database, job_id)
    specification = build_specification(chart, result, load_table, options)
    headers = build_job_download_headers(
        services.database, job_id, name, options.format, is_inline=True
    )
    return _build_chart_response(specification, options, headers)


@router.get("/tickers/{symbol}/charts/{name}")
def get_ticker_chart(
    symbol: SymbolInPath,
    name: IdInPath,
    options: Annotated[TickerChartOptions, Query()],
    services: ServicesDependency,
) -> Response:
    """Draw a ticker's `prices`, or its `parameters` over time."""
    database = services.database
    tickers.get_ticker(database, symbol)  # raises `NotFoundError` for an unknown symbol
    histories = {} if name == "prices" else load_fit_histories(database, symbol, options.model)
    history = histories.get(options.specification or next(iter(histories), ""), [])

    def load_fits() -> list[StoredFit]:
        return [StoredFit.model_validate(row) for row in history]

    def load_prices(_: str) -> pl.DataFrame:
        stored = tickers.load_stored_prices(database, symbol)
        return build_price_chart_table(stored.history.prices, stored.splits)

    row_counts = {"parameters": len(history)}
    charts = {
        chart.name: chart for chart in TICKER_CHARTS.values() if chart.is_applicable(row_counts)
    }
    specification = build_specification(_get_chart(charts, name), load_fits, load_prices, options)
    headers = build_download_headers(symbol, name, extension=options.format, is_inline=True)
    return _build_chart_response(specification, options, headers)


@router.get("/portfolios/{name}/charts/history")
def get_portfolio_chart(
    name: PortfolioNameInPath,
    options: Annotated[ChartOptions, Query()],
    services: ServicesDependency,
) -> Response:
    """Draw a portfolio's value at risk and expected shortfall over its reports."""
    reports = select_comparable_reports(load_recent_reports(services.database, name))
    if not reports:
        raise NotFoundError(f"There is no dated risk report of a portfolio {name}.")
    history = build_history_table(reports)
    specification = build_specification(HISTORY_CHART, reports[-1], lambda _: history, options)
    headers = build_download_headers(name, "history", extension=options.format, is_inline=True)
    return _build_chart_response(specification, options, headers)


def _get_chart[Subject](charts: dict[str, Chart[Subject]], name: str) -> Chart[Subject]:
    if name not in charts:
        raise NotFoundError(f"There is no such chart here. There are: {', '.join(charts)}.")
    return charts[name]


def _build_chart_response(
    specification: dict[str, Any], options: ChartOptions, headers: dict[str, str]
) -> Response:
    if options.format == "json":
        return build_json_response(specification, headers=headers)
    return Response(
        render_image(specification, options.format),
        headers=headers,
        media_type=MEDIA_TYPES[options.format],
    )
