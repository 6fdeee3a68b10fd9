"""The three sizes, and the files, tickers and portfolio of each."""

from typing import NamedTuple

import polars as pl

from benchmarks.speed.real_prices import load_assets, load_benchmark_history, load_history
from volvane import Client

TICKER = "INDEX"
BENCHMARK_TICKER = "BENCHMARK"
VARIANCE_TICKER = "VARIANCE"
PORTFOLIO = "stocks"
PRICE_FILE = "prices.csv"
WORKBOOK_FILE = "prices.xlsx"
ASSET_FILE = "assets.csv"


class Size(NamedTuple):
    """The input sizes of one column of the table."""

    title: str
    return_count: int
    asset_count: int
    path_count: int
    map_side_count: int
    study_path_count: int
    strategy_count: int

    @property
    def asset_symbols(self):
        return [f"A{index}" for index in range(self.asset_count)]

    @property
    def weights(self):
        return dict.fromkeys(self.asset_symbols, 1 / self.asset_count)

    def describe_inputs(self):
        """Return each size by its title in the printed table."""
        return {
            "Returns": self.return_count,
            "Assets, of five years": self.asset_count,
            "Simulated paths, of 252 steps": self.path_count,
            "A map's cells": self.map_side_count**2,
            "A study's paths": self.study_path_count,
            "A sweep's strategies, on five years": self.strategy_count,
        }


SIZES = {
    "small": Size("Small", 250, 3, 10_000, 3, 50, 100),
    "usual": Size("Usual", 2500, 30, 100_000, 10, 500, 1000),
    "large": Size("Ten times", 25_000, 300, 1_000_000, 32, 5000, 10_000),
}


def connect_client(service):
    return Client(str(service.http.base_url), progress=False)


def upload_inputs(service, size):
    """Write the files of `size` into the directory of `service`, and store them there."""
    history = load_history(size.return_count)
    history.write_csv(service.directory / PRICE_FILE)
    history.write_excel(service.directory / WORKBOOK_FILE)
    load_assets(size.asset_count).write_csv(service.directory / ASSET_FILE)
    squared_returns = pl.col("close").log().diff().fill_null(0.01) ** 2
    variances = history.with_columns(close=252 * squared_returns.ewm_mean(span=21))
    service.upload_prices(VARIANCE_TICKER, variances.write_csv())
    service.upload_prices(BENCHMARK_TICKER, load_benchmark_history(size.return_count).write_csv())
    with connect_client(service) as client:
        client.upload(TICKER, service.directory / PRICE_FILE)
        client.import_file(service.directory / ASSET_FILE)
        client.portfolios.store(PORTFOLIO, size.weights)
