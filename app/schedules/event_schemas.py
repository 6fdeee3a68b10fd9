"""The schemas of the change events that schedules' runs detect."""

from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from volvane.app.portfolios.schemas import PortfolioName
from volvane.app.schemas.fields import Id, PageQuery, Symbol
from volvane.core.base_model import Record

EventKind = Literal[
    "verdict_flipped",
    "parameter_moved",
    "jump",
    "value_at_risk_breached",
    "limit_exceeded",
    "limit_restored",
    "feed_stopped",
    "refresh_failed",
    "fit_failed",
]


class Change(Record):
    """A detected change or failure, before it is stored as an event."""

    kind: EventKind
    message: str
    details: dict[str, JsonValue] = Field(default_factory=dict)
    ticker: str | None = None
    """Null for a change of a whole portfolio."""


class Event(Change):
    """A stored change. This is the body that the webhook receives."""

    id: str
    portfolio: str | None
    run: str | None
    job: str | None
    created_at: datetime


class ListedEvent(Event):
    """An event, and how its delivery went."""

    delivery: Literal["pending", "delivered", "failed"] | None
    """Null without a webhook."""
    attempts: int
    delivery_error: str | None


class EventQuery(PageQuery):
    """The filters of an event listing."""

    ticker: Symbol | None = None
    portfolio: PortfolioName | None = None
    kind: EventKind | None = None
    run: Id | None = None


class EventPage(Record):
    """Events, newest first."""

    items: list[ListedEvent]
    next: str | None
