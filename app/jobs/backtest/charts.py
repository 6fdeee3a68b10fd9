"""The charts of a backtest."""

from collections.abc import Mapping, Sequence

import polars as pl
lazy import altair as alt

from volvane.app.jobs.backtest.chart_selection import FocusedResult, select_labels
from volvane.app.jobs.backtest.labels import format_strategy_titles
from volvane.app.jobs.backtest.schemas import BacktestResult
from volvane.app.jobs.backtest.tear_sheet_charts import TEAR_SHEET_CHARTS
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    assign_colours,
    build_lines,
    encode_colour,
    encode_time,
    encode_tooltips,
    encode_value,
    needs_log_scale,
    stack_panels,
)
from volvane.core.analysis.verdict import SIGNIFICANCE_LEVEL

_MAX_ALPHA_ROWS = 10
_ROW_HEIGHT_PIXELS = 28
_LABEL_WIDTH_PIXELS = 110
_MAX_TRADE_MARKS = 600


def _build_equity_chart(context: ChartContext, subject: FocusedResult) -> AltairChart:
    result, marked_label = subject
    equity = context.load_table("equity")
    labels = select_labels(result, equity)
    colours = assign_colours(labels) | {"fully_invested": GREY, "idle_cash": "#c3c9d3"}
    y = encode_value(
        "value", "Wealth", is_log=needs_log_scale(equity.select(*colours).unpivot()["value"])
    )
    wealth = build_lines(context, equity, colours, y)
    if labels:
        if marked_label is None or marked_label not in labels:
            marked_label = max(labels, key=lambda label: equity[label][-1])
        wealth += _build_trade_marks(
            context, equity.select(equity.columns[0], value=marked_label), marked_label, y
        )
    drawdowns = equity.with_columns(pl.col(colours) / pl.col(colours).cum_max() - 1)
    drawdown = build_lines(context, drawdowns, colours, encode_value("value", "Drawdown", "~%"))
    drawdown.encoding.color.legend = None
    return stack_panels(context, (wealth, 270), (drawdown, 110))


def _build_trade_marks(
    context: ChartContext, wealth: pl.DataFrame, label: str, y: alt.Y
) -> AltairChart:
    """Mark the largest trades of strategy `label` on its curve `wealth`."""
    time_column = wealth.columns[0]
    trades = context.load_table("trades").filter(strategy=label).top_k(_MAX_TRADE_MARKS, by="value")
    trades = trades.select(time_column, "asset", "price", side=f"{label} " + pl.col("side"))
    trades = trades.join(wealth, on=time_column).sort(time_column)
    scale = alt.Scale(
        domain=[f"{label} buy", f"{label} sell"], range=["triangle-up", "triangle-down"]
    )
    shape = alt.Shape("side:N", scale=scale, title=None, legend=alt.Legend(orient="top-left"))
    marks = context.create_chart(trades).mark_point(size=45, filled=True, opacity=0.8)
    return marks.encode(encode_time(trades), y, shape, tooltip=encode_tooltips(trades))


def _build_relative_wealth(
    context: ChartContext, result: BacktestResult, benchmark: str, title: str
) -> AltairChart:
    """Plot each strategy's wealth over that of its own `benchmark`."""
    equity = context.load_table("equity")
    labels = select_labels(result, equity)
    relative_wealth = equity.with_columns(
        pl.col(label) / pl.col(f"{label}_{benchmark}") - 1 for label in labels
    )
    y = encode_value("value", title, "+~%")
    return stack_panels(
        context, (build_lines(context, relative_wealth, assign_colours(labels), y), 220)
    )


def _build_timing_chart(context: ChartContext, result: BacktestResult) -> AltairChart:
    return _build_relative_wealth(context, result, "same_exposure", "Wealth over the constant mix")


def _build_same_risk_chart(context: ChartContext, result: BacktestResult) -> AltairChart:
    return _build_relative_wealth(context, result, "same_risk", "Wealth over the same risk")


def build_alpha_intervals(
    context: ChartContext, frame: pl.DataFrame, colours: Mapping[str, str]
) -> AltairChart:
    """Plot `frame`: columns `strategy`, `alpha`, `lower`, `upper`, and `outcome` for `colours`."""
    rows = context.create_chart(frame).encode(
        alt.Y("strategy:N", title=None, sort=None, axis=alt.Axis(grid=False)),
        encode_colour("outcome", colours),
        tooltip=encode_tooltips(frame),
    )
    axis = alt.Axis(format="~%", tickCount=6)
    intervals = rows.mark_rule(strokeWidth=2).encode(
        alt.X("lower:Q", title="Alpha a year", axis=axis), x2="upper:Q"
    )
    points = rows.mark_point(filled=True, size=70, opacity=1).encode(x="alpha:Q")
    zero = context.create_chart(pl.DataFrame({"alpha": [0.0]})).mark_rule(color=GREY)
    return alt.layer(intervals, points, zero.encode(x="alpha:Q")).properties(
        width=context.plot_width - _LABEL_WIDTH_PIXELS, height=_ROW_HEIGHT_PIXELS * len(frame)
    )


def _build_alpha_chart(context: ChartContext, result: BacktestResult) -> AltairChart:
    significant = f"p ≤ {SIGNIFICANCE_LEVEL}"
    colours = {significant: GREEN, "not significant": BLUE}
    frame = (
        context.load_table("performance")
        .sort("alpha_t", descending=True, nulls_last=True, maintain_order=True)
        .head(_MAX_ALPHA_ROWS)
        .select(
            pl.col("strategy").replace(format_strategy_titles(result.strategies)),
            "alpha",
            lower="alpha_lower",
            upper="alpha_upper",
            p_value="alpha_p_value",
            outcome=pl.when(pl.col("alpha_p_value") <= SIGNIFICANCE_LEVEL)
            .then(pl.lit(significant))
            .otherwise(pl.lit("not significant")),
        )
    )
    return build_alpha_intervals(context, frame, colours)


def _build_walk_forward_chart(context: ChartContext, _: object) -> AltairChart:
    curves = context.load_table("walk_forward")
    colours = {"selected": BLUE, "best_in_hindsight": ORANGE, "fully_invested": GREY}
    is_log = needs_log_scale(curves.select(*colours).unpivot()["value"])
    y = encode_value("value", "Wealth", is_log=is_log)
    time_column = curves.columns[0]
    switches = (
        context.load_table("walk_forward_choices")
        .filter(pl.col("strategy").ne_missing(pl.col("strategy").shift()))
        .join(curves.select(time_column, value="selected"), on=time_column)
    )
    marks = context.create_chart(switches).mark_point(color=BLUE, size=45, filled=True, opacity=1)
    marks = marks.encode(encode_time(switches), y, tooltip=encode_tooltips(switches))
    return stack_panels(context, (build_lines(context, curves, colours, y) + marks, 260))


EQUITY_CHART = Chart(
    name="equity",
    title="Equity and drawdown",
    caption="Wealth net of costs, for up to six strategies, with the trades of the best.",
    build=_build_equity_chart,
    required_table="equity",
)
"""Its subject is a result, and the strategy whose trades to mark or None for the richest."""

TIMING_CHART = Chart(
    name="timing",
    title="What timing earned",
    caption="Each strategy against a constant mix with its mean exposure. Skill is a steady climb.",
    build=_build_timing_chart,
    required_table="trades",
)

SAME_RISK_CHART = Chart(
    name="same_risk",
    title="Against holding at the same risk",
    caption="Each strategy against the constant fraction of holding that has its volatility.",
    build=_build_same_risk_chart,
    required_table="drawdowns",  # which only a result with `same_risk` and a kept curve has
)

BACKTEST_CHARTS: Sequence[Chart[BacktestResult]] = (
    EQUITY_CHART.adapt_to(lambda result: (result, None)),
    Chart(
        name="alpha",
        title="Alpha over holding",
        caption="Net of costs, for up to ten strategies. Each 95% interval is for one strategy "
        "alone; the p-value allows for all that were tried.",
        build=_build_alpha_chart,
        required_table="performance",
    ),
    Chart(
        name="walk_forward",
        title="Walk-forward choice",
        caption="Wealth from following the strategy with the best past. A dot marks each switch.",
        build=_build_walk_forward_chart,
        required_table="walk_forward",
    ),
    SAME_RISK_CHART,
    *(chart.adapt_to(lambda result: (result, None)) for chart in TEAR_SHEET_CHARTS),
    TIMING_CHART,
)
