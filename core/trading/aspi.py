"""ASPI: the fraction of simulated paths on which a strategy's final wealth beats a benchmark's.

All cells of a map use the same random numbers. The assets of one portfolio occupy the same lane of
consecutive groups. They are independent unless the generator is a `CorrelatedGenerator`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext, StopFlag
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.map_reduce import ChunkFunction, PartialResult, split_range
from volvane.core.numerics.random import derive_key
from volvane.core.numerics.simd import SIMD_WIDTH, absolute, load, reduce_sum, where_less
from volvane.core.numerics.simd_math import LN_2, log2
from volvane.core.simulation.path_batch import count_groups
from volvane.core.simulation.simulator import SimulationWorkspace, TimeGrid
from volvane.core.trading.cell_trading import Cell, CellTrader, PreparedCell
from volvane.core.trading.ledger_types import ACTIVE, PORTFOLIOS, LedgerArrays
from volvane.core.trading.leveraged_fills import RUINED_WEALTH
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.universe import Universe

# More cells in a chunk share more of their paths, but a map should have chunks for several cores.
_CELLS_PER_CHUNK_RANGE = (64, 256)
_MIN_CHUNK_COUNT = 8
_MAX_GROUPS_PER_BATCH = 64
# Smaller batches make threads contend for the GIL, and larger ones are bound by memory.
_PATH_STEPS_PER_BATCH = 2**18
# A smaller wealth ratio is a tie within rounding error, as when a strategy never trades.
_MIN_WINNING_RATIO = 1 + 1e-9

# Columns of a cell's sums over paths. Each of the first three has one column per portfolio.
_LOG_WEALTH = 0
_SQUARED_LOG_WEALTH = len(PORTFOLIOS)
_WIN_COUNT = 2 * len(PORTFOLIOS)  # paths on which the active portfolio beats this one
_EXPOSURE = 3 * len(PORTFOLIOS)
_YEARS = _EXPOSURE + 1
_COLUMN_COUNT = _YEARS + 1


class CellResults(NamedTuple):
    """Monte Carlo estimates for every cell of a map.

    Attributes:
        aspi: (cells, PORTFOLIOS) fraction of paths on which the active portfolio beats each one.
        aspi_standard_error: (cells, PORTFOLIOS).
        growth: (cells, PORTFOLIOS) mean log growth of wealth per year.
        growth_standard_error: (cells, PORTFOLIOS).
        mean_exposure: (cells,) mean invested fraction of the active portfolio's wealth.
    """

    aspi: FloatArray
    aspi_standard_error: FloatArray
    growth: FloatArray
    growth_standard_error: FloatArray
    mean_exposure: FloatArray


@dataclass(frozen=True)
class AspiMap:
    """The computation of ASPI for many cells, in independent chunks.

    A chunk is one batch of paths for one range of cells. Consecutive cells reuse the paths if they
    have the same `path_generator` object, or at times if only their drifts differ (`cell_trading`).

    Attributes:
        get_cell: Returns the cell at an index below `cell_count`.
        cell_count: Number of cells.
        time_grid: The steps to simulate, including each strategy's warm-up.
        asset_count: Number of assets in each portfolio.
        path_count: Number of simulated portfolios per cell.
        seed: The seed of the random numbers that all cells share.
    """

    get_cell: Callable[[int], Cell]
    cell_count: int
    time_grid: TimeGrid
    asset_count: int
    path_count: int
    seed: int

    @property
    def _path_steps_per_group(self) -> int:
        return self.time_grid.step_count * self.asset_count * SIMD_WIDTH

    @cached_property
    def _groups_per_batch(self) -> int:
        capacity = _PATH_STEPS_PER_BATCH // self._path_steps_per_group
        max_groups = max(1, min(capacity, _MAX_GROUPS_PER_BATCH))
        group_count = count_groups(self.path_count)
        return math.ceil(group_count / math.ceil(group_count / max_groups))

    @property
    def _batch_count(self) -> int:
        return math.ceil(count_groups(self.path_count) / self._groups_per_batch)

    @cached_property
    def _cell_ranges(self) -> list[range]:
        """The ranges of cells in chunk order, taken from both ends to balance the load.

        The Thue-Morse sequence selects the end, which spreads low-cost and high-cost cells evenly
        both over threads that take consecutive ranges and over workers that take them round-robin.
        """
        path_steps = self._groups_per_batch * self._path_steps_per_group
        even_cell_count = math.ceil(self.cell_count * self._batch_count / _MIN_CHUNK_COUNT)
        cell_count = int(np.clip(even_cell_count, *_CELLS_PER_CHUNK_RANGE))
        max_cells = max(1, min(cell_count, cell_count * _PATH_STEPS_PER_BATCH // path_steps))
        range_count = math.ceil(self.cell_count / max_cells)
        if range_count > 2:
            range_count = min(4 * math.ceil(range_count / 4), self.cell_count)
        range_indices = (
            range_count - 1 - index // 2 if index.bit_count() % 2 else index // 2
            for index in range(range_count)
        )
        return [split_range(range(self.cell_count), index, range_count) for index in range_indices]

    @property
    def chunk_count(self) -> int:
        """The number of independent chunks."""
        return len(self._cell_ranges) * self._batch_count

    def build_chunk_function(self, context: ExecutionContext) -> ChunkFunction:
        """Return the function that computes chunks. It polls the stop flag of `context`."""
        return partial(self._compute_chunks, stop_flag=context.stop_flag)

    def _compute_chunks(
        self, chunks: range, on_chunk_done: Callable[[], None], stop_flag: StopFlag
    ) -> PartialResult:
        """Simulate and trade `chunks`, calling `on_chunk_done` after each.

        Returns:
            The rows `sums`: one row of sums over paths for each cell of each chunk.
        """
        group_count = self._groups_per_batch
        step_count = self.time_grid.step_count
        workspace = SimulationWorkspace(
            key=derive_key(self.seed),
            group_count=group_count * self.asset_count,
            step_count=step_count,
            initial_price=100.0,
            caches_diffusion=True,
        )
        max_cell_count = max(map(len, self._cell_ranges))
        outputs = LedgerArrays.allocate(max_cell_count * group_count, self.asset_count)
        trader = CellTrader(
            workspace=workspace,
            asset_count=self.asset_count,
            build_universe=self.build_universe,
            cache_size=max_cell_count,
            stop_flag=stop_flag,
        )

        @lru_cache(1)
        def prepare_cells(cell_indices: range) -> list[PreparedCell]:
            return [trader.prepare_cell(self.get_cell(index)) for index in cell_indices]

        @cache
        def slice_outputs(used_group_count: int) -> list[LedgerArrays]:
            starts = range(0, max_cell_count * used_group_count, used_group_count)
            return [outputs.slice_groups(start, start + used_group_count) for start in starts]

        chunk_sums = []
        for chunk in chunks:
            range_index, batch_index = divmod(chunk, self._batch_count)
            first_group = batch_index * group_count
            path_count = min(self.path_count - first_group * SIMD_WIDTH, group_count * SIMD_WIDTH)
            cells = prepare_cells(self._cell_ranges[range_index])
            used_group_count = count_groups(path_count)
            trader.trade_cells(cells, first_group, slice_outputs(used_group_count))
            wealth_scales = np.array([cell.wealth_scale for cell in cells])
            sums = _sum_over_paths(outputs, wealth_scales, used_group_count, path_count)
            trading_step_counts = [step_count - cell.config.start_bar for cell in cells]
            sums[:, _YEARS] = path_count * np.array(trading_step_counts) * self.time_grid.dt
            chunk_sums.append(sums)
            on_chunk_done()
        return PartialResult(rows={"sums": np.concatenate(chunk_sums)})

    def summarize_cells(self, partial_result: PartialResult) -> CellResults:
        """Convert the merged `partial_result` of all chunks to means and standard errors."""
        sums = np.empty((self.cell_count, _COLUMN_COUNT))
        start = 0
        for cell_indices in self._cell_ranges:
            stop = start + self._batch_count * len(cell_indices)
            rows = partial_result.rows["sums"][start:stop]
            batch_sums = rows.reshape(self._batch_count, -1, _COLUMN_COUNT)
            sums[cell_indices.start : cell_indices.stop] = batch_sums.sum(axis=0)
            start = stop
        means = sums / self.path_count
        log_wealth = means[:, _LOG_WEALTH:_SQUARED_LOG_WEALTH]
        squared_log_wealth = means[:, _SQUARED_LOG_WEALTH:_WIN_COUNT]
        log_wealth_variance = np.maximum(squared_log_wealth - log_wealth**2, 0)
        aspi = means[:, _WIN_COUNT:_EXPOSURE]
        years = means[:, _YEARS, None]
        # An observed fraction of 0 or 1 must not give a standard error of zero.
        clipped_aspi = np.clip(aspi, 0.5 / self.path_count, 1 - 0.5 / self.path_count)
        return CellResults(
            aspi=aspi,
            aspi_standard_error=np.sqrt(clipped_aspi * (1 - clipped_aspi) / self.path_count),
            growth=log_wealth / years,
            growth_standard_error=np.sqrt(log_wealth_variance / (self.path_count - 1)) / years,
            mean_exposure=means[:, _EXPOSURE],
        )

    def build_universe(self, portfolio: Portfolio) -> Universe:
        """Return the simulated assets, with the numeric or unknown `cash_rate` of `portfolio`."""
        periods_per_year = 1 / self.time_grid.dt
        cash_ratios = portfolio.build_cash_ratios(self.time_grid.step_count + 1, periods_per_year)
        return Universe.for_simulated_paths(self.asset_count, cash_ratios, periods_per_year)


@kernel
def _sum_over_paths(
    outputs: LedgerArrays, wealth_scales: FloatArray, groups_per_cell: int, path_count: int
) -> FloatArray:
    """Sum each cell's final-bar results over its paths.

    Args:
        outputs: The last bar of `groups_per_cell` consecutive groups for each cell.
        wealth_scales: (cell_count,) factors of each wealth, other than that of a ruined portfolio.
        groups_per_cell: Number of groups of each cell.
        path_count: Number of paths of each cell. Later lanes are padding.

    Returns:
        (cell_count, _COLUMN_COUNT) sums. The column `_YEARS` is left at zero.
    """
    cell_count = len(wealth_scales)
    asset_count = outputs.mean_weights.shape[1]
    sums = np.zeros((cell_count, _COLUMN_COUNT))
    lane_indices = np.arange(SIMD_WIDTH) * 1.0
    for group in range(cell_count * groups_per_cell):
        cell_sums = sums[group // groups_per_cell]
        remaining_path_count = path_count - group % groups_per_cell * SIMD_WIDTH
        path_mask = where_less(load(lane_indices, 0), remaining_path_count, 1, 0)
        offset = group * len(PORTFOLIOS) * SIMD_WIDTH
        active_wealth = load(outputs.wealth, offset + ACTIVE * SIMD_WIDTH)
        for portfolio in range(len(PORTFOLIOS)):
            wealth = load(outputs.wealth, offset + portfolio * SIMD_WIDTH)
            scaled_wealth = wealth * wealth_scales[group // groups_per_cell]
            scaled_wealth = where_less(0, absolute(wealth - RUINED_WEALTH), scaled_wealth, wealth)
            log_wealth = path_mask * LN_2 * log2(scaled_wealth)
            cell_sums[_LOG_WEALTH + portfolio] += reduce_sum(log_wealth)
            cell_sums[_SQUARED_LOG_WEALTH + portfolio] += reduce_sum(log_wealth * log_wealth)
            is_win = where_less(_MIN_WINNING_RATIO * wealth, active_wealth, path_mask, 0)
            cell_sums[_WIN_COUNT + portfolio] += reduce_sum(is_win)
        for asset in range(asset_count):
            mean_weight = load(outputs.mean_weights, (group * asset_count + asset) * SIMD_WIDTH)
            cell_sums[_EXPOSURE] += reduce_sum(path_mask * mean_weight)
    return sums
