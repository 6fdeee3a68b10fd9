"""Locating calibrations on the axes of a map, in the units of the map's model."""

import math

from volvane.app.jobs.aspi_map.schemas import Axis, Mark
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.model_resolution import ResolvedModel, add_realized_drift, get_default_drift
from volvane.core.errors import Notice
from volvane.core.estimates import Estimate
from volvane.core.models import MODELS
from volvane.core.series import ReturnSeries


def build_mark(
    fit: CalibrationResult,
    series: ReturnSeries,
    model: ResolvedModel,
    axes: dict[str, Axis],
    *,
    job_id: str | None,
    ticker: str | None,
) -> Mark:
    """Locate `fit`, that of `series`, on the `axes` of a map of `model`.

    The drift of any fit converts to that of any model. Other parameters have the same meaning only
    in models that share their dynamics.
    """
    parameters = fit.parameters if _has_same_dynamics(fit, model) else {}
    drift = {MODELS[model.name].drift_parameter: _convert_drift(fit, series, model)}
    estimates = {
        axis_name: estimate
        for axis_name, axis in axes.items()
        if isinstance(estimate := (parameters | drift).get(axis.parameter), Estimate)
    }
    return Mark(
        calibration=job_id,
        ticker=ticker,
        x=estimates.get("x"),
        y=estimates.get("y"),
        inside=all(axes[name].contains(value.estimate) for name, value in estimates.items()),
    )


def collect_mark_warnings(
    mark: Mark, fit: CalibrationResult, model: ResolvedModel, axes: dict[str, Axis]
) -> list[Notice]:
    """Warn if `mark`, that of `fit`, is off the `axes`, or is not in the units of `model`."""
    name = mark.ticker or f"calibration {mark.calibration}"
    has_other_bars = model.simulator.has_per_bar_parameters and not (
        math.isclose(fit.periods_per_year, model.periods_per_year, rel_tol=0.2)
        and fit.return_unit == model.parameters.get("return_unit", 1)
    )
    warnings = []
    for estimate, axis in zip((mark.x, mark.y), axes.values(), strict=False):
        if estimate and not axis.contains(estimate.estimate):
            message = (
                f"The mark of {name} is off the map: its {axis.parameter} is "
                f"{estimate.estimate:.3g}, and the axis runs from {min(axis.values):g} to "
                f"{max(axis.values):g}."
            )
            warnings.append(Notice(code="mark_outside_axes", message=message))
        if estimate and has_other_bars and axis.parameter != MODELS[model.name].drift_parameter:
            message = (
                f"The {axis.parameter} of {name} is for {fit.periods_per_year:g} bars a year and a "
                f"return_unit of {fit.return_unit:g}, which are not the map's."
            )
            warnings.append(Notice(code="mark_unit_differs", message=message))
    return warnings


def _has_same_dynamics(fit: CalibrationResult, model: ResolvedModel) -> bool:
    return MODELS[fit.model].simulator.build_path_generator is model.simulator.build_path_generator


def _convert_drift(fit: CalibrationResult, series: ReturnSeries, model: ResolvedModel) -> Estimate:
    """Return the drift parameter of `model` that earns what simulations of `fit` earn."""
    unit = fit.return_unit
    shift = 0.0
    sd = unit * (fit.net_drift.sd or 0.0)
    if get_default_drift(fit.model, fit.method, fit.options) == "realised":
        shift, sd, _ = add_realized_drift(model, fit, series).projection
    drift = unit * fit.net_drift.estimate + shift
    if model.simulator.has_per_bar_parameters:  # the mean log return of a bar
        scale = model.time_grid.dt / model.parameters.get("return_unit", 1)
        drift = scale * (drift - (unit * series.select_traded_bars().volatility) ** 2 / 2)
        sd *= scale
    elif _has_same_dynamics(fit, model):  # the fit's own parameter allows for its jumps
        fitted = fit.parameters[MODELS[fit.model].drift_parameter]
        if isinstance(fitted, Estimate):
            if not shift:
                return fitted
            drift = fitted.estimate + shift
    return Estimate.from_normal(drift, sd) if sd else Estimate(estimate=drift)
