"""The definition of a chart, and the context in which it is built."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl
lazy import altair as alt

lazy from volvane.app.web.charts.fast_chart import FastChart

type AltairChart = Any  # Altair's charts, layers and concatenations share no useful type

_AXIS_WIDTH_PIXELS = 70


@dataclass(frozen=True, kw_only=True)
class ChartContext:
    """The tables and the space that a chart is built with.

    Attributes:
        load_table: Returns a table by name.
        width: The width of the whole chart, in pixels.
        datasets: The frames that `create_chart` has registered, by dataset name.
    """

    load_table: Callable[[str], pl.DataFrame]
    width: int
    datasets: dict[str, pl.DataFrame] = field(default_factory=dict)

    @property
    def plot_width(self) -> int:
        """Return the width that remains beside a y axis."""
        return self.width - _AXIS_WIDTH_PIXELS

    def create_chart(self, frame: pl.DataFrame) -> alt.Chart:
        """Return a chart of `frame`. Its rows bypass Altair, which would inspect every value."""
        name = f"rows_{len(self.datasets)}"
        self.datasets[name] = frame
        return FastChart(alt.NamedData(name))

    def compute_grid_layout(self, min_width: int, panel_count: int) -> tuple[int, int]:
        """Return how many panels of `min_width` fit in a row, and the width of each."""
        column_count = max(1, min(self.width // (min_width + _AXIS_WIDTH_PIXELS), panel_count))
        return column_count, self.width // column_count - _AXIS_WIDTH_PIXELS


@dataclass(frozen=True, kw_only=True)
class Chart[Subject]:
    """A named chart of a `Subject`, such as a job's result.

    Attributes:
        name: The last segment of its URL.
        title: Its heading.
        caption: How to read it.
        build: Builds it from a context and a subject.
        required_table: A result has the chart only if this table has rows.
        is_small: Whether a page may show it beside another chart.
    """

    name: str
    title: str
    caption: str
    build: Callable[[ChartContext, Subject], AltairChart]
    required_table: str | None = None
    is_small: bool = False

    def is_applicable(self, row_counts: Mapping[str, int]) -> bool:
        """Return whether a result whose tables have `row_counts` has this chart."""
        return self.required_table is None or row_counts.get(self.required_table, 0) > 0

    def adapt_to[Parent](self, get_subject: Callable[[Parent], Subject]) -> Chart[Parent]:
        """Return this chart for a larger object, from which `get_subject` selects its subject."""
        return Chart(
            name=self.name,
            title=self.title,
            caption=self.caption,
            build=lambda context, parent: self.build(context, get_subject(parent)),
            required_table=self.required_table,
            is_small=self.is_small,
        )
