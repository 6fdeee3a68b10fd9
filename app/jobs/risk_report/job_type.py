"""The risk report job type."""

from volvane.app.jobs.base import JobType
from volvane.app.jobs.risk_report.changes import RISK_REPORT_KIND
from volvane.app.jobs.risk_report.charts import RISK_REPORT_CHARTS
from volvane.app.jobs.risk_report.handler import recompute_risk_tables, run_risk_report
from volvane.app.jobs.risk_report.inputs import estimate_risk_report_cost, load_risk_report_inputs
from volvane.app.jobs.risk_report.monitor import RISK_REPORT_MONITOR
from volvane.app.jobs.risk_report.report import build_risk_report
from volvane.app.jobs.risk_report.results import RiskReportResult
from volvane.app.jobs.risk_report.schemas import RiskReportRequest

RISK_REPORT = JobType(
    name=RISK_REPORT_KIND,
    summary="Report a portfolio's risk",
    request_schema=RiskReportRequest,
    result_schema=RiskReportResult,
    load_inputs=load_risk_report_inputs,
    estimate_cost=estimate_risk_report_cost,
    run=run_risk_report,
    build_report=build_risk_report,
    charts=RISK_REPORT_CHARTS,
    recompute_tables=recompute_risk_tables,
    monitor=RISK_REPORT_MONITOR,
    takes_portfolio=True,
)
