"""The watchlist as flat rows, which its page and its CSV file filter and sort in the same way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, NamedTuple, get_args

from pydantic import Field

from volvane.app.db import fits, watchlist
from volvane.app.db.database import Database
from volvane.app.db.fits import FitRow, WatchlistRow
from volvane.app.db.schema import Status
from volvane.app.db.watchlist import OpenBatchRow
from volvane.app.schedules.change_detection import detect_stopped_feed
from volvane.core.base_model import Record

_LARGE_VOLATILITY_CHANGE = 0.2

Filter = Literal[
    "all",
    "active",
    "passive",
    "no_verdict",
    "changed",
    "stale",
    "old_prices",
    "running",
    "failed",
    "warnings",
]
SortColumn = Literal["symbol", "verdict", "volatility", "value_at_risk", "last_date"]


class WatchlistQuery(Record):
    """Which tickers to list, and in which order."""

    search: str = Field(default="", max_length=2000)
    """Parts of symbols in any case, separated by spaces or commas."""
    show: Filter = "all"
    sort: SortColumn = "symbol"
    """Symbols and dates ascend. The others start with the strongest evidence or highest risk."""
    reverse: bool = False


class JobNote(NamedTuple):
    """A job of a ticker. One that a batch has yet to submit has the batch's `id`."""

    id: str
    kind: str
    status: str


@dataclass(slots=True, kw_only=True)
class Row:
    """One ticker.

    Attributes:
        entry: Its stored prices and standing results.
        volatility_fit: The source of its volatility: its standing forecast, or else a fit.
        is_volatility_stale: Whether its prices have changed since `volatility_fit`.
        volatility_change: The relative change since its previous standing forecast, if known.
        event_kinds: The kinds of its recent events.
        has_old_prices: Whether its last close is older than holidays can explain.
        unfinished_job: One of its unfinished jobs, a running one if there is any.
        failed_job: A recent job that failed, and was not repeated.
    """

    entry: WatchlistRow
    volatility_fit: FitRow | None
    is_volatility_stale: bool
    volatility_change: float | None
    event_kinds: list[str]
    has_old_prices: bool
    unfinished_job: JobNote | None
    failed_job: JobNote | None

    @property
    def volatility(self) -> dict[str, Any] | None:
        """The estimate of the annual volatility at the last close."""
        return self.volatility_fit["volatility"] if self.volatility_fit else None

    @property
    def has_volatility_move(self) -> bool:
        """Whether `volatility_change` is large enough to list the ticker as changed."""
        return abs(self.volatility_change or 0) >= _LARGE_VOLATILITY_CHANGE

    @property
    def value_at_risk(self) -> dict[str, Any] | None:
        """The estimate of the value at risk over the next bar."""
        forecast = self.entry["forecast"]
        return forecast["value_at_risk"] if forecast else None


_FILTERS: dict[Filter, Callable[[Row], object]] = {
    "all": lambda _: True,
    "active": lambda row: row.entry["verdict"] == "active",
    "passive": lambda row: row.entry["verdict"] == "passive",
    "no_verdict": lambda row: row.entry["verdict"] is None,
    "changed": lambda row: row.event_kinds or row.has_volatility_move,
    "stale": lambda row: row.entry["is_verdict_stale"] or row.is_volatility_stale,
    "old_prices": lambda row: row.has_old_prices,
    "running": lambda row: row.unfinished_job,
    "failed": lambda row: row.failed_job,
    "warnings": lambda row: row.entry["warnings"],
}


def _get_verdict_sort_key(row: Row) -> tuple[bool, float] | None:
    recommendation = row.entry["recommendation"]
    if recommendation is None:
        return None
    p_value = recommendation["p_value"]
    return row.entry["verdict"] != "active", 1.0 if p_value is None else p_value


_SORT_KEYS: dict[SortColumn, Callable[[Row], Any]] = {
    "symbol": lambda row: row.entry["symbol"].casefold(),
    "verdict": _get_verdict_sort_key,
    "volatility": lambda row: row.volatility and -row.volatility["estimate"],
    "value_at_risk": lambda row: row.value_at_risk and -row.value_at_risk["estimate"],
    "last_date": lambda row: row.entry["last_date"],
}


def load_rows(database: Database, open_batches: Iterable[OpenBatchRow]) -> list[Row]:
    """Return a row for each ticker. `open_batches` show which tickers are waiting for a job."""
    unfinished_jobs = {
        symbol: JobNote(batch["id"], batch["request"]["kind"], Status.QUEUED)
        for batch in open_batches
        for symbol in batch["request"]["tickers"][batch["submitted_count"] :]
    }
    # Jobs are read before results, so that a job which ends in between is not missed by both.
    job_rows = watchlist.list_unfinished_ticker_jobs(database)
    for job in sorted(job_rows, key=lambda job: job["status"] == Status.RUNNING):
        unfinished_jobs[job["ticker"]] = JobNote(job["id"], job["kind"], job["status"])
    failed_jobs = {
        job["ticker"]: JobNote(job["id"], job["kind"], job["status"])
        for job in watchlist.list_unresolved_failures(database)
    }
    event_kinds = watchlist.get_recent_event_kinds(database)
    previous_volatilities = watchlist.get_previous_volatilities(database)
    today = database.get_current_time().date()
    return [
        _build_row(
            entry,
            today,
            event_kinds=event_kinds.get(symbol := entry["symbol"], []),
            previous_volatility=previous_volatilities.get(symbol),
            unfinished_job=unfinished_jobs.get(symbol),
            failed_job=failed_jobs.get(symbol),
        )
        for entry in fits.list_watchlist_entries(database)
    ]


def count_rows_by_filter(rows: list[Row]) -> dict[Filter, int]:
    """Count the `rows` that each filter selects."""
    return {name: sum(map(bool, map(_FILTERS[name], rows))) for name in get_args(Filter)}


def select_rows(rows: list[Row], query: WatchlistQuery) -> list[Row]:
    """Filter and sort `rows` by `query`. Rows without a value to sort by come last."""
    rows = list(filter(_FILTERS[query.show], rows))
    if terms := query.search.casefold().replace(",", " ").split():
        rows = [row for row in rows if any(map(row.entry["symbol"].casefold().__contains__, terms))]
    get_key = _SORT_KEYS[query.sort]
    sortable_rows = [row for row in rows if get_key(row) is not None]
    sortable_rows.sort(key=get_key, reverse=query.reverse)
    return sortable_rows + [row for row in rows if get_key(row) is None]


def _build_row(
    entry: WatchlistRow,
    today: date,
    *,
    event_kinds: list[str],
    previous_volatility: float | None,
    unfinished_job: JobNote | None,
    failed_job: JobNote | None,
) -> Row:
    volatility_fit, is_volatility_stale = _select_volatility_fit(entry)
    volatility_change = None
    if previous_volatility and volatility_fit and volatility_fit["volatility"]:
        volatility_change = volatility_fit["volatility"]["estimate"] / previous_volatility - 1
    stopped_feed = detect_stopped_feed(entry["last_date"], entry["periods_per_year"], today)
    return Row(
        entry=entry,
        volatility_fit=volatility_fit,
        is_volatility_stale=is_volatility_stale,
        volatility_change=volatility_change,
        event_kinds=event_kinds,
        has_old_prices=stopped_feed is not None,
        unfinished_job=unfinished_job,
        failed_job=failed_job,
    )


def _select_volatility_fit(entry: WatchlistRow) -> tuple[FitRow | None, bool]:
    """Return the fit whose volatility is shown, and whether it is out of date."""
    if entry["forecast"]:
        return entry["forecast"], entry["is_forecast_stale"]
    fit = entry["fit"]
    # A current verdict's fit has the default settings, which the latest fit may not have.
    if entry["recommendation"] and not (entry["is_verdict_stale"] and fit):
        return entry["recommendation"], entry["is_verdict_stale"]
    if fit is None or fit["volatility"] is None:
        return None, False
    return fit, fit["snapshot"] != entry["snapshot"] or fit["last_date"] < entry["last_date"]
