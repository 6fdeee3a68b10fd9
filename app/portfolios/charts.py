"""The chart of a portfolio's risk over its reports."""

from collections.abc import Sequence

import polars as pl
lazy import altair as alt

from volvane.app.portfolios.report_summary import ReportSummary
from volvane.app.web.charts import primitives
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext

_COLOURS = {
    "value at risk": primitives.BLUE,
    "expected shortfall": primitives.ORANGE,
    "limit": primitives.RED,
}


def select_comparable_reports(reports: Sequence[ReportSummary]) -> list[ReportSummary]:
    """Of `reports`, newest first, return each date's newest with the first's horizon and level."""
    reports_by_date = {
        report.last_date: report
        for report in reversed(reports)
        if report.last_date
        and (report.horizon, report.level) == (reports[0].horizon, reports[0].level)
    }
    return [reports_by_date[last_date] for last_date in sorted(reports_by_date)]


def _find_limit(report: ReportSummary) -> float | None:
    """Return the tightest limit on the value at risk of `report`, as a fraction."""
    figure = ("value_at_risk", report.horizon, report.level)
    fractions = (
        limit.maximum / ((report.value or 1) if limit.unit == "money" else 1)
        for limit in report.limits
        if (limit.measure, limit.horizon, limit.level) == figure
    )
    return min(fractions, default=None)


def build_history_table(reports: Sequence[ReportSummary]) -> pl.DataFrame:
    """Return the `loss` of each `line` of the chart at the `date` of each of `reports`."""
    rows = [
        (report.last_date, line, loss)
        for report in reports
        for line, loss in zip(
            _COLOURS,
            (
                report.value_at_risk.estimate,
                report.expected_shortfall.estimate,
                _find_limit(report),
            ),
            strict=True,
        )
        if loss is not None
    ]
    schema = pl.Schema({"date": pl.Date, "line": pl.String, "loss": pl.Float64})
    return pl.DataFrame(rows, schema, orient="row")


def _build_history_chart(context: ChartContext, latest: ReportSummary) -> AltairChart:
    frame = context.load_table("history")
    date_count = frame["date"].n_unique()
    colours = {line: colour for line, colour in _COLOURS.items() if line in frame["line"]}
    title = f"{latest.horizon}-bar loss at {100 * latest.level:g}%"
    lines = context.create_chart(frame).mark_line(point=date_count < 60)
    lines = lines.encode(
        primitives.encode_time(frame).axis(
            tickCount=min(date_count, 6), format="%d %b %Y", grid=False
        ),
        primitives.encode_value("loss", title, "~%", includes_zero=True),
        primitives.encode_colour("line", colours),
        tooltip=primitives.encode_tooltips(frame),
    )
    return primitives.stack_panels(context, (alt.layer(lines), 220))


HISTORY_CHART = Chart[ReportSummary](
    name="history",
    title="Risk over time",
    caption="As each report gave it, by the date of its last close, with any limit on the value at "
    "risk.",
    build=_build_history_chart,
)
