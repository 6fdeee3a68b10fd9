"""Running a forecast."""

from dataclasses import replace

import numpy as np

from volvane.app.jobs.calibration.output import build_calibration_output
from volvane.app.jobs.forecast.backtest import list_recomputable_tables, run_backtest
from volvane.app.jobs.forecast.inputs import ForecastHistory, ForecastInputs, ForecastSource
from volvane.app.jobs.forecast.schemas import ForecastRequest, ForecastResult
from volvane.app.jobs.forecast.standing import summarize_forecast
from volvane.app.jobs.model_resolution import add_projection, resolve_fitted_model
from volvane.app.jobs.outputs import JobOutput, build_data_frames
from volvane.core.analysis.forecast import RiskMeasures
from volvane.core.analysis.forecaster import PARAMETER_DRAW_COUNT, sample_marginal_parameters
from volvane.core.errors import InputError, Notice
from volvane.core.models.base import Calibration
from volvane.core.numerics.execution_context import ExecutionContext


def run_forecast(inputs: ForecastInputs, context: ExecutionContext) -> JobOutput[ForecastResult]:
    """Fit the series if there is one, simulate to the last horizon, and backtest the model."""
    request = inputs.request
    history = inputs.history
    source = inputs.source
    calibration = None
    warnings: list[Notice] = []
    if source is None:
        assert history
        with context.enter_stage(0.3):
            calibration = history.estimation.fit_model(context)
        source = _build_source(request, history, calibration, context)
        warnings += calibration.warnings
    parameter_draws = []
    if history and not source.model.moving_mean:
        with context.enter_stage(0.1):
            try:
                parameter_draws = _forecast_parameter_draws(source, history, calibration, context)
            except InputError as error:
                message = f"The intervals omit the error of the parameters. {error}"
                warnings.append(Notice(code="no_parameter_error", message=message))
    with context.enter_stage(0.2 if history else 1):
        horizons, columns = source.build_forecast(request).compute_output(context, parameter_draws)
    tables = build_data_frames(columns)
    backtest = None
    moving_mean_bars = 0
    fit = source.fit
    if history and fit:
        backtest_output = run_backtest(history, fit, context)
        backtest = backtest_output.result
        moving_mean_bars = backtest_output.moving_mean_bars
        warnings += backtest_output.warnings
        tables |= backtest_output.tables
        tables |= history.estimation.data.tables if request.series else source.model.price_tables
    if request.value:
        horizons = [horizon.add_money(request.value) for horizon in horizons]
    result = ForecastResult(
        model=source.model.name,
        horizons=horizons,
        value=request.value,
        drift=source.model.drift,
        moving_mean=source.model.moving_mean is not None,
        initial_volatility=request.initial_volatility,
        parameter_uncertainty=source.posterior_draws is not None,
        interval_sources=["monte_carlo", "parameters"] if parameter_draws else ["monte_carlo"],
        backtest=backtest,
        moving_mean_bars=moving_mean_bars,
        parameters=fit.parameters if fit else None,
        last_date=fit.last_date if fit else None,
        last_close=fit.last_close if fit else None,
        periods_per_year=source.model.periods_per_year,
        paths=request.paths,
        seed=request.seed,
    )
    return JobOutput(
        result=result,
        tables=tables,
        warnings=warnings,
        fits=summarize_forecast(request, fit, horizons[0]),
        recomputable_tables=list_recomputable_tables(inputs, backtest),
    )


def _build_source(
    request: ForecastRequest,
    history: ForecastHistory,
    calibration: Calibration,
    context: ExecutionContext,
) -> ForecastSource:
    """Prepare `calibration`, a fit of `request.series`, as a stored one would be."""
    output = build_calibration_output(history.estimation, calibration, context)
    fit = output.add_table_row_counts()
    try:
        model = resolve_fitted_model(fit, request.horizon[-1])
    except InputError as error:
        raise InputError(str(error), field="series") from error
    time_grid = model.time_grid._replace(scheme=history.forecaster.scheme)
    return ForecastSource(
        model=add_projection(
            replace(model, time_grid=time_grid), request, fit, history.estimation.data.series
        ),
        fit=fit,
        posterior_draws=output.tables.get("draws"),
    ).apply_moving_mean(history)


def _forecast_parameter_draws(
    source: ForecastSource,
    history: ForecastHistory,
    calibration: Calibration | None,
    context: ExecutionContext,
) -> list[RiskMeasures]:
    """Repeat the forecast at draws of the parameters. Returns [] if they have no error.

    `calibration` is the fit of this job, or None if `source` is a stored one.
    """
    estimation = history.estimation
    rng = np.random.default_rng(history.forecaster.seed)
    fit = source.fit
    assert fit
    # A stored fit has no covariance, so a fast method runs again to supply it.
    if calibration is None and estimation.method.calibrate_windows:
        calibration = estimation.fit_model(context)
    if source.posterior_draws is not None:
        rows = rng.integers(len(source.posterior_draws), size=PARAMETER_DRAW_COUNT)
        parameter_sets = source.posterior_draws.select(*fit.parameters)[rows].to_dicts()
    elif calibration and calibration.sample_parameters:
        parameter_sets = calibration.sample_parameters(PARAMETER_DRAW_COUNT, rng)
    else:
        parameter_sets = sample_marginal_parameters(fit.parameters, rng)
    model = source.model
    return history.forecaster.forecast_parameter_draws(
        parameter_sets, model.time_grid.dt, model.projection.initial_volatility, context
    )
