"""Volatility management, alone or multiplied by a trend or momentum state.

    target weight = min(max_exposure, scale * variance so far / recent variance)

Both variances are averages of squared simple returns, and the recent one is exponential.
"""

import math
from abc import ABC
from typing import ClassVar, Literal

from pydantic import Field

from volvane.core.base_model import Number
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.simd import SIMD_WIDTH, full_like, load, minimum, store, where_less
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.averages import (
    AVERAGE_FIELD_COUNT,
    AverageSettings,
    SimdAverageSettings,
    compute_seed_end_bar,
    mask_unseeded_lanes,
    update_average,
)
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.strategies.base import Period, SignalKernel, Strategy, TradingRule
from volvane.core.trading.strategies.momentum import compute_momentum_states
from volvane.core.trading.strategies.trend import TrendWindow, compute_trend_states

# Fields of a lane's settings. The first is the window of the trend or momentum state.
_FIRST_AVERAGE_FIELD = 1
_SCALE = _FIRST_AVERAGE_FIELD + AVERAGE_FIELD_COUNT
_MAX_EXPOSURE = _SCALE + 1


@kernel
def _scale_by_variance_ratio(
    path_batch: PathBatch, settings: FloatArray, signals: FloatArray, stop_flag: StopFlag
) -> None:
    """Multiply `signals` by the managed weight. The arguments are as in `SignalKernel`."""
    group_count, asset_count, bar_count, _ = signals.shape
    for row in range(group_count * asset_count):
        if should_stop(stop_flag):
            return
        group_settings = settings[row // asset_count % len(settings)]
        average_settings = SimdAverageSettings(
            first_bar=load(group_settings, _FIRST_AVERAGE_FIELD * SIMD_WIDTH),
            seed_bar_count=load(group_settings, (_FIRST_AVERAGE_FIELD + 1) * SIMD_WIDTH),
            weight=load(group_settings, (_FIRST_AVERAGE_FIELD + 2) * SIMD_WIDTH),
        )
        scale = load(group_settings, _SCALE * SIMD_WIDTH)
        max_exposure = load(group_settings, _MAX_EXPOSURE * SIMD_WIDTH)
        ratios = path_batch.ratios[row % len(path_batch.ratios)]
        seed_end_bar = compute_seed_end_bar(average_settings)
        square_sum = full_like(signals, 0)
        recent_variance = full_like(signals, 0)
        for bar in range(bar_count):
            simple_return = load(ratios, bar * SIMD_WIDTH) - 1
            square = simple_return * simple_return
            square_sum = square_sum + square
            is_seeded = bar >= seed_end_bar
            recent_variance = update_average(
                recent_variance, square, average_settings, bar, is_seeded=is_seeded
            )
            # Until the price first moves, the two variances are equal.
            variance_ratio = where_less(0, square_sum, square_sum / (bar * recent_variance), 1)
            weight = minimum(scale * variance_ratio, max_exposure)
            if not is_seeded:
                weight = mask_unseeded_lanes(weight, average_settings, bar)
            offset = (row * bar_count + bar) * SIMD_WIDTH
            store(signals, offset, load(signals, offset) * weight)


def _fill_with_ones(
    _path_batch: PathBatch, _settings: FloatArray, signals: FloatArray, _stop_flag: StopFlag
) -> None:
    signals.fill(1)


def _build_managed_kernel(compute_states: SignalKernel) -> SignalKernel:
    """Return the kernel whose signal is that of `compute_states` times the managed weight."""

    def compute_weights(
        path_batch: PathBatch, settings: FloatArray, signals: FloatArray, stop_flag: StopFlag
    ) -> None:
        compute_states(path_batch, settings, signals, stop_flag)
        _scale_by_variance_ratio(path_batch, settings, signals, stop_flag)

    return staticmethod(compute_weights)


class _ManagedStrategy(Strategy, ABC):
    """The settings of volatility management."""

    scale: Number = Field(default=0.6, gt=0, le=100)
    """The exposure when recent variance equals the variance so far."""
    recent_weight: Number = Field(default=0.06, ge=1e-4, le=1)
    """Of each new squared return, in the exponential average."""
    max_exposure: Number = Field(default=1, gt=0, le=10)
    """Above one, the portfolio borrows."""
    band: Number = Field(default=0.1, ge=0, le=1)
    """Trade only when the exposure differs from its target by more than this."""

    signal_type: ClassVar[SignalType] = SignalType.SLEEVE_WEIGHT

    @property
    def _state_bars(self) -> tuple[int, int]:
        """The window and the warm-up of the trend or momentum state."""
        return 0, 0

    @property
    def _seed_bar_count(self) -> int:
        return math.ceil(1 / self.recent_weight)

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return max(self._seed_bar_count, self._state_bars[1])

    @property
    def trading_rule(self) -> TradingRule:
        """Rebalance when the weight differs from its target by more than `band`."""
        return TradingRule(band=self.band)

    @property
    def allows_leverage(self) -> bool:
        """Whether `max_exposure` exceeds one."""
        return self.max_exposure > 1

    def build_signal_settings(self, _periods_per_year: float) -> tuple[float, ...]:
        """Return the state's window, the settings of the average, `scale` and `max_exposure`."""
        average = AverageSettings(
            first_bar=1, seed_bar_count=self._seed_bar_count, weight=self.recent_weight
        )
        return (self._state_bars[0], *average, self.scale, self.max_exposure)


class VolatilityManaged(_ManagedStrategy):
    """Hold less when recent variance is high, compared with the asset's own variance so far."""

    name: Literal["volatility_managed"] = "volatility_managed"

    compute_signals: ClassVar[SignalKernel] = _build_managed_kernel(_fill_with_ones)


class TrendVolatilityManaged(_ManagedStrategy):
    """Manage volatility while the price is above its moving average, and otherwise hold cash."""

    name: Literal["trend_volatility_managed"] = "trend_volatility_managed"
    window: TrendWindow = 200
    """The number of closes in the simple average."""

    compute_signals: ClassVar[SignalKernel] = _build_managed_kernel(compute_trend_states)

    @property
    def _state_bars(self) -> tuple[int, int]:
        return self.window, self.window - 1


class MomentumVolatilityManaged(_ManagedStrategy):
    """Manage volatility while the trailing return is positive, and otherwise hold cash."""

    name: Literal["momentum_volatility_managed"] = "momentum_volatility_managed"
    window: Period = 252
    """The number of bars in the trailing return."""

    compute_signals: ClassVar[SignalKernel] = _build_managed_kernel(compute_momentum_states)

    @property
    def _state_bars(self) -> tuple[int, int]:
        return self.window, self.window
