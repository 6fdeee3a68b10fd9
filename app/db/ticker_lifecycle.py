"""Renaming, deleting and restoring tickers, with the rows that refer to them.

Deleting a ticker archives its snapshots and fits. Stored requests therefore still load their
prices, and restoring any of the snapshots reverts the deletion, until retention purges them.
"""

from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple, TypedDict

from sqlalchemy import (
    ColumnElement,
    FromClause,
    Row,
    case,
    delete,
    exists,
    func,
    literal,
    select,
    update,
)

from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.json_symbols import iterate_symbols, replace_symbol
from volvane.app.db.portfolios import list_portfolios
from volvane.app.db.schedules import (
    lock_schedules,
    pause_locked_schedule,
    remove_subject,
    update_locked_schedule,
)
from volvane.app.db.schema import (
    FIT_IS_LIVE,
    RUN_IS_OPEN,
    ItemStatus,
    events,
    fits,
    former_symbols,
    job_tickers,
    jobs,
    portfolios,
    run_items,
    schedule_runs,
    schedules,
    snapshots,
    tickers,
)
from volvane.app.db.ticker_rows import SnapshotSummaryRow, parse_splits
from volvane.app.db.tickers import (
    StoredPrices,
    build_not_found_error,
    lock_current_prices,
    lock_tickers,
)
from volvane.app.errors import ConflictError, NotFoundError
from volvane.app.prices.cleaning import update_cleaning_warnings
from volvane.core.errors import Notice

_SNAPSHOT_IS_LIVE = snapshots.c.deleted_at.is_(None)


class SnapshotRow(SnapshotSummaryRow):
    """A snapshot without its prices, as in the API's `Snapshot`."""

    snapshot: str
    current: bool
    created_at: datetime
    replaced_at: datetime | None
    deleted_at: datetime | None


class DependentScheduleRow(TypedDict):
    """A schedule that names a ticker."""

    id: str
    name: str


class DependentRows(NamedTuple):
    """The schedules and portfolios that name a ticker, and the numbers of its jobs and fits."""

    schedules: list[DependentScheduleRow]
    portfolio_names: list[str]
    job_count: int
    fit_count: int


def list_snapshots(database: Database, symbol: str, *, is_deleted: bool) -> list[SnapshotRow]:
    """Return the live or the archived snapshots of `symbol`, the most recently current first."""
    query = (
        select(
            snapshots.c.id.label("snapshot"),
            snapshots.c.replaced_at.is_(None).label("current"),
            *get_columns(snapshots, SnapshotSummaryRow),
            *snapshots.c["created_at", "replaced_at", "deleted_at"],
        )
        .where(
            snapshots.c.symbol == symbol, ~_SNAPSHOT_IS_LIVE if is_deleted else _SNAPSHOT_IS_LIVE
        )
        .order_by(snapshots.c.replaced_at.desc().nulls_first(), snapshots.c.created_at.desc())
    )
    return database.fetch_typed_rows(SnapshotRow, query)


def find_dependents(database: Database, symbol: str) -> DependentRows:
    """Return the rows that refer to the ticker `symbol`."""
    query = select(schedules.c.id, schedules.c.definition).order_by(schedules.c.created_at)
    return DependentRows(
        schedules=[
            DependentScheduleRow(id=row["id"], name=row["definition"]["name"])
            for row in database.fetch_rows(query)
            if symbol in iterate_symbols(row["definition"])
        ],
        portfolio_names=[
            row["name"]
            for row in list_portfolios(database)
            if symbol in iterate_symbols(row["definition"])
        ],
        job_count=database.fetch_scalar(select(func.count()).where(jobs.c.ticker == symbol)),
        fit_count=database.fetch_scalar(
            select(func.count()).where(fits.c.ticker == symbol, FIT_IS_LIVE)
        ),
    )


def update_ticker(
    database: Database,
    symbol: str,
    *,
    new_symbol: str,
    compute_splits: Callable[[StoredPrices], dict[date, float]],
) -> None:
    """Rename `symbol` to `new_symbol`, and set its splits to the result of `compute_splits`.

    Raises:
        NotFoundError: If the ticker does not exist.
        ConflictError: If another ticker has `new_symbol`.
    """
    with database.begin_write() as transaction:
        stored_prices = lock_current_prices(transaction, [symbol, new_symbol])
        stored = stored_prices.get(symbol)
        if stored is None:
            raise build_not_found_error(symbol)
        if new_symbol != symbol and new_symbol in stored_prices:
            raise ConflictError(
                f"The ticker {new_symbol} exists already. Rename or delete it first."
            )
        splits = compute_splits(stored)
        if splits != stored.splits:
            _store_splits(transaction, stored, splits)
        if new_symbol != symbol:
            transaction.execute(update(tickers).filter_by(symbol=symbol).values(symbol=new_symbol))
            _move_dependents(database, transaction, symbol, new_symbol)


def delete_ticker(database: Database, symbol: str) -> str:
    """Delete the ticker `symbol`, and return the id of the snapshot that was current.

    It leaves its schedules. A schedule that cannot run without it is paused instead. Open runs
    skip it, unless its job is already queued. Portfolios keep it: without the holding, their
    reports would understate the risk.
    """
    with database.begin_write() as transaction:
        lock_tickers(transaction, [symbol])
        statement = delete(tickers).filter_by(symbol=symbol)
        ticker = transaction.execute(statement.returning(*tickers.c["snapshot", "splits"])).first()
        if ticker is None:
            raise build_not_found_error(symbol)
        deleted_at = transaction.execute(select(now())).scalar_one()
        transaction.execute(
            update(snapshots)
            .filter_by(symbol=symbol, deleted_at=None)
            .values(
                deleted_at=deleted_at,
                archived_splits=ticker.splits,
                replaced_at=func.coalesce(snapshots.c.replaced_at, now()),
            )
        )
        transaction.execute(
            update(fits).filter_by(ticker=symbol, deleted_at=None).values(deleted_at=deleted_at)
        )
        for schedule in _lock_schedules(transaction, symbol):
            _remove_from_schedule(transaction, schedule, symbol)
        # This follows the lock on the schedules, so it includes the items of a concurrent new run.
        _skip_run_items(transaction, symbol, finished_at=deleted_at)
    return str(ticker.snapshot)


def restore_snapshot(
    database: Database, symbol: str, snapshot_id: str, warnings: list[Notice]
) -> None:
    """Make `snapshot_id` the current snapshot of `symbol`, with the ticker's `warnings`.

    An archived snapshot is restored with the other snapshots, the fits and the splits of its
    deletion. If `symbol` is in use again, they are merged into that ticker, whose own splits take
    precedence on equal dates.

    Raises:
        NotFoundError: If `symbol` has no such snapshot.
    """
    is_restored = snapshots.c.id == snapshot_id
    with database.begin_write() as transaction:
        lock_tickers(transaction, [symbol])
        # The row lock keeps retention from purging the snapshot.
        query = select(*snapshots.c["deleted_at", "archived_splits"]).with_for_update()
        snapshot = transaction.execute(query.filter_by(id=snapshot_id, symbol=symbol)).first()
        if snapshot is None:
            raise NotFoundError(f"Ticker {symbol} has no snapshot {snapshot_id}.")
        statement = update(snapshots).filter_by(symbol=symbol)
        if snapshot.deleted_at is not None:
            archived_fits = update(fits).filter_by(ticker=symbol, deleted_at=snapshot.deleted_at)
            transaction.execute(archived_fits.values(deleted_at=None))
            archived_snapshots = statement.filter_by(deleted_at=snapshot.deleted_at)
            transaction.execute(archived_snapshots.values(deleted_at=None, archived_splits=None))
        transaction.execute(
            statement.where(is_restored | snapshots.c.replaced_at.is_(None)).values(
                replaced_at=case((~is_restored, now()))
            )
        )
        values = {"snapshot": snapshot_id, "warnings": warnings, "updated_at": now()}
        transaction.execute(
            database.build_insert(tickers)
            .values(symbol=symbol, **values)
            .on_conflict_do_update(
                index_elements=["symbol"], set_=values, where=tickers.c.snapshot != snapshot_id
            )
        )
        if snapshot.deleted_at is not None:
            restored = lock_current_prices(transaction, [symbol])[symbol]
            splits = parse_splits(snapshot.archived_splits) | restored.splits
            _store_splits(transaction, restored, dict(sorted(splits.items())))


def _skip_run_items(transaction: Transaction, symbol: str, *, finished_at: datetime) -> None:
    """Finish the run items that would fetch the prices of `symbol`, and so recreate it."""
    # A rate limit or an expired lease would make a `refreshing` item claimable again.
    can_fetch = run_items.c.status.in_((ItemStatus.PENDING, ItemStatus.REFRESHING))
    statement = update(run_items).filter_by(ticker=symbol).where(can_fetch)
    transaction.execute(
        statement.values(
            status=ItemStatus.SKIPPED,
            message=f"The ticker {symbol} was deleted.",
            finished_at=finished_at,
        )
    )


def _store_splits(
    transaction: Transaction, stored: StoredPrices, splits: dict[date, float]
) -> None:
    """Give the ticker of `stored` the answers `splits`, and the warnings that follow from them."""
    query = select(tickers.c.warnings).filter_by(symbol=stored.symbol)
    warnings = [Notice(**warning) for warning in transaction.execute(query).scalar_one()]
    transaction.execute(
        update(tickers)
        .filter_by(symbol=stored.symbol)
        .values(
            splits=splits,
            warnings=update_cleaning_warnings(warnings, stored.history.prices, splits),
        )
    )


def _move_dependents(
    database: Database, transaction: Transaction, symbol: str, new_symbol: str
) -> None:
    """Replace `symbol` with `new_symbol` in every table, except in stored requests and results."""
    # Portfolios are locked before jobs and schedules, as when one is renamed.
    _rename_holdings(transaction, symbol, new_symbol)
    is_moved = (snapshots.c.symbol == symbol) & _SNAPSHOT_IS_LIVE
    transaction.execute(
        database.build_insert(former_symbols)
        .from_select(
            ["snapshot", "symbol"], select(snapshots.c.id, literal(symbol)).where(is_moved)
        )
        .on_conflict_do_nothing()
    )
    transaction.execute(update(snapshots).where(is_moved).values(symbol=new_symbol))
    # Updating `jobs` waits for any job that is storing its fits, so it must precede `fits`.
    _move_activity(transaction, symbol, new_symbol)
    transaction.execute(
        update(fits).filter_by(ticker=symbol, deleted_at=None).values(ticker=new_symbol)
    )
    for schedule in _lock_schedules(transaction, symbol):
        definition = replace_symbol(schedule.definition, symbol, new_symbol)
        update_locked_schedule(transaction, schedule, definition=definition)
    open_runs = select(schedule_runs.c.id, schedule_runs.c.definition).where(RUN_IS_OPEN)
    for run in transaction.execute(open_runs).all():
        if symbol in iterate_symbols(run.definition):
            definition = replace_symbol(run.definition, symbol, new_symbol)
            statement = update(schedule_runs).filter_by(id=run.id)
            transaction.execute(statement.values(definition=definition))


def _move_activity(transaction: Transaction, symbol: str, new_symbol: str) -> None:
    """Move the jobs, run items and events of `symbol`, except those of its deleted tickers."""
    is_archived = (snapshots.c.symbol == symbol) & ~_SNAPSHOT_IS_LIVE
    has_archive = transaction.execute(select(exists().where(is_archived))).scalar_one()
    job_snapshot_id = func.coalesce(
        _extract_snapshot_id(jobs), _select_snapshot_id(jobs.c.request["calibration"].as_string())
    )
    for table, snapshot_id, timestamp in (
        (jobs, job_snapshot_id, jobs.c.created_at),
        (run_items, run_items.c.snapshot, run_items.c.finished_at),
        (events, _select_snapshot_id(events.c.job), events.c.created_at),
    ):
        statement = update(table).filter_by(ticker=symbol)
        if has_archive:  # otherwise no stored request needs to be parsed
            # A row belongs to the ticker of its snapshot, or else to the ticker of its time.
            has_archived_snapshot = select(~_SNAPSHOT_IS_LIVE).where(snapshots.c.id == snapshot_id)
            is_in_archived_period = exists().where(
                is_archived, timestamp.between(snapshots.c.created_at, snapshots.c.deleted_at)
            )
            statement = statement.where(
                ~func.coalesce(has_archived_snapshot.scalar_subquery(), is_in_archived_period)
            )
        transaction.execute(statement.values(ticker=new_symbol))
    is_of_archived_ticker = exists().where(
        is_archived,
        jobs.c.id == job_tickers.c.job,
        jobs.c.created_at.between(snapshots.c.created_at, snapshots.c.deleted_at),
    )
    statement = update(job_tickers).filter_by(ticker=symbol).where(~is_of_archived_ticker)
    transaction.execute(statement.values(ticker=new_symbol))


def _extract_snapshot_id(job_table: FromClause) -> ColumnElement[str]:
    """Return the snapshot id in the `series` of a job's request, which may be a list of one."""
    request = job_table.c.request
    return func.coalesce(
        request["series", "snapshot"].as_string(), request["series", 0, "snapshot"].as_string()
    )


def _select_snapshot_id(job_id: ColumnElement[str]) -> ColumnElement[str]:
    """Return a correlated subquery for the snapshot id in the request of the job `job_id`."""
    source_jobs = jobs.alias()
    query = select(_extract_snapshot_id(source_jobs)).where(source_jobs.c.id == job_id)
    return query.correlate_except(source_jobs).scalar_subquery()


def _lock_schedules(transaction: Transaction, symbol: str) -> list[Row[Any]]:
    """Lock the schedules, and return the `id` and `definition` of those that name `symbol`."""
    return [row for row in lock_schedules(transaction) if symbol in iterate_symbols(row.definition)]


def _rename_holdings(transaction: Transaction, symbol: str, new_symbol: str) -> None:
    query = select(portfolios.c.name, portfolios.c.definition).order_by(portfolios.c.name)
    for row in transaction.execute(query.with_for_update()).all():
        if symbol in iterate_symbols(row.definition):
            new_definition = replace_symbol(row.definition, symbol, new_symbol)
            statement = update(portfolios).filter_by(name=row.name)
            transaction.execute(
                statement.values(definition=new_definition, revision=portfolios.c.revision + 1)
            )


def _remove_from_schedule(transaction: Transaction, schedule: Row[Any], symbol: str) -> None:
    if symbol in iterate_symbols(schedule.definition | {"tickers": []}):  # every job needs it
        pause_locked_schedule(transaction, schedule)
    else:
        remove_subject(transaction, schedule, "tickers", symbol)
