"""Converting a fit from `core` to a calibration's result and tables."""

import numpy as np

from volvane.app.jobs.calibration.estimation import Estimation
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.outputs import JobOutput, build_data_frames
from volvane.app.prices.fit_schemas import Fit
from volvane.app.prices.series_loader import build_price_change_tables
from volvane.core.analysis.residuals import diagnose_residuals
from volvane.core.estimates import get_point_estimates
from volvane.core.models.base import SAMPLE_TABLE, Calibration
from volvane.core.models.predictions import PredictionOptions
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext


def build_calibration_output(
    estimation: Estimation, fit: Calibration, context: ExecutionContext
) -> JobOutput[CalibrationResult]:
    """Test the residuals of `fit`, and index its states by the dates of `estimation.data`."""
    data = estimation.data
    residuals = _compute_residuals(estimation, fit, context)
    diagnostics = diagnose_residuals(residuals)
    criteria = [fit.log_likelihood, fit.aic, fit.bic]
    log_likelihood, aic, bic = criteria if np.isfinite(criteria).all() else [None] * 3
    result = CalibrationResult(
        model=estimation.selection.model,
        method=estimation.selection.method,
        parameters=fit.parameters,
        net_drift=fit.net_drift,
        derived=fit.derived,
        log_likelihood=log_likelihood,
        aic=aic,
        bic=bic,
        observations=fit.observation_count,
        diagnostics=fit.diagnostics | {"updated": fit.diagnostics.get("updated", False)},
        residual_tests=diagnostics.tests if diagnostics else None,
        priors=fit.priors,
        snapshot=data.request.snapshot,
        first_date=None if data.dates is None else data.dates[0],
        last_date=None if data.dates is None else data.dates[-1],
        last_close=None if data.observed_closes is None else data.observed_closes[-1],
        periods_per_year=data.series.periods_per_year,
        return_unit=data.series.return_unit,
        options=estimation.selection.options.model_dump(mode="json"),
        seed=estimation.seed,
    )
    states = {
        data.time_index.name: data.time_index,
        "log_return": data.series.log_returns,
        **fit.states,
        "residual": data.series.expand_to_all_bars(residuals),
    }
    diagnostic_tables = diagnostics.tables if diagnostics else {}
    tables = build_data_frames({"states": states, **fit.tables, **diagnostic_tables})
    tables |= data.tables
    pooled_paths = {f"path_{number}": path for number, path in enumerate(estimation.pooled_data, 2)}
    tables |= {
        f"pooled_{name}": table for name, table in build_price_change_tables(pooled_paths).items()
    }
    if data.dropped_dates is not None and len(data.dropped_dates):
        tables["dropped_dates"] = data.dropped_dates
    ticker = data.request.ticker
    belongs_in_history = not (estimation.method.takes_parameters or estimation.pooled_data)
    history_fits = [Fit.from_calibration(ticker, result)] if ticker and belongs_in_history else []
    recomputable_tables = frozenset(["states", *diagnostic_tables])
    if estimation.method.expand_sample:
        recomputable_tables |= fit.tables.keys() - {SAMPLE_TABLE}
    elif estimation.method.is_stochastic:
        recomputable_tables = frozenset()
    return JobOutput(
        result=result,
        tables=tables,
        warnings=fit.warnings,
        fits=history_fits,
        recomputable_tables=recomputable_tables,
    )


def _compute_residuals(
    estimation: Estimation, fit: Calibration, context: ExecutionContext
) -> FloatArray:
    if fit.residuals is not None:
        return fit.residuals
    series = estimation.data.series.select_traded_bars()
    options = PredictionOptions(in_sample_count=len(series.log_returns), seed=estimation.seed)
    return estimation.model.predict(
        series, get_point_estimates(fit.parameters), options, context
    ).residuals
