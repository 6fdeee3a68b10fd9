"""The part of a simulation's result and tables that describes each of several assets."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from volvane.app.jobs.asset_resolution import ResolvedAssets
from volvane.app.jobs.outputs import make_unique_labels
from volvane.app.jobs.simulation.schemas import SimulatedAsset
from volvane.core.errors import Notice
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import PartialResult
from volvane.core.simulation.monte_carlo import Distribution


def summarize_assets(
    assets: ResolvedAssets,
    weights: FloatArray,
    partial_result: PartialResult,
    context: ExecutionContext,
) -> list[SimulatedAsset]:
    """Summarise each asset's last price and deepest fall in the merged `partial_result`."""
    rows = partial_result.rows

    def summarize_asset(index: int) -> SimulatedAsset:
        model = assets.get_model(index)
        initial_price = assets.initial_prices[index]
        return SimulatedAsset(
            label=assets.labels[index],
            model=model.name,
            parameters=model.initial_values,
            drift=model.drift,
            moving_mean=model.moving_mean is not None,
            weight=weights[index],
            initial_price=initial_price,
            terminal=Distribution.from_sample(initial_price * rows["asset_price"][:, index]),
            max_drawdown=Distribution.from_sample(rows["asset_max_drawdown"][:, index]),
        )

    return context.map(summarize_asset, range(assets.count))


def build_asset_tables(
    assets: ResolvedAssets, partial_result: PartialResult
) -> dict[str, pl.DataFrame]:
    """Return the tables `asset_terminal`, `correlations` and, for stored paths, `asset_paths`."""
    growth_factors = partial_result.rows["asset_price"]
    initial_prices = np.array(assets.initial_prices)
    with np.errstate(invalid="ignore", divide="ignore"):  # zero for an asset that never moves
        correlations = np.corrcoef(np.log(growth_factors), rowvar=False)
    correlations = np.nan_to_num(np.atleast_2d(correlations))
    tables = {
        "asset_terminal": _build_table({}, assets.labels, (growth_factors * initial_prices).T),
        "correlations": _build_table({"label": assets.labels}, assets.labels, correlations),
    }
    paths = partial_result.rows["asset_paths"]
    if len(paths):
        path_indices, steps = np.indices((len(paths), paths.shape[2]), np.int32)
        tables["asset_paths"] = _build_table(
            {"path": path_indices.ravel(), "step": steps.ravel()},
            assets.labels,
            [price * paths[:, index].ravel() for index, price in enumerate(initial_prices)],
        )
    return tables


def check_correlations(
    assets: ResolvedAssets, correlations: pl.DataFrame, path_count: int
) -> list[Notice]:
    """Warn if the table `correlations` of `path_count` paths is far from what was requested."""
    if assets.correlation is None or assets.terms:
        return []
    simulated = correlations[:, 1:].to_numpy()
    return assets.check_correlations(simulated, assets.correlation, 5 / math.sqrt(path_count))


def _build_table(
    key_columns: dict[str, object],
    labels: Sequence[str],
    columns: Sequence[FloatArray] | FloatArray,
) -> pl.DataFrame:
    """Return `key_columns`, and then one of `columns` for each of `labels`."""
    names = make_unique_labels([*key_columns, *labels])[len(key_columns) :]
    return pl.DataFrame(key_columns | dict(zip(names, columns, strict=True)))
