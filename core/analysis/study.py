"""A recovery study: simulate paths from known parameters, and estimate the parameters from them."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from volvane.core.base_model import Record
from volvane.core.errors import InputError
from volvane.core.estimates import get_point_estimates
from volvane.core.models.base import (
    Calibration,
    CalibrationMethod,
    CalibrationProblem,
    to_fixed_estimates,
)
from volvane.core.models.model import Model
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import PartialResult
from volvane.core.numerics.random import derive_key
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.series import ReturnSeries
from volvane.core.simulation.path_batch import count_groups, from_lanes
from volvane.core.simulation.simulator import PathGenerator, SimulationWorkspace, TimeGrid

_TARGET_SECONDS_PER_CHUNK = 0.05
_MAX_FITS_PER_CHUNK = 64
_OVERHEAD_SECONDS_PER_FIT = 2e-4
_SECONDS_PER_PATH_STEP = 4e-9

# A fit's row has these columns for each parameter, then the method's statistics, then the trailing
# columns, which are indexed from the end.
PARAMETER_COLUMN_SUFFIXES = ("", "_lower", "_upper", "_at_bound")
_TRAILING_COLUMN_COUNT = 3
FAILED_COLUMN, PATH_ERROR_COLUMN, SECONDS_COLUMN = range(-_TRAILING_COLUMN_COUNT, 0)


class SimulatedPaths(NamedTuple):
    """Prices and hidden states, each of shape (paths, steps + 1)."""

    prices: FloatArray
    states: FloatArray


@dataclass(frozen=True)
class Study:
    """Repeated calibrations to simulated paths, in independent chunks.

    Attributes:
        model: The model to simulate and to fit.
        true_values: The true parameters, and the initial state if one was specified.
        time_grid: The steps of each path.
        method_options: The options of each calibration method to study, by name.
        fit_count: Number of fits per method. All methods are fitted to the same paths.
        paths_per_fit: Number of consecutive paths that one fit pools.
        initial_price: The first price of each path.
        computes_intervals: Whether each fit computes its intervals.
        computes_path_error: Whether to resimulate each fit's paths from its estimates.
        seed: The seed of the paths. Fit i uses seed + i for its calibration.
    """

    model: Model
    true_values: Mapping[str, float]
    time_grid: TimeGrid
    method_options: Mapping[str, Record]
    fit_count: int
    paths_per_fit: int = 1
    initial_price: float = 100.0
    computes_intervals: bool = True
    computes_path_error: bool = False
    seed: int = 0

    @cached_property
    def true_parameters(self) -> dict[str, float]:
        """The entries of `true_values` that are model parameters, not initial state."""
        return {
            name: value for name, value in self.true_values.items() if self.model.is_parameter(name)
        }

    @cached_property
    def path_generator(self) -> PathGenerator:
        """The generator of paths from `true_values`."""
        return self.model.simulator.build_path_generator(self.true_values, self.time_grid)

    @cached_property
    def _seconds_per_fit(self) -> float:
        """The estimated CPU time to simulate one fit's paths and run every method on them."""
        step_count = self.time_grid.step_count
        series = [ReturnSeries(np.zeros(step_count), 1 / self.time_grid.dt)] * self.paths_per_fit
        calibration_seconds = sum(
            self.model.methods[name].estimate_cpu_seconds(
                self._build_problem_from_series(name, series, fit_index=0)
            )
            for name in self.method_options
        )
        path_count = self.paths_per_fit + SIMD_WIDTH * self.computes_path_error
        simulation_seconds = (
            _SECONDS_PER_PATH_STEP * step_count * self.path_generator.relative_cost * path_count
        )
        overhead_seconds = _OVERHEAD_SECONDS_PER_FIT * len(self.method_options)
        return calibration_seconds + simulation_seconds + overhead_seconds

    @property
    def estimated_cpu_seconds(self) -> float:
        """A rough estimate of the CPU time of the whole study."""
        return self.fit_count * self._seconds_per_fit

    @cached_property
    def _fits_per_chunk(self) -> int:
        capacity = int(_TARGET_SECONDS_PER_CHUNK / self._seconds_per_fit)
        return max(1, min(capacity, _MAX_FITS_PER_CHUNK))

    @property
    def chunk_count(self) -> int:
        """The number of independent chunks."""
        return math.ceil(self.fit_count / self._fits_per_chunk)

    def compute_chunks(
        self, context: ExecutionContext, chunks: range, on_chunk_done: Callable[[], None]
    ) -> PartialResult:
        """Run the fits of `chunks`, calling `on_chunk_done` after each chunk.

        Returns:
            Rows by method name, one per fit: the columns of `get_column_names`, then the trailing
            columns. Missing values are NaN.
        """
        chunk_size = self._fits_per_chunk
        fit_indices = range(self.fit_count)[chunks.start * chunk_size : chunks.stop * chunk_size]
        rows_by_method = {}
        for method_name in self.method_options:
            column_count = len(self.get_column_names(method_name)) + _TRAILING_COLUMN_COUNT
            rows_by_method[method_name] = np.full((len(fit_indices), column_count), np.nan)
        for first_row in range(0, len(fit_indices), chunk_size):
            chunk_fit_indices = fit_indices[first_row : first_row + chunk_size]
            prices, states = self.simulate_paths(self.path_generator, chunk_fit_indices)
            for offset, fit_index in enumerate(chunk_fit_indices):
                path_slice = slice(offset * self.paths_per_fit, (offset + 1) * self.paths_per_fit)
                paths = SimulatedPaths(prices[path_slice], states[path_slice])
                series = self._build_return_series(paths)
                for method_name, rows in rows_by_method.items():
                    row = rows[first_row + offset]
                    self._run_fit(method_name, series, paths.prices, fit_index, context, out=row)
            on_chunk_done()
        return PartialResult(rows=rows_by_method)

    def get_column_names(self, method_name: str) -> list[str]:
        """Return the column names of the rows of `method_name`, without the trailing columns."""
        parameter_columns = [
            name + suffix for name in self.true_parameters for suffix in PARAMETER_COLUMN_SUFFIXES
        ]
        return [*parameter_columns, *self.model.methods[method_name].statistic_names]

    def simulate_paths(self, path_generator: PathGenerator, fit_indices: range) -> SimulatedPaths:
        """Simulate the paths of `fit_indices`, with the same shocks for any `path_generator`."""
        first_group, first_lane = divmod(fit_indices.start * self.paths_per_fit, SIMD_WIDTH)
        lane_count = first_lane + len(fit_indices) * self.paths_per_fit
        workspace = SimulationWorkspace(
            key=derive_key(self.seed),
            group_count=count_groups(lane_count),
            step_count=self.time_grid.step_count,
            initial_price=self.initial_price,
            records_states=True,
        )
        path_batch = workspace.generate_batch(path_generator, first_group)
        return SimulatedPaths(
            prices=from_lanes(path_batch.prices, lane_count)[first_lane:],
            states=from_lanes(workspace.states, lane_count)[first_lane:],
        )

    def build_problem(self, method_name: str, fit_index: int) -> CalibrationProblem[Any]:
        """Simulate the paths of fit `fit_index`, and return the problem that `method_name` gets."""
        paths = self.simulate_paths(self.path_generator, range(fit_index, fit_index + 1))
        series = self._build_return_series(paths)
        return self._build_problem_from_series(method_name, series, fit_index)

    def _build_return_series(self, paths: SimulatedPaths) -> list[ReturnSeries]:
        """Convert each of `paths` to log returns, with its squared states as observed variances."""
        return_unit = self.true_values.get("return_unit", 1.0)
        periods_per_year = 1 / self.time_grid.dt
        return [
            ReturnSeries(
                log_returns=np.diff(np.log(prices)) / return_unit,
                periods_per_year=periods_per_year,
                variance=states * states,
                return_unit=return_unit,
            )
            for prices, states in zip(paths.prices, paths.states, strict=True)
        ]

    def _build_problem_from_series(
        self, method_name: str, series: list[ReturnSeries], fit_index: int
    ) -> CalibrationProblem[Any]:
        method = self.model.methods[method_name]
        return CalibrationProblem(
            series=series[0],
            options=self.method_options[method_name],
            parameters=self.true_parameters if method.takes_parameters else {},
            seed=self.seed + fit_index,
            pooled_series=tuple(series[1:]),
            needs_intervals=self.computes_intervals,
            needs_details=False,
        )

    def _run_fit(
        self,
        method_name: str,
        series: list[ReturnSeries],
        prices: FloatArray,
        fit_index: int,
        context: ExecutionContext,
        *,
        out: FloatArray,
    ) -> None:
        """Fit `series` and fill the row `out`. An `InputError` sets only `FAILED_COLUMN`."""
        method = self.model.methods[method_name]
        problem = self._build_problem_from_series(method_name, series, fit_index)
        start_time = time.thread_time()
        try:
            method.validate_problem(problem)
            calibration = method.fit(problem, context)
        except InputError:
            out[FAILED_COLUMN] = 1
            return
        out[SECONDS_COLUMN] = time.thread_time() - start_time
        out[FAILED_COLUMN] = 0
        out[:-_TRAILING_COLUMN_COUNT] = self._extract_column_values(method, calibration)
        if self.computes_path_error:
            out[PATH_ERROR_COLUMN] = self._compute_path_error(calibration, prices, fit_index)

    def _extract_column_values(
        self, method: CalibrationMethod[Any], calibration: Calibration
    ) -> FloatArray:
        """Return the values of `calibration` in the order of `get_column_names`."""
        parameters_at_bound: Any = calibration.diagnostics.get("at_bound", ())
        values: list[Any] = []
        for name in self.true_parameters:
            estimate = calibration.parameters.get(name)
            if estimate:
                values += (estimate.estimate, estimate.lower, estimate.upper)
            else:
                values += (None, None, None)
            values.append(name in parameters_at_bound)
        derived_values = get_point_estimates(calibration.derived)
        values += (
            calibration.diagnostics.get(name, derived_values.get(name))
            for name in method.statistic_names
        )
        return np.array(values, float)

    def _compute_path_error(
        self, calibration: Calibration, true_prices: FloatArray, fit_index: int
    ) -> float:
        """Resimulate a fit's paths from its estimates and the same shocks.

        Returns:
            The mean squared difference from `true_prices`; NaN if the simulator rejects the
            estimates.
        """
        initial_state = {
            name: value
            for name, value in self.true_values.items()
            if name not in self.true_parameters
        }
        values = {
            **initial_state,
            **calibration.placeholder_values,
            **get_point_estimates(calibration.parameters),
        }
        simulator = self.model.simulator
        try:
            values = self.model.validate_point_estimates(
                to_fixed_estimates(values), simulator.parameter_schema
            )
            path_generator = simulator.build_path_generator(values, self.time_grid)
        except InputError:
            return math.nan
        prices = self.simulate_paths(path_generator, range(fit_index, fit_index + 1)).prices
        return float(np.mean((prices - true_prices)[:, 1:] ** 2))
