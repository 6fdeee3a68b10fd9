"""The standard normal shocks that drive a model's steps.

A model's kernel draws no random numbers. For each bar it calls `advance_shocks`, and then passes
the values of `load_shock` to its step function. The shocks come either from each path's own
stream, or from an array that the caller supplies, as correlated assets do.

Shock 0 of a bar is the price shock: the bar's return must increase with it. The other shocks of
the bar are independent of it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from volvane.core.numerics.arrays import RealArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.random import RandomKey, RandomStreams, create_streams, fill_normals
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    absolute,
    allocate_aligned,
    load,
    maximum,
    where_less,
)
from volvane.core.numerics.simd_math import LOG2_E, exp2

_BAR_STREAM_ID = 0  # Heston's own sampler also uses 1 and 2
DRIFT_STREAM_ID = 3
FIRST_CORRELATED_STREAM_ID = 4

_NO_STREAMS = np.empty((0, 4, SIMD_WIDTH), np.uint32)


class Shocks(NamedTuple):
    """The shocks of a batch of paths.

    Attributes:
        values: float32. If supplied, shape (shock_count, step_count, group_count, SIMD_WIDTH).
            Otherwise a buffer for two bars, shape (shock_count, group_count, 2, SIMD_WIDTH), since
            normals are drawn in pairs.
        streams: The streams that refill `values`. It has no groups if the shocks are supplied.
    """

    values: RealArray
    streams: RandomStreams

    @classmethod
    def from_streams(
        cls, key: RandomKey, first_group: int, group_count: int, shock_count: int
    ) -> Self:
        """Draw `shock_count` shocks per bar on demand, from each path's own stream."""
        return cls(
            values=allocate_aligned((shock_count, group_count, 2, SIMD_WIDTH), np.float32),
            streams=_create_bar_streams(key, first_group, group_count),
        )

    @classmethod
    def from_array(cls, values: RealArray) -> Self:
        """Supply `values`, shape (shock_count, step_count, group_count, SIMD_WIDTH)."""
        return cls(values=np.ascontiguousarray(values, np.float32), streams=_NO_STREAMS)


@no_alloc_kernel
def advance_shocks(shocks: Shocks, bar: int) -> None:
    """Make the shocks of `bar` available. Call it once for each bar in order, from bar 1."""
    if len(shocks.streams) and bar % 2:
        for pair_index in range(len(shocks.values)):
            fill_normals(shocks.streams, shocks.values[pair_index])


@no_alloc_kernel
def load_shock(shocks: Shocks, group: int, bar: int, shock_index: int) -> SimdVector:
    """Return the shock `shock_index` of `bar` for the paths of `group`, in float32."""
    shape = shocks.values.shape
    if len(shocks.streams):
        draw_index = ((bar - 1) & 1) * shape[0] + shock_index
        row = ((draw_index >> 1) * shape[1] + group) * 2 + (draw_index & 1)
    else:
        row = (shock_index * shape[1] + bar - 1) * shape[2] + group
    shock: SimdVector = load(shocks.values, row * SIMD_WIDTH)
    return shock


@no_alloc_kernel
def to_uniform(shock: SimdVector) -> SimdVector:
    """Return the normal distribution function of `shock`, with an absolute error below 1e-6.

    It is formula 26.2.17 of Abramowitz and Stegun. The result is positive.
    """
    t = 1 / (1 + 0.2316419 * absolute(shock))
    polynomial = t * (
        0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
    )
    density = exp2(maximum(-0.5 * LOG2_E * shock * shock, -100)) * (1 / math.sqrt(2 * math.pi))
    tail_probability = density * polynomial
    probability: SimdVector = where_less(shock, 0, tail_probability, 1 - tail_probability)
    return probability


@kernel
def draw_path_normals(
    key: RandomKey, stream_id: int, first_group: int, group_count: int
) -> RealArray:
    """Return one standard normal draw for each path, float32, shape (group_count, SIMD_WIDTH)."""
    normals = np.empty((group_count, 2, SIMD_WIDTH), np.float32)
    fill_normals(create_streams(key, stream_id, first_group, group_count), normals)
    return normals[:, 0].copy()


@kernel
def _create_bar_streams(key: RandomKey, first_group: int, group_count: int) -> RandomStreams:
    return create_streams(key, _BAR_STREAM_ID, first_group, group_count)
