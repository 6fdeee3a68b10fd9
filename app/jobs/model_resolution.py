"""Resolving a request's `model` and `parameters`, or its `calibration`, for simulation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from volvane.app.db import result_tables
from volvane.app.db.database import Database
from volvane.app.db.result_tables import ArchivedTableError
from volvane.app.jobs.calibration.inputs import load_calibration_inputs
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.calibration.stored import (
    StoredCalibration,
    load_calibration,
    load_calibration_table,
)
from volvane.app.prices.calendar import find_gaps
from volvane.app.prices.history import DEFAULT_PERIODS_PER_YEAR
from volvane.app.schemas.model_selection import ModelRequest, ProjectionRequest
from volvane.app.schemas.models import Parameters
from volvane.core.analysis.moving_mean import MovingMeanState, fit_latest_state
from volvane.core.errors import InputError, Notice
from volvane.core.estimates import Estimate
from volvane.core.models import MODELS
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.series import ReturnSeries
from volvane.core.simulation.projection import Projection
from volvane.core.simulation.simulator import ParameterValues, PathGenerator, Simulator, TimeGrid

_STATE_DRAW_COUNT = 16_384


@dataclass(frozen=True, kw_only=True)
class ResolvedModel:
    """A model that is ready to simulate.

    Attributes:
        name: Its key in `MODELS`.
        parameters: Point values of its parameters and its initial state.
        time_grid: The step count, the step length and the scheme.
        periods_per_year: The number of steps in a year.
        calibration: The job that the parameters came from, if the request named one.
        projection: The changes that simulations make to the drift and the initial state.
        drift: The realised drift or the latest rate that the paths earn, as a fraction per year.
            None if they have the drift of `parameters`.
        moving_mean: Supplies the paths in place of `parameters`, for a money-market series.
    """

    name: str
    parameters: Parameters
    time_grid: TimeGrid
    periods_per_year: float
    calibration: StoredCalibration | None = None
    projection: Projection = Projection()  # noqa: RUF009 (immutable)
    drift: Estimate | None = None
    moving_mean: MovingMeanState | None = None

    @property
    def simulator(self) -> Simulator:
        """Return the model's simulator."""
        return MODELS[self.name].simulator

    @property
    def ticker(self) -> str | None:
        """Return the calibration's ticker, if there is one."""
        return self.calibration.ticker if self.calibration else None

    @property
    def warnings(self) -> list[Notice]:
        """Return the warnings of the calibration and of its prices, which the new job repeats."""
        return self.calibration.warnings if self.calibration else []

    @property
    def price_tables(self) -> dict[str, pl.DataFrame]:
        """Return the calibration's table of cleaned prices, by name, if it has one."""
        return self.calibration.price_tables if self.calibration else {}

    @property
    def initial_values(self) -> Parameters:
        """Return `parameters`, with the state that gives any `projection.initial_volatility`."""
        if self.moving_mean:
            return self.parameters
        values = self.projection.set_initial_state(
            self.simulator, self.parameters, self.time_grid.dt
        )
        return {name: float(value) for name, value in values.items()}

    def build_path_generator(self, values: ParameterValues | None = None) -> PathGenerator:
        """Build the generator of `values`, by default `parameters`, under `projection`."""
        if self.moving_mean:
            return self.moving_mean.build_path_generator(
                self.time_grid.step_count, self.time_grid.dt, self.projection.initial_volatility
            )
        values = self.parameters if values is None else values
        return self.get_projection(values).build_path_generator(
            self.simulator, values, self.time_grid
        )

    def follow_moving_mean(self, state: MovingMeanState, *, net_drift: float) -> Self:
        """Return the model whose paths come from `state`.

        Its `projection` replaces `net_drift`, that of `parameters`, with the latest rate. So that
        rate still holds where the parameters must supply the paths, as on the axes of a map.
        """
        drift = state.estimate_drift(years=self.time_grid.step_count * self.time_grid.dt)
        projection = self.projection._replace(
            drift_shift=drift.estimate - net_drift, drift_sd=drift.sd or 0.0
        )
        return replace(self, projection=projection, drift=drift, moving_mean=state)

    def get_projection(self, values: ParameterValues) -> Projection:
        """Return `projection`, less the drift's error if `values` has posterior draws of it."""
        has_drift_draws = np.size(values.get(MODELS[self.name].drift_parameter, 0.0)) > 1
        return self.projection._replace(drift_sd=0.0) if has_drift_draws else self.projection

    def resolve_defaults[Request: ModelRequest](
        self, request: Request, **overrides: object
    ) -> Request:
        """Return `request` with this model's name, scheme and frequency, and with `overrides`."""
        defaults = {
            "model": self.name,
            "scheme": self.time_grid.scheme,
            "periods_per_year": self.periods_per_year,
        }
        if isinstance(request, ProjectionRequest):
            defaults["drift"] = "realised" if self.drift else "fitted"
        return request.model_copy(update=defaults | overrides)


def resolve_model(
    database: Database, request: ModelRequest, step_count: int, preferred_scheme: str | None = None
) -> ResolvedModel:
    """Return the model of `request`. `preferred_scheme` is the default if the model has it."""
    calibration = None
    if request.calibration:
        calibration = load_calibration(database, request.calibration, "calibration")
        if request.model not in (None, calibration.result.model):
            raise InputError(
                f"The calibration's model is {calibration.result.model}.", field="model"
            )
        model = resolve_fitted_model(calibration.result, step_count, request.periods_per_year)
        model = replace(model, calibration=calibration)
    else:
        periods_per_year = request.periods_per_year or DEFAULT_PERIODS_PER_YEAR
        model = _build_model(
            str(request.model), request.parameters or {}, step_count, periods_per_year
        )

    if isinstance(request, ProjectionRequest):
        fit = calibration.result if calibration else None
        series = load_fitted_series(database, calibration) if calibration else None
        # The states hold only the first path, and a pooled fit has the drift of all.
        if calibration and calibration.request_json.get("pooled_series"):
            request = request.model_copy(update={"drift": request.drift or "fitted"})
        model = add_projection(model, request, fit, series)

    scheme = select_scheme(model.name, request.scheme, preferred_scheme)
    return replace(model, time_grid=model.time_grid._replace(scheme=scheme))


def select_scheme(model_name: str, requested: str | None, preferred: str | None = None) -> str:
    """Return the `requested` scheme, or `preferred` if the model has it, or the model's first."""
    schemes = MODELS[model_name].simulator.schemes
    scheme = requested or (preferred if preferred in schemes else schemes[0])
    if scheme not in schemes:
        raise InputError(f"The schemes of {model_name} are {', '.join(schemes)}.", field="scheme")
    return scheme


def resolve_fitted_model(
    fit: CalibrationResult, step_count: int, periods_per_year: float | None = None
) -> ResolvedModel:
    """Return the model of `fit` at its last state. Raises `InputError` if it is unusable."""
    periods_per_year = _resolve_periods_per_year(fit, periods_per_year)
    return _build_model(fit.model, _get_point_values(fit), step_count, periods_per_year)


def load_fitted_series(database: Database, calibration: StoredCalibration) -> ReturnSeries:
    """Load the series that `calibration` fitted, with its gaps and stale stretches marked."""
    try:
        states = result_tables.load_table(database, calibration.id, "states")
    except ArchivedTableError:
        return load_calibration_inputs(database, calibration.request).estimation.data.series
    fit = calibration.result
    is_cleaned = fit.last_close is not None and calibration.request_json["series"]["clean"]
    is_gap = None
    if is_cleaned and fit.first_date:
        is_gap = find_gaps(pl.concat([pl.Series("date", [fit.first_date]), states["date"]]))
    return ReturnSeries(
        log_returns=states["log_return"].to_numpy(),
        periods_per_year=fit.periods_per_year,
        return_unit=fit.return_unit,
        skips_stale_stretches=is_cleaned,
        is_gap=is_gap,
    )


def add_projection(
    model: ResolvedModel,
    request: ProjectionRequest,
    fit: CalibrationResult | None,
    series: ReturnSeries | None,
) -> ResolvedModel:
    """Return `model` with the `drift` and the `initial_volatility` of `request`.

    Args:
        model: The model at the point values of `fit`, or at the request's parameters.
        request: The request.
        fit: None if the request gave parameters.
        series: The returns of `fit`.
    """
    if (
        fit
        and series
        and (request.drift or get_default_drift(fit.model, fit.method, fit.options)) == "realised"
    ):
        model = add_realized_drift(model, fit, series)
    elif request.drift == "realised":
        raise InputError("Only a calibration has a realised drift.", field="drift")
    projection = model.projection._replace(initial_volatility=request.initial_volatility)
    return replace(model, projection=projection)


def add_realized_drift(
    model: ResolvedModel, fit: CalibrationResult, series: ReturnSeries
) -> ResolvedModel:
    """Return `model`, that of `fit`, with the realised drift or the latest rate of `series`."""
    takes_parameters = MODELS[fit.model].methods[fit.method].takes_parameters
    if not takes_parameters and (state := fit_latest_state(series)):
        return model.follow_moving_mean(state, net_drift=fit.return_unit * fit.net_drift.estimate)
    projection = Projection.from_realized_drift(series, fit.net_drift)
    drift = fit.return_unit * fit.net_drift.estimate + projection.drift_shift
    return replace(
        model, projection=projection, drift=Estimate.from_normal(drift, projection.drift_sd)
    )


def sample_parameter_values(
    model: ResolvedModel, fit: CalibrationResult, posterior_draws: pl.DataFrame | None, seed: int
) -> ParameterValues:
    """Return draws of the last state of `fit`, with `posterior_draws` or else its point values."""
    values: dict[str, float | FloatArray] = {**model.parameters}
    draw_count = _STATE_DRAW_COUNT
    if posterior_draws is not None:
        draw_count = max(len(posterior_draws), SIMD_WIDTH)
        values |= {
            name: np.resize(posterior_draws[name].to_numpy(), draw_count) for name in fit.parameters
        }
    rng = np.random.default_rng(seed)
    return values | model.simulator.sample_final_state(_get_derived_estimates(fit), draw_count, rng)


def load_parameter_values(database: Database, model: ResolvedModel, seed: int) -> ParameterValues:
    """Return values that reflect the uncertainty of `model.calibration`, if there is one."""
    calibration = model.calibration
    if calibration is None:
        return model.parameters
    posterior_draws = (
        load_calibration_table(database, calibration, "draws")
        if calibration.has_posterior
        else None
    )
    return sample_parameter_values(model, calibration.result, posterior_draws, seed)


def _build_model(
    name: str, parameters: Parameters, step_count: int, periods_per_year: float
) -> ResolvedModel:
    default_scheme = MODELS[name].simulator.schemes[0]
    return ResolvedModel(
        name=name,
        parameters=parameters,
        time_grid=TimeGrid(step_count=step_count, dt=1 / periods_per_year, scheme=default_scheme),
        periods_per_year=periods_per_year,
    )


def get_default_drift(model_name: str, method_name: str, options: Mapping[str, object]) -> str:
    """Return `fitted` if the calibration's request chose the drift, and otherwise `realised`."""
    takes_parameters = MODELS[model_name].methods[method_name].takes_parameters
    return "fitted" if takes_parameters or options.get("drift") == "joint" else "realised"


def _get_derived_estimates(fit: CalibrationResult) -> dict[str, Estimate]:
    return {name: value for name, value in fit.derived.items() if isinstance(value, Estimate)}


def _get_point_values(fit: CalibrationResult) -> Parameters:
    model = MODELS[fit.model]
    try:
        parameters = model.validate_point_estimates(fit.parameters, model.parameter_schema)
    except InputError as error:
        raise InputError(str(error), field="calibration") from error
    state = model.simulator.sample_final_state(
        _get_derived_estimates(fit), 1, np.random.default_rng(0)
    )
    unit = {"return_unit": fit.return_unit} if model.simulator.has_per_bar_parameters else {}
    return parameters | {name: float(values[0]) for name, values in state.items()} | unit


def _resolve_periods_per_year(fit: CalibrationResult, requested: float | None) -> float:
    if not MODELS[fit.model].simulator.has_per_bar_parameters:
        return requested or fit.periods_per_year
    # The fit skipped stale bars, so its parameters describe the traded ones.
    traded_bars_per_year = fit.periods_per_year * fit.observations / fit.tables["states"]
    if requested and not math.isclose(requested, traded_bars_per_year):
        raise InputError(
            f"The parameters of {fit.model} are for the calibration's own bars, "
            f"{traded_bars_per_year:g} a year.",
            field="periods_per_year",
        )
    return traded_bars_per_year
