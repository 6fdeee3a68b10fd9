"""Real prices in the sizes that benchmarks need."""

from functools import cache

import polars as pl

from tests.support.reference_data import load_reference_prices

ASSET_RETURN_COUNT = 1260
_ASSET_WINDOW_OFFSET = 500  # in bars, between the windows of one stock


@cache
def load_us_market():
    return load_reference_prices("us_market_1926").select("date", close="market")


def load_history(return_count):
    """Return the last `return_count + 1` closes of the WIG20, or of the US market if it has fewer.

    The WIG20 comes first because the estimators were developed on US indices.
    """
    prices = load_reference_prices("wig20")
    return (prices if len(prices) > return_count else load_us_market()).tail(return_count + 1)


def load_benchmark_history(return_count):
    """Return the first closes of the US market, on the dates of `load_history(return_count)`."""
    closes = load_us_market()["close"].head(return_count + 1)
    return load_history(return_count).with_columns(closes)


def load_assets(asset_count):
    """Return `date` and five years of closes of up to 320 assets, in columns A0, A1 and so on.

    The first 32 are UK stocks. The others are earlier windows of those, on the same dates.
    """
    stocks = load_reference_prices("uk_stocks").fill_null(strategy="forward")
    columns = {}
    for asset_index in range(asset_count):
        window_index, stock_index = divmod(asset_index, stocks.width - 1)
        closes = stocks[: len(stocks) - window_index * _ASSET_WINDOW_OFFSET, 1 + stock_index]
        columns[f"A{asset_index}"] = closes.tail(ASSET_RETURN_COUNT + 1)
    return pl.DataFrame({"date": stocks["date"].tail(ASSET_RETURN_COUNT + 1), **columns})
