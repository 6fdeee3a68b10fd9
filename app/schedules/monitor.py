"""The interface through which a job type reports changes between the runs of a schedule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from volvane.app.db.database import Database
from volvane.app.schedules.event_schemas import Change
from volvane.core.base_model import Record


@dataclass(frozen=True, kw_only=True)
class ScheduledJob[Request, Result]:
    """A job that a schedule submitted, and that has succeeded. Its `request` is resolved."""

    id: str
    request: Request
    result: Result


@dataclass(frozen=True, kw_only=True)
class Baseline[State]:
    """What a schedule last observed of one ticker or portfolio.

    Attributes:
        job_id: The job that was observed, which may have been deleted.
        state: The `Observation.state` of that job.
        has_same_settings: Whether the schedule's job settings are unchanged since.
    """

    job_id: str
    state: State
    has_same_settings: bool


@dataclass(frozen=True, kw_only=True)
class Observation[State]:
    """What a monitor found.

    Attributes:
        state: Stored as the next run's baseline, so that it outlives the job.
        changes: Stored as events, in the same transaction as `state`.
        last_date: The date of the last close that the job used, if it is known.
    """

    state: State
    changes: Sequence[Change] = ()
    last_date: date | None = None


@dataclass(frozen=True, kw_only=True)
class Monitor[Request, Result, State: Record]:
    """How the scheduled jobs of one type raise events.

    Attributes:
        state_schema: The type of a stored state.
        observe_job: Compares a job with its baseline, which is None in the first run.
        review_run: Called when a run ends, with the latest state of each of its tickers, for
            changes that depend on all of them. Returns the observations that replace a state.
    """

    state_schema: type[State]
    observe_job: Callable[
        [Database, ScheduledJob[Request, Result], Baseline[State] | None], Observation[State]
    ]
    review_run: (
        Callable[[Database, Mapping[str, State]], Mapping[str, Observation[State]]] | None
    ) = None
