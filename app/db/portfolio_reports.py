"""The summaries of the risk reports that are listed under each portfolio."""

from datetime import datetime
from typing import Any, TypedDict

from sqlalchemy import Select, select

from volvane.app.db.database import Database
from volvane.app.db.schema import jobs, portfolios


class ReportRow(TypedDict):
    """A job that has succeeded. Its `summary` is a `ReportSummary` as JSON."""

    job: str
    portfolio: str
    created_at: datetime
    summary: dict[str, Any]


_SELECT_REPORTS = select(
    jobs.c.id.label("job"),
    *jobs.c["portfolio", "created_at"],
    jobs.c.portfolio_summary.label("summary"),
).where(jobs.c.portfolio_summary.is_not(None))


def list_reports(
    database: Database, name: str, cursor: int | None, limit: int
) -> tuple[list[ReportRow], int | None]:
    """Return a page of the reports of the portfolio `name`, newest first, and the next `cursor`."""
    query = _SELECT_REPORTS.where(jobs.c.portfolio == name)
    return database.fetch_page(
        ReportRow, query, cursor_column=jobs.c.number, cursor=cursor, limit=limit
    )


def get_latest_reports(database: Database) -> dict[str, ReportRow]:
    """Map the name of each portfolio that has a report to its latest one."""
    query = _SELECT_REPORTS.where(jobs.c.number.in_(select_latest_report_numbers()))
    return {row["portfolio"]: row for row in database.fetch_typed_rows(ReportRow, query)}


def select_latest_report_numbers() -> Select[Any]:
    """Select the job `number` of the latest report of each portfolio that has one."""
    report = jobs.alias()
    latest_number = (
        select(report.c.number)
        .where(report.c.portfolio == portfolios.c.name, report.c.portfolio_summary.is_not(None))
        .order_by(report.c.number.desc())
        .limit(1)
        .correlate(portfolios)
        .scalar_subquery()
    )
    return select(latest_number).select_from(portfolios).where(latest_number.is_not(None))
