"""The charts of an attribution."""

from collections.abc import Sequence

lazy import altair as alt

from volvane.app.jobs.attribution.schemas import AttributionResult
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    assign_colours,
    build_band,
    build_lines,
    encode_value,
    needs_log_scale,
    stack_panels,
)

_MAX_BENCHMARK_LINES = 6


def _build_growth_chart(context: ChartContext, _: object) -> AltairChart:
    growth = context.load_table("growth")
    names = growth.columns[1 : 3 + _MAX_BENCHMARK_LINES]
    values = growth.select(names).unpivot()["value"]
    y = encode_value(
        "value", "Growth of 1", is_log=bool((values > 0).all()) and needs_log_scale(values)
    )
    return stack_panels(context, (build_lines(context, growth, assign_colours(names), y), 260))


def _build_rolling_chart(context: ChartContext, result: AttributionResult) -> AltairChart:
    rolling = context.load_table("rolling")

    def build_panel(names: list[str], title: str, number_format: str) -> AltairChart:
        y = encode_value("value", title, number_format)
        colours = assign_colours(names)
        bands = [build_band(context, rolling, name, y, colour) for name, colour in colours.items()]
        return alt.layer(
            *bands, build_lines(context, rolling, colours, y).mark_line(point=len(rolling) < 30)
        )

    beta_names = [f"beta_{name}" for name in result.betas][:_MAX_BENCHMARK_LINES]
    return stack_panels(
        context,
        (build_panel(["alpha"], "Alpha a year", "~%"), 150),
        (build_panel(beta_names, "Beta", ""), 130),
        (build_panel(["tracking_error"], "Tracking error", "~%"), 110),
    )


ATTRIBUTION_CHARTS: Sequence[Chart[AttributionResult]] = (
    Chart(
        name="fund_growth",
        title="The fund and its benchmarks",
        caption="same_betas is a mix of the benchmarks and cash with the fund's betas, rebalanced "
        "each bar.",
        build=_build_growth_chart,
        required_table="growth",
    ),
    Chart(
        name="rolling",
        title="Rolling estimates",
        caption="Each point is the regression on the window that ends there. Bands are 95%.",
        build=_build_rolling_chart,
        required_table="rolling",
    ),
)
