"""The memory layout of many price paths: (group_count, bar_count, SIMD_WIDTH).

A group is `SIMD_WIDTH` paths, one in each lane, so one bar of a group is one contiguous vector.
"""

from typing import NamedTuple, Self

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    allocate_aligned,
    full_like,
    load,
    maximum,
    store,
)

_MIN_PRICE = 1e-300


class PathBatch(NamedTuple):
    """Groups of price paths.

    Attributes:
        prices: Shape (group_count, bar_count, SIMD_WIDTH).
        ratios: Each price divided by the previous one, and one at the first bar. Same shape.
    """

    prices: FloatArray
    ratios: FloatArray

    @classmethod
    def allocate(cls, group_count: int, bar_count: int) -> Self:
        """Return an uninitialised batch of `group_count` groups with `bar_count` prices a path."""
        shape = (group_count, bar_count, SIMD_WIDTH)
        return cls(prices=allocate_aligned(shape), ratios=allocate_aligned(shape))

    @classmethod
    def from_closes(cls, closes: FloatArray) -> Self:
        """Return a batch with one group for each row of `closes`, repeated in every lane."""
        ratios = closes / np.hstack([closes[:, :1], closes[:, :-1]])
        batch = cls.allocate(*closes.shape)
        batch.prices[:] = closes[..., None]
        batch.ratios[:] = ratios[..., None]
        return batch


def count_groups(path_count: int) -> int:
    """Return the number of groups needed for `path_count` paths."""
    return -(-path_count // SIMD_WIDTH)


def to_lanes(rows: FloatArray) -> FloatArray:
    """Arrange `rows` (row_count, column_count) as (group_count, column_count, SIMD_WIDTH).

    The last group is padded by cycling through `rows` from the start.
    """
    lane_count = count_groups(len(rows)) * SIMD_WIDTH
    row_indices = np.arange(lane_count).reshape(-1, SIMD_WIDTH) % len(rows)
    grouped_rows = rows.take(row_indices, axis=0)
    return np.ascontiguousarray(grouped_rows.transpose(0, 2, 1), dtype=np.float64)


def from_lanes(grouped: FloatArray, row_count: int) -> FloatArray:
    """Invert `to_lanes`: reshape `grouped` (group_count, ..., SIMD_WIDTH) to (`row_count`, ...)."""
    rows = grouped.transpose(0, -1, *range(1, grouped.ndim - 1))
    return rows.reshape(-1, *grouped.shape[1:-1])[:row_count]


@no_alloc_kernel
def advance_price(price: SimdVector, ratio: SimdVector) -> SimdVector:
    """Return `price` * `ratio`, clamped so that it stays positive."""
    return maximum(price * ratio, _MIN_PRICE)


@kernel
def compound_prices(path_batch: PathBatch, initial_price: float) -> None:
    """Fill `path_batch.prices` with `initial_price` times the cumulative product of its ratios."""
    group_count, bar_count, _ = path_batch.prices.shape
    group_size = bar_count * SIMD_WIDTH
    for group in range(group_count):
        price = full_like(path_batch.prices, initial_price)
        for offset in range(group * group_size, (group + 1) * group_size, SIMD_WIDTH):
            price = advance_price(price, load(path_batch.ratios, offset))
            store(path_batch.prices, offset, price)
