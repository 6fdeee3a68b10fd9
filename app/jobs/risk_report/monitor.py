"""The events of scheduled risk reports: limits that are exceeded, and those that hold again."""

from volvane.app.db.database import Database
from volvane.app.jobs.risk_report.results import RiskReportResult
from volvane.app.jobs.risk_report.schemas import RiskReportRequest
from volvane.app.portfolios.limits import LimitCheck, format_limit_subject
from volvane.app.portfolios.schemas import RiskLimit
from volvane.app.schedules.event_schemas import Change
from volvane.app.schedules.monitor import Baseline, Monitor, Observation, ScheduledJob
from volvane.core.base_model import Record


class LimitState(Record):
    """The limits that the last report exceeded."""

    exceeded_limits: list[RiskLimit]


def observe_limits(
    _: Database,
    job: ScheduledJob[RiskReportRequest, RiskReportResult],
    baseline: Baseline[LimitState] | None,
) -> Observation[LimitState]:
    """Report each limit that `job` crosses. One that stays exceeded is not reported again."""
    previous_limits = baseline.state.exceeded_limits if baseline else []
    checks = {check.extract_limit(): check for check in job.result.limits}
    return Observation(
        state=LimitState(
            exceeded_limits=[limit for limit, check in checks.items() if check.is_exceeded]
        ),
        changes=[
            _describe_crossing(check)
            for limit, check in checks.items()
            if check.is_exceeded != (limit in previous_limits)
        ],
    )


def _describe_crossing(check: LimitCheck) -> Change:
    relation = "above" if check.is_exceeded else "back within"
    return Change(
        kind="limit_exceeded" if check.is_exceeded else "limit_restored",
        message=f"The {format_limit_subject(check)} is {check.format_amount(check.value)}, "
        f"{relation} its limit of {check.format_amount(check.maximum)}.",
        details=check.model_dump(exclude={"is_exceeded"}),
    )


RISK_REPORT_MONITOR = Monitor[RiskReportRequest, RiskReportResult, LimitState](
    state_schema=LimitState, observe_job=observe_limits
)
