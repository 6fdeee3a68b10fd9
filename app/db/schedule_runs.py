"""Creating and reading the runs of schedules. Schedulers' operations are in `run_items`."""

import uuid
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, Literal, TypedDict

from sqlalchemy import func, insert, select

from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.json_symbols import iterate_symbols
from volvane.app.db.schema import ItemStatus, portfolios, run_items, schedule_runs, tickers
from volvane.app.errors import NotFoundError

type RunTrigger = Literal["tick", "catch_up", "manual"]


class _StoredRunRow(TypedDict):
    id: str
    schedule: str
    trigger: RunTrigger
    tick: datetime | None
    created_at: datetime
    finished_at: datetime | None


class RunRow(_StoredRunRow):
    """A run, with its derived `status` and the `counts` of its items by status."""

    status: Literal["running", "finished"]
    counts: dict[ItemStatus, int]


class RunItemRow(TypedDict):
    """The state of one ticker or portfolio in a run, with the fields of the API's `RunItem`."""

    ticker: str | None
    portfolio: str | None
    status: str
    message: str | None
    snapshot: str | None
    job: str | None
    finished_at: datetime | None


_SELECT_RUNS = select(*get_columns(schedule_runs, _StoredRunRow))


def insert_run(
    database: Database,
    transaction: Transaction,
    schedule_id: str,
    definition: Mapping[str, Any],
    *,
    trigger: RunTrigger,
    tick: datetime | None = None,
    force: bool = False,
) -> str | None:
    """Insert a run with one pending item for each ticker and each portfolio.

    With a provider, the tickers of the portfolios get items too, which only refresh the prices.

    Args:
        database: The database of `transaction`.
        transaction: The transaction to write in.
        schedule_id: The id of the schedule.
        definition: The schedule's current definition, which the run copies.
        trigger: The reason for the run.
        tick: The time at which the run was due, or None for a manual run.
        force: Whether to run the jobs whose inputs are unchanged too.

    Returns:
        The id of the run, or None if the schedule has an open run or a run for `tick`.
    """
    run_id = uuid.uuid4().hex
    run_definition = dict(definition)
    symbols = run_definition.pop("tickers")
    portfolio_names = run_definition.pop("portfolios")
    statement = (
        database.build_insert(schedule_runs)
        .values(
            id=run_id,
            schedule=schedule_id,
            trigger=trigger,
            tick=tick,
            force=force,
            definition=run_definition,
            created_at=now(),
        )
        .on_conflict_do_nothing()
        .returning(schedule_runs.c.id)
    )
    if not transaction.execute(statement).first():
        return None
    fetch_order = symbols
    if run_definition["provider"]:
        symbols = symbols or _list_held_symbols(transaction, portfolio_names)
        fetch_order = _sort_stalest_first(transaction, symbols)
    positions = {symbol: index for index, symbol in enumerate(fetch_order)}
    rows = [
        *({"ticker": name, "portfolio": None, "position": positions[name]} for name in symbols),
        *(
            {"ticker": None, "portfolio": name, "position": index}
            for index, name in enumerate(portfolio_names)
        ),
    ]
    transaction.connection.execute(
        insert(run_items).values(run=run_id, schedule=schedule_id, status=ItemStatus.PENDING),
        rows,
    )
    return run_id


def _list_held_symbols(transaction: Transaction, portfolio_names: list[str]) -> list[str]:
    query = select(portfolios.c.definition).where(portfolios.c.name.in_(portfolio_names))
    return sorted(set(iterate_symbols(list(transaction.execute(query).scalars()))))


def _sort_stalest_first(transaction: Transaction, symbols: list[str]) -> list[str]:
    """Sort `symbols` by their last fetch, so that a quota never starves the same tickers."""
    query = select(tickers.c.symbol, tickers.c.checked_at).where(tickers.c.checked_at.is_not(None))
    fetch_times = {row.symbol: row.checked_at.timestamp() for row in transaction.execute(query)}
    return sorted(symbols, key=lambda symbol: fetch_times.get(symbol, 0))


def get_run(database: Database, run_id: str) -> RunRow:
    """Return the run `run_id`, without its items, or raise `NotFoundError`."""
    row = database.fetch_first_row(_StoredRunRow, _SELECT_RUNS.filter_by(id=run_id))
    if row is None:
        raise NotFoundError(f"There is no run {run_id}.")
    return _add_status_and_counts(database, [row])[0]


def list_run_items(database: Database, run_id: str) -> list[RunItemRow]:
    """Return the items of the run `run_id`, in the order of the schedule's tickers."""
    query = select(*get_columns(run_items, RunItemRow)).filter_by(run=run_id)
    return database.fetch_typed_rows(RunItemRow, query.order_by(run_items.c.number))


def list_runs(
    database: Database, schedule_id: str, cursor: int | None, limit: int
) -> tuple[list[RunRow], int | None]:
    """Return a page of the runs of `schedule_id`, newest first, and the next `cursor`."""
    rows, next_cursor = database.fetch_page(
        _StoredRunRow,
        _SELECT_RUNS.filter_by(schedule=schedule_id),
        cursor_column=schedule_runs.c.number,
        cursor=cursor,
        limit=limit,
    )
    return _add_status_and_counts(database, rows), next_cursor


def get_last_runs(database: Database, schedule_ids: Collection[str]) -> dict[str, RunRow]:
    """Map each of `schedule_ids` that has a run to its latest run."""
    last_numbers = (
        select(func.max(schedule_runs.c.number))
        .where(schedule_runs.c.schedule.in_(schedule_ids))
        .group_by(schedule_runs.c.schedule)
    )
    query = _SELECT_RUNS.where(schedule_runs.c.number.in_(last_numbers))
    rows = database.fetch_typed_rows(_StoredRunRow, query)
    return {run["schedule"]: run for run in _add_status_and_counts(database, rows)}


def _add_status_and_counts(database: Database, rows: list[_StoredRunRow]) -> list[RunRow]:
    counts_by_run_id = {row["id"]: dict.fromkeys(ItemStatus, 0) for row in rows}
    query = (
        select(run_items.c.run, run_items.c.status, func.count().label("count"))
        .where(run_items.c.run.in_(counts_by_run_id))
        .group_by(run_items.c.run, run_items.c.status)
    )
    for group in database.fetch_rows(query):
        counts_by_run_id[group["run"]][group["status"]] = group["count"]
    return [
        RunRow(
            **row,
            status="finished" if row["finished_at"] else "running",
            counts=counts_by_run_id[row["id"]],
        )
        for row in rows
    ]
