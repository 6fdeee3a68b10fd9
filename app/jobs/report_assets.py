"""The holdings of a stored risk report, as models to simulate."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from volvane.app.db import jobs, result_tables
from volvane.app.db.database import Database
from volvane.app.jobs.model_resolution import ResolvedModel
from volvane.app.jobs.risk_report.changes import load_risk_report
from volvane.app.jobs.risk_report.results import AssetModel, HoldingSummary
from volvane.app.schemas.assets import MultiAssetRequest
from volvane.core.analysis.moving_mean import MOVING_MEAN_NAME, MovingMeanState
from volvane.core.errors import InputError, Notice
from volvane.core.models import MODELS
from volvane.core.numerics.arrays import FloatArray
from volvane.core.simulation.projection import Projection
from volvane.core.simulation.simulator import TimeGrid

_MIN_VARIANCE = 1e-20  # of a bar of a price that never moves


class ReportAssets(NamedTuple):
    """What a simulation takes from a risk report.

    Attributes:
        models: One for each distinct price or exchange rate.
        last_closes: The last close of each, if it is known.
        correlation: Their correlation matrix for the bar after the report.
        holdings: The holdings, less cash in the portfolio's own currency.
        warnings: Those of the report.
    """

    models: list[ResolvedModel]
    last_closes: list[float | None]
    correlation: FloatArray
    holdings: list[HoldingSummary]
    warnings: list[Notice]


def load_report_assets(database: Database, job_id: str, request: MultiAssetRequest) -> ReportAssets:
    """Load the risk report `job_id`, for the steps, the drift and the start of `request`."""
    report = load_risk_report(database, job_id, "risk_report")
    if request.periods_per_year not in (None, report.periods_per_year):
        raise InputError(
            f"The report's models are for its own bars, {report.periods_per_year:g} a year.",
            field="periods_per_year",
        )
    correlations = result_tables.load_table(database, job_id, "correlations")
    return ReportAssets(
        models=[_resolve_asset(asset, report.periods_per_year, request) for asset in report.assets],
        last_closes=[asset.last_close for asset in report.assets],
        correlation=correlations[:, 1:].to_numpy().astype(np.float64),
        holdings=[holding for holding in report.holdings if holding.assets],
        warnings=[*map(Notice.model_validate, jobs.get_job(database, job_id)["warnings"])],
    )


def _resolve_asset(
    asset: AssetModel, periods_per_year: float, request: MultiAssetRequest
) -> ResolvedModel:
    dt = 1 / periods_per_year
    state = MovingMeanState(**asset.parameters) if asset.model == MOVING_MEAN_NAME else None
    name, parameters = asset.model, asset.parameters
    if state or not parameters:
        variance = max(asset.volatility**2 * dt, _MIN_VARIANCE)
        name = "garch"  # which is constant at an alpha_1 of zero
        parameters = {"mu": state.level if state else 0.0, "omega": variance, "alpha_1": 0.0}
    model = ResolvedModel(
        name=name,
        parameters=parameters,
        time_grid=TimeGrid(request.steps, dt, scheme=MODELS[name].simulator.schemes[0]),
        periods_per_year=periods_per_year,
        projection=Projection(initial_volatility=request.initial_volatility),
    )
    if state:
        return model.follow_moving_mean(state, net_drift=state.level / dt)
    if request.drift == "fitted":
        return model
    drift = asset.realised_drift
    drift_sd = drift.sd or 0.0
    sample_variance = (drift_sd * dt) ** 2 * asset.observations
    mean_log_return = parameters.get("return_unit", 1) * parameters[MODELS[name].drift_parameter]
    net_drift = (mean_log_return + sample_variance / 2) / dt
    projection = model.projection._replace(
        drift_shift=drift.estimate - net_drift, drift_sd=drift_sd
    )
    return replace(model, projection=projection, drift=drift)
