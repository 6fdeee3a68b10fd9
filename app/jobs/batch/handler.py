"""Summarising the finished jobs of a batch."""

from collections import Counter
from typing import Any

import polars as pl

from volvane.app.db.jobs import JobRow
from volvane.app.db.schema import Status
from volvane.app.jobs.base import JobType
from volvane.app.jobs.batch.inputs import BatchInputs
from volvane.app.jobs.batch.schemas import BatchItem, BatchResult, SummaryColumn
from volvane.app.jobs.figures import P_VALUE, VERDICT, Figure
from volvane.app.jobs.outputs import JobOutput
from volvane.core.analysis.false_discovery import FALSE_DISCOVERY_RATE, adjust_verdicts
from volvane.core.errors import Notice
from volvane.core.estimates import Estimate
from volvane.core.numerics.execution_context import ExecutionContext

VERDICT_ALONE = SummaryColumn(name="verdict_alone", label="Alone", format="text")
_ADJUSTED_P_VALUE = SummaryColumn(name="adjusted_p_value", label="Adjusted p", format="p_value")


def summarize_batch(inputs: BatchInputs, _: ExecutionContext) -> JobOutput[BatchResult]:
    """Collect the figures of `inputs.finished_jobs`, and adjust any verdicts for their number."""
    items = [_build_deleted_item(ticker) for ticker in inputs.request.tickers]
    columns: dict[str, SummaryColumn] = {}
    for index, job in inputs.finished_jobs:
        figures = _list_figures(inputs.job_type, job)
        for figure in figures:
            if figure.name not in columns:
                columns[figure.name] = SummaryColumn(
                    name=figure.name, label=figure.label, format=figure.format
                )
        items[index] = BatchItem(
            ticker=items[index].ticker,
            status=Status(job["status"]),
            job=job["id"],
            figures={figure.name: figure.value for figure in figures},
            warnings=[*dict.fromkeys(warning["code"] for warning in job["warnings"])],
            error=job["error"]["detail"] if job["error"] else None,
        )
    ordered_columns = list(columns.values())
    has_verdicts = VERDICT in columns and P_VALUE in columns
    if has_verdicts:
        items = _adjust_item_verdicts(items)
        other_columns = [columns[name] for name in columns if name not in (VERDICT, P_VALUE)]
        verdict_columns = [columns[VERDICT], VERDICT_ALONE, columns[P_VALUE], _ADJUSTED_P_VALUE]
        ordered_columns = verdict_columns + other_columns
    result = BatchResult(
        kind=inputs.request.kind,
        counts=Counter(item.status for item in items),
        columns=ordered_columns,
        items=items,
        false_discovery_rate=FALSE_DISCOVERY_RATE if has_verdicts else None,
    )
    return JobOutput(
        result=result, tables={"summary": _build_summary(result)}, warnings=_check_items(items)
    )


def _build_deleted_item(ticker: str) -> BatchItem:
    return BatchItem(
        ticker=ticker,
        status=Status.CANCELLED,
        job=None,
        figures={},
        warnings=[],
        error="The job was deleted.",
    )


def _list_figures(job_type: JobType[Any, Any, Any], job: JobRow) -> list[Figure]:
    """Return the figures of `job`. A job type that defines none gives its report's metrics."""
    if job["result"] is None:
        return []
    result = job_type.result_schema.model_validate(job["result"])
    if job_type.list_figures:
        return list(job_type.list_figures(result))
    return [
        Figure(metric.label.lower().replace(" ", "_"), metric.label, metric.value)
        for metric in job_type.build_report(result).metrics
    ]


def _adjust_item_verdicts(items: list[BatchItem]) -> list[BatchItem]:
    own_verdicts: dict[int, Any] = {
        index: (item.figures[VERDICT], item.figures[P_VALUE])
        for index, item in enumerate(items)
        if item.figures
    }
    adjusted_items = list(items)
    for index, adjusted in adjust_verdicts(own_verdicts).items():
        figures = items[index].figures | {
            VERDICT: adjusted.verdict,
            VERDICT_ALONE.name: items[index].figures[VERDICT],
            _ADJUSTED_P_VALUE.name: adjusted.adjusted_p_value,
        }
        adjusted_items[index] = items[index].model_copy(update={"figures": figures})
    return adjusted_items


def _build_summary(result: BatchResult) -> pl.DataFrame:
    """Return a row for each item, with the bounds of each estimate in columns of their own."""
    items = result.items
    series = [
        pl.Series(name, [getattr(item, name) for item in items], pl.String)
        for name in ("ticker", "status", "job")
    ]
    for column in result.columns:
        values = [item.figures.get(column.name) for item in items]
        if not any(isinstance(value, Estimate) for value in values):
            dtype = pl.String if column.format == "text" else pl.Float64
            column_values = pl.Series(column.name, values, dtype)
            series.append(column_values.cast(int) if column.format == "count" else column_values)
            continue
        for suffix, attribute in (("", "estimate"), ("_lower", "lower"), ("_upper", "upper")):
            numbers = [getattr(value, attribute, None) for value in values]
            series.append(pl.Series(column.name + suffix, numbers, pl.Float64))
    series += [
        pl.Series("warnings", [" ".join(item.warnings) or None for item in items], pl.String),
        pl.Series("error", [item.error for item in items], pl.String),
    ]
    return pl.DataFrame(series)


def _check_items(items: list[BatchItem]) -> list[Notice]:
    missing_count = sum(item.status != Status.SUCCEEDED for item in items)
    if not missing_count:
        return []
    message = f"{missing_count:,} of {len(items):,} tickers have no result. Each row has the cause."
    return [Notice(code="incomplete_batch", message=message)]
