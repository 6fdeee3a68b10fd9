"""Simulating forward from a fit: at the realised drift, and from a stressed volatility.

A fitted drift is a poor forecast. GARCH's weights calm days, and Heston's absorbs the error of its
leverage term. So each path's price ratios are scaled by exp((shift + sd e) dt), where `shift` moves
the model's expected return to the realised one, `sd` is the sampling error of that, and e is one
normal draw per path. This needs nothing from the model.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from volvane.core.errors import InputError
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import RealArray
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.simd import SIMD_WIDTH, load, store, to_float64
from volvane.core.numerics.simd_math import LOG2_E, exp2
from volvane.core.series import ReturnSeries
from volvane.core.simulation.log_return_generator import validate_log_price_range
from volvane.core.simulation.path_batch import PathBatch, advance_price
from volvane.core.simulation.simulator import (
    ParameterValues,
    PathGenerator,
    SimulationWorkspace,
    Simulator,
    TimeGrid,
)

_MIN_DRIFT_SHIFT = 1e-9  # a smaller shift is rounding error: the fit has the realised drift


class Projection(NamedTuple):
    """How simulated paths depart from a model's parameters. By default they do not.

    Attributes:
        drift_shift: The amount to add to the expected return, as a fraction per year.
        drift_sd: The standard deviation of the expected return between paths, in the same unit.
        initial_volatility: The annual volatility of the first bar, as a fraction. None keeps the
            initial state of the parameters.
    """

    drift_shift: float = 0.0
    drift_sd: float = 0.0
    initial_volatility: float | None = None

    @classmethod
    def from_realized_drift(cls, series: ReturnSeries, net_drift: Estimate) -> Self:
        """Replace `net_drift`, that of a fit of `series`, with the realised drift of `series`."""
        realized_drift = series.select_traded_bars().estimate_realized_drift()
        shift = series.return_unit * (realized_drift.estimate - net_drift.estimate)
        return cls(
            drift_shift=shift if abs(shift) > _MIN_DRIFT_SHIFT else 0.0,
            drift_sd=series.return_unit * (realized_drift.sd or 0.0),
        )

    def set_initial_state(
        self, simulator: Simulator, values: ParameterValues, dt: float
    ) -> ParameterValues:
        """Return `values` with the state that gives `initial_volatility`, for bars of `dt` years.

        Raises:
            InputError: There is an `initial_volatility`, and the model has no volatility state.
        """
        if self.initial_volatility is None:
            return values
        if simulator.set_initial_volatility is None:
            raise InputError(
                "This model's volatility is constant, so it cannot start from another one.",
                field="initial_volatility",
            )
        return simulator.set_initial_volatility(values, self.initial_volatility, dt)

    def build_path_generator(
        self, simulator: Simulator, values: ParameterValues, time_grid: TimeGrid
    ) -> PathGenerator:
        """Build the generator of `simulator` at `values` on `time_grid`, with this projection.

        Raises:
            InputError: The model cannot be simulated so, or prices would overflow.
        """
        values = self.set_initial_state(simulator, values, time_grid.dt)
        generator = simulator.build_path_generator(values, time_grid)
        if not (self.drift_shift or self.drift_sd):
            return generator
        years = time_grid.step_count * time_grid.dt
        validate_log_price_range(
            drift=(abs(self.drift_shift) + 6 * self.drift_sd) * years,
            variance=0.0,
            advice="The history is too short to give the drift over so many steps.",
        )
        return _ShiftedDriftGenerator(
            generator=generator,
            shift_per_bar=self.drift_shift * time_grid.dt,
            sd_per_bar=self.drift_sd * time_grid.dt,
        )


@dataclass(frozen=True)
class _ShiftedDriftGenerator:
    """A `PathGenerator` that adds one normal draw per path to the log returns of `generator`."""

    generator: PathGenerator
    shift_per_bar: float
    sd_per_bar: float

    @property
    def relative_cost(self) -> float:
        return self.generator.relative_cost

    @property
    def shock_count(self) -> int:
        return self.generator.shock_count

    def fill_batch(
        self, workspace: SimulationWorkspace, first_group: int, path_batch: PathBatch
    ) -> None:
        self.generator.fill_batch(workspace, first_group, path_batch)
        _shift_log_returns(
            path_batch,
            workspace.draw_drift_shocks(first_group),
            self.shift_per_bar,
            self.sd_per_bar,
        )


@kernel
def _shift_log_returns(path_batch: PathBatch, shocks: RealArray, shift: float, sd: float) -> None:
    """Add `shift` + `sd` * `shocks` (group_count, SIMD_WIDTH) to every log return, in place."""
    group_count, bar_count, _ = path_batch.prices.shape
    for group in range(group_count):
        start = group * bar_count * SIMD_WIDTH
        shock = to_float64(load(shocks, group * SIMD_WIDTH))
        factor = exp2(LOG2_E * (shift + sd * shock))
        price = load(path_batch.prices, start)
        for offset in range(start + SIMD_WIDTH, start + bar_count * SIMD_WIDTH, SIMD_WIDTH):
            ratio = factor * load(path_batch.ratios, offset)
            price = advance_price(price, ratio)
            store(path_batch.ratios, offset, ratio)
            store(path_batch.prices, offset, price)
