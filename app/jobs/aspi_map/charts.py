"""The charts of an ASPI map."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl
lazy import altair as alt

from volvane.app.jobs.aspi_map.schemas import AspiMapResult, Axis, Mark
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    ORANGE,
    assign_colours,
    encode_colour,
    encode_tooltips,
    encode_value,
    tile_panels,
)
from volvane.core.estimates import Z_95
from volvane.core.trading.ledger_types import PORTFOLIOS

_MARK_COLOUR = "#11161f"  # marks lie on the heat map, which is light in both themes
_MAX_GROWTH_PANELS = 4


def _compute_cell_edges(axis: Axis) -> pl.DataFrame:
    """Return each value of `axis` with the midpoints to its neighbours, as `from` and `to`."""
    values = np.unique(np.array(axis.values, float))
    steps = np.diff(values) if len(values) > 1 else np.ones(1)
    edges = np.r_[
        values[0] - steps[0] / 2, values[1:] - np.diff(values) / 2, values[-1] + steps[-1] / 2
    ]
    return pl.DataFrame({axis.parameter: values, "from": edges[:-1], "to": edges[1:]})


def _encode_position(channel: str, column: str, axis: Axis) -> alt.X | alt.Y:
    """Encode `column` on `channel`, "x" or "y", over the domain of `axis`."""
    edges = _compute_cell_edges(axis)
    scale = alt.Scale(domain=[edges["from"][0], edges["to"][-1]], nice=False, zero=False)
    encoding = alt.X if channel == "x" else alt.Y
    return encoding(
        f"{column}:Q", title=axis.parameter, scale=scale, axis=alt.Axis(grid=False, tickCount=5)
    )


def _build_mark_layers(
    context: ChartContext, axes: dict[str, Axis], mark: Mark, label: str
) -> list[AltairChart]:
    """Plot `mark` as a point with its intervals, or as a line if it lies on one axis only."""
    estimates = {
        channel: estimate for channel, estimate in (("x", mark.x), ("y", mark.y)) if estimate
    }
    row = {
        f"{channel}_{name}": value
        for channel, estimate in estimates.items()
        for name, value in estimate
    }
    frame = pl.DataFrame({"asset": label, **row})
    base = context.create_chart(frame)
    position = {
        channel: _encode_position(channel, f"{channel}_estimate", axes[channel])
        for channel in estimates
    }
    rule = base.mark_rule(color=_MARK_COLOUR if len(axes) > 1 else alt.Undefined, clip=True)
    is_in_right_half = mark.x and mark.x.estimate > np.median(axes["x"].values)
    alignment: dict[str, Any] = (
        {"align": "right", "dx": -7} if is_in_right_half else {"align": "left", "dx": 7}
    )
    text = base.mark_text(**alignment, dy=-9, fontWeight=600, color=_MARK_COLOUR, clip=True)
    if len(estimates) < 2:
        text = text.encode(x=alt.value(0), y=alt.value(18))
        return [rule.encode(**position), text.encode(**position, text="asset:N")]
    intervals = [
        rule.encode(
            **position | {channel: _encode_position(channel, f"{channel}_lower", axes[channel])},
            **{f"{channel}2": f"{channel}_upper:Q"},
        )
        for channel in estimates
    ]
    point = base.mark_circle(size=70, color=_MARK_COLOUR, opacity=1, clip=True)
    return [
        *intervals,
        point.encode(**position, tooltip=encode_tooltips(frame)),
        text.encode(**position, text="asset:N"),
    ]


def _build_heat_maps(
    context: ChartContext, axes: dict[str, Axis], benchmarks: Collection[str]
) -> dict[str, AltairChart]:
    """Return a heat map of ASPI against each of `benchmarks`."""
    cells = context.load_table("cells").drop("^growth_.*$", "^.*_se$")
    tooltips = encode_tooltips(cells)
    for channel, axis in axes.items():
        edges = _compute_cell_edges(axis).rename({"from": f"{channel}_from", "to": f"{channel}_to"})
        cells = cells.join(edges, on=axis.parameter)
    base = context.create_chart(cells).mark_rect(strokeWidth=0.6)
    base = base.encode(
        *(_encode_position(channel, f"{channel}_from", axis) for channel, axis in axes.items()),
        x2="x_to:Q",
        y2="y_to:Q",
        tooltip=tooltips,
    )
    scale = alt.Scale(domain=[0, 0.5, 1], range=[ORANGE, "#f4f2ee", BLUE], interpolate="lab")
    legend = alt.Legend(format=".0%", title="ASPI: active wins", columns=6)
    return {
        benchmark: base.encode(
            alt.Fill(f"aspi_{benchmark}:Q", scale=scale, legend=legend),
            alt.Stroke(f"aspi_{benchmark}:Q", scale=scale, legend=legend),  # hides the seams
        )
        for benchmark in benchmarks
    }


def _build_curves(
    context: ChartContext,
    cells: pl.DataFrame,
    axis: Axis,
    *,
    metric: str,
    portfolios: Collection[str],
    title: str,
) -> AltairChart:
    """Plot `metric` along `axis` for each of `portfolios`, with its Monte Carlo interval."""
    curves = []
    for name in portfolios:
        value = pl.col(f"{metric}_{name}")
        half_width = Z_95 * pl.col(f"{metric}_{name}_se")
        curves.append(
            cells.select(
                axis.parameter,
                portfolio=pl.lit(name),
                value=value,
                lower=value - half_width,
                upper=value + half_width,
            )
        )
    frame = pl.concat(curves)
    colours = {
        name: colour for name, colour in assign_colours(PORTFOLIOS).items() if name in portfolios
    }
    base = context.create_chart(frame).encode(
        _encode_position("x", axis.parameter, axis), encode_colour("portfolio", colours)
    )
    band = base.mark_area(opacity=0.18).encode(encode_value("lower", title, "~%"), y2="upper:Q")
    line = base.mark_line(point=len(cells) < 30)
    return band + line.encode(encode_value("value", title, "~%"), tooltip=encode_tooltips(frame))


def _build_aspi_chart(context: ChartContext, result: AspiMapResult) -> AltairChart:
    axes = {"x": result.x} | ({"y": result.y} if result.y else {})
    mark_layers = [
        layer
        for number, mark in enumerate(result.marks, 1)
        for layer in _build_mark_layers(context, axes, mark, mark.ticker or f"asset {number}")
    ]
    if result.y is None:
        curves = _build_curves(
            context,
            context.load_table("cells"),
            result.x,
            metric="aspi",
            portfolios=result.aspi.grids,
            title="ASPI",
        )
        return tile_panels(context, [alt.layer(curves, *mark_layers)], height=260)
    panels = [
        alt.layer(heat_map, *mark_layers, title=f"Against {benchmark}")
        for benchmark, heat_map in _build_heat_maps(context, axes, result.aspi.grids).items()
    ]
    return tile_panels(context, panels, height=220, min_width=170 if len(panels) < 4 else 300)


def _build_growth_chart(context: ChartContext, result: AspiMapResult) -> AltairChart:
    cells = context.load_table("cells")
    cells_by_title = {"": cells}
    if result.y:
        name = result.y.parameter
        values = sorted(set(result.y.values))
        indices = np.linspace(0, len(values) - 1, _MAX_GROWTH_PANELS).round().astype(int)
        cells_by_title = {
            f"{name} {values[index]:g}": cells.filter(**{name: values[index]}) for index in indices
        }
    panels = [
        _build_curves(
            context,
            row_cells,
            result.x,
            metric="growth",
            portfolios=result.growth.grids,
            title="Growth a year",
        ).properties(title=title)
        for title, row_cells in cells_by_title.items()
    ]
    return tile_panels(context, panels, height=190, min_width=300).resolve_scale(y="shared")


ASPI_CHART = Chart(
    name="aspi",
    title="ASPI map",
    caption="The share of simulated paths on which the strategy ends richer than each benchmark. "
    "Only same_exposure and same_risk measure skill.",
    build=_build_aspi_chart,
    required_table="cells",
)

ASPI_MAP_CHARTS = (
    ASPI_CHART,
    Chart(
        name="growth",
        title="Growth curves",
        caption="The mean growth of the strategy and of each benchmark.",
        build=_build_growth_chart,
        required_table="cells",
    ),
)
