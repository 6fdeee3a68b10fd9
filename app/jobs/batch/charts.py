"""The chart of a batch."""

from collections.abc import Sequence

import polars as pl
lazy import altair as alt

from volvane.app.jobs.batch.schemas import BatchResult, SummaryColumn
from volvane.app.jobs.figures import VERDICT
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import BLUE, GREEN, encode_colour, encode_tooltips

_MAX_LABELLED_TICKERS = 60
_ROW_PIXELS = 16
_LABEL_PIXELS = 60


def _build_ranking_chart(context: ChartContext, result: BatchResult) -> AltairChart:
    """Rank the tickers by the first figure with an interval, or else count the first's values."""
    summary = context.load_table("summary")
    column = next((column for column in result.columns if f"{column.name}_lower" in summary), None)
    if column is None:
        return _build_count_chart(context, summary, result.columns)
    has_verdicts = result.false_discovery_rate is not None
    frame = summary.select(
        "ticker",
        *([VERDICT] if has_verdicts else []),
        estimate=column.name,
        lower=f"{column.name}_lower",
        upper=f"{column.name}_upper",
    )
    frame = frame.drop_nulls("estimate").sort("estimate", descending=True, maintain_order=True)
    is_labelled = len(frame) <= _MAX_LABELLED_TICKERS
    base = context.create_chart(frame).encode(
        alt.Y("ticker:N", title=None, sort=None, axis=alt.Axis(labels=is_labelled, ticks=False)),
        color=encode_colour(VERDICT, {"active": GREEN, "passive": BLUE})
        if has_verdicts
        else alt.value(BLUE),
        tooltip=encode_tooltips(frame),
    )
    axis = alt.Axis(format="~%" if column.format == "percent" else alt.Undefined, tickCount=6)
    intervals = base.mark_rule(opacity=0.6).encode(
        alt.X("lower:Q", title=column.label, axis=axis), x2="upper:Q"
    )
    points = base.mark_circle(opacity=1, size=40 if is_labelled else 10).encode(x="estimate:Q")
    return (intervals + points).properties(
        width=context.plot_width - _LABEL_PIXELS,
        height=_ROW_PIXELS * min(max(len(frame), 3), _MAX_LABELLED_TICKERS),
    )


def _build_count_chart(
    context: ChartContext, summary: pl.DataFrame, columns: list[SummaryColumn]
) -> AltairChart:
    name = next((column.name for column in columns if column.format == "text"), "status")
    values = summary.select(value=pl.coalesce(name, "status"))
    counts = values.group_by("value").len("tickers").sort("tickers", "value", descending=True)
    counts = counts.head(_MAX_LABELLED_TICKERS)
    bars = context.create_chart(counts).mark_bar(color=BLUE)
    return bars.encode(
        alt.X("tickers:Q", title="Tickers", axis=alt.Axis(tickMinStep=1)),
        alt.Y("value:N", title=None, sort=None),
    ).properties(width=context.plot_width - _LABEL_PIXELS, height=2 * _ROW_PIXELS * len(counts))


BATCH_CHARTS: Sequence[Chart[BatchResult]] = (
    Chart(
        name="ranking",
        title="The tickers side by side",
        caption="The main figure of each ticker. A line is a 95% interval.",
        build=_build_ranking_chart,
    ),
)
