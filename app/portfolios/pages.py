"""The dashboard's pages for stored portfolios."""

from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from volvane.app.api.dependencies import PortfolioNameInPath, ServicesDependency
from volvane.app.db import events, jobs, portfolios, schedules, tickers
from volvane.app.db.database import Database
from volvane.app.db.schema import UNFINISHED_STATUSES, Status
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.stored_results import build_job_report
from volvane.app.portfolios.charts import HISTORY_CHART, select_comparable_reports
from volvane.app.portfolios.history import load_recent_reports
from volvane.app.portfolios.limits import format_limit_subject
from volvane.app.portfolios.loader import make_unique_labels
from volvane.app.portfolios.schemas import Holding, PortfolioDefinition
from volvane.app.portfolios.serialization import serialize_portfolios
from volvane.app.portfolios.valuation import estimate_market_values
from volvane.app.web.templating import render_page

_MAX_SHOWN_ROWS = 10

router = APIRouter(include_in_schema=False)


class _HoldingView(NamedTuple):
    """A holding with its weight and market value at the last closes, where those are known."""

    holding: Holding
    label: str
    weight: float | None
    market_value: float | None


@router.get("/portfolios")
def render_portfolios_page(request: Request, services: ServicesDependency) -> Response:
    """List the portfolios, above the form for a new one."""
    database = services.database
    return render_page(
        request,
        "portfolios",
        portfolios=serialize_portfolios(database, portfolios.list_portfolios(database)),
        example_symbols=tickers.list_symbols(database)[:2],
    )


@router.get("/portfolios/{name}")
def render_portfolio_page(
    request: Request, name: PortfolioNameInPath, services: ServicesDependency
) -> Response:
    """Show the latest report of the portfolio `name`, its holdings, its history and its form."""
    database = services.database
    row = portfolios.get_portfolio(database, name)
    definition = PortfolioDefinition.model_validate(row["definition"])
    reports = load_recent_reports(database, name)
    checks = {check.extract_limit(): check for check in reports[0].limits} if reports else {}
    latest_events, _ = events.list_events(database, {"portfolio": name}, None, _MAX_SHOWN_ROWS)
    latest_jobs, _ = jobs.list_jobs(database, {"portfolio": name}, cursor=None, limit=1)
    noteworthy_statuses = (*UNFINISHED_STATUSES, Status.FAILED)
    return render_page(
        request,
        "portfolio",
        portfolio=serialize_portfolios(database, [row])[0],
        **_value_holdings(database, definition),
        **_describe_latest_report(database, reports[0].job if reports else None),
        limits=[
            (format_limit_subject(limit), limit, checks.get(limit)) for limit in definition.limits
        ],
        has_series_settings=any(map(_has_series_settings, definition.holdings)),
        reports=reports[:_MAX_SHOWN_ROWS],
        history_chart=HISTORY_CHART if len(select_comparable_reports(reports)) > 1 else None,
        open_job=next((job for job in latest_jobs if job["status"] in noteworthy_statuses), None),
        events=latest_events,
        schedules=schedules.list_portfolio_schedules(database, name),
        job_types=[job_type for job_type in JOB_TYPES.values() if job_type.takes_portfolio],
        example_symbols=[],
    )


def _has_series_settings(holding: Holding) -> bool:
    """Return whether any series of `holding` is more than a ticker, which is all the form shows."""
    return any(
        series.model_dump(exclude_defaults=True).keys() != {"ticker"}
        for series in (holding.series, holding.exchange_rate)
        if series is not None
    )


def _value_holdings(database: Database, definition: PortfolioDefinition) -> dict[str, Any]:
    """Return the page's `holdings`, the portfolio's `value`, and its `uninvested_weight`."""
    holdings = definition.holdings
    market_values = estimate_market_values(holdings, tickers.get_last_closes(database))
    value = definition.value or max(sum(market_values or ()), 0) or None
    views = []
    for index, label in enumerate(make_unique_labels(holdings)):
        weight = holdings[index].weight
        market_value = weight * value if weight is not None and value else None
        if market_values:
            market_value = market_values[index]
            weight = market_value / value if value else None
        views.append(_HoldingView(holdings[index], label, weight, market_value))
    weights = [view.weight for view in views if view.weight is not None]
    uninvested_weight = round(1 - sum(weights), 4) if weights else 0
    return {"holdings": views, "value": value, "uninvested_weight": uninvested_weight}


def _describe_latest_report(database: Database, job_id: str | None) -> dict[str, Any]:
    """Return the page's `report` of the job `job_id`, and the first of its charts."""
    if job_id is None:
        return {"report": None, "report_chart": None}
    job = jobs.get_job(database, job_id)
    report = build_job_report(job)
    charts = JOB_TYPES[job["kind"]].select_charts((job["result"] or {})["tables"])
    return {"report": report, "report_chart": next(iter(charts.values()), None)}
