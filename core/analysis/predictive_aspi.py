"""ASPI for one asset whose parameters are uncertain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtr, ndtri

from volvane.core.base_model import Record
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import compute_chunks
from volvane.core.simulation.projection import Projection
from volvane.core.simulation.simulator import ParameterValues, Simulator, TimeGrid
from volvane.core.trading.aspi import AspiMap, CellResults
from volvane.core.trading.cell_trading import Cell
from volvane.core.trading.ledger_types import PORTFOLIOS
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.base import Strategy

# Larger counts would only resolve the sampling noise of the draws themselves.
_DRAW_COUNT = 250
_PATHS_PER_DRAW = 256


class Aspi(Record):
    """The share of simulated paths on which a strategy ends richer than each benchmark."""

    idle_cash: Estimate
    fully_invested: Estimate
    same_exposure: Estimate
    same_risk: Estimate | None = None
    """Null in results from before this benchmark existed."""


class AspiEstimate(NamedTuple):
    """A strategy's ASPI, and the mean fraction of its wealth that is invested."""

    aspi: Aspi
    mean_exposure: float


@dataclass(frozen=True)
class PredictiveAspi:
    """ASPI under the predictive distribution: a mixture over draws of parameters and state.

    Attributes:
        simulator: The model's simulator.
        point_estimates: The parameters that a strategy may assume to be true.
        draws: Draws of the model's parameters and initial state.
        drift_parameter: Name of the parameter to which ASPI is most sensitive.
        time_grid: The steps to trade. A strategy's warm-up is simulated before them.
        seed: The seed of the paths.
        projection: The shift of the drift, and its error if `draws` has only one value of it.
    """

    simulator: Simulator
    point_estimates: Mapping[str, float]
    draws: ParameterValues
    drift_parameter: str
    time_grid: TimeGrid
    seed: int
    projection: Projection = Projection()  # noqa: RUF009 (immutable)

    def estimate_aspi(
        self, strategy: Strategy, portfolio: Portfolio, path_count: int, context: ExecutionContext
    ) -> AspiEstimate:
        """Estimate ASPI on `path_count` paths, one draw per path, with Monte Carlo intervals."""
        mixture = (self.draws, self.projection)
        results = self._simulate_cells([mixture], strategy, portfolio, path_count, context)
        estimates = {
            name: Estimate.from_proportion(fraction, path_count)
            for name, fraction in zip(PORTFOLIOS[1:], results.aspi[0, 1:].tolist(), strict=True)
        }
        return AspiEstimate(aspi=Aspi(**estimates), mean_exposure=float(results.mean_exposure[0]))

    def estimate_aspi_with_parameter_intervals(
        self, strategy: Strategy, portfolio: Portfolio, path_count: int, context: ExecutionContext
    ) -> AspiEstimate:
        """Estimate ASPI as `estimate_aspi` does, with intervals for parameter uncertainty too.

        Each interval is widened to contain the conditional ASPI of 95% of the draws: the ASPI if
        that draw were the true parameters.
        """
        with context.enter_stage(0.25):
            mixture = self.estimate_aspi(strategy, portfolio, path_count, context)
        draws = self._select_stratified_draws()
        with context.enter_stage(0.75):
            results = self._simulate_cells(draws, strategy, portfolio, _PATHS_PER_DRAW, context)
        estimates = {
            name: _widen_interval(estimate, conditional_aspi)
            for (name, estimate), conditional_aspi in zip(
                mixture.aspi, results.aspi[:, 1:].T, strict=True
            )
        }
        return mixture._replace(aspi=Aspi(**estimates))

    def _select_stratified_draws(self) -> list[tuple[ParameterValues, Projection]]:
        """Select `_DRAW_COUNT` draws at evenly spaced ranks of the drift.

        This reaches the drift's tails with far fewer draws than random selection does.
        """
        levels = (np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT
        projection = self.projection
        indices = np.arange(_DRAW_COUNT)
        if not projection.drift_sd:
            order = np.argsort(self.draws[self.drift_parameter], kind="stable")
            indices = order[(len(order) * levels).astype(int)]
        shifts = projection.drift_shift + projection.drift_sd * ndtri(levels)
        return [
            (
                {name: np.take(values, index, mode="wrap") for name, values in self.draws.items()},
                projection._replace(drift_shift=shift, drift_sd=0.0),
            )
            for index, shift in zip(indices, shifts.tolist(), strict=True)
        ]

    def _simulate_cells(
        self,
        parameter_sets: Sequence[tuple[ParameterValues, Projection]],
        strategy: Strategy,
        portfolio: Portfolio,
        path_count: int,
        context: ExecutionContext,
    ) -> CellResults:
        """Run an `AspiMap` that has one cell for each of `parameter_sets`."""
        strategy = strategy.bind_true_parameters(self.point_estimates)
        step_count = self.time_grid.step_count + strategy.warm_up_bars
        time_grid = self.time_grid._replace(step_count=step_count)
        cells = [
            Cell(
                projection.build_path_generator(self.simulator, values, time_grid),
                strategy,
                portfolio,
            )
            for values, projection in parameter_sets
        ]
        aspi_map = AspiMap(
            get_cell=cells.__getitem__,
            cell_count=len(cells),
            time_grid=time_grid,
            asset_count=1,
            path_count=path_count,
            seed=self.seed,
        )
        chunks = range(aspi_map.chunk_count)
        partial_result = compute_chunks(aspi_map.build_chunk_function(context), chunks, context)
        return aspi_map.summarize_cells(partial_result)


def _widen_interval(mixture_aspi: Estimate, conditional_aspi: FloatArray) -> Estimate:
    """Widen the interval of `mixture_aspi` to contain the central 95% of `conditional_aspi`."""
    conditional_aspi = _shift_to_mean(conditional_aspi, mixture_aspi.estimate)
    lower, upper = np.quantile(conditional_aspi, [0.025, 0.975], method="hazen")
    return Estimate(
        estimate=mixture_aspi.estimate,
        sd=np.hypot(conditional_aspi.std(), cast("float", mixture_aspi.sd)),
        lower=min(lower, cast("float", mixture_aspi.lower)),
        upper=max(upper, cast("float", mixture_aspi.upper)),
    )


def _shift_to_mean(proportions: FloatArray, target_mean: float) -> FloatArray:
    """Shift `proportions` on the probit scale so that their mean is `target_mean`.

    This removes the Monte Carlo error that draws with the same shocks have in common. That error
    is far larger for a proportion near one half than for one near zero or one, hence the probit.
    """
    margin = 0.5 / _PATHS_PER_DRAW
    probits = ndtri(np.clip(proportions, margin, 1 - margin))
    shifts = np.linspace(-3, 3, 121)
    shifted_means = ndtr(probits + shifts[:, None]).mean(axis=1)
    return np.asarray(ndtr(probits + np.interp(target_mean, shifted_means, shifts)))
