"""The request and response schemas of schedules and runs."""

from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal, Self
from zoneinfo import available_timezones

from cronsim import CronSimError
from pydantic import ConfigDict, Field, StrictBool, create_model, field_validator, model_validator

from volvane.app.db.schema import ItemStatus
from volvane.app.portfolios.schemas import PortfolioName
from volvane.app.schedules.cron import compute_next_tick
from volvane.app.schedules.job_template import JobTemplate, build_field_error
from volvane.app.schemas.fields import Id, Symbol
from volvane.core.base_model import Record
from volvane.core.errors import Notice

_MAX_TICKERS = 5000
_MAX_PORTFOLIOS = 200
_get_timezone_names = cache(available_timezones)


class _ScheduleSettings(Record):
    """What a schedule runs on, and when."""

    name: str = Field(default="", max_length=100, pattern=r"^\P{C}*$")
    tickers: list[Symbol] = Field(default=[], max_length=_MAX_TICKERS, fail_fast=True)
    """Each gets its own job."""
    portfolios: list[PortfolioName] = Field(default=[], max_length=_MAX_PORTFOLIOS, fail_fast=True)
    """The names of stored portfolios, in place of tickers."""
    cron: str = Field(max_length=200)
    """Minute, hour, day of the month, month and day of the week."""
    timezone: str = "UTC"
    """Such as Europe/Warsaw."""
    provider: Id | None = None
    """Where each run fetches the prices. Without one, it takes what is stored."""
    paused: StrictBool = False

    @field_validator("tickers", "portfolios")
    @classmethod
    def _deduplicate_names(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names))

    @field_validator("cron")
    @classmethod
    def _validate_cron(cls, cron: str) -> str:
        try:
            if compute_next_tick(cron, "UTC", datetime.now(UTC)) is None:
                raise ValueError("No date matches this expression")
        except CronSimError as error:
            raise ValueError(f"{error}. Write five fields, like 30 6 * * MON-FRI") from error
        return cron

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        if name not in _get_timezone_names():
            raise ValueError("Expected an IANA time zone name, such as UTC or America/New_York")
        return name


class ScheduleRequest(JobTemplate, _ScheduleSettings):
    """At set times, refresh the prices of some tickers or portfolios, and run a job on each."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"tickers": ["SIMULATED-INDEX"], "cron": "30 6 * * MON-FRI", "timezone": "UTC"}
            ]
        }
    )

    @model_validator(mode="after")
    def _validate_subjects(self) -> Self:
        takes_portfolio = self.job_type.takes_portfolio
        expected_field = "portfolios" if takes_portfolio else "tickers"
        other_field = "tickers" if takes_portfolio else "portfolios"
        if getattr(self, other_field):
            message = f"The kind {self.kind} runs on {expected_field}, not on {other_field}"
            raise build_field_error(other_field, message)
        if not getattr(self, expected_field):
            raise build_field_error(expected_field, f"Give one or more {expected_field}")
        return self


ScheduleChange: Any = create_model(
    "ScheduleChange",
    __base__=Record,
    __doc__="The fields to change. The others stay as they are.",
    **{  # type: ignore[call-overload]
        name: (field.annotation, Field(default_factory=lambda: None))
        for name, field in ScheduleRequest.model_fields.items()
    },
)


class RunSummary(Record):
    """One run of a schedule."""

    id: str
    schedule: str
    trigger: Literal["tick", "catch_up", "manual"]
    tick: datetime | None
    """When it was due: for a catch-up, the first tick that was missed."""
    status: Literal["running", "finished"]
    counts: dict[ItemStatus, int]
    created_at: datetime
    finished_at: datetime | None
    links: dict[str, str]


class RunItem(Record):
    """What a run did with one ticker or portfolio."""

    ticker: str | None
    portfolio: str | None
    status: ItemStatus
    message: str | None
    snapshot: str | None
    job: str | None
    """If it was skipped, the job whose result still stands."""
    finished_at: datetime | None


class ScheduleRun(RunSummary):
    """A run, with a record for each ticker and portfolio."""

    items: list[RunItem]


class RunPage(Record):
    """Runs, newest first."""

    items: list[RunSummary]
    next: str | None


class Schedule(ScheduleRequest):
    """A stored schedule."""

    id: str
    next_run_at: datetime | None
    """Null while it is paused."""
    last_run: RunSummary | None
    warnings: list[Notice]
    """What would make its next run fail, such as an unknown ticker."""
    created_at: datetime
    links: dict[str, str]


class ScheduleList(Record):
    """Every schedule, oldest first."""

    items: list[Schedule]
