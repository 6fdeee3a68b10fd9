"""Storing portfolios, and renaming and deleting them with the rows that refer to them."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict

from sqlalchemy import delete, select, update
from sqlalchemy.exc import IntegrityError

from volvane.app.db import schedules
from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.schema import events, jobs, portfolios, run_items
from volvane.app.errors import ConflictError, NotFoundError


class PortfolioRow(TypedDict):
    """A portfolio. Its `definition` is a `PortfolioDefinition` as JSON."""

    name: str
    revision: int
    created_at: datetime
    updated_at: datetime
    definition: dict[str, Any]


_PORTFOLIO_COLUMNS = get_columns(portfolios, PortfolioRow)


def find_portfolio(database: Database, name: str) -> PortfolioRow | None:
    """Return the portfolio `name`, or None if there is none."""
    return database.fetch_first_row(PortfolioRow, select(*_PORTFOLIO_COLUMNS).filter_by(name=name))


def get_portfolio(database: Database, name: str) -> PortfolioRow:
    """Return the portfolio `name`, or raise `NotFoundError`."""
    row = find_portfolio(database, name)
    if row is None:
        raise _build_not_found_error(name)
    return row


def list_portfolio_names(database: Database) -> list[str]:
    """Return the name of every portfolio, in order."""
    return database.fetch_scalars(select(portfolios.c.name).order_by(portfolios.c.name))


def list_portfolios(database: Database) -> list[PortfolioRow]:
    """Return every portfolio, ordered by name."""
    query = select(*_PORTFOLIO_COLUMNS).order_by(portfolios.c.name)
    return database.fetch_typed_rows(PortfolioRow, query)


def insert_portfolio(database: Database, name: str, definition: Mapping[str, Any]) -> bool:
    """Store a new portfolio. Return False, and store nothing, if `name` is in use."""
    statement = (
        database.build_insert(portfolios)
        .values(name=name, definition=definition, created_at=now(), updated_at=now())
        .on_conflict_do_nothing()
        .returning(portfolios.c.name)
    )
    with database.begin_write() as transaction:
        return transaction.execute(statement).first() is not None


def update_portfolio(
    database: Database, portfolio: PortfolioRow, *, name: str, definition: Mapping[str, Any]
) -> bool:
    """Give `portfolio` a `name` and a `definition`. Its jobs, events and schedules follow a rename.

    Returns:
        False, with nothing stored, if the portfolio has been changed or deleted since it was read.

    Raises:
        ConflictError: If another portfolio has `name`.
    """
    statement = (
        update(portfolios)
        .filter_by(name=portfolio["name"], revision=portfolio["revision"])
        .values(name=name, revision=portfolio["revision"] + 1)
        .returning(portfolios.c.name)
    )
    if definition != portfolio["definition"]:
        statement = statement.values(definition=definition, updated_at=now())
    try:
        with database.begin_write() as transaction:
            is_updated = transaction.execute(statement).first() is not None
            if is_updated and name != portfolio["name"]:
                _move_dependents(transaction, portfolio["name"], name)
    except IntegrityError as error:
        raise build_name_conflict_error(name) from error
    return is_updated


def delete_portfolio(database: Database, name: str) -> None:
    """Delete the portfolio `name`. Its events stay, and so do its jobs, which leave its history.

    It leaves its schedules, and one that has no other portfolio is paused instead.
    """
    statement = delete(portfolios).filter_by(name=name).returning(portfolios.c.name)
    with database.begin_write() as transaction:
        if transaction.execute(statement).first() is None:
            raise _build_not_found_error(name)
        transaction.execute(update(jobs).filter_by(portfolio=name).values(portfolio=None))
        transaction.execute(update(run_items).filter_by(portfolio=name).values(fit=None))
        for schedule in schedules.lock_schedules(transaction):
            if name in schedule.definition["portfolios"]:
                schedules.remove_subject(transaction, schedule, "portfolios", name)


def build_name_conflict_error(name: str) -> ConflictError:
    """Return the error for a second portfolio called `name`."""
    return ConflictError(f"The portfolio {name} exists already. Choose another name.")


def _build_not_found_error(name: str) -> NotFoundError:
    return NotFoundError(f"There is no portfolio {name}; letter case counts.")


def _move_dependents(transaction: Transaction, name: str, new_name: str) -> None:
    # Jobs are locked before schedules, as when a ticker is renamed.
    transaction.execute(update(jobs).filter_by(portfolio=name).values(portfolio=new_name))
    for schedule in schedules.lock_schedules(transaction):
        names = schedule.definition["portfolios"]
        if name in names:
            new_names = dict.fromkeys(new_name if other == name else other for other in names)
            definition = schedule.definition | {"portfolios": list(new_names)}
            schedules.update_locked_schedule(transaction, schedule, definition=definition)
    # This follows the lock on the schedules, so it includes the items of a concurrent new run.
    for table in (run_items, events):
        transaction.execute(update(table).filter_by(portfolio=name).values(portfolio=new_name))
