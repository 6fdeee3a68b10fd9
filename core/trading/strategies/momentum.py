"""Time-series momentum. The signal is one while the trailing return is positive, or else zero."""

import math
from typing import ClassVar, Literal

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.simd import SIMD_WIDTH, load, store, where_less
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.averages import suppress_rounding_error
from volvane.core.trading.lagged_prices import find_common_lag, load_lagged_prices
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.strategies.base import (
    SLEEVE_BAND,
    Period,
    SignalKernel,
    Strategy,
    TradingRule,
)


@kernel
def compute_momentum_states(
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
        common_window = find_common_lag(windows)
        for bar in range(bar_count):
            price = load(prices, bar * SIMD_WIDTH)
            change = price - load_lagged_prices(prices, bar, windows, common_window, scratch)
            state = where_less(0, suppress_rounding_error(change, price), 1, 0)
            state = where_less(bar, load(windows, 0), math.nan, state)
            store(signals, (row * bar_count + bar) * SIMD_WIDTH, state)


class Momentum(Strategy):
    """Hold the asset while its trailing return is positive, and otherwise hold cash."""

    name: Literal["momentum"] = "momentum"
    window: Period = 252
    """The number of bars in the trailing return."""

    signal_type: ClassVar[SignalType] = SignalType.SLEEVE_WEIGHT
    compute_signals: ClassVar[SignalKernel] = staticmethod(compute_momentum_states)

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return self.window

    @property
    def trading_rule(self) -> TradingRule:
        """Let the sleeves drift within the default band."""
        return TradingRule(band=SLEEVE_BAND)

    def build_signal_settings(self, _periods_per_year: float) -> tuple[float, ...]:
        """Return the window."""
        return (self.window,)
