"""The axes, colours, marks and layouts that charts share."""

import itertools
from collections.abc import Iterable, Mapping

import polars as pl
lazy import altair as alt

from volvane.app.web.charts.base import AltairChart, Chart, ChartContext

BLUE = "#3b82d6"
ORANGE = "#e8871e"
GREEN = "#2a9d78"
RED = "#dc4c4c"
GREY = "#8a94a3"
_PALETTE = (BLUE, ORANGE, GREEN, "#9b6bd3", RED, "#1fa9c4", "#b08d3c", "#d667a8")

_BUCKET_COUNT = 900  # of a downsampled line: about one for each pixel
_FAN_BANDS = (("q01", "q99"), ("q05", "q95"), ("q25", "q75"))


def downsample_rows(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Reduce a long `frame` to the rows that hold each bucket's extremes of `columns`."""
    if len(frame) <= 3 * _BUCKET_COUNT:
        return frame
    row_index = pl.int_range(pl.len())
    bucket = row_index * (_BUCKET_COUNT // max(len(columns) // 2, 1)) // pl.len()
    is_extreme = (
        ((row_index == pl.col(name).arg_min()) | (row_index == pl.col(name).arg_max())).over(bucket)
        for name in columns
    )
    return frame.filter(pl.any_horizontal(*is_extreme, row_index == 0, row_index == pl.len() - 1))


def needs_log_scale(values: pl.Series) -> bool:
    """Return whether positive `values` span enough of a range for a log scale to have ticks."""
    return bool(values.to_numpy().max() > 8 * values.to_numpy().min())


def encode_time(frame: pl.DataFrame, tick_count: int = 7) -> alt.X:
    """Encode the first column of `frame`, a date or a number, on the x axis."""
    name = frame.columns[0]
    if name == "date":
        date_format = "%b %Y" if tick_count < 5 else alt.Undefined  # few ticks may miss January
        return alt.X(
            "date:T",
            title=None,
            axis=alt.Axis(tickCount=tick_count, format=date_format, grid=False),
        )
    min_step = 1 if frame[name].dtype.is_integer() else 0
    return alt.X(
        f"{name}:Q",
        scale=alt.Scale(nice=False, zero=False),
        axis=alt.Axis(tickCount=tick_count, tickMinStep=min_step, grid=False),
    )


def encode_value(
    column: str,
    title: str | None,
    number_format: str = "",
    *,
    includes_zero: bool = False,
    is_log: bool = False,
) -> alt.Y:
    """Encode `column` on the y axis. The axis has a minimum width, to align stacked panels."""
    return alt.Y(
        f"{column}:Q",
        title=title,
        axis=alt.Axis(format=number_format or alt.Undefined, tickCount=5, minExtent=40),
        scale=alt.Scale(type="log", nice=False) if is_log else alt.Scale(zero=includes_zero),
    )


def encode_colour(column: str, colours: Mapping[str, str]) -> alt.Color:
    """Encode the values of `column` as `colours`, with a legend in their order."""
    scale = alt.Scale(domain=[*colours], range=[*colours.values()])
    return alt.Color(f"{column}:N", title=None, scale=scale)


def encode_tooltips(frame: pl.DataFrame) -> list[alt.Tooltip]:
    """Encode every column of `frame` as a tooltip."""
    return [
        alt.Tooltip(field=name, type="quantitative", format=".4~r")
        if dtype.is_float()
        else alt.Tooltip(field=name, type="temporal" if dtype == pl.Date else "nominal")
        for name, dtype in frame.schema.items()
    ]


def assign_colours(names: Iterable[str]) -> dict[str, str]:
    """Map `names` to the palette's colours, in order."""
    return dict(zip(names, itertools.cycle(_PALETTE)))


def build_lines(
    context: ChartContext, frame: pl.DataFrame, colours: Mapping[str, str], y: alt.Y
) -> AltairChart:
    """Plot each column of `frame` that `colours` names, as `value` against the first column."""
    time_column = frame.columns[0]
    long_frame = pl.concat(
        downsample_rows(
            frame.select(time_column, value=pl.col(name).cast(float)), "value"
        ).with_columns(line=pl.lit(name))
        for name in colours
    )
    lines = context.create_chart(long_frame).mark_line()
    return lines.encode(
        encode_time(frame), y, encode_colour("line", colours), tooltip=encode_tooltips(long_frame)
    )


def build_band(
    context: ChartContext, frame: pl.DataFrame, prefix: str, y: alt.Y, colour: str = BLUE
) -> AltairChart:
    """Shade the area between the columns `{prefix}_lower` and `{prefix}_upper` of `frame`."""
    bounds = frame.select(frame.columns[0], value=f"{prefix}_lower", upper=f"{prefix}_upper")
    area = context.create_chart(downsample_rows(bounds, "upper")).mark_area(
        color=colour, opacity=0.2
    )
    return area.encode(encode_time(frame), y, y2="upper:Q")


def build_histogram_bars(
    context: ChartContext, bins: pl.DataFrame, title: str, number_format: str = ""
) -> AltairChart:
    """Plot `bins`, which has the columns `lower`, `upper` and `share`."""
    axis = alt.Axis(format=number_format or alt.Undefined, tickCount=5, grid=False)
    bars = context.create_chart(bins).mark_rect(color=BLUE, opacity=0.75)
    return bars.encode(
        alt.X("lower:Q", title=title, axis=axis, scale=alt.Scale(zero=False, nice=False)),
        encode_value("share", None, "~%", includes_zero=True),
        x2="upper:Q",
        y2=alt.Y2Datum(0),
        tooltip=encode_tooltips(bins),
    )


def define_fan_chart(y_title: str, number_format: str = "") -> Chart[object]:
    """Return the chart of a table `fan`, whose columns `q01` to `q99` are quantiles."""

    def build_fan(context: ChartContext, _: object) -> AltairChart:
        frame = context.load_table("fan").drop("years", "^.*_se$")
        base = context.create_chart(frame).encode(
            encode_time(frame), tooltip=encode_tooltips(frame)
        )
        bands = (
            base.mark_area(color=BLUE, opacity=0.18).encode(
                encode_value(lower, y_title, number_format), y2=f"{upper}:Q"
            )
            for lower, upper in _FAN_BANDS
        )
        median = base.mark_line(color=BLUE, strokeWidth=2).encode(
            encode_value("q50", y_title, number_format)
        )
        return stack_panels(context, (alt.layer(*bands, median), 280))

    return Chart(
        name="fan",
        title="Fan",
        caption="The median, and the central 50%, 90% and 98% of the paths.",
        build=build_fan,
        required_table="fan",
    )


def stack_panels(context: ChartContext, *panels: tuple[AltairChart, int]) -> AltairChart:
    """Stack `panels`, each a chart and its height, over a shared time axis."""
    sized_panels = (
        panel.properties(width=context.plot_width, height=height) for panel, height in panels
    )
    return alt.vconcat(*sized_panels, spacing=12).resolve_scale(
        x="shared", color="independent", shape="independent"
    )


def tile_panels(
    context: ChartContext, panels: list[AltairChart], *, height: int, min_width: int = 160
) -> AltairChart:
    """Arrange `panels` in as many columns as `context.width` allows."""
    column_count, width = context.compute_grid_layout(min_width, len(panels))
    sized_panels = (panel.properties(width=width, height=height) for panel in panels)
    return alt.concat(*sized_panels, columns=column_count, spacing=18)
