"""Calibrations of the ensemble: estimates with their uncertainty, and the filtered volatility.

A member's posterior is approximated by a normal distribution of its coordinates, whose precision is
the prior's plus the outer product of the bars' scores. The members are fitted to the same returns,
so their errors are taken as perfectly correlated, which errs towards wide intervals.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from volvane.core.errors import InputError, Notice
from volvane.core.estimates import Z_95, Estimate, Unknown
from volvane.core.models.base import (
    Calibration,
    CalibrationProblem,
    Columns,
    NoOptions,
    to_fixed_estimates,
)
from volvane.core.models.ensemble.dynamics import COLUMN_COUNT, MAX_COMPONENT
from volvane.core.models.ensemble.estimation import MemberFit, fit_members, get_modal_parameters
from volvane.core.models.ensemble.mixture import FilteredMixture
from volvane.core.models.ensemble.parameters import Members
from volvane.core.models.ensemble.priors import to_parameter_rows
from volvane.core.models.volatility_bands import build_positive_estimate, build_volatility_columns
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.quasi_newton import DIFFERENCE_STEP, compute_prior_precisions
from volvane.core.simulation.log_return_generator import annualize_drift


def validate_fixed_inputs(members: Members, problem: CalibrationProblem[NoOptions]) -> None:
    """Raise `InputError` if the returns are implausible, or not on the parameters' scale."""
    problem.series.validate_return_magnitudes()
    log_sd = math.log(problem.series.log_returns.std())
    for member in members:
        name = f"{member.prefix}omega"
        if abs(problem.parameters[name] - log_sd) > 2 * MAX_COMPONENT:
            raise InputError(
                f"{name} is {problem.parameters[name]:g}, but the log of the returns' standard "
                f"deviation is {log_sd:.3g}. It must be for one bar, in the unit of the returns.",
                field="parameters",
            )


def calibrate_fixed(
    members: Members, problem: CalibrationProblem[NoOptions], _context: ExecutionContext
) -> Calibration:
    """Compute the likelihood and the volatilities at `problem.parameters`."""
    mixture = FilteredMixture.from_parameters(members, problem.series, problem.parameters)
    estimates = to_fixed_estimates(problem.parameters)
    return _build_calibration(problem, mixture, estimates, np.zeros_like(mixture.volatilities))


def calibrate_posterior_mode(
    members: Members, problem: CalibrationProblem[NoOptions], context: ExecutionContext
) -> Calibration:
    """Fit `members` to `problem`, and warn if a search did not converge."""
    fits = fit_members(members, problem.series, context)
    if problem.needs_intervals:
        calibration = _approximate_posterior(members, problem, fits)
    else:
        modal_problem = replace(problem, parameters=get_modal_parameters(fits))
        calibration = calibrate_fixed(members, modal_problem, context)
    has_converged = all(fit.optimum.has_converged for fit in fits)
    calibration.diagnostics["converged"] = has_converged
    if not has_converged:
        message = "The search stopped short of a clear maximum. Check the prices for errors."
        calibration.warnings.append(Notice(code="not_converged", message=message))
    return calibration


def _approximate_posterior(
    members: Members, problem: CalibrationProblem[NoOptions], fits: Sequence[MemberFit]
) -> Calibration:
    """Return the calibration at `fits`, with the intervals of the normal approximation."""
    rows = []
    for fit in fits:
        dimension = len(fit.optimum.point)
        stencil = fit.optimum.point + DIFFERENCE_STEP * np.eye(dimension + 1, dimension, -1)
        rows.append(to_parameter_rows(fit.coordinates, stencil))
    mixture = FilteredMixture.from_rows(members, problem.series, rows, fits[0].h0.estimate)

    covariances = []
    estimates: dict[str, Estimate] = {}
    log_volatility_sds = np.zeros_like(mixture.volatilities)
    for fit, output, weights in zip(fits, mixture.outputs, mixture.weights, strict=True):
        dimension = len(fit.optimum.point)
        scores = _differentiate(output.log_densities, dimension)
        prior_precisions = compute_prior_precisions(fit.space, fit.optimum.point)
        covariance = np.linalg.inv(scores.T @ scores + np.diag(prior_precisions))
        covariances.append(covariance)
        estimates |= _build_estimates(fit, np.sqrt(np.diag(covariance)))
        gradients = _differentiate(output.log_volatilities, dimension)
        variances = np.einsum("ij,ij->i", gradients @ covariance, gradients)
        log_volatility_sds += weights * np.sqrt(np.maximum(variances, 0))
    estimates["h0"] = fits[0].h0
    calibration = _build_calibration(problem, mixture, estimates, log_volatility_sds)
    # mu's prior and its weight on calm bars make it more precise than the mean return can be.
    drift_sd = problem.series.estimate_realized_drift().sd or 0.0
    return replace(
        calibration,
        net_drift=Estimate.from_normal(calibration.net_drift.estimate, drift_sd),
        sample_parameters=partial(_sample_parameters, fits, covariances),
    )


def _differentiate(values: FloatArray, dimension: int) -> FloatArray:
    """Return the gradient of each row of `values`, whose columns follow the stencil."""
    return (values[:, 1 : dimension + 1] - values[:, :1]) / DIFFERENCE_STEP


def _build_estimates(fit: MemberFit, sds: FloatArray) -> dict[str, Estimate]:
    """Map the mode and the 95% interval of each coordinate of `fit` to its parameter."""
    z_scores = np.array([0, -Z_95, Z_95, DIFFERENCE_STEP])
    parameters = fit.to_parameters(fit.optimum.point + z_scores[:, None] * sds)
    return {
        name: Estimate(
            estimate=mode,
            sd=(nearby - mode) / DIFFERENCE_STEP or (upper - lower) / Z_95,
            lower=lower,
            upper=upper,
        )
        for name, (mode, lower, upper, nearby) in parameters.items()
    }


def _sample_parameters(
    fits: Sequence[MemberFit],
    covariances: Sequence[FloatArray],
    draw_count: int,
    rng: np.random.Generator,
) -> list[dict[str, float]]:
    """Draw parameter sets, using the same normal draw for the same column of each member."""
    normals = rng.standard_normal((draw_count, COLUMN_COUNT))
    draws = {"h0": np.full(draw_count, fits[0].h0.estimate)}
    for fit, covariance in zip(fits, covariances, strict=True):
        deviations = normals[:, fit.coordinates.columns] @ np.linalg.cholesky(covariance).T
        draws |= fit.to_parameters(fit.optimum.point + deviations)
    return [
        {name: float(values[index]) for name, values in draws.items()}
        for index in range(draw_count)
    ]


def _build_calibration(
    problem: CalibrationProblem[NoOptions],
    mixture: FilteredMixture,
    parameters: dict[str, Estimate],
    log_volatility_sds: FloatArray,
) -> Calibration:
    """Assemble a calibration. `log_volatility_sds` has the shape of `mixture.volatilities`."""
    series = problem.series
    annual_volatilities = mixture.volatilities * math.sqrt(series.periods_per_year)
    current_volatility = float(annual_volatilities[-1])
    derived: dict[str, Estimate | Unknown] = {
        "current_volatility": build_positive_estimate(
            current_volatility, current_volatility * float(log_volatility_sds[-1])
        ),
        **to_fixed_estimates({name: float(state[-1]) for name, state in mixture.states.items()}),
    }
    weights = {}
    if len(mixture.members) > 1:
        weights = {
            member.name: row for member, row in zip(mixture.members, mixture.weights, strict=True)
        }
    states: Columns = {}
    if problem.needs_details:
        states = build_volatility_columns(annual_volatilities[:-1], log_volatility_sds[:-1])
        states |= {f"{name}_weight": row[:-1] for name, row in weights.items()}
    return Calibration(
        parameters=parameters,
        net_drift=annualize_drift(series, parameters.get("mu", Estimate(estimate=0.0))),
        derived=derived,
        log_likelihood=float(mixture.log_densities.sum()),
        observation_count=len(series.log_returns),
        diagnostics={f"{name}_weight": float(row[-1]) for name, row in weights.items()},
        states=states,
    )
