"""Storing whole histories, with a report of the prices that they replace."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from volvane.app.db import tickers
from volvane.app.db.database import Database
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.db.tickers import StoredPrices
from volvane.app.errors import ConflictError
from volvane.app.prices.append import append_rows
from volvane.app.prices.history import PriceHistory, PriceRows
from volvane.app.prices.schemas import AppendOptions
from volvane.app.prices.ticker_schemas import Replacement, UploadedTicker, UploadQuery
from volvane.core.errors import InputError, Notice

_RETURN_TOLERANCE = 2e-3  # the error in a log return between closes that are rounded to cents
_MAX_DESCRIBED_CONFLICTS = 5


class _Comparison(NamedTuple):
    """The `replacement` of a snapshot, and a sentence on the `loss`, if any prices are lost."""

    replacement: Replacement
    loss: str | None


def store_uploads(
    database: Database, histories: Mapping[str, PriceHistory], query: UploadQuery
) -> list[UploadedTicker]:
    """Store `histories`, keyed by symbol, in one transaction. Return the tickers in that order.

    Raises:
        ConflictError: If stored prices would be lost and `query.on_conflict` is `reject`, or if it
            is `append` and a history does not continue the stored one. Nothing is stored.
    """
    histories_to_store = dict(histories)
    with database.begin_write() as transaction:
        stored_prices = tickers.lock_current_prices(transaction, histories)
        comparisons = {
            symbol: _compare_prices(stored, histories[symbol].prices)
            for symbol, stored in stored_prices.items()
        }
        losses = {symbol: loss for symbol, (_, loss) in comparisons.items() if loss}
        if losses and query.on_conflict == "reject":
            raise _build_conflict_error(losses)
        if query.on_conflict == "append":
            for symbol in losses:
                merged = _append_history(stored_prices[symbol], histories[symbol], query)
                histories_to_store[symbol] = merged
                comparisons[symbol] = _compare_prices(stored_prices[symbol], merged.prices)
        rows = tickers.store_histories(database, transaction, histories_to_store)
    return [
        _build_uploaded_ticker(row, histories[row["symbol"]], comparisons.get(row["symbol"]))
        for row in rows
    ]


def _compare_prices(stored: StoredPrices, new: pl.DataFrame) -> _Comparison:
    """Measure what replacing `stored` with the price frame `new` loses.

    Returns are compared, not closes, because each dividend rescales all earlier adjusted closes.
    """
    old = stored.history.prices
    overlap = old.join(new, on="date", suffix="_new").sort("date")
    return_errors = (overlap["close_new"] / overlap["close"]).log().diff().abs()
    lost_range_count = 0
    if "high" in old.columns:
        had_range = overlap["high"].is_not_null()
        is_lost = had_range & overlap["high_new"].is_null() if "high" in new.columns else had_range
        lost_range_count = int(is_lost.sum())
    replacement = Replacement(
        snapshot=stored.snapshot,
        rows=len(old),
        first_date=old["date"][0],
        last_date=old["date"][-1],
        last_close=old["close"][-1],
        lost_rows=len(old) - len(overlap),
        changed_returns=int((return_errors > _RETURN_TOLERANCE).sum()),
        lost_ranges=lost_range_count,
    )
    descriptions = [
        template.format(count)
        for template, count in (
            ("lacks {:,} of those dates", replacement.lost_rows),
            ("changes {:,} of their returns", replacement.changed_returns),
            ("lacks {:,} of their ranges", replacement.lost_ranges),
        )
        if count
    ]
    if not descriptions:
        return _Comparison(replacement, loss=None)
    loss = (
        f"The stored history of {stored.symbol} has {_describe_extent(old)}. "
        f"The upload has {_describe_extent(new)}, and {' and '.join(descriptions)}."
    )
    return _Comparison(replacement, loss)


def _describe_extent(prices: pl.DataFrame) -> str:
    dates = prices["date"]
    return (
        f"{len(prices):,} closes from {dates[0]} to {dates[-1]}, ending at {prices['close'][-1]:g}"
    )


def _build_conflict_error(losses: Mapping[str, str]) -> ConflictError:
    symbols = sorted(losses)
    sentences = [losses[symbol] for symbol in symbols[:_MAX_DESCRIBED_CONFLICTS]]
    if len(symbols) > _MAX_DESCRIBED_CONFLICTS:
        sentences.append(f"In all, {len(symbols):,} tickers would lose prices.")
    return ConflictError(f"{' '.join(sentences)} Nothing was stored.")


def _append_history(stored: StoredPrices, new: PriceHistory, query: UploadQuery) -> PriceHistory:
    options = AppendOptions(periods_per_year=query.periods_per_year)
    rows = PriceRows(new.prices, warnings=[], reading=new.reading)
    try:
        return append_rows(stored.history, rows, options)
    except (ConflictError, InputError) as error:
        raise ConflictError(f"Cannot append to {stored.symbol}. {error}") from error


def _build_uploaded_ticker(
    row: TickerRow, history: PriceHistory, comparison: _Comparison | None
) -> UploadedTicker:
    ticker = UploadedTicker(**row, reading=history.reading, replaced=None)
    if comparison is None or comparison.replacement.snapshot == ticker.snapshot:
        return ticker
    warnings = ticker.warnings
    if comparison.loss:
        message = (
            f"{comparison.loss} To undo this, restore snapshot {comparison.replacement.snapshot}."
        )
        warnings = [Notice(code="history_replaced", message=message), *warnings]
    return ticker.model_copy(update={"replaced": comparison.replacement, "warnings": warnings})
