"""Snapshots that share their leading rows with an earlier one."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
from sqlalchemy import func, select, update

from volvane.app.db import retention, schema, tickers
from volvane.app.prices.history import clean_history

CLOSES = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 2200).cumsum())
DATES = [date(2015, 1, 1) + timedelta(days=day) for day in range(len(CLOSES))]


def save_closes(database, closes):
    """Save `closes` as the ticker A, and return the snapshot's id with its expected prices."""
    history = clean_history(list(closes), DATES[: len(closes)], 365)
    return tickers.save_history(database, "A", history)["snapshot"], history.prices


def test_every_snapshot_of_a_changing_history_loads_whole(database):
    corrected_closes = np.append(CLOSES[:2001], 1.01 * CLOSES[2001])
    versions = [
        CLOSES[:2000],
        CLOSES[:2002],
        corrected_closes,
        CLOSES[:1500],
        CLOSES,
        0.99 * CLOSES,
    ]
    expected_prices = dict(save_closes(database, closes) for closes in versions)

    for snapshot_id, prices in expected_prices.items():
        assert tickers.load_history(database, "A", snapshot_id)[1].prices.equals(prices)
        assert tickers.has_snapshot_with_prices(database, "A", prices)


def test_daily_snapshots_store_only_new_rows_and_keep_their_base(database):
    count_bytes = select(func.sum(func.length(schema.snapshots.c.prices)))
    save_closes(database, CLOSES[:2000])
    whole_byte_count = database.fetch_scalar(count_bytes)
    for row_count in range(2001, 2011):
        _, prices = save_closes(database, CLOSES[:row_count])
    assert database.fetch_scalar(count_bytes) < 1.5 * whole_byte_count

    expire = update(schema.snapshots).where(schema.snapshots.c.replaced_at.is_not(None))
    with database.begin_write() as transaction:
        transaction.execute(expire.values(replaced_at=datetime(2020, 1, 1, tzinfo=UTC)))
    assert retention.purge_expired_rows(database, retention_days=30) == 9
    assert tickers.load_history(database, "A")[1].prices.equals(prices)
