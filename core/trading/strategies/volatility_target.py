"""Volatility targeting. The signal is the weight min(target / recent volatility, max_exposure)."""

import math
from typing import ClassVar, Literal

from pydantic import Field

from volvane.core.base_model import Number
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.simd import SIMD_WIDTH, full_like, load, minimum, sqrt, store
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.averages import (
    AVERAGE_FIELD_COUNT,
    build_ema_settings,
    compute_seed_end_bar,
    load_average_settings,
    mask_unseeded_lanes,
    update_average,
)
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.strategies.base import Period, SignalKernel, Strategy, TradingRule

# Fields of a lane's settings, after its `AverageSettings`.
_TARGET_SD = AVERAGE_FIELD_COUNT
_MAX_EXPOSURE = AVERAGE_FIELD_COUNT + 1


@kernel
def _compute_target_weights(
    path_batch: PathBatch, settings: FloatArray, signals: FloatArray, stop_flag: StopFlag
) -> None:
    """Fill `signals` with the target weights. See `SignalKernel`."""
    group_count, asset_count, bar_count, _ = signals.shape
    for row in range(group_count * asset_count):
        if should_stop(stop_flag):
            return
        group = row // asset_count
        average_settings = load_average_settings(settings, group, average_index=0)
        group_settings = settings[group % len(settings)]
        target_sd = load(group_settings, _TARGET_SD * SIMD_WIDTH)
        max_exposure = load(group_settings, _MAX_EXPOSURE * SIMD_WIDTH)
        first_price_row = (row % len(path_batch.ratios)) * bar_count
        seed_end_bar = compute_seed_end_bar(average_settings)
        variance = full_like(signals, 0)
        for bar in range(bar_count):
            simple_return = load(path_batch.ratios, (first_price_row + bar) * SIMD_WIDTH) - 1
            is_seeded = bar >= seed_end_bar
            variance = update_average(
                variance, simple_return * simple_return, average_settings, bar, is_seeded=is_seeded
            )
            weight = minimum(target_sd / sqrt(variance), max_exposure)
            if not is_seeded:
                weight = mask_unseeded_lanes(weight, average_settings, bar)
            store(signals, (row * bar_count + bar) * SIMD_WIDTH, weight)


class VolatilityTarget(Strategy):
    """Hold less when recent returns are large, to keep the portfolio's volatility steady."""

    name: Literal["volatility_target"] = "volatility_target"
    target: Number = Field(default=0.15, gt=0, le=10)
    """The annual volatility to aim for."""
    span: Period = 20
    """Of the exponential average of squared returns."""
    max_exposure: Number = Field(default=1, gt=0, le=1)
    band: Number = Field(default=0.05, ge=0, le=1)
    """Trade only when the share held is further than this from the one wanted."""

    signal_type: ClassVar[SignalType] = SignalType.SLEEVE_WEIGHT
    compute_signals: ClassVar[SignalKernel] = staticmethod(_compute_target_weights)

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return self.span

    @property
    def trading_rule(self) -> TradingRule:
        """Rebalance when the weight differs from its target by more than `band`."""
        return TradingRule(band=self.band)

    def build_signal_settings(self, periods_per_year: float) -> tuple[float, ...]:
        """Return the settings of the average, the per-bar target, and `max_exposure`."""
        target_sd = self.target / math.sqrt(periods_per_year)
        return (*build_ema_settings(first_bar=1, span=self.span), target_sd, self.max_exposure)
