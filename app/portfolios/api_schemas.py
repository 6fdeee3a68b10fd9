"""The request and response bodies of the portfolio routes."""

from datetime import datetime

from pydantic import ConfigDict, Field, StrictBool

from volvane.app.portfolios.report_summary import ReportSummary
from volvane.app.portfolios.schemas import (
    MAX_RISK_LIMITS,
    Holdings,
    PortfolioDefinition,
    PortfolioName,
    PortfolioValue,
    RiskLimit,
)
from volvane.core.base_model import Record
from volvane.core.errors import Notice


class _NameField(Record):
    """A base class that puts `name` first."""

    name: PortfolioName
    """Up to 80 characters, with no slash."""


class PortfolioRequest(PortfolioDefinition, _NameField):
    """Store holdings under a name, for risk reports and schedules."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"name": "Example", "holdings": [{"ticker": "SIMULATED-INDEX", "weight": 0.6}]}
            ]
        }
    )


class PortfolioChange(Record):
    """The fields to change. The others stay as they are."""

    name: PortfolioName | None = None
    holdings: Holdings | None = None
    value: PortfolioValue | None = None
    """Null removes it."""
    percent: StrictBool | None = None
    """Whether the weights in `holdings` are in percent."""
    limits: list[RiskLimit] = Field(default=[], max_length=MAX_RISK_LIMITS)


class StoredReport(ReportSummary):
    """A report in brief, and the job that has all of it."""

    job: str
    created_at: datetime


class StoredPortfolio(PortfolioRequest):
    """A stored portfolio. Its weights are fractions."""

    report: StoredReport | None
    """The latest."""
    is_report_stale: bool
    """Whether the portfolio or any of its prices changed after `report`."""
    warnings: list[Notice]
    created_at: datetime
    updated_at: datetime
    links: dict[str, str]


class PortfolioList(Record):
    """Every portfolio, by name."""

    items: list[StoredPortfolio]


class ReportPage(Record):
    """A portfolio's reports, newest first."""

    items: list[StoredReport]
    next: str | None
