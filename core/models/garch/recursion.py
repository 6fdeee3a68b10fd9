"""The likelihood of the GARCH family: the step of `dynamics`, over observed bars."""

import math
from typing import NamedTuple

import numpy as np

from volvane.core.models.error_distributions import compute_ged_scale, compute_skewed_t_constants
from volvane.core.models.garch.dynamics import (
    EGARCH,
    GARCH,
    GED,
    MU,
    NORMAL,
    OMEGA,
    POWER,
    SHAPE,
    SKEW,
    SKEW_T,
    STUDENT_T,
    Dynamics,
    add_lag_terms,
    advance_state,
    compute_shock_terms,
    to_variance,
)
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import inline_kernel, kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    HALF_SIMD_WIDTH,
    SimdVector,
    allocate_aligned,
    full_like,
    load_half,
    maximum,
    minimum,
    sqrt,
    store,
    where_less,
)
from volvane.core.numerics.simd_math import LN_2, exp2, log2

# Relative to the sample variance.
_MIN_VARIANCE = 1e-15
_MAX_VARIANCE = 1e15
_BARS_PER_BLOCK = 16  # a product of this many clipped variances near one cannot overflow
# The rows of `_Group.density`. With x = scale z + shift, the t density is a power of
# 1 + factor x², with a factor for each sign of x. That of the GED is exp(-(factor z²)^(shape / 2)).
_LOG_NORMALIZER, _SHIFT, _SCALE, _LEFT_FACTOR, _RIGHT_FACTOR = range(5)


class Sample(NamedTuple):
    """The input of the recursion.

    Attributes:
        returns: (bar_count,) Log returns.
        mean: The mean of the in-sample `returns`, which initialises the recursion.
        variance: Their variance, which also initialises the recursion.
        stop_flag: Polled between groups of parameter rows.
    """

    returns: FloatArray
    mean: float
    variance: float
    stop_flag: StopFlag


class VariancePath(NamedTuple):
    """The per-bar history of the recursion.

    The last axis of the first three indexes the parameter rows, padded to a multiple of
    `HALF_SIMD_WIDTH`.

    Attributes:
        variances: (bar_count + 1, padded_row_count) V_n of each bar, and of the bar after the last.
        log_densities: (bar_count, padded_row_count) ln p(y_n | y_1, ..., y_{n-1}).
        carry: (lag_count, padded_row_count) The carry after the last bar.
        carry_history: (lag_count - 1, bar_count) The carry before each bar, under the first row.
    """

    variances: FloatArray
    log_densities: FloatArray
    carry: FloatArray
    carry_history: FloatArray


class _Group(NamedTuple):
    """The buffers of one group of parameter rows. The last axis of each is `HALF_SIMD_WIDTH`.

    Attributes:
        coefficients: One parameter row in each lane.
        density: The constants of the errors' density.
        carry: The carry of each lag.
    """

    coefficients: FloatArray
    density: FloatArray
    carry: FloatArray


@inline_kernel
def _allocate_group(column_count: int, lag_count: int) -> _Group:
    return _Group(
        allocate_aligned((column_count, HALF_SIMD_WIDTH)),
        allocate_aligned((_RIGHT_FACTOR + 1, HALF_SIMD_WIDTH)),
        allocate_aligned((lag_count, HALF_SIMD_WIDTH)),
    )


@no_alloc_kernel
def _load_lanes(lanes: FloatArray, row: int) -> SimdVector:
    vector: SimdVector = load_half(lanes, row * HALF_SIMD_WIDTH)
    return vector


@no_alloc_kernel
def _write_density_constants(errors: int, row: FloatArray, out: FloatArray) -> None:
    """Fill one lane of `_Group.density` for the parameter `row`."""
    shape = row[SHAPE]
    if errors == NORMAL:
        out[_LOG_NORMALIZER] = -0.5 * math.log(2 * math.pi)
    elif errors == GED:
        scale = compute_ged_scale(shape)
        out[_LOG_NORMALIZER] = -math.log(2 * scale) - math.lgamma(1 + 1 / shape)
        out[_LEFT_FACTOR] = 1 / (scale * scale)
    else:
        constants = compute_skewed_t_constants(shape, row[SKEW])
        out[_LOG_NORMALIZER] = constants.log_normalizer
        out[_SHIFT] = constants.shift
        out[_SCALE] = constants.scale
        out[_LEFT_FACTOR] = 1 / ((1 - row[SKEW]) * (1 - row[SKEW]) * (shape - 2))
        out[_RIGHT_FACTOR] = 1 / ((1 + row[SKEW]) * (1 + row[SKEW]) * (shape - 2))


@no_alloc_kernel
def _initialize_group(
    sample: Sample, dynamics: Dynamics, rows: FloatArray, first_row: int, group: _Group
) -> SimdVector:
    """Load `rows` from `first_row` into the lanes of `group`, and return X of the first bar.

    Before the first bar, e² and V both equal the sample mean of e², and e is as often negative as
    positive. Under EGARCH, M and A are zero.
    """
    for lane in range(HALF_SIMD_WIDTH):
        row = rows[min(first_row + lane, len(rows) - 1)]
        for column in range(len(row)):
            group.coefficients[column, lane] = row[column]
        _write_density_constants(dynamics.errors, row, group.density[:, lane])
    mean_error = _load_lanes(group.coefficients, MU) - sample.mean
    state = sample.variance + mean_error * mean_error
    if dynamics.variant == EGARCH:
        state = LN_2 * log2(state)
    elif dynamics.variant != GARCH:
        state = exp2(0.5 * _load_lanes(group.coefficients, POWER) * log2(state))
    magnitude = full_like(state, 0) if dynamics.variant == EGARCH else state
    partial_sum = _load_lanes(group.coefficients, OMEGA)
    for lag in range(dynamics.lag_count - 1, -1, -1):
        store(group.carry, lag * HALF_SIMD_WIDTH, partial_sum)
        partial_sum = add_lag_terms(
            group.coefficients, lag, partial_sum, (magnitude, 0.5 * magnitude), state
        )
    return partial_sum


@no_alloc_kernel
def _compute_variance(
    coefficients: FloatArray, variant: int, state: SimdVector, sample_variance: float
) -> SimdVector:
    """Return V for X = `state`, clipped to a wide range around `sample_variance`."""
    variance = maximum(to_variance(coefficients, variant, state), _MIN_VARIANCE * sample_variance)
    return minimum(variance, _MAX_VARIANCE * sample_variance)


@no_alloc_kernel
def _filter_block(
    returns: FloatArray,
    sample_variance: float,
    dynamics: Dynamics,
    group: _Group,
    state: SimdVector,
) -> tuple[SimdVector, SimdVector]:
    """Run the recursion from `state` over `returns`, which has at most `_BARS_PER_BLOCK` bars.

    Densities are accumulated as products, so the logarithms are taken once per block.

    Returns:
        state: X of the bar after the block.
        log_density: The joint log density of `returns`.
    """
    variant, errors, lag_count, _ = dynamics
    coefficients, density, carry = group
    mu = _load_lanes(coefficients, MU)
    shape = _load_lanes(coefficients, SHAPE)
    left_factor = _load_lanes(density, _LEFT_FACTOR)
    variance_product = full_like(mu, 1)
    # For normal errors the sum of z², and for t errors the product of 1 + factor x². Both are
    # multiplied by `variance_product`, to avoid a division at each bar.
    error_term = full_like(mu, 0 if errors in (NORMAL, GED) else 1)
    for bar in range(len(returns)):
        shock = returns[bar] - mu
        variance = _compute_variance(coefficients, variant, state, sample_variance)
        if errors == NORMAL:
            error_term = error_term * variance + shock * shock * variance_product
        elif errors == STUDENT_T:
            error_term *= variance + shock * shock * left_factor
        elif errors == SKEW_T:
            centred = _load_lanes(density, _SCALE) * shock
            centred += _load_lanes(density, _SHIFT) * sqrt(variance)
            factor = where_less(centred, 0, left_factor, _load_lanes(density, _RIGHT_FACTOR))
            error_term *= variance + centred * centred * factor
        else:
            log2_term = 0.5 * shape * log2(shock * shock * left_factor / variance)
            error_term += exp2(minimum(log2_term, 900))
        variance_product *= variance
        shock_terms = compute_shock_terms(coefficients, dynamics, shock, variance)
        state = advance_state(coefficients, carry, lag_count, shock_terms, state)
    log_variance_sum = LN_2 * log2(variance_product)
    if errors == NORMAL:
        error_term *= 0.5 / variance_product
    elif errors != GED:
        error_term = 0.5 * (shape + 1) * (LN_2 * log2(error_term) - log_variance_sum)
    normalizer_sum = len(returns) * _load_lanes(density, _LOG_NORMALIZER)
    return state, normalizer_sum - 0.5 * log_variance_sum - error_term


@no_alloc_kernel
def _filter_blocks(
    sample: Sample,
    dynamics: Dynamics,
    group: _Group,
    state: SimdVector,
    out: FloatArray,
    first_row: int,
) -> None:
    """Write the log density of each block of `sample` to `out`, from the column `first_row`."""
    for block in range(len(out)):
        returns = sample.returns[block * _BARS_PER_BLOCK : (block + 1) * _BARS_PER_BLOCK]
        state, log_density = _filter_block(returns, sample.variance, dynamics, group, state)
        store(out[block], first_row, log_density)


@kernel
def compute_block_log_likelihoods(
    sample: Sample, dynamics: Dynamics, rows: FloatArray
) -> FloatArray:
    """Return the log-likelihood of each block of bars under each parameter row.

    Args:
        sample: The returns, whose variance must be near one.
        dynamics: The form of all `rows`.
        rows: (row_count, column_count) Parameter rows.

    Returns:
        (block_count, padded_row_count), or no blocks if `sample.stop_flag` was set.
    """
    block_count = -(-len(sample.returns) // _BARS_PER_BLOCK)
    padded_row_count = -(-len(rows) // HALF_SIMD_WIDTH) * HALF_SIMD_WIDTH
    out = np.empty((block_count, padded_row_count))
    group = _allocate_group(rows.shape[1], dynamics.lag_count)
    is_first_order_garch = dynamics.variant == GARCH and dynamics.lag_count == 1
    for first_row in range(0, len(rows), HALF_SIMD_WIDTH):
        if should_stop(sample.stop_flag):
            return np.empty((0, padded_row_count))
        state = _initialize_group(sample, dynamics, rows, first_row, group)
        # Literal arguments let LLVM specialise the call, removing the lag loop and the branches.
        if is_first_order_garch and dynamics.errors == NORMAL and not dynamics.has_gammas:
            form = Dynamics(GARCH, NORMAL, lag_count=1, has_gammas=False)
            _filter_blocks(sample, form, group, state, out, first_row)
        elif is_first_order_garch and dynamics.errors == NORMAL:
            form = Dynamics(GARCH, NORMAL, lag_count=1, has_gammas=True)
            _filter_blocks(sample, form, group, state, out, first_row)
        elif is_first_order_garch and dynamics.errors == STUDENT_T:
            form = Dynamics(GARCH, STUDENT_T, lag_count=1, has_gammas=True)
            _filter_blocks(sample, form, group, state, out, first_row)
        elif is_first_order_garch and dynamics.errors == SKEW_T:
            form = Dynamics(GARCH, SKEW_T, lag_count=1, has_gammas=True)
            _filter_blocks(sample, form, group, state, out, first_row)
        else:
            _filter_blocks(sample, dynamics, group, state, out, first_row)
    return out


@kernel
def compute_variance_path(sample: Sample, dynamics: Dynamics, rows: FloatArray) -> VariancePath:
    """Run the recursion on `sample` for `rows` (row_count, column_count), recording every bar."""
    bar_count = len(sample.returns)
    padded_row_count = -(-len(rows) // HALF_SIMD_WIDTH) * HALF_SIMD_WIDTH
    path = VariancePath(
        variances=np.empty((bar_count + 1, padded_row_count)),
        log_densities=np.empty((bar_count, padded_row_count)),
        carry=np.empty((dynamics.lag_count, padded_row_count)),
        carry_history=np.empty((dynamics.lag_count - 1, bar_count)),
    )
    group = _allocate_group(rows.shape[1], dynamics.lag_count)
    for first_row in range(0, padded_row_count, HALF_SIMD_WIDTH):
        state = _initialize_group(sample, dynamics, rows, first_row, group)
        _record_group(sample, dynamics, group, state, path, first_row)
    return path


@no_alloc_kernel
def _record_group(
    sample: Sample,
    dynamics: Dynamics,
    group: _Group,
    state: SimdVector,
    path: VariancePath,
    first_row: int,
) -> None:
    """Run the recursion for the parameter rows from `first_row`, writing each bar to `path`."""
    bar_count, stride = path.log_densities.shape
    for bar in range(bar_count + 1):
        variance = _compute_variance(group.coefficients, dynamics.variant, state, sample.variance)
        store(path.variances, bar * stride + first_row, variance)
        if bar == bar_count:
            break
        for lag in range(dynamics.lag_count - 1 if first_row == 0 else 0):
            path.carry_history[lag, bar] = group.carry[lag, 0]
        returns = sample.returns[bar : bar + 1]
        state, log_density = _filter_block(returns, sample.variance, dynamics, group, state)
        store(path.log_densities, bar * stride + first_row, log_density)
    for lag in range(dynamics.lag_count):
        store(path.carry[lag], first_row, _load_lanes(group.carry, lag))
