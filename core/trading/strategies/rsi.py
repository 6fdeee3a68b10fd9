"""The relative strength index: 100 U / (U + D), for averages U of gains and D of losses."""

from typing import ClassVar, Literal, NamedTuple

from pydantic import Field

from volvane.core.base_model import Number
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.simd import SimdVector, absolute, full_like, maximum
from volvane.core.trading.averages import (
    AverageSettings,
    SimdAverageSettings,
    build_wilder_settings,
    compute_seed_end_bar,
    load_average_settings,
    mask_unseeded_lanes,
    select_half,
    update_weighted_sum,
)
from volvane.core.trading.indicators import IndicatorKernel
from volvane.core.trading.strategies.base import Period, SignalKernel, Strategy, TradingRule

type _State = tuple[SimdAverageSettings, SimdVector, SimdVector, SimdVector]
"""The settings of the averages, the previous price, and the weighted sums of gains and moves."""


class RsiIndicator(NamedTuple):
    """The `Indicator` whose signal is the RSI, which is NaN until the price changes."""

    settings: FloatArray

    def trades_at_zero(self) -> bool:
        """Return false: the levels are `oversold` and `overbought`."""
        return False

    def start(self, group: int, half: int, first_price: SimdVector) -> tuple[_State, int]:
        """Start both averages at zero."""
        settings = select_half(load_average_settings(self.settings, group, average_index=0), half)
        zero = full_like(first_price, 0)
        return (settings, first_price, zero, zero), compute_seed_end_bar(settings)

    def update(
        self,
        state: _State,
        price: SimdVector,
        discount: float,
        bar: int,
        is_seeded: bool,  # noqa: FBT001 - numba cannot bind keyword-only parameters
    ) -> tuple[_State, SimdVector]:
        """Update both averages with the change in price."""
        settings, previous_price, gains, moves = state
        change = price - previous_price * discount
        gains = update_weighted_sum(gains, maximum(change, 0), discount, settings, bar, is_seeded)
        moves = update_weighted_sum(moves, absolute(change), discount, settings, bar, is_seeded)
        rsi: SimdVector = 100 * (gains / moves)
        if not is_seeded:
            rsi = mask_unseeded_lanes(rsi, settings, bar)
        return (settings, price, gains, moves), rsi


class Rsi(Strategy):
    """Buy when RSI climbs out of the oversold zone, and sell when it leaves the overbought one."""

    name: Literal["rsi"] = "rsi"
    period: Period = 14
    oversold: Number = Field(default=30, gt=0, lt=100)
    overbought: Number = Field(default=70, gt=0, lt=100)
    smoothing: Literal["standard", "paper"] = "standard"
    """Wilder's average, as in TA-Lib, or one with span `period` and no warm-up."""

    compute_signals: ClassVar[SignalKernel] = IndicatorKernel(RsiIndicator)

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return 0 if self.smoothing == "paper" else self.period

    @property
    def trading_rule(self) -> TradingRule:
        """Buy on crossing above `oversold`, and sell on crossing below `overbought`."""
        return TradingRule(buy_level=self.oversold, sell_level=self.overbought)

    def build_signal_settings(self, _periods_per_year: float) -> tuple[float, ...]:
        """Return the settings that the averages of gains and of absolute changes share."""
        if self.smoothing == "paper":
            # No seed is needed, because the scale of the two averages cancels in their ratio.
            return AverageSettings(first_bar=1, seed_bar_count=0, weight=2 / (self.period + 1))
        return build_wilder_settings(first_bar=1, period=self.period)
