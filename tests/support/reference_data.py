"""Real prices, which belong to their publishers and so are stored outside the repository."""

import os
from pathlib import Path

import numpy as np
import polars as pl

from volvane.core.series import ReturnSeries, compute_range_volatilities

SHARED_DIRECTORY = Path(os.environ.get("VOLVANE_SHARED", Path(__file__).parents[3] / "shared"))
REFERENCE_DIRECTORY = SHARED_DIRECTORY / "data" / "reference"
PAPER_WINDOW = {"start": "2018-01-01", "end": "2022-07-08"}


def load_reference_prices(name, start="0000", end="9999"):
    """Return the rows of `name`.csv from the ISO date `start` to `end`, inclusive."""
    prices = pl.read_csv(REFERENCE_DIRECTORY / f"{name}.csv")
    return prices.filter(pl.col("date").is_between(pl.lit(start), pl.lit(end)))


def load_reference_returns(name, **window):
    """Return the log returns of `name`, between the optional dates `start` and `end`."""
    return np.diff(np.log(load_reference_prices(name, **window)["close"].to_numpy()))


def load_percent_returns(name):
    """Return the published returns in `name`_returns.csv, in percent."""
    return pl.read_csv(REFERENCE_DIRECTORY / f"{name}_returns.csv")[:, -1].to_numpy()


def load_demeaned_returns(name):
    """Return the log returns of `name` minus their mean; in percent for "sp500_2002_2012"."""
    if name == "sp500_2002_2012":
        return load_percent_returns(f"{name}_demeaned")
    returns = load_reference_returns(name)
    return returns - returns.mean()


def load_reference_bars(name):
    """Return the `ReturnSeries` of ohlc/`name`.csv, with its ranges."""
    prices = pl.read_csv(REFERENCE_DIRECTORY / "ohlc" / f"{name}.csv")
    opens, highs, lows, closes = prices.select("Open", "High", "Low", "Close").to_numpy().T
    return ReturnSeries(
        log_returns=np.diff(np.log(closes)),
        periods_per_year=365 if name == "BTC_USD" else 252,
        range_volatilities=compute_range_volatilities(opens, highs, lows, closes),
    )
