"""The comparison job type."""

from volvane.app.jobs.base import JobType
from volvane.app.jobs.comparison.charts import COMPARISON_CHARTS
from volvane.app.jobs.comparison.figures import list_comparison_figures
from volvane.app.jobs.comparison.handler import run_comparison
from volvane.app.jobs.comparison.inputs import estimate_comparison_cost, load_comparison_inputs
from volvane.app.jobs.comparison.report import build_comparison_report
from volvane.app.jobs.comparison.schemas import ComparisonRequest, ComparisonResult

COMPARISON = JobType(
    name="comparison",
    summary="Compare models on a series",
    request_schema=ComparisonRequest,
    result_schema=ComparisonResult,
    load_inputs=load_comparison_inputs,
    estimate_cost=estimate_comparison_cost,
    run=run_comparison,
    build_report=build_comparison_report,
    charts=COMPARISON_CHARTS,
    list_figures=list_comparison_figures,
)
