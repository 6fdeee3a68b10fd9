"""The backtest job type."""

from volvane.app.jobs.backtest.charts import BACKTEST_CHARTS
from volvane.app.jobs.backtest.figures import list_backtest_figures
from volvane.app.jobs.backtest.handler import run_backtest
from volvane.app.jobs.backtest.inputs import estimate_backtest_cost, load_backtest_inputs
from volvane.app.jobs.backtest.report import build_backtest_report
from volvane.app.jobs.backtest.schemas import BacktestRequest, BacktestResult
from volvane.app.jobs.base import JobType

BACKTEST = JobType(
    name="backtest",
    summary="Trade strategies on a history",
    request_schema=BacktestRequest,
    result_schema=BacktestResult,
    load_inputs=load_backtest_inputs,
    estimate_cost=estimate_backtest_cost,
    run=run_backtest,
    build_report=build_backtest_report,
    charts=BACKTEST_CHARTS,
    list_figures=list_backtest_figures,
)
