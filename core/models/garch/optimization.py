"""Likelihood maximisation, in coordinates where every constraint is a bound.

The coordinates are omega, one for each term of the recursion, and then those of mu, delta, 1/shape
and lambda that are estimated. The ARCH terms are the alphas or, with gammas, a pair for each lag:
the weights of a rise and of a fall, or under EGARCH alpha and gamma.

The constrained terms have a sum and stick-breaking fractions as their coordinates: each term takes
its fraction of what the earlier ones left. The betas come last, in reverse order, and beta_1 takes
the remainder. Under GARCH all terms are constrained, each of a pair counting half, so their sum is
the persistence. Under the other variants only the betas are, and the ARCH terms follow as they are.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from volvane.core.models.error_distributions import MIN_NU
from volvane.core.models.garch.dynamics import (
    ALPHA_1,
    BETA_1,
    COLUMNS_PER_LAG,
    EGARCH,
    GAMMA_1,
    GARCH,
    GED,
    MU,
    NORMAL,
    OMEGA,
    POWER,
    SHAPE,
    SKEW,
    SKEW_T,
    Dynamics,
)
from volvane.core.models.garch.parameters import MAX_DELTA, MIN_DELTA
from volvane.core.models.garch.recursion import Sample, compute_block_log_likelihoods
from volvane.core.models.garch.specification import Specification
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import inline_kernel, kernel
from volvane.core.numerics.newton import SMOOTH_STENCIL_WIDTH, OptimizeResult, make_newton_optimizer
from volvane.core.numerics.quasi_newton import SearchSpace, make_quasi_newton_optimizer
from volvane.core.numerics.simd import HALF_SIMD_WIDTH, full_like, load_half, store

_OMEGA_AXIS, SUM_AXIS, _FIRST_FRACTION_AXIS = range(3)
_MAX_NU = 500.0
_GED_SHAPE_RANGE = (0.5, 50.0)
_MAX_SKEW = 0.995
_MAX_ARCH_WEIGHT = 5.0
_INITIAL_NU = 7
_INITIAL_GED_SHAPE = 1.5
_INITIAL_DELTA = 1.4
# The fraction of the persistence that the ARCH terms take, in each candidate starting point.
_INITIAL_ARCH_FRACTIONS = (0.01, 0.025, 0.05, 0.08, 0.13, 0.2, 0.35, 0.7)


class Objective(NamedTuple):
    """The log-likelihood of `sample`, whose variance is one, under `specification`."""

    sample: Sample
    specification: Specification


def _count_arch_terms(specification: Specification) -> int:
    return specification.p * (1 + specification.has_gammas)


def get_mu_axis(specification: Specification) -> int:
    """Return the index of the coordinate that is mu, if `specification` has a mean."""
    return 1 + _count_arch_terms(specification) + specification.q


@lru_cache
def build_search_space(specification: Specification) -> SearchSpace:
    """Return the bounds of the search coordinates of `specification`, with no priors."""
    is_egarch = specification.variant == EGARCH
    arch_interval = (-_MAX_ARCH_WEIGHT * is_egarch, _MAX_ARCH_WEIGHT)
    intervals = [(-10.0 if is_egarch else 1e-8, 10.0)] + [(0.0, 1.0)] * specification.q
    intervals += [(0.0, 1.0) if specification.variant == GARCH else arch_interval] * (
        _count_arch_terms(specification)
    )
    if specification.has_mean:
        intervals.append((-1e4, 1e4))
    if not specification.fixed_power:
        intervals.append((MIN_DELTA, MAX_DELTA))
    if specification.errors != NORMAL:
        min_shape, max_shape = (
            _GED_SHAPE_RANGE if specification.errors == GED else (MIN_NU, _MAX_NU)
        )
        intervals.append((1 / max_shape, 1 / min_shape))
    if specification.errors == SKEW_T:
        intervals.append((-_MAX_SKEW, _MAX_SKEW))
    lower_bounds, upper_bounds = np.array(intervals).T.copy()
    zeros = np.zeros(len(intervals))
    return SearchSpace(lower_bounds, upper_bounds, prior_means=zeros, prior_precisions=zeros)


@kernel
def to_parameter_rows(specification: Specification, points: FloatArray) -> FloatArray:
    """Convert `points` (point_count, coordinate_count) to rows (point_count, column_count)."""
    arch_term_count = specification.p * (1 + specification.has_gammas)
    term_count = arch_term_count + specification.q
    is_garch = specification.variant == GARCH
    first_constrained_term = 0 if is_garch else arch_term_count
    pair_scale = 2.0 if is_garch else 1.0
    lag_count = max(specification.p, specification.q)
    rows = np.zeros((len(points), ALPHA_1 + COLUMNS_PER_LAG * lag_count))
    for index in range(len(points)):
        point = points[index]
        row = rows[index]
        row[OMEGA] = point[_OMEGA_AXIS]
        remainder = point[SUM_AXIS]
        for term in range(term_count):
            if term < first_constrained_term:
                weight = point[1 + specification.q + term]
            else:
                weight = remainder
                if term < term_count - 1:
                    weight *= point[_FIRST_FRACTION_AXIS + term - first_constrained_term]
                remainder -= weight
            lag_offset = COLUMNS_PER_LAG * (term // 2)
            if term >= arch_term_count:
                row[BETA_1 + COLUMNS_PER_LAG * (term_count - 1 - term)] = weight
            elif not specification.has_gammas:
                row[ALPHA_1 + COLUMNS_PER_LAG * term] = weight
            elif term % 2 == 0:
                row[ALPHA_1 + lag_offset] = pair_scale * weight
            elif specification.variant == EGARCH:
                row[GAMMA_1 + lag_offset] = weight
            else:
                row[GAMMA_1 + lag_offset] = pair_scale * weight - row[ALPHA_1 + lag_offset]
        _write_unlagged_columns(specification, point[1 + term_count :], row)
    return rows


@inline_kernel
def _write_unlagged_columns(
    specification: Specification, tail: FloatArray, row: FloatArray
) -> None:
    """Fill `row` from `tail`, the coordinates after those of the recursion's terms."""
    axis = 0
    if specification.has_mean:
        row[MU] = tail[axis]
        axis += 1
    row[POWER] = specification.fixed_power
    if not specification.fixed_power:
        row[POWER] = tail[axis]
        axis += 1
    if specification.errors != NORMAL:
        row[SHAPE] = 1 / tail[axis]
    if specification.errors == SKEW_T:
        row[SKEW] = tail[axis + 1]


@kernel
def evaluate_blocks(objective: Objective, points: FloatArray) -> FloatArray:
    """Return the log-likelihood of each block at `points`: (block_count, >= point_count)."""
    sample, specification = objective
    lag_count = max(specification.p, specification.q)
    dynamics = Dynamics(
        specification.variant, specification.errors, lag_count, specification.has_gammas
    )
    return compute_block_log_likelihoods(sample, dynamics, to_parameter_rows(specification, points))


@kernel
def evaluate_objective(objective: Objective, points: FloatArray) -> FloatArray:
    """Return the log-likelihood at each of `points`, a few at a time to limit the memory."""
    totals = np.empty(len(points) + HALF_SIMD_WIDTH)
    for first_point in range(0, len(points), HALF_SIMD_WIDTH):
        blocks = evaluate_blocks(objective, points[first_point : first_point + HALF_SIMD_WIDTH])
        total = full_like(load_half(totals, 0), 0)
        for offset in range(0, blocks.size, HALF_SIMD_WIDTH):
            total += load_half(blocks, offset)
        store(totals, first_point, total)
    return totals[: len(points)]


_run_quasi_newton = inline_kernel(make_quasi_newton_optimizer(evaluate_blocks))
_run_newton = inline_kernel(make_newton_optimizer(evaluate_objective, SMOOTH_STENCIL_WIDTH))


@kernel
def run_multistart_search(
    objective: Objective,
    candidate_sets: FloatArray,
    space: SearchSpace,
    tolerance: float,
    uses_newton: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters)
) -> tuple[OptimizeResult, FloatArray]:
    """Maximise `objective` from the best point of each of `candidate_sets`.

    Args:
        objective: The log-likelihood.
        candidate_sets: (start_count, candidate_count, coordinate_count) Search coordinates.
        space: The bounds.
        tolerance: The gain in log-likelihood below which a search stops.
        uses_newton: Whether to use Newton's method, which follows flat ridges further, but is
            slower from a nearby start and needs a likelihood with no kinks.

    Returns:
        optimum: The best local maximum.
        local_maxima: (start_count,) The log-likelihood reached from each start.
    """
    bounds = (space.lower_bounds, space.upper_bounds)
    optima = []
    local_maxima = np.empty(len(candidate_sets))
    for start in range(len(candidate_sets)):
        candidates = candidate_sets[start]
        best = evaluate_objective(objective, candidates).argmax() if len(candidates) > 1 else 0
        if uses_newton:
            optima.append(_run_newton(objective, candidates[best], bounds, tolerance))
        else:
            optima.append(_run_quasi_newton(objective, candidates[best], space, tolerance))
        local_maxima[start] = optima[-1].objective_value
    return optima[local_maxima.argmax()], local_maxima


def build_candidate_sets(objective: Objective, start_count: int) -> FloatArray:
    """Return the `candidate_sets` of `run_multistart_search`, each with its own persistence."""
    sample, specification = objective
    candidate_sets = _build_candidate_points(specification, start_count).copy()
    if specification.has_mean:
        candidate_sets[:, :, get_mu_axis(specification)] = sample.mean
    elif specification.variant != EGARCH:
        candidate_sets[:, :, _OMEGA_AXIS] *= min(1 + sample.mean**2, 10)
    return candidate_sets


@lru_cache
def _build_candidate_points(specification: Specification, start_count: int) -> FloatArray:
    """Return the candidate starting points: (start_count, candidate_count, coordinate_count).

    Over the starts, 1 - persistence decreases geometrically from 0.6 to 0.005. An odd start puts
    most of the betas' weight on the longest lags, and an even one on beta_1.
    """
    return np.array(
        [
            [
                _build_initial_point(
                    specification,
                    decay_rate=0.6 * (0.005 / 0.6) ** ((start + 0.5) / start_count),
                    arch_fraction=arch_fraction if specification.q else 1.0,
                    longer_lag_fraction=0.85 if start % 2 else 0.15,
                )
                for arch_fraction in _INITIAL_ARCH_FRACTIONS
            ]
            for start in range(start_count)
        ]
    )


def _build_initial_point(
    specification: Specification,
    decay_rate: float,
    arch_fraction: float,
    longer_lag_fraction: float,
) -> list[float]:
    """Return a point with a persistence of about 1 - `decay_rate`, and unit variance."""
    arch_term_count = _count_arch_terms(specification)
    persistence = 1 - decay_rate
    beta_fractions = [longer_lag_fraction] * (specification.q - 1)
    if specification.variant == GARCH:
        weight = arch_fraction / arch_term_count
        fractions = [weight / (1 - weight * term) for term in range(arch_term_count)]
        terms = [decay_rate, persistence, *fractions, *beta_fractions][: get_mu_axis(specification)]
    elif specification.variant == EGARCH:
        lag_terms = [min(2 * arch_fraction, 0.5) / specification.p, 0.0][
            : 1 + specification.has_gammas
        ]
        betas = [persistence, *beta_fractions][: specification.q]
        terms = [0.0, *betas, *lag_terms * specification.p]
    else:
        betas = [persistence * (1 - arch_fraction), *beta_fractions][: specification.q]
        weight = persistence * arch_fraction / (0.8 * specification.p)
        terms = [decay_rate, *betas, *[weight] * arch_term_count]
    point = (
        terms + [0.0] * specification.has_mean + [_INITIAL_DELTA] * (not specification.fixed_power)
    )
    if specification.errors != NORMAL:
        point.append(1 / (_INITIAL_GED_SHAPE if specification.errors == GED else _INITIAL_NU))
    return point + [0.0] * (specification.errors == SKEW_T)
