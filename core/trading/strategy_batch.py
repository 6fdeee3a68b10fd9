"""Strategies in the layout of the kernels: one in each lane, or one in all lanes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, StoppedError
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned
from volvane.core.simulation.path_batch import PathBatch, to_lanes
from volvane.core.trading.indicators import Indicator, IndicatorKernel
from volvane.core.trading.ledger_loop import is_simple
from volvane.core.trading.ledger_types import LedgerConfig, SignalType
from volvane.core.trading.strategies.base import Strategy
from volvane.core.trading.universe import Universe


@dataclass(frozen=True, kw_only=True)
class StrategyBatch:
    """Strategies of one type.

    Attributes:
        strategy_type: Their class.
        universe: The assets that they trade.
        settings: (groups, fields, SIMD_WIDTH) argument of their `compute_signals`.
        rules: (groups, `TradingRule` fields, SIMD_WIDTH) argument of `simulate_portfolio`. It has
            one group if the strategies share their rule.
    """

    strategy_type: type[Strategy]
    universe: Universe
    settings: FloatArray
    rules: FloatArray

    @classmethod
    def from_strategies(
        cls, strategies: Sequence[Strategy], universe: Universe, start_bar: int
    ) -> Self:
        """Arrange `strategies` in lanes, for a trading window that begins at `start_bar`."""
        settings = [strategy.build_lane_settings(universe, start_bar) for strategy in strategies]
        rules = [strategy.trading_rule for strategy in strategies]
        if rules.count(rules[0]) == len(rules):  # as in most sweeps
            del rules[1:]
        return cls(
            strategy_type=type(strategies[0]),
            universe=universe,
            settings=to_lanes(np.array(settings, float)),
            rules=to_lanes(np.array(rules)),
        )

    def build_indicator(self, config: LedgerConfig) -> Indicator | None:
        """Return the argument of `simulate_indicator_portfolio`, or None if it cannot trade them.

        It trades fractions of one asset that has a price on every bar, without leverage.
        """
        signal_kernel = self.strategy_type.compute_signals
        is_supported = is_simple(config) and config.uses_fractions
        if is_supported and isinstance(signal_kernel, IndicatorKernel):
            return signal_kernel.build_indicator(self.settings)
        return None

    def compute_signals(
        self, path_batch: PathBatch, signals: FloatArray, stop_flag: StopFlag
    ) -> None:
        """Fill `signals` as `SignalKernel` does, from each asset's own lifetime of prices.

        Raises:
            StoppedError: `stop_flag` is set.
        """
        universe = self.universe
        is_joint = self.strategy_type.signal_type is SignalType.PORTFOLIO_WEIGHT
        if universe.has_complete_prices or is_joint:
            self.strategy_type.compute_signals(path_batch, self.settings, signals, stop_flag)
        else:
            self._compute_lifetime_signals(path_batch, signals, stop_flag)
        if stop_flag[0]:
            raise StoppedError

    def _compute_lifetime_signals(
        self, path_batch: PathBatch, signals: FloatArray, stop_flag: StopFlag
    ) -> None:
        universe = self.universe
        signals.fill(np.nan)
        lifetimes = zip(universe.first_bars.tolist(), universe.stop_bars.tolist(), strict=True)
        for asset, (first_bar, stop_bar) in enumerate(lifetimes):
            lifetime = np.s_[asset :: universe.asset_count, first_bar:stop_bar]
            asset_batch = PathBatch(*(array[lifetime].copy() for array in path_batch))
            asset_batch.ratios[:, 0] = 1
            asset_signals = allocate_aligned((len(signals), 1, stop_bar - first_bar, SIMD_WIDTH))
            self.strategy_type.compute_signals(asset_batch, self.settings, asset_signals, stop_flag)
            signals[:, asset, first_bar:stop_bar] = asset_signals[:, 0]
