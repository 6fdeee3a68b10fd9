"""Storing a price history as its ticker's current snapshot."""

import hashlib
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple, cast

from sqlalchemy import and_, case, exists, select, update

from volvane.app.db import snapshot_prices
from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction
from volvane.app.db.parquet import to_parquet
from volvane.app.db.schema import former_symbols, snapshots, tickers
from volvane.app.db.snapshot_prices import PRICE_COLUMNS, StoredPricesRow, decode_prices
from volvane.app.db.ticker_rows import (
    TICKER_COLUMNS,
    SnapshotSummaryRow,
    StoredTickerRow,
    TickerRow,
    parse_splits,
)
from volvane.app.prices.cleaning import update_cleaning_warnings
from volvane.app.prices.history import PriceHistory
from volvane.core.errors import Notice

_SNAPSHOT_ID_LENGTH = 24


class NewSnapshot(NamedTuple):
    """A price history that is serialised for storage."""

    id: str
    symbol: str
    history: PriceHistory
    parquet: bytes
    summary: SnapshotSummaryRow


def build_snapshot(symbol: str, history: PriceHistory) -> NewSnapshot:
    """Serialise `history`. Its id is a digest of `symbol`, the frequency and every column."""
    dates = history.prices["date"]
    closes = history.prices["close"]
    digest = hashlib.sha256(f"{symbol} {history.periods_per_year!r} ".encode())
    digest.update(dates.to_numpy().tobytes() + closes.to_numpy().tobytes())
    if "open" in history.prices.columns:
        for name in ("open", "high", "low"):
            digest.update(history.prices[name].fill_null(0).to_numpy().tobytes())
    summary = SnapshotSummaryRow(
        rows=len(dates),
        first_date=dates[0],
        last_date=dates[-1],
        first_close=closes[0],
        last_close=closes[-1],
        periods_per_year=history.periods_per_year,
    )
    return NewSnapshot(
        id=digest.hexdigest()[:_SNAPSHOT_ID_LENGTH],
        symbol=symbol,
        history=history,
        parquet=to_parquet(history.prices),
        summary=summary,
    )


def store_snapshots(
    database: Database, transaction: Transaction, new_snapshots: list[NewSnapshot]
) -> list[TickerRow]:
    """Make `new_snapshots` their tickers' current ones. Return the tickers in the same order."""
    new_snapshots = _resolve_snapshot_ids(transaction, new_snapshots)
    _insert_snapshots(database, transaction, new_snapshots)
    tickers_by_symbol = _upsert_tickers(database, transaction, new_snapshots)
    _mark_replaced_snapshots(transaction, new_snapshots)
    return [
        TickerRow(**tickers_by_symbol[snapshot.symbol], **snapshot.summary)
        for snapshot in new_snapshots
    ]


def _resolve_snapshot_ids(
    transaction: Transaction, new_snapshots: list[NewSnapshot]
) -> list[NewSnapshot]:
    """Correct the ids of `new_snapshots` where a rename or a deletion makes the digest unusable.

    A renamed snapshot keeps an id that hashes its former symbol. An archived snapshot is never
    reused, because it holds its ticker's splits and the link to its fits.
    """
    was_renamed = exists().where(former_symbols.c.snapshot == snapshots.c.id)
    has_same_id = snapshots.c.id.in_([snapshot.id for snapshot in new_snapshots])
    may_have_same_prices = and_(
        snapshots.c.symbol.in_([snapshot.symbol for snapshot in new_snapshots]),
        snapshots.c.last_date.in_({snapshot.summary["last_date"] for snapshot in new_snapshots}),
        snapshots.c.last_close.in_({snapshot.summary["last_close"] for snapshot in new_snapshots}),
    )
    is_id_taken = has_same_id & (was_renamed | snapshots.c.deleted_at.is_not(None))
    may_have_other_id = ~has_same_id & may_have_same_prices
    query = select(snapshots.c.id).where(is_id_taken | may_have_other_id).limit(1)
    if transaction.execute(query).first() is None:
        return new_snapshots
    return [
        snapshot._replace(id=_find_snapshot_id(transaction, snapshot)) for snapshot in new_snapshots
    ]


def _find_snapshot_id(transaction: Transaction, snapshot: NewSnapshot) -> str:
    """Return the id of the live snapshot that equals `snapshot`, or else an unused id."""
    candidates = (
        select(snapshots.c.id, *PRICE_COLUMNS)
        .filter_by(symbol=snapshot.symbol, deleted_at=None, **snapshot.summary)
        .order_by(snapshots.c.replaced_at.desc().nulls_first())
    )
    for candidate in transaction.execute(candidates).mappings().all():
        if decode_prices(cast(StoredPricesRow, candidate)).equals(snapshot.history.prices):
            return str(candidate["id"])
    snapshot_id = snapshot.id
    while transaction.execute(select(snapshots.c.id).filter_by(id=snapshot_id)).first():
        snapshot_id = hashlib.sha256(snapshot_id.encode()).hexdigest()[:_SNAPSHOT_ID_LENGTH]
    return snapshot_id


def _insert_snapshots(
    database: Database, transaction: Transaction, new_snapshots: list[NewSnapshot]
) -> None:
    """Insert those of `new_snapshots` that are not stored yet, and update the others' flag."""
    insert = database.build_insert(snapshots).values(created_at=now())
    statement = insert.on_conflict_do_update(
        index_elements=["id"], set_={"is_frequency_stated": insert.excluded.is_frequency_stated}
    )
    bases = snapshot_prices.load_current_bases(transaction, [new.symbol for new in new_snapshots])
    rows = [
        {
            "id": snapshot.id,
            "symbol": snapshot.symbol,
            **snapshot_prices.encode_prices(
                snapshot.history.prices, snapshot.parquet, bases.get(snapshot.symbol)
            ),
            "is_frequency_stated": snapshot.history.is_frequency_stated,
            **snapshot.summary,
        }
        for snapshot in new_snapshots
    ]
    transaction.connection.execute(statement, rows)


def _upsert_tickers(
    database: Database, transaction: Transaction, new_snapshots: list[NewSnapshot]
) -> dict[str, StoredTickerRow]:
    """Point each ticker at its entry in `new_snapshots`, and return the tickers by symbol."""
    query = select(tickers.c.symbol, tickers.c.splits).where(
        tickers.c.symbol.in_([snapshot.symbol for snapshot in new_snapshots])
    )
    splits_by_symbol = {row.symbol: parse_splits(row.splits) for row in transaction.execute(query)}
    statement = database.build_insert(tickers).values(updated_at=now())
    is_unchanged = tickers.c.snapshot == statement.excluded.snapshot
    new_values = {
        "snapshot": statement.excluded.snapshot,
        "warnings": statement.excluded.warnings,
        "updated_at": case(
            (is_unchanged, tickers.c.updated_at), else_=statement.excluded.updated_at
        ),
    }
    upsert = statement.on_conflict_do_update(index_elements=["symbol"], set_=new_values)
    rows = [
        {
            "symbol": snapshot.symbol,
            "snapshot": snapshot.id,
            "warnings": _apply_splits_to_warnings(
                snapshot.history, splits_by_symbol.get(snapshot.symbol)
            ),
        }
        for snapshot in new_snapshots
    ]
    result = transaction.connection.execute(upsert.returning(*TICKER_COLUMNS), rows)
    return {row["symbol"]: cast(StoredTickerRow, dict(row)) for row in result.mappings()}


def _apply_splits_to_warnings(
    history: PriceHistory, splits: Mapping[date, float] | None
) -> list[Notice]:
    """Return the warnings of `history`, without the questions that `splits` answers."""
    if not splits:
        return history.warnings
    return update_cleaning_warnings(history.warnings, history.prices, splits)


def _mark_replaced_snapshots(transaction: Transaction, new_snapshots: list[NewSnapshot]) -> None:
    """Mark `new_snapshots` as current, and set `replaced_at` on those that they replace."""
    symbols = [snapshot.symbol for snapshot in new_snapshots]
    is_current = snapshots.c.id.in_([snapshot.id for snapshot in new_snapshots])
    was_current = snapshots.c.symbol.in_(symbols) & snapshots.c.replaced_at.is_(None)
    statement = update(snapshots).where(is_current | was_current)
    transaction.execute(statement.values(replaced_at=case((~is_current, now()))))
