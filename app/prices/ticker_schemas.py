"""Request and response schemas for managing tickers and their snapshots."""

from datetime import date, datetime
from typing import Literal

from pydantic import Field

from volvane.app.prices.schemas import AppendOptions, Ticker, UploadOptions
from volvane.app.schemas.fields import MAX_SPLITS, IsoDate, SplitRatio, Symbol
from volvane.core.base_model import Record
from volvane.core.errors import Notice

type ConflictPolicy = Literal["replace", "append", "reject"]


class UploadQuery(UploadOptions):
    """How to read whole histories, and whether they may replace stored prices."""

    on_conflict: ConflictPolicy = "replace"
    """If stored prices would be lost: replace them, append to them, or reject with a 409."""


class AppendQuery(AppendOptions):
    """How to read new rows, and how to join them to the stored ones."""

    force: bool = False
    """Store the rows even if their level is far from that of the adjacent stored closes."""


class Replacement(Record):
    """The snapshot that an upload replaced, and how the new one differs from it."""

    snapshot: str
    rows: int
    first_date: date
    last_date: date
    last_close: float
    lost_rows: int
    """Its dates that the new snapshot lacks."""
    changed_returns: int
    """The returns between shared dates that differ by more than rounding."""
    lost_ranges: int
    """The shared dates that no longer have an open, high and low."""


class UploadedTicker(Ticker):
    """A ticker after an upload."""

    replaced: Replacement | None
    """Null if the ticker is new, or its prices are unchanged."""


class Import(Record):
    """The tickers that a file held. A warning names each that was left out."""

    tickers: list[UploadedTicker]
    warnings: list[Notice]


class TickerPatch(Record):
    """Changes to a ticker. A field that is left out stays as it is."""

    symbol: Symbol | None = None
    """The new symbol."""
    splits: dict[IsoDate, SplitRatio | None] | None = Field(default={}, max_length=MAX_SPLITS)
    """Answers to add, by the first date after each split: 2 for a 2-for-1 split, or 1 for a real
    move. A null ratio removes that date's answer, and null in place of the object removes all."""


class Snapshot(Record):
    """One version of a ticker's prices."""

    snapshot: str
    current: bool
    rows: int
    first_date: date
    last_date: date
    first_close: float
    last_close: float
    periods_per_year: float
    created_at: datetime
    replaced_at: datetime | None
    """The start of its retention period. Null while it is current."""
    deleted_at: datetime | None
    """When its ticker was deleted, if it was."""


class SnapshotList(Record):
    """Snapshots, the most recently current first."""

    items: list[Snapshot]


class DependentSchedule(Record):
    """A schedule that names a ticker."""

    id: str
    name: str


class Dependents(Record):
    """What depends on a ticker."""

    schedules: list[DependentSchedule]
    portfolios: list[str]
    """The names of those that hold it, or use it as an exchange rate."""
    jobs: int
    """The number of jobs that are listed under it."""
    fits: int
    """The number of its stored fits."""
    is_default_cash_ticker: bool
    summary: str
    """What deleting it does to each of them."""

    @property
    def blocks_deletion(self) -> bool:
        """Whether deleting the ticker changes future jobs, and so needs `force`."""
        return bool(self.schedules or self.portfolios) or self.is_default_cash_ticker


class DeletedTicker(Record):
    """A ticker that was deleted."""

    symbol: str
    snapshot: str
    """The snapshot that was current. Restoring it reverts the deletion."""
    dependents: Dependents
