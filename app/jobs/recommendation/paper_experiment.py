"""The source paper's ASPI experiment, at the fitted parameters of one asset."""

import math

from volvane.app.jobs.aspi_map.parameter_grid import ParameterGrid
from volvane.app.jobs.aspi_map.schemas import Axis
from volvane.app.jobs.asset_resolution import ResolvedAssets
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.model_resolution import (
    ResolvedModel,
    add_realized_drift,
    get_default_drift,
    resolve_fitted_model,
    sample_parameter_values,
)
from volvane.app.jobs.outputs import JobOutput
from volvane.app.schemas.trading import PAPER_INVESTED_FRACTION, validate_portfolio
from volvane.core.analysis.predictive_aspi import PredictiveAspi
from volvane.core.models import MODELS
from volvane.core.series import ReturnSeries
from volvane.core.trading.strategies.base import Strategy
from volvane.core.trading.strategies.macd import Macd

_HORIZON_YEARS = 4.5  # the paper's window
_MIN_STEPS = 10
_MAX_STEPS = 5000
_MAP_PATH_COUNT = 400
_CANDIDATE_PATH_COUNT = 1024
_FITTING_CANDIDATE_PATH_COUNT = 128  # for a strategy that fits a model on each path

PAPER_STRATEGY = Macd(smoothing="paper")
PAPER_PORTFOLIO = validate_portfolio({}, "paper", PAPER_INVESTED_FRACTION)


def count_experiment_steps(periods_per_year: float) -> int:
    """Return the number of steps in the paper's window, within the limits of a simulation."""
    return min(max(round(_HORIZON_YEARS * periods_per_year), _MIN_STEPS), _MAX_STEPS)


def count_candidate_paths(strategy: Strategy, asset_count: int, step_count: int) -> int:
    """Return the number of paths on which to trade `strategy`, or zero if it cannot be."""
    if asset_count > 1 or not strategy.supports_resampling:
        return 0
    fits_model = strategy.estimate_fit_seconds(step_count + strategy.warm_up_bars) > 0
    return _FITTING_CANDIDATE_PATH_COUNT if fits_model else _CANDIDATE_PATH_COUNT


def resolve_experiment_model(fit: CalibrationResult) -> ResolvedModel:
    """Return the model of `fit`, on a time grid as long as the paper's window."""
    return resolve_fitted_model(fit, count_experiment_steps(fit.periods_per_year))


def build_predictive_aspi(
    model: ResolvedModel, calibration: JobOutput[CalibrationResult], series: ReturnSeries, seed: int
) -> PredictiveAspi:
    """Mix paths over the posterior of `calibration`, or else over the drift error of `series`."""
    fit = calibration.result
    draws = sample_parameter_values(model, fit, calibration.tables.get("draws"), seed)
    model = add_realized_drift(model, fit, series)
    projection = model.get_projection(draws)
    if (
        get_default_drift(fit.model, fit.method, fit.options) == "fitted"
    ):  # a chosen drift is as uncertain as the realised one
        projection = projection._replace(drift_shift=0.0)
    return PredictiveAspi(
        simulator=model.simulator,
        point_estimates=model.parameters,
        draws=draws,
        drift_parameter=MODELS[model.name].drift_parameter,
        time_grid=model.time_grid,
        seed=seed,
        projection=projection,
    )


def build_paper_grid(
    model: ResolvedModel, fit: CalibrationResult, seed: int
) -> ParameterGrid | None:
    """Return the paper's drift and jump axes, wide enough for `fit`, or None without jumps."""
    if "jump_intensity" not in model.parameters:
        return None
    mu = model.parameters["mu"]
    mu_margin = max(0.3, 3 * (fit.parameters["mu"].sd or 0))
    # Ten jumps a year of the size of a crash would overflow the simulated prices.
    jump_second_moment = model.parameters["jump_mean"] ** 2 + model.parameters["jump_sd"] ** 2
    max_intensity = max(
        10 / max(1, jump_second_moment / 2), 1.5 * model.parameters["jump_intensity"]
    )
    axes = {
        "x": _build_axis("mu", min(mu - mu_margin, 0), max(mu + mu_margin, 0), max_step_count=12),
        "y": _build_axis("jump_intensity", 0, max_intensity, max_step_count=8),
    }
    return ParameterGrid(
        axes=axes,
        assets=ResolvedAssets.from_model(model),
        strategy=PAPER_STRATEGY,
        portfolio=PAPER_PORTFOLIO,
        path_count=_MAP_PATH_COUNT,
        seed=seed,
    )


def _build_axis(
    parameter: str, lower_bound: float, upper_bound: float, *, max_step_count: int
) -> Axis:
    """Cover the bounds with multiples of a round step size."""
    min_step = (upper_bound - lower_bound) / max_step_count
    magnitude = 10 ** math.floor(math.log10(min_step))
    round_steps = (magnitude * factor for factor in (1, 1.25, 2, 2.5, 5, 10))
    step = next(candidate for candidate in round_steps if candidate >= 0.999 * min_step)
    multiples = range(math.floor(lower_bound / step), math.ceil(upper_bound / step) + 1)
    return Axis(
        parameter=parameter, values=[round(float(multiple * step), 10) for multiple in multiples]
    )
