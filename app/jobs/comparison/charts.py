"""The charts of a comparison."""

from collections.abc import Sequence

import polars as pl
lazy import altair as alt

from volvane.app.jobs.comparison.schemas import ComparisonResult
from volvane.app.jobs.forecast.charts import build_breach_chart
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    ORANGE,
    assign_colours,
    build_lines,
    encode_colour,
    encode_tooltips,
    encode_value,
    stack_panels,
)
from volvane.core.analysis.comparison import VALUE_AT_RISK_LEVELS


def _build_criteria_chart(context: ChartContext, result: ComparisonResult) -> AltairChart:
    frame = pl.DataFrame(
        {"model": score.label, "criterion": criterion, "behind": delta}
        for score in result.models
        for criterion, delta in (("BIC", score.delta_bic), ("AIC", score.delta_aic))
    )
    base = context.create_chart(frame).encode(
        alt.X("behind:Q", title="Points behind the best", axis=alt.Axis(tickCount=5)),
        alt.Y("model:N", title=None, sort=None),
        yOffset=alt.YOffset("criterion:N", sort=None),
        tooltip=encode_tooltips(frame),
    )
    labels = base.mark_text(align="left", dx=4).encode(text=alt.Text("behind:Q", format=".1f"))
    bars = base.mark_bar().encode(encode_colour("criterion", {"BIC": BLUE, "AIC": ORANGE}))
    return (bars + labels).properties(width=context.plot_width - 90, height=20 * len(frame))


def _build_holdout_chart(context: ChartContext, _: object) -> AltairChart:
    log_densities = context.load_table("held_out").drop("log_return")
    labels = log_densities.columns[1:]
    best_label = max(labels, key=lambda label: log_densities[label].sum())
    relative_scores = log_densities.with_columns((pl.col(labels) - pl.col(best_label)).cum_sum())
    y = encode_value("value", f"Log score less that of {best_label}")
    return stack_panels(
        context, (build_lines(context, relative_scores, assign_colours(labels), y), 240)
    )


def _build_model_breach_chart(context: ChartContext, _: object) -> AltairChart:
    frame = context.load_table("value_at_risk")
    time_column, _return_column, *labels = frame.columns
    flags = frame.select(time_column, -pl.col(labels) > pl.col("return"))
    return build_breach_chart(context, flags, VALUE_AT_RISK_LEVELS[-1])


COMPARISON_CHARTS: Sequence[Chart[ComparisonResult]] = (
    Chart(
        name="scores",
        title="Information criteria",
        caption="Shorter is better. A gap above 10 is strong evidence.",
        build=_build_criteria_chart,
    ),
    Chart(
        name="held_out",
        title="Held-out prediction",
        caption="Each model's running score on returns that its fit never saw. Higher is better.",
        build=_build_holdout_chart,
        required_table="held_out",
    ),
    Chart(
        name="breaches",
        title="Breaches of the 99% value at risk",
        caption="A correct model is within the band 95% of the time. A steep rise is a cluster.",
        build=_build_model_breach_chart,
        required_table="value_at_risk",
    ),
)
