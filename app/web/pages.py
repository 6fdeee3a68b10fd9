"""The dashboard's pages. They only read: every change goes through the API."""

from contextlib import suppress
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from volvane.app.api.dependencies import JobId, ServicesDependency, SymbolInPath
from volvane.app.api.parsing_threads import run_in_parsing_thread
from volvane.app.api.responses import build_next_page_path
from volvane.app.db import events, fits, job_listings, jobs, ticker_lifecycle, tickers
from volvane.app.db.schema import Status
from volvane.app.jobs.calibration.source import CALIBRATION_SOURCES
from volvane.app.jobs.links import add_job_links
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.schemas import JobQuery
from volvane.app.jobs.stored_results import build_job_report
from volvane.app.prices.charts import TICKER_CHARTS
from volvane.app.prices.cleaning import list_suspected_splits
from volvane.app.prices.dependents import describe_dependents
from volvane.app.prices.fit_histories import load_fit_histories
from volvane.app.prices.parsing.price_file import parse_file
from volvane.app.prices.providers.registry import get_configured_providers
from volvane.app.prices.schemas import UploadOptions
from volvane.app.web.charts.rendering import build_vega_bundle
from volvane.app.web.job_rows import describe_listing, list_job_rows
from volvane.app.web.search import SearchText, normalize_ticker_filter
from volvane.app.web.templating import render_page
from volvane.core.errors import InputError

_RECENT_ROW_COUNT = 8

router = APIRouter(include_in_schema=False)


class _JobSearch(JobQuery):
    ticker: SearchText = None


@router.get("/tickers/{symbol}")
def show_ticker(
    request: Request,
    symbol: SymbolInPath,
    services: ServicesDependency,
    *,
    all_snapshots: bool = False,
    specification: str | None = None,
) -> Response:
    """Show one ticker with its latest verdict, or the snapshots of a deleted one."""
    database = services.database
    snapshots = ticker_lifecycle.list_snapshots(database, symbol, is_deleted=False)
    if not snapshots and (
        archived := ticker_lifecycle.list_snapshots(database, symbol, is_deleted=True)
    ):
        return render_page(
            request, "deleted-ticker", HTTPStatus.NOT_FOUND, symbol=symbol, snapshots=archived
        )
    ticker = fits.list_watchlist_entries(database, symbol)[0]
    job_id = ticker["recommendation"]["job"] if ticker["recommendation"] else None
    stored = tickers.load_stored_prices(database, symbol)
    filters = {"ticker": symbol}
    fit_counts = {
        name: len(history) for name, history in load_fit_histories(database, symbol).items()
    }
    if specification not in fit_counts:
        specification = next(iter(fit_counts), None)
    return render_page(
        request,
        "ticker",
        ticker=ticker,
        report=build_job_report(jobs.get_job(database, job_id)) if job_id else None,
        charts=TICKER_CHARTS,
        fit_counts=fit_counts,
        specification=specification,
        suspected_splits=list_suspected_splits(stored.history.prices, stored.splits),
        snapshots=snapshots if all_snapshots else snapshots[:_RECENT_ROW_COUNT],
        snapshot_count=len(snapshots),
        dependents=describe_dependents(database, symbol),
        providers=[*get_configured_providers()],
        events=events.list_events(database, filters, cursor=None, limit=_RECENT_ROW_COUNT)[0],
        jobs=list_job_rows(database, filters, cursor=None, limit=_RECENT_ROW_COUNT)[0],
    )


@router.get("/jobs")
def show_job_list(
    request: Request, query: Annotated[_JobSearch, Query()], services: ServicesDependency
) -> Response:
    """Show one page of the jobs that match `query`."""
    filters = normalize_ticker_filter(services.database, query.filters)
    rows, cursor = list_job_rows(services.database, filters, query.cursor, query.limit)
    return render_page(
        request,
        "jobs",
        jobs=rows,
        older=build_next_page_path(request, cursor),
        filters=filters,
        choices={"kind": [*JOB_TYPES], "status": [*Status]},
    )


@router.get("/jobs/{job_id}")
def show_job(request: Request, job_id: JobId, services: ServicesDependency) -> Response:
    """Show a job's progress, its result or its error."""
    job = jobs.get_job(services.database, job_id)
    job_type = JOB_TYPES[job["kind"]]
    result = job["result"]
    listing = job_listings.get_listings(services.database, [job_id])[job_id]
    return render_page(
        request,
        "job",
        job=add_job_links(job) | describe_listing(job["kind"], listing),
        job_type=job_type,
        report=build_job_report(job) if result else None,
        charts=job_type.select_charts(result["tables"]) if result else {},
        has_calibration=job["kind"] in CALIBRATION_SOURCES,
        calibration_consumers=[
            consumer
            for consumer in JOB_TYPES.values()
            if "calibration" in consumer.request_schema.model_fields
        ],
    )


@router.post("/uploads/layout")
async def describe_upload(request: Request) -> dict[str, int]:
    """Count the tickers in a price file, or return 0 if it needs options. Nothing is stored."""
    with suppress(InputError):
        file = await run_in_parsing_thread(parse_file, await request.body(), UploadOptions())
        return {"ticker_count": len(file.layout.tickers)}
    return {"ticker_count": 0}


@router.get("/static/vega.js")
def get_vega_bundle() -> Response:
    """Serve the library that renders charts in the browser."""
    headers = {"Cache-Control": "max-age=31536000, immutable"}  # its URL includes the version
    return Response(build_vega_bundle(), media_type="text/javascript", headers=headers)
