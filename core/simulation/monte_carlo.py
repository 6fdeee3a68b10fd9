"""Monte Carlo simulation of prices: quantiles over time, terminal prices and drawdowns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import zip_longest
from typing import Self

import numpy as np

from volvane.core.base_model import Record
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.map_reduce import PartialResult
from volvane.core.numerics.random import derive_key
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned
from volvane.core.simulation.path_batch import count_groups, from_lanes
from volvane.core.simulation.quantile_histogram import (
    BinCounts,
    FanBins,
    accumulate_price_counts,
    estimate_quantiles_and_errors,
    select_fan_steps,
)
from volvane.core.simulation.simulator import PathGenerator, SimulationWorkspace
from volvane.core.trading.metrics import compute_max_drawdowns

QUANTILE_LEVELS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
_PATH_STEPS_PER_CHUNK = 2**17  # so that a batch fits in the CPU cache
_MAX_GROUPS_PER_CHUNK = 256
_PILOT_PATH_COUNT = 64


class Distribution(Record):
    """A sample's summary. Standard errors are those of Monte Carlo; quantiles go by level."""

    mean: float
    mean_standard_error: float
    sd: float
    min: float
    max: float
    quantiles: dict[str, float]
    quantile_standard_errors: dict[str, float]

    @classmethod
    def from_sample(cls, sample: FloatArray) -> Self:
        """Summarise a `sample` of two or more values."""
        sorted_sample = np.sort(sample).astype(np.float64, copy=False)
        sd = float(sorted_sample.std(ddof=1))
        quantiles, standard_errors = estimate_quantiles_and_errors(
            partial(_interpolate_quantiles, sorted_sample), QUANTILE_LEVELS, len(sample)
        )
        level_keys = [str(level) for level in QUANTILE_LEVELS]
        return cls(
            mean=float(sorted_sample.mean()),
            mean_standard_error=sd / math.sqrt(len(sample)),
            sd=sd,
            min=sorted_sample[0],
            max=sorted_sample[-1],
            quantiles=dict(zip(level_keys, quantiles.tolist(), strict=True)),
            quantile_standard_errors=dict(zip(level_keys, standard_errors.tolist(), strict=True)),
        )


def _interpolate_quantiles(sorted_sample: FloatArray, levels: FloatArray) -> FloatArray:
    """Return the linear quantiles of `sorted_sample`. `np.quantile` would partition it again."""
    last_index = len(sorted_sample) - 1
    ranks = levels * last_index
    indices = np.minimum(ranks, last_index - 1).astype(int)
    gaps = sorted_sample[indices + 1] - sorted_sample[indices]
    return np.asarray(sorted_sample[indices] + (ranks - indices) * gaps)


@dataclass(frozen=True)
class Simulation:
    """A Monte Carlo simulation, in independent chunks of one `PathBatch` each.

    Attributes:
        path_generator: The model with its parameters.
        step_count: The number of steps in each path.
        path_count: The number of paths to simulate.
        stored_path_count: The number of leading paths whose prices are all returned.
        initial_price: The price at step 0.
        seed: The seed, which determines every path.
    """

    path_generator: PathGenerator
    step_count: int
    path_count: int
    stored_path_count: int
    initial_price: float
    seed: int

    @property
    def chunk_count(self) -> int:
        """The number of independent chunks."""
        return math.ceil(count_groups(self.path_count) / self._groups_per_chunk)

    @property
    def estimated_cpu_seconds(self) -> float:
        """The approximate cost of all chunks."""
        seconds_per_step = 1.5e-9 + 2e-9 * self.path_generator.relative_cost
        return self.path_count * (self.step_count * seconds_per_step + 2e-7)

    def compute_chunks(self, chunks: range, on_chunk_done: Callable[[], None]) -> PartialResult:
        """Simulate and summarise the paths of consecutive chunks.

        Args:
            chunks: The chunk indices, a subrange of range(`chunk_count`).
            on_chunk_done: Called after each chunk.

        Returns:
            The counts "fan", a histogram of the price at each step of the fan chart; the rows
            "price" and "max_drawdown", one for each path; and the rows "paths", which hold the
            batches that contain stored paths.
        """
        workspace = self._create_workspace(self._groups_per_chunk)
        return self._simulate_chunks(workspace, chunks, on_chunk_done, lambda _paths: None)

    def _simulate_chunks(
        self,
        workspace: SimulationWorkspace,
        chunks: range,
        on_chunk_done: Callable[[], None],
        on_paths: Callable[[range], None],
    ) -> PartialResult:
        """Do the work of `compute_chunks`. `on_paths` gets the paths that `workspace` holds."""
        bin_counts = self._fan_bins.allocate_counts()
        paths_per_chunk = self._groups_per_chunk * SIMD_WIDTH
        start_path = chunks.start * paths_per_chunk
        stop_path = min(chunks.stop * paths_per_chunk, self.path_count)
        path_count = stop_path - start_path
        terminal_prices = np.empty(path_count)
        drawdowns = np.empty(path_count, np.float32)
        stored_path_count = max(min(self.stored_path_count, stop_path) - start_path, 0)
        stored_batch_count = math.ceil(stored_path_count / paths_per_chunk)
        stored_batches = allocate_aligned((stored_batch_count, *workspace.path_batch.prices.shape))
        for offset, out in zip_longest(range(0, path_count, paths_per_chunk), stored_batches):
            first_group = (start_path + offset) // SIMD_WIDTH
            path_batch = workspace.generate_batch(self.path_generator, first_group, out=out)
            rows = slice(offset, offset + paths_per_chunk)
            _summarize_batch(
                path_batch.prices,
                self._fan_bins,
                bin_counts,
                terminal_prices[rows],
                drawdowns[rows],
            )
            on_paths(range(start_path, stop_path)[rows])
            on_chunk_done()
        return PartialResult(
            counts={"fan": bin_counts},
            rows={"price": terminal_prices, "max_drawdown": drawdowns, "paths": stored_batches},
        )

    def get_stored_paths(self, partial_result: PartialResult) -> FloatArray:
        """Return the prices in `partial_result`, shape (stored_path_count, step_count + 1)."""
        groups = partial_result.rows["paths"].reshape(-1, self.step_count + 1, SIMD_WIDTH)
        return from_lanes(groups, self.stored_path_count)

    def build_fan_table(
        self, partial_result: PartialResult, terminal: Distribution
    ) -> dict[str, FloatArray]:
        """Tabulate the quantiles of the price over time.

        Args:
            partial_result: The merged result of all chunks.
            terminal: The summary of the terminal prices, whose exact quantiles give the last row.

        Returns:
            The columns q01, q05, ..., q99 and their standard errors q01_se, ..., q99_se, with one
            row for each step from `select_fan_steps`.
        """
        estimates_after_start = estimate_quantiles_and_errors(
            partial(self._fan_bins.compute_quantiles, partial_result.counts["fan"]),
            QUANTILE_LEVELS,
            self.path_count,
        )
        quantiles, standard_errors = np.insert(estimates_after_start, 0, 0, axis=2)
        quantiles[:, 0] = self.initial_price
        quantiles[:, -1] = list(terminal.quantiles.values())
        standard_errors[:, -1] = list(terminal.quantile_standard_errors.values())
        quantile_names = [f"q{round(100 * level):02}" for level in QUANTILE_LEVELS]
        column_names = quantile_names + [f"{name}_se" for name in quantile_names]
        return dict(zip(column_names, [*quantiles, *standard_errors], strict=True))

    @cached_property
    def _groups_per_chunk(self) -> int:
        cost_per_group = self.step_count * self.path_generator.relative_cost * SIMD_WIDTH
        group_count = int(_PATH_STEPS_PER_CHUNK / cost_per_group)
        return max(1, min(group_count, count_groups(self.path_count), _MAX_GROUPS_PER_CHUNK))

    @cached_property
    def _fan_bins(self) -> FanBins:
        # Step 0 is omitted: all paths would share one bin, whose count would need a wider dtype
        # and so double the size of the stored counts.
        steps = select_fan_steps(self.step_count)[1:]
        workspace = self._create_workspace(group_count=1)  # many assets need much memory
        pilot_groups = [
            workspace.generate_batch(self.path_generator, group).prices[:, steps]
            for group in range(count_groups(_PILOT_PATH_COUNT))
        ]
        pilot_prices = from_lanes(np.concatenate(pilot_groups), _PILOT_PATH_COUNT)
        return FanBins.from_pilot_sample(steps, pilot_prices)

    def _create_workspace(self, group_count: int) -> SimulationWorkspace:
        return SimulationWorkspace(
            key=derive_key(self.seed),
            group_count=group_count,
            step_count=self.step_count,
            initial_price=self.initial_price,
        )


@kernel
def _summarize_batch(
    prices: FloatArray,
    bins: FanBins,
    bin_counts: BinCounts,
    terminal_prices: FloatArray,
    drawdowns: RealArray,
) -> None:
    """Add the first len(`terminal_prices`) paths to `bin_counts`, and fill the last two arrays."""
    path_count = len(terminal_prices)
    accumulate_price_counts(prices, path_count, bins, bin_counts)
    drawdowns_by_group = compute_max_drawdowns(prices)
    for path in range(path_count):
        group, lane = divmod(path, SIMD_WIDTH)
        terminal_prices[path] = prices[group, -1, lane]
        drawdowns[path] = drawdowns_by_group[group, lane]
