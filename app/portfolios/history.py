"""Loading the history of a portfolio's risk reports."""

from volvane.app.db import portfolio_reports
from volvane.app.db.database import Database
from volvane.app.portfolios.api_schemas import StoredReport
from volvane.app.portfolios.serialization import serialize_report

_MAX_REPORTS = 1000


def load_recent_reports(database: Database, name: str) -> list[StoredReport]:
    """Return the reports that the page and the chart of the portfolio `name` show, newest first."""
    rows, _ = portfolio_reports.list_reports(database, name, cursor=None, limit=_MAX_REPORTS)
    return [StoredReport.model_validate(serialize_report(row)) for row in rows]
