"""The moments and quantiles of simulated returns, in memory that does not grow with the paths.

With x = log2(price) - centre, the histogram's bins are uniform in
sign(x) log2(1 + |x| / resolution). Each is thus about 1% wide at any scale, so a rare jump is
resolved as well as the diffusion, and interpolation adds far less error than Monte Carlo does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from volvane.core.numerics.arrays import FloatArray, IntArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.map_reduce import PartialResult, compute_chunks, split_range
from volvane.core.numerics.random import derive_key
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    absolute,
    full_like,
    load,
    minimum,
    reduce_sum,
    store,
    where_less,
)
from volvane.core.numerics.simd_math import LN_2, log2
from volvane.core.simulation.path_batch import PathBatch, count_groups
from volvane.core.simulation.simulator import PathGenerator, SimulationWorkspace

_PATH_STEPS_PER_BATCH = 2**16  # so that a batch fits in the CPU cache
_MAX_GROUPS_PER_BATCH = 128
_MAX_CHUNK_COUNT = 64
_RESOLUTION = 2.0**-20
_BINS_PER_OCTAVE = 64
_BINS_PER_SIGN = 29 * _BINS_PER_OCTAVE  # up to |x| = 512
_EDGE_POSITIONS = np.arange(-_BINS_PER_SIGN, _BINS_PER_SIGN + 1.0)
# Sums over paths at a step with log return r: r, r² and r⁴, then Σr, Σr² and (Σr²)², where Σ runs
# over the steps so far.
_SUM_COUNT = 6


@dataclass(frozen=True, kw_only=True)
class PathSummary:
    """The distribution of simulated returns at selected steps.

    Attributes:
        steps: Increasing step counts, shape (step_count,).
        path_count: The number of paths.
        moments: The means over paths of the `_SUM_COUNT` sums, shape (step_count, _SUM_COUNT).
        centres: The log2 price at the middle of each histogram, shape (step_count,).
        edge_ranks: The number of paths below each bin edge, shape (step_count, edge_count).
    """

    steps: IntArray
    path_count: int
    moments: FloatArray
    centres: FloatArray
    edge_ranks: FloatArray

    def compute_quantiles(self, steps: IntArray, probabilities: FloatArray) -> FloatArray:
        """Return quantiles of the cumulative simple return, shape (*probabilities.shape, steps)."""
        rows = self.steps.searchsorted(steps)
        ranks = 0.5 + probabilities * (self.path_count - 1)  # NumPy's method "linear"
        positions = np.stack(
            [np.interp(ranks, self.edge_ranks[row], _EDGE_POSITIONS) for row in rows], axis=-1
        )
        deviations = _RESOLUTION * np.expm1(np.abs(positions) * (LN_2 / _BINS_PER_OCTAVE))
        return np.asarray(np.expm1(LN_2 * (self.centres[rows] + np.sign(positions) * deviations)))

    def compute_volatilities(
        self, steps: IntArray, dt: float, *, is_forward: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Return the annual volatility until each of `steps`, and its Monte Carlo standard error.

        If `is_forward`, they are those of the step's own bar. `dt` is a bar's length in years.
        """
        moments = self.moments[self.steps.searchsorted(steps)].T
        mean, second_moment, fourth_moment = moments[:3] if is_forward else moments[3:]
        bar_count = 1 if is_forward else steps
        years = bar_count * dt
        volatility = np.sqrt(np.maximum(second_moment - mean**2 / bar_count, 1e-300) / years)
        variance_of_squares = np.maximum(fourth_moment - second_moment**2, 0)
        variance_standard_error = np.sqrt(variance_of_squares / self.path_count) / years
        return volatility, variance_standard_error / (2 * np.maximum(volatility, 1e-9))


def summarize_paths(
    generator: PathGenerator, path_count: int, steps: IntArray, seed: int, context: ExecutionContext
) -> PathSummary:
    """Simulate `path_count` paths, and summarise them at `steps`, which end at the last step."""
    step_count = int(steps[-1])
    group_count = count_groups(path_count)
    groups_per_batch = _PATH_STEPS_PER_BATCH // (SIMD_WIDTH * step_count)
    groups_per_batch = max(1, min(groups_per_batch, group_count, _MAX_GROUPS_PER_BATCH))
    first_groups = range(0, group_count, groups_per_batch)
    chunk_count = min(len(first_groups), _MAX_CHUNK_COUNT)
    create_workspace = partial(
        SimulationWorkspace,
        key=derive_key(seed),
        step_count=step_count,
        initial_price=1.0,
    )
    pilot_batch = create_workspace(group_count=1).generate_batch(generator, 0)
    centres = np.log2(np.sort(pilot_batch.prices[0, steps])[:, SIMD_WIDTH // 2])

    def summarize_chunks(chunks: range, on_chunk_done: Callable[[], None]) -> PartialResult:
        workspace = create_workspace(group_count=groups_per_batch)
        counts = np.zeros((len(steps), 2 * _BINS_PER_SIGN), np.int32)
        sums = np.zeros((len(chunks), len(steps), _SUM_COUNT))
        for chunk, chunk_sums in zip(chunks, sums, strict=True):
            for first_group in split_range(first_groups, chunk, chunk_count):
                context.raise_if_stopped()
                path_batch = workspace.generate_batch(generator, first_group)
                batch_size = min(
                    path_count - first_group * SIMD_WIDTH, groups_per_batch * SIMD_WIDTH
                )
                chunk_sums += _sum_return_moments(path_batch, batch_size, steps)
                _accumulate_counts(path_batch.prices, batch_size, steps, centres, counts)
            on_chunk_done()
        return PartialResult(counts={"histograms": counts}, rows={"sums": sums})

    merged_result = compute_chunks(summarize_chunks, range(chunk_count), context)
    return PathSummary(
        steps=steps,
        path_count=path_count,
        moments=merged_result.rows["sums"].sum(axis=0) / path_count,
        centres=centres,
        edge_ranks=np.cumulative_sum(
            merged_result.counts["histograms"], axis=1, dtype=float, include_initial=True
        ),
    )


@kernel
def _accumulate_counts(
    prices: FloatArray,
    path_count: int,
    steps: IntArray,
    centres: FloatArray,
    counts: NDArray[np.int32],
) -> None:
    """Add the first `path_count` paths of a batch's `prices` to `counts`, at each of `steps`."""
    group_count, bar_count, _ = prices.shape
    positions = np.empty(group_count * SIMD_WIDTH)
    for row, step in enumerate(steps):
        for group in range(group_count):
            deviation = log2(load(prices, (group * bar_count + step) * SIMD_WIDTH)) - centres[row]
            distance = _BINS_PER_OCTAVE * log2(1 + absolute(deviation) * (1 / _RESOLUTION))
            distance = minimum(distance, _BINS_PER_SIGN - 0.5)
            position = where_less(
                deviation, 0, _BINS_PER_SIGN - distance, _BINS_PER_SIGN + distance
            )
            store(positions, group * SIMD_WIDTH, position)
        for path in range(path_count):
            counts[row, min(max(int(positions[path]), 0), 2 * _BINS_PER_SIGN - 1)] += 1


@kernel
def _sum_return_moments(path_batch: PathBatch, path_count: int, steps: IntArray) -> FloatArray:
    """Sum powers of the log returns over paths, at selected steps.

    Args:
        path_batch: The simulated paths.
        path_count: Number of paths to include. Later lanes are padding.
        steps: Increasing bar indices, from at least 1 to the last bar.

    Returns:
        (len(steps), _SUM_COUNT) sums.
    """
    group_count, bar_count, _ = path_batch.ratios.shape
    lane_sums = np.zeros((len(steps), _SUM_COUNT, SIMD_WIDTH))
    lane_indices = np.arange(SIMD_WIDTH) * 1.0
    for group in range(group_count):
        masked_ln_2 = where_less(load(lane_indices, 0), path_count - group * SIMD_WIDTH, LN_2, 0)
        return_sum = square_sum = full_like(lane_sums, 0)
        step_index = 0
        for bar in range(1, bar_count):
            ratio = load(path_batch.ratios, (group * bar_count + bar) * SIMD_WIDTH)
            log_return = masked_ln_2 * log2(ratio)
            square = log_return * log_return
            return_sum = return_sum + log_return
            square_sum = square_sum + square
            if bar == steps[step_index]:
                terms = (
                    log_return,
                    square,
                    square * square,
                    return_sum,
                    square_sum,
                    square_sum * square_sum,
                )
                for column, term in enumerate(terms):
                    offset = (step_index * _SUM_COUNT + column) * SIMD_WIDTH
                    store(lane_sums, offset, load(lane_sums, offset) + term)
                step_index += 1
    sums = np.empty((len(steps), _SUM_COUNT))
    for row, column in np.ndindex(sums.shape):
        sums[row, column] = reduce_sum(load(lane_sums, (row * _SUM_COUNT + column) * SIMD_WIDTH))
    return sums
