"""The signals of a backtest's strategies on its history.

A backtest trades each strategy several times: for its metrics, its tests and its tables. So the
signals of strategies that fit a model are cached, as far as memory allows.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched, groupby
from typing import cast

import numpy as np

from volvane.core.errors import InputError
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned
from volvane.core.simulation.path_batch import PathBatch, count_groups
from volvane.core.trading.strategies.base import Strategy
from volvane.core.trading.strategies.predetermined import JointlyFittedStrategy
from volvane.core.trading.strategy_batch import StrategyBatch
from volvane.core.trading.universe import Universe

_MAX_CACHED_SIGNALS = 20_000_000  # 160 MB, for each of the two kinds of fitted strategy


@dataclass(frozen=True, kw_only=True)
class HistoricalSignals:
    """Computes the signals of `strategies`, for a trading window that begins at `start_bar`.

    Attributes:
        closes: (assets, bars) closing prices; NaN outside an asset's lifetime.
        universe: The assets' lifetimes.
        start_bar: The first bar of the trading window.
        strategies: All the strategies of the backtest.
    """

    closes: FloatArray
    universe: Universe
    start_bar: int
    strategies: Sequence[Strategy]
    _cache: dict[Hashable, FloatArray] = field(default_factory=dict)

    @cached_property
    def _joint_strategies(self) -> dict[Hashable, JointlyFittedStrategy]:
        """One strategy for each distinct joint fit."""
        # A failing `isinstance` of a pydantic class is slow, so each type is tested once.
        return {
            strategy.fit_key: cast("JointlyFittedStrategy", strategy)
            for strategy_type, same_type in groupby(self.strategies, type)
            if issubclass(strategy_type, JointlyFittedStrategy)
            for strategy in same_type
        }

    @cached_property
    def _per_asset_strategies(self) -> list[Strategy]:
        """The strategies whose kernel fits a model to each asset."""
        bar_count = self.universe.bar_count
        return [
            strategy for strategy in self.strategies if strategy.estimate_fit_seconds(bar_count)
        ]

    @property
    def has_per_asset_fits(self) -> bool:
        """Whether any strategy's kernel fits a model to each asset."""
        return bool(self._per_asset_strategies)

    @property
    def _caches_per_asset_fits(self) -> bool:
        return len(self._per_asset_strategies) * self.closes.size <= _MAX_CACHED_SIGNALS

    def validate_size(self) -> None:
        """Raise `InputError` if the targets of the jointly fitted strategies exceed the cache."""
        max_count = _MAX_CACHED_SIGNALS // self.closes.size
        if len(self._joint_strategies) > max_count:
            raise InputError(
                f"{len(self._joint_strategies):,} strategies fit a joint model of the assets; with "
                f"{self.closes.size:,} closes the limit is {max_count:,}.",
                field="strategies",
            )

    def estimate_fit_seconds(self, pass_count: float) -> float:
        """Estimate the CPU time of all fitting, if each strategy is traded `pass_count` times."""
        # The lanes of a group share the fits that have one key.
        shared_fits = (
            {strategy.fit_key: strategy for strategy in group}.values()
            for _, same_type in groupby(self._per_asset_strategies, type)
            for group in batched(same_type, SIMD_WIDTH, strict=False)
        )
        per_asset_seconds = sum(
            strategy.estimate_history_fit_seconds(self.universe, self.start_bar)
            for strategies in shared_fits
            for strategy in strategies
        )
        joint_seconds = sum(
            strategy.estimate_history_fit_seconds(self.universe, self.start_bar)
            for strategy in self._joint_strategies.values()
        )
        return joint_seconds + per_asset_seconds * (
            1 if self._caches_per_asset_fits else pass_count
        )

    def fit_joint_strategies(self, context: ExecutionContext) -> None:
        """Cache the targets of the jointly fitted strategies. Each uses every thread."""
        pending = [item for item in self._joint_strategies.items() if item[0] not in self._cache]
        for key, strategy in pending:
            with context.enter_stage(1 / len(pending)):
                self._cache[key] = strategy.fit_targets(
                    self.closes, self.universe, self.start_bar, context
                )

    def compute_signals(
        self,
        batch: Sequence[Strategy],
        lanes: StrategyBatch,
        path_batch: PathBatch,
        context: ExecutionContext,
    ) -> FloatArray:
        """Return the (groups, assets, bars, SIMD_WIDTH) signals of `batch`, arranged as `lanes`.

        `fit_joint_strategies` must have run. `path_batch` has the prices, repeated in every lane.
        """
        shape = (count_groups(len(batch)), *self.closes.shape, SIMD_WIDTH)
        signals: FloatArray = allocate_aligned(shape)
        is_joint = isinstance(batch[0], JointlyFittedStrategy)
        is_cacheable = self._caches_per_asset_fits and all(
            strategy.estimate_fit_seconds(self.universe.bar_count) for strategy in batch
        )
        keys = [strategy.fit_key for strategy in batch] if is_joint else batch
        if is_joint or (is_cacheable and all(key in self._cache for key in keys)):
            signals.fill(np.nan)
            for index, key in enumerate(keys):
                signals[index // SIMD_WIDTH, ..., index % SIMD_WIDTH] = self._cache[key]
            return signals
        lanes.compute_signals(path_batch, signals, context.stop_flag)
        if is_cacheable:
            for index, key in enumerate(keys):
                self._cache[key] = signals[index // SIMD_WIDTH, ..., index % SIMD_WIDTH].copy()
        return signals
