"""The recommendation job type."""

from volvane.app.jobs.base import JobType
from volvane.app.jobs.recommendation.charts import RECOMMENDATION_CHARTS
from volvane.app.jobs.recommendation.figures import list_recommendation_figures
from volvane.app.jobs.recommendation.handler import (
    recompute_recommendation_tables,
    run_recommendation,
)
from volvane.app.jobs.recommendation.inputs import (
    estimate_recommendation_cost,
    load_recommendation_inputs,
)
from volvane.app.jobs.recommendation.monitor import RECOMMENDATION_MONITOR
from volvane.app.jobs.recommendation.report import build_recommendation_report
from volvane.app.jobs.recommendation.schemas import RecommendationRequest, RecommendationResult

RECOMMENDATION = JobType(
    name="recommendation",
    summary="Say whether trading beats holding",
    request_schema=RecommendationRequest,
    result_schema=RecommendationResult,
    load_inputs=load_recommendation_inputs,
    estimate_cost=estimate_recommendation_cost,
    run=run_recommendation,
    build_report=build_recommendation_report,
    recompute_tables=recompute_recommendation_tables,
    charts=RECOMMENDATION_CHARTS,
    monitor=RECOMMENDATION_MONITOR,
    list_figures=list_recommendation_figures,
)
