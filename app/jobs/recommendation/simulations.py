"""The simulated part of a recommendation: the paper's experiment, its map, and each ASPI."""

from dataclasses import dataclass

from volvane.app.jobs.aspi_map.marks import build_mark
from volvane.app.jobs.aspi_map.output import build_aspi_map_result
from volvane.app.jobs.aspi_map.schemas import AspiMapResult
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.model_resolution import ResolvedModel
from volvane.app.jobs.outputs import JobOutput
from volvane.app.jobs.recommendation.inputs import RecommendationInputs
from volvane.app.jobs.recommendation.paper_experiment import (
    PAPER_PORTFOLIO,
    PAPER_STRATEGY,
    build_paper_grid,
    build_predictive_aspi,
    count_candidate_paths,
    resolve_experiment_model,
)
from volvane.app.jobs.recommendation.schemas import SimulationBasis
from volvane.core.analysis.predictive_aspi import Aspi, PredictiveAspi
from volvane.core.estimates import get_point_estimates
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import compute_chunks
from volvane.core.trading.strategies.base import Strategy

_PAPER_PATH_COUNT = 4096
# Simulations are reused until a parameter has moved this many posterior standard deviations,
# which is a twentieth of the width of its interval.
_MAX_PARAMETER_SHIFT = 0.2
_MAX_CASH_RATE_SHIFT = 0.0025


@dataclass(frozen=True, kw_only=True)
class Simulations:
    """The figures that come from simulated paths.

    Attributes:
        basis: The fit that they were simulated from.
        paper_aspi: The ASPI of the paper's experiment.
        candidate_aspi: The ASPI of each strategy, or None if it cannot trade simulated paths.
        paper_map: The paper's map, or None for a model without jumps.
    """

    basis: SimulationBasis
    paper_aspi: Aspi
    candidate_aspi: list[Aspi | None]
    paper_map: AspiMapResult | None


def run_simulations(
    inputs: RecommendationInputs,
    calibration: JobOutput[CalibrationResult],
    context: ExecutionContext,
) -> Simulations:
    """Simulate from `calibration`, unless the previous recommendation's simulations still hold."""
    fit = calibration.result
    model = resolve_experiment_model(fit)
    previous = inputs.comparable_recommendation
    if (
        previous
        and previous.simulation_basis
        and _is_current(previous.simulation_basis, inputs, fit)
    ):
        return Simulations(
            basis=previous.simulation_basis,
            paper_aspi=previous.aspi,
            candidate_aspi=[candidate.aspi for candidate in previous.evidence.strategies],
            paper_map=previous.map and _mark_fit(previous.map, inputs, model, fit),
        )
    predictive_aspi = build_predictive_aspi(
        model, calibration, inputs.data.series, inputs.request.seed
    )
    with context.enter_stage(0.6):
        paper = predictive_aspi.estimate_aspi_with_parameter_intervals(
            PAPER_STRATEGY, PAPER_PORTFOLIO, _PAPER_PATH_COUNT, context
        )
    with context.enter_stage(0.2):
        candidate_aspi = _simulate_candidates(inputs, predictive_aspi, context)
    with context.enter_stage(0.2):
        paper_map = _compute_paper_map(model, fit, inputs.request.seed, context)
    return Simulations(
        basis=SimulationBasis(
            last_date=fit.last_date,
            parameters=get_point_estimates(fit.parameters),
            cash_rate=_get_cash_rate(inputs),
            mean_exposure=paper.mean_exposure,
        ),
        paper_aspi=paper.aspi,
        candidate_aspi=candidate_aspi,
        paper_map=paper_map and _mark_fit(paper_map, inputs, model, fit),
    )


def _is_current(
    basis: SimulationBasis, inputs: RecommendationInputs, fit: CalibrationResult
) -> bool:
    """Return whether `fit` is an update that has hardly moved from `basis`."""
    return (
        fit.diagnostics.get("updated") is True
        and abs(_get_cash_rate(inputs) - basis.cash_rate) <= _MAX_CASH_RATE_SHIFT
        and all(
            abs(value - basis.parameters[name])
            <= _MAX_PARAMETER_SHIFT * (fit.parameters[name].sd or 0)
            for name, value in get_point_estimates(fit.parameters).items()
        )
    )


def _get_cash_rate(inputs: RecommendationInputs) -> float:
    rate = inputs.simulated_portfolio.cash_rate
    return rate if isinstance(rate, int | float) else 0.0


def _simulate_candidates(
    inputs: RecommendationInputs, predictive_aspi: PredictiveAspi, context: ExecutionContext
) -> list[Aspi | None]:
    strategies = inputs.backtest.engine.strategies
    asset_count = len(inputs.backtest.assets)

    def estimate_aspi(strategy: Strategy) -> Aspi | None:
        step_count = predictive_aspi.time_grid.step_count
        if not (path_count := count_candidate_paths(strategy, asset_count, step_count)):
            return None
        with context.enter_stage(1 / len(strategies)):
            return predictive_aspi.estimate_aspi(
                strategy, inputs.simulated_portfolio, path_count, context
            ).aspi

    return [estimate_aspi(strategy) for strategy in strategies]


def _compute_paper_map(
    model: ResolvedModel, fit: CalibrationResult, seed: int, context: ExecutionContext
) -> AspiMapResult | None:
    grid = build_paper_grid(model, fit, seed)
    if grid is None:
        return None
    chunks = range(grid.aspi_map.chunk_count)
    partial_result = compute_chunks(grid.aspi_map.build_chunk_function(context), chunks, context)
    return build_aspi_map_result(grid, partial_result, marks=[])


def _mark_fit(
    paper_map: AspiMapResult,
    inputs: RecommendationInputs,
    model: ResolvedModel,
    fit: CalibrationResult,
) -> AspiMapResult:
    axes = {"x": paper_map.x} | ({"y": paper_map.y} if paper_map.y else {})
    mark = build_mark(
        fit,
        inputs.data.series,
        model,
        axes,
        job_id=inputs.request.calibration,
        ticker=inputs.data.request.ticker,
    )
    return paper_map.model_copy(update={"marks": [mark]})
