"""The stored form of a snapshot's prices.

A daily refresh adds a row to thousands. So a snapshot may store only the rows that follow those
that it shares with its base, an earlier snapshot that is stored whole.
"""

from collections.abc import Collection
from typing import NamedTuple, TypedDict

import polars as pl
from sqlalchemy import func, select

from volvane.app.db.database import Transaction
from volvane.app.db.parquet import from_parquet, to_parquet
from volvane.app.db.schema import snapshots, tickers

# With a row a day, the mean tail and the whole copies then take about the same space.
_MAX_TAIL_ROWS = 128

_bases = snapshots.alias("bases")
PRICE_COLUMNS = (
    snapshots.c.prices,
    snapshots.c.shared_rows,
    select(_bases.c.prices).where(_bases.c.id == snapshots.c.base).label("base_prices"),
)
SELECT_BASE_IDS = select(_bases.c.base).where(_bases.c.base.is_not(None))


class StoredPricesRow(TypedDict):
    """The values of `PRICE_COLUMNS`."""

    prices: bytes
    shared_rows: int | None
    base_prices: bytes | None


class EncodedPrices(TypedDict):
    """The columns of `snapshots` that hold the prices."""

    prices: bytes
    base: str | None
    shared_rows: int | None


class Base(NamedTuple):
    """A snapshot that is stored whole, as `parquet`."""

    id: str
    parquet: bytes


def load_current_bases(transaction: Transaction, symbols: Collection[str]) -> dict[str, Base]:
    """Map each ticker among `symbols` to its current snapshot, or to that snapshot's base."""
    query = (
        select(tickers.c.symbol, _bases.c.id, _bases.c.prices)
        .join_from(tickers, snapshots)
        .join(_bases, _bases.c.id == func.coalesce(snapshots.c.base, snapshots.c.id))
        .where(tickers.c.symbol.in_(list(symbols)))
    )
    return {row.symbol: Base(row.id, row.prices) for row in transaction.execute(query)}


def encode_prices(prices: pl.DataFrame, parquet: bytes, base: Base | None) -> EncodedPrices:
    """Return the tail of `prices` after `base` if it is short, or else the whole `parquet`."""
    shared_row_count = _count_shared_rows(prices, from_parquet(base.parquet)) if base else 0
    if base and shared_row_count and len(prices) - shared_row_count <= _MAX_TAIL_ROWS:
        tail = to_parquet(prices[shared_row_count:])
        return EncodedPrices(prices=tail, base=base.id, shared_rows=shared_row_count)
    return EncodedPrices(prices=parquet, base=None, shared_rows=None)


def decode_prices(row: StoredPricesRow) -> pl.DataFrame:
    """Return all the prices of the snapshot in `row`."""
    tail = from_parquet(row["prices"])
    if row["base_prices"] is None:
        return tail
    return pl.concat([from_parquet(row["base_prices"])[: row["shared_rows"]], tail], rechunk=True)


def _count_shared_rows(prices: pl.DataFrame, base_prices: pl.DataFrame) -> int:
    """Count the leading rows that are equal in both frames."""
    if prices.schema != base_prices.schema:
        return 0
    row_count = min(len(prices), len(base_prices))
    first_differences = (
        column[:row_count].ne_missing(base_prices[column.name][:row_count]).index_of(True)  # noqa: FBT003
        for column in prices
    )
    return min((index for index in first_differences if index is not None), default=row_count)
