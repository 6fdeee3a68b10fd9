"""MACD: M = EMA_fast - EMA_slow of the price. The signal is the histogram, M - EMA_signal(M)."""

from typing import ClassVar, Literal, NamedTuple

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.simd import SimdVector, full_like, load_half_row, where_less
from volvane.core.trading.averages import (
    SimdAverageSettings,
    compute_ema_weight,
    compute_seed_end_bar,
    mask_unseeded_lanes,
    suppress_rounding_error,
    update_weighted_sum,
)
from volvane.core.trading.indicators import IndicatorKernel
from volvane.core.trading.strategies.base import DualMovingAverageStrategy, Period, SignalKernel

type _State = tuple[tuple[SimdAverageSettings, ...], SimdVector, SimdVector, SimdVector]
"""The settings of the fast, slow and signal-line averages, then their weighted sums."""


class MacdIndicator(NamedTuple):
    """The `Indicator` whose signal is the MACD histogram."""

    settings: FloatArray

    def trades_at_zero(self) -> bool:
        """Return true: MACD crosses its signal line when the histogram crosses zero."""
        return True

    def start(self, group: int, half: int, first_price: SimdVector) -> tuple[_State, int]:
        """Define the three averages from their spans, and start them at zero."""
        fields = self.settings[group % len(self.settings)]
        fast_span = load_half_row(fields, 0, half)
        slow_span = load_half_row(fields, 1, half)
        signal_span = load_half_row(fields, 2, half)
        uses_seed = load_half_row(fields, 3, half)
        fast_seed_count = where_less(0, uses_seed, fast_span, 1)
        slow_seed_count = where_less(0, uses_seed, slow_span, 1)
        signal_seed_count = where_less(0, uses_seed, signal_span, 1)
        zero = full_like(first_price, 0)
        # TA-Lib delays the fast average, so that both seed periods end on the same bar.
        fast_delay = slow_seed_count - fast_seed_count
        settings = (
            SimdAverageSettings(fast_delay, fast_seed_count, compute_ema_weight(fast_span)),
            SimdAverageSettings(zero, slow_seed_count, compute_ema_weight(slow_span)),
            SimdAverageSettings(
                slow_seed_count - 1, signal_seed_count, compute_ema_weight(signal_span)
            ),
        )
        return (settings, zero, zero, zero), compute_seed_end_bar(settings[2])

    def update(
        self,
        state: _State,
        price: SimdVector,
        discount: float,
        bar: int,
        is_seeded: bool,  # noqa: FBT001 - numba cannot bind keyword-only parameters
    ) -> tuple[_State, SimdVector]:
        """Update the three averages."""
        settings, fast, slow, signal = state
        fast = update_weighted_sum(fast, price, discount, settings[0], bar, is_seeded)
        slow = update_weighted_sum(slow, price, discount, settings[1], bar, is_seeded)
        unit = settings[0].weight  # of `macd`, which saves a multiplication
        macd = fast - (settings[1].weight / unit) * slow
        signal = update_weighted_sum(signal, macd, discount, settings[2], bar, is_seeded)
        histogram = suppress_rounding_error(unit * (macd - settings[2].weight * signal), price)
        if not is_seeded:
            histogram = mask_unseeded_lanes(histogram, settings[2], bar)
        return (settings, fast, slow, signal), histogram


class Macd(DualMovingAverageStrategy):
    """Buy when MACD crosses above its signal line, and sell when it crosses below."""

    name: Literal["macd"] = "macd"
    signal: Period = 9
    smoothing: Literal["standard", "paper"] = "standard"
    """Start the averages as TA-Lib does, or at the first price with no warm-up."""

    compute_signals: ClassVar[SignalKernel] = IndicatorKernel(MacdIndicator)

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return 0 if self.smoothing == "paper" else self.slow + self.signal - 2

    def build_signal_settings(self, _periods_per_year: float) -> tuple[float, ...]:
        """Return the three spans, and whether the averages have a seed."""
        return self.fast, self.slow, self.signal, self.smoothing == "standard"
