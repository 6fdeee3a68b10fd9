"""Rotation among assets. The signal is each asset's target weight, on the bars of rebalancing."""

import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from volvane.core.base_model import Count, Number
from volvane.core.errors import InputError
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    any_greater,
    full_like,
    load,
    maximum,
    minimum,
    store,
    where_less,
)
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.lagged_prices import find_common_lag, load_lagged_prices
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.rebalancing_calendar import RebalancingInterval, select_rebalancing_bars
from volvane.core.trading.strategies.base import Period, SignalKernel, Strategy
from volvane.core.trading.universe import Universe

# Fields of a lane's settings. From `_FIRST_FLAG` on, there is one for each (bar, asset): NaN if
# the bar has no rebalancing, one if the asset can be traded, and otherwise zero.
_WINDOW, _TOP, _MIN_RETURN, _FIRST_FLAG = range(4)
_NO_RETURN = -2.0  # below every simple return


@kernel
def _compute_rotation_weights(
    path_batch: PathBatch, settings: FloatArray, signals: FloatArray, stop_flag: StopFlag
) -> None:
    """Fill `signals` with the target weights. See `SignalKernel`."""
    group_count, asset_count, bar_count, _ = signals.shape
    trailing_returns = np.empty((asset_count, SIMD_WIDTH))
    scratch = np.empty(SIMD_WIDTH)
    signals[:] = math.nan
    for group in range(group_count):
        group_settings = settings[group % len(settings)]
        windows = group_settings[_WINDOW]
        common_window = find_common_lag(windows)
        top = load(group_settings, _TOP * SIMD_WIDTH)
        min_return = load(group_settings, _MIN_RETURN * SIMD_WIDTH)
        for bar in range(bar_count):
            first_flag = (_FIRST_FLAG + bar * asset_count) * SIMD_WIDTH
            if not any_greater(load(group_settings, first_flag), -1):
                continue
            if should_stop(stop_flag):
                return
            tradable_count = full_like(signals, 0)
            for asset in range(asset_count):
                flag = load(group_settings, first_flag + asset * SIMD_WIDTH)
                prices = path_batch.prices[(group * asset_count + asset) % len(path_batch.prices)]
                past_price = load_lagged_prices(prices, bar, windows, common_window, scratch)
                trailing_return = load(prices, bar * SIMD_WIDTH) / past_price - 1
                trailing_return = where_less(0, flag, trailing_return, _NO_RETURN)
                store(trailing_returns, asset * SIMD_WIDTH, trailing_return)
                tradable_count = tradable_count + flag
            slot_weight = 1 / maximum(minimum(tradable_count, top), 1)
            for asset in range(asset_count):
                weight = where_less(_compute_rank(trailing_returns, asset), top, slot_weight, 0)
                weight = where_less(
                    min_return, load(trailing_returns, asset * SIMD_WIDTH), weight, 0
                )
                flag = load(group_settings, first_flag + asset * SIMD_WIDTH)
                offset = ((group * asset_count + asset) * bar_count + bar) * SIMD_WIDTH
                store(signals, offset, weight * flag)


@no_alloc_kernel
def _compute_rank(trailing_returns: FloatArray, asset: int) -> SimdVector:
    """Count the assets whose return exceeds that of `asset`. The earlier asset wins a tie."""
    trailing_return = load(trailing_returns, asset * SIMD_WIDTH)
    rank: SimdVector = full_like(trailing_returns, 0)
    for other in range(asset):
        rank = rank + where_less(load(trailing_returns, other * SIMD_WIDTH), trailing_return, 0, 1)
    for other in range(asset + 1, len(trailing_returns)):
        rank = rank + where_less(trailing_return, load(trailing_returns, other * SIMD_WIDTH), 1, 0)
    return rank


class Rotation(Strategy):
    """Hold the assets with the highest trailing returns, in equal parts."""

    name: Literal["rotation"] = "rotation"
    window: Period = 252
    """The number of bars in the trailing return."""
    top: Count = Field(default=1, ge=1, le=1000)
    """The number of assets to hold."""
    min_return: Number | None = Field(default=None, ge=-1, le=100)
    """Hold cash in place of a selected asset whose trailing return does not exceed this."""
    every: RebalancingInterval = "month"
    """How often to select: a calendar period, or a number of bars."""

    signal_type: ClassVar[SignalType] = SignalType.PORTFOLIO_WEIGHT
    compute_signals: ClassVar[SignalKernel] = staticmethod(_compute_rotation_weights)

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return self.window

    def validate_universe(self, universe: Universe, field: str) -> None:
        """Raise `InputError` if `top` exceeds the number of assets."""
        if self.top > universe.asset_count:
            raise InputError(
                f"The top of rotation is {self.top}, but the number of assets is "
                f"{universe.asset_count}.",
                field=field,
            )

    def estimate_trade_fraction(self, universe: Universe, start_bar: int) -> float:
        """Return the fraction of the bars that rebalance, times that of the assets that trade."""
        return float(
            select_rebalancing_bars(self.every, universe, start_bar).mean()
            * min(1.5 * self.top / universe.asset_count, 1)
        )

    def build_signal_settings(self, _periods_per_year: float) -> tuple[float, ...]:
        """Return the window, `top` and `min_return`."""
        return (self.window, self.top, _NO_RETURN if self.min_return is None else self.min_return)

    def build_lane_settings(self, universe: Universe, start_bar: int) -> FloatArray:
        """Return `build_signal_settings`, then the flag of each bar and asset."""
        is_due = select_rebalancing_bars(self.every, universe, start_bar)
        flags = np.where(is_due, universe.is_tradable, np.nan)
        return np.append(self.build_signal_settings(universe.periods_per_year), flags.T)
