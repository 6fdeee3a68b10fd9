"""Routes that upload, append, import and return prices."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from volvane.app.api.dependencies import ServicesDependency, SymbolInPath
from volvane.app.api.parsing_threads import run_in_parsing_thread
from volvane.app.db import tickers
from volvane.app.prices.append import append_rows
from volvane.app.prices.history import RANGE_COLUMNS
from volvane.app.prices.parsing import parse_history, parse_import, parse_rows
from volvane.app.prices.schemas import FileReading, Prices, Ticker, TickerList, UploadOptions
from volvane.app.prices.ticker_schemas import (
    AppendQuery,
    Import,
    UploadedTicker,
    UploadQuery,
)
from volvane.app.prices.uploads import store_uploads
from volvane.app.schemas.fields import Id

router = APIRouter(prefix="/v1", tags=["tickers"])

_UPLOAD_BODY = {
    "required": True,
    "content": {
        "text/csv": {
            "schema": {"type": "string"},
            "example": "date,close\n2024-01-02,472.65\n2024-01-03,468.79\n",
        },
        "application/json": {"schema": {"$ref": "#/components/schemas/Prices"}},
    },
}
_IMPORT_BODY = {
    "required": True,
    "content": {
        "text/csv": {
            "schema": {"type": "string"},
            "example": "date,SPY,QQQ\n2024-01-02,472.65,402.59\n2024-01-03,468.79,398.33\n",
        }
    },
}


@router.get("/tickers")
def list_tickers(services: ServicesDependency) -> TickerList:
    """List the tickers."""
    return TickerList.model_validate({"items": tickers.list_tickers(services.database)})


@router.put("/tickers/{symbol}/prices", openapi_extra={"requestBody": _UPLOAD_BODY})
async def upload_prices(
    symbol: SymbolInPath,
    query: Annotated[UploadQuery, Query()],
    request: Request,
    services: ServicesDependency,
) -> UploadedTicker:
    """Store a whole history as the ticker's new snapshot. The one it replaces can be restored."""
    history = await run_in_parsing_thread(parse_history, await request.body(), query, symbol)
    [ticker] = await run_in_parsing_thread(
        store_uploads, services.database, {symbol: history}, query
    )
    return ticker


@router.post("/tickers/{symbol}/prices", openapi_extra={"requestBody": _UPLOAD_BODY})
async def append_prices(
    symbol: SymbolInPath,
    query: Annotated[AppendQuery, Query()],
    request: Request,
    services: ServicesDependency,
) -> Ticker:
    """Add rows to a ticker, as a new snapshot. A warning says if shared dates disagree."""
    rows = await run_in_parsing_thread(parse_rows, await request.body(), query, symbol)
    summary = await run_in_parsing_thread(
        tickers.update_history,
        services.database,
        symbol,
        lambda history: append_rows(history, rows, query, force=query.force),
    )
    return Ticker(**summary, reading=rows.reading)


@router.post("/imports", openapi_extra={"requestBody": _IMPORT_BODY})
async def import_prices(
    query: Annotated[UploadQuery, Query()], request: Request, services: ServicesDependency
) -> Import:
    """Store each ticker of a wide or long file. One that is faulty is left out with a warning."""
    histories, warnings = await run_in_parsing_thread(parse_import, await request.body(), query)
    uploads = await run_in_parsing_thread(store_uploads, services.database, histories, query)
    return Import(tickers=uploads, warnings=warnings)


@router.get(
    "/tickers/{symbol}/prices",
    response_model=Prices,
    responses={200: {"content": {"text/csv": {}}}},
)
def get_prices(
    symbol: SymbolInPath,
    services: ServicesDependency,
    snapshot: Id | None = None,
    price_format: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> Response:
    """Return the ticker's current prices, or those of an earlier snapshot, without cleaning."""
    _, history = tickers.load_history(services.database, symbol, snapshot)
    prices = history.prices
    if price_format == "csv":
        columns = [name for name in ("date", *RANGE_COLUMNS, "close") if name in prices.columns]
        headers = {"Content-Disposition": f'attachment; filename="{symbol}.csv"'}
        return Response(prices[columns].write_csv(), headers=headers, media_type="text/csv")
    return Response(Prices.from_frame(prices).model_dump_json(), media_type="application/json")


@router.post("/readings", openapi_extra={"requestBody": _UPLOAD_BODY})
async def read_prices(options: Annotated[UploadOptions, Query()], request: Request) -> FileReading:
    """Show how a file is read, and store nothing."""
    history = await run_in_parsing_thread(parse_history, await request.body(), options)
    return FileReading.from_frame(
        history.prices,
        periods_per_year=history.periods_per_year,
        warnings=history.warnings,
        reading=history.reading,
    )
