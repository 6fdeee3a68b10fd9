"""The route for each ticker's parameter history."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from volvane.app.api.dependencies import ServicesDependency, SymbolInPath
from volvane.app.api.responses import build_json_response
from volvane.app.db import fits, tickers
from volvane.app.prices.fit_schemas import FitHistory, FitQuery

router = APIRouter(prefix="/v1", tags=["tickers"])


@router.get("/tickers/{symbol}/parameters", response_model=FitHistory)
def get_parameter_history(
    symbol: SymbolInPath, query: Annotated[FitQuery, Query()], services: ServicesDependency
) -> Response:
    """List a ticker's fits: from calibrations, recommendations, schedules and backfills."""
    tickers.get_ticker(services.database, symbol)  # raises `NotFoundError` for an unknown symbol
    stored_fits = fits.list_fit_history(services.database, symbol, **dict(query))
    return build_json_response({"items": stored_fits})
