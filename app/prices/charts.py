"""Charts of a ticker: its closes, and its fitted parameters over time."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date

import polars as pl
lazy import altair as alt

from volvane.app.prices.cleaning import clean_stored_prices
from volvane.app.prices.cleaning.analysis import Change
from volvane.app.prices.fit_schemas import Fit
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    GREY,
    ORANGE,
    downsample_rows,
    encode_time,
    encode_tooltips,
    encode_value,
    needs_log_scale,
    stack_panels,
    tile_panels,
)
from volvane.core.series import DAYS_PER_YEAR

_INTERVAL_COLUMNS = ("estimate", "lower", "upper")
_MAX_MARKS_PER_CHANGE = 300
_CHANGE_LABELS = {
    Change.SPIKE.value: "spike dropped",
    Change.UNIT.value: "unit rescaled",
    Change.SPLIT.value: "split adjusted",
    Change.PADDING.value: "padding dropped",
    Change.RANGE.value: "range dropped",
}


def build_price_chart_table(prices: pl.DataFrame, splits: Mapping[date, float]) -> pl.DataFrame:
    """Return the cleaned `close` of each date, with `sent_close` and `change` if any changed."""
    cleaned = clean_stored_prices(prices, splits)
    closes = cleaned.prices.select("date", "close")
    if cleaned.changes.is_empty():
        return closes
    return (
        prices.select("date", sent_close="close")
        .join(closes, on="date", how="left")
        .join(cleaned.changes.select("date", "change"), on="date", how="left")
        .sort("date")
    )


def build_change_marks(context: ChartContext, changes: pl.DataFrame, y: alt.Y) -> AltairChart:
    """Mark each row of `changes`, which has the columns `date`, `change` and that of `y`."""
    stride = pl.len() // _MAX_MARKS_PER_CHANGE + 1
    frame = changes.filter((pl.int_range(pl.len()) % stride == 0).over("change"))
    frame = frame.with_columns(pl.col("change").replace_strict(_CHANGE_LABELS))
    marks = context.create_chart(frame).mark_point(color=ORANGE, size=40, opacity=0.9)
    shape = alt.Shape("change:N", title=None)
    return marks.encode(encode_time(frame), y, shape, tooltip=encode_tooltips(frame))


def _build_price_chart(context: ChartContext, _: object) -> AltairChart:
    table = context.load_table("prices")
    has_changes = "change" in table
    is_log = needs_log_scale(table["sent_close" if has_changes else "close"])
    y = encode_value("close", "Close", is_log=is_log)

    def build_line(column: str, colour: str) -> AltairChart:
        frame = downsample_rows(table.select("date", close=column).drop_nulls(), "close")
        line = context.create_chart(frame).mark_line(color=colour)
        return line.encode(encode_time(frame), y, tooltip=encode_tooltips(frame))

    chart = build_line("close", BLUE)
    if has_changes:
        changes = table.select("date", "change", close="sent_close").drop_nulls()
        chart = build_line("sent_close", GREY) + chart + build_change_marks(context, changes, y)
    return stack_panels(context, (chart, 240))


def _format_window_length(fit: Fit, earliest_date: date) -> str:
    years = (fit.last_date - fit.first_date).days / DAYS_PER_YEAR
    return "growing" if fit.first_date == earliest_date else f"{years:.1f} years"


def _build_parameter_chart(context: ChartContext, history: Sequence[Fit]) -> AltairChart:
    earliest_date = min(fit.first_date for fit in history)
    latest_fits = {  # each window length gets its own line
        (fit.last_date, _format_window_length(fit, earliest_date)): fit for fit in history
    }
    rows = pl.DataFrame(
        [
            {"date": last_date, "name": name, "window": window}
            | value.model_dump(include={*_INTERVAL_COLUMNS})
            for (last_date, window), fit in latest_fits.items()
            for name, value in ({"volatility": fit.volatility} | fit.parameters).items()
            if value
        ],
        schema_overrides=dict.fromkeys(_INTERVAL_COLUMNS, pl.Float64),
    )
    panels = []
    for (name,), frame in rows.group_by("name", maintain_order=True):
        base = context.create_chart(frame).encode(
            encode_time(frame, tick_count=3), detail="window:N", tooltip=encode_tooltips(frame)
        )
        mark_interval = base.mark_area if len(frame) > 5 else base.mark_rule
        band = mark_interval(color=BLUE, opacity=0.25, strokeWidth=5).encode(
            encode_value("lower", name), y2="upper:Q"
        )
        line = base.mark_line(color=BLUE, point={"color": BLUE} if len(frame) < 30 else False)
        panels.append(band + line.encode(encode_value("estimate", name)))
    return tile_panels(context, panels, height=110, min_width=190)


PARAMETER_HISTORY_CHART = Chart(
    name="parameters",
    title="Parameters over time",
    caption="The fits of one specification, each at the end of its window, with 95% intervals.",
    build=_build_parameter_chart,
    required_table="parameters",
)

_PRICE_CHART = Chart(
    name="prices",
    title="Prices",
    caption="The closes that jobs use. Where cleaning changes them, those as sent are in grey.",
    build=_build_price_chart,
)

# The subject loads the ticker's fits, so that a chart without them does not read them.
TICKER_CHARTS: dict[str, Chart[Callable[[], Sequence[Fit]]]] = {
    "prices": _PRICE_CHART,
    "parameters": PARAMETER_HISTORY_CHART.adapt_to(lambda load_fits: load_fits()),
}
