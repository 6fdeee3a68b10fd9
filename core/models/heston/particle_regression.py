"""Method `particle_regression`: the source paper's estimator, kept for replication.

Each sweep filters the variance with particles, then draws the parameters from Bayesian
regressions on the particles' mean path. That mean is far smoother than the variance itself, so
the priors dominate the estimates.
"""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from volvane.core.base_model import Count, Number, Record
from volvane.core.errors import InputError, Notice
from volvane.core.estimates import Estimate
from volvane.core.models.base import Calibration, CalibrationProblem
from volvane.core.models.heston.likelihood import Likelihood
from volvane.core.models.heston.parameters import compute_derived_quantities, compute_jump_drift
from volvane.core.models.heston.particle_filter import EulerModel, run_particle_filter
from volvane.core.models.heston.results import build_calibration, to_point_arrays
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.random import derive_key
from volvane.core.series import ReturnSeries

_Positive = Annotated[Number, Field(ge=1e-12, le=1e12)]
_Fraction = Annotated[Number, Field(ge=1e-12, lt=1)]
_INITIAL_RHO = -0.4
_BETA_CANDIDATE_COUNT = 100
_PRIOR_DOMINANCE_WARNING = Notice(
    code="mostly_priors",
    message="This method is for replication: its estimates mostly return its priors, and its "
    "intervals show only how the sweeps vary. Compare its log-likelihood with method bayes.",
)


class RegressionPriors(Record):
    """The paper's Table 1, for daily bars. Inverse gammas have a shape and a scale."""

    eta_mean: Number = Field(default=1.0004, ge=0.5, le=1.5)
    """eta = 1 + mu dt."""
    eta_sd: _Positive = 0.001
    beta_mean: tuple[_Fraction, _Fraction] = (2e-4, 0.996)
    """beta = (kappa theta dt, 1 - kappa dt)."""
    beta_precision: tuple[_Positive, _Positive] = (10.0, 5.0)
    sigma2_shape: Number = Field(default=250.0, gt=1, le=1e12)
    sigma2_scale: _Positive = 0.015
    psi_mean: Number = Field(default=-0.67, ge=-100, le=100)
    """psi = sigma rho."""
    psi_sd: _Positive = 0.1
    omega_shape: _Positive = 1.33
    """omega = sigma² (1 - rho²)."""
    omega_scale: _Positive = 0.1
    jump_probability: _Fraction = 0.15
    """A bar, not a year. The jumps' prior is never updated, and Heston ignores it."""
    jump_mean: Number = Field(default=-0.05, ge=-2, le=2)
    jump_sd: Number = Field(default=0.01, ge=0, le=2)


class RegressionOptions(Record):
    """Options of method `particle_regression`."""

    particles: Count = Field(default=500, ge=2, le=100_000)
    iterations: Count = Field(default=50, ge=2, le=10_000)
    """Sweeps. The estimates are medians over all of them."""
    priors: RegressionPriors = RegressionPriors()


def validate_inputs(problem: CalibrationProblem[RegressionOptions]) -> None:
    """Raise `InputError` for returns in percent, or default priors on bars that are not daily."""
    problem.series.validate_fractional_returns()
    periods_per_year = problem.series.periods_per_year
    if problem.options.priors == RegressionPriors() and not 100 < periods_per_year < 400:
        raise InputError(
            f"The default priors are for daily bars, but periods_per_year is {periods_per_year:g}. "
            "Set options.priors.",
            field="options.priors",
        )


def estimate_cpu_seconds(problem: CalibrationProblem[RegressionOptions]) -> float:
    """Estimate the CPU time of `problem` from its numbers of bars, sweeps and particles."""
    options = problem.options
    sweep_seconds_per_bar = options.iterations * (options.particles + 50) * 2e-8
    # The estimates fit poorly, so the final likelihood needs the finest lattice.
    return 1.0 + len(problem.series.log_returns) * (sweep_seconds_per_bar + 1e-3)


def calibrate_model(
    problem: CalibrationProblem[RegressionOptions], context: ExecutionContext, *, has_jumps: bool
) -> Calibration:
    """Run the sweeps on `problem.series`, and evaluate the lattice likelihood at their medians."""
    series = problem.series
    options = problem.options
    rng = np.random.default_rng(problem.seed)
    key = derive_key(problem.seed)
    model = _build_initial_model(options.priors, series.dt, has_jumps=has_jumps)
    returns = np.expm1(series.log_returns)
    jump_adjusted_returns = returns
    sweep_draws = []
    mean_volatility = np.zeros(len(returns))
    mean_jump_probability = np.zeros(len(returns))
    for sweep_index in range(options.iterations):
        variances, jump_probabilities, jump_sizes = run_particle_filter(
            model,
            returns=returns,
            jump_adjusted_returns=jump_adjusted_returns,
            particle_count=options.particles,
            key=key,
            sweep_index=sweep_index,
            stop_flag=context.stop_flag,
        )
        context.raise_if_stopped()
        jump_adjusted_returns = (1 + returns) * (1 + jump_probabilities * np.expm1(-jump_sizes)) - 1
        model = _draw_diffusion_parameters(
            model, variances, jump_adjusted_returns, options.priors, rng
        )
        draw = dict(zip(EulerModel._fields[:5], model, strict=False))
        if has_jumps:
            draw |= _estimate_jump_parameters(jump_probabilities, jump_sizes, series.dt)
        sweep_draws.append(draw)
        mean_volatility += np.sqrt(variances) / options.iterations
        mean_jump_probability += jump_probabilities / options.iterations
        context.advance_progress_to(0.9 * (sweep_index + 1) / options.iterations)

    chains = {name: np.array([draw[name] for draw in sweep_draws]) for name in sweep_draws[0]}
    result = build_calibration(series, Likelihood(series, context), _summarize_chains(chains))
    particle_states = {"particle_volatility": mean_volatility}
    if has_jumps:
        particle_states["particle_jump_probability"] = mean_jump_probability
    return replace(
        result,
        states=result.states | particle_states,
        tables={"chains": chains},
        warnings=[*result.warnings, _PRIOR_DOMINANCE_WARNING],
    )


def warm_up_filter(series: ReturnSeries, context: ExecutionContext) -> None:
    """Compile the particle filter by running it on `series`."""
    run_particle_filter(
        _build_initial_model(RegressionPriors(), series.dt, has_jumps=False),
        returns=series.log_returns,
        jump_adjusted_returns=series.log_returns,
        particle_count=2,
        key=derive_key(0),
        sweep_index=0,
        stop_flag=context.stop_flag,
    )


def _build_initial_model(priors: RegressionPriors, dt: float, *, has_jumps: bool) -> EulerModel:
    """Return the parameters of the first sweep: the means of `priors`, and `_INITIAL_RHO`."""
    kappa, theta = _to_kappa_and_theta(np.array(priors.beta_mean), dt)
    return EulerModel(
        mu=(priors.eta_mean - 1) / dt,
        kappa=kappa,
        theta=theta,
        sigma=math.sqrt(priors.sigma2_scale / (priors.sigma2_shape - 1)),
        rho=_INITIAL_RHO,
        dt=dt,
        jump_probability=priors.jump_probability if has_jumps else 0.0,
        jump_mean=float(priors.jump_mean),
        jump_sd=float(priors.jump_sd),
    )


def _summarize_chains(chains: dict[str, FloatArray]) -> dict[str, Estimate]:
    """Return the median and the interval of each of `chains`, and of the derived quantities.

    Medians are not additive, so the point value of `net_drift` is computed from the others.
    """
    values = chains | compute_derived_quantities(chains)
    values["net_drift"] = chains["mu"] + compute_jump_drift(chains)
    estimates = {
        name: Estimate.from_draws(chain, np.ones(len(chain))) for name, chain in values.items()
    }
    net_drift = estimates["mu"].estimate + float(compute_jump_drift(to_point_arrays(estimates))[0])
    estimates["net_drift"] = estimates["net_drift"].model_copy(update={"estimate": net_drift})
    return estimates


def _to_kappa_and_theta(beta: FloatArray, dt: float) -> tuple[float, float]:
    """Solve `beta` = (kappa theta dt, 1 - kappa dt) for kappa and theta."""
    return float((1 - beta[1]) / dt), float(beta[0] / (1 - beta[1]))


def _estimate_jump_parameters(
    jump_probabilities: FloatArray, jump_sizes: FloatArray, dt: float
) -> dict[str, float]:
    """Return the annual jump intensity, and the probability-weighted moments of `jump_sizes`."""
    weights = jump_probabilities + 1e-300
    bar_count = len(jump_probabilities)
    mean = float(np.average(jump_sizes, weights=weights))
    mean_square = float(np.average((jump_sizes - mean) ** 2, weights=weights))
    return {
        "jump_intensity": jump_probabilities.mean() / dt,
        "jump_mean": mean,
        "jump_sd": math.sqrt(mean_square * bar_count / (bar_count - 1)),
    }


def _draw_diffusion_parameters(
    model: EulerModel,
    opening_variance: FloatArray,
    jump_adjusted_returns: FloatArray,
    priors: RegressionPriors,
    rng: np.random.Generator,
) -> EulerModel:
    """Draw mu, kappa, theta, sigma and rho from three conjugate regressions.

    Args:
        model: The parameters of the previous sweep.
        opening_variance: (bar_count,) The filtered annual variance at the start of each bar.
        jump_adjusted_returns: (bar_count,) The simple returns with the filtered jumps removed.
        priors: The priors of the regressions. The class defines beta, psi and omega.
        rng: The source of the draws.

    Returns:
        `model` with those five parameters replaced. It keeps kappa and theta if no candidate beta
        has beta[0] > 0 and 0 < beta[1] < 1.
    """
    dt = model.dt
    bar_count = len(jump_adjusted_returns)
    closing_variance = np.append(opening_variance[1:], opening_variance[-1])
    weights = 1 / np.sqrt(opening_variance * dt)

    # mu: the weighted mean return.
    drift_precision = weights @ weights + priors.eta_sd**-2
    drift_mean = (
        (priors.eta_mean - 1) * priors.eta_sd**-2 + weights**2 @ jump_adjusted_returns
    ) / drift_precision
    drift = rng.normal(drift_mean, drift_precision**-0.5)

    # kappa, theta and sigma: the regression of the closing variance on the opening variance.
    response = (closing_variance * weights)[1:]
    design = np.column_stack([weights, opening_variance * weights])[1:]
    prior_mean = np.array(priors.beta_mean)
    prior_precision = np.diag(priors.beta_precision)
    covariance = np.linalg.inv(design.T @ design + prior_precision)
    beta_mean = covariance @ (prior_precision @ prior_mean + design.T @ response)
    betas = rng.multivariate_normal(
        beta_mean, model.sigma**2 * covariance, _BETA_CANDIDATE_COUNT, check_valid="ignore"
    )
    valid_betas = betas[(betas[:, 0] > 0) & (betas[:, 1] > 0) & (betas[:, 1] < 1)]
    kappa = model.kappa
    theta = model.theta
    if len(valid_betas):
        kappa, theta = _to_kappa_and_theta(valid_betas[0], dt)
    residuals = response - design @ beta_mean
    shift = beta_mean - prior_mean
    sum_of_squares = residuals @ residuals + shift @ prior_precision @ shift
    sigma2_scale = priors.sigma2_scale + sum_of_squares / 2
    sigma = math.sqrt(sigma2_scale / rng.gamma(priors.sigma2_shape + bar_count / 2))

    # rho: the regression of the variance's shocks on the price's shocks.
    price_residuals = jump_adjusted_returns - drift
    variance_residuals = (
        closing_variance - opening_variance - kappa * (theta - opening_variance) * dt
    )
    shocks = np.array([price_residuals, variance_residuals]) * weights
    (price_squares, cross_products), (_, variance_squares) = shocks @ shocks.T
    omega_scale = priors.omega_scale + (variance_squares - cross_products**2 / price_squares) / 2
    omega = omega_scale / rng.gamma(priors.omega_shape + bar_count / 2)
    psi_precision = price_squares + priors.psi_sd**-2
    psi_mean = (cross_products + priors.psi_mean * priors.psi_sd**-2) / psi_precision
    psi = rng.normal(psi_mean, math.sqrt(omega / psi_precision))
    rho = psi / math.sqrt(psi**2 + omega)
    return model._replace(mu=float(drift) / dt, kappa=kappa, theta=theta, sigma=sigma, rho=rho)
