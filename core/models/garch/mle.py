"""Method `mle`: multi-start maximum likelihood, with Hessian and robust standard errors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from volvane.core.errors import InputError, Notice
from volvane.core.estimates import Z_95, Estimate
from volvane.core.models.base import (
    Calibration,
    CalibrationProblem,
    ParameterSampler,
    build_bound_warning,
)
from volvane.core.models.garch.dynamics import (
    APARCH,
    EGARCH,
    GARCH,
    GED,
    NORMAL,
    SKEW_T,
    STUDENT_T,
    TARCH,
)
from volvane.core.models.garch.optimization import (
    SUM_AXIS,
    Objective,
    build_candidate_sets,
    build_search_space,
    evaluate_objective,
    get_mu_axis,
    run_multistart_search,
    to_parameter_rows,
)
from volvane.core.models.garch.options import GarchOptions
from volvane.core.models.garch.recursion import Sample, compute_variance_path
from volvane.core.models.garch.results import DeltaMethod, build_calibration, build_sample
from volvane.core.models.garch.specification import Specification, rescale_rows
from volvane.core.models.windows import fit_window_chains
from volvane.core.numerics import newton
from volvane.core.numerics.arrays import BoolArray, FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.quadratic import build_stencil, estimate_derivatives

_MIN_RETURNS_PER_PARAMETER = 5
_TOLERANCE = 1e-6  # of the log-likelihood
_WINDOW_TOLERANCE = 1e-5
_KINK_STEP_FACTOR = 300  # widens the step in mu to about a standard error, across many kinks
# The time of a bar, in units of that of one lag. GARCH's includes its costlier search.
_VARIANT_COSTS = {GARCH: 2, TARCH: 1, APARCH: 10, EGARCH: 6}
_ERROR_COSTS = {NORMAL: 0, STUDENT_T: 2, SKEW_T: 3, GED: 6}
# By parameter family. The domain of the others is [0, inf).
_UNBOUNDED = (-math.inf, math.inf)
_DOMAINS = {"mu": _UNBOUNDED, "nu": (2, math.inf), "lambda": (-1, 1), "beta": (0, 1)}
_VARIANT_DOMAINS: dict[int, dict[str, tuple[float, float]]] = {
    GARCH: {"gamma": (-2, 2)},
    EGARCH: dict.fromkeys(("log", "alpha", "gamma"), _UNBOUNDED),
}


class MaximumLikelihoodFit(NamedTuple):
    """The maximum-likelihood estimate, in the units of the returns.

    Attributes:
        parameters: The estimates by name, with 95% intervals.
        log_likelihood: The log-likelihood at the estimate.
        standard_errors: By covariance type ("hessian", "robust"), then by parameter name. None for
            a parameter that is fixed or at a bound.
        start_log_likelihoods: The local maximum reached from each start.
        is_at_bound: (coordinate_count,) Whether each search coordinate is at a bound.
        has_converged: Whether the search from the best start converged.
        delta_method: Propagates the covariance selected by the option `standard_errors`.
        sample_parameters: Draws from the normal distribution with that covariance.
    """

    parameters: dict[str, Estimate]
    log_likelihood: float
    standard_errors: dict[str, dict[str, float | None]]
    start_log_likelihoods: list[float]
    is_at_bound: BoolArray
    has_converged: bool
    delta_method: DeltaMethod
    sample_parameters: ParameterSampler


def validate_inputs(problem: CalibrationProblem[GarchOptions]) -> None:
    """Raise `InputError` if `problem.series` has implausible returns, or too few for the orders."""
    problem.series.validate_return_magnitudes()
    return_count = len(problem.series.log_returns)
    parameter_count = len(problem.options.specification.parameter_names)
    min_return_count = _MIN_RETURNS_PER_PARAMETER * parameter_count
    if return_count < min_return_count:
        raise InputError(
            f"{parameter_count} parameters need at least {min_return_count} returns, and the "
            f"series has {return_count}.",
            field="options",
        )


def estimate_cpu_seconds(problem: CalibrationProblem[GarchOptions]) -> float:
    """Return a rough estimate of the CPU time that `calibrate_mle` takes on `problem`."""
    specification = problem.options.specification
    parameter_count = len(specification.parameter_names)
    step_cost = specification.dynamics.lag_count + _VARIANT_COSTS[specification.variant]
    step_cost += _ERROR_COSTS[specification.errors]
    evaluation_count = problem.options.starts * (4 + parameter_count) + parameter_count
    step_count = evaluation_count * (1 + parameter_count // 8) * len(problem.series.log_returns)
    return 7e-4 + step_count * step_cost * 4e-9


def _build_objective(sample: Sample, specification: Specification) -> Objective:
    """Return the objective for the returns of `sample`, divided by their standard deviation."""
    return_sd = math.sqrt(sample.variance)
    standardized_sample = sample._replace(
        returns=sample.returns / return_sd, mean=sample.mean / return_sd, variance=1.0
    )
    return Objective(sample=standardized_sample, specification=specification)


def _to_rows(
    specification: Specification, points: FloatArray, return_sd: float | FloatArray
) -> FloatArray:
    """Convert search coordinates to parameter rows in the unit of the returns."""
    return rescale_rows(specification.variant, to_parameter_rows(specification, points), return_sd)


def _to_parameter_sets(specification: Specification, rows: FloatArray) -> list[dict[str, float]]:
    parameters = specification.to_parameters(rows)
    table = np.column_stack(list(parameters.values())).tolist()
    return [dict(zip(parameters, values, strict=True)) for values in table]


def maximize_likelihood(
    problem: CalibrationProblem[GarchOptions], context: ExecutionContext
) -> MaximumLikelihoodFit:
    """Estimate the parameters of `problem` and their standard errors."""
    options = problem.options
    specification = options.specification
    sample = build_sample(problem.series.log_returns, context)
    return_sd = math.sqrt(sample.variance)
    objective = _build_objective(sample, specification)
    space = build_search_space(specification)
    candidate_sets = build_candidate_sets(objective, options.starts)
    optimum, local_maxima = run_multistart_search(
        objective, candidate_sets, space, _TOLERANCE, uses_newton=not specification.has_kinks
    )
    context.raise_if_stopped()

    is_at_bound = newton.is_at_bound(optimum.point, (space.lower_bounds, space.upper_bounds))
    delta_methods, steps = _build_delta_methods(sample, objective, optimum, is_at_bound, context)
    delta_method = delta_methods[options.standard_errors]
    values = specification.to_parameters(delta_method.rows)
    value_table = np.array(list(values.values()))
    standard_errors = {
        covariance_type: {
            name: sd or None
            for name, sd in zip(
                values, method.compute_standard_errors(value_table).tolist(), strict=True
            )
        }
        for covariance_type, method in delta_methods.items()
    }
    domains = _DOMAINS | _VARIANT_DOMAINS.get(specification.variant, {"gamma": (-1, 1)})
    parameters = {
        name: _build_estimate(
            float(values[name][0]), sd, domains.get(name.partition("_")[0], (0, math.inf))
        )
        for name, sd in standard_errors[options.standard_errors].items()
    }
    if specification.variant == APARCH:  # omega is in units of the volatility to the power delta
        parameters["omega"] = delta_method.build_positive_estimate(values["omega"])
    log_jacobian = len(sample.returns) * math.log(return_sd)
    covariance = delta_method.covariance * np.outer(steps, steps)
    return MaximumLikelihoodFit(
        parameters=parameters,
        log_likelihood=optimum.objective_value - log_jacobian,
        standard_errors=standard_errors,
        start_log_likelihoods=(local_maxima - log_jacobian).tolist(),
        is_at_bound=is_at_bound,
        has_converged=optimum.has_converged,
        delta_method=delta_method,
        sample_parameters=partial(
            _sample_parameters, specification, return_sd, (optimum.point, covariance)
        ),
    )


def calibrate_windows(
    problem: CalibrationProblem[GarchOptions],
    window_stops: Sequence[int],
    context: ExecutionContext,
) -> list[dict[str, float]]:
    """Return the maximum-likelihood estimate of each expanding window of `problem.series`."""
    specification = problem.options.specification
    space = build_search_space(specification)

    def fit_window(
        stop: int, previous: tuple[FloatArray, float] | None
    ) -> tuple[FloatArray, float]:
        sample = build_sample(problem.series.log_returns[:stop], context)
        objective = _build_objective(sample, specification)
        search = partial(
            run_multistart_search, space=space, tolerance=_WINDOW_TOLERANCE, uses_newton=False
        )
        optimum = search(objective, previous[0][None, None])[0] if previous else None
        if not (optimum and optimum.has_converged):
            optimum, _ = search(objective, build_candidate_sets(objective, problem.options.starts))
        return optimum.point, math.sqrt(sample.variance)

    points, return_sds = zip(*fit_window_chains(fit_window, window_stops, context), strict=True)
    rows = _to_rows(specification, np.array(points), np.array(return_sds))
    return _to_parameter_sets(specification, rows)


def calibrate_mle(
    problem: CalibrationProblem[GarchOptions], context: ExecutionContext
) -> Calibration:
    """Fit `problem` by maximum likelihood, and warn of active bounds and non-convergence."""
    fit = maximize_likelihood(problem, context)
    specification = problem.options.specification
    calibration = build_calibration(problem, fit.parameters, fit.log_likelihood, fit.delta_method)

    names_at_bound = [
        name
        for name, estimate in fit.parameters.items()
        if estimate.sd is None and name not in specification.fixed_names
    ]
    warnings = [build_bound_warning(name, fit.parameters[name].estimate) for name in names_at_bound]
    for name, gamma in fit.parameters.items():
        if specification.variant != GARCH or not name.startswith("gamma"):
            continue
        alpha_name = name.replace("gamma", "alpha")
        if gamma.sd and gamma.estimate == -fit.parameters[alpha_name].estimate:
            names_at_bound.append(name)
            warnings.append(build_bound_warning(f"{alpha_name} + {name}", 0))
    if specification.variant == GARCH and fit.is_at_bound[SUM_AXIS]:
        names_at_bound.append("persistence")
    if not fit.has_converged:
        message = "The search stopped short of a clear maximum. Try more starts, or lower orders."
        warnings.append(Notice(code="not_converged", message=message))

    calibration.diagnostics.update(
        converged=fit.has_converged,
        at_bound=[*names_at_bound],
        standard_errors={
            covariance_type: dict(sds) for covariance_type, sds in fit.standard_errors.items()
        },
        start_log_likelihoods=[*fit.start_log_likelihoods],
    )
    return replace(
        calibration,
        fixed_count=len(specification.fixed_names),
        warnings=calibration.warnings + warnings,
        sample_parameters=fit.sample_parameters,
    )


def _compute_negative_hessian(objective: Objective, optimum: newton.OptimizeResult) -> FloatArray:
    """Return minus the Hessian of `objective` at `optimum`, by central differences."""
    specification = objective.specification
    steps = newton.compute_stencil_steps(optimum.negative_hessian, newton.SMOOTH_STENCIL_WIDTH)
    if specification.has_kinks and specification.has_mean:
        steps[get_mu_axis(specification)] *= _KINK_STEP_FACTOR
    stencil_values = evaluate_objective(
        objective, build_stencil(optimum.point, steps, is_central=True)
    )
    return estimate_derivatives(stencil_values, optimum.objective_value, steps)[1]


def _build_delta_methods(
    sample: Sample,
    objective: Objective,
    optimum: newton.OptimizeResult,
    is_at_bound: BoolArray,
    context: ExecutionContext,
) -> tuple[dict[str, DeltaMethod], FloatArray]:
    """Estimate the covariance of the search coordinates at `optimum`, in two ways.

    Coordinates marked in `is_at_bound` are treated as known.

    Returns:
        delta_methods: Under "hessian", the inverse C of the negative Hessian. Under "robust", the
            sandwich C S'S C, where S holds the score of each bar.
        steps: The finite-difference step along each coordinate.
    """
    negative_hessian = _compute_negative_hessian(objective, optimum)
    context.raise_if_stopped()

    specification = objective.specification
    coordinate_count = len(optimum.point)
    steps = newton.compute_stencil_steps(negative_hessian, newton.SMOOTH_STENCIL_WIDTH) / 100
    displacements = np.eye(coordinate_count + 1, coordinate_count, -1) * steps
    rows = _to_rows(specification, optimum.point + displacements, math.sqrt(sample.variance))
    path = compute_variance_path(sample, specification.dynamics, rows)
    # The differences are not divided by `steps`, so the covariances are in units of steps.
    scores = path.log_densities[:, 1 : coordinate_count + 1] - path.log_densities[:, :1]
    covariance = newton.compute_covariance(negative_hessian, is_at_bound) / np.outer(steps, steps)
    hessian_method = DeltaMethod(specification.dynamics, rows, path, covariance)
    robust_method = hessian_method._replace(
        covariance=covariance @ (scores.T @ scores) @ covariance
    )
    return {"hessian": hessian_method, "robust": robust_method}, steps


def _sample_parameters(
    specification: Specification,
    return_sd: float,
    moments: tuple[FloatArray, FloatArray],
    draw_count: int,
    rng: np.random.Generator,
) -> list[dict[str, float]]:
    """Draw coordinates with the mean and covariance in `moments`, clipped to their bounds."""
    space = build_search_space(specification)
    points = rng.multivariate_normal(*moments, draw_count, check_valid="ignore", method="eigh")
    points = np.clip(points, space.lower_bounds, space.upper_bounds, order="C")
    return _to_parameter_sets(specification, _to_rows(specification, points, return_sd))


def _build_estimate(value: float, sd: float | None, domain: tuple[float, float]) -> Estimate:
    """Return `value` with a 95% Wald interval, clipped to `domain`."""
    if sd is None:
        return Estimate(estimate=value)
    lower_bound, upper_bound = domain
    return Estimate(
        estimate=value,
        sd=sd,
        lower=max(value - Z_95 * sd, lower_bound),
        upper=min(value + Z_95 * sd, upper_bound),
    )
