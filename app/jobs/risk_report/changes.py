"""Comparing a risk report with an earlier one."""

from collections.abc import Sequence

from volvane.app.db import jobs
from volvane.app.db.database import Database
from volvane.app.jobs.risk_report.results import (
    HoldingChange,
    HoldingSummary,
    RiskChange,
    RiskReportResult,
)
from volvane.app.jobs.risk_report.schemas import Baseline, BaselineHolding, RiskReportRequest
from volvane.app.prices.series_loader import attribute_errors_to
from volvane.core.analysis.portfolio_risk.measures import PortfolioHorizon, PortfolioRisk
from volvane.core.errors import InputError

RISK_REPORT_KIND = "risk-report"


def find_last_report(database: Database, portfolio: str) -> str | None:
    """Return the id of the latest successful risk report of the stored `portfolio`, if any."""
    filters = {"kind": RISK_REPORT_KIND, "portfolio": portfolio, "status": "succeeded"}
    rows, _ = jobs.list_jobs(database, filters, cursor=None, limit=1)
    return rows[0]["id"] if rows else None


def load_risk_report(database: Database, job_id: str, field: str) -> RiskReportResult:
    """Load the result of the report `job_id`, or raise `InputError` for the request's `field`."""
    with attribute_errors_to(field):
        job = jobs.get_job(database, job_id)
    if job["kind"] != RISK_REPORT_KIND or job["result"] is None:
        raise InputError(
            f"Job {job_id} is not a risk report that has succeeded: its kind is {job['kind']}, "
            f"and its status is {job['status']}.",
            field=field,
        )
    return RiskReportResult.model_validate(job["result"])


def load_baseline(database: Database, job_id: str, request: RiskReportRequest) -> Baseline | None:
    """Load the report `job_id` at the longest horizon and highest level that `request` shares.

    Returns:
        None if they share no horizon or no level.

    Raises:
        InputError: The job is not a successful risk report.
    """
    result = load_risk_report(database, job_id, "previous")
    shared_figures = [
        (horizon, risk)
        for horizon in result.horizons
        for risk in horizon.risk
        if horizon.horizon in request.horizon and risk.level in request.levels
    ]
    if not shared_figures:
        return None
    horizon, risk = shared_figures[-1]
    return Baseline(
        job=job_id,
        last_date=result.last_date,
        horizon=horizon.horizon,
        level=risk.level,
        volatility=horizon.volatility.estimate,
        value_at_risk=risk.value_at_risk.estimate,
        holdings=[
            BaselineHolding(
                label=holding.label,
                weight=holding.weight,
                expected_shortfall=contribution.expected_shortfall,
            )
            for holding, contribution in zip(result.holdings, risk.contributions, strict=True)
        ],
    )


def compute_risk_change(
    baseline: Baseline,
    holdings: Sequence[HoldingSummary],
    horizons: Sequence[PortfolioHorizon],
    untraded_horizons: Sequence[PortfolioHorizon],
) -> RiskChange:
    """Split the change since `baseline` into a step due to the market, and one due to the weights.

    Args:
        baseline: The earlier figures.
        holdings: Today's holdings.
        horizons: Their risk.
        untraded_horizons: Today's risk at the earlier weights. A holding that is gone has no
            prices here, so all of its change counts as due to the weights.
    """
    horizon, risk = _select_figures(horizons, baseline)
    _, untraded_risk = _select_figures(untraded_horizons, baseline)
    weights = {row.label: row.weight for row in holdings}
    previous_weights = {row.label: row.weight for row in baseline.holdings}
    previous_parts = {row.label: row.expected_shortfall for row in baseline.holdings}
    parts = {row.label: row.expected_shortfall for row in risk.contributions}
    untraded_parts = previous_parts | {
        row.label: row.expected_shortfall for row in untraded_risk.contributions
    }
    return RiskChange(
        previous=baseline.job,
        previous_date=baseline.last_date,
        horizon=baseline.horizon,
        level=baseline.level,
        volatility=horizon.volatility.estimate - baseline.volatility,
        value_at_risk=risk.value_at_risk.estimate - baseline.value_at_risk,
        expected_shortfall=sum(parts.values()) - sum(previous_parts.values()),
        holdings=[
            HoldingChange(
                label=label,
                previous_weight=previous_weights.get(label, 0),
                weight=weights.get(label, 0),
                from_weights=parts.get(label, 0) - untraded_parts[label],
                from_market=untraded_parts[label] - previous_parts.get(label, 0),
            )
            for label in weights | previous_weights
        ],
    )


def _select_figures(
    horizons: Sequence[PortfolioHorizon], baseline: Baseline
) -> tuple[PortfolioHorizon, PortfolioRisk]:
    horizon = next(horizon for horizon in horizons if horizon.horizon == baseline.horizon)
    return horizon, next(risk for risk in horizon.risk if risk.level == baseline.level)
