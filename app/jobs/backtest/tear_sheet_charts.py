"""The charts of one strategy's returns by year and by month, and of its worst drawdowns."""

import calendar
from collections.abc import Sequence

import polars as pl
lazy import altair as alt

from volvane.app.jobs.backtest.chart_selection import FocusedResult, select_focus
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    GREY,
    ORANGE,
    build_lines,
    encode_colour,
    encode_time,
    encode_tooltips,
    encode_value,
    stack_panels,
)

_MONTH_NAMES = list(calendar.month_abbr[1:])
_MIN_COLOUR_LIMIT = 1e-4
_MIN_LABELLED_CELL_PIXELS = 44
_ROW_HEIGHT_PIXELS = 20
_MAX_HEAT_MAP_HEIGHT_PIXELS = 640


def _assign_focus_colours(label: str) -> dict[str, str]:
    return {label: BLUE, "fully_invested": GREY}


def _build_yearly_chart(context: ChartContext, subject: FocusedResult) -> AltairChart:
    table = context.load_table("yearly_returns")
    colours = _assign_focus_colours(select_focus(subject))
    returns = table.unpivot([*colours], index="year", variable_name="line", value_name="return")
    bars = (
        context.create_chart(returns)
        .mark_bar()
        .encode(
            alt.X("year:O", title=None, axis=alt.Axis(labelAngle=0, labelOverlap=True, grid=False)),
            encode_value("return", "Return", "~%", includes_zero=True),
            alt.XOffset("line:N", sort=[*colours]),
            encode_colour("line", colours),
            tooltip=encode_tooltips(returns),
        )
    )
    return stack_panels(context, (bars, 220))


def _build_monthly_chart(context: ChartContext, subject: FocusedResult) -> AltairChart:
    table = context.load_table("monthly_returns")
    label = select_focus(subject)
    month_names = pl.Series(_MONTH_NAMES).gather(table["month"] - 1)
    returns = table.select("year", month=month_names, **{"return": label})
    # A quantile, so that one crash does not make every other month pale.
    limit = max(returns["return"].abs().quantile(0.98) or 0, _MIN_COLOUR_LIMIT)
    scale = alt.Scale(
        domain=[-limit, 0, limit], range=[ORANGE, "#f4f2ee", BLUE], interpolate="lab", clamp=True
    )
    grid = context.create_chart(returns).encode(
        alt.X(
            "month:O",
            title=None,
            scale=alt.Scale(domain=_MONTH_NAMES),
            axis=alt.Axis(labelAngle=0, labelOverlap=True, grid=False),
        ),
        alt.Y("year:O", title=None, axis=alt.Axis(labelOverlap=True, grid=False, minExtent=40)),
        tooltip=encode_tooltips(returns),
    )
    cells = grid.mark_rect().encode(
        alt.Fill("return:Q", scale=scale, legend=alt.Legend(format=".1~%", title=label))
    )
    height = _ROW_HEIGHT_PIXELS * returns["year"].n_unique()
    has_wide_cells = context.plot_width >= len(_MONTH_NAMES) * _MIN_LABELLED_CELL_PIXELS
    if has_wide_cells and height <= _MAX_HEAT_MAP_HEIGHT_PIXELS:
        text = grid.mark_text(color="#171c25", fontSize=10)
        cells += text.encode(alt.Text("return:Q", format=".1%"))
    return stack_panels(context, (cells, min(height, _MAX_HEAT_MAP_HEIGHT_PIXELS)))


def _build_drawdown_chart(context: ChartContext, subject: FocusedResult) -> AltairChart:
    equity = context.load_table("equity")
    label = select_focus(subject)
    colours = dict(reversed(_assign_focus_colours(label).items()))  # the strategy is drawn last
    time_column = equity.columns[0]
    depths = equity.select(time_column, pl.col(colours) / pl.col(colours).cum_max() - 1)
    lines = build_lines(context, depths, colours, encode_value("value", "Drawdown", "~%"))
    periods = (
        context.load_table("drawdowns")
        .filter(strategy=label)
        .select(
            pl.col(f"peak_{time_column}").alias(time_column),
            "depth",
            trough=f"trough_{time_column}",
            recovery=f"recovery_{time_column}",
        )
    )
    ends = periods.with_columns(end=pl.col("recovery").fill_null(equity[time_column][-1]))
    shading = context.create_chart(ends).mark_rect(color=ORANGE, opacity=0.16)
    shading = shading.encode(encode_time(ends), x2="end", tooltip=encode_tooltips(periods))
    return stack_panels(context, (shading + lines, 200))


TEAR_SHEET_CHARTS: Sequence[Chart[FocusedResult]] = (
    Chart(
        name="drawdowns",
        title="Worst drawdowns",
        caption="The fall from the last peak. The five deepest are shaded from peak to recovery.",
        build=_build_drawdown_chart,
        required_table="drawdowns",
    ),
    Chart(
        name="yearly_returns",
        title="Returns by year",
        caption="Net of costs, beside holding. The first and the last year may be partial.",
        build=_build_yearly_chart,
        required_table="yearly_returns",
    ),
    Chart(
        name="monthly_returns",
        title="Returns by month",
        caption="Net of costs. Blue is a gain, and orange a loss.",
        build=_build_monthly_chart,
        required_table="monthly_returns",
    ),
)
