"""Adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert 2012).

Each iteration draws from proposals fitted to the earlier draws. Every draw is then weighted against
the pooled mixture of all proposals so far, so no draw is discarded and a poor early proposal leaves
no extreme weight. The prior is assumed to be standard normal: see `priors`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from volvane.core.numerics.arrays import FloatArray, IntArray
from volvane.core.numerics.newton import LogDensity, OptimizeResult
from volvane.core.numerics.proposal import CoordinateBlocks, Proposal

_INITIAL_DRAWS_PER_DIMENSION = 40
# Bounds on the draws of one iteration, as fractions of the draws so far.
_MIN_GROWTH = 0.1
_MAX_GROWTH = 0.6
_MAX_DRAWS_PER_EFFECTIVE_DRAW = 30
_MIN_DRAW_BUDGET = 30_000  # adapting to a difficult posterior costs the same for any `target_ess`


@dataclass(frozen=True)
class WeightedSample:
    """An importance sample of a posterior.

    Attributes:
        points: The draws, shape (draw_count, dimension).
        log_posterior: Their unnormalised log posterior densities, shape (draw_count,).
        log_weights: Their unnormalised log importance weights, shape (draw_count,).
    """

    points: FloatArray
    log_posterior: FloatArray
    log_weights: FloatArray

    @property
    def weights(self) -> FloatArray:
        """The importance weights, normalised to sum to one."""
        return np.asarray(softmax(self.log_weights))

    @property
    def ess(self) -> float:
        """The minimum of Kish's effective sample size and that of each coordinate's mean."""
        weights = self.weights
        squared_deviations = (self.points - weights @ self.points) ** 2
        variances = weights @ squared_deviations + 1e-300
        variances_of_means = weights**2 @ squared_deviations + 1e-300
        kish_ess = float(1 / (weights @ weights))
        return min(kish_ess, float((variances / variances_of_means).min()))

    @property
    def log_evidence(self) -> float:
        """The natural logarithm of the integral of the unnormalised posterior density."""
        return float(logsumexp(self.log_weights)) - math.log(len(self.points))

    def resample(self, draw_count: int, rng: np.random.Generator) -> FloatArray:
        """Return `draw_count` equally weighted points by systematic resampling, shuffled."""
        indices = select_systematically(self.weights, draw_count, offset=rng.random())
        return np.asarray(self.points[rng.permutation(indices)])


def select_systematically(weights: FloatArray, count: int, *, offset: float) -> IntArray:
    """Return `count` ascending indices in proportion to `weights`, which sum to one.

    `offset`, in [0, 1), is the position of each selection within its stratum.
    """
    positions = (np.arange(count) + offset) / count
    return np.minimum(np.searchsorted(np.cumsum(weights), positions), len(weights) - 1)


def compute_standard_normal_log_density(points: FloatArray) -> FloatArray:
    """Return the log density of N(0, I), which is the prior, at each row of `points`."""
    return np.asarray(-0.5 * ((points**2).sum(axis=1) + points.shape[1] * math.log(2 * math.pi)))


def sample_posterior(
    log_posterior: LogDensity,
    modes: list[OptimizeResult],
    blocks: CoordinateBlocks,
    target_ess: float,
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
) -> WeightedSample:
    """Sample until the effective sample size reaches `target_ess` or the draw budget is spent.

    Args:
        log_posterior: The unnormalised log posterior density.
        modes: Its local maxima, on which the first proposal is centred.
        blocks: The partition of the coordinates that the proposals use.
        target_ess: The effective sample size at which to stop.
        rng: The source of the draws.
        on_progress: Called after each iteration with the ratio of the ESS to `target_ess`.

    Returns:
        The draws of all iterations. Their `ess` is below `target_ess` if the budget ran out.
    """
    dimension = len(modes[0].point)
    draw_budget = max(_MAX_DRAWS_PER_EFFECTIVE_DRAW * target_ess, _MIN_DRAW_BUDGET)
    min_draw_count = _INITIAL_DRAWS_PER_DIMENSION * dimension // 2
    draws_per_proposal = min_draw_count
    proposals = [Proposal.from_modes(modes, blocks)] * 2
    proposal_history: list[tuple[Proposal, int]] = []
    points = np.empty((0, dimension))
    log_posteriors = np.empty(0)
    log_pooled_densities = np.empty(0)  # ln of the sum over proposals of draw count times density
    while True:
        # A proposal overestimates the density of the points that it was fitted to, which would
        # underweight the tails. So each is fitted to one fold (the even or the odd points), and
        # replaces both proposals in the weights of the other fold.
        for fold, proposal in enumerate(reversed(proposals)):
            log_densities = proposal.compute_log_density(points[fold::2])
            log_pooled_densities[fold::2] = np.logaddexp(
                log_pooled_densities[fold::2], math.log(2 * draws_per_proposal) + log_densities
            )
        proposal_history += [(proposal, draws_per_proposal) for proposal in proposals]
        new_points = np.vstack([proposal.sample(draws_per_proposal, rng) for proposal in proposals])
        log_terms = [
            math.log(draw_count) + proposal.compute_log_density(new_points)
            for proposal, draw_count in proposal_history
        ]
        points = np.vstack([points, new_points])
        log_posteriors = np.append(log_posteriors, log_posterior(new_points))
        log_pooled_densities = np.append(log_pooled_densities, logsumexp(log_terms, axis=0))

        sample = WeightedSample(
            points=points,
            log_posterior=log_posteriors,
            log_weights=log_posteriors - log_pooled_densities + math.log(len(points)),
        )
        ess = sample.ess
        on_progress(ess / target_ess)
        if ess >= target_ess or len(points) >= draw_budget:
            return sample
        proposals = [_fit_fold_proposal(sample, fold, blocks) for fold in (0, 1)]
        required_growth = 0.8 * (target_ess - ess) / ess  # later proposals are more efficient
        growth = max(min(required_growth, _MAX_GROWTH), _MIN_GROWTH)
        # Taming an extreme weight takes two iterations whatever their size, so keep them small.
        iteration_size = min(growth * len(points), max(target_ess, _MIN_GROWTH * len(points)))
        draws_per_proposal = math.ceil(max(iteration_size, min_draw_count) / 2)


def _fit_fold_proposal(sample: WeightedSample, fold: int, blocks: CoordinateBlocks) -> Proposal:
    """Fit a proposal to the even (`fold` = 0) or the odd (`fold` = 1) points of `sample`.

    The weights are tempered until their effective sample size is five times the dimension.
    """
    points = sample.points[fold::2]
    log_posterior = sample.log_posterior[fold::2]
    # Target posterior ** (1 - tempering) to cover the tails, most strongly while points are few.
    tempering = len(blocks) * (0.07 + 25 / len(points))
    clipped_log_posterior = np.maximum(log_posterior, log_posterior.max() - 1e3)
    log_weights = sample.log_weights[fold::2] - tempering * clipped_log_posterior
    for exponent in 0.85 ** np.arange(60):
        weights = softmax(exponent * log_weights)
        if 1 / (weights @ weights) >= 5 * points.shape[1]:
            break
    is_retained = weights > 0.02 / len(weights)
    retained_weights = weights[is_retained]
    return Proposal.fit(points[is_retained], retained_weights / retained_weights.sum(), blocks)
