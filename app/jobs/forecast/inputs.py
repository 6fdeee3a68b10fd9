"""Loading a forecast's model and history, and estimating its cost."""

import math
from dataclasses import dataclass, replace

import polars as pl

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission, OutputSizeEstimate
from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.calibration.estimation import Estimation
from volvane.app.jobs.calibration.inputs import estimate_calibration_cost, load_calibration_inputs
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.calibration.stored import load_calibration_table
from volvane.app.jobs.forecast.schemas import ForecastRequest
from volvane.app.jobs.forecast.standing import is_standing_forecast
from volvane.app.jobs.model_resolution import (
    ResolvedModel,
    get_default_drift,
    resolve_model,
    sample_parameter_values,
    select_scheme,
)
from volvane.app.prices.history import DEFAULT_PERIODS_PER_YEAR
from volvane.core.analysis.forecast import Forecast
from volvane.core.analysis.forecaster import PARAMETER_DRAW_COUNT, Forecaster
from volvane.core.analysis.holdout import (
    RollingBacktest,
    count_holdout_bars,
    get_default_refit_bars,
)
from volvane.core.analysis.moving_mean import add_moving_mean
from volvane.core.errors import InputError
from volvane.core.simulation.projection import Projection
from volvane.core.simulation.simulator import PathGenerator, TimeGrid

_MAX_PATH_STEPS = 1_000_000_000
_OVERHEAD_SECONDS = 0.02
_BYTES_PER_LEVEL_AND_BAR = 32


@dataclass(frozen=True, kw_only=True)
class ForecastSource:
    """A model that is ready to forecast.

    Attributes:
        model: The model at its point values.
        fit: Its calibration. None if the request gave parameters alone.
        posterior_draws: The table `draws` of `fit`, if it has one.
    """

    model: ResolvedModel
    fit: CalibrationResult | None
    posterior_draws: pl.DataFrame | None

    def apply_moving_mean(self, history: ForecastHistory) -> ForecastSource:
        """Return the source in the bars of the model's moving mean, or `self` if it has none.

        Raises:
            InputError: The request's `periods_per_year` is not that of the series.
        """
        model = self.model
        if (state := model.moving_mean) is None:
            return self
        sources = (history.forecaster.series, state)
        if not any(
            math.isclose(model.periods_per_year, source.periods_per_year) for source in sources
        ):
            raise InputError(
                "A money-market series is forecast in its own bars. Omit periods_per_year.",
                field="periods_per_year",
            )
        model = replace(
            model,
            drift=state.estimate_drift(),
            periods_per_year=state.periods_per_year,
            time_grid=model.time_grid._replace(dt=1 / state.periods_per_year),
        )
        return replace(self, model=model, posterior_draws=None)

    def build_forecast(self, request: ForecastRequest) -> Forecast:
        """Return the forecast whose paths mix over the last state and `posterior_draws`."""
        values = None
        if self.fit:
            values = sample_parameter_values(
                self.model, self.fit, self.posterior_draws, request.seed
            )
        generator = self.model.build_path_generator(values)
        return _build_forecast(request, generator, self.model.time_grid.dt)


@dataclass(frozen=True, kw_only=True)
class ForecastHistory:
    """The series that a forecast is fitted to, and backtested on.

    Attributes:
        estimation: The calibration's method and series.
        backtest: The refits. Its `holdout_count` is 0 if the forecast's own parameters are tested.
        forecaster: Repeats the forecast at other parameters and at earlier bars.
    """

    estimation: Estimation
    backtest: RollingBacktest
    forecaster: Forecaster

    @property
    def tested_bars(self) -> range:
        """Return the indices of the traded bars that the backtest predicts."""
        bar_count = len(self.forecaster.series.log_returns)
        return range(bar_count - (self.backtest.holdout_count or bar_count), bar_count)

    @property
    def tested_time_index(self) -> pl.Series:
        """Return the date, or the bar number, of each of `tested_bars`."""
        return self.estimation.data.get_last_traded_time_index(len(self.tested_bars))


@dataclass(frozen=True, kw_only=True)
class ForecastInputs:
    """What a forecast runs on.

    Attributes:
        submission: The request with its defaults resolved, and the cost of any fit of its series.
        request: The request of `submission`.
        source: None if the job must fit `request.series` first.
        history: None if the request gave parameters alone.
    """

    submission: JobSubmission
    request: ForecastRequest
    source: ForecastSource | None
    history: ForecastHistory | None


def load_forecast_inputs(database: Database, request: ForecastRequest) -> ForecastInputs:
    """Load the series or the calibration of `request`, and resolve its defaults."""
    validate_limit(
        request.paths * request.horizon[-1],
        limit=_MAX_PATH_STEPS,
        quantity="paths * horizon",
        field="paths",
    )
    if request.series:
        return _load_series_inputs(database, request)
    model = resolve_model(database, request, request.horizon[-1])
    request = model.resolve_defaults(request)
    history = None
    posterior_draws = None
    if calibration := model.calibration:
        estimation = load_calibration_inputs(database, calibration.request).estimation
        history = _build_history(request, estimation)
        request = request.model_copy(update={"refit_bars": history.backtest.refit_bars})
        if calibration.has_posterior:
            posterior_draws = load_calibration_table(database, calibration, "draws")
    source = ForecastSource(
        model=model,
        fit=calibration.result if calibration else None,
        posterior_draws=posterior_draws,
    )
    return ForecastInputs(
        submission=JobSubmission(
            request=request,
            cpu_seconds=0.0,
            warnings=model.warnings,
            ticker=model.ticker,
            model=model.name,
        ),
        request=request,
        source=source.apply_moving_mean(history) if history else source,
        history=history,
    )


def _load_series_inputs(database: Database, request: ForecastRequest) -> ForecastInputs:
    calibration_inputs = load_calibration_inputs(database, request.build_calibration_request())
    estimation = calibration_inputs.estimation
    selection = estimation.selection
    options = selection.options.model_dump(mode="json")
    resolved_fields = {
        "series": estimation.data.request,
        "method": selection.method,
        "parameters": selection.parameters,
        "options": options,
        "scheme": select_scheme(selection.model, request.scheme),
        "drift": request.drift or get_default_drift(selection.model, selection.method, options),
    }
    is_standing = is_standing_forecast(database, request, selection)
    history = _build_history(request.model_copy(update=resolved_fields), estimation)
    request = request.model_copy(
        update=resolved_fields | {"refit_bars": history.backtest.refit_bars}
    )
    return ForecastInputs(
        submission=replace(
            estimate_calibration_cost(calibration_inputs), request=request, is_standing=is_standing
        ),
        request=request,
        source=None,
        history=history,
    )


def _build_history(request: ForecastRequest, estimation: Estimation) -> ForecastHistory:
    """Plan the backtest of `request`, whose `scheme` and `drift` must be resolved."""
    series = estimation.data.series
    method = estimation.method
    holdout_count = 0 if method.takes_parameters else count_holdout_bars(series, request.holdout)
    refit_bars = request.refit_bars
    if refit_bars is None:
        refit_bars = get_default_refit_bars([method], holdout_count)
    uses_realized_drift = request.drift == "realised"
    allows_moving_mean = uses_realized_drift and not method.takes_parameters
    return ForecastHistory(
        estimation=estimation,
        backtest=RollingBacktest(
            model=add_moving_mean(estimation.model) if allows_moving_mean else estimation.model,
            method=method,
            problem=estimation.problem,
            holdout_count=holdout_count,
            refit_bars=refit_bars,
        ),
        forecaster=Forecaster(
            model=estimation.model,
            series=series.select_traded_bars(),
            horizons=tuple(request.horizon),
            levels=tuple(request.levels),
            scheme=str(request.scheme),
            uses_realized_drift=uses_realized_drift,
            allows_moving_mean=allows_moving_mean,
            seed=request.seed,
        ),
    )


def _build_forecast(request: ForecastRequest, generator: PathGenerator, dt: float) -> Forecast:
    return Forecast(
        path_generator=generator,
        path_count=request.paths,
        horizons=tuple(request.horizon),
        levels=tuple(request.levels),
        dt=dt,
        seed=request.seed,
    )


def _build_example_forecast(request: ForecastRequest, history: ForecastHistory) -> Forecast:
    """Return a forecast that costs as much as that of `request`, whose series is not yet fitted."""
    model = history.estimation.model
    time_grid = TimeGrid(
        step_count=1, dt=1 / DEFAULT_PERIODS_PER_YEAR, scheme=history.forecaster.scheme
    )
    generator = Projection(initial_volatility=request.initial_volatility).build_path_generator(
        model.simulator, model.example_parameters, time_grid
    )
    return _build_forecast(request, generator, time_grid.dt)


def estimate_forecast_cost(inputs: ForecastInputs) -> JobSubmission:
    """Return the resolved request, with the cost of the fit, the simulations and the backtest."""
    request = inputs.request
    history = inputs.history
    if inputs.source:
        forecast = inputs.source.build_forecast(request)
    else:
        assert history
        forecast = _build_example_forecast(request, history)
    cpu_seconds = inputs.submission.cpu_seconds + _OVERHEAD_SECONDS
    cpu_seconds += request.paths * forecast.cpu_seconds_per_path
    byte_count = 0
    if history:
        forecaster = history.forecaster
        cpu_seconds += history.backtest.estimate_cpu_seconds() + forecaster.estimate_cpu_seconds(
            draw_count=PARAMETER_DRAW_COUNT,
            origin_count=len(forecaster.select_origins(history.tested_bars)),
            seconds_per_path=forecast.cpu_seconds_per_path,
        )
        byte_count = _BYTES_PER_LEVEL_AND_BAR * len(request.levels) * len(history.tested_bars)
    return replace(
        inputs.submission,
        cpu_seconds=cpu_seconds,
        chunk_count=1,
        output_size=OutputSizeEstimate(byte_count, "levels"),
    )
