"""Reading a stored result back into its job type's schema."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import polars as pl

from volvane.app.db import result_tables
from volvane.app.db.database import Database
from volvane.app.db.jobs import JobRow, get_job
from volvane.app.db.parquet import to_parquet
from volvane.app.db.result_tables import ArchivedTableError, Piece
from volvane.app.errors import ConflictError
from volvane.app.jobs.backtest.assumptions import describe_trading_terms
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.schemas import JobResult
from volvane.app.web.formatting import Report, ReportLink, add_term_definitions
from volvane.core.numerics.execution_context import ExecutionContext

_RECOMPUTATION_LOCK = threading.Lock()
# The request fields that hold the id of another job, with the label of the link to it.
_LINK_LABELS = {
    "calibration": "The fit that it uses",
    "previous": "The previous job",
    "risk_report": "The risk report that it uses",
}


def parse_job_result(job: JobRow) -> JobResult:
    """Return the typed result of `job`, or raise `ConflictError` if it has not succeeded."""
    if job["result"] is None:
        raise ConflictError(f"Job {job['id']} has no result: its status is {job['status']}.")
    result_schema: type[JobResult] = JOB_TYPES[job["kind"]].result_schema
    return result_schema.model_validate(job["result"])


def build_job_report(job: JobRow) -> Report:
    """Return the report of `job`, or raise `ConflictError` if it has not succeeded."""
    report = JOB_TYPES[job["kind"]].build_report(parse_job_result(job))
    links = [
        ReportLink(label, f"/jobs/{job_id}")
        for field, label in _LINK_LABELS.items()
        if (job_id := job["request"].get(field))
    ]
    portfolio = job["request"].get("portfolio")
    if isinstance(portfolio, dict) and not report.assumptions:
        report = replace(report, assumptions=describe_trading_terms(portfolio))
    return add_term_definitions(replace(report, links=[*report.links, *links]))


def load_job_table(database: Database, job_id: str, name: str) -> pl.DataFrame:
    """Return the table `name` of the job `job_id`, recomputed if the job is archived."""
    try:
        return result_tables.load_table(database, job_id, name)
    except ArchivedTableError:
        # A page requests all its charts at once, and they share one computation.
        with _RECOMPUTATION_LOCK:
            return _recompute_tables(database, job_id)[name]


def iterate_job_table_pieces(database: Database, job_id: str, name: str) -> Iterator[Piece]:
    """Yield the table of `load_job_table` as the pieces of Parquet files."""
    try:
        yield from result_tables.iterate_pieces(database, job_id, name)
    except ArchivedTableError:
        content = to_parquet(load_job_table(database, job_id, name))
        yield Piece(name, content, is_continuation=False)


@lru_cache(maxsize=4)
def _recompute_tables(database: Database, job_id: str) -> dict[str, pl.DataFrame]:
    job = get_job(database, job_id)
    job_type = JOB_TYPES[job["kind"]]
    inputs = job_type.load_inputs(database, job_type.request_schema.model_validate(job["request"]))
    load_table = partial(result_tables.load_table, database, job_id)
    with ExecutionContext() as context:
        return job_type.recompute_tables(inputs, parse_job_result(job), load_table, context)
