"""Discretisation schemes for the variance and the price between jumps, for many paths at once.

Both kernels write each bar's price ratio at zero drift, so that path generators that differ only
in drift or jumps can share the result. They take the same arguments:

    variance_parameters  (set_count, 5, SIMD_WIDTH): v0, kappa, theta, sigma and rho for each lane.
                         Group g uses the set g modulo set_count.
    dt                   The bar length in years.
    key, first_group     The random key, and the index of the first group of paths to simulate.
    ratios               (group_count, close_count, SIMD_WIDTH): receives the ratios from index 1.
    states               Receives the volatility at each close. It has the shape of `ratios`, or no
                         groups if the volatility is not recorded.
"""

import math

import numpy as np

from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import inline_kernel, kernel, no_alloc_kernel
from volvane.core.numerics.random import (
    RandomKey,
    RandomStreams,
    create_streams,
    draw_uniform,
    fill_normals,
)
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    allocate_aligned,
    any_greater,
    load,
    maximum,
    sqrt,
    store,
    to_float64,
    where_less,
)
from volvane.core.numerics.simd_math import LN_2, LOG2_E, exp2, log2
from volvane.core.simulation.shocks import to_uniform

_NORMAL_STREAM_ID = 0
_UNIFORM_STREAM_ID = 1  # for QE's exponential branch, which applies near v = 0
_CRITICAL_PSI = 1.5  # Andersen's switching threshold for psi = Var[v' | v] / E[v' | v]²

# The offset of each vector within one group's lane data, then the size of that data.
#   E[v' | v]               = v + _MEAN_REVERSION_LEVEL - _MEAN_REVERSION_FACTOR v
#   Var[v' | v] / sigma²    = _CONDITIONAL_VARIANCE + _CONDITIONAL_VARIANCE_SLOPE v
#   E[integral of v | v]    = _INTEGRATED_VARIANCE + _INTEGRATED_VARIANCE_SLOPE v
(
    _VARIANCE,
    _SIGMA,
    _RHO,
    _SQRT_ONE_MINUS_RHO2,
    _MEAN_REVERSION_FACTOR,
    _MEAN_REVERSION_LEVEL,
    _CONDITIONAL_VARIANCE,
    _CONDITIONAL_VARIANCE_SLOPE,
    _INTEGRATED_VARIANCE_SLOPE,
    _INTEGRATED_VARIANCE,
    _LEVERAGE,
    _GROUP_STRIDE,
) = range(0, 12 * SIMD_WIDTH, SIMD_WIDTH)


@inline_kernel
def build_lane_data(
    variance_parameters: FloatArray,
    first_group: int,
    group_count: int,
    dt: float,
    uses_exact_decay: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters)
) -> RealArray:
    """Return each group's initial variance and its coefficients for a step of `dt`, in float32.

    The mean reversion factor is 1 - exp(-kappa dt) if `uses_exact_decay`, and otherwise kappa dt.
    """
    lane_data: RealArray = allocate_aligned((group_count * _GROUP_STRIDE,), np.float32)
    for group in range(group_count):
        group_parameters = variance_parameters[(first_group + group) % len(variance_parameters)]
        for lane in range(SIMD_WIDTH):
            v0, kappa, theta, sigma, rho = group_parameters[:, lane]
            reversion = -math.expm1(-kappa * dt) if uses_exact_decay else kappa * dt
            offset = group * _GROUP_STRIDE + lane
            lane_data[offset + _VARIANCE] = v0
            lane_data[offset + _SIGMA] = sigma
            lane_data[offset + _RHO] = rho
            lane_data[offset + _SQRT_ONE_MINUS_RHO2] = math.sqrt(1 - rho * rho)
            lane_data[offset + _MEAN_REVERSION_FACTOR] = reversion
            lane_data[offset + _MEAN_REVERSION_LEVEL] = theta * reversion
            lane_data[offset + _CONDITIONAL_VARIANCE] = theta * reversion * reversion / (2 * kappa)
            lane_data[offset + _CONDITIONAL_VARIANCE_SLOPE] = (1 - reversion) * reversion / kappa
            lane_data[offset + _INTEGRATED_VARIANCE_SLOPE] = reversion / kappa
            lane_data[offset + _INTEGRATED_VARIANCE] = theta * (dt - reversion / kappa)
            lane_data[offset + _LEVERAGE] = rho * (1 + kappa * dt / 2)
    return lane_data


@kernel
def simulate_euler_ratios(
    variance_parameters: FloatArray,
    dt: float,
    key: RandomKey,
    first_group: int,
    ratios: FloatArray,
    states: FloatArray,
) -> None:
    """Fill `ratios` by Euler steps with full truncation: a ratio is 1 + sqrt(max(v, 0) dt) e."""
    group_count, close_count, _ = ratios.shape
    lane_data = build_lane_data(
        variance_parameters, first_group, group_count, dt, uses_exact_decay=False
    )
    streams = create_streams(key, _NORMAL_STREAM_ID, first_group, group_count)
    normals = allocate_aligned((group_count, 2, SIMD_WIDTH), np.float32)
    _write_volatilities(lane_data, 0, states)
    for bar in range(1, close_count):
        fill_normals(streams, normals)
        for group in range(group_count):  # innermost, so that the groups' latencies overlap
            price_shock = load(normals, 2 * group * SIMD_WIDTH)
            independent_shock = load(normals, (2 * group + 1) * SIMD_WIDTH)
            simple_return = take_euler_step(lane_data, group, price_shock, independent_shock, dt)
            ratio = 1 + to_float64(simple_return)
            store(ratios, (group * close_count + bar) * SIMD_WIDTH, ratio)
        _write_volatilities(lane_data, bar, states)


@kernel
def simulate_qe_ratios(
    variance_parameters: FloatArray,
    dt: float,
    substep_count: int,
    key: RandomKey,
    first_group: int,
    ratios: FloatArray,
    states: FloatArray,
) -> None:
    """Fill `ratios` by Andersen's (2008) quadratic-exponential steps, `substep_count` per bar."""
    group_count, close_count, _ = ratios.shape
    substep_dt = dt / substep_count
    lane_data = build_lane_data(
        variance_parameters, first_group, group_count, substep_dt, uses_exact_decay=True
    )
    normal_streams = create_streams(key, _NORMAL_STREAM_ID, first_group, group_count)
    uniform_streams = create_streams(key, _UNIFORM_STREAM_ID, first_group, group_count)
    normals = allocate_aligned((group_count, 2, SIMD_WIDTH), np.float32)
    log_ratios = np.zeros((group_count, SIMD_WIDTH), np.float32)
    _write_volatilities(lane_data, 0, states)
    for bar in range(1, close_count):
        for _ in range(substep_count):
            fill_normals(normal_streams, normals)
            for group in range(group_count):
                variance_shock = load(normals, 2 * group * SIMD_WIDTH)
                independent_shock = load(normals, (2 * group + 1) * SIMD_WIDTH)
                log_return = take_qe_step(
                    lane_data, group, variance_shock, independent_shock, uniform_streams, substep_dt
                )
                offset = group * SIMD_WIDTH
                store(log_ratios, offset, load(log_ratios, offset) + log_return)
        for group in range(group_count):
            log_ratio = load(log_ratios, group * SIMD_WIDTH)
            ratio = exp2(LOG2_E * to_float64(log_ratio))
            store(ratios, (group * close_count + bar) * SIMD_WIDTH, ratio)
            store(log_ratios, group * SIMD_WIDTH, 0 * log_ratio)
        _write_volatilities(lane_data, bar, states)


@no_alloc_kernel
def _write_volatilities(lane_data: RealArray, bar: int, states: FloatArray) -> None:
    """Write each group's current volatility to `states[group, bar]`."""
    for group in range(len(states)):
        variance = to_float64(maximum(load(lane_data, group * _GROUP_STRIDE + _VARIANCE), 0))
        store(states, (group * states.shape[1] + bar) * SIMD_WIDTH, sqrt(variance))


@no_alloc_kernel
def reflect_shocks(
    lane_data: RealArray, group: int, price_shock: SimdVector, independent_shock: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Return the variance shock, and the part of `price_shock` that is independent of it."""
    rho = load(lane_data, group * _GROUP_STRIDE + _RHO)
    complement = load(lane_data, group * _GROUP_STRIDE + _SQRT_ONE_MINUS_RHO2)
    variance_shock = rho * price_shock + complement * independent_shock
    return variance_shock, complement * price_shock - rho * independent_shock


@no_alloc_kernel
def take_euler_step(
    lane_data: RealArray,
    group: int,
    price_shock: SimdVector,
    independent_shock: SimdVector,
    dt: float,
) -> SimdVector:
    """Advance the variance of `group` in `lane_data` by `dt` years; return the simple return."""
    offset = group * _GROUP_STRIDE
    variance = load(lane_data, offset + _VARIANCE)
    truncated_variance = maximum(variance, 0)
    return_sd = sqrt(truncated_variance * dt)
    variance_shock, _ = reflect_shocks(lane_data, group, price_shock, independent_shock)
    variance_drift = (
        load(lane_data, offset + _MEAN_REVERSION_LEVEL)
        - load(lane_data, offset + _MEAN_REVERSION_FACTOR) * truncated_variance
    )
    change = variance_drift + load(lane_data, offset + _SIGMA) * return_sd * variance_shock
    store(lane_data, offset + _VARIANCE, variance + change)
    simple_return: SimdVector = return_sd * price_shock
    return simple_return


@no_alloc_kernel
def take_qe_step(
    lane_data: RealArray,
    group: int,
    variance_shock: SimdVector,
    independent_shock: SimdVector,
    uniform_streams: RandomStreams | None,
    dt: float,
) -> SimdVector:
    """Advance the variance of `group` in `lane_data` by `dt` years, and return the log return.

    It computes the innovation (v' - E[v']) / sigma with no subtraction, so sigma may be tiny or
    zero. The exponential branch needs a uniform number. Drawing it from `uniform_streams` is
    fastest; if that is None, it is derived from `variance_shock`.
    """
    offset = group * _GROUP_STRIDE
    variance = load(lane_data, offset + _VARIANCE)
    sigma = load(lane_data, offset + _SIGMA)
    mean = variance + (
        load(lane_data, offset + _MEAN_REVERSION_LEVEL)
        - load(lane_data, offset + _MEAN_REVERSION_FACTOR) * variance
    )
    innovation_variance = (
        load(lane_data, offset + _CONDITIONAL_VARIANCE)
        + load(lane_data, offset + _CONDITIONAL_VARIANCE_SLOPE) * variance
    )
    psi_over_sigma2 = innovation_variance / maximum(mean * mean, 1e-36)
    psi = sigma * sigma * psi_over_sigma2

    # v' = mean (sqrt(constant_weight) + sigma sqrt(shock_weight) variance_shock)²,
    # where constant_weight + sigma² shock_weight = 1.
    constant_weight = sqrt(maximum(1 - 0.5 * psi, 0))
    shock_weight = psi_over_sigma2 / (2 + 2 * constant_weight)
    innovation = mean * (
        2 * sqrt(constant_weight * shock_weight) * variance_shock
        + sigma * shock_weight * (variance_shock * variance_shock - 1)
    )
    if any_greater(psi, _CRITICAL_PSI):
        # v' is exponential with probability 2 / (1 + psi), and otherwise zero.
        probability = 2 / (1 + psi)
        if uniform_streams is None:
            uniform = to_uniform(0 - variance_shock)
        else:
            uniform = draw_uniform(uniform_streams, group)
        ratio_to_mean = maximum(LN_2 * log2(probability / uniform), 0) / probability
        innovation = where_less(psi, _CRITICAL_PSI, innovation, mean * (ratio_to_mean - 1) / sigma)
    store(lane_data, offset + _VARIANCE, maximum(mean + sigma * innovation, 0))

    expected_integral = (
        load(lane_data, offset + _INTEGRATED_VARIANCE)
        + load(lane_data, offset + _INTEGRATED_VARIANCE_SLOPE) * variance
    )
    integral = maximum(expected_integral + 0.5 * dt * sigma * innovation, 0)
    independent_return = (
        load(lane_data, offset + _SQRT_ONE_MINUS_RHO2) * sqrt(integral) * independent_shock
    )
    log_return: SimdVector = (
        load(lane_data, offset + _LEVERAGE) * innovation + independent_return - 0.5 * integral
    )
    return log_return
