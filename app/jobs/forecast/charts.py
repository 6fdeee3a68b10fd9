"""The charts of a forecast."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
lazy import altair as alt
lazy from scipy.stats import binom  # slow to import, and only one chart uses it

from volvane.app.jobs.forecast.report_blocks import format_level
from volvane.app.jobs.forecast.schemas import ForecastResult
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    assign_colours,
    build_band,
    build_lines,
    define_fan_chart,
    downsample_rows,
    encode_time,
    encode_tooltips,
    encode_value,
    stack_panels,
)
from volvane.core.estimates import Z_95

_VALUE_AT_RISK_PREFIX = "value_at_risk_"


def _build_term_structure_chart(context: ChartContext, _: object) -> AltairChart:
    colours = {"volatility": BLUE, "forward_volatility": ORANGE}
    y = encode_value("value", "Volatility a year", "~%")
    frame = context.load_table("term_structure").with_columns(
        (pl.col(name) + sign * Z_95 * pl.col(f"{name}_se")).alias(f"{name}_{bound}")
        for name in colours
        for sign, bound in ((-1, "lower"), (1, "upper"))
    )
    lines = build_lines(context, frame, colours, y).mark_line(point=len(frame) < 30)
    bands = [build_band(context, frame, name, y, colour) for name, colour in colours.items()]
    return stack_panels(context, (alt.layer(*bands, lines), 200))


def _list_levels(backtest: pl.DataFrame) -> list[str]:
    """Return the levels that name the columns of the table `backtest`, in increasing order."""
    return [
        name.removeprefix(_VALUE_AT_RISK_PREFIX)
        for name in backtest.columns
        if name.startswith(_VALUE_AT_RISK_PREFIX)
    ]


def _select_thresholds(backtest: pl.DataFrame, level: str) -> dict[str, pl.Expr]:
    """Return, by position, the return at which its value at risk at `level` is breached."""
    column = f"{_VALUE_AT_RISK_PREFIX}{level}"
    thresholds = {"Long": -pl.col(column)}
    if f"short_{column}" in backtest.columns:
        thresholds["Short"] = pl.col(f"short_{column}")
    return thresholds


def _detect_breaches(position: str, threshold: pl.Expr) -> pl.Expr:
    return pl.col("return") < threshold if position == "Long" else pl.col("return") > threshold


def _build_value_at_risk_chart(context: ChartContext, _: object) -> AltairChart:
    frame = context.load_table("backtest")
    y = encode_value("value", "Return", "~%")
    time_column = frame.columns[0]
    level = _list_levels(frame)[-1]
    thresholds = _select_thresholds(frame, level)
    is_breach = pl.any_horizontal(itertools.starmap(_detect_breaches, thresholds.items()))
    breaches = frame.filter(is_breach).select(time_column, value="return")
    other_returns = downsample_rows(
        frame.filter(~is_breach).select(time_column, value="return"), "value"
    )
    points = [
        context.create_chart(returns)
        .mark_circle(color=colour, size=size)
        .encode(encode_time(frame), y, tooltip=encode_tooltips(returns))
        for returns, colour, size in ((other_returns, GREY, 12), (breaches, RED, 50))
    ]
    line_frame = frame.select(time_column, **_label_positions(thresholds, level))
    lines = build_lines(context, line_frame, assign_colours(line_frame.columns[1:]), y)
    return stack_panels(context, (alt.layer(*points, lines), 240))


def _build_position_breach_chart(context: ChartContext, _: object) -> AltairChart:
    frame = context.load_table("backtest")
    level = _list_levels(frame)[-1]
    breaches = {
        position: _detect_breaches(position, threshold)
        for position, threshold in _select_thresholds(frame, level).items()
    }
    flags = frame.select(frame.columns[0], **_label_positions(breaches, level))
    return build_breach_chart(context, flags, float(level))


def build_breach_chart(context: ChartContext, flags: pl.DataFrame, level: float) -> AltairChart:
    """Plot running counts of breaches against the 95% band of a correct value at risk at `level`.

    `flags` has a time column, and then a Boolean column for each line.
    """
    labels = flags.columns[1:]
    bar_counts = np.arange(1, len(flags) + 1)
    lower, upper = binom.interval(0.95, bar_counts, 1 - level)
    counts = flags.with_columns(
        pl.col(labels).cum_sum(),
        Expected=bar_counts * (1 - level),
        expected_lower=lower,
        expected_upper=upper,
    )
    y = encode_value("value", "Breaches so far", includes_zero=True)
    band = build_band(context, counts, "expected", y, GREY)
    lines = build_lines(context, counts, assign_colours(labels) | {"Expected": GREY}, y)
    return stack_panels(context, (band + lines, 200))


def _label_positions(columns: dict[str, pl.Expr], level: str) -> dict[str, pl.Expr]:
    return {f"{name}, {format_level(float(level))}": column for name, column in columns.items()}


BACKTEST_CHARTS: Sequence[Chart[Any]] = (
    Chart(
        name="value_at_risk",
        title="Backtest of value at risk",
        caption="Each return against the value at risk set the bar before, at the highest level. "
        "Red marks a breach.",
        build=_build_value_at_risk_chart,
        required_table="backtest",
    ),
    Chart(
        name="breaches",
        title="Breaches over time",
        caption="A correct value at risk is within the band 95% of the time. A steep rise is a "
        "cluster.",
        build=_build_position_breach_chart,
        required_table="backtest",
    ),
)
"""The charts of a table `backtest`: a time column, then `RiskHistory.build_columns`."""

FORECAST_CHARTS: Sequence[Chart[ForecastResult]] = (
    define_fan_chart("Return", "~%"),
    Chart(
        name="term_structure",
        title="Volatility term structure",
        caption="The volatility until each bar ahead, and that of the bar itself, with Monte Carlo "
        "bands.",
        build=_build_term_structure_chart,
        required_table="term_structure",
    ),
    *BACKTEST_CHARTS,
)
