"""Storing schedules, and starting their runs."""

import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict

from sqlalchemy import Row, delete, exists, select, update

from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.schedule_runs import RunRow, get_last_runs, insert_run
from volvane.app.db.schema import RUN_IS_OPEN, schedule_runs, schedules
from volvane.app.errors import ConflictError, NotFoundError
from volvane.app.schedules.cron import compute_next_tick
from volvane.core.errors import InputError

_CATCH_UP_DELAY_SECONDS = 60  # a run that starts later than this after its tick is a catch-up
_TIMING_FIELDS = ("cron", "timezone", "paused")
_KEY_NAMESPACE = uuid.UUID("5c1f0c52-6f0b-4c7e-9a43-0d1b7a6e2f19")


class _StoredScheduleRow(TypedDict):
    id: str
    revision: int
    next_run_at: datetime | None
    created_at: datetime
    definition: dict[str, Any]


class ScheduleRow(_StoredScheduleRow):
    """A schedule with its `last_run`. Its `definition` is a `ScheduleRequest` as JSON."""

    last_run: RunRow | None


class _DueScheduleRow(TypedDict):
    id: str
    revision: int
    next_run_at: datetime
    definition: dict[str, Any]


def create_schedule(
    database: Database, definition: Mapping[str, Any], idempotency_key: str | None = None
) -> ScheduleRow:
    """Store a schedule with `definition`, or return the one that `idempotency_key` created.

    Raises:
        InputError: If that schedule has another definition.
    """
    # The key determines the primary key, so concurrent retries conflict.
    schedule_id = (
        uuid.uuid4() if idempotency_key is None else uuid.uuid5(_KEY_NAMESPACE, idempotency_key)
    ).hex
    statement = database.build_insert(schedules).values(
        id=schedule_id,
        definition=definition,
        next_run_at=_compute_next_run_time(definition, database.get_current_time()),
        created_at=now(),
    )
    with database.begin_write() as transaction:
        transaction.execute(statement.on_conflict_do_nothing())
    schedule = get_schedule(database, schedule_id)
    if idempotency_key is not None and schedule["definition"] != definition:
        raise InputError(
            "This key was already used for a different schedule.", field="Idempotency-Key"
        )
    return schedule


def get_schedule(database: Database, schedule_id: str) -> ScheduleRow:
    """Return the schedule `schedule_id`, or raise `NotFoundError`."""
    rows = list_schedules(database, id=schedule_id)
    if not rows:
        raise NotFoundError(f"There is no schedule {schedule_id}.")
    return rows[0]


def list_schedules(database: Database, **filters: str) -> list[ScheduleRow]:
    """Return the schedules that match `filters`, oldest first."""
    query = select(*get_columns(schedules, _StoredScheduleRow)).filter_by(**filters)
    rows = database.fetch_typed_rows(_StoredScheduleRow, query.order_by(schedules.c.created_at))
    last_runs = get_last_runs(database, [row["id"] for row in rows])
    return [ScheduleRow(**row, last_run=last_runs.get(row["id"])) for row in rows]


def list_portfolio_schedules(database: Database, name: str) -> list[ScheduleRow]:
    """Return the schedules that run on the portfolio `name`, oldest first."""
    return [row for row in list_schedules(database) if name in row["definition"]["portfolios"]]


def replace_definition(
    database: Database, schedule: ScheduleRow, definition: Mapping[str, Any]
) -> ScheduleRow | None:
    """Give `schedule` a new `definition`. Open runs keep the definition that they started with.

    Returns:
        The updated schedule, or None if it has been changed or deleted since it was read.
    """
    statement = (
        update(schedules)
        .filter_by(id=schedule["id"], revision=schedule["revision"])
        .values(definition=definition, revision=schedule["revision"] + 1)
    )
    if any(definition[field] != schedule["definition"][field] for field in _TIMING_FIELDS):
        next_run_at = _compute_next_run_time(definition, database.get_current_time())
        statement = statement.values(next_run_at=next_run_at)
    with database.begin_write() as transaction:
        if not transaction.execute(statement.returning(schedules.c.id)).first():
            return None
    return get_schedule(database, schedule["id"])


def delete_schedule(database: Database, schedule_id: str) -> None:
    """Delete the schedule `schedule_id` and its runs. Its jobs, fits and events remain."""
    get_schedule(database, schedule_id)  # raises `NotFoundError`
    with database.begin_write() as transaction:
        transaction.execute(delete(schedules).filter_by(id=schedule_id))


def lock_schedules(transaction: Transaction) -> list[Row[Any]]:
    """Lock every schedule until `transaction` ends, and return each `id` and `definition`."""
    query = select(schedules.c.id, schedules.c.definition).order_by(schedules.c.id)
    return list(transaction.execute(query.with_for_update(key_share=True)))


def update_locked_schedule(transaction: Transaction, schedule: Row[Any], **values: object) -> None:
    """Set the columns `values` of `schedule`, a row from `lock_schedules`."""
    statement = update(schedules).filter_by(id=schedule.id)
    transaction.execute(statement.values(revision=schedules.c.revision + 1, **values))


def remove_subject(transaction: Transaction, schedule: Row[Any], field: str, name: str) -> None:
    """Remove `name` from the list `field` of `schedule`, or pause it if none remains."""
    if other_names := [other for other in schedule.definition[field] if other != name]:
        definition = schedule.definition | {field: other_names}
        update_locked_schedule(transaction, schedule, definition=definition)
    else:
        pause_locked_schedule(transaction, schedule)


def pause_locked_schedule(transaction: Transaction, schedule: Row[Any]) -> None:
    """Pause `schedule`, a row from `lock_schedules`."""
    definition = schedule.definition | {"paused": True}
    update_locked_schedule(transaction, schedule, definition=definition, next_run_at=None)


def start_manual_run(database: Database, schedule_id: str, *, force: bool) -> str:
    """Start a run of `schedule_id` and return its id. With `force`, it skips no ticker.

    Raises:
        NotFoundError: If the schedule does not exist.
        ConflictError: If the schedule has an open run.
    """
    definition = get_schedule(database, schedule_id)["definition"]
    with database.begin_write() as transaction:
        run_id = insert_run(
            database, transaction, schedule_id, definition, trigger="manual", force=force
        )
    if run_id is None:
        raise ConflictError(f"Schedule {schedule_id} is running already. Wait for that run to end.")
    return run_id


def start_due_runs(database: Database, current_time: datetime) -> list[str]:
    """Start one run for each schedule that is due at `current_time`, and return the runs' ids.

    A schedule gets one run however many ticks it has missed. One with an open run stays due until
    that run finishes.
    """
    has_open_run = exists().where(schedule_runs.c.schedule == schedules.c.id, RUN_IS_OPEN)
    query = select(*get_columns(schedules, _DueScheduleRow)).where(
        schedules.c.next_run_at <= current_time, ~has_open_run
    )
    run_ids = [
        _start_due_run(database, schedule, current_time)
        for schedule in database.fetch_typed_rows(_DueScheduleRow, query)
    ]
    return [run_id for run_id in run_ids if run_id]


def _start_due_run(
    database: Database, schedule: _DueScheduleRow, current_time: datetime
) -> str | None:
    """Start the run for the due tick of `schedule`. Return its id, or None after a lost race.

    The compare-and-swap on `next_run_at` claims the tick, so only one scheduler starts the run.
    """
    tick = schedule["next_run_at"]
    is_late = (current_time - tick).total_seconds() > _CATCH_UP_DELAY_SECONDS
    claim_tick = (
        update(schedules)
        .filter_by(id=schedule["id"], revision=schedule["revision"], next_run_at=tick)
        .values(next_run_at=_compute_next_run_time(schedule["definition"], current_time))
        .returning(schedules.c.id)
    )
    with database.begin_write() as transaction:
        if not transaction.execute(claim_tick).first():
            return None
        return insert_run(
            database,
            transaction,
            schedule["id"],
            schedule["definition"],
            trigger="catch_up" if is_late else "tick",
            tick=tick,
        )


def _compute_next_run_time(definition: Mapping[str, Any], after: datetime) -> datetime | None:
    """Return the first tick of `definition` later than `after`, or None if it is paused."""
    if definition["paused"]:
        return None
    return compute_next_tick(definition["cron"], definition["timezone"], after)
