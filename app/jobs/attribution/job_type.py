"""The attribution job type."""

from volvane.app.jobs.attribution.charts import ATTRIBUTION_CHARTS
from volvane.app.jobs.attribution.figures import list_attribution_figures
from volvane.app.jobs.attribution.handler import run_attribution
from volvane.app.jobs.attribution.inputs import estimate_attribution_cost, load_attribution_inputs
from volvane.app.jobs.attribution.report import build_attribution_report
from volvane.app.jobs.attribution.schemas import AttributionRequest, AttributionResult
from volvane.app.jobs.base import JobType

ATTRIBUTION = JobType(
    name="attribution",
    summary="Say whether a fund beats its benchmarks",
    request_schema=AttributionRequest,
    result_schema=AttributionResult,
    load_inputs=load_attribution_inputs,
    estimate_cost=estimate_attribution_cost,
    run=run_attribution,
    build_report=build_attribution_report,
    charts=ATTRIBUTION_CHARTS,
    list_figures=list_attribution_figures,
)
