"""The interface that a model implements for simulations, forecasts and ASPI maps."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from volvane.core.base_model import Record
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.random import RandomKey
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.simulation.shocks import DRIFT_STREAM_ID, Shocks, draw_path_normals

type ParameterValues = Mapping[str, float | FloatArray]
"""Either all scalars, or all arrays of parameter sets through which the paths cycle."""


class TimeGrid(NamedTuple):
    """The time discretisation of a simulation.

    Attributes:
        step_count: The number of steps. A path has one more price than that.
        dt: The length of a step, in years.
        scheme: One of the simulator's `schemes`.
    """

    step_count: int
    dt: float
    scheme: str


class PathGenerator(Protocol):
    """A model bound to its parameters and a `TimeGrid`."""

    @property
    def relative_cost(self) -> float:
        """The cost of simulating one bar, as a multiple of one basic step."""

    @property
    def shock_count(self) -> int:
        """The number of shocks per path and bar that it takes from `workspace.open_shocks`."""

    def fill_batch(
        self, workspace: SimulationWorkspace, first_group: int, path_batch: PathBatch
    ) -> None:
        """Fill `path_batch` with consecutive groups of paths, starting at `first_group`.

        An implementation writes the ratios, and then compounds them as `compound_prices` does.
        """


class DriftSplit(NamedTuple):
    """A generator's paths, as those of another with every price ratio times exp(`log_drift`).

    Attributes:
        generator: The generator without drift.
        key: Equal for generators without drift that give the same paths.
        log_drift: Per bar.
    """

    generator: PathGenerator
    key: Hashable
    log_drift: float


@runtime_checkable
class SeparableDriftGenerator(Protocol):
    """A `PathGenerator` whose paths the cells of a map can share if only their drifts differ."""

    def split_drift(self) -> DriftSplit | None:
        """Return the split, or None if the drift is not one factor of every price ratio."""


class SimulationWorkspace:
    """One thread's reusable buffers for batches of paths with one key and one `TimeGrid`.

    Attributes:
        key: The random key of all paths.
        initial_price: The price at step 0.
        path_batch: The output of the latest `generate_batch`.
        states: The hidden state at each close, shape (group_count, step_count + 1, SIMD_WIDTH).
            Unless `records_states` is True it has no groups, and generators write nothing to it.
        scratch: A buffer for one group, shape (step_count + 1, SIMD_WIDTH).
        supplied_shocks: The shocks that generators must use, if any. See `supply_shocks`.
        shock_cache: The latest correlated shocks, by the key of their generator and batch.
    """

    def __init__(
        self,
        key: RandomKey,
        group_count: int,
        step_count: int,
        initial_price: float,
        *,
        records_states: bool = False,
        caches_diffusion: bool = False,
    ) -> None:
        self.key = key
        self.initial_price = initial_price
        self.path_batch = PathBatch.allocate(group_count, step_count + 1)
        state_group_count = group_count if records_states else 0
        self.states = np.full((state_group_count, step_count + 1, SIMD_WIDTH), np.nan)
        self.scratch = allocate_aligned((step_count + 1, SIMD_WIDTH))
        self.supplied_shocks: Shocks | None = None
        self.shock_cache: dict[Hashable, tuple[RealArray, RealArray]] = {}
        self._drift_shocks: RealArray | None = None
        shape = self.path_batch.ratios.shape
        self._diffusion_ratios = allocate_aligned(shape) if caches_diffusion else None
        self._cache_key: tuple[Hashable, ...] = ()

    def select_diffusion_buffer(
        self, path_batch: PathBatch, *cache_key: Hashable
    ) -> tuple[FloatArray, bool]:
        """Return an array for the factor of the price ratios that depends only on `cache_key`.

        With `caches_diffusion`, consecutive generators with one key share that factor. Otherwise
        the array is `path_batch.ratios`, which saves memory traffic.

        Returns:
            The array, and whether the caller must fill it.
        """
        if self._diffusion_ratios is None:
            return path_batch.ratios, True
        is_stale = cache_key != self._cache_key
        self._cache_key = cache_key
        return self._diffusion_ratios, is_stale

    def supply_shocks(self, shocks: RealArray, drift_shocks: RealArray) -> Self:
        """Return a view of this workspace in which generators draw no random numbers.

        Args:
            shocks: Standard normal, shape (shock_count, step_count, group_count, SIMD_WIDTH).
            drift_shocks: Standard normal, shape (group_count, SIMD_WIDTH).
        """
        view = copy.copy(self)
        view.supplied_shocks = Shocks.from_array(shocks)
        view._drift_shocks = np.ascontiguousarray(drift_shocks, np.float32)
        return view

    def open_shocks(self, first_group: int, shock_count: int) -> Shocks:
        """Return `shock_count` shocks per bar for the batch that starts at `first_group`."""
        return self.supplied_shocks or Shocks.from_streams(
            self.key, first_group, len(self.path_batch.prices), shock_count
        )

    def draw_drift_shocks(self, first_group: int) -> RealArray:
        """Return the error of each path's drift, standard normal: (group_count, SIMD_WIDTH)."""
        if self._drift_shocks is not None:
            return self._drift_shocks
        group_count = len(self.path_batch.prices)
        return draw_path_normals(self.key, DRIFT_STREAM_ID, first_group, group_count)

    def generate_batch(
        self, path_generator: PathGenerator, first_group: int, out: FloatArray | None = None
    ) -> PathBatch:
        """Simulate one batch of paths with `path_generator`, starting at `first_group`.

        The next call overwrites the batch, except for prices that were written to `out`.
        """
        path_batch = self.path_batch if out is None else self.path_batch._replace(prices=out)
        path_generator.fill_batch(self, first_group, path_batch)
        return path_batch


@dataclass(frozen=True)
class Simulator:
    """The simulation interface of a model.

    Attributes:
        parameter_schema: The schema of the model's parameters and its optional initial state.
        schemes: The names of the discretisation schemes. The first is the default.
        build_path_generator: Binds parameters and a time grid. It raises `InputError` if they
            cannot be simulated.
        sample_final_state: Maps a calibration's derived estimates, a draw count and a generator to
            draws of the state at the last close. A count of one gives the point estimate.
        hidden_state_name: What `SimulationWorkspace.states` holds. A calibration's state columns
            are `filtered_{name}` and `smoothed_{name}`.
        set_initial_volatility: Maps parameter values, an annual volatility as a fraction and `dt`
            to values whose first bar has that volatility. None if there is no volatility state.
        cache_key_parameters: The parameters in the key of `select_diffusion_buffer`. An ASPI
            map computes the cells that share their values consecutively.
        initial_state_prefixes: The prefixes of initial-state names that have a numeric suffix.
        has_per_bar_parameters: Whether the parameters are per bar rather than annual. The returns
            then have a `return_unit`.
    """

    parameter_schema: type[Record]
    schemes: tuple[str, ...]
    build_path_generator: Callable[[ParameterValues, TimeGrid], PathGenerator]
    sample_final_state: Callable[
        [Mapping[str, Estimate], int, np.random.Generator], dict[str, FloatArray]
    ]
    hidden_state_name: str
    set_initial_volatility: Callable[[ParameterValues, float, float], ParameterValues] | None = None
    cache_key_parameters: tuple[str, ...] = ()
    initial_state_prefixes: tuple[str, ...] = ()
    has_per_bar_parameters: bool = False


def sample_estimate(estimate: Estimate, draw_count: int, rng: np.random.Generator) -> FloatArray:
    """Draw from the normal approximation of `estimate`. A `draw_count` of one gives its mean."""
    sd = estimate.sd if estimate.sd and draw_count > 1 else 0.0
    return rng.normal(estimate.estimate, sd, draw_count)
