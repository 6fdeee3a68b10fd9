"""Tickers and their immutable price snapshots."""

import zlib
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime
from typing import NamedTuple, cast

import polars as pl
from sqlalchemy import ColumnElement, exists, func, select, update

from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.schema import former_symbols, snapshots, tickers
from volvane.app.db.snapshot_prices import PRICE_COLUMNS, StoredPricesRow, decode_prices
from volvane.app.db.snapshot_writes import build_snapshot, store_snapshots
from volvane.app.db.ticker_rows import TICKER_COLUMNS, SnapshotSummaryRow, TickerRow, parse_splits
from volvane.app.errors import NotFoundError
from volvane.app.prices.history import PriceHistory

_LOCK_NAMESPACE = 1
_LOCK_COUNT = 32  # symbols share advisory locks, because Postgres has a limited number


class StoredPrices(NamedTuple):
    """A loaded snapshot.

    Attributes:
        symbol: The current symbol of its ticker, which may have been renamed.
        snapshot: Its id.
        history: Its prices as they were stored, without warnings.
        splits: The ticker's answers about unadjusted splits: a ratio by date.
    """

    symbol: str
    snapshot: str
    history: PriceHistory
    splits: dict[date, float]


class _SnapshotPricesRow(StoredPricesRow):
    id: str
    symbol: str
    periods_per_year: float
    is_frequency_stated: bool | None
    splits: dict[str, float] | None
    archived_splits: dict[str, float] | None


_SUMMARY_COLUMNS = get_columns(snapshots, SnapshotSummaryRow)
_SELECT_TICKERS = select(*TICKER_COLUMNS, *_SUMMARY_COLUMNS).join_from(tickers, snapshots)
_SELECT_PRICES = select(
    *snapshots.c["id", "symbol", "periods_per_year", "is_frequency_stated"],
    *PRICE_COLUMNS,
    snapshots.c.archived_splits,
    tickers.c.splits,
).outerjoin_from(snapshots, tickers, tickers.c.symbol == snapshots.c.symbol)
_IS_CURRENT = snapshots.c.id == tickers.c.snapshot


def save_history(database: Database, symbol: str, history: PriceHistory) -> TickerRow:
    """Make `history` the current snapshot of `symbol`. Equal prices give the same snapshot id."""
    return save_histories(database, {symbol: history})[0]


def save_histories(database: Database, histories: Mapping[str, PriceHistory]) -> list[TickerRow]:
    """Save `histories`, keyed by symbol, in one transaction. Return the tickers in that order."""
    new_snapshots = [build_snapshot(symbol, history) for symbol, history in histories.items()]
    with database.begin_write() as transaction:
        lock_tickers(transaction, histories)
        return store_snapshots(database, transaction, new_snapshots)


def update_history(
    database: Database, symbol: str, transform: Callable[[PriceHistory], PriceHistory]
) -> TickerRow:
    """Replace the history of `symbol` with `transform(history)`, while holding its lock."""
    with database.begin_write() as transaction:
        stored = lock_current_prices(transaction, [symbol]).get(symbol)
        if stored is None:
            raise build_not_found_error(symbol)
        return store_histories(database, transaction, {symbol: transform(stored.history)})[0]


def lock_tickers(transaction: Transaction, symbols: Collection[str]) -> set[str]:
    """Lock `symbols` until `transaction` ends, and return those that are tickers."""
    if transaction.connection.dialect.name == "postgresql":
        # A row lock cannot cover a symbol that is about to be created. All writers take these
        # locks in ascending order, so they cannot deadlock.
        for key in sorted({zlib.crc32(symbol.encode()) % _LOCK_COUNT for symbol in symbols}):
            transaction.execute(select(func.pg_advisory_xact_lock(_LOCK_NAMESPACE, key)))
    # SQLite takes its one write lock at an UPDATE.
    statement = update(tickers).where(tickers.c.symbol.in_(list(symbols)))
    statement = statement.values(snapshot=tickers.c.snapshot).returning(tickers.c.symbol)
    return set(transaction.execute(statement).scalars())


def lock_current_prices(
    transaction: Transaction, symbols: Collection[str]
) -> dict[str, StoredPrices]:
    """Lock those of `symbols` that exist, and return their current snapshots by symbol."""
    is_locked = tickers.c.symbol.in_(lock_tickers(transaction, symbols))
    rows = transaction.execute(_SELECT_PRICES.where(is_locked, _IS_CURRENT)).mappings()
    return {row["symbol"]: _parse_prices(cast(_SnapshotPricesRow, row)) for row in rows}


def store_histories(
    database: Database, transaction: Transaction, histories: Mapping[str, PriceHistory]
) -> list[TickerRow]:
    """Save `histories` like `save_histories`, in a `transaction` that has locked their tickers."""
    new_snapshots = [build_snapshot(symbol, history) for symbol, history in histories.items()]
    return store_snapshots(database, transaction, new_snapshots)


def mark_checked(database: Database, symbol: str) -> datetime | None:
    """Record and return the time of a fetch for `symbol`, or None if there is no such ticker."""
    statement = update(tickers).filter_by(symbol=symbol).values(checked_at=now())
    with database.begin_write() as transaction:
        return transaction.execute(statement.returning(tickers.c.checked_at)).scalar()


def has_ticker(database: Database, symbol: str) -> bool:
    """Return whether the ticker `symbol` exists."""
    return database.fetch_scalar(select(exists().where(tickers.c.symbol == symbol)))


def list_symbols(database: Database) -> list[str]:
    """Return the symbol of every ticker, in order."""
    return database.fetch_scalars(select(tickers.c.symbol).order_by(tickers.c.symbol))


def list_tickers(database: Database) -> list[TickerRow]:
    """Return every ticker, ordered by symbol."""
    return database.fetch_typed_rows(TickerRow, _SELECT_TICKERS.order_by(tickers.c.symbol))


def get_last_closes(database: Database) -> dict[str, float]:
    """Map the symbol of every ticker to its last stored close."""
    query = select(tickers.c.symbol, snapshots.c.last_close).join_from(tickers, snapshots)
    return {row["symbol"]: row["last_close"] for row in database.fetch_rows(query)}


def find_tickers(database: Database, symbols: Collection[str]) -> dict[str, TickerRow]:
    """Map each of `symbols` that is a ticker to that ticker."""
    query = _SELECT_TICKERS.where(tickers.c.symbol.in_(list(symbols)))
    return {row["symbol"]: row for row in database.fetch_typed_rows(TickerRow, query)}


def get_ticker(database: Database, symbol: str) -> TickerRow:
    """Return the ticker `symbol`, or raise `NotFoundError`."""
    ticker = database.fetch_first_row(TickerRow, _SELECT_TICKERS.where(tickers.c.symbol == symbol))
    if ticker is None:
        raise build_not_found_error(symbol)
    return ticker


def load_stored_prices(
    database: Database, symbol: str, snapshot: str | None = None
) -> StoredPrices:
    """Return `snapshot`, by default the current snapshot of `symbol`.

    With `snapshot`, `symbol` may be that of a ticker that has since been renamed or deleted.

    Raises:
        NotFoundError: If the ticker or the snapshot does not exist.
    """
    if snapshot:
        query = _SELECT_PRICES.where(snapshots.c.id == snapshot, _has_or_had_symbol(symbol))
    else:
        query = _SELECT_PRICES.where(tickers.c.symbol == symbol, _IS_CURRENT)
    row = database.fetch_first_row(_SnapshotPricesRow, query)
    if row is not None:
        return _parse_prices(row)
    if snapshot:
        raise NotFoundError(f"Ticker {symbol} has no snapshot {snapshot}.")
    raise build_not_found_error(symbol)


def load_history(
    database: Database, symbol: str, snapshot: str | None = None
) -> tuple[str, PriceHistory]:
    """Return only the snapshot id and the history of `load_stored_prices`."""
    stored = load_stored_prices(database, symbol, snapshot)
    return stored.snapshot, stored.history


def has_snapshot_with_prices(database: Database, symbol: str, prices: pl.DataFrame) -> bool:
    """Return whether any snapshot that has or had `symbol` equals `prices`."""
    query = select(*PRICE_COLUMNS).filter_by(rows=len(prices), last_date=prices["date"][-1])
    rows = database.fetch_typed_rows(StoredPricesRow, query.where(_has_or_had_symbol(symbol)))
    return any(decode_prices(row).equals(prices) for row in rows)


def build_not_found_error(symbol: str) -> NotFoundError:
    """Return the error for the unknown ticker `symbol`."""
    return NotFoundError(
        f"There is no ticker {symbol}; letter case counts. Upload its prices with "
        "PUT /v1/tickers/{symbol}/prices."
    )


def _has_or_had_symbol(symbol: str) -> ColumnElement[bool]:
    had_symbol = exists().where(
        former_symbols.c.snapshot == snapshots.c.id, former_symbols.c.symbol == symbol
    )
    return (snapshots.c.symbol == symbol) | had_symbol


def _parse_prices(row: _SnapshotPricesRow) -> StoredPrices:
    splits = row["splits"] if row["archived_splits"] is None else row["archived_splits"]
    history = PriceHistory(
        prices=decode_prices(row),
        periods_per_year=row["periods_per_year"],
        warnings=[],
        is_frequency_stated=row["is_frequency_stated"],
    )
    return StoredPrices(
        symbol=row["symbol"],
        snapshot=row["id"],
        history=history,
        splits=parse_splits(splits or {}),
    )
