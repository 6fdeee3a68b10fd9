"""The joint distribution of a bar's closing volatility and its return, tabulated on the lattice.

Given the opening and closing variance, its integral I and j jumps, the log return is normal:

    mean      mu dt - I/2 + (rho/sigma) (v' - v - kappa theta dt + kappa I) + j jump_mean
    variance  W = (1 - rho²) I + j jump_sd² + the variance of price rounding

W is taken as inverse Gaussian with its exact mean and variance. The return is then normal
inverse Gaussian, in closed form, and stays accurate near v = 0, where I varies widely.

A transition block holds that density for one group of `GROUP_SIZE` opening nodes, each moving by
the same number of nodes, with the same number of jumps. Blocks are evaluated in pairs, which fill
one SIMD vector.
"""

import math
from typing import NamedTuple

from volvane.core.models.heston.dynamics import Dynamics
from volvane.core.models.heston.lattice import GROUP_SIZE
from volvane.core.numerics.arrays import BoolArray, FloatArray, IntArray, RealArray
from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    absolute,
    duplicate_half,
    full_like,
    load,
    load_half,
    minimum,
    reduce_max,
    split_halves,
    sqrt,
    store,
)
from volvane.core.numerics.simd_math import LOG2_E, approximate_exp2, log2

# The offset of each coefficient vector within a pair of blocks, then the size of a pair.
(
    _LOG2_AMPLITUDE,
    _SCALED_MEAN,
    _INVERSE_SCALE,
    _SKEW,
    _SKEW_NORM,
    _DECAY_RATE,
    _BESSEL_CORRECTION,
    PAIR_SIZE,
) = range(0, 8 * SIMD_WIDTH, SIMD_WIDTH)
LOG2_ZERO = -1e6  # a finite substitute for log2(0)
# At this shape the return is normal, with an excess kurtosis of 3e-8. A larger one would only
# amplify float32's rounding error.
_MAX_SHAPE = 1e8


class TransitionBlocks(NamedTuple):
    """Transition blocks, ordered by node group and, within a group, by decreasing peak density.

    A group with an odd number of blocks is padded with one block of zero density. Densities are
    per `FilterData.return_scale`.

    Attributes:
        group_offsets: (group_count + 1,) The index of each node group's first block.
        log2_peak: For each block, an upper bound of the log2 density over all lanes and returns.
        closing_node: For each block, the closing node of its first lane. Lanes whose closing node
            is outside the lattice have zero density.
        has_jump: For each block, whether it has at least one jump.
        coefficients: The coefficients of the densities, `PAIR_SIZE` for each pair of blocks.
    """

    group_offsets: IntArray
    log2_peak: FloatArray
    closing_node: IntArray
    has_jump: BoolArray
    coefficients: RealArray


@no_alloc_kernel
def _get_block_offset(block: int) -> int:
    """Return the offset of the first coefficient of the block with index `block`."""
    return (block >> 1) * PAIR_SIZE + (block & 1) * GROUP_SIZE


@no_alloc_kernel
def evaluate_block_pair(
    blocks: TransitionBlocks, first_block: int, log_return: float, log2_weight: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Return weight * P(closing node, jumps | opening node) * p(`log_return` | all three).

    Args:
        blocks: The transition table.
        first_block: The index of the pair's first block, which must be even.
        log_return: The bar's log return.
        log2_weight: (GROUP_SIZE,) log2 of the weight of each opening node.

    Returns:
        `GROUP_SIZE` terms for the block `first_block`, and as many for the next block.
    """
    coefficients = blocks.coefficients
    offset = first_block * (PAIR_SIZE // 2)
    scaled_return = log_return * load(coefficients, offset + _INVERSE_SCALE)
    residual = scaled_return - load(coefficients, offset + _SCALED_MEAN)
    standardized = residual + load(coefficients, offset + _SKEW)
    squared_norm = standardized * standardized + 1
    norm = sqrt(squared_norm)
    # The textbook's skew_norm norm - skew standardized - 1 is a difference of numbers near one.
    # It equals half of this, which needs no division. The float32 error of `log2_decay` is
    # about 2e-6 for daily bars, and grows with skew².
    norm_change = norm - load(coefficients, offset + _SKEW_NORM)
    distance = absolute(residual * residual - norm_change * norm_change)
    log2_decay = load(coefficients, offset + _DECAY_RATE) * distance
    log2_amplitude = duplicate_half(log2_weight) + load(coefficients, offset + _LOG2_AMPLITUDE)
    bessel_factor = sqrt(norm + load(coefficients, offset + _BESSEL_CORRECTION)) / squared_norm
    terms: tuple[SimdVector, SimdVector] = split_halves(
        approximate_exp2(log2_amplitude - log2_decay) * bessel_factor
    )
    return terms


@no_alloc_kernel
def write_block(
    coefficients: RealArray,
    block: int,
    model: Dynamics,
    rho: float,
    jump_count: int,
    rounding_variance: float,
    variance_change: SimdVector,
    integral_mean: SimdVector,
    integral_variance: SimdVector,
    log2_probability: SimdVector,
) -> float:
    """Compute the coefficients of one block, and return log2 of its peak density.

    Args:
        coefficients: The output array.
        block: The index of the block within `coefficients`.
        model: The parameters.
        rho: The lattice's correlation, which replaces `model.rho`.
        jump_count: The number of jumps in the bar.
        rounding_variance: The variance that the rounding of prices adds to the return.
        variance_change: (GROUP_SIZE,) v' - v.
        integral_mean: (GROUP_SIZE,) E[I | v, v'].
        integral_variance: (GROUP_SIZE,) Var[I | v, v'].
        log2_probability: (GROUP_SIZE,) log2 of P(closing node, jumps | opening node) times the
            return scale.
    """
    leverage = rho / model.sigma
    unexplained_fraction = 1 - rho**2
    integral_slope = leverage * model.kappa - 0.5  # d(mean) / dI
    drift = (model.mu - leverage * model.kappa * model.theta) * model.dt + (
        jump_count * model.jump_mean
    )
    expected_w = unexplained_fraction * integral_mean + (
        jump_count * model.jump_sd**2 + rounding_variance
    )
    # In the distribution's usual parameters, shape = delta gamma, inverse_scale = 1 / delta and
    # skew = beta / gamma.
    precision = 1 / expected_w
    skew = integral_slope * sqrt(integral_variance * precision)
    shape = minimum(
        expected_w * expected_w / (unexplained_fraction**2 * integral_variance), _MAX_SHAPE
    )
    inverse_scale = sqrt(precision / shape)
    skew_norm = sqrt(1 + skew * skew)
    log2_amplitude = log2_probability + 0.5 * log2(skew_norm * precision * (0.5 / math.pi))
    # K1(z) = sqrt(pi/2z) exp(-z) sqrt(1 + c/z), with c fitted so that the mass is 1 within 2e-4.
    z = shape * skew_norm
    c = 0.75 - 0.115606 / (1 + 1.190367 * z + 0.632190 * sqrt(z))
    offset = _get_block_offset(block)
    store(coefficients, offset + _LOG2_AMPLITUDE, log2_amplitude)
    mean = drift + leverage * variance_change + integral_slope * integral_mean
    store(coefficients, offset + _SCALED_MEAN, mean * inverse_scale)
    store(coefficients, offset + _INVERSE_SCALE, inverse_scale)
    store(coefficients, offset + _SKEW, skew)
    store(coefficients, offset + _SKEW_NORM, skew_norm)
    store(coefficients, offset + _DECAY_RATE, 0.5 * LOG2_E * shape)
    store(coefficients, offset + _BESSEL_CORRECTION, c / z)
    return float(reduce_max(log2_amplitude))


@no_alloc_kernel
def copy_block(
    source: RealArray,
    source_block: int,
    destination: RealArray,
    destination_block: int,
    is_padding: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters)
) -> None:
    """Copy one block's coefficients from `source` to `destination`.

    If `is_padding` is true, the copy has zero density.
    """
    for field_offset in range(0, PAIR_SIZE, SIMD_WIDTH):
        values = load_half(source, _get_block_offset(source_block) + field_offset)
        if field_offset == _LOG2_AMPLITUDE and is_padding:
            values = full_like(values, LOG2_ZERO)
        store(destination, _get_block_offset(destination_block) + field_offset, values)
