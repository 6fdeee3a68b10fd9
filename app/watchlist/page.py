"""The watchlist as the dashboard's first page."""

from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from volvane.app.api.dependencies import ServicesDependency
from volvane.app.db import events, portfolios, watchlist
from volvane.app.portfolios.serialization import serialize_portfolios
from volvane.app.prices.fit_schemas import STANDING_RISK_LEVEL
from volvane.app.watchlist.rows import (
    WatchlistQuery,
    count_rows_by_filter,
    load_rows,
    select_rows,
)
from volvane.app.web.job_rows import list_job_rows
from volvane.app.web.templating import render_page
from volvane.core.analysis.false_discovery import FALSE_DISCOVERY_RATE

_RECENT_ROW_COUNT = 8

router = APIRouter(include_in_schema=False)


@router.get("/")
def show_watchlist(request: Request, services: ServicesDependency) -> Response:
    """Show the tickers that the query selects, the portfolios, and the latest jobs and events."""
    database = services.database
    # Links and bookmarks may carry other parameters, which a page ignores.
    known_names = WatchlistQuery.model_fields.keys() & request.query_params.keys()
    try:
        query = WatchlistQuery.model_validate(
            {name: request.query_params[name] for name in known_names}
        )
    except ValueError:
        query = WatchlistQuery()

    def build_query_string(**changes: object) -> str:
        changed_query = query.model_copy(update=changes)
        return urlencode(changed_query.model_dump(exclude_defaults=True))

    open_batches = watchlist.list_open_batch_rows(database)
    rows = load_rows(database, open_batches)
    return render_page(
        request,
        "watchlist",
        query=query,
        build_query_string=build_query_string,
        rows=select_rows(rows, query),
        counts=count_rows_by_filter(rows),
        batches=open_batches,
        portfolios=serialize_portfolios(database, portfolios.list_portfolios(database)),
        risk_level=STANDING_RISK_LEVEL,
        false_discovery_rate=FALSE_DISCOVERY_RATE,
        recent_days=watchlist.RECENT_DAYS,
        jobs=list_job_rows(database, {"batch": None}, cursor=None, limit=_RECENT_ROW_COUNT)[0],
        events=events.list_events(database, {}, cursor=None, limit=_RECENT_ROW_COUNT)[0],
    )
