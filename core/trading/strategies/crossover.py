"""The moving-average crossover. The signal is the fast average of the price minus the slow one."""

from typing import ClassVar, Literal

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    any_greater,
    full_like,
    load,
    store,
    where_less,
)
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.averages import (
    AVERAGE_FIELD_COUNT,
    build_ema_settings,
    build_wilder_settings,
    compute_seed_end_bar,
    load_average_settings,
    mask_unseeded_lanes,
    suppress_rounding_error,
    update_average,
)
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.strategies.base import (
    SLEEVE_BAND,
    DualMovingAverageStrategy,
    SignalKernel,
    TradingRule,
)

# Fields of a lane's settings: two `AverageSettings`, then a flag. A simple average's window is its
# `seed_bar_count`.
_FAST_WINDOW = 1
_SLOW_WINDOW = AVERAGE_FIELD_COUNT + 1
_IS_SIMPLE = 2 * AVERAGE_FIELD_COUNT


@kernel
def _compute_average_differences(
    path_batch: PathBatch, settings: FloatArray, signals: FloatArray, stop_flag: StopFlag
) -> None:
    """Fill `signals` with the fast average minus the slow one. See `SignalKernel`."""
    group_count, asset_count, bar_count, _ = signals.shape
    scratch = np.empty(SIMD_WIDTH)
    for row in range(group_count * asset_count):
        if should_stop(stop_flag):
            return
        group = row // asset_count
        group_settings = settings[group % len(settings)]
        prices = path_batch.prices[row % len(path_batch.prices)]
        fast_settings = load_average_settings(settings, group, average_index=0)
        slow_settings = load_average_settings(settings, group, average_index=1)
        is_simple = load(group_settings, _IS_SIMPLE * SIMD_WIDTH)
        seed_end_bar = compute_seed_end_bar(slow_settings)
        fast_average = slow_average = full_like(signals, 0)
        for bar in range(bar_count):
            price = load(prices, bar * SIMD_WIDTH)
            fast_input = slow_input = price
            if any_greater(is_simple, 0):
                fast_input = price + _compute_window_correction(
                    prices, bar, group_settings[_FAST_WINDOW], fast_average, is_simple, scratch
                )
                slow_input = price + _compute_window_correction(
                    prices, bar, group_settings[_SLOW_WINDOW], slow_average, is_simple, scratch
                )
            is_seeded = bar >= seed_end_bar
            fast_average = update_average(
                fast_average, fast_input, fast_settings, bar, is_seeded=is_seeded
            )
            slow_average = update_average(
                slow_average, slow_input, slow_settings, bar, is_seeded=is_seeded
            )
            signal = suppress_rounding_error(fast_average - slow_average, price)
            if not is_seeded:
                signal = mask_unseeded_lanes(signal, slow_settings, bar)
            store(signals, (row * bar_count + bar) * SIMD_WIDTH, signal)


@no_alloc_kernel
def _compute_window_correction(
    prices: FloatArray,
    bar: int,
    windows: FloatArray,
    average: SimdVector,
    is_simple: SimdVector,
    scratch: FloatArray,
) -> SimdVector:
    """Compute the term that turns Wilder's update into that of a simple moving average.

    A simple average changes by (price - oldest price) / window, which is Wilder's update for an
    input of price + (average - oldest price).

    Args:
        prices: (bars, SIMD_WIDTH).
        bar: Index of the current bar.
        windows: (SIMD_WIDTH,) window lengths in bars.
        average: The average at the previous bar.
        is_simple: One in the lanes with a simple average, and zero in the others.
        scratch: (SIMD_WIDTH,) buffer.

    Returns:
        `average` minus the price that leaves the window; zero where the average is exponential
        or the window is not yet full.
    """
    store(scratch, 0, average)
    for lane in range(SIMD_WIDTH):
        if bar >= windows[lane]:
            scratch[lane] = prices[bar - int(windows[lane]), lane]
    correction: SimdVector = where_less(is_simple, 1, 0, average - load(scratch, 0))
    return correction


class Crossover(DualMovingAverageStrategy):
    """Hold the asset while its fast moving average is above the slow one."""

    name: Literal["crossover"] = "crossover"
    average: Literal["exponential", "simple"] = "exponential"

    signal_type: ClassVar[SignalType] = SignalType.STATE
    compute_signals: ClassVar[SignalKernel] = staticmethod(_compute_average_differences)

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return self.slow - 1

    @property
    def trading_rule(self) -> TradingRule:
        """Hold while the signal is positive."""
        return TradingRule(band=SLEEVE_BAND)

    def build_signal_settings(self, _periods_per_year: float) -> tuple[float, ...]:
        """Return the settings of the fast and slow averages, then `is_simple`."""
        is_simple = self.average == "simple"
        if is_simple:
            fast = build_wilder_settings(first_bar=0, period=self.fast)
            slow = build_wilder_settings(first_bar=0, period=self.slow)
        else:
            fast = build_ema_settings(first_bar=0, span=self.fast)
            slow = build_ema_settings(first_bar=0, span=self.slow)
        return (*fast, *slow, is_simple)
