"""The backtest of a forecast, at one bar and at its longest horizon."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.forecast.inputs import ForecastHistory, ForecastInputs
from volvane.app.jobs.forecast.schemas import ForecastResult
from volvane.app.jobs.outputs import TableLoader
from volvane.core.analysis.holdout import FittedWindow, HoldoutPredictions, predict_windows
from volvane.core.analysis.var_backtest import RiskBacktest, RiskHistory
from volvane.core.errors import InputError, Notice
from volvane.core.estimates import get_point_estimates
from volvane.core.numerics.execution_context import ExecutionContext


class BacktestOutput(NamedTuple):
    """The tests, the tables `backtest` and `horizon_backtest`, and the warnings.

    `moving_mean_bars` is the field of `ForecastResult`.
    """

    result: RiskBacktest | None
    tables: dict[str, pl.DataFrame]
    warnings: list[Notice]
    moving_mean_bars: int = 0


def run_backtest(
    history: ForecastHistory, fit: CalibrationResult, context: ExecutionContext
) -> BacktestOutput:
    """Backtest with refits, or at the parameters of `fit` if no bar is held out.

    If the model rejects a window, the output has a warning in place of the affected tests.
    """
    try:
        with context.enter_stage(0.3):
            predictions = _predict_tested_bars(history, fit, context)
    except InputError as error:
        notice = Notice(code="no_backtest", message=f"There is no backtest. {error}")
        return BacktestOutput(result=None, tables={}, warnings=[notice])
    tested_bars = history.tested_bars
    time_index = history.tested_time_index
    tables = {"backtest": _build_table(time_index, predictions.risk)}
    warnings = []
    longest_horizon = None
    if origins := history.forecaster.select_origins(tested_bars):
        try:
            risk = history.forecaster.forecast_origins(predictions.windows, origins, context)
        except InputError as error:
            message = f"There is no backtest at the longest horizon. {error}"
            warnings.append(Notice(code="no_horizon_backtest", message=message))
        else:
            longest_horizon = risk.run_tests()
            last_rows = [origin + risk.horizon - 1 - tested_bars.start for origin in origins]
            tables["horizon_backtest"] = _build_table(time_index.gather(last_rows), risk)
    one_bar = predictions.risk.run_tests()
    is_refitted = history.backtest.holdout_count > 0
    result = RiskBacktest(
        in_sample=not is_refitted and not history.estimation.method.takes_parameters,
        observations=one_bar.observations,
        first_date=None if history.estimation.data.dates is None else time_index[0],
        levels=one_bar.levels,
        short_levels=one_bar.short_levels,
        refit_bars=history.backtest.refit_bars if is_refitted else 0,
        fits=len(predictions.windows),
        longest_horizon=longest_horizon,
    )
    return BacktestOutput(
        result=result,
        tables=tables,
        warnings=warnings + result.build_warnings(),
        moving_mean_bars=sum(
            len(window.bars)
            for window in predictions.windows
            if history.forecaster.fit_moving_mean(window)
        ),
    )


def list_recomputable_tables(
    inputs: ForecastInputs, backtest: RiskBacktest | None
) -> frozenset[str]:
    """Name the table `backtest` if fast, deterministic refits of the request's series gave it."""
    history = inputs.history
    has_fast_refits = (
        history and history.backtest.holdout_count and history.backtest.method.calibrate_windows
    )
    return frozenset({"backtest"} if backtest and inputs.request.series and has_fast_refits else ())


def recompute_backtest_table(
    inputs: ForecastInputs,
    result: ForecastResult,
    _load_table: TableLoader,
    context: ExecutionContext,
) -> dict[str, pl.DataFrame]:
    """Return the recomputable table of an archived forecast."""
    history = inputs.history
    assert history
    backtest = history.backtest
    if not result.moving_mean_bars:
        backtest = replace(backtest, model=history.estimation.model)
    predictions = backtest.predict_holdout(history.forecaster.levels, context)
    return {"backtest": _build_table(history.tested_time_index, predictions.risk)}


def _predict_tested_bars(
    history: ForecastHistory, fit: CalibrationResult, context: ExecutionContext
) -> HoldoutPredictions:
    backtest = history.backtest
    levels = history.forecaster.levels
    if backtest.holdout_count:
        return backtest.predict_holdout(levels, context)
    window = FittedWindow(get_point_estimates(fit.parameters), history.tested_bars)
    return predict_windows(backtest.model, backtest.problem, [window], levels, context)


def _build_table(time_index: pl.Series, risk: RiskHistory) -> pl.DataFrame:
    return pl.DataFrame({time_index.name: time_index} | risk.build_columns())
