"""The charts of a simulation."""

from collections.abc import Sequence

import numpy as np
import polars as pl
lazy import altair as alt

from volvane.app.jobs.risk_report.charts import build_correlation_heat_map
from volvane.app.jobs.simulation.report import select_largest_assets
from volvane.app.jobs.simulation.schemas import SimulationResult
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    build_histogram_bars,
    define_fan_chart,
    encode_tooltips,
    tile_panels,
)

_BIN_COUNT = 50
_LABEL_PIXELS = 90
_RANGE_LEVELS = {"q05": "0.05", "q25": "0.25", "q50": "0.5", "q75": "0.75", "q95": "0.95"}


def _build_terminal_chart(context: ChartContext, result: SimulationResult) -> AltairChart:
    terminal = context.load_table("terminal")
    panels = []
    for column, title, number_format in (
        ("price", "Last value" if result.assets else "Last price", ""),
        ("max_drawdown", "Deepest fall", "~%"),
    ):
        values = terminal[column].to_numpy()
        lower, upper = np.quantile(values, [0.001, 0.995])
        counts, edges = np.histogram(values, _BIN_COUNT, (lower, upper))
        bins = pl.DataFrame(
            {"lower": edges[:-1], "upper": edges[1:], "share": counts / len(values)}
        )
        panels.append(build_histogram_bars(context, bins, title, number_format))
    return tile_panels(context, panels, height=170, min_width=240)


def _build_asset_chart(context: ChartContext, result: SimulationResult) -> AltairChart:
    frame = pl.DataFrame(
        {"asset": asset.label}
        | {
            column: asset.terminal.quantiles[level] / asset.initial_price - 1
            for column, level in _RANGE_LEVELS.items()
        }
        for asset in select_largest_assets(result)
    )
    row_axis = alt.Axis(labelLimit=_LABEL_PIXELS, ticks=False, domain=False, grid=False)
    base = context.create_chart(frame).encode(
        alt.Y("asset:N", title=None, sort=None, axis=row_axis), tooltip=encode_tooltips(frame)
    )

    def encode_return(column: str) -> alt.X:
        return alt.X(f"{column}:Q", title="Return", axis=alt.Axis(format="~%", tickCount=6))

    bands = (
        base.mark_bar(color=BLUE, opacity=0.25, height=14).encode(
            encode_return(lower), x2=f"{upper}:Q"
        )
        for lower, upper in (("q05", "q95"), ("q25", "q75"))
    )
    median = base.mark_tick(color=BLUE, thickness=2, size=14, opacity=1).encode(
        encode_return("q50")
    )
    return alt.layer(*bands, median).properties(
        width=context.width - _LABEL_PIXELS - 30, height=24 * len(frame)
    )


def _build_correlation_chart(context: ChartContext, result: SimulationResult) -> AltairChart:
    sizes = {asset.label: abs(asset.weight) for asset in result.assets}
    return build_correlation_heat_map(context, sizes)


SIMULATION_CHARTS: Sequence[Chart[SimulationResult]] = (
    define_fan_chart("Price"),
    Chart(
        name="terminal",
        title="Outcomes",
        caption="The last price and the deepest fall of each path, without the far tails.",
        build=_build_terminal_chart,
        required_table="terminal",
    ),
    Chart(
        name="assets",
        title="Assets",
        caption="The median, and the central 50% and 90% of the returns of the largest holdings.",
        build=_build_asset_chart,
        required_table="asset_terminal",
    ),
    Chart(
        name="correlations",
        title="Correlations",
        caption="Of the assets' simulated log returns over all the steps.",
        build=_build_correlation_chart,
        required_table="correlations",
    ),
)
