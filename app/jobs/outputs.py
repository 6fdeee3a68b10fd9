"""What a job type's `run` returns: its output, or a chunked computation that produces it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from volvane.app.jobs.schemas import JobResult
from volvane.app.portfolios.report_summary import ReportSummary
from volvane.app.prices.fit_schemas import Fit
from volvane.core.errors import Notice
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import ChunkFunction, PartialResult, compute_chunks

type TableLoader = Callable[[str], pl.DataFrame]
"""Returns a table of one job by name."""


@dataclass(frozen=True, kw_only=True)
class JobOutput[Result: JobResult]:
    """Everything that a successful job stores.

    Attributes:
        result: The JSON result. Its `tables` field is filled in by `add_table_row_counts`.
        tables: The large results, by name.
        warnings: Appended to the warnings from submission.
        fits: Appended to their tickers' parameter histories.
        recomputable_tables: The names of the tables that the job type's `recompute_tables` gives.
        portfolio_summary: Appended to the history of the portfolio that the job is listed under.
    """

    result: Result
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    fits: list[Fit] = field(default_factory=list)
    recomputable_tables: frozenset[str] = frozenset()
    portfolio_summary: ReportSummary | None = None

    def add_table_row_counts(self) -> Result:
        """Return a copy of `result` that lists the row count of each table."""
        row_counts = {name: len(frame) for name, frame in self.tables.items()}
        return self.result.model_copy(update={"tables": row_counts})


@dataclass(frozen=True, kw_only=True)
class ChunkedComputation[Result: JobResult]:
    """A job that can be sharded. Each worker that claims one of its shards builds one of these.

    Attributes:
        chunk_count: The number of independent chunks, which depends on the request alone.
        compute_chunks: Computes a range of chunks.
        build_output: Converts the merged result of all chunks to the job's output.
        row_tables: The output tables that consist of `PartialResult.rows` arrays, with the names
            of those arrays. Each shard stores its own rows of these tables.
        chunk_progress_fraction: The chunks' share of the progress, if they run in one process.
    """

    chunk_count: int
    compute_chunks: ChunkFunction
    build_output: Callable[[PartialResult], JobOutput[Result]]
    row_tables: dict[str, tuple[str, ...]] = field(default_factory=dict)
    chunk_progress_fraction: float = 1.0


type HandlerResult[Result: JobResult] = JobOutput[Result] | ChunkedComputation[Result]


def run_to_completion[Result: JobResult](
    handler_result: HandlerResult[Result], context: ExecutionContext
) -> JobOutput[Result]:
    """Return the output of `handler_result`, computing any chunks in this process."""
    if isinstance(handler_result, JobOutput):
        return handler_result
    chunks = range(handler_result.chunk_count)
    with context.enter_stage(handler_result.chunk_progress_fraction):
        partial_result = compute_chunks(handler_result.compute_chunks, chunks, context)
    return handler_result.build_output(partial_result)


def build_data_frames(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, pl.DataFrame]:
    """Convert each mapping of columns in `tables` to a data frame, with null for NaN."""
    return {name: pl.DataFrame(columns, nan_to_null=True) for name, columns in tables.items()}


def make_unique_labels(names: list[str]) -> list[str]:
    """Append its index to each name that occurs more than once in `names`."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}_{index}" for index, name in enumerate(names)]


def to_columns(table: pl.DataFrame) -> dict[str, Any]:
    """Convert `table` to an array for each column."""
    return {column.name: column.to_numpy() for column in table}
