"""Summaries of each ticker's fits, so that histories and the watchlist read no job results."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any, TypedDict, cast

from sqlalchemy import ColumnElement, Select, insert, select, true, union_all

from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.schema import (
    FIT_IS_LIVE,
    FIT_IS_ORIGINAL,
    FIT_IS_STANDING_FORECAST,
    FIT_IS_STANDING_VERDICT,
    fits,
    jobs,
    snapshots,
    tickers,
)
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.db.tickers import get_ticker, list_tickers
from volvane.app.errors import NotFoundError
from volvane.app.prices.fit_schemas import Fit
from volvane.core.analysis.false_discovery import adjust_verdicts
from volvane.core.analysis.verdict import Verdict


class FitRow(TypedDict):
    """A stored fit, with the fields of the API's `StoredFit`."""

    job: str | None
    ticker: str
    model: str
    method: str
    options: dict[str, Any] | None
    snapshot: str
    first_date: date
    last_date: date
    verdict: str | None
    verdict_rule: str | None
    p_value: float | None
    value_at_risk: dict[str, Any] | None
    is_copy: bool
    is_standing: bool
    created_at: datetime
    volatility: dict[str, Any] | None
    parameters: dict[str, dict[str, Any]]


class WatchlistRow(TickerRow):
    """A ticker with its latest fit and its standing results, as in the API's `Watched`."""

    fit: FitRow | None
    recommendation: FitRow | None
    forecast: FitRow | None
    verdict: Verdict | None
    adjusted_p_value: float | None
    is_verdict_stale: bool
    is_forecast_stale: bool


_SELECT_FITS = select(*get_columns(fits, FitRow))
_EMPTY_ENTRY: Any = {
    **dict.fromkeys(("fit", "recommendation", "forecast", "verdict", "adjusted_p_value")),
    **dict.fromkeys(("is_verdict_stale", "is_forecast_stale"), False),
}
_NEWEST_FIRST = (fits.c.last_date.desc(), fits.c.number.desc())


def insert_fits(transaction: Transaction, job_id: str, new_fits: Sequence[Fit]) -> None:
    """Store `new_fits` as the output of the job `job_id`.

    A fit follows its snapshot if the ticker was renamed or deleted while the job ran.
    """
    if not new_fits:
        return
    query = (
        select(snapshots.c.id, snapshots.c.symbol, snapshots.c.deleted_at, tickers.c.splits)
        .outerjoin_from(snapshots, tickers, tickers.c.symbol == snapshots.c.symbol)
        .where(snapshots.c.id.in_({fit.snapshot for fit in new_fits}))
    )
    owners = {
        row.id: {"ticker": row.symbol, "deleted_at": row.deleted_at, "splits": row.splits or None}
        for row in transaction.execute(query)
    }
    no_owner = {"deleted_at": None, "splits": None}
    rows = [fit.model_dump() | owners.get(fit.snapshot, no_owner) for fit in new_fits]
    is_standing = select(jobs.c.is_standing).filter_by(id=job_id).scalar_subquery()
    options = select(jobs.c.request["options"]).where(jobs.c.id == job_id).scalar_subquery()
    statement = insert(fits).values(
        job=job_id, created_at=now(), is_standing=is_standing, options=options
    )
    transaction.connection.execute(statement, rows)


def get_job_fit(database: Database, job_id: str) -> Fit:
    """Return the fit of the calibration or recommendation `job_id`, or raise `NotFoundError`."""
    query = select(*fits.c[tuple(Fit.model_fields)]).filter_by(job=job_id)
    fit = database.fetch_first_row(Fit, query)
    if fit is None:
        raise NotFoundError(f"There is no job {job_id}.")
    return fit


def list_fit_history(
    database: Database, ticker: str, model: str | None, since: date | None, limit: int
) -> list[FitRow]:
    """Return the latest `limit` original fits of `ticker`, in ascending order of `last_date`.

    Unless they are None, `model` selects one model and `since` is the earliest `last_date`.
    """
    query = _SELECT_FITS.filter_by(ticker=ticker)
    if model:
        query = query.filter_by(model=model)
    query = query.where(fits.c.last_date >= (since or date.min), FIT_IS_ORIGINAL, FIT_IS_LIVE)
    return database.fetch_typed_rows(FitRow, query.order_by(*_NEWEST_FIRST).limit(limit))[::-1]


def list_watchlist_entries(database: Database, ticker: str | None = None) -> list[WatchlistRow]:
    """Return the watchlist entry of `ticker`, or of every ticker if it is None."""
    ticker_rows = [get_ticker(database, ticker)] if ticker else list_tickers(database)
    entries = {row["symbol"]: cast(WatchlistRow, row | _EMPTY_ENTRY) for row in ticker_rows}
    # One fit can fill several fields, so it is read once. A later one replaces an earlier.
    for row in _fetch_latest_fits(database, ticker):
        splits = row.pop("splits") or {}
        fit = cast(FitRow, row)
        if (entry := entries.get(fit["ticker"])) is None:  # it was stored after `ticker_rows`
            continue
        is_stale = fit["snapshot"] != entry["snapshot"] or splits != entry["splits"]
        if not fit["is_copy"]:
            entry["fit"] = fit
        if fit["is_standing"] and fit["verdict"]:
            entry["recommendation"] = fit
            entry["is_verdict_stale"] = is_stale
        if fit["is_standing"] and fit["value_at_risk"]:
            entry["forecast"] = fit
            entry["is_forecast_stale"] = is_stale
    own_verdicts = (
        get_standing_verdicts(database)
        if ticker
        else _extract_verdicts(
            filter(None, (entry["recommendation"] for entry in entries.values()))
        )
    )
    for symbol, adjusted in adjust_verdicts(own_verdicts).items():
        if entry := entries.get(symbol):
            entry["verdict"] = adjusted.verdict
            entry["adjusted_p_value"] = adjusted.adjusted_p_value
    return list(entries.values())


def get_standing_verdicts(database: Database) -> dict[str, tuple[Verdict, float | None]]:
    """Map each ticker with a standing verdict to that verdict, unadjusted, and its p-value."""
    is_latest = fits.c.number.in_(select_latest_fit_numbers(FIT_IS_STANDING_VERDICT))
    query = select(*fits.c["ticker", "verdict", "p_value"]).where(is_latest)
    return _extract_verdicts(database.fetch_rows(query))


def select_latest_fit_numbers(condition: ColumnElement[bool]) -> Select[Any]:
    """Select, for each ticker, the `number` of the latest fit that satisfies `condition`.

    Fits that end after the ticker's last close are excluded: their prices have been replaced.
    """
    latest_number = (
        select(fits.c.number)
        .where(
            fits.c.ticker == tickers.c.symbol,
            fits.c.last_date <= snapshots.c.last_date,
            FIT_IS_LIVE,
            condition,
        )
        .order_by(*_NEWEST_FIRST)
        .limit(1)
        .correlate(tickers, snapshots)
        .scalar_subquery()
    )
    return select(latest_number).select_from(tickers.join(snapshots))


def _fetch_latest_fits(database: Database, ticker: str | None) -> list[dict[str, Any]]:
    """Return the fits that the entry of `ticker`, or of every ticker, has, oldest first."""
    is_selected = tickers.c.symbol == ticker if ticker else true()
    fit_numbers = union_all(
        *(
            select_latest_fit_numbers(condition).where(is_selected)
            for condition in (FIT_IS_ORIGINAL, FIT_IS_STANDING_VERDICT, FIT_IS_STANDING_FORECAST)
        )
    )
    query = _SELECT_FITS.add_columns(fits.c.splits).where(fits.c.number.in_(fit_numbers))
    return database.fetch_rows(query.order_by(fits.c.last_date, fits.c.number))


def _extract_verdicts(
    rows: Iterable[Mapping[str, Any]],
) -> dict[str, tuple[Verdict, float | None]]:
    return {row["ticker"]: (row["verdict"], row["p_value"]) for row in rows}
