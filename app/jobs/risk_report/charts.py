"""The charts of a risk report."""

from collections.abc import Sequence

import numpy as np
import polars as pl
lazy import altair as alt
lazy from scipy.cluster.hierarchy import leaves_list, linkage

from volvane.app.jobs.forecast.charts import BACKTEST_CHARTS
from volvane.app.jobs.risk_report.report import MAX_LISTED_HOLDINGS
from volvane.app.jobs.risk_report.results import RiskReportResult
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    GREEN,
    GREY,
    RED,
    encode_colour,
    encode_tooltips,
)

_MAX_CORRELATED_ASSETS = 30
_MAX_LABEL_PIXELS = 170
_PIXELS_PER_CHARACTER = 6.5
_MAX_CELL_PIXELS = 56
_MIN_NUMBERED_CELL_PIXELS = 32


def _encode_rows(labels: Sequence[str], label_width: int) -> alt.Y:
    axis = alt.Axis(labelLimit=label_width, ticks=False, domain=False, grid=False)
    return alt.Y("label:N", title=None, scale=alt.Scale(domain=list(labels)), axis=axis)


def _encode_percent(column: str, title: str) -> alt.X:
    return alt.X(f"{column}:Q", title=title, axis=alt.Axis(format="~%", tickCount=6))


def _measure_labels(context: ChartContext, labels: Sequence[str]) -> int:
    """Return the width in pixels to reserve for `labels` beside a plot."""
    width = round(_PIXELS_PER_CHARACTER * max(map(len, labels))) + 10
    return min(width, _MAX_LABEL_PIXELS, context.width // 2)


def _build_contribution_chart(context: ChartContext, result: RiskReportResult) -> AltairChart:
    risk = result.horizons[-1].risk[-1]
    weights = np.array([holding.weight for holding in result.holdings])
    shortfalls = np.array([part.expected_shortfall for part in risk.contributions])
    colours = {"Share of expected shortfall": BLUE, "Share of gross weight": GREY}
    shares = (shortfalls / (abs(shortfalls.sum()) or 1), weights / (np.abs(weights).sum() or 1))
    frame = pl.DataFrame(
        {"label": [holding.label for holding in result.holdings]}
        | dict(zip(colours, shares, strict=True))
    )
    frame = frame[np.argsort(-np.abs(shortfalls), kind="stable")[:MAX_LISTED_HOLDINGS]]
    labels = frame["label"].to_list()
    label_width = _measure_labels(context, labels)
    bars = frame.unpivot(index="label", variable_name="measure", value_name="share")
    chart = context.create_chart(bars).mark_bar()
    return chart.encode(
        _encode_percent("share", ""),
        _encode_rows(labels, label_width),
        alt.YOffset("measure:N", sort=[*colours]),
        encode_colour("measure", colours),
        tooltip=encode_tooltips(bars),
    ).properties(width=context.width - label_width - 20, height=30 * len(labels))


def _build_scenario_chart(context: ChartContext, result: RiskReportResult) -> AltairChart:
    frame = pl.DataFrame(
        [(row.name, row.loss.estimate, row.loss.lower, row.loss.upper) for row in result.scenarios],
        schema={"label": pl.String, "loss": pl.Float64, "lower": pl.Float64, "upper": pl.Float64},
        orient="row",
    ).sort("loss", descending=True)
    labels = frame["label"].to_list()
    label_width = _measure_labels(context, labels)
    base = context.create_chart(frame).encode(
        _encode_rows(labels, label_width), tooltip=encode_tooltips(frame)
    )
    title = "Loss, as a share of the portfolio"
    colour = alt.condition(alt.datum.loss > 0, alt.value(RED), alt.value(GREEN))
    bars = base.mark_bar(size=14).encode(_encode_percent("loss", title), color=colour)
    intervals = base.mark_rule(color=GREY, strokeWidth=2).encode(
        _encode_percent("lower", title), x2="upper:Q"
    )
    return alt.layer(bars, intervals).properties(
        width=context.width - label_width - 20, height=24 * len(labels)
    )


def _build_correlation_chart(context: ChartContext, result: RiskReportResult) -> AltairChart:
    sizes = {row.label: abs(row.weight) * row.volatility for row in result.holdings}
    return build_correlation_heat_map(context, sizes)


def build_correlation_heat_map(context: ChartContext, sizes: dict[str, float]) -> AltairChart:
    """Plot the table `correlations`, for the labels with the largest `sizes` or with none."""
    table = context.load_table("correlations")
    ranks = np.argsort([-sizes.get(label, np.inf) for label in table["label"]], kind="stable")
    assets = ranks[:_MAX_CORRELATED_ASSETS]
    matrix = table[assets, assets + 1].to_numpy()
    if len(assets) > 2:
        order = leaves_list(linkage(matrix, method="average", optimal_ordering=True))
        assets = assets[order]
        matrix = matrix[order][:, order]
    labels = table["label"][assets].to_list()
    frame = pl.DataFrame(
        {
            "label": np.repeat(labels, len(labels)),
            "other": np.tile(labels, len(labels)),
            "correlation": matrix.ravel().astype(float).round(4),
        }
    )
    label_width = _measure_labels(context, labels)
    cell_size = min((context.width - label_width - 20) // len(labels), _MAX_CELL_PIXELS)
    column_axis = alt.Axis(labelAngle=-45, labelLimit=label_width, ticks=False, domain=False)
    base = context.create_chart(frame).encode(
        alt.X("other:N", title=None, scale=alt.Scale(domain=labels), axis=column_axis),
        _encode_rows(labels, label_width),
        tooltip=encode_tooltips(frame),
    )
    scale = alt.Scale(domain=[-1, 0, 1], range=[BLUE, "#f2f3f5", RED], interpolate="rgb")
    layers = [base.mark_rect().encode(alt.Color("correlation:Q", title=None, scale=scale))]
    if cell_size >= _MIN_NUMBERED_CELL_PIXELS:
        layers.append(
            base.mark_text(color="#1b1f27").encode(alt.Text("correlation:Q", format=".2f"))
        )
    side = cell_size * len(labels)
    return alt.layer(*layers).properties(width=side, height=side)


RISK_REPORT_CHARTS: Sequence[Chart[RiskReportResult]] = (
    Chart(
        name="contributions",
        title="Risk beside weight",
        caption="The holdings with the largest contributions, at the longest horizon and the "
        "highest level.",
        build=_build_contribution_chart,
    ),
    Chart(
        name="scenarios",
        title="Scenarios",
        caption="A line is the 95% interval, where some moves are estimated.",
        build=_build_scenario_chart,
        required_table="scenarios",
    ),
    Chart(
        name="correlations",
        title="Correlations",
        caption=f"For the next bar, of up to {_MAX_CORRELATED_ASSETS} of the largest risks. "
        "Similar assets are adjacent.",
        build=_build_correlation_chart,
        required_table="correlations",
    ),
    *BACKTEST_CHARTS,
)
