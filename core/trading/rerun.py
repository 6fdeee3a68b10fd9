"""Rerunning the strategies of a backtest on resampled copies of its history."""

from collections.abc import Sequence

import numpy as np

from volvane.core.numerics.arrays import BoolArray
from volvane.core.numerics.execution_context import ExecutionContext, StoppedError
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned
from volvane.core.simulation.path_batch import PathBatch, from_lanes
from volvane.core.trading.backtest import Backtest, get_batch_key
from volvane.core.trading.benchmarks import simulate_passive_portfolio
from volvane.core.trading.ledger import simulate_indicator_portfolio, simulate_portfolio
from volvane.core.trading.ledger_types import (
    LedgerArrays,
    ReturnSums,
)
from volvane.core.trading.strategies.base import Strategy, TradingRule
from volvane.core.trading.strategy_batch import StrategyBatch

_IMPACT_COEFFICIENT = TradingRule._fields.index("impact_coefficient")


def compute_return_sums(
    backtest: Backtest,
    strategies: Sequence[Strategy],
    path_batch: PathBatch,
    context: ExecutionContext,
    bar_mask: BoolArray | None = None,
) -> ReturnSums:
    """Rerun `strategies` before costs on other paths, with the window and cash of `backtest`.

    Args:
        backtest: The history that the paths resample.
        strategies: Members of `backtest.strategies` that support resampling.
        path_batch: Copies of all the bars of the history, one in each lane. Its group
            `group * asset_count + asset` holds `asset`.
        context: Has the stop flag.
        bar_mask: (bars,) the bars whose returns enter the sums. By default, all.

    Returns:
        Arrays of shape (strategies, groups * SIMD_WIDTH), or without the first axis if passive.
    """
    asset_count, bar_count = backtest.closes.shape
    group_count, remainder = divmod(len(path_batch.ratios), asset_count)
    if remainder or path_batch.ratios.shape[1] != bar_count:
        raise ValueError(f"path_batch needs {bar_count} bars of {asset_count} assets")
    signals = allocate_aligned((group_count, asset_count, bar_count, SIMD_WIDTH))
    outputs = LedgerArrays.allocate(group_count, asset_count)
    passive = simulate_passive_portfolio(
        path_batch, backtest.build_ledger_config(backtest.strategies[0], bar_mask)
    )
    sums = np.empty((outputs.return_sums.shape[1], len(strategies), group_count, SIMD_WIDTH))
    configs = {}
    for index, strategy in enumerate(strategies):
        key = get_batch_key(strategy)
        if key not in configs:
            configs[key] = backtest.build_ledger_config(strategy, bar_mask)._replace(
                cost_rate=0.0, borrow_rate=0.0, short_fee_rate=0.0, includes_benchmarks=False
            )
        lanes = StrategyBatch.from_strategies([strategy], backtest.universe, backtest.start_bar)
        lanes.rules[:, _IMPACT_COEFFICIENT] = 0
        if context.stop_flag[0]:
            raise StoppedError
        if (indicator := lanes.build_indicator(configs[key])) is not None:
            simulate_indicator_portfolio(
                indicator, 1.0, path_batch, passive, lanes.rules, configs[key], outputs
            )
        else:
            lanes.compute_signals(path_batch, signals, context.stop_flag)
            simulate_portfolio(path_batch, passive, signals, lanes.rules, configs[key], outputs)
        sums[:, index] = outputs.return_sums.swapaxes(0, 1)
    active, active_squared, cross = sums.reshape(len(sums), len(strategies), -1)
    passive_sum, passive_squared = from_lanes(passive.return_sums, active.shape[1]).T
    return ReturnSums(active, active_squared, passive_sum, passive_squared, cross)
