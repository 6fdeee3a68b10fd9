"""Compiles every kernel, or loads it from the cache, before the first job needs it.

There are four stages. Two have the kernels of a recommendation, which is the main job type, and
take about equally long to compile.
"""

from collections.abc import Sequence

import numpy as np

from volvane.core.analysis.alpha_test import run_alpha_test
from volvane.core.analysis.default_candidates import build_default_candidates
from volvane.core.analysis.moving_mean import MovingMean
from volvane.core.analysis.path_summary import summarize_paths
from volvane.core.analysis.portfolio_risk.joint_model import fit_joint_model
from volvane.core.analysis.portfolio_risk.margins import MarginEstimator, ReturnPanel, fit_margins
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.analysis.portfolio_risk.simulation import RiskSimulation
from volvane.core.analysis.residuals import diagnose_residuals
from volvane.core.models import MODELS
from volvane.core.models.heston import warm_up_posterior_kernels
from volvane.core.models.latent_drift import LATENT_DRIFT
from volvane.core.models.model import Model
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import compute_chunks
from volvane.core.simulation.correlated_paths import CorrelatedGenerator
from volvane.core.simulation.monte_carlo import Simulation
from volvane.core.simulation.portfolio_simulation import PortfolioSimulation
from volvane.core.simulation.projection import Projection
from volvane.core.simulation.simulator import TimeGrid
from volvane.core.trading.aspi import AspiMap
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.cell_trading import Cell
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies import STRATEGIES
from volvane.core.trading.strategies.base import Strategy

_DEFAULT_MODEL = next(iter(MODELS.values()))
_BAR_COUNT = 300
_STEP_COUNT = 100
_PATH_COUNT = 8
_PERIODS_PER_YEAR = 252
_DT = 1 / _PERIODS_PER_YEAR


def warm_up_default_fit() -> None:
    """Run the kernels of the fit that a recommendation starts with."""
    diagnose_residuals(np.sin(np.arange(30.0)))
    warm_up_posterior_kernels()


def warm_up_recommendation_evidence() -> None:
    """Run the steps of a recommendation that follow its fit, in their order."""
    # Enough returns that no candidate is left out.
    candidates = build_default_candidates(10 * _PERIODS_PER_YEAR, _PERIODS_PER_YEAR)
    with ExecutionContext(thread_count=1) as context:
        _warm_up_backtest(candidates, context, asset_count=1)
        LATENT_DRIFT.warm_up()
        _warm_up_aspi_map(context)


def warm_up_other_fits() -> None:
    """Run a minimal fit of each model whose kernels a recommendation does not use."""
    finished_functions = {_DEFAULT_MODEL.warm_up, LATENT_DRIFT.warm_up}
    for model in MODELS.values():
        if model.warm_up not in finished_functions:
            model.warm_up()


def warm_up_remaining_kernels() -> None:
    """Run the default model's other methods, each strategy, each scheme, and a risk report."""
    _DEFAULT_MODEL.warm_up()
    strategies = [strategy() for strategy in STRATEGIES.values() if strategy.supports_resampling]
    with ExecutionContext(thread_count=1) as context:
        for asset_count in (1, 2):
            _warm_up_backtest(strategies, context, asset_count=asset_count)
        for model in MODELS.values():
            for scheme in model.simulator.schemes:
                _warm_up_forecast(model, scheme, context)
        _warm_up_correlated_assets(context)
        _warm_up_risk_report(context)
    MovingMean(gain=1.0, reversal=0.0).filter_errors(np.zeros(_BAR_COUNT))


def _warm_up_backtest(
    strategies: Sequence[Strategy], context: ExecutionContext, *, asset_count: int
) -> None:
    backtest = Backtest(
        closes=np.linspace(1, 2 + np.arange(asset_count), _BAR_COUNT).T.copy(),
        periods_per_year=_PERIODS_PER_YEAR,
        strategies=strategies,
        portfolio=Portfolio(),
    )
    backtest.compute_metrics(context)
    run_alpha_test(backtest, context)


def _warm_up_aspi_map(context: ExecutionContext) -> None:
    simulator = _DEFAULT_MODEL.simulator
    time_grid = TimeGrid(step_count=_STEP_COUNT, dt=_DT, scheme=simulator.schemes[0])
    strategy_class = next(iter(STRATEGIES.values()))
    cell = Cell(
        path_generator=simulator.build_path_generator(_DEFAULT_MODEL.example_parameters, time_grid),
        strategy=strategy_class(),
        portfolio=Portfolio(),
    )
    aspi_map = AspiMap(
        get_cell=lambda _index: cell,
        cell_count=1,
        time_grid=time_grid,
        asset_count=1,
        path_count=_PATH_COUNT,
        seed=0,
    )
    compute_chunks(aspi_map.build_chunk_function(context), range(1), context)


def _warm_up_forecast(model: Model, scheme: str, context: ExecutionContext) -> None:
    time_grid = TimeGrid(step_count=_STEP_COUNT, dt=_DT, scheme=scheme)
    generator = Projection(drift_sd=0.1).build_path_generator(
        model.simulator, model.example_parameters, time_grid
    )
    simulation = Simulation(
        path_generator=generator,
        step_count=_STEP_COUNT,
        path_count=_PATH_COUNT,
        stored_path_count=_PATH_COUNT,
        initial_price=1.0,
        seed=0,
    )
    compute_chunks(simulation.compute_chunks, range(1), context)
    summarize_paths(generator, _PATH_COUNT, np.array([_STEP_COUNT]), seed=0, context=context)


def _warm_up_correlated_assets(context: ExecutionContext) -> None:
    simulator = _DEFAULT_MODEL.simulator
    time_grid = TimeGrid(step_count=_STEP_COUNT, dt=_DT, scheme=simulator.schemes[0])
    generator = simulator.build_path_generator(_DEFAULT_MODEL.example_parameters, time_grid)
    simulation = PortfolioSimulation(
        path_generator=CorrelatedGenerator([generator] * 2, np.eye(2), _STEP_COUNT),
        step_count=_STEP_COUNT,
        path_count=_PATH_COUNT,
        stored_path_count=0,
        initial_price=1.0,
        seed=0,
        weights=np.full(2, 0.5),
    )
    compute_chunks(simulation.compute_chunks, range(1), context)


def _warm_up_risk_report(context: ExecutionContext) -> None:
    log_returns = 0.01 * np.sin(np.arange(2.0 * _STEP_COUNT) ** 2).reshape(-1, 2)
    log_returns[0, 0] = np.nan
    panel = ReturnPanel(log_returns=log_returns, periods_per_year=_PERIODS_PER_YEAR)
    estimator = MarginEstimator.from_name()
    margins = fit_margins(panel, estimator, [panel.bar_count], context)
    model = fit_joint_model(panel, margins, context)
    RiskSimulation.from_model(
        model,
        Positions.from_weights(np.ones(2)),
        [estimator.build_innovation_filter(margin) for margin in margins],
        context,
        horizons=[1],
        path_count=_PATH_COUNT,
        seed=0,
    ).simulate_losses(context)
