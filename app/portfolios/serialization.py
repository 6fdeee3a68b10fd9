"""Converts the rows of portfolios and their reports to response bodies."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from volvane.app.db import portfolio_reports, tickers
from volvane.app.db.database import Database
from volvane.app.db.json_symbols import iterate_symbols
from volvane.app.db.portfolio_reports import ReportRow
from volvane.app.db.portfolios import PortfolioRow
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.prices.unknown_symbols import describe_unknown_symbols
from volvane.core.errors import Notice


def serialize_portfolios(database: Database, rows: Sequence[PortfolioRow]) -> list[dict[str, Any]]:
    """Return `rows` in the shape of the API's `StoredPortfolio`."""
    if not rows:
        return []
    reports = portfolio_reports.get_latest_reports(database)
    symbols = set(iterate_symbols([row["definition"] for row in rows]))
    held_tickers = tickers.find_tickers(database, symbols)
    return [_serialize_portfolio(row, reports.get(row["name"]), held_tickers) for row in rows]


def serialize_report(row: ReportRow) -> dict[str, Any]:
    """Return `row` in the shape of the API's `StoredReport`."""
    return {**row["summary"], "job": row["job"], "created_at": row["created_at"]}


def _serialize_portfolio(
    row: PortfolioRow, report: ReportRow | None, held_tickers: Mapping[str, TickerRow]
) -> dict[str, Any]:
    symbols = list(iterate_symbols(row["definition"]))
    update_times = [held_tickers[name]["updated_at"] for name in symbols if name in held_tickers]
    last_update = max([row["updated_at"], *update_times])
    warnings = []
    if description := describe_unknown_symbols(symbols, held_tickers):
        message = f"{description} Reports fail until the prices are stored or the holding removed."
        warnings.append(Notice(code="unknown_ticker", message=message))
    page_path = f"/portfolios/{quote(row['name'], safe='')}"
    return {
        "name": row["name"],
        **row["definition"],
        "report": report and serialize_report(report),
        "is_report_stale": report is not None and last_update > report["created_at"],
        "warnings": warnings,
        "created_at": row["created_at"],
        "updated_at": row["updated_at"],
        "links": {
            "self": f"/v1{page_path}",
            "reports": f"/v1{page_path}/reports",
            "page": page_path,
        },
    }
