"""The typed rows of tickers."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import TypedDict

from volvane.app.db.database import get_columns
from volvane.app.db.schema import tickers


class StoredTickerRow(TypedDict):
    """The columns of `tickers`."""

    symbol: str
    snapshot: str
    warnings: list[dict[str, str]]
    updated_at: datetime
    splits: dict[str, float]
    checked_at: datetime | None


class SnapshotSummaryRow(TypedDict):
    """The extent of a snapshot's prices."""

    rows: int
    first_date: date
    last_date: date
    first_close: float
    last_close: float
    periods_per_year: float


class TickerRow(StoredTickerRow, SnapshotSummaryRow):
    """A ticker with a summary of its current snapshot, as in the API's `Ticker`."""


TICKER_COLUMNS = get_columns(tickers, StoredTickerRow)


def parse_splits(splits: Mapping[str, float]) -> dict[date, float]:
    """Return the stored JSON `splits` with dates as its keys."""
    return {date.fromisoformat(day): ratio for day, ratio in splits.items()}
