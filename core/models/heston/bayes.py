"""Method `bayes`: the posterior, by adaptive importance sampling of the lattice likelihood."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from volvane.core.base_model import Count
from volvane.core.errors import Notice
from volvane.core.estimates import Estimate
from volvane.core.models.base import (
    SAMPLE_TABLE,
    Calibration,
    CalibrationProblem,
    Columns,
    StoredSample,
)
from volvane.core.models.heston.likelihood import Likelihood
from volvane.core.models.heston.optimization import find_local_maxima, make_log_likelihood
from volvane.core.models.heston.parameter_space import DIFFUSION_NAMES, JUMP_NAMES, ParameterSpace
from volvane.core.models.heston.parameters import compute_derived_quantities, compute_jump_drift
from volvane.core.models.heston.posterior_sample import PosteriorSample
from volvane.core.models.heston.posterior_update import (
    compute_log_prior_ratios,
    count_dropped_bars,
    reweight_sample,
)
from volvane.core.models.heston.results import (
    DriftOptions,
    build_calibration,
    build_weak_jumps_warning,
    compute_implied_mu,
)
from volvane.core.numerics import newton
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.importance import sample_posterior
from volvane.core.numerics.mixture import StudentMixture
from volvane.core.numerics.priors import Prior
from volvane.core.numerics.proposal import CoordinateBlock

_MIN_ESS = 400
_MIN_UPDATED_ESS_FRACTION = 0.5  # of the target. Below it, an update gives way to a fresh fit.
# Coordinates of (jump_intensity, jump_mean, jump_sd): a few large jumps, and many small ones.
_INITIAL_JUMP_POINTS = np.array([[-0.7, -0.7, 0.0], [1.2, -0.2, -0.8]])
_MIN_JUMP_LOG_BAYES_FACTOR = 3.0  # a Bayes factor of about 20
_OPTIMIZER_TOLERANCE = 0.3  # the sampler needs only the neighbourhood of a mode


class BayesOptions(DriftOptions):
    """Options of method `bayes`."""

    draws: Count = Field(default=1000, ge=1, le=100_000)
    """Posterior draws to return. Sampling goes on until they are worth as many independent ones."""
    priors: dict[str, Prior] = Field(default_factory=dict)
    """Priors that replace the default ones, by parameter. The drift's is named `net_drift`."""

    @property
    def target_ess(self) -> int:
        """The effective sample size at which a fresh fit stops, and the stored sample's size."""
        return max(self.draws, _MIN_ESS)


def validate_inputs(names: tuple[str, ...], problem: CalibrationProblem[BayesOptions]) -> None:
    """Raise `InputError` for returns in percent, or priors that are invalid for `names`."""
    problem.series.validate_fractional_returns()
    ParameterSpace.from_user_priors(problem.series, names, problem.options.priors)


class _Posterior(NamedTuple):
    """A posterior, from a fresh fit or from an update.

    Attributes:
        values: An array for each parameter.
        weights: The normalised weight of each parameter set in `values`.
        sample: The part of it that is stored.
        diagnostics: The result's diagnostics of the sampling.
    """

    values: dict[str, FloatArray]
    weights: FloatArray
    sample: PosteriorSample
    diagnostics: dict[str, Any]


def estimate_evaluation_count(problem: CalibrationProblem[BayesOptions]) -> int:
    """Estimate the cost of `calibrate_model`, in likelihoods of the whole series."""
    draw_count = max(problem.options.draws, 500)
    series = problem.series.select_traded_bars()
    previous = problem.previous
    if previous and count_dropped_bars(previous.series.select_traded_bars(), series) is not None:
        return round(draw_count * min(2, 500 / len(series.log_returns)))
    return 4 * draw_count


def calibrate_model(
    names: tuple[str, ...], problem: CalibrationProblem[BayesOptions], context: ExecutionContext
) -> Calibration:
    """Find the posterior of the parameters in `names`, by updating `problem.previous` or afresh."""
    series = problem.series
    rng = np.random.default_rng(problem.seed)
    likelihood = Likelihood(series, context)
    space = ParameterSpace.from_user_priors(series, names, problem.options.priors)
    posterior = _update_posterior(problem, space, likelihood)
    if posterior is None:
        if problem.previous:  # the attempted update may have changed its level
            likelihood = Likelihood(series, context)
        posterior = _sample_posterior(problem, space, likelihood, rng, context)
    values = posterior.values | compute_derived_quantities(posterior.values)
    weights = posterior.weights
    estimates = {name: Estimate.from_draws(column, weights) for name, column in values.items()}
    estimates["mu"] = _recenter_mu(estimates["mu"], estimates, estimates["net_drift"])

    drift_estimates = None
    if realized_drift := _estimate_reported_drift(problem):
        mu = realized_drift
        if space.has_jumps:
            net_drifts = rng.normal(realized_drift.estimate, realized_drift.sd or 0, len(weights))
            mu_sample = net_drifts - compute_jump_drift(values)
            mu = _recenter_mu(Estimate.from_draws(mu_sample, weights), estimates, realized_drift)
        drift_estimates = {"net_drift": realized_drift, "mu": mu}

    diagnostics = posterior.diagnostics | {"lattice_level": likelihood.working_level}
    states, tables = _expand_sample(problem, posterior.sample, likelihood)
    result = build_calibration(
        series, likelihood, estimates, drift_estimates=drift_estimates, states=states
    )
    return replace(
        result,
        priors=space.priors,
        diagnostics=result.diagnostics | diagnostics,
        tables=tables | {SAMPLE_TABLE: posterior.sample.table},
        warnings=result.warnings + _collect_warnings(problem.options, diagnostics),
    )


def expand_sample(
    problem: CalibrationProblem[BayesOptions], stored: StoredSample, context: ExecutionContext
) -> tuple[Columns, dict[str, Columns]]:
    """Return the hidden states and the table `draws` of the posterior `stored`."""
    likelihood = Likelihood(problem.series, context)
    likelihood.working_level = stored.diagnostics["lattice_level"]
    return _expand_sample(problem, PosteriorSample(stored.table), likelihood)


def _expand_sample(
    problem: CalibrationProblem[BayesOptions], sample: PosteriorSample, likelihood: Likelihood
) -> tuple[Columns, dict[str, Columns]]:
    draws = sample.select_draws(problem.options.draws, _estimate_reported_drift(problem))
    return sample.average_states(likelihood), {"draws": draws}


def _estimate_reported_drift(problem: CalibrationProblem[BayesOptions]) -> Estimate | None:
    """Return the realised net drift, or None if the options ask for that of the joint fit."""
    is_realized = problem.options.drift == "realised"
    return problem.series.estimate_realized_drift() if is_realized else None


def _update_posterior(
    problem: CalibrationProblem[BayesOptions], space: ParameterSpace, likelihood: Likelihood
) -> _Posterior | None:
    """Reweight the sample of `problem.previous`. Return None if a fresh fit is needed."""
    if problem.previous is None:
        return None
    old_series = problem.previous.series.select_traded_bars()
    old_diagnostics = problem.previous.sample.diagnostics
    dropped_count = count_dropped_bars(old_series, problem.series)
    old_tick = old_diagnostics.get("return_tick", 0)
    if dropped_count is None or not math.isclose(likelihood.return_tick, old_tick, rel_tol=0.05):
        return None
    old_sample = PosteriorSample(problem.previous.sample.table)
    old_space = ParameterSpace.from_user_priors(
        old_series, tuple(space.priors), problem.options.priors
    )
    likelihood.working_level = old_diagnostics["lattice_level"]
    log_prior_ratios = compute_log_prior_ratios(old_sample, old_space.priors, space.priors)
    sample = reweight_sample(
        old_sample, old_series.log_returns, dropped_count, likelihood, log_prior_ratios
    )
    if sample is None:
        return None
    # The efficiency is relative to the equal weights of the last fresh fit.
    ess = min(old_diagnostics["fresh_ess"], len(sample.weights)) * sample.efficiency
    if ess < _MIN_UPDATED_ESS_FRACTION * problem.options.target_ess:
        return None
    inherited_names = old_diagnostics.keys() & {"fresh_ess", "jump_log_bayes_factor"}
    diagnostics = {name: old_diagnostics[name] for name in sorted(inherited_names)}
    diagnostics |= {"ess": ess, "updated": True}
    return _Posterior(sample.parameters, sample.weights, sample, diagnostics)


def _sample_posterior(
    problem: CalibrationProblem[BayesOptions],
    space: ParameterSpace,
    likelihood: Likelihood,
    rng: np.random.Generator,
    context: ExecutionContext,
) -> _Posterior:
    """Find the modes of the posterior, and sample around them."""
    series = problem.series
    options = problem.options
    heston_priors = {name: options.priors[name] for name in options.priors.keys() - JUMP_NAMES}
    heston_space = ParameterSpace.from_user_priors(series, DIFFUSION_NAMES, heston_priors)

    def find_mode(subspace: ParameterSpace, initial_point: FloatArray) -> newton.OptimizeResult:
        log_posterior = _make_log_posterior(subspace, likelihood)
        mode = newton.maximize(log_posterior, initial_point, tolerance=_OPTIMIZER_TOLERANCE)
        context.advance_progress_by(0.04)
        return mode

    jump_points = _INITIAL_JUMP_POINTS
    if likelihood.return_tick and space.has_jumps:
        jump_points = np.vstack([jump_points, _build_weekly_jump_points(space, series.log_returns)])
    maxima = find_local_maxima(series, space, heston_space, likelihood, find_mode, jump_points)
    sample = sample_posterior(
        _make_log_posterior(space, likelihood),
        modes=maxima.optima,
        blocks=_build_coordinate_blocks(space, series.volatility),
        target_ess=options.target_ess,
        rng=rng,
        on_progress=lambda fraction: context.advance_progress_to(0.15 + 0.8 * min(fraction, 1)),
    )
    diagnostics = {
        "ess": sample.ess,
        "fresh_ess": sample.ess,
        "updated": False,
        "log_evidence": sample.log_evidence,
        "evaluations": likelihood.evaluation_count,
    }
    if space.has_jumps:
        heston_log_evidence = newton.estimate_log_integral(
            _make_log_posterior(heston_space, likelihood), maxima.heston_optimum
        )
        diagnostics["jump_log_bayes_factor"] = sample.log_evidence - heston_log_evidence
    stored_values = space.to_parameters(sample.resample(options.target_ess, rng))
    return _Posterior(
        values=space.to_parameters(sample.points),
        weights=sample.weights,
        sample=PosteriorSample.from_parameters(stored_values, np.zeros(options.target_ess)),
        diagnostics=diagnostics,
    )


def _collect_warnings(options: BayesOptions, diagnostics: Mapping[str, Any]) -> list[Notice]:
    warnings = []
    if diagnostics["fresh_ess"] < options.target_ess:
        message = (
            f"The effective sample size reached only {diagnostics['ess']:.0f} of "
            f"{options.target_ess}: the posterior has an awkward shape, so its intervals are rough."
        )
        warnings.append(Notice(code="low_ess", message=message))
    log_bayes_factor = diagnostics.get("jump_log_bayes_factor", math.inf)
    if log_bayes_factor < _MIN_JUMP_LOG_BAYES_FACTOR:
        evidence = f"their log Bayes factor is only {log_bayes_factor:.1f}"
        warnings.append(build_weak_jumps_warning(evidence))
    return warnings


def _build_weekly_jump_points(space: ParameterSpace, log_returns: FloatArray) -> FloatArray:
    """Return the jump coordinates of one small jump a week, with a mean of each sign and of zero.

    A cash fund's weekend interest and price ticks look like such jumps, and each sign of the mean
    can have its own mode.
    """
    return_sd = float(log_returns.std())
    points = [
        space.to_point({"jump_intensity": 52, "jump_mean": mean, "jump_sd": return_sd / 2})
        for mean in (-return_sd, 0, return_sd)
    ]
    return np.clip(points, -4, 4)[:, len(DIFFUSION_NAMES) :]


def _make_log_posterior(space: ParameterSpace, likelihood: Likelihood) -> newton.LogDensity:
    """Return the unnormalised log posterior, ln(likelihood * prior), in `space`'s coordinates."""
    log_likelihood = make_log_likelihood(space, likelihood)
    return lambda points: log_likelihood(points) + space.compute_log_prior(points)


def _build_coordinate_blocks(space: ParameterSpace, volatility: float) -> list[CoordinateBlock]:
    """Group the coordinates of `space` in the order in which the proposal draws them.

    The jump parameters are first: conditional on them, the posterior of the rest is nearly normal.
    `volatility` is the annual volatility of the series.
    """
    diffusion_count = len(DIFFUSION_NAMES)
    diffusion_block = CoordinateBlock(range(diffusion_count))
    if not space.has_jumps:
        return [diffusion_block]
    # One component explores the whole prior. The other explores the ridge of many tiny jumps,
    # which is too narrow for draws from the prior to find.
    tiny_jumps = {"jump_intensity": 10, "jump_mean": 0, "jump_sd": 0.05 * volatility}
    ridge_point = np.clip(space.to_point(tiny_jumps)[diffusion_count:], -3, 3)
    exploration_mixture = StudentMixture(
        weights=np.full(2, 0.5),
        locations=np.array([np.zeros(3), ridge_point]),
        scales=np.array([np.eye(3), np.diag([0.9, 0.12, 0.6]) ** 2]),
        degrees_of_freedom=np.full(2, 8.0),
    )
    jump_block = CoordinateBlock(range(diffusion_count, len(space.priors)), exploration_mixture)
    return [jump_block, diffusion_block]


def _recenter_mu(mu: Estimate, estimates: dict[str, Estimate], net_drift: Estimate) -> Estimate:
    """Return `mu` with the point value that gives `net_drift` at the jumps in `estimates`.

    Medians are not additive, so the median of mu would not reproduce the reported net drift.
    """
    return mu.model_copy(update={"estimate": compute_implied_mu(estimates, net_drift)})
