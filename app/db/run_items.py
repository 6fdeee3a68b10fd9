"""Schedulers' operations on run items. An item is one ticker or portfolio of one run.

An item goes from `pending` through `refreshing` and `fitting` to a final status. A scheduler leases
it while it refreshes the prices (see `leased_table`). Once its job is queued, any scheduler may
finish it, and the transaction that does so also inserts its events, exactly once.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

from sqlalchemy import Update, and_, exists, func, or_, select, update

from volvane.app.db import events
from volvane.app.db.clock import now
from volvane.app.db.database import Database, get_columns
from volvane.app.db.leased_table import LeasedTable
from volvane.app.db.provider_pauses import SELECT_PAUSED_PROVIDERS
from volvane.app.db.schema import (
    RUN_IS_OPEN,
    UNFINISHED_STATUSES,
    ItemStatus,
    jobs,
    run_items,
    schedule_runs,
)
from volvane.app.schedules.event_schemas import Change

_ACTIVE_STATUSES = (ItemStatus.REFRESHING, ItemStatus.FITTING)
_OPEN_STATUSES = (ItemStatus.PENDING, *_ACTIVE_STATUSES)
_ITEM_LEASES = LeasedTable(
    table=run_items, attempt_column=run_items.c.attempt, expiry_column=run_items.c.lease_until
)
_RUN_IS_PAUSED = schedule_runs.c.definition["provider"].as_string().in_(SELECT_PAUSED_PROVIDERS)
_SELECT_HAS_OPEN_RUNS = select(exists().where(RUN_IS_OPEN))


class ItemClaim(NamedTuple):
    """One attempt at a run item. The fields are named after the columns of `run_items`.

    Attributes:
        number: The item's primary key.
        attempt: The fencing token.
        run: The id of the run.
        schedule: The id of the schedule.
        ticker: The ticker's symbol, or None for a portfolio.
        portfolio: The portfolio's name, or None for a ticker.
        job: The id of the item's job, once it is queued.
        settings_digest: The digest of the schedule's job settings, once the job is queued.
    """

    number: int
    attempt: int
    run: str
    schedule: str
    ticker: str | None
    portfolio: str | None
    job: str | None
    settings_digest: str | None

    def build_fenced_update(self) -> Update:
        """Return an UPDATE that matches the item only while this attempt is open."""
        # Match `run` too, because SQLite reuses the primary keys of deleted rows.
        statement = _ITEM_LEASES.build_fenced_update(self.attempt, number=self.number, run=self.run)
        return statement.where(run_items.c.status.in_(_OPEN_STATUSES)).returning(run_items.c.number)


class RunDefinitionRow(TypedDict):
    """A run's copy of its schedule, without its subjects, and whether it skips no item."""

    definition: dict[str, Any]
    force: bool


class OpenRunRow(TypedDict):
    """A run that has not finished. `is_paused` is true while its provider is paused."""

    id: str
    definition: dict[str, Any]
    has_open_items: bool
    is_paused: bool | None


class BaselineRow(TypedDict):
    """An item whose job succeeded, with the digests of its inputs. `fit` is a monitor's state."""

    number: int
    ticker: str | None
    job: str
    request_digest: str
    settings_digest: str
    fit: dict[str, Any]


class BaselineUpdate(NamedTuple):
    """A new `state` for `baseline`, and the `changes` to store as events of its ticker."""

    baseline: BaselineRow
    state: dict[str, Any]
    changes: Sequence[Change]


class ItemOutcome(TypedDict, total=False):
    """The optional column values of a finished item."""

    message: str
    snapshot: str | None
    job: str
    fit: dict[str, Any]


_CLAIM_COLUMNS = get_columns(run_items, ItemClaim)


def claim_items(database: Database, max_concurrency: int, lease_seconds: float) -> list[ItemClaim]:
    """Claim pending and expired items for `lease_seconds`, until `max_concurrency` are active.

    Items are selected by their position in their run, so concurrent runs advance round-robin.
    Those of a run whose provider is paused are left pending, and a portfolio waits for the
    tickers of its run.
    """
    has_expired = and_(
        run_items.c.status == ItemStatus.REFRESHING, _ITEM_LEASES.build_expiry_condition()
    )
    is_claimable = or_(run_items.c.status == ItemStatus.PENDING, has_expired)
    active_count = database.fetch_scalar(
        select(func.count()).where(run_items.c.status.in_(_ACTIVE_STATUSES), ~has_expired)
    )
    paused_run_ids = select(schedule_runs.c.id).where(RUN_IS_OPEN, _RUN_IS_PAUSED)
    ticker_item = run_items.alias()
    has_open_tickers = exists().where(
        ticker_item.c.run == run_items.c.run,
        ticker_item.c.status.in_(_OPEN_STATUSES),
        ticker_item.c.portfolio.is_(None),
    )
    item_numbers = database.fetch_scalars(
        select(run_items.c.number)
        .where(is_claimable, run_items.c.run.not_in(paused_run_ids))
        .where(run_items.c.portfolio.is_(None) | ~has_open_tickers)
        .order_by(run_items.c.position, run_items.c.number)
        .limit(max(max_concurrency - active_count, 0))
    )
    if not item_numbers:
        return []
    statement = (
        _ITEM_LEASES.build_claim_update(lease_seconds)
        .where(is_claimable, run_items.c.number.in_(item_numbers))
        .values(status=ItemStatus.REFRESHING, message=None)
        .returning(*_CLAIM_COLUMNS)
    )
    with database.begin_write() as transaction:
        return sorted(ItemClaim._make(row) for row in transaction.execute(statement))


def renew_item_leases(
    database: Database, items: Collection[ItemClaim], lease_seconds: float
) -> None:
    """Make the leases of `items` expire in `lease_seconds`, unless a claim is stale."""
    with database.begin_write() as transaction:
        for item in sorted(items):
            transaction.execute(_ITEM_LEASES.add_renewal(item.build_fenced_update(), lease_seconds))


def defer_item(database: Database, item: ItemClaim, message: str) -> None:
    """Return `item` to `pending`, with `message` as the reason, unless the claim is stale."""
    with database.begin_write() as transaction:
        transaction.execute(
            item.build_fenced_update().values(status=ItemStatus.PENDING, message=message)
        )


def get_run_definition(database: Database, item: ItemClaim) -> RunDefinitionRow | None:
    """Return the definition of the run of `item`.

    Returns None if the run has been deleted, or the item has been finished or renamed.
    """
    run_of_open_item = (
        select(run_items.c.run)
        .filter_by(number=item.number, run=item.run, ticker=item.ticker, portfolio=item.portfolio)
        .where(run_items.c.status.in_(_OPEN_STATUSES))
    )
    query = select(*get_columns(schedule_runs, RunDefinitionRow))
    return database.fetch_first_row(
        RunDefinitionRow, query.where(schedule_runs.c.id.in_(run_of_open_item))
    )


def find_baseline(database: Database, item: ItemClaim) -> BaselineRow | None:
    """Return the latest baseline that has the schedule and the subject of `item`."""
    query = (
        select(*get_columns(run_items, BaselineRow))
        .filter_by(schedule=item.schedule, ticker=item.ticker, portfolio=item.portfolio)
        .where(run_items.c.fit.is_not(None))
        .order_by(run_items.c.number.desc())
        .limit(1)
    )
    return database.fetch_first_row(BaselineRow, query)


def list_run_baselines(database: Database, run_id: str) -> list[BaselineRow]:
    """Return the latest baseline of each ticker whose result the run `run_id` made or kept."""
    item = run_items.alias()
    candidate = run_items.alias()
    latest_number = (
        select(candidate.c.number)
        .filter_by(schedule=item.c.schedule, ticker=item.c.ticker)
        .where(candidate.c.fit.is_not(None))
        .order_by(candidate.c.number.desc())
        .limit(1)
        .scalar_subquery()
    )
    latest_numbers = select(latest_number).where(
        item.c.run == run_id, item.c.job.is_not(None), item.c.status != ItemStatus.FAILED
    )
    query = select(*get_columns(run_items, BaselineRow))
    return database.fetch_typed_rows(
        BaselineRow, query.where(run_items.c.number.in_(latest_numbers))
    )


def mark_item_fitting(
    database: Database,
    item: ItemClaim,
    *,
    job_id: str,
    snapshot_id: str | None,
    request_digest: str,
    settings_digest: str,
) -> None:
    """Record that the job `job_id` is fitting `item`, unless the claim is stale."""
    statement = item.build_fenced_update().values(
        status=ItemStatus.FITTING,
        job=job_id,
        snapshot=snapshot_id,
        request_digest=request_digest,
        settings_digest=settings_digest,
    )
    with database.begin_write() as transaction:
        transaction.execute(statement)


def list_items_with_finished_jobs(database: Database) -> list[ItemClaim]:
    """Return the `fitting` items whose job has finished or has been deleted."""
    has_unfinished_job = exists().where(
        jobs.c.id == run_items.c.job, jobs.c.status.in_(UNFINISHED_STATUSES)
    )
    query = select(*_CLAIM_COLUMNS).filter_by(status=ItemStatus.FITTING).where(~has_unfinished_job)
    return database.fetch_typed_rows(ItemClaim, query)


def finish_item(
    database: Database,
    item: ItemClaim,
    status: ItemStatus,
    changes: Sequence[Change],
    *,
    should_deliver: bool,
    **outcome: Unpack[ItemOutcome],
) -> None:
    """Give `item` its final `status` and `outcome`, and store `changes` as events.

    Nothing is written if the claim is stale, or if another scheduler has finished the item.
    If `should_deliver` is true, the events are queued for the webhook.
    """
    statement = item.build_fenced_update().values(status=status, finished_at=now(), **outcome)
    with database.begin_write() as transaction:
        if transaction.execute(statement).first():
            events.insert_events(
                transaction,
                item.ticker,
                changes,
                should_deliver=should_deliver,
                portfolio=item.portfolio,
                run_id=item.run,
                job_id=item.job,
            )


def has_open_runs(database: Database) -> bool:
    """Return whether any run has not finished."""
    return database.fetch_scalar(_SELECT_HAS_OPEN_RUNS)


def list_open_runs(database: Database) -> list[OpenRunRow]:
    """Return the runs that have not finished."""
    has_open_items = exists().where(
        run_items.c.run == schedule_runs.c.id, run_items.c.status.in_(_OPEN_STATUSES)
    )
    query = select(
        *schedule_runs.c["id", "definition"],
        has_open_items.label("has_open_items"),
        _RUN_IS_PAUSED.label("is_paused"),
    )
    return database.fetch_typed_rows(OpenRunRow, query.where(RUN_IS_OPEN))


def finish_run(
    database: Database, run_id: str, updates: Sequence[BaselineUpdate], *, should_deliver: bool
) -> None:
    """Finish the run `run_id` and store `updates`, unless another scheduler has finished it."""
    statement = update(schedule_runs).filter_by(id=run_id).where(RUN_IS_OPEN)
    with database.begin_write() as transaction:
        finished = statement.values(finished_at=now()).returning(schedule_runs.c.id)
        if not transaction.execute(finished).first():
            return
        for baseline, state, changes in updates:
            transaction.execute(
                update(run_items).filter_by(number=baseline["number"]).values(fit=state)
            )
            events.insert_events(
                transaction,
                baseline["ticker"],
                changes,
                should_deliver=should_deliver,
                run_id=run_id,
                job_id=baseline["job"],
            )
