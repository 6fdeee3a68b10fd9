"""Loading a simulation's assets, and estimating its cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission, OutputSizeEstimate
from volvane.app.jobs.asset_resolution import (
    DEFAULT_INITIAL_PRICE,
    ResolvedAssets,
    resolve_assets,
)
from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.model_resolution import ResolvedModel, load_parameter_values
from volvane.app.jobs.simulation.schemas import SimulationRequest
from volvane.core.errors import InputError
from volvane.core.numerics.arrays import FloatArray
from volvane.core.simulation.monte_carlo import Simulation
from volvane.core.simulation.portfolio_simulation import PortfolioSimulation

_MAX_STORED_PATHS = 20_000
_MAX_ASSET_PATHS = 10_000_000
_TERMINAL_BYTES_PER_PATH = 12
_SUMMARY_BYTES = 3000


@dataclass(frozen=True)
class SimulationInputs:
    """A request, its assets, and the computation in `core`."""

    request: SimulationRequest
    assets: ResolvedAssets
    simulation: Simulation


def load_simulation_inputs(database: Database, request: SimulationRequest) -> SimulationInputs:
    """Resolve the assets of `request`, and load their posterior draws if `request.posterior`."""
    assets = resolve_assets(database, request)
    if request.posterior and not any(map(_has_posterior, assets.models)):
        raise InputError("This needs a calibration that has posterior draws.", field="posterior")
    generators = [
        model.build_path_generator(
            load_parameter_values(database, model, request.seed + index)
            if request.posterior and _has_posterior(model)
            else None
        )
        for index, model in enumerate(assets.models)
    ]
    requested_path_count = request.paths if request.keep_paths is True else int(request.keep_paths)
    settings: dict[str, Any] = {
        "step_count": request.steps,
        "path_count": request.paths,
        "stored_path_count": min(requested_path_count, request.paths),
        "seed": request.seed,
    }
    if assets.has_shared_model and assets.count == 1 and not request.weights:
        initial_price = float(request.initial_price or assets.initial_prices[0])
        simulation = Simulation(generators[0], initial_price=initial_price, **settings)
        return SimulationInputs(request, assets, simulation)
    simulation = PortfolioSimulation(
        assets.combine_generators(generators),
        initial_price=float(request.initial_price or DEFAULT_INITIAL_PRICE),
        weights=_resolve_weights(request, assets),
        **settings,
    )
    return SimulationInputs(request, assets, simulation)


def estimate_simulation_cost(inputs: SimulationInputs) -> JobSubmission:
    """Validate `inputs`, and return the resolved request with its cost."""
    simulation = inputs.simulation
    assets = inputs.assets
    validate_limit(
        simulation.stored_path_count,
        limit=_MAX_STORED_PATHS,
        quantity="The number of paths to keep",
        field="keep_paths",
    )
    series_count = 1
    if isinstance(simulation, PortfolioSimulation):
        validate_limit(
            simulation.path_count * assets.count,
            limit=_MAX_ASSET_PATHS,
            quantity="paths * assets",
            field="paths",
        )
        series_count += assets.count
    stored_path_bytes = 8 * simulation.stored_path_count * simulation.step_count
    return JobSubmission(
        request=assets.resolve_defaults(inputs.request, initial_price=simulation.initial_price),
        cpu_seconds=simulation.estimated_cpu_seconds,
        warnings=assets.warnings,
        ticker=assets.ticker,
        model=assets.model_name,
        chunk_count=simulation.chunk_count,
        output_size=OutputSizeEstimate(
            byte_count=series_count
            * (
                _SUMMARY_BYTES
                + _TERMINAL_BYTES_PER_PATH * simulation.path_count
                + stored_path_bytes
            ),
            field="keep_paths" if stored_path_bytes else "paths",
        ),
    )


def _has_posterior(model: ResolvedModel) -> bool:
    return model.calibration is not None and model.calibration.has_posterior


def _resolve_weights(request: SimulationRequest, assets: ResolvedAssets) -> FloatArray:
    if request.weights is None:
        return np.full(assets.count, 1 / assets.count) if assets.weights is None else assets.weights
    if len(request.weights) != assets.count:
        raise InputError(
            f"There are {len(request.weights)} weights, for {assets.count} assets.", field="weights"
        )
    return np.array(request.weights, np.float64)
