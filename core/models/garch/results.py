"""Results at given GARCH parameters: conditional variances, predictions and long-run values."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from volvane.core.errors import InputError, Notice
from volvane.core.estimates import Estimate, Unknown
from volvane.core.models.base import (
    Calibration,
    CalibrationProblem,
    Columns,
    NoOptions,
    to_fixed_estimates,
)
from volvane.core.models.garch.dynamics import MU, Dynamics
from volvane.core.models.garch.recursion import Sample, VariancePath, compute_variance_path
from volvane.core.models.garch.specification import (
    MeanRecursion,
    build_parameter_rows,
    get_error_distributions,
    to_variances,
)
from volvane.core.models.predictions import PredictionOptions, Predictions
from volvane.core.models.volatility_bands import build_positive_estimate, build_volatility_columns
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries
from volvane.core.simulation.log_return_generator import annualize_drift

_MIN_INTEGRATED_PERSISTENCE = 1 - 1e-9
_LONG_RUN_NAMES = ("long_run_variance", "long_run_volatility", "variance_half_life_years")
_INTEGRATED_VARIANCE_MESSAGE = (
    "The persistence is 1 or more, so shocks to the variance never fade, and it has no long-run "
    "level. A break in the volatility often causes this."
)


class DeltaMethod(NamedTuple):
    """Propagates parameter uncertainty to derived quantities, by forward differences.

    Attributes:
        dynamics: The form of `rows`.
        rows: (1 + coordinate_count, column_count) The parameter row of the estimate, then the row
            after one finite-difference step along each search coordinate. Fixed parameters have no
            coordinates, and so no standard errors.
        path: The recursion under each of `rows`.
        covariance: (coordinate_count, coordinate_count) The covariance of the coordinates, in
            units of their steps.
    """

    dynamics: Dynamics
    rows: FloatArray
    path: VariancePath
    covariance: FloatArray

    def compute_standard_errors(self, values: FloatArray) -> FloatArray:
        """Return the standard errors of quantities whose `values` have a last axis of `rows`."""
        gradients = values[..., 1 : len(self.rows)] - values[..., :1]
        variance = np.einsum("...i,...i", gradients @ self.covariance, gradients)
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    def build_positive_estimate(self, values: FloatArray) -> Estimate:
        """Estimate a positive quantity from its `values` at `rows`, with a log-scale interval."""
        return build_positive_estimate(
            float(values[0]), float(self.compute_standard_errors(values))
        )


def build_sample(
    log_returns: FloatArray, context: ExecutionContext, in_sample_count: int | None = None
) -> Sample:
    """Return `log_returns` with the moments of the first `in_sample_count`, by default all."""
    in_sample_returns = log_returns[:in_sample_count]
    mean = float(in_sample_returns.sum()) / len(in_sample_returns)
    return Sample(
        returns=np.array(log_returns, float),
        mean=mean,
        variance=float(np.square(in_sample_returns - mean).sum()) / len(in_sample_returns),
        stop_flag=context.stop_flag,
    )


def _run_fixed_recursion(sample: Sample, parameters: Mapping[str, float]) -> DeltaMethod:
    """Run the recursion on `sample` at `parameters`, which have no uncertainty.

    Raises:
        InputError: Over a tenth of the variances are a factor of 1e14 from the sample variance.
    """
    dynamics, rows = build_parameter_rows(parameters)
    path = compute_variance_path(sample, dynamics, rows)
    variances = path.variances[:, 0] / sample.variance
    if np.count_nonzero((variances < 1e-14) | (variances > 1e14)) > len(variances) / 10:
        raise InputError(
            "These parameters give variances that differ from the sample variance by a factor of "
            "1e14 or more. They must be for one bar, in the unit of the returns.",
            field="parameters",
        )
    return DeltaMethod(dynamics=dynamics, rows=rows, path=path, covariance=np.empty((0, 0)))


def calibrate_fixed(
    problem: CalibrationProblem[NoOptions], context: ExecutionContext
) -> Calibration:
    """Compute the likelihood and the variances at `problem.parameters`."""
    sample = build_sample(problem.series.log_returns, context)
    delta_method = _run_fixed_recursion(sample, problem.parameters)
    log_likelihood = float(delta_method.path.log_densities[:, 0].sum())
    parameters = to_fixed_estimates(problem.parameters)
    return build_calibration(problem, parameters, log_likelihood, delta_method)


def predict_returns(
    series: ReturnSeries,
    parameters: Mapping[str, float],
    options: PredictionOptions,
    context: ExecutionContext,
) -> Predictions:
    """Evaluate the one-step predictive distribution of each return of `series` at `parameters`."""
    sample = build_sample(series.log_returns, context, options.in_sample_count)
    dynamics, rows, path, _ = _run_fixed_recursion(sample, parameters)
    [distribution] = get_error_distributions(dynamics.errors, rows)
    mu = rows[0, MU]
    variances = path.variances[:-1, 0]
    volatilities = np.sqrt(variances)
    bars = slice(options.first_bar, None)
    residuals = np.full(len(volatilities), np.nan)
    errors = (series.log_returns[bars] - mu) / volatilities[bars]
    residuals[bars] = distribution.compute_normal_scores(errors)
    error_quantiles = distribution.compute_quantiles(ndtri(options.quantile_levels))
    carry = {f"carry_{lag}": values for lag, values in enumerate(path.carry_history, start=1)}
    return Predictions(
        log_densities=path.log_densities[:, 0],
        residuals=residuals,
        quantiles=mu + error_quantiles[:, None] * volatilities,
        means=np.full(len(volatilities), mu),
        volatilities=volatilities,
        initial_states={"v0": variances, **carry},
    )


def build_calibration(
    problem: CalibrationProblem[Any],
    parameters: dict[str, Estimate],
    log_likelihood: float,
    delta_method: DeltaMethod,
) -> Calibration:
    """Assemble the calibration of `problem`, with derived quantities from `delta_method`."""
    series = problem.series
    dynamics, rows, path, _ = delta_method
    periods_per_year = series.periods_per_year
    build_estimate = delta_method.build_positive_estimate

    recursion = MeanRecursion.from_rows(dynamics, rows)
    persistence = recursion.persistence
    derived: dict[str, Estimate | Unknown] = {"persistence": build_estimate(persistence)}
    warnings = []
    if persistence.max() < _MIN_INTEGRATED_PERSISTENCE:
        long_run_states = recursion.compute_long_run_states()
        long_run_variance = to_variances(dynamics.variant, rows, long_run_states)
        long_run_volatility = np.sqrt(long_run_variance * periods_per_year)
        half_life_bars = math.log(0.5) / np.log(np.maximum(persistence, 1e-300))
        values = (long_run_variance, long_run_volatility, half_life_bars / periods_per_year)
        derived |= dict(zip(_LONG_RUN_NAMES, map(build_estimate, values), strict=True))
    else:
        derived |= dict.fromkeys(_LONG_RUN_NAMES, Unknown(reason=_INTEGRATED_VARIANCE_MESSAGE))
        warnings.append(Notice(code="integrated_variance", message=_INTEGRATED_VARIANCE_MESSAGE))

    next_variance = path.variances[-1]
    derived["current_volatility"] = build_estimate(np.sqrt(next_variance * periods_per_year))
    derived["next_variance"] = build_estimate(next_variance)
    for lag, carry in enumerate(path.carry[:-1], start=1):
        derived[f"carry_{lag}"] = build_estimate(carry)

    states: Columns = {}
    if problem.needs_details:
        variances = path.variances[:-1]
        log_sds = delta_method.compute_standard_errors(variances) / (2 * variances[:, 0])
        states = build_volatility_columns(np.sqrt(variances[:, 0] * periods_per_year), log_sds)
    return Calibration(
        parameters=parameters,
        net_drift=annualize_drift(series, parameters["mu"]),
        derived=derived,
        log_likelihood=log_likelihood,
        observation_count=len(series.log_returns),
        diagnostics={},
        states=states,
        warnings=warnings,
    )
