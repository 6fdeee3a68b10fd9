"""The schemas that all job types share."""

from datetime import datetime

from pydantic import Field

from volvane.app.db.schema import Status
from volvane.app.errors import Problem
from volvane.app.portfolios.schemas import PortfolioName
from volvane.app.schemas.fields import Id, PageQuery, Symbol
from volvane.app.schemas.models import JsonSchema
from volvane.app.settings import VERSION
from volvane.core.base_model import Record
from volvane.core.errors import Notice


class Links(Record):
    """The paths that concern a job."""

    self: str
    events: str
    cancel: str
    page: str
    tables: dict[str, str]
    charts: dict[str, str]


class JobSummary(Record):
    """A job without its request and result."""

    id: str
    kind: str
    ticker: str | None
    model: str | None
    status: Status
    progress: float
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    links: Links


class Job[Request, Result](JobSummary):
    """A whole job. Posting its `request` again gives the same result."""

    request: Request
    result: Result | None
    error: Problem | None
    warnings: list[Notice]


class JobQuery(PageQuery):
    """Which jobs to list."""

    kind: Id | None = None
    status: Status | None = None
    ticker: Symbol | None = None
    model: Id | None = None
    batch: Id | None = None
    portfolio: PortfolioName | None = None


class JobPage(Record):
    """Jobs, newest first. `next` is the path of the following page."""

    items: list[JobSummary]
    next: str | None


class JobTypeEntry(Record):
    """A job type. Its `name` is the `kind` of its jobs."""

    name: str
    description: str
    path: str
    request: JsonSchema


class JobTypeList(Record):
    """Every job type."""

    items: list[JobTypeEntry]


class JobResult(Record):
    """What every result holds."""

    version: str = VERSION
    """The version of Volvane that computed it."""
    tables: dict[str, int] = Field(default_factory=dict)
    """The number of rows in each of the job's tables."""
