"""Trend following. The signal is one while the price is above its simple average, or else zero."""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from volvane.core.base_model import Count
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.simd import SIMD_WIDTH, full_like, load, reduce_max, store, where_less
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.averages import suppress_rounding_error
from volvane.core.trading.lagged_prices import find_common_lag, load_lagged_prices
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.strategies.base import (
    SLEEVE_BAND,
    SignalKernel,
    Strategy,
    TradingRule,
)

TrendWindow = Annotated[Count, Field(ge=2, le=10_000)]


@kernel
def compute_trend_states(
    path_batch: PathBatch, settings: FloatArray, signals: FloatArray, stop_flag: StopFlag
) -> None:
    """Fill `signals` with one or zero. The first setting is the window. See `SignalKernel`."""
    group_count, asset_count, bar_count, _ = signals.shape
    scratch = np.empty(SIMD_WIDTH)
    for row in range(group_count * asset_count):
        if should_stop(stop_flag):
            return
        windows = settings[row // asset_count % len(settings), 0]
        prices = path_batch.prices[row % len(path_batch.prices)]
        window = load(windows, 0)
        common_window = find_common_lag(windows)
        max_window = reduce_max(window)
        price_sum = full_like(signals, 0)
        for bar in range(bar_count):
            price = load(prices, bar * SIMD_WIDTH)
            oldest_price = load_lagged_prices(prices, bar, windows, common_window, scratch)
            if bar < max_window:
                oldest_price = where_less(bar, window, 0, oldest_price)
            price_sum = price_sum + (price - oldest_price)
            excess = suppress_rounding_error(price * window - price_sum, price_sum)
            state = where_less(0, excess, 1, 0)
            if bar < max_window:
                state = where_less(bar + 1, window, math.nan, state)
            store(signals, (row * bar_count + bar) * SIMD_WIDTH, state)


class Trend(Strategy):
    """Hold the asset while its price is above its moving average, and otherwise hold cash."""

    name: Literal["trend"] = "trend"
    window: TrendWindow = 200
    """The number of closes in the simple average."""

    signal_type: ClassVar[SignalType] = SignalType.SLEEVE_WEIGHT
    compute_signals: ClassVar[SignalKernel] = staticmethod(compute_trend_states)

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return self.window - 1

    @property
    def trading_rule(self) -> TradingRule:
        """Let the sleeves drift within the default band."""
        return TradingRule(band=SLEEVE_BAND)

    def build_signal_settings(self, _periods_per_year: float) -> tuple[float, ...]:
        """Return the window."""
        return (self.window,)
