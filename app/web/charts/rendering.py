"""Rendering a chart as Vega-Lite, SVG or PNG."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import polars as pl
import polars.selectors as cs
from pydantic import Field
lazy import altair as alt
lazy import vl_convert

from volvane.app.web.charts.base import Chart, ChartContext
from volvane.core.base_model import Record

MEDIA_TYPES = {"json": "application/json", "svg": "image/svg+xml", "png": "image/png"}

_FONT = "Inter, system-ui, Helvetica, Arial, sans-serif"
_THEME_COLOURS = {  # background, text, grid
    "light": ("#ffffff", "#3d4757", "#e6e9ef"),
    "dark": ("#171c25", "#c2cad7", "#2b3341"),
}


class ChartOptions(Record):
    """How to draw a chart."""

    format: Literal["json", "svg", "png"] = "json"
    """`json` is a Vega-Lite specification that holds its data."""
    width: int = Field(default=800, ge=260, le=2400)
    """In pixels, roughly. A PNG has twice as many."""
    theme: Literal["light", "dark"] = "light"
    title: bool = True


def build_specification[Subject](
    chart: Chart[Subject],
    subject: Subject,
    load_table: Callable[[str], pl.DataFrame],
    options: ChartOptions,
) -> dict[str, Any]:
    """Return the Vega-Lite specification of `chart` for `subject`, with its data inline."""
    # Altair would validate each element; the tests validate whole charts.
    alt.utils.schemapi.disable_debug_mode()
    context = ChartContext(load_table=cache(load_table), width=options.width)
    specification: dict[str, Any] = chart.build(context, subject).to_dict(validate=False)
    if options.title:
        specification["title"] = {
            "text": chart.title,
            "anchor": "start",
            "fontSize": 15,
            "offset": 12,
        }
    return specification | {
        "description": chart.caption,
        "config": _build_config(options.theme, options.width),
        "datasets": {name: _to_json_rows(frame) for name, frame in context.datasets.items()},
    }


def render_image(specification: dict[str, Any], image_format: Literal["svg", "png"]) -> bytes:
    """Render `specification`, which is not allowed to fetch any URL."""
    version = _get_vega_lite_version()
    if image_format == "svg":
        return vl_convert.vegalite_to_svg(specification, version, allowed_base_urls=[]).encode()
    return vl_convert.vegalite_to_png(specification, version, scale=2, allowed_base_urls=[])


@cache
def build_vega_bundle() -> str:
    """Return Vega, Vega-Lite and vega-embed as one script, so that pages need no CDN."""
    return vl_convert.javascript_bundle(vl_version=_get_vega_lite_version())  # type: ignore[call-arg]


def _get_vega_lite_version() -> str:
    return alt.SCHEMA_VERSION.rpartition(".")[0]


def _to_json_rows(frame: pl.DataFrame) -> list[dict[str, Any]]:
    # A bare date would be parsed as UTC and shown in local time, a day early west of Greenwich.
    dates = cs.date().dt.to_string("%Y-%m-%dT00:00:00")
    return frame.with_columns(dates, cs.float().fill_nan(None).round_sig_figs(6)).to_dicts()


def _build_config(theme: str, width: int) -> dict[str, Any]:
    background, text, grid = _THEME_COLOURS[theme]
    labels = {
        "labelColor": text,
        "titleColor": text,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": 500,
    }
    axis = {"gridColor": grid, "domainColor": grid, "tickColor": grid, "labelSeparation": 8}
    legend = {"orient": "top", "symbolOpacity": 1, "columns": max(width // 150, 2), "offset": 8}
    return {
        "background": background,
        "font": _FONT,
        "view": {"stroke": None},
        "title": {"color": text, "fontSize": 12, "fontWeight": 600},
        "axis": labels | axis,
        "legend": labels | legend,
        "header": labels,
        "line": {"strokeWidth": 1.4},
        "rule": {"color": text},
        "point": {"color": text},
        "text": {"color": text},
    }
