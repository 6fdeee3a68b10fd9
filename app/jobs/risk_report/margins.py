"""Fitting the assets' margins as chunks, which can run as shards."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from volvane.app.jobs.risk_report.inputs import RiskReportInputs
from volvane.core.analysis.portfolio_risk.margins import Margin, MarginEstimator
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import PartialResult

FINAL_FIT = "final"
ROLLING_FIT = "rolling"


def fit_margin_chunks(
    inputs: RiskReportInputs,
    estimator: MarginEstimator,
    context: ExecutionContext,
    assets: range,
    on_chunk_done: Callable[[], None],
) -> PartialResult:
    """Fit each of `assets` on all bars, and at each origin of the backtest."""
    returns = inputs.panel.returns
    context = context.create_single_threaded()
    rows: dict[str, list[Any]] = defaultdict(list)
    for asset in assets:
        for name, origins in ((FINAL_FIT, [returns.bar_count]), (ROLLING_FIT, inputs.origins)):
            margin = estimator.fit_margin(returns, asset, origins, context)
            rows[f"{name}_volatilities"].append(margin.volatilities)
            rows[f"{name}_mean_offsets"].append(margin.mean_offsets.astype(np.float32))
            rows[f"{name}_has_moving_mean"].append(margin.has_moving_mean)
            rows[f"{name}_values"].append(json.dumps(margin.values).encode())
            rows[f"{name}_scale"].append(margin.scale)
        on_chunk_done()
    return PartialResult(rows={name: np.array(values) for name, values in rows.items()})


def unpack_margins(partial_result: PartialResult, fit_name: str) -> list[Margin]:
    """Return the margins of `FINAL_FIT` or `ROLLING_FIT`, from the merged chunks of all assets."""
    columns = (partial_result.rows[f"{fit_name}_{field}"] for field in Margin._fields)
    return [
        Margin(volatilities, mean_offsets, has_moving_mean, json.loads(values), float(scale))
        for volatilities, mean_offsets, has_moving_mean, values, scale in zip(*columns, strict=True)
    ]


def has_any_moving_mean(partial_result: PartialResult) -> bool:
    """Return whether a moving mean predicted any bar of any asset in the merged chunks."""
    rows = partial_result.rows
    return any(rows[f"{name}_has_moving_mean"].any() for name in (FINAL_FIT, ROLLING_FIT))
