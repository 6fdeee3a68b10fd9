"""Method `mle`: maximum likelihood, with standard errors from the Hessian."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from volvane.core.errors import Notice
from volvane.core.estimates import Estimate, apply_delta_method
from volvane.core.models.base import Calibration, CalibrationProblem, build_bound_warning
from volvane.core.models.heston.likelihood import Likelihood
from volvane.core.models.heston.optimization import find_local_maxima, make_log_likelihood
from volvane.core.models.heston.parameter_space import (
    DIFFUSION_NAMES,
    ParameterSpace,
    build_default_priors,
    compute_search_bounds,
)
from volvane.core.models.heston.parameters import compute_derived_quantities
from volvane.core.models.heston.results import (
    DriftOptions,
    build_calibration,
    build_weak_jumps_warning,
    compute_implied_mu,
)
from volvane.core.numerics import newton
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext

# Coordinates of (jump_intensity, jump_mean, jump_sd). The likelihood of Bates is multimodal.
_INITIAL_JUMP_POINTS = np.array(
    [[-1.5, -1.5, 0.5], [0, -0.5, -0.5], [0, 0.5, -0.5], [2, -0.1, -1.5]]
)
_OPTIMIZER_TOLERANCE = 0.003
_MIN_JUMP_GAIN = 3.9  # half the 95% quantile of a chi-square with three degrees of freedom
_BOUND_ADVICE = "Method bayes gives intervals that allow for this."


def calibrate_model(
    names: tuple[str, ...], problem: CalibrationProblem[DriftOptions], context: ExecutionContext
) -> Calibration:
    """Maximise the likelihood of `problem.series` over the parameters in `names`."""
    series = problem.series
    likelihood = Likelihood(series, context)
    # The default priors only provide well-scaled coordinates. They are not part of the objective.
    space = ParameterSpace(build_default_priors(series, names))
    heston_space = ParameterSpace(build_default_priors(series, DIFFUSION_NAMES))
    parameter_bounds = compute_search_bounds(series)
    # The maxima of one objective, by its dimension and its lattice level.
    optima: dict[tuple[int, int], list[newton.OptimizeResult]] = defaultdict(list)

    def find_maximum(subspace: ParameterSpace, initial_point: FloatArray) -> newton.OptimizeResult:
        known_optima = optima[len(initial_point), likelihood.working_level]
        local_optimum = newton.maximize(
            make_log_likelihood(subspace, likelihood),
            initial_point,
            tolerance=_OPTIMIZER_TOLERANCE,
            bounds=subspace.to_coordinate_bounds(parameter_bounds),
            known_optima=known_optima,
        )
        if local_optimum.has_converged:
            known_optima.append(local_optimum)
        context.advance_progress_by(0.25)
        return local_optimum

    def compute_quantities(points: FloatArray) -> dict[str, FloatArray]:
        values = space.to_parameters(points)
        jump_drift = values["net_drift"] - values["mu"]
        return values | compute_derived_quantities(values) | {"jump_drift": jump_drift}

    maxima = find_local_maxima(
        series, space, heston_space, likelihood, find_maximum, _INITIAL_JUMP_POINTS
    )
    optimum = maxima.optima[0]
    bounds = space.to_coordinate_bounds(parameter_bounds)
    is_at_bound = newton.is_at_bound(optimum.point, bounds)
    log_likelihood = make_log_likelihood(space, likelihood)
    negative_hessian = newton.compute_negative_hessian(log_likelihood, optimum)
    covariance = newton.compute_covariance(negative_hessian, is_fixed=is_at_bound)
    estimates = apply_delta_method(compute_quantities, optimum.point, covariance, bounds)

    jump_drift_sd = estimates.pop("jump_drift").sd
    drift_estimates = None
    if problem.options.drift == "realised":
        realized_drift = series.estimate_realized_drift()
        mu = compute_implied_mu(estimates, realized_drift)
        mu_sd = math.hypot(realized_drift.sd or 0, jump_drift_sd or 0)
        drift_estimates = {"net_drift": realized_drift, "mu": Estimate.from_normal(mu, mu_sd)}
    result = build_calibration(series, likelihood, estimates, drift_estimates=drift_estimates)

    names_at_bound = [names[index] for index in np.flatnonzero(is_at_bound)]
    result.diagnostics.update(
        converged=optimum.has_converged,
        at_bound=[*names_at_bound],
        evaluations=likelihood.evaluation_count,
    )
    warnings = [
        build_bound_warning(name, estimates[name].estimate, _BOUND_ADVICE)
        for name in names_at_bound
    ]
    if not optimum.has_converged:
        message = "The search stopped short of a clear maximum. Method bayes copes better."
        warnings.append(Notice(code="not_converged", message=message))
    if space.has_jumps:
        jump_gain = max(optimum.objective_value - maxima.heston_optimum.objective_value, 0)
        result.diagnostics["jump_gain"] = jump_gain
        if jump_gain < _MIN_JUMP_GAIN:
            evidence = f"they add only {jump_gain:.1f} to the log-likelihood"
            warnings.append(build_weak_jumps_warning(evidence))
    return replace(result, warnings=result.warnings + warnings)
