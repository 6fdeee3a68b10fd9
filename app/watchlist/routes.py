"""The watchlist as JSON and as CSV."""

from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, Query, Response

from volvane.app.api.dependencies import ServicesDependency
from volvane.app.api.responses import build_json_response
from volvane.app.db import fits, watchlist
from volvane.app.prices.fit_schemas import Watchlist
from volvane.app.watchlist.rows import (
    Row,
    WatchlistQuery,
    load_rows,
    select_rows,
)
from volvane.app.web.downloads import build_download_headers, encode_csv_header, encode_csv_rows

_CSV_COLUMNS = (
    *("symbol", "verdict", "verdict_alone", "p_value", "adjusted_p_value", "is_verdict_stale"),
    *("volatility", "volatility_lower", "volatility_upper", "volatility_change"),
    *("value_at_risk", "value_at_risk_lower", "value_at_risk_upper"),
    *("volatility_model", "is_volatility_stale", "last_close", "last_date", "events", "warnings"),
)

router = APIRouter(prefix="/v1", tags=["tickers"])


class WatchlistOptions(WatchlistQuery):
    """Which tickers to list, in which order and format."""

    format: Literal["json", "csv"] = "json"


@router.get("/watchlist", response_model=Watchlist, responses={200: {"content": {"text/csv": {}}}})
def get_watchlist(
    options: Annotated[WatchlistOptions, Query()], services: ServicesDependency
) -> Response:
    """List the tickers, each with its latest fit and its standing verdict and forecast."""
    database = services.database
    if options == WatchlistOptions():
        return build_json_response({"items": fits.list_watchlist_entries(database)})
    rows = select_rows(load_rows(database, watchlist.list_open_batch_rows(database)), options)
    if options.format == "json":
        return build_json_response({"items": [row.entry for row in rows]})
    table = pl.DataFrame(
        [_list_csv_values(row) for row in rows],
        _CSV_COLUMNS,
        orient="row",
        infer_schema_length=None,
    )
    today = database.get_current_time().date().isoformat()
    return Response(
        encode_csv_header(table.columns) + encode_csv_rows(table),
        headers=build_download_headers("watchlist", today, extension="csv"),
        media_type="text/csv",
    )


def _list_csv_values(row: Row) -> tuple[object, ...]:
    """Return the values of `row` in the order of `_CSV_COLUMNS`."""
    entry = row.entry
    recommendation = entry["recommendation"]
    return (
        entry["symbol"],
        entry["verdict"],
        recommendation and recommendation["verdict"],
        recommendation and recommendation["p_value"],
        entry["adjusted_p_value"],
        recommendation and entry["is_verdict_stale"],
        *_list_interval_values(row.volatility),
        row.volatility_change,
        *_list_interval_values(row.value_at_risk),
        row.volatility_fit and row.volatility_fit["model"],
        row.volatility_fit and row.is_volatility_stale,
        entry["last_close"],
        entry["last_date"],
        " ".join(row.event_kinds) or None,
        " ".join(dict.fromkeys(warning["code"] for warning in entry["warnings"])) or None,
    )


def _list_interval_values(estimate: dict[str, Any] | None) -> list[float | None]:
    return [estimate[name] if estimate else None for name in ("estimate", "lower", "upper")]
