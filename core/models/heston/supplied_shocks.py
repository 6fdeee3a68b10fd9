"""Heston and Bates paths from shocks that the caller supplies, with the steps of `schemes`.

With m substeps, the shocks of a bar are:

    0                the price's Brownian increment over the whole bar
    1, 3, ... 2m-1   the part of each substep's variance shock that is independent of the price's
    2, 4, ... 2m-2   the Brownian bridge that divides shock 0 among the substeps
    2m, 2m+1         the number of jumps, and the sum of their sizes
"""

import math

from volvane.core.models.heston.jumps import MIN_RATIO, compute_log_jump, load_drift
from volvane.core.models.heston.schemes import (
    build_lane_data,
    reflect_shocks,
    take_euler_step,
    take_qe_step,
)
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import SIMD_WIDTH, SimdVector, full_like, maximum, store, to_float64
from volvane.core.numerics.simd_math import LOG2_E, exp2
from volvane.core.simulation.log_return_generator import gather_group_coefficients
from volvane.core.simulation.shocks import Shocks, load_shock


@kernel
def simulate_ratios_from_shocks(
    variance_parameters: FloatArray,
    price_parameters: FloatArray,
    dt: float,
    substep_count: int,
    first_group: int,
    shocks: Shocks,
    ratios: FloatArray,
    is_euler: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters)
    has_jumps: bool,  # noqa: FBT001
) -> None:
    """Fill `ratios` (group_count, close_count, SIMD_WIDTH) with price ratios.

    Args:
        variance_parameters: As in `schemes`.
        price_parameters: As in `add_drift_and_jumps`.
        dt: The bar length in years.
        substep_count: The number of discretisation steps per bar; one if `is_euler`.
        first_group: The index of the first group, which selects the parameter sets.
        shocks: The supplied shocks.
        ratios: The output.
        is_euler: Whether the scheme is Euler's, or else QE.
        has_jumps: Whether `shocks` includes those of the jumps.
    """
    group_count, close_count, _ = ratios.shape
    lane_data = build_lane_data(
        variance_parameters, first_group, group_count, dt / substep_count, not is_euler
    )
    parameters = gather_group_coefficients(price_parameters, first_group, group_count).reshape(
        group_count, -1
    )
    ratios[:, 0] = 1
    for bar in range(1, close_count):
        for group in range(group_count):
            drift = load_drift(parameters[group]) * dt
            log_ratio = full_like(ratios, 0)
            ratio = full_like(ratios, 1)
            if is_euler:
                price_shock = load_shock(shocks, group, bar, 0)
                independent_shock = load_shock(shocks, group, bar, 1)
                simple_return = take_euler_step(
                    lane_data, group, price_shock, independent_shock, dt
                )
                ratio = maximum(1 + to_float64(simple_return) + drift, MIN_RATIO)
            else:
                log_return = _take_qe_substeps(lane_data, shocks, group, bar, substep_count, dt)
                log_ratio = drift + to_float64(log_return)
            if has_jumps:
                count_shock = load_shock(shocks, group, bar, 2 * substep_count)
                size_shock = load_shock(shocks, group, bar, 2 * substep_count + 1)
                log_ratio += compute_log_jump(
                    parameters[group], dt, count_shock, size_shock, is_euler
                )
            offset = (group * close_count + bar) * SIMD_WIDTH
            store(ratios, offset, ratio * exp2(LOG2_E * log_ratio))


@no_alloc_kernel
def _take_qe_substeps(
    lane_data: RealArray, shocks: Shocks, group: int, bar: int, substep_count: int, dt: float
) -> SimdVector:
    """Advance the variance of `group` over `bar`, of `dt` years, and return the log return."""
    remaining_shock = math.sqrt(substep_count) * load_shock(shocks, group, bar, 0)
    log_return: SimdVector = full_like(lane_data, 0)
    for substep in range(substep_count):
        remaining_count = substep_count - substep
        price_shock = remaining_shock
        if remaining_count > 1:
            bridge_shock = load_shock(shocks, group, bar, 2 * substep + 2)
            bridge_sd = math.sqrt(1 - 1 / remaining_count)
            price_shock = remaining_shock / remaining_count + bridge_sd * bridge_shock
        remaining_shock -= price_shock
        variance_shock, independent_shock = reflect_shocks(
            lane_data, group, price_shock, load_shock(shocks, group, bar, 2 * substep + 1)
        )
        log_return += take_qe_step(
            lane_data, group, variance_shock, independent_shock, None, dt / substep_count
        )
    return log_return
