"""Fitting a and b of the dynamic correlation by composite likelihood (Pakel et al., 2021).

The objective is the sum of the bivariate normal log-likelihoods of neighbouring assets, so its cost
is linear in their number. Each lane of a vector holds one pair.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from volvane.core.estimates import Estimate, apply_delta_method
from volvane.core.numerics import newton
from volvane.core.numerics.arrays import BoolArray, FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.simd import SIMD_WIDTH, full_like, load, maximum, reduce_sum, sqrt
from volvane.core.numerics.simd_math import LN_2, log2

# The coordinates are logit(a / (a + b)) and logit(a + b). A weak normal prior identifies b when
# the correlations are constant.
_PRIOR_MEAN = np.array([-4.0, 4.0])
_PRIOR_SD = 2.0
_BOUNDS = (np.array([-12.0, -2.0]), np.array([0.0, 7.0]))
_TOLERANCE = 1e-3
_SCORE_STEP = 1e-4
# A pair that is nearly one asset has an unbounded likelihood, which would decide the fit alone.
_MAX_PAIR_CORRELATION = 0.99
_FIRST, _SECOND, _WEIGHT = range(3)


@dataclass(frozen=True)
class PairLikelihood:
    """The composite likelihood of some pairs of assets.

    Attributes:
        samples: (group_count, bar_count, 3, SIMD_WIDTH) each pair's two residuals, and 1 where
            both are observed.
        targets: (group_count, SIMD_WIDTH) each pair's long-run correlation.
    """

    samples: FloatArray
    targets: FloatArray

    @classmethod
    def from_neighbours(
        cls, residuals: FloatArray, is_observed: BoolArray, target: FloatArray
    ) -> Self:
        """Pair the columns of `residuals` (bar_count, asset_count) that have adjacent ranks.

        Assets are ranked by their mean correlation, so the order of the columns does not matter.
        """
        order = np.argsort(target.sum(axis=0), kind="stable")
        order = order[(residuals != 0).any(axis=0)[order]]
        is_distinct = np.abs(target[order[:-1], order[1:]]) < _MAX_PAIR_CORRELATION
        first = order[:-1][is_distinct]
        second = order[1:][is_distinct]
        group_count = -(-len(first) // SIMD_WIDTH)
        samples = np.zeros((group_count, len(residuals), 3, SIMD_WIDTH))
        targets = np.zeros((group_count, SIMD_WIDTH))
        for group in range(group_count):
            pairs = slice(group * SIMD_WIDTH, (group + 1) * SIMD_WIDTH)
            left = first[pairs]
            right = second[pairs]
            samples[group, :, _FIRST, : len(left)] = residuals[:, left]
            samples[group, :, _SECOND, : len(left)] = residuals[:, right]
            samples[group, :, _WEIGHT, : len(left)] = is_observed[:, left] & is_observed[:, right]
            targets[group, : len(left)] = target[left, right]
        return cls(samples, targets)

    def compute_bar_terms(self, a: float, b: float) -> FloatArray:
        """Return each bar's log-likelihood at `a` and `b`, less ln 2π for each observed pair."""
        return _sum_pair_log_densities(self.samples, self.targets, a, b)


def fit_correlation_dynamics(
    residuals: FloatArray, is_observed: BoolArray, target: FloatArray, context: ExecutionContext
) -> dict[str, Estimate]:
    """Estimate a and b from `residuals` (bar_count, asset_count). Without a pair, both are 0."""
    likelihood = PairLikelihood.from_neighbours(residuals, is_observed, target)
    if not len(likelihood.samples):
        return dict.fromkeys("ab", Estimate(estimate=0))

    def compute_log_posterior(points: FloatArray) -> FloatArray:
        parameters = _to_parameters(points)
        log_likelihoods = context.map(
            lambda row: likelihood.compute_bar_terms(*row).sum(),
            list(zip(parameters["a"], parameters["b"], strict=True)),
        )
        log_priors = -0.5 * (((points - _PRIOR_MEAN) / _PRIOR_SD) ** 2).sum(axis=1)
        return np.asarray(log_likelihoods + log_priors)

    optimum = newton.maximize(
        compute_log_posterior, _PRIOR_MEAN, _TOLERANCE, _BOUNDS, newton.SMOOTH_STENCIL_WIDTH
    )
    covariance = _estimate_covariance(likelihood, optimum)
    return apply_delta_method(_to_parameters, optimum.point, covariance, _BOUNDS)


def _estimate_covariance(likelihood: PairLikelihood, optimum: newton.OptimizeResult) -> FloatArray:
    """Return the sandwich covariance of the coordinates, which allows for dependent pairs."""
    stencil = _to_parameters(optimum.point + _SCORE_STEP * np.eye(3, 2, -1))
    terms = np.array([*map(likelihood.compute_bar_terms, stencil["a"], stencil["b"], strict=True)])
    scores = (terms[1:] - terms[0]) / _SCORE_STEP
    inverse_hessian = newton.compute_covariance(optimum.negative_hessian, np.zeros(2, np.bool_))
    information = scores @ scores.T + np.eye(2) / _PRIOR_SD**2
    return np.asarray(inverse_hessian @ information @ inverse_hessian)


def _to_parameters(points: FloatArray) -> dict[str, FloatArray]:
    fraction, persistence = expit(points.T)
    return {"a": persistence * fraction, "b": persistence * (1 - fraction)}


@kernel
def _sum_pair_log_densities(
    samples: FloatArray, targets: FloatArray, a: float, b: float
) -> FloatArray:
    """Run each pair's recursion, and return the (bar_count,) sums of their log densities."""
    group_count, bar_count, _, _ = samples.shape
    sums = np.zeros(bar_count)
    intercept = 1 - a - b
    for group in range(group_count):
        target = load(targets, group * SIMD_WIDTH)
        q_11 = q_22 = full_like(targets, 1.0)
        q_12 = target
        for bar in range(bar_count):
            offset = (group * bar_count + bar) * 3 * SIMD_WIDTH
            z_1 = load(samples, offset + _FIRST * SIMD_WIDTH)
            z_2 = load(samples, offset + _SECOND * SIMD_WIDTH)
            correlation = q_12 / sqrt(q_11 * q_22)
            determinant = maximum(1 - correlation * correlation, 1e-12)
            distance = (z_1 * z_1 + z_2 * z_2 - 2 * correlation * z_1 * z_2) / determinant
            weight = load(samples, offset + _WEIGHT * SIMD_WIDTH)
            sums[bar] -= 0.5 * reduce_sum(weight * (LN_2 * log2(determinant) + distance))
            q_11 = intercept + a * z_1 * z_1 + b * q_11
            q_22 = intercept + a * z_2 * z_2 + b * q_22
            q_12 = intercept * target + a * z_1 * z_2 + b * q_12
    return sums
