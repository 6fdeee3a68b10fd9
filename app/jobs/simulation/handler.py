"""Running a simulation."""

from functools import partial

import numpy as np
import polars as pl

from volvane.app.jobs.outputs import ChunkedComputation, JobOutput
from volvane.app.jobs.simulation.asset_output import (
    build_asset_tables,
    check_correlations,
    summarize_assets,
)
from volvane.app.jobs.simulation.inputs import SimulationInputs
from volvane.app.jobs.simulation.schemas import SimulationResult
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import PartialResult
from volvane.core.simulation.monte_carlo import Distribution
from volvane.core.simulation.portfolio_simulation import PortfolioSimulation
from volvane.core.simulation.quantile_histogram import select_fan_steps

_TERMINAL_COLUMNS = ("price", "max_drawdown")


def run_simulation(
    inputs: SimulationInputs, context: ExecutionContext
) -> ChunkedComputation[SimulationResult]:
    """Simulate the paths in chunks, then summarise them."""
    return ChunkedComputation(
        chunk_count=inputs.simulation.chunk_count,
        compute_chunks=inputs.simulation.compute_chunks,
        build_output=partial(_build_output, inputs, context),
        row_tables={"terminal": _TERMINAL_COLUMNS},
    )


def _build_output(
    inputs: SimulationInputs, context: ExecutionContext, partial_result: PartialResult
) -> JobOutput[SimulationResult]:
    simulation = inputs.simulation
    assets = inputs.assets
    dt = assets.time_grid.dt
    terminal_columns = {name: partial_result.rows[name] for name in _TERMINAL_COLUMNS}
    terminal_price, max_drawdown = context.map(
        Distribution.from_sample, [*terminal_columns.values()]
    )
    fan_steps = select_fan_steps(simulation.step_count)
    fan_columns = simulation.build_fan_table(partial_result, terminal_price)
    tables = {
        "fan": pl.DataFrame({"step": fan_steps, "years": fan_steps * dt, **fan_columns}),
        "terminal": pl.DataFrame(terminal_columns),
    }
    if simulation.stored_path_count:
        paths = {
            f"path_{index}": prices
            for index, prices in enumerate(simulation.get_stored_paths(partial_result))
        }
        tables["paths"] = pl.DataFrame({"step": np.arange(simulation.step_count + 1), **paths})
    asset_summaries = []
    warnings = []
    if isinstance(simulation, PortfolioSimulation):
        asset_summaries = summarize_assets(assets, simulation.weights, partial_result, context)
        tables |= build_asset_tables(assets, partial_result)
        warnings = check_correlations(assets, tables["correlations"], simulation.path_count)
    shared_model = assets.models[0] if assets.has_shared_model else None
    result = SimulationResult(
        model=assets.model_name,
        parameters=shared_model.initial_values if shared_model else None,
        drift=shared_model.drift if shared_model else None,
        moving_mean=bool(shared_model and shared_model.moving_mean),
        assets=asset_summaries,
        paths=simulation.path_count,
        years=simulation.step_count * dt,
        initial_price=simulation.initial_price,
        terminal=terminal_price,
        max_drawdown=max_drawdown,
        seed=simulation.seed,
    )
    return JobOutput(result=result, tables=tables | assets.price_tables, warnings=warnings)
