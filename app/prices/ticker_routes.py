"""Routes that rename, delete and restore tickers, and keep their answers about splits."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query

from volvane.app.api.dependencies import IdInPath, ServicesDependency, SymbolInPath
from volvane.app.db import ticker_lifecycle, tickers
from volvane.app.db.tickers import StoredPrices
from volvane.app.errors import ConflictError
from volvane.app.prices.cash import CashSettings
from volvane.app.prices.cleaning import update_cleaning_warnings, validate_splits
from volvane.app.prices.dependents import describe_dependents
from volvane.app.prices.history import check_dated_prices
from volvane.app.prices.schemas import Ticker
from volvane.app.prices.ticker_schemas import (
    DeletedTicker,
    Dependents,
    SnapshotList,
    TickerPatch,
)
from volvane.app.schemas.fields import MAX_SPLITS
from volvane.core.errors import InputError, Notice

router = APIRouter(prefix="/v1/tickers/{symbol}", tags=["tickers"])


@router.get("")
def get_ticker(symbol: SymbolInPath, services: ServicesDependency) -> Ticker:
    """Return a ticker."""
    return Ticker(**tickers.get_ticker(services.database, symbol))


@router.patch("")
def update_ticker(symbol: SymbolInPath, patch: TickerPatch, services: ServicesDependency) -> Ticker:
    """Rename a ticker, or answer questions about its splits.

    Its snapshots, fits, jobs, events, schedules and portfolios follow a rename.
    """
    new_symbol = patch.symbol or symbol
    ticker_lifecycle.update_ticker(
        services.database,
        symbol,
        new_symbol=new_symbol,
        compute_splits=lambda stored: _merge_splits(stored, patch),
    )
    ticker = get_ticker(new_symbol, services)
    if new_symbol != symbol == CashSettings().cash_ticker:
        message = (
            f"VOLVANE_CASH_TICKER is still {symbol}. Until it is set to {new_symbol}, jobs have "
            "no default cash rate."
        )
        warning = Notice(code="cash_ticker_renamed", message=message)
        return ticker.model_copy(update={"warnings": [warning, *ticker.warnings]})
    return ticker


@router.get("/dependents")
def get_dependents(symbol: SymbolInPath, services: ServicesDependency) -> Dependents:
    """Return what depends on a ticker, and what deleting it would do."""
    tickers.get_ticker(services.database, symbol)  # raises `NotFoundError` for an unknown symbol
    return describe_dependents(services.database, symbol)


@router.delete("")
def delete_ticker(
    symbol: SymbolInPath,
    services: ServicesDependency,
    *,
    force: Annotated[
        bool,
        Query(description="Delete it even if it is scheduled, held, or the default cash ticker."),
    ] = False,
) -> DeletedTicker:
    """Delete a ticker. Its results stay, and restoring a snapshot reverts the deletion."""
    dependents = get_dependents(symbol, services)
    if dependents.blocks_deletion and not force:
        raise ConflictError(
            f"{symbol} is in use, and was not deleted. {dependents.summary} "
            "To delete it anyway, set `force` to true."
        )
    snapshot_id = ticker_lifecycle.delete_ticker(services.database, symbol)
    return DeletedTicker(symbol=symbol, snapshot=snapshot_id, dependents=dependents)


@router.get("/snapshots")
def list_snapshots(
    symbol: SymbolInPath,
    services: ServicesDependency,
    *,
    deleted: Annotated[
        bool, Query(description="List those of deleted tickers with this symbol instead.")
    ] = False,
) -> SnapshotList:
    """List the versions of a ticker's prices."""
    rows = ticker_lifecycle.list_snapshots(services.database, symbol, is_deleted=deleted)
    if not rows and not deleted:
        raise tickers.build_not_found_error(symbol)
    return SnapshotList.model_validate({"items": rows})


@router.post("/snapshots/{snapshot}/restore")
def restore_snapshot(
    symbol: SymbolInPath, snapshot: IdInPath, services: ServicesDependency
) -> Ticker:
    """Make a snapshot current again. If its ticker was deleted, this recreates the ticker."""
    stored = tickers.load_stored_prices(services.database, symbol, snapshot)
    prices = stored.history.prices
    warnings = check_dated_prices(prices, stored.history.stated_periods_per_year)
    warnings = update_cleaning_warnings(warnings, prices, stored.splits)
    ticker_lifecycle.restore_snapshot(services.database, symbol, snapshot, warnings)
    return get_ticker(symbol, services)


def _merge_splits(stored: StoredPrices, patch: TickerPatch) -> dict[date, float]:
    """Apply `patch.splits` to `stored.splits` as a JSON merge patch, and sort them by date."""
    if patch.splits is None:
        return {}
    new_answers = {day: ratio for day, ratio in patch.splits.items() if ratio is not None}
    validate_splits(stored.history.prices, new_answers)
    answers = sorted((stored.splits | patch.splits).items())
    splits = {day: ratio for day, ratio in answers if ratio is not None}
    if len(splits) > MAX_SPLITS:
        raise InputError(f"A ticker has at most {MAX_SPLITS:,} splits.", field="splits")
    return splits
