"""The charts that `ChartContext` creates."""

import altair as alt
import polars as pl

from volvane.app.web.charts.base import ChartContext


def compose_charts(base):
    """Derive charts from `base` and from each other, so that shared state would show."""
    lines = base.mark_line().encode(alt.X("bar:Q"), y="value:Q", strokeDash="name:N")
    band = lines.mark_area(opacity=0.2).encode(y2="upper:Q", tooltip=["bar:Q", "value:Q"])
    layers = alt.layer(band, lines, lines.encode(y="upper:Q")).properties(width=100)
    return [chart.to_dict() for chart in (alt.vconcat(layers, lines), layers, band, lines)]


def test_composed_charts_match_those_of_altair():
    context = ChartContext(load_table={}.get, width=800)
    chart = context.create_chart(pl.DataFrame())
    assert compose_charts(chart) == compose_charts(alt.Chart(chart.data))
