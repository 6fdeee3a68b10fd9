"""Change events, and the state of their delivery to the webhook."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict

from sqlalchemy import insert, select

from volvane.app.db.clock import now
from volvane.app.db.database import Database, Transaction, get_columns
from volvane.app.db.leased_table import LeasedTable
from volvane.app.db.schema import events
from volvane.app.schedules.event_schemas import Change, EventKind


class EventRow(TypedDict):
    """A stored event, with the fields of the API's `ListedEvent`."""

    kind: EventKind
    message: str
    details: dict[str, Any]
    id: str
    ticker: str | None
    portfolio: str | None
    run: str | None
    job: str | None
    created_at: datetime
    delivery: Literal["pending", "delivered", "failed"] | None
    attempts: int
    delivery_error: str | None


class _DueEventRow(TypedDict):
    id: str
    attempts: int


_EVENT_COLUMNS = get_columns(events, EventRow)
# A delivery's lease expires when its next attempt is due, so one column holds both times.
_DELIVERY_LEASES = LeasedTable(
    table=events, attempt_column=events.c.attempts, expiry_column=events.c.next_attempt_at
)


def insert_events(
    transaction: Transaction,
    ticker: str | None,
    changes: Sequence[Change],
    *,
    should_deliver: bool,
    portfolio: str | None = None,
    run_id: str | None = None,
    job_id: str | None = None,
) -> None:
    """Store `changes` as events, detected by the run `run_id` and the job `job_id`.

    They are listed under `portfolio`, and under their own ticker or else `ticker`. If
    `should_deliver` is true, they are due for delivery to the webhook immediately.
    """
    statement = insert(events).values(portfolio=portfolio, run=run_id, job=job_id, created_at=now())
    if should_deliver:
        statement = statement.values(delivery="pending", next_attempt_at=now())
    for change in changes:
        values = change.model_dump(mode="json") | {"ticker": change.ticker or ticker}
        transaction.execute(statement.values(id=uuid.uuid4().hex, **values))


def list_events(
    database: Database, filters: Mapping[str, str], cursor: int | None, limit: int
) -> tuple[list[EventRow], int | None]:
    """Return a page of the events that match `filters`, newest first, and the next `cursor`."""
    query = select(*_EVENT_COLUMNS).filter_by(**filters)
    return database.fetch_page(
        EventRow, query, cursor_column=events.c.number, cursor=cursor, limit=limit
    )


def claim_delivery(database: Database, lease_seconds: float) -> EventRow | None:
    """Claim the most overdue event. If its sender dies, it is due again in `lease_seconds`.

    Returns None if no event is due, or if another process claimed it first.
    """
    query = (
        select(*get_columns(events, _DueEventRow))
        .where(events.c.next_attempt_at <= now())
        .order_by(events.c.next_attempt_at, events.c.number)
        .limit(1)
    )
    due_event = database.fetch_first_row(_DueEventRow, query)
    if due_event is None:
        return None
    statement = (
        _DELIVERY_LEASES.build_claim_update(lease_seconds)
        .filter_by(id=due_event["id"], attempts=due_event["attempts"], delivery="pending")
        .returning(*_EVENT_COLUMNS)
    )
    with database.begin_write() as transaction:
        return transaction.fetch_first_row(EventRow, statement)


def record_delivery_attempt(
    database: Database, event: EventRow, error: str | None, retry_delay_seconds: float | None
) -> None:
    """Record the outcome of delivering `event`, unless it has been claimed again.

    Args:
        database: The service's database.
        event: The row that `claim_delivery` returned.
        error: The reason for the failure, or None if the event was delivered.
        retry_delay_seconds: The delay before the next attempt. None makes an `error` final.
    """
    statement = _DELIVERY_LEASES.build_fenced_update(event["attempts"], id=event["id"])
    if not error:
        statement = statement.values(delivery="delivered", next_attempt_at=None)
    elif retry_delay_seconds is None:
        statement = statement.values(delivery="failed", next_attempt_at=None)
    else:
        statement = statement.values(next_attempt_at=now(retry_delay_seconds))
    with database.begin_write() as transaction:
        transaction.execute(statement.values(delivery_error=error))
