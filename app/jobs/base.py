"""The record that defines a job type."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission
from volvane.app.jobs.figures import Figure
from volvane.app.jobs.outputs import HandlerResult, TableLoader
from volvane.app.jobs.schemas import JobResult
from volvane.app.schedules.monitor import Monitor
from volvane.app.web.charts.base import Chart
from volvane.app.web.formatting import Report
from volvane.core.base_model import Record
from volvane.core.errors import InputError
from volvane.core.numerics.execution_context import ExecutionContext


@dataclass(frozen=True, kw_only=True)
class JobType[Request: Record, Inputs, Result: JobResult]:
    """Everything that the API, the workers and the dashboard need to know about one job type.

    Attributes:
        name: The `kind` of its jobs.
        summary: One line for the OpenAPI document, the catalogue and the form.
        request_schema: Validates a request without the database.
        result_schema: The type of a stored result.
        load_inputs: Reads everything that a request refers to. It is the only step that gets the
            database, and runs once on submission and once in each worker that runs the job.
        estimate_cost: Validates the inputs against the limits, and returns the request with its
            defaults resolved and its estimated cost. Raises `InputError` to reject the job.
        run: Computes the output, or returns a computation that can be split into shards.
        build_report: Formats a result for pages and terminals.
        charts: The charts that a result can have, in page order.
        list_figures: A result's headline figures, for a batch. By default the report's metrics.
        recompute_tables: Returns a stored result's `JobOutput.recomputable_tables`, given its other
            tables. It makes no random draw, so that any later version gives the same tables.
        monitor: Detects the changes between its scheduled jobs. Without one, a schedule reports
            only failures and stopped feeds.
        takes_portfolio: Whether its request's field `portfolio` names a stored portfolio.
        plural_name: The last segment of `path`, if it is not `name` followed by "s".
    """

    name: str
    summary: str
    request_schema: type[Request]
    result_schema: type[Result]
    load_inputs: Callable[[Database, Request], Inputs]
    estimate_cost: Callable[[Inputs], JobSubmission]
    run: Callable[[Inputs, ExecutionContext], HandlerResult[Result]]
    build_report: Callable[[Result], Report]
    charts: Sequence[Chart[Result]] = ()
    list_figures: Callable[[Result], Sequence[Figure]] | None = None
    recompute_tables: Callable[
        [Inputs, Result, TableLoader, ExecutionContext], dict[str, pl.DataFrame]
    ] = lambda *_: {}
    monitor: Monitor[Request, Result, Any] | None = None
    takes_portfolio: bool = False
    plural_name: str | None = None

    @property
    def title(self) -> str:
        """Return `name` as a heading."""
        return self.name.replace("-", " ").capitalize().replace("Aspi", "ASPI")

    @property
    def path(self) -> str:
        """Return the URL path that accepts requests of this type."""
        return f"/v1/{self.plural_name or self.name + 's'}"

    @property
    def takes_series(self) -> bool:
        """Return whether a request can name a ticker as its `series`."""
        return "series" in self.request_schema.model_fields

    def build_ticker_request(self, fields: Mapping[str, Any], series: Mapping[str, Any]) -> Request:
        """Validate `fields` as a request, with `series` added to any settings in their own."""
        merged_series = {**(fields.get("series") or {}), **series}
        return self.request_schema.model_validate({**fields, "series": merged_series})

    def prepare_submission(self, database: Database, request: Request) -> JobSubmission:
        """Load and validate the inputs of `request`, and estimate their cost."""
        return self.estimate_cost(self.load_inputs(database, request))

    def select_charts(self, row_counts: Mapping[str, int]) -> dict[str, Chart[Result]]:
        """Return, by name, the charts of a result whose tables have `row_counts`."""
        return {chart.name: chart for chart in self.charts if chart.is_applicable(row_counts)}


def validate_limit(value: int, *, limit: int, quantity: str, field: str) -> None:
    """Raise `InputError` for the request field `field` if `value` exceeds `limit`."""
    if value > limit:
        raise InputError(f"{quantity} is {value:,}; the limit is {limit:,}.", field=field)
