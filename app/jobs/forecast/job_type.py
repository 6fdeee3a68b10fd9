"""The forecast job type."""

from volvane.app.jobs.base import JobType
from volvane.app.jobs.forecast.backtest import recompute_backtest_table
from volvane.app.jobs.forecast.charts import FORECAST_CHARTS
from volvane.app.jobs.forecast.figures import list_forecast_figures
from volvane.app.jobs.forecast.handler import run_forecast
from volvane.app.jobs.forecast.inputs import estimate_forecast_cost, load_forecast_inputs
from volvane.app.jobs.forecast.monitor import FORECAST_MONITOR
from volvane.app.jobs.forecast.report import build_forecast_report
from volvane.app.jobs.forecast.schemas import ForecastRequest, ForecastResult

FORECAST = JobType(
    name="forecast",
    summary="Forecast volatility and risk",
    request_schema=ForecastRequest,
    result_schema=ForecastResult,
    load_inputs=load_forecast_inputs,
    estimate_cost=estimate_forecast_cost,
    run=run_forecast,
    build_report=build_forecast_report,
    charts=FORECAST_CHARTS,
    monitor=FORECAST_MONITOR,
    recompute_tables=recompute_backtest_table,
    list_figures=list_forecast_figures,
)
