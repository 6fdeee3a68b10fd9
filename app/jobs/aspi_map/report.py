"""The report of an ASPI map."""

import math

import numpy as np

from volvane.app.jobs.aspi_map.schemas import AspiMapResult
from volvane.app.web.formatting import (
    Report,
    ReportTable,
    SummaryMetric,
    build_estimate_metric,
    format_number,
    format_percent,
    format_whole_percent,
)

_MAX_VALUES_PER_AXIS = 11


def build_aspi_map_report(result: AspiMapResult) -> Report:
    """Report ASPI against each benchmark, at evenly spaced values of a long axis."""
    x_axis = result.x
    y_axis = result.y
    row_labels = [format_number(value) for value in y_axis.values] if y_axis else ["ASPI"]
    column_indices = _select_spaced_indices(len(x_axis.values))
    corner_label = f"{y_axis.parameter} \\ {x_axis.parameter}" if y_axis else x_axis.parameter
    tables = [
        ReportTable(
            title=f"ASPI against {benchmark}",
            header=(
                corner_label,
                *(format_number(x_axis.values[column]) for column in column_indices),
            ),
            rows=[
                (
                    row_labels[row],
                    *(format_whole_percent(matrix[row][column]) for column in column_indices),
                )
                for row in _select_spaced_indices(len(row_labels))
            ],
            note=_format_omitted_values(result),
        )
        for benchmark, matrix in result.aspi.grids.items()
    ]
    max_error = max(max(row) for matrix in result.standard_error.grids.values() for row in matrix)
    metrics = [
        SummaryMetric("Cells", f"{len(x_axis.values) * len(row_labels):,}"),
        SummaryMetric(
            "Paths in each",
            f"{result.paths:,}",
            f"standard errors up to {format_percent(max_error)}",
        ),
    ]
    if result.drift:
        metrics.append(build_estimate_metric("Expected return", result.drift, format_percent))
    assumptions = [f"The portfolio holds {len(result.assets)} assets."] if result.assets else []
    return Report(
        headline=_format_headline(result),
        assumptions=assumptions,
        metrics=metrics,
        tables=tables,
    )


def _format_headline(result: AspiMapResult) -> str:
    """State the range of ASPI against holding, and where it is highest."""
    aspi = np.array(result.aspi.fully_invested)
    row, column = divmod(int(aspi.argmax()), aspi.shape[1])
    lowest, highest = map(format_whole_percent, (aspi.min(), aspi.max()))
    if lowest == highest:
        return f"The strategy ends richer than holding on {highest} of the paths."
    best_cell = " and ".join(
        f"{axis.parameter} {format_number(axis.values[index])}"
        for axis, index in ((result.x, column), (result.y, row))
        if axis
    )
    return (
        f"The strategy ends richer than holding on {lowest} to {highest} of the paths, most often "
        f"at {best_cell}."
    )


def _format_omitted_values(result: AspiMapResult) -> str:
    """Return a note on the axes that are too long for a table, or "" if none is."""
    counts = [
        f"{len(_select_spaced_indices(len(axis.values)))} of the {len(axis.values)} values of "
        f"{axis.parameter}"
        for axis in (result.x, result.y)
        if axis and len(axis.values) > _MAX_VALUES_PER_AXIS
    ]
    return f"This shows {' and '.join(counts)}. The table cells has them all." if counts else ""


def _select_spaced_indices(value_count: int) -> range:
    return range(0, value_count, math.ceil(value_count / _MAX_VALUES_PER_AXIS))
