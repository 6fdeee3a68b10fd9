"""Converting an ASPI map from `core` to its result and table."""

from typing import Any

import numpy as np
import polars as pl

from volvane.app.jobs.aspi_map.parameter_grid import ParameterGrid
from volvane.app.jobs.aspi_map.schemas import AspiMapResult, Mark
from volvane.core.errors import InputError
from volvane.core.numerics.map_reduce import PartialResult
from volvane.core.trading.ledger_types import PORTFOLIOS


def build_aspi_map_result(
    grid: ParameterGrid, partial_result: PartialResult, marks: list[Mark]
) -> AspiMapResult:
    """Arrange the merged `partial_result` as [y][x] matrices."""
    cells = grid.aspi_map.summarize_cells(partial_result)
    if not all(np.isfinite(values).all() for values in cells):
        raise InputError(
            "Wealth overflows the floating-point range in some cells. Check the axes, and the "
            "parameters that they leave fixed.",
            field="x",
        )
    assets = grid.assets
    result_fields: dict[str, Any] = {}
    benchmarks = PORTFOLIOS[1:]
    for field, values, portfolios in (
        ("aspi", cells.aspi, benchmarks),
        ("standard_error", cells.aspi_standard_error, benchmarks),
        ("growth", cells.growth, PORTFOLIOS),
        ("growth_standard_error", cells.growth_standard_error, PORTFOLIOS),
    ):
        result_fields[field] = {
            name: grid.reshape_to_axes(values[:, PORTFOLIOS.index(name)]).tolist()
            for name in portfolios
        }
    return AspiMapResult(
        x=grid.axes["x"],
        y=grid.axes.get("y"),
        **result_fields,
        mean_exposure=grid.reshape_to_axes(cells.mean_exposure).tolist(),
        marks=marks,
        drift=assets.models[0].drift if assets.has_shared_model else None,
        assets=assets.labels if assets.count > 1 else [],
        paths=grid.aspi_map.path_count,
        seed=grid.aspi_map.seed,
        tables={"cells": len(cells.mean_exposure)},  # also in a recommendation's `map`
    )


def build_cell_table(result: AspiMapResult) -> pl.DataFrame:
    """Return the matrices of `result` as a table with a row for each cell."""
    axes = [axis for axis in (result.x, result.y) if axis]
    coordinates = np.meshgrid(*(np.array(axis.values, float) for axis in axes))
    matrices: dict[str, Any] = {
        axis.parameter: values for axis, values in zip(axes, coordinates, strict=True)
    }
    for column_template, matrices_by_portfolio in (
        ("aspi_{}", result.aspi),
        ("aspi_{}_se", result.standard_error),
        ("growth_{}", result.growth),
        ("growth_{}_se", result.growth_standard_error),
    ):
        for name in PORTFOLIOS:
            if matrix := getattr(matrices_by_portfolio, name, None):
                matrices[column_template.format(name)] = matrix
    matrices["mean_exposure"] = result.mean_exposure
    return pl.DataFrame(
        {name: np.array(values, float).ravel() for name, values in matrices.items()}
    )
