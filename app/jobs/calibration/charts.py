"""The charts of a calibration: its states, its method's convergence, and its residuals."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from scipy.special import ndtr
lazy import altair as alt

from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.calibration.state_charts import build_states_chart
from volvane.app.web.charts.base import AltairChart, Chart, ChartContext
from volvane.app.web.charts.primitives import (
    BLUE,
    GREY,
    ORANGE,
    downsample_rows,
    encode_colour,
    encode_tooltips,
    encode_value,
    tile_panels,
)

_POSTERIOR_BIN_COUNT = 30
_MAX_TRACE_ROWS = 4000
_START_COLOURS = {"local start": BLUE, "global start": ORANGE}


def _encode_x(column: str, title: str | None) -> alt.X:
    axis = alt.Axis(tickCount=4, grid=False)
    return alt.X(f"{column}:Q", title=title, scale=alt.Scale(zero=False, nice=False), axis=axis)


def _build_posterior_chart(context: ChartContext, result: CalibrationResult) -> AltairChart:
    draws = context.load_table("draws")
    colour = encode_colour("law", {"posterior": BLUE, "prior": ORANGE})
    y = alt.Y("share:Q", stack=None, title=None, axis=alt.Axis(format="~%", tickCount=3))
    panels = []
    for name, prior in (result.priors or {}).items():
        values = draws[name].to_numpy()
        lower, upper = np.quantile(values, [0.005, 0.98])
        margin = 0.3 * (upper - lower)
        prior_minimum = prior.from_normal_score(np.array([-8.0]))[0]
        bounds = (max(lower - margin, min(prior_minimum, lower)), upper + margin)
        counts, edges = np.histogram(values, _POSTERIOR_BIN_COUNT, bounds)
        probabilities = {
            "posterior": counts / len(values),
            "prior": np.diff(ndtr([prior.to_normal_score(edge) for edge in edges])),
        }
        frame = pl.concat(
            pl.DataFrame(
                {"value": (edges[1:] + edges[:-1]) / 2, "share": probability, "law": distribution}
            )
            for distribution, probability in probabilities.items()
        )
        area = context.create_chart(frame).mark_area(interpolate="step", opacity=0.55)
        panels.append(
            area.encode(_encode_x("value", name), y, colour, tooltip=encode_tooltips(frame))
        )
    return tile_panels(context, panels, height=100, min_width=130)


def _load_labelled_starts(context: ChartContext) -> pl.DataFrame:
    local_label, global_label = map(pl.lit, _START_COLOURS)
    return context.load_table("starts").with_columns(
        local=pl.when("local").then(local_label).otherwise(global_label)
    )


def _build_trace_chart(context: ChartContext, _: object) -> AltairChart:
    traces = context.load_table("traces")
    traces = traces.filter(pl.col("iteration") % (len(traces) // _MAX_TRACE_ROWS + 1) == 0)
    start_labels = _load_labelled_starts(context)["start", "local"]
    base = context.create_chart(traces.join(start_labels, on="start")).mark_line(
        opacity=0.6, strokeWidth=1
    )
    base = base.encode(
        _encode_x("iteration", "pass"), encode_colour("local", _START_COLOURS), detail="start:N"
    )
    panels = [
        base.transform_filter(alt.FieldValidPredicate(field=name, valid=True)).encode(
            encode_value(name, name.removeprefix("perturbed_"))
        )
        for name in traces.columns[2:]
    ]
    return tile_panels(context, panels, height=130)


def _build_pairs_chart(context: ChartContext, _: object) -> AltairChart:
    starts = _load_labelled_starts(context).drop("log_likelihood_se")
    base = context.create_chart(starts).mark_circle(size=45, opacity=0.75)
    base = base.encode(encode_colour("local", _START_COLOURS), tooltip=encode_tooltips(starts))
    pairs = itertools.combinations(starts.drop("start", "local", "g0", "h0").columns, 2)
    panels = [
        base.encode(_encode_x(x_name, x_name), encode_value(y_name, y_name))
        for y_name, x_name in pairs
    ]
    return tile_panels(context, panels, height=120, min_width=130)


def _build_iteration_chart(table_name: str, context: ChartContext, _: object) -> AltairChart:
    frame = context.load_table(table_name).with_row_index("iteration")
    base = context.create_chart(downsample_rows(frame, frame.columns[1])).mark_line(color=BLUE)
    base = base.encode(_encode_x("iteration", "iteration"))
    panels = [base.encode(encode_value(name, name)) for name in frame.columns[1:]]
    return tile_panels(context, panels, height=110)


def _build_qq_chart(context: ChartContext, _: object) -> AltairChart:
    frame = context.load_table("qq")
    base = context.create_chart(frame).encode(_encode_x("normal", "Normal quantile"))
    diagonal = base.mark_line(color=GREY).encode(encode_value("normal", "Residual"))
    points = base.mark_circle(size=16, color=BLUE)
    points = points.encode(encode_value("residual", "Residual"), tooltip=encode_tooltips(frame))
    return (diagonal + points).properties(width=context.plot_width, height=220)


def _build_autocorrelation_chart(context: ChartContext, _: object) -> AltairChart:
    frame = context.load_table("acf").with_columns(below=-pl.col("band"))
    base = context.create_chart(frame).encode(_encode_x("lag", "Lag"))
    panels = []
    for name in ("residuals", "squares"):
        title = f"Correlation of {name}"
        band = base.mark_area(color=GREY, opacity=0.2).encode(
            encode_value("band", title), y2="below:Q"
        )
        bars = base.mark_bar(size=3, color=BLUE)
        panels.append(band + bars.encode(encode_value(name, title), tooltip=encode_tooltips(frame)))
    return tile_panels(context, panels, height=92, min_width=270)


STATES_CHART = Chart(
    name="states",
    title="Prices and hidden states",
    caption="Filtered values use the past alone, and smoothed ones the whole series. "
    "Bands are 95%.",
    build=build_states_chart,
    required_table="states",
)

DIAGNOSTIC_CHARTS: Sequence[Chart[CalibrationResult]] = (
    Chart(
        name="posterior",
        title="Prior and posterior",
        caption="Where the two look alike, the prices said little about that parameter.",
        build=_build_posterior_chart,
        required_table="draws",
    ),
    Chart(
        name="traces",
        title="IF2 traces",
        caption="Each search, pass by pass. The likelihood is that of the perturbed filter.",
        build=_build_trace_chart,
        required_table="traces",
    ),
    Chart(
        name="pairs",
        title="IF2 end points",
        caption="Where each search ended, pair by pair.",
        build=_build_pairs_chart,
        required_table="starts",
    ),
    Chart(
        name="chains",
        title="Sweeps",
        caption="Each sweep's draw.",
        build=partial(_build_iteration_chart, "chains"),
        required_table="chains",
    ),
    Chart(
        name="iterations",
        title="EM iterations",
        caption="The estimates on their way to the maximum.",
        build=partial(_build_iteration_chart, "iterations"),
        required_table="iterations",
    ),
    Chart(
        name="qq",
        title="Residuals against the normal law",
        caption="A right model keeps to the line.",
        build=_build_qq_chart,
        required_table="qq",
        is_small=True,
    ),
    Chart(
        name="acf",
        title="Autocorrelation of residuals",
        caption="A right model keeps 95% of the bars inside the band.",
        build=_build_autocorrelation_chart,
        required_table="acf",
        is_small=True,
    ),
)

CALIBRATION_CHARTS = (STATES_CHART, *DIAGNOSTIC_CHARTS)
