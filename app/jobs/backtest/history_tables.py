"""The per-bar tables of a backtest."""

from typing import Any

import numpy as np
import polars as pl

from volvane.app.jobs.backtest.historical_backtest import HistoricalBacktest
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext


def build_history_tables(
    backtest: HistoricalBacktest,
    benchmark_wealth: dict[str, FloatArray],
    strategy_indices: list[int],
    context: ExecutionContext,
) -> dict[str, pl.DataFrame]:
    """Return the tables `equity`, `trades` and `indicators` of the strategies at those indices."""
    engine = backtest.engine
    asset_names = backtest.prices.names
    time_index = backtest.time_index
    equity = {time_index.name: time_index[engine.start_bar :], **benchmark_wealth}
    indicators: dict[str, Any] = {time_index.name: time_index}
    no_trades = np.empty((0, 0))
    trades = [_list_trades(backtest, "", no_trades, no_trades)]  # the schema, if no curve is kept
    histories = engine.iter_histories(
        [engine.strategies[index] for index in strategy_indices], context
    )
    for index, history in zip(strategy_indices, histories, strict=True):
        context.raise_if_stopped()
        label = backtest.labels[index]
        equity[label] = history.wealth["active"].copy()  # a view would keep every benchmark alive
        equity[f"{label}_exposure"] = history.exposure
        equity[f"{label}_same_exposure"] = history.wealth["same_exposure"].copy()
        equity[f"{label}_same_risk"] = history.wealth["same_risk"].copy()
        for asset_name, signal in zip(asset_names, history.signals, strict=True):
            name = label if len(asset_names) == 1 else f"{label}_{asset_name}"
            indicators[name] = pl.Series(signal, nan_to_null=True)
        trades.append(_list_trades(backtest, label, history.traded_values, history.costs))
    return {
        "equity": pl.DataFrame(equity),  # which shares the arrays' memory
        "indicators": pl.DataFrame(indicators),
        "trades": pl.concat(trades),
    }


def _list_trades(
    backtest: HistoricalBacktest, label: str, traded_values: FloatArray, costs: FloatArray
) -> pl.DataFrame:
    """Return a row for each non-zero element of the (assets, window bars) `traded_values`."""
    bar_offsets, asset_indices = np.nonzero(traded_values.T)
    bar_indices = backtest.engine.start_bar + bar_offsets
    signed_values = traded_values[asset_indices, bar_offsets]
    fill_prices = backtest.engine.prices[asset_indices, bar_indices]
    return pl.DataFrame(
        {
            "strategy": pl.repeat(label, len(bar_indices), dtype=pl.String, eager=True),
            backtest.time_index.name: backtest.time_index.gather(bar_indices),
            "asset": pl.Series(backtest.prices.names).gather(asset_indices),
            "side": pl.Series(["sell", "buy"]).gather((signed_values > 0).astype(int)),
            "price": fill_prices,
            "units": np.abs(signed_values) / fill_prices,
            "value": np.abs(signed_values),
            "cost": costs[asset_indices, bar_offsets],
        }
    )
