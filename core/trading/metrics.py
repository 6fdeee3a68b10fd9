"""Kernels that reduce wealth curves to summary statistics, one per lane."""

from typing import NamedTuple

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    full_half,
    full_like,
    load,
    load_half_row,
    load_scalar,
    maximum,
    minimum,
    sqrt,
    store,
    store_half_row,
    where_less,
)

ROUNDING_TOLERANCE = 1e-12  # a fraction of wealth up to this is treated as rounding error
_RELATIVE_VARIANCE_TOLERANCE = 1e-10  # of the sum of squares; below it, returns count as constant
_MIN_VARIANCE = 1e-28  # of per-bar returns; below it, they are rounding error
SUMMARY_FIELD_COUNT = 5


@kernel
def compute_max_drawdowns(curves: FloatArray) -> FloatArray:
    """Compute each curve's largest decline from its running maximum.

    Args:
        curves: (groups, bars, SIMD_WIDTH) wealth or prices.

    Returns:
        (groups, SIMD_WIDTH) drawdowns, as positive fractions of the running maximum.
    """
    group_count, bar_count, _ = curves.shape
    group_size = bar_count * SIMD_WIDTH
    drawdowns = np.empty((group_count, SIMD_WIDTH))
    for group in range(group_count):
        running_max = full_like(curves, 0)
        min_ratio = full_like(curves, 1)
        for offset in range(group * group_size, (group + 1) * group_size, SIMD_WIDTH):
            running_max = maximum(load(curves, offset), running_max)
            min_ratio = minimum(load(curves, offset) / running_max, min_ratio)
        store(drawdowns, group * SIMD_WIDTH, 1 - min_ratio)
    return drawdowns


@no_alloc_kernel
def compute_centered_sum(total: SimdVector, square_sum: SimdVector, count: int) -> SimdVector:
    """Return the sum of squared deviations of `count` values, or zero if it is rounding error."""
    centered_sum = square_sum - total * total / count
    tolerance = _RELATIVE_VARIANCE_TOLERANCE * square_sum + count * _MIN_VARIANCE
    result: SimdVector = where_less(centered_sum, tolerance, 0, centered_sum)
    return result


class CurveSums(NamedTuple):
    """The running statistics of the wealth curves, one in each lane.

    Attributes:
        return_sum: Of the simple returns over cash.
        square_sum: Of their squares.
        downside_sum: Of the squares of the negative ones.
        peak_fraction: The wealth over its running maximum.
        min_peak_fraction: The minimum of that so far.
    """

    return_sum: SimdVector
    square_sum: SimdVector
    downside_sum: SimdVector
    peak_fraction: SimdVector
    min_peak_fraction: SimdVector


@no_alloc_kernel
def start_curve(zero: SimdVector) -> CurveSums:
    """Return the statistics of curves without a return, with the width of `zero`."""
    return CurveSums(zero, zero, zero, peak_fraction=zero + 1, min_peak_fraction=zero + 1)


@no_alloc_kernel
def extend_curve(sums: CurveSums, ratio: SimdVector, cash_ratio: float) -> CurveSums:
    """Return `sums` after a bar on which wealth grows by `ratio`, and cash by `cash_ratio`."""
    excess_return = ratio - cash_ratio
    peak_fraction = minimum(sums.peak_fraction * ratio, 1)
    return CurveSums(
        return_sum=sums.return_sum + excess_return,
        square_sum=sums.square_sum + excess_return * excess_return,
        downside_sum=sums.downside_sum + minimum(excess_return, 0) * excess_return,
        peak_fraction=peak_fraction,
        min_peak_fraction=minimum(peak_fraction, sums.min_peak_fraction),
    )


@no_alloc_kernel
def store_curve_summary(
    summary: FloatArray, half: int, sums: CurveSums, final_wealth: SimdVector, return_count: int
) -> None:
    """Write one `half` of `summary`, which is one group of the result of `summarize_wealth`."""
    centered_sum = compute_centered_sum(sums.return_sum, sums.square_sum, return_count)
    statistics = (
        final_wealth,
        1 - sums.min_peak_fraction,
        sums.return_sum / return_count,
        sqrt(centered_sum / max(return_count - 1, 1)),
        sqrt(sums.downside_sum / return_count),
    )
    for row, vector in enumerate(statistics):
        store_half_row(summary, row, half, vector)


@kernel
def summarize_wealth(wealth: FloatArray, portfolio: int, cash_ratios: FloatArray) -> FloatArray:
    """Reduce one portfolio's wealth curves to five statistics.

    Args:
        wealth: (groups, portfolios, window bars, SIMD_WIDTH).
        portfolio: Index on the second axis of `wealth`.
        cash_ratios: (window bars,) growth factor of cash from the previous close.

    Returns:
        (groups, 5, SIMD_WIDTH): the final wealth, the maximum drawdown, and the mean, the sample
        standard deviation and the downside deviation of the per-bar simple returns over cash.
    """
    group_count, _, bar_count, _ = wealth.shape
    summary = np.empty((group_count, SUMMARY_FIELD_COUNT, SIMD_WIDTH))
    for group in range(group_count):
        curve = wealth[group, portfolio]
        for half in range(2):
            sums = start_curve(full_half(0))
            for bar in range(1, bar_count):
                ratio = load_half_row(curve, bar, half) / load_half_row(curve, bar - 1, half)
                sums = extend_curve(sums, ratio, load_scalar(cash_ratios, bar))
            final_wealth = load_half_row(curve, bar_count - 1, half)
            store_curve_summary(summary[group], half, sums, final_wealth, bar_count - 1)
    return summary
