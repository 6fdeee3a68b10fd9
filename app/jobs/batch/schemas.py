"""Batch jobs."""

from typing import Any

from pydantic import Field, JsonValue, field_validator

from volvane.app.db.schema import Status
from volvane.app.jobs.figures import FigureFormat, FigureValue
from volvane.app.jobs.schemas import JobResult
from volvane.app.schemas.fields import Id, Splits, Symbol
from volvane.core.base_model import Record

MAX_BATCH_TICKERS = 5000

_SHARED_SERIES_FIELDS = ("start", "end", "periods_per_year", "clean", "variance")


class PinnedSnapshot(Record):
    """A ticker's prices when a batch was submitted, with its answers about splits."""

    snapshot: Id
    splits: Splits = Field(default_factory=dict)


class BatchRequest(Record):
    """Run one job type on each of many tickers."""

    kind: Id = "recommendation"
    """A job type that takes a series."""
    tickers: list[Symbol] = Field(min_length=1, max_length=MAX_BATCH_TICKERS, fail_fast=True)
    request: dict[Id, JsonValue] = Field(default_factory=dict)
    """That job type's request. Its `series` is left out, or has only settings such as `start`."""
    snapshots: dict[Symbol, PinnedSnapshot] = Field(
        default_factory=dict, max_length=MAX_BATCH_TICKERS, json_schema_extra={"readOnly": True}
    )
    """By default each ticker's current one."""

    @field_validator("tickers")
    @classmethod
    def _deduplicate_tickers(cls, symbols: list[str]) -> list[str]:
        return list(dict.fromkeys(symbols))

    @field_validator("request")
    @classmethod
    def _validate_shared_series(cls, request: dict[str, JsonValue]) -> dict[str, JsonValue]:
        series = request.get("series") or {}
        if not isinstance(series, dict) or series.keys() - _SHARED_SERIES_FIELDS:
            raise ValueError(
                "The tickers are the series, so series may have only "
                f"{', '.join(_SHARED_SERIES_FIELDS)}"
            )
        return request

    def build_series_fields(self, ticker: str) -> dict[str, Any]:
        """Return the fields of the series of `ticker`, with its snapshot if that is pinned."""
        pinned = self.snapshots.get(ticker)
        return {"ticker": ticker} | (pinned.model_dump(mode="json") if pinned else {})


class SummaryColumn(Record):
    """A headline figure of the batch's job type."""

    name: str
    label: str
    format: FigureFormat


class BatchItem(Record):
    """The outcome for one ticker."""

    ticker: str
    status: Status
    job: str | None
    """Null if the job was deleted before the batch ended."""
    figures: dict[str, FigureValue]
    """By column name. Empty unless the job succeeded."""
    warnings: list[str]
    """The codes of the job's warnings."""
    error: str | None


class BatchResult(JobResult):
    """An item for each ticker, in the order of the request. Table `summary` has the same."""

    kind: str
    counts: dict[Status, int]
    columns: list[SummaryColumn]
    items: list[BatchItem]
    false_discovery_rate: float | None
    """That of the figure `verdict`, if the job type gives one. `verdict_alone` is each job's."""
