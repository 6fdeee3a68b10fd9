"""Exponential moving averages whose settings differ between SIMD lanes."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    load,
    reduce_max,
    split_halves,
    where_less,
)

_ROUNDING_SCALE = 2.0**12  # times a price, it has a spacing of 5e-13 to 9e-13 of the price


class AverageSettings(NamedTuple):
    """The definition of one moving average.

    Attributes:
        first_bar: Index of the first bar whose value enters the average.
        seed_bar_count: Number of initial values whose arithmetic mean seeds the average.
        weight: Weight of each new value after the seed.
    """

    first_bar: int
    seed_bar_count: int
    weight: float


class SimdAverageSettings(NamedTuple):
    """One `AverageSettings` in each lane."""

    first_bar: SimdVector
    seed_bar_count: SimdVector
    weight: SimdVector


AVERAGE_FIELD_COUNT = len(AverageSettings._fields)


@register_jitable  # type: ignore[untyped-decorator]
def compute_ema_weight(span: float | SimdVector) -> float | SimdVector:
    """Return the weight of each new value in an EMA of `span` bars."""
    return 2 / (span + 1)


def build_ema_settings(*, first_bar: int, span: int) -> AverageSettings:
    """Define an EMA that is seeded as in TA-Lib."""
    return AverageSettings(first_bar, seed_bar_count=span, weight=compute_ema_weight(span))


def build_wilder_settings(*, first_bar: int, period: int) -> AverageSettings:
    """Define Wilder's average, whose weight is 1 / `period`."""
    return AverageSettings(first_bar=first_bar, seed_bar_count=period, weight=1 / period)


@no_alloc_kernel
def load_average_settings(
    settings: FloatArray, group: int, average_index: int
) -> SimdAverageSettings:
    """Load the settings of one of a strategy's averages.

    Args:
        settings: (settings groups, fields, SIMD_WIDTH). The fields begin with the averages.
        group: Index of the group, taken modulo the number of settings groups.
        average_index: Index of the average among the strategy's averages.
    """
    row = (group % len(settings)) * settings.shape[1] + AVERAGE_FIELD_COUNT * average_index
    offset = row * SIMD_WIDTH
    return SimdAverageSettings(
        first_bar=load(settings, offset),
        seed_bar_count=load(settings, offset + SIMD_WIDTH),
        weight=load(settings, offset + 2 * SIMD_WIDTH),
    )


@no_alloc_kernel
def select_half(settings: SimdAverageSettings, half: int) -> SimdAverageSettings:
    """Return the lanes of `settings` in `half`, which is zero or one."""
    return SimdAverageSettings(
        first_bar=split_halves(settings.first_bar)[half],
        seed_bar_count=split_halves(settings.seed_bar_count)[half],
        weight=split_halves(settings.weight)[half],
    )


@no_alloc_kernel
def compute_seed_end_bar(settings: SimdAverageSettings) -> int:
    """Return the first bar that is past the seed period in every lane of `settings`."""
    return int(reduce_max(settings.first_bar + settings.seed_bar_count))


@no_alloc_kernel
def update_average(
    average: SimdVector,
    value: SimdVector,
    settings: SimdAverageSettings,
    bar: int,
    is_seeded: bool,  # noqa: FBT001 - numba cannot bind keyword-only parameters
) -> SimdVector:
    """Return the moving average after one more value.

    Args:
        average: The average at the previous bar; zero before the first.
        value: The value at `bar`.
        settings: The definition of the average.
        bar: Index of the current bar.
        is_seeded: Whether `bar` is past the seed period in every lane, which skips its arithmetic.
    """
    weight = settings.weight if is_seeded else _compute_seed_weight(settings, bar)
    return average + weight * (value - average)


@no_alloc_kernel
def update_weighted_sum(
    weighted_sum: SimdVector,
    value: SimdVector,
    discount: float,
    settings: SimdAverageSettings,
    bar: int,
    is_seeded: bool,  # noqa: FBT001 - numba cannot bind keyword-only parameters
) -> SimdVector:
    """Update a moving average that is divided by `settings.weight`, which takes one instruction.

    The earlier values are first multiplied by `discount`. The rest is as in `update_average`.
    """
    weight = settings.weight
    if not is_seeded:
        weight = _compute_seed_weight(settings, bar)
        value = value * (weight * (1 / settings.weight))
    return weighted_sum * ((1 - weight) * discount) + value


@no_alloc_kernel
def _compute_seed_weight(settings: SimdAverageSettings, bar: int) -> SimdVector:
    """Return the weight of the value at `bar`, which may be before or within the seed period."""
    elapsed_bars = bar - settings.first_bar
    mean_weight = where_less(elapsed_bars, 0, 0, 1 / (elapsed_bars + 1))
    weight: SimdVector = where_less(
        elapsed_bars, settings.seed_bar_count, mean_weight, settings.weight
    )
    return weight


@no_alloc_kernel
def mask_unseeded_lanes(signal: SimdVector, settings: SimdAverageSettings, bar: int) -> SimdVector:
    """Return `signal` with NaN in the lanes whose seed is incomplete at `bar`."""
    value_count = bar + 1 - settings.first_bar
    masked_signal: SimdVector = where_less(value_count, settings.seed_bar_count, np.nan, signal)
    return masked_signal


@no_alloc_kernel
def suppress_rounding_error(difference: SimdVector, price: SimdVector) -> SimdVector:
    """Round `difference` to about 1e-12 of `price`, so that mere rounding error becomes zero.

    The sign of such a difference between two averages would otherwise trigger trades.
    """
    offset = _ROUNDING_SCALE * price
    rounded_difference: SimdVector = (difference + offset) - offset
    return rounded_difference
