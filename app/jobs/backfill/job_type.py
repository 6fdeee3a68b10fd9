"""The backfill job type."""

from volvane.app.jobs.backfill.charts import BACKFILL_CHARTS
from volvane.app.jobs.backfill.figures import list_backfill_figures
from volvane.app.jobs.backfill.handler import run_backfill
from volvane.app.jobs.backfill.inputs import estimate_backfill_cost, load_backfill_inputs
from volvane.app.jobs.backfill.report import build_backfill_report
from volvane.app.jobs.backfill.schemas import BackfillRequest, BackfillResult
from volvane.app.jobs.base import JobType

BACKFILL = JobType(
    name="backfill",
    summary="Fit a ticker's past windows",
    request_schema=BackfillRequest,
    result_schema=BackfillResult,
    load_inputs=load_backfill_inputs,
    estimate_cost=estimate_backfill_cost,
    run=run_backfill,
    build_report=build_backfill_report,
    charts=BACKFILL_CHARTS,
    list_figures=list_backfill_figures,
)
