"""Recomputing the per-bar tables of an archived calibration."""

import polars as pl

from volvane.app.jobs.calibration.estimation import Estimation
from volvane.app.jobs.calibration.inputs import CalibrationInputs
from volvane.app.jobs.calibration.output import build_calibration_output
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.outputs import TableLoader, to_columns
from volvane.core.models.base import SAMPLE_TABLE, Calibration, StoredSample
from volvane.core.numerics.execution_context import ExecutionContext


def recompute_calibration_tables(
    inputs: CalibrationInputs,
    result: CalibrationResult,
    load_table: TableLoader,
    context: ExecutionContext,
) -> dict[str, pl.DataFrame]:
    """Return the recomputable tables of a calibration job."""
    return recompute_fit_tables(inputs.estimation, result, load_table, context)


def recompute_fit_tables(
    estimation: Estimation,
    result: CalibrationResult,
    load_table: TableLoader,
    context: ExecutionContext,
) -> dict[str, pl.DataFrame]:
    """Return the states, draws and residual tests of `result`, without making any random draw."""
    if SAMPLE_TABLE in result.tables:
        sample = StoredSample(to_columns(load_table(SAMPLE_TABLE)), result.diagnostics)
        states, tables = estimation.method.restore_fit(estimation.problem, sample, context)
        fit = Calibration(
            parameters=result.parameters,
            net_drift=result.net_drift,
            derived=result.derived,
            log_likelihood=result.log_likelihood or 0,
            observation_count=result.observations,
            diagnostics=result.diagnostics,
            states=states,
            tables=tables,
        )
    else:
        fit = estimation.fit_model(context)
    output = build_calibration_output(estimation, fit, context)
    return {name: output.tables[name] for name in output.recomputable_tables}
