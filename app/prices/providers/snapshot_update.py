"""Replacement of a ticker's history with a provider's, unless that would lose rows."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from volvane.app.db import tickers
from volvane.app.db.database import Database
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.prices.calendar import find_nominal_frequency
from volvane.app.prices.history import PriceHistory
from volvane.app.prices.providers.base import Provider, ProviderError, TransientError

# Small losses are tolerated: sources disagree about a few dates, and providers remove invalid bars.
_MAX_START_DELAY = timedelta(days=7)
_MAX_LOST_ROW_COUNT = 5
_MAX_LOST_ROW_FRACTION = 0.005


class TickerRemovedError(ProviderError):
    """The ticker was deleted or renamed while its prices were being fetched."""


def update_snapshot(
    database: Database, provider: Provider, symbol: str, fetched: PriceHistory, *, must_exist: bool
) -> TickerRow:
    """Make `fetched` the current snapshot of `symbol`, and return the ticker's summary.

    Closes within `provider.noise_tolerance` of the stored ones do not create a new snapshot.

    Raises:
        TickerRemovedError: If `must_exist` is true, and there is no ticker `symbol`.
        TransientError: If `fetched` lacks part of the stored history.
    """
    with database.begin_write() as transaction:
        # Under the lock, no deletion or slower fetch can come between the comparison and the write.
        if stored := tickers.lock_current_prices(transaction, [symbol]).get(symbol):
            fetched = _reconcile_histories(provider, symbol, stored.history, fetched)
        elif must_exist:
            raise TickerRemovedError(
                f"The ticker {symbol} was deleted or renamed while its prices were being fetched."
            )
        return tickers.store_histories(database, transaction, {symbol: fetched})[0]


def _reconcile_histories(
    provider: Provider, symbol: str, stored: PriceHistory, fetched: PriceHistory
) -> PriceHistory:
    """Return the history that replaces `stored`. Raise `TransientError` if rows would be lost."""
    if data_loss := _describe_data_loss(stored.prices, fetched.prices):
        raise TransientError(
            f"{provider.display_name} has a shorter history of {symbol} than the stored one, "
            f"which is kept: {data_loss}. To accept it, upload it with "
            f"PUT /v1/tickers/{symbol}/prices."
        )
    if _are_prices_equal(stored.prices, fetched.prices, provider.noise_tolerance):
        return replace(stored, warnings=fetched.warnings, reading=fetched.reading)
    if stored.stated_periods_per_year and _have_equal_bar_lengths(stored, fetched):
        return replace(fetched, periods_per_year=stored.periods_per_year, is_frequency_stated=True)
    return fetched


def _have_equal_bar_lengths(stored: PriceHistory, fetched: PriceHistory) -> bool:
    stored_frequency = find_nominal_frequency(stored.prices["date"])
    return stored_frequency == find_nominal_frequency(fetched.prices["date"])


def _describe_data_loss(stored: pl.DataFrame, fetched: pl.DataFrame) -> str | None:
    """Describe the part of `stored` that `fetched` lacks, or return None if it is tolerable."""
    stored_dates = stored["date"]
    fetched_dates = fetched["date"]
    if fetched_dates[0] > stored_dates[0] + _MAX_START_DELAY:
        return f"it starts on {fetched_dates[0]}, not {stored_dates[0]}"
    if fetched_dates[-1] < stored_dates[-1]:
        return f"it ends on {fetched_dates[-1]}, not {stored_dates[-1]}"
    is_in_stored_range = fetched_dates.is_between(stored_dates[0], stored_dates[-1])
    lost_row_count = len(stored) - int(is_in_stored_range.sum())
    if lost_row_count > max(_MAX_LOST_ROW_COUNT, _MAX_LOST_ROW_FRACTION * len(stored)):
        return f"it lacks {lost_row_count:,} of {len(stored):,} rows"
    return None


def _are_prices_equal(
    stored: pl.DataFrame, fetched: pl.DataFrame, relative_tolerance: float
) -> bool:
    if stored.columns != fetched.columns or not stored["date"].equals(fetched["date"]):
        return False
    fetched_values = fetched.drop("date").to_numpy()
    stored_values = stored.drop("date").to_numpy()
    return np.allclose(
        fetched_values, stored_values, rtol=relative_tolerance, atol=0, equal_nan=True
    )
