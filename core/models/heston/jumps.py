"""Drift and jumps for simulated price ratios, and their compounding into prices."""

import math

import numpy as np

from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.random import (
    RandomKey,
    RandomStreams,
    create_streams,
    draw_exponential,
    draw_uniform,
    fill_normals,
)
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    allocate_aligned,
    any_greater,
    full_like,
    load,
    maximum,
    sqrt,
    store,
    to_float64,
    where_less,
)
from volvane.core.numerics.simd_math import LOG2_E, exp2, log2
from volvane.core.simulation.path_batch import PathBatch, advance_price
from volvane.core.simulation.shocks import to_uniform

_JUMP_STREAM_ID = 2  # `schemes` uses 0 and 1
# The offset of each vector within one group's price parameters.
_MU, _JUMP_INTENSITY, _JUMP_MEAN, _JUMP_SD = range(0, 4 * SIMD_WIDTH, SIMD_WIDTH)
# The rows of the scratch array.
_EXPECTED_COUNT_ROW, _BAR_ROW, _FACTOR_ROW = range(3)
MIN_RATIO = 1e-6  # an Euler step can give a negative price ratio
_MIN_TAIL_PROBABILITY = 1e-9  # well above the rounding error of a sum of probabilities


@kernel
def add_drift_and_jumps(
    price_parameters: FloatArray,
    dt: float,
    initial_price: float,
    key: RandomKey,
    first_group: int,
    diffusion_ratios: FloatArray,
    jump_factors: FloatArray,
    path_batch: PathBatch,
    is_euler: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters)
) -> None:
    """Apply drift and jumps to `diffusion_ratios`, and compound the result, in one pass.

    Args:
        price_parameters: (set_count, 4, SIMD_WIDTH) mu, jump_intensity, jump_mean and jump_sd for
            each lane. Group g uses the set g modulo set_count.
        dt: The bar length in years.
        initial_price: The first price of every path.
        key: The random key.
        first_group: The index of the first group of paths.
        diffusion_ratios: (group_count, close_count, SIMD_WIDTH) Price ratios at zero drift. It may
            be `path_batch.ratios`.
        jump_factors: (close_count, SIMD_WIDTH) A buffer for the jumps of one group.
        path_batch: Receives the price ratios and the prices.
        is_euler: Whether the drift is additive and a bar has at most one jump.
    """
    group_count, close_count, _ = diffusion_ratios.shape
    streams = create_streams(key, _JUMP_STREAM_ID, first_group, group_count)
    scratch = allocate_aligned((3, SIMD_WIDTH))
    normals = allocate_aligned((1, 2, SIMD_WIDTH), np.float32)
    ones = full_like(jump_factors, 1)
    for offset in range(0, close_count * SIMD_WIDTH, SIMD_WIDTH):
        store(jump_factors, offset, ones)
    for group in range(group_count):
        group_parameters = price_parameters[(first_group + group) % len(price_parameters)]
        group_offset = group * close_count * SIMD_WIDTH
        for lane in range(SIMD_WIDTH):
            rate = group_parameters[_JUMP_INTENSITY // SIMD_WIDTH, lane] * dt
            poisson_rate = -math.log1p(-rate) if is_euler else rate
            scratch[_EXPECTED_COUNT_ROW, lane] = (close_count - 1) * poisson_rate
        group_streams = streams[group : group + 1]
        has_jumps = _draw_jumps(
            group_parameters, group_streams, scratch, normals, jump_factors, is_euler=is_euler
        )

        drift = load_drift(group_parameters) * dt
        price = ones * initial_price
        if is_euler:
            scale = ones
            shift = drift
        else:
            scale = exp2(LOG2_E * drift)
            shift = 0 * ones
        store(path_batch.ratios, group_offset, ones)
        store(path_batch.prices, group_offset, price)
        for offset in range(SIMD_WIDTH, close_count * SIMD_WIDTH, SIMD_WIDTH):
            diffusion_ratio = load(diffusion_ratios, group_offset + offset)
            ratio = maximum(diffusion_ratio * scale + shift, MIN_RATIO)
            if has_jumps:
                ratio *= load(jump_factors, offset)
                store(jump_factors, offset, ones)
            price = advance_price(price, ratio)
            store(path_batch.ratios, group_offset + offset, ratio)
            store(path_batch.prices, group_offset + offset, price)


@no_alloc_kernel
def _draw_jumps(
    group_parameters: FloatArray,
    streams: RandomStreams,
    scratch: FloatArray,
    normals: RealArray,
    jump_factors: FloatArray,
    is_euler: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters)
) -> bool:
    """Multiply `jump_factors` (close_count, SIMD_WIDTH) by the jumps of one group of paths.

    Jumps are drawn one at a time, not bar by bar. Each gets a random bar and the next arrival time
    of a unit-rate Poisson process, and is accepted if that time is below the expected jump count
    in `scratch`. A higher intensity thus keeps all the jumps of a lower one, which keeps ASPI maps
    smooth. Rejected jumps go to row 0, which is never read. If `is_euler` is true, a bar keeps
    only its last jump.

    Returns:
        Whether any path has a jump.
    """
    step_count = len(jump_factors) - 1
    expected_count = load(scratch, _EXPECTED_COUNT_ROW * SIMD_WIDTH)
    remaining = expected_count - to_float64(draw_exponential(streams, 0))
    has_jumps: bool = any_greater(remaining, 0)
    while any_greater(remaining, 0):
        # One float32 uniform has too few values to cover a very long path evenly.
        coarse_uniform = to_float64(draw_uniform(streams, 0))
        fine_uniform = to_float64(draw_uniform(streams, 0))
        jump_time = (coarse_uniform + fine_uniform / 4096) * step_count
        jump_time = where_less(jump_time, step_count, jump_time, jump_time - step_count)
        store(scratch, _BAR_ROW * SIMD_WIDTH, where_less(0, remaining, 1 + jump_time, 0))
        fill_normals(streams, normals)
        shock = to_float64(load(normals, 0))
        jump_size = load(group_parameters, _JUMP_MEAN) + load(group_parameters, _JUMP_SD) * shock
        factor = where_less(0, remaining, exp2(LOG2_E * jump_size), 1)
        store(scratch, _FACTOR_ROW * SIMD_WIDTH, factor)
        for lane in range(SIMD_WIDTH):
            bar = np.uint32(min(scratch[_BAR_ROW, lane], step_count))
            previous_factor = 1.0 if is_euler else jump_factors[bar, lane]
            jump_factors[bar, lane] = scratch[_FACTOR_ROW, lane] * previous_factor
        remaining -= to_float64(draw_exponential(streams, 0))
    return has_jumps


@no_alloc_kernel
def load_drift(group_parameters: FloatArray) -> SimdVector:
    """Return mu from the price parameters of one group."""
    mu: SimdVector = load(group_parameters, _MU)
    return mu


@no_alloc_kernel
def compute_log_jump(
    group_parameters: FloatArray,
    dt: float,
    count_shock: SimdVector,
    size_shock: SimdVector,
    is_euler: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters)
) -> SimdVector:
    """Return the sum of one bar's jumps in the log price, from two standard normal shocks.

    The number of jumps inverts its distribution function at `count_shock`. That is Bernoulli's if
    `is_euler`, and otherwise Poisson's.
    """
    rate = load(group_parameters, _JUMP_INTENSITY) * dt
    uniform = maximum(to_float64(to_uniform(count_shock)), _MIN_TAIL_PROBABILITY)
    log_jump: SimdVector = full_like(group_parameters, 0)
    if not any_greater(rate - uniform, 0):  # the probability of any jump is at most the rate
        return log_jump
    jump_count = where_less(uniform, rate, 1, 0)
    if not is_euler:
        jump_count = full_like(rate, 0)
        log2_probability = -LOG2_E * rate
        tail_probability = 1 - exp2(maximum(log2_probability, -1000))
        term = 0
        while any_greater(tail_probability - uniform, 0) and any_greater(2 * rate + 50, term):
            jump_count += where_less(uniform, tail_probability, 1, 0)
            term += 1
            log2_probability += log2(rate / term)
            tail_probability -= exp2(maximum(log2_probability, -1000))
    size_sd = load(group_parameters, _JUMP_SD) * sqrt(jump_count)
    log_jump += load(group_parameters, _JUMP_MEAN) * jump_count + size_sd * to_float64(size_shock)
    return log_jump
