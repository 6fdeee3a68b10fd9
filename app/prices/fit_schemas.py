"""Schemas for summaries of a ticker's fits: its parameter history and its watchlist entry."""

from datetime import date, datetime
from typing import Self

from pydantic import Field, JsonValue

from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.prices.schemas import Ticker
from volvane.app.schemas.fields import IsoDate
from volvane.app.schemas.models import ModelName
from volvane.core.analysis.verdict import Verdict, VerdictRule
from volvane.core.base_model import Record
from volvane.core.estimates import Estimate, Unknown

STANDING_RISK_LEVEL = 0.99


class Fit(Record):
    """A model's estimates on one window of a ticker's prices."""

    ticker: str
    model: str
    method: str
    snapshot: str
    first_date: date
    last_date: date
    parameters: dict[str, Estimate | Unknown]
    volatility: Estimate | None
    """Annual, at the last close."""
    verdict: Verdict | None = None
    """Of a recommendation."""
    verdict_rule: VerdictRule | None = None
    """Which rule gave the verdict."""
    p_value: float | None = None
    """Of the verdict, allowing for the strategies tried, but not for other tickers."""
    value_at_risk: Estimate | None = None
    """Of a forecast: over the next bar, at 99%."""
    is_copy: bool = False
    """Whether it stays out of the history: a forecast's, or one taken from a calibration."""

    @classmethod
    def from_calibration(
        cls, ticker: str, result: CalibrationResult, **extra_fields: object
    ) -> Self:
        """Summarise the calibration `result` of `ticker`. `extra_fields` sets the other fields."""
        volatility = result.derived.get("current_volatility")
        return cls(
            ticker=ticker,
            volatility=volatility if isinstance(volatility, Estimate) else None,
            **extra_fields,
            **{name: value for name, value in result if name in cls.model_fields},
        )


class StoredFit(Fit):
    """A fit, and the job that made it."""

    job: str | None
    """Null once retention has deleted the job."""
    options: dict[str, JsonValue] | None
    """Of `method`, as the job's request has them. Null for a job that takes none."""
    created_at: datetime
    is_standing: bool
    """Whether the job was scheduled or had default settings. Any other is a what-if."""


class FitQuery(Record):
    """Which fits to list."""

    model: ModelName | None = None
    since: IsoDate | None = None
    """The earliest end of a window."""
    limit: int = Field(default=1000, ge=1, le=10_000)
    """Of more, the latest are given."""


class FitHistory(Record):
    """Fits by the end of their window, oldest first."""

    items: list[StoredFit]


class Watched(Ticker):
    """A ticker, its latest fit, and its standing verdict and forecast."""

    fit: StoredFit | None
    recommendation: StoredFit | None
    """Its `verdict` is that of the ticker alone."""
    forecast: StoredFit | None
    verdict: Verdict | None
    """With the false discovery rate over all tickers that have a verdict controlled at 10%."""
    adjusted_p_value: float | None
    """Allowing for those tickers. Null unless the ticker is active alone."""
    is_verdict_stale: bool
    """Whether prices were added or corrected after `recommendation`."""
    is_forecast_stale: bool


class Watchlist(Record):
    """Every ticker, by symbol."""

    items: list[Watched]
