"""Formatting numbers and dates for pages and terminals. Commands import it, so it stays light."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any, Protocol

from volvane.app.web.glossary import TermDefinition, find_terms

type NumberFormatter = Callable[[float | None], str]

MISSING = "-"
_TIME_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


class IntervalEstimate(Protocol):
    """A point estimate with the bounds of its interval. Any of them may be undefined."""

    @property
    def estimate(self) -> float | None:
        """Return the point estimate."""

    @property
    def lower(self) -> float | None:
        """Return the lower bound."""

    @property
    def upper(self) -> float | None:
        """Return the upper bound."""


@dataclass(frozen=True)
class SummaryMetric:
    """A headline figure, with an optional second line such as its interval."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class ReportTable:
    """A small table of formatted values. Its first column names the rows.

    Attributes:
        row_paths: Empty, or for each row the page that its name links to, which may be "".
        is_prose: Whether the cells are sentences, which wrap, instead of figures.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    row_paths: Sequence[str] = ()
    is_prose: bool = False
    terms: Sequence[TermDefinition] = ()


@dataclass(frozen=True)
class ReportLink:
    """A link to another page of the dashboard, such as `/jobs/{id}`."""

    label: str
    path: str


@dataclass(frozen=True, kw_only=True)
class ReportSection:
    """A labelled part of a report, below its answer. `charts` names the charts that it holds."""

    title: str
    text: str = ""
    metrics: Sequence[SummaryMetric] = ()
    tables: Sequence[ReportTable] = ()
    charts: Sequence[str] = ()
    terms: Sequence[TermDefinition] = ()


@dataclass(frozen=True, kw_only=True)
class Report:
    """A job's result as text, in reading order.

    Attributes:
        headline: The answer, as one sentence in plain words.
        verdict: The answer as one word, if the job gives a verdict.
        reason: A few sentences that support `headline`.
        assumptions: What the answer depends on, such as the trading costs, as sentences.
        links: The jobs and pages that the result builds on.
        metrics: The headline figures.
        terms: Definitions for the fields above. `add_term_definitions` adds those of the glossary.
        tables: The main tables. The charts that no section names follow the first.
        sections: Supporting results.
    """

    headline: str = ""
    verdict: str = ""
    reason: str = ""
    assumptions: Sequence[str] = ()
    links: Sequence[ReportLink] = ()
    metrics: Sequence[SummaryMetric] = ()
    terms: Sequence[TermDefinition] = ()
    tables: Sequence[ReportTable] = ()
    sections: Sequence[ReportSection] = ()

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Report:
        """Parse the response of `GET /v1/jobs/{id}/report`."""
        return cls(**_parse_report_fields(body))


_ITEM_TYPES: dict[str, Callable[..., object]] = {
    "links": ReportLink,
    "metrics": SummaryMetric,
    "terms": TermDefinition,
    "tables": ReportTable,
    "sections": ReportSection,
}


def _parse_report_fields(body: Mapping[str, Any]) -> dict[str, Any]:
    return dict(body) | {
        name: [item_type(**_parse_report_fields(item)) for item in body[name]]
        for name, item_type in _ITEM_TYPES.items()
        if name in body
    }


def add_term_definitions(report: Report) -> Report:
    """Return `report` with each glossary term defined once, in the first block that uses it."""
    defined_terms: set[TermDefinition] = set()

    def find_new_terms(*texts: str, metrics: Sequence[SummaryMetric] = ()) -> list[TermDefinition]:
        metric_texts = [text for metric in metrics for text in (metric.label, metric.detail)]
        terms = [term for term in find_terms([*texts, *metric_texts]) if term not in defined_terms]
        defined_terms.update(terms)
        return terms

    def add_to_tables(tables: Sequence[ReportTable]) -> list[ReportTable]:
        return [
            replace(
                table,
                terms=[
                    *table.terms,
                    *find_new_terms(
                        table.title, *table.header, *(row[0] for row in table.rows), table.note
                    ),
                ],
            )
            for table in tables
        ]

    return replace(
        report,
        terms=find_new_terms(
            report.headline, report.reason, *report.assumptions, metrics=report.metrics
        ),
        tables=add_to_tables(report.tables),
        sections=[
            replace(
                section,
                terms=find_new_terms(section.title, section.text, metrics=section.metrics),
                tables=add_to_tables(section.tables),
            )
            for section in report.sections
        ],
    )


def format_number(value: float | None) -> str:
    """Format `value` to three significant digits, or to two decimals if it is 100 or more."""
    if value is None:
        return MISSING
    return f"{value:,.2f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def format_price(price: float) -> str:
    """Format the positive `price` to six significant digits, and to at least two decimals."""
    decimal_count = max(5 - math.floor(math.log10(price)), 2)
    whole, _, decimals = f"{price:,.{decimal_count}f}".partition(".")
    return f"{whole}.{decimals.rstrip('0'):0<2}"


def format_decimal(value: float | None) -> str:
    """Format `value` to two decimals."""
    return MISSING if value is None else f"{value:z,.2f}"


def format_percent(value: float | None) -> str:
    """Format the fraction `value` as a percentage with one decimal."""
    return MISSING if value is None else f"{value:z,.1%}"


def format_whole_percent(value: float | None) -> str:
    """Format the fraction `value` as a percentage with no decimals."""
    return MISSING if value is None else f"{value:z.0%}"


def format_p_value(value: float | None) -> str:
    """Format `value` to three decimals, or as "< 0.001"."""
    if value is None:
        return MISSING
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def format_interval(
    lower: float | None, upper: float | None, formatter: NumberFormatter = format_number
) -> str:
    """Format the bounds as "lower to upper"."""
    return MISSING if lower is None else f"{formatter(lower)} to {formatter(upper)}"


def format_estimate(
    estimate: IntervalEstimate | None, formatter: NumberFormatter = format_number
) -> str:
    """Format `estimate` as "value (lower to upper)", or as its value if it has no interval."""
    if estimate is None:
        return MISSING
    if estimate.lower is None:
        return formatter(estimate.estimate)
    interval = format_interval(estimate.lower, estimate.upper, formatter)
    return f"{formatter(estimate.estimate)} ({interval})"


def build_estimate_metric(
    label: str, estimate: IntervalEstimate, formatter: NumberFormatter = format_number
) -> SummaryMetric:
    """Return a metric that shows `estimate` above its interval."""
    interval = format_interval(estimate.lower, estimate.upper, formatter)
    return SummaryMetric(label, formatter(estimate.estimate), interval.removesuffix(MISSING))


def format_date_range(first_date: date | None, last_date: date | None) -> str:
    """Format the dates as "first to last", or return "" for an undated series."""
    return f"{first_date} to {last_date}" if first_date else ""


def format_age(timestamp: datetime | str | None) -> str:
    """Format `timestamp`, a datetime or its ISO text, as "5 min ago" or "in 2 h"."""
    if timestamp is None:
        return MISSING
    if isinstance(timestamp, str):
        timestamp = datetime.fromisoformat(timestamp)
    elapsed_seconds = (datetime.now(UTC) - timestamp).total_seconds()
    for unit_seconds, unit in _TIME_UNITS:
        if (count := int(abs(elapsed_seconds) // unit_seconds)) > 0:
            return f"{count} {unit} ago" if elapsed_seconds > 0 else f"in {count} {unit}"
    return "just now"
