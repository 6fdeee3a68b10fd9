"""The report of a batch."""

from volvane.app.db.schema import Status
from volvane.app.jobs.batch.handler import VERDICT_ALONE
from volvane.app.jobs.batch.schemas import BatchItem, BatchResult, SummaryColumn
from volvane.app.jobs.figures import P_VALUE, VERDICT, FigureFormat
from volvane.app.web.formatting import (
    MISSING,
    NumberFormatter,
    Report,
    ReportTable,
    SummaryMetric,
    format_decimal,
    format_estimate,
    format_number,
    format_p_value,
    format_percent,
)
from volvane.app.web.glossary import format_warning_title
from volvane.core.analysis.verdict import SIGNIFICANCE_LEVEL
from volvane.core.estimates import Estimate

_MAX_NAMED_TICKERS = 8
_FORMATTERS: dict[FigureFormat, NumberFormatter] = {
    "count": "{:,.0f}".format,
    "number": format_number,
    "decimal": format_decimal,
    "percent": format_percent,
    "p_value": format_p_value,
}


def build_batch_report(result: BatchResult) -> Report:
    """Report each ticker's figures, and the cause of each missing result."""
    succeeded = [item for item in result.items if item.status == Status.SUCCEEDED]
    metrics = [
        SummaryMetric(status.capitalize(), f"{count:,}", f"of {len(result.items):,} tickers")
        for status, count in result.counts.items()
        if len(result.counts) > 1
    ]
    headline = (
        f"The {result.kind} succeeded for {len(succeeded):,} of {len(result.items):,} tickers."
    )
    reason = ""
    if result.false_discovery_rate:
        active = [item.ticker for item in succeeded if item.figures[VERDICT] == "active"]
        alone = [item.ticker for item in succeeded if item.figures[VERDICT_ALONE.name] == "active"]
        headline = _format_verdict_headline(active, len(succeeded))
        reason = _format_verdict_reason(active, alone, result.false_discovery_rate)
        if any(map(_fails_despite_p_value, succeeded)):
            reason += " A small p-value is not enough: each ticker's job says what else it lacks."
        metrics.insert(0, SummaryMetric("Active", f"{len(active):,}", f"{len(alone):,} alone"))
    tables = [
        _build_figure_table(result, succeeded),
        _build_failure_table([item for item in result.items if item.status != Status.SUCCEEDED]),
        _build_warning_table(succeeded),
    ]
    return Report(
        headline=headline,
        reason=reason,
        metrics=metrics,
        tables=[table for table in tables if table.rows],
    )


def _fails_despite_p_value(item: BatchItem) -> bool:
    p_value = item.figures[P_VALUE]
    is_significant = isinstance(p_value, float) and p_value <= SIGNIFICANCE_LEVEL
    return is_significant and item.figures[VERDICT_ALONE.name] == "passive"


def _format_verdict_headline(active: list[str], ticker_count: int) -> str:
    if not active:
        return f"The verdict is passive for {ticker_count:,} of {ticker_count:,} tickers."
    return (
        f"The verdict is active for {len(active):,} of {ticker_count:,} tickers: "
        f"{_format_symbols(active)}."
    )


def _format_verdict_reason(active: list[str], alone: list[str], rate: float) -> str:
    reason = (
        f"Tested alone, up to one ticker in {1 / SIGNIFICANCE_LEVEL:.0f} is active by luck. So "
        f"these verdicts allow for the number tested, and keep the false discovery rate at "
        f"{rate:.0%}."
    )
    if rejected := [symbol for symbol in alone if symbol not in active]:
        reason += f" Active alone, but not among so many: {_format_symbols(rejected)}."
    return reason


def _format_symbols(symbols: list[str]) -> str:
    remaining_count = len(symbols) - _MAX_NAMED_TICKERS
    suffix = f" and {remaining_count:,} more" if remaining_count > 0 else ""
    return ", ".join(symbols[:_MAX_NAMED_TICKERS]) + suffix


def _build_figure_table(result: BatchResult, items: list[BatchItem]) -> ReportTable:
    columns = [
        column
        for column in result.columns
        if any(item.figures.get(column.name) is not None for item in items)
    ]
    has_intervals = any(
        isinstance(value, Estimate) for item in items for value in item.figures.values()
    )
    return ReportTable(
        title=f"The {result.kind} of each ticker",
        header=("Ticker", *(column.label for column in columns)),
        rows=[(item.ticker, *(_format_cell(item, column) for column in columns)) for item in items],
        row_paths=[f"/jobs/{item.job}" for item in items],
        note="Brackets hold 95% intervals." if has_intervals else "",
    )


def _format_cell(item: BatchItem, column: SummaryColumn) -> str:
    value = item.figures.get(column.name)
    if value is None or isinstance(value, str):
        return value or MISSING
    formatter = _FORMATTERS[column.format]
    return format_estimate(value, formatter) if isinstance(value, Estimate) else formatter(value)


def _build_failure_table(items: list[BatchItem]) -> ReportTable:
    return ReportTable(
        title="Without a result",
        header=("Ticker", "Cause"),
        rows=[(item.ticker, item.error or "The job was cancelled.") for item in items],
        row_paths=[f"/jobs/{item.job}" if item.job else "" for item in items],
        is_prose=True,
    )


def _build_warning_table(items: list[BatchItem]) -> ReportTable:
    symbols_by_code: dict[str, list[str]] = {}
    for item in items:
        for code in item.warnings:
            symbols_by_code.setdefault(code, []).append(item.ticker)
    return ReportTable(
        title="Warnings",
        header=("Warning", "Tickers"),
        rows=[
            (format_warning_title(code), _format_symbols(symbols))
            for code, symbols in symbols_by_code.items()
        ],
        note="Each ticker's job has the details.",
        is_prose=True,
    )
