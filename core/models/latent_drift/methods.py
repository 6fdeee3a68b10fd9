"""The calibration methods `mle`, `em` and `fixed`, and their results."""

import math
from dataclasses import replace
from typing import Any

from pydantic import Field, JsonValue

from volvane.core.base_model import Count, Number
from volvane.core.errors import InputError, Notice
from volvane.core.estimates import Estimate, Unknown, get_point_estimates
from volvane.core.models.base import Calibration, CalibrationProblem, Columns, to_fixed_estimates
from volvane.core.models.latent_drift.em import run_em
from volvane.core.models.latent_drift.intervals import compute_profile_intervals
from volvane.core.models.latent_drift.kalman import StandardizedSample, standardize_returns
from volvane.core.models.latent_drift.likelihood_ratio_test import (
    MIN_LIKELIHOOD_RATIO,
    SIGNIFICANCE_LEVEL,
    compute_p_value,
)
from volvane.core.models.latent_drift.optimization import (
    LOWER_BOUNDS,
    REVERSION_AXIS,
    UPPER_BOUNDS,
    DriftFit,
    maximize_likelihood,
)
from volvane.core.models.latent_drift.parameters import PARAMETER_NAMES, StartOptions
from volvane.core.models.latent_drift.states import estimate_drift_states, smooth_series
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.random import derive_key

_CONSTANT_DRIFT = Unknown(reason="The drift is constant, so it has no speed.")
_UNDETECTED_DRIFT = Unknown(reason="No moving drift detected.")
_REVERSION_BOUND_MESSAGE = (
    "reversion stopped at a bound of the search, 0.01 to 50. At the upper one, the drift is "
    "only a correlation of a few days, which stale prices can cause too."
)
_MAX_SIGNAL_RATIO = 1e6


class EmOptions(StartOptions):
    """Options of method `em`."""

    initial_reversion: Number = Field(default=1, ge=0.01, le=50)
    initial_signal_ratio: Number = Field(default=1, ge=0.001, le=100)
    """sigma_mu / sigma at the start."""
    tolerance: Number = Field(default=1e-3, ge=0, le=1)
    """Stop once the reversion, the signal ratio and mu_bar all move by less."""
    iterations: Count = Field(default=5000, ge=1, le=1_000_000)
    """The most."""


def calibrate_mle(
    problem: CalibrationProblem[StartOptions], context: ExecutionContext
) -> Calibration:
    """Fit `problem` by maximising the likelihood of the Kalman filter's innovations."""
    sample = _build_sample(problem)
    return _build_fitted_calibration(problem, sample, maximize_likelihood(sample), context)


def calibrate_em(problem: CalibrationProblem[EmOptions], context: ExecutionContext) -> Calibration:
    """Fit `problem` by EM. The details include a table of the iterates."""
    options = problem.options
    sample = _build_sample(problem)
    fit, trace = run_em(
        sample,
        start=(float(options.initial_reversion), float(options.initial_signal_ratio)),
        tolerance=float(options.tolerance),
        max_iterations=options.iterations,
        stop_flag=context.stop_flag,
    )
    context.raise_if_stopped()

    calibration = _build_fitted_calibration(problem, sample, fit, context)
    iteration_count = len(trace) - 1
    has_converged = iteration_count < options.iterations
    calibration.diagnostics.update(iterations=iteration_count, converged=has_converged)
    if not has_converged:
        message = f"EM was still moving after {options.iterations} iterations. Try method mle."
        calibration.warnings.append(Notice(code="not_converged", message=message))
    if not problem.needs_details:
        return calibration

    gains, reversions, signal_ratios, intercepts = trace.T
    iteration_table = {
        "log_likelihood": gains + _compute_constant_drift_log_likelihood(sample),
        "reversion": reversions,
        "mu_bar": (sample.mean + intercepts * sample.sd) / sample.dt + fit.sigma**2 / 2,
        "sigma_mu": signal_ratios * fit.sigma,
    }
    return replace(calibration, tables={"iterations": iteration_table})


def validate_fixed_inputs(problem: CalibrationProblem[StartOptions]) -> None:
    """Raise `InputError` if `problem` has percent returns, or would overflow the filter."""
    problem.series.validate_fractional_returns()
    if problem.parameters["sigma_mu"] > _MAX_SIGNAL_RATIO * problem.parameters["sigma"]:
        raise InputError("sigma_mu is over a million times sigma.", field="parameters.sigma_mu")


def calibrate_fixed(
    problem: CalibrationProblem[StartOptions], _context: ExecutionContext
) -> Calibration:
    """Compute the likelihood, and the filtered and smoothed drift, at `problem.parameters`."""
    values = problem.parameters
    estimates = to_fixed_estimates(values)
    half_life = _to_half_life(estimates["reversion"]) if values["sigma_mu"] else _CONSTANT_DRIFT
    smoothed = smooth_series(problem.series, values, is_stationary=problem.options.is_stationary)
    return _build_calibration(
        problem,
        parameters={name: estimates.get(name, _CONSTANT_DRIFT) for name in PARAMETER_NAMES},
        derived={
            "signal_ratio": Estimate(estimate=values["sigma_mu"] / values["sigma"]),
            "half_life_years": half_life,
        },
        log_likelihood=smoothed.log_likelihood,
        diagnostics={},
    )


def _build_sample(problem: CalibrationProblem[Any]) -> StandardizedSample:
    """Standardise the returns of `problem`."""
    series = problem.series
    return standardize_returns(series.log_returns, series.dt, problem.options.is_stationary)


def _compute_constant_drift_log_likelihood(sample: StandardizedSample) -> float:
    """Return the maximum log-likelihood of the log returns of `sample` under a constant drift."""
    return -0.5 * len(sample.y) * (1 + math.log(2 * math.pi * sample.sd**2))


def _to_half_life(reversion: Estimate) -> Estimate:
    """Convert `reversion` and its interval to the half-life of the drift, in years."""
    half_life = math.log(2) / reversion.estimate
    if reversion.lower is None or reversion.upper is None:
        return Estimate(estimate=half_life)
    return Estimate.from_interval(
        half_life, lower=math.log(2) / reversion.upper, upper=math.log(2) / reversion.lower
    )


def _build_estimates(
    sample: StandardizedSample, fit: DriftFit, *, needs_intervals: bool
) -> dict[str, Estimate]:
    """Return the parameters of `fit` and "signal_ratio", with intervals if `needs_intervals`."""
    values = {name: getattr(fit, name) for name in PARAMETER_NAMES}
    values["signal_ratio"] = fit.sigma_mu / fit.sigma
    if not needs_intervals:
        return to_fixed_estimates(values)
    intervals = compute_profile_intervals(sample, fit).tolist()
    return {
        name: Estimate.from_interval(value, lower, upper)
        for (name, value), (lower, upper) in zip(values.items(), intervals, strict=True)
    }


def _find_parameters_at_bound(fit: DriftFit) -> list[str]:
    """Return the names of the parameters of `fit` that are at a bound of the search."""
    if fit.sigma_mu == 0:
        return ["sigma_mu"]
    lower_bound = LOWER_BOUNDS[REVERSION_AXIS] + 1e-6
    upper_bound = UPPER_BOUNDS[REVERSION_AXIS] - 1e-6
    return [] if lower_bound < math.log(fit.reversion) < upper_bound else ["reversion"]


def _build_fitted_calibration(
    problem: CalibrationProblem[Any],
    sample: StandardizedSample,
    fit: DriftFit,
    context: ExecutionContext,
) -> Calibration:
    """Assemble the calibration of `fit`, and test its drift against a constant drift."""
    estimates = _build_estimates(sample, fit, needs_intervals=problem.needs_intervals)
    parameters: dict[str, Estimate | Unknown] = {name: estimates[name] for name in PARAMETER_NAMES}
    if fit.sigma_mu == 0:
        parameters["reversion"] = _CONSTANT_DRIFT
    names_at_bound = _find_parameters_at_bound(fit)

    likelihood_ratio = 2 * fit.log_likelihood_gain
    is_drift_detected = likelihood_ratio > MIN_LIKELIHOOD_RATIO
    diagnostics: dict[str, JsonValue] = {
        "likelihood_ratio": likelihood_ratio,
        "likelihood_ratio_above_4": is_drift_detected,
        "at_bound": [*names_at_bound],
    }
    warnings = []
    if problem.needs_details:
        p_value = compute_p_value(sample, derive_key(problem.seed), context)
        is_drift_detected = is_drift_detected and p_value <= SIGNIFICANCE_LEVEL
        diagnostics |= {"p_value": p_value, "moving_drift": is_drift_detected}
        if not is_drift_detected:
            warnings.append(_build_undetected_drift_warning(likelihood_ratio, p_value))
        elif names_at_bound:
            warnings.append(Notice(code="bound_hit", message=_REVERSION_BOUND_MESSAGE))

    half_life = _to_half_life(estimates["reversion"]) if is_drift_detected else _UNDETECTED_DRIFT
    calibration = _build_calibration(
        problem,
        parameters=parameters,
        derived={"signal_ratio": estimates["signal_ratio"], "half_life_years": half_life},
        log_likelihood=_compute_constant_drift_log_likelihood(sample) + fit.log_likelihood_gain,
        diagnostics=diagnostics,
    )
    return replace(calibration, warnings=warnings)


def _build_undetected_drift_warning(likelihood_ratio: float, p_value: float) -> Notice:
    """Return the warning that `likelihood_ratio` and `p_value` do not reject a constant drift."""
    message = (
        "No moving drift detected: the likelihood ratio against a constant drift is "
        f"{likelihood_ratio:.2f}, with a p-value of {p_value:.3f}. It takes a ratio above 4 and a "
        f"p-value of {SIGNIFICANCE_LEVEL} or less. The estimates of reversion and sigma_mu may be "
        "noise."
    )
    return Notice(code="no_moving_drift", message=message)


def _build_calibration(
    problem: CalibrationProblem[Any],
    *,
    parameters: dict[str, Estimate | Unknown],
    derived: dict[str, Estimate | Unknown],
    log_likelihood: float,
    diagnostics: dict[str, JsonValue],
) -> Calibration:
    """Assemble a calibration, with the drift of each bar if `problem.needs_details`."""
    mu_bar = parameters["mu_bar"]
    assert isinstance(mu_bar, Estimate)
    derived = derived | {"current_volatility": parameters["sigma"]}
    states: Columns = {}
    if problem.needs_details:
        states, derived["current_drift"] = estimate_drift_states(
            problem.series,
            get_point_estimates(parameters),
            mu_bar_sd=mu_bar.sd or 0.0,
            is_stationary=problem.options.is_stationary,
        )
    return Calibration(
        parameters=parameters,
        net_drift=mu_bar,
        derived=derived,
        log_likelihood=log_likelihood,
        observation_count=len(problem.series.log_returns),
        diagnostics=diagnostics,
        states=states,
    )
