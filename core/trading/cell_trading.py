"""Trading the cells of an ASPI map in turn, each reusing what it shares with the previous one.

Cells that differ only in drift can share their paths. Multiplying every price ratio by g gives the
same weights as dividing every cash ratio by g, and wealth that is g times as large after each bar.
So the ledger runs on the paths without drift, and the indicator divides its past prices by g.
That needs an `Indicator` on one asset, and a `SeparableDriftGenerator`.
"""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from volvane.core.numerics.execution_context import StopFlag, StoppedError
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned
from volvane.core.simulation.simulator import (
    PathGenerator,
    SeparableDriftGenerator,
    SimulationWorkspace,
)
from volvane.core.trading.benchmarks import simulate_passive_portfolio
from volvane.core.trading.indicators import Indicator
from volvane.core.trading.ledger import simulate_indicator_portfolio, simulate_portfolio
from volvane.core.trading.ledger_types import LedgerArrays, LedgerConfig
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.base import Strategy
from volvane.core.trading.strategy_batch import StrategyBatch
from volvane.core.trading.universe import Universe


class Cell(NamedTuple):
    """One point of a map: the paths to simulate, and how to trade them."""

    path_generator: PathGenerator
    strategy: Strategy
    portfolio: Portfolio


class PreparedCell(NamedTuple):
    """A `Cell` as arguments of the kernels.

    Attributes:
        path_generator: That of the cell, or the same without its drift.
        path_key: Equal for cells whose `path_generator` gives the same paths.
        strategy: That of the cell.
        lanes: `strategy` in every lane.
        indicator: As from `StrategyBatch.build_indicator`.
        config: With the return on cash divided by the drift that `path_generator` omits.
        discount: The reciprocal of the factor that `path_generator` omits from each price ratio.
    """

    path_generator: PathGenerator
    path_key: Hashable
    strategy: Strategy
    lanes: StrategyBatch
    indicator: Indicator | None
    config: LedgerConfig
    discount: float

    @property
    def wealth_scale(self) -> float:
        """The factor that restores the omitted drift to the ledger's final wealth."""
        trading_step_count = len(self.config.cash_ratios) - 1 - self.config.start_bar
        return self.discount**-trading_step_count


class CellTrader:
    """One thread's buffers and caches for trading cells.

    Args:
        workspace: Has one group of paths for each asset of each group of portfolios.
        asset_count: Number of assets in each portfolio.
        build_universe: Returns the simulated assets for a portfolio.
        cache_size: Number of distinct strategies and portfolios to keep prepared.
        stop_flag: Once it is set, both methods raise `StoppedError`.
    """

    def __init__(
        self,
        *,
        workspace: SimulationWorkspace,
        asset_count: int,
        build_universe: Callable[[Portfolio], Universe],
        cache_size: int,
        stop_flag: StopFlag,
    ) -> None:
        price_group_count, bar_count, _ = workspace.path_batch.prices.shape
        self._workspace = workspace
        self._asset_count = asset_count
        self._build_universe = build_universe
        self._stop_flag = stop_flag
        group_count = price_group_count // asset_count
        self._signals = allocate_aligned((group_count, asset_count, bar_count, SIMD_WIDTH))
        self._get_lanes_and_config = lru_cache(cache_size)(self._build_lanes_and_config)
        self._get_discounted_config = lru_cache(cache_size)(self._build_discounted_config)

    def prepare_cell(self, cell: Cell) -> PreparedCell:
        """Convert `cell` for `trade_cells`."""
        if self._stop_flag[0]:
            raise StoppedError
        generator = cell.path_generator
        lanes, config = self._get_lanes_and_config(cell.strategy, cell.portfolio)
        prepared_cell = PreparedCell(
            path_generator=generator,
            path_key=id(generator),
            strategy=cell.strategy,
            lanes=lanes,
            indicator=lanes.build_indicator(config),
            config=config,
            discount=1.0,
        )
        if prepared_cell.indicator is None or not isinstance(generator, SeparableDriftGenerator):
            return prepared_cell
        if (split := generator.split_drift()) is None:
            return prepared_cell
        discount = math.exp(-split.log_drift)
        return prepared_cell._replace(
            path_generator=split.generator,
            path_key=split.key,
            config=self._get_discounted_config(cell.strategy, cell.portfolio, discount),
            discount=discount,
        )

    def trade_cells(
        self, cells: list[PreparedCell], first_group: int, outputs_by_cell: list[LedgerArrays]
    ) -> None:
        """Trade `cells` on the batch of paths from `first_group`, and fill `outputs_by_cell`."""
        path_key = strategy = start_bar = None
        for cell, outputs in zip(cells, outputs_by_cell, strict=False):
            if self._stop_flag[0]:
                raise StoppedError
            config = cell.config
            rules = cell.lanes.rules
            if cell.path_key != path_key:
                path_key = cell.path_key
                strategy = start_bar = None
                paths = self._workspace.generate_batch(
                    cell.path_generator, first_group * self._asset_count
                )
            # The ledger needs only its variance, which a constant return on cash does not change.
            if config.start_bar != start_bar:
                start_bar = config.start_bar
                passive = simulate_passive_portfolio(paths, config)
            if cell.indicator is not None:
                simulate_indicator_portfolio(
                    cell.indicator, cell.discount, paths, passive, rules, config, outputs
                )
                continue
            if cell.strategy != strategy:
                strategy = cell.strategy
                cell.lanes.compute_signals(paths, self._signals, self._stop_flag)
            signals = self._signals[: len(outputs.wealth)]
            simulate_portfolio(paths, passive, signals, rules, config, outputs)

    def _build_lanes_and_config(
        self, strategy: Strategy, portfolio: Portfolio
    ) -> tuple[StrategyBatch, LedgerConfig]:
        universe = self._build_universe(portfolio)
        start_bar = strategy.warm_up_bars
        initial_prices = np.ones(self._asset_count)
        return (
            StrategyBatch.from_strategies([strategy], universe, start_bar),
            portfolio.build_ledger_config(strategy, universe, start_bar, initial_prices),
        )

    def _build_discounted_config(
        self, strategy: Strategy, portfolio: Portfolio, discount: float
    ) -> LedgerConfig:
        _, config = self._get_lanes_and_config(strategy, portfolio)
        return config._replace(
            cash_ratios=config.cash_ratios * discount,
            cash_levels=config.cash_levels * discount ** np.arange(len(config.cash_levels)),
        )
