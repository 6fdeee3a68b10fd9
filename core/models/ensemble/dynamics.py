"""The steps of the ensemble's members: pure functions, with a parameter set in each SIMD lane.

Every member has y = m + sigma z, with skewed t errors z, and a slow and a fast component of
volatility. The score-driven member (Creal, Koopman and Lucas, 2013; Harvey, 2013) has

    ln sigma = omega + slow + fast + season
    c' = phi c + a u + b v + g d                            for each component c
    m = mu + rho_fast e_1 + rho_slow (e_1 + k e_2 + k² e_3 + ...)

u and v are the derivatives of the bar's log density by ln sigma and by z, which are bounded. e_j
is y - m of j bars ago. d is ln(range volatility / sigma) - offset, clipped. Each day of a seven-bar
week has its own `season`, which moves by `weekly` times d.

The threshold members, TARCH (p = 1) and GJR (p = 2), take m and the season from it. With
level = (sigma / exp(omega + season))^p,

    slow' = 1 + phi_slow (slow - 1) + level (a_slow U + b_slow V + g_slow D)
    level' = slow' + phi_fast (level - slow) + level (a_fast U + b_fast V + g_fast D)
    U = |z|^p / E|z|^p - 1        D = exp(p d) - 1
    V = -z / E|z| for TARCH, and E[z |z|] - z |z| for GJR

Where a bar has no range, d and D are replaced by multiples of u and U, their approximate means.
"""

import math
from typing import NamedTuple

from volvane.core.models.error_distributions import compute_skewed_t_constants
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    absolute,
    allocate_aligned,
    load,
    maximum,
    minimum,
    sqrt,
    where_less,
)
from volvane.core.numerics.simd_math import LN_2, LOG2_E, exp2, log2

# The columns of a member's parameter row. Those from MU on belong to the score-driven member.
OMEGA, PHI_SLOW, PHI_FAST, A_SLOW, A_FAST, B_SLOW, B_FAST, NU, SKEW = range(9)
G_SLOW, G_FAST, OFFSET, MU, RHO_FAST, RHO_SLOW, WEEKLY = range(9, 16)
COLUMN_COUNT = 16
# A member's coefficients are its row, and then these functions of the row.
_SHIFT, _SCALE, LOG_NORMALIZER, _LEFT_FACTOR, _RIGHT_FACTOR, _INVERSE_MOMENT = range(16, 22)
INVERSE_BASE_VOLATILITY, _RANGE_FACTOR, _SIGNED_MOMENT = range(22, 25)
COEFFICIENT_COUNT = 25

SCORE_DRIVEN_POWER = 0  # the logarithm is the limit of (sigma^p - 1) / p
BARS_PER_WEEK = 7
MAX_LOG_ODDS = 30.0
MAX_COMPONENT = 8.0  # in units of ln sigma

_MAX_RANGE_SURPRISE = 1.5
_MAX_RANGE_RATIO = math.exp(_MAX_RANGE_SURPRISE)
_RANGE_PER_RETURN_SURPRISE = 0.3
_MEAN_DECAY = 0.92  # k
_SEASON_DECAY = 0.995
_LOG_ODDS_DECAY = 0.99
_MIN_SLOW_LEVEL = 1e-4
_MIN_LEVEL_PER_SLOW_LEVEL = 0.3
_MAX_RELATIVE_VOLATILITY = 15.0  # stops the feedback of a threshold member on a rare simulated path


class ScoreState(NamedTuple):
    """The state of the score-driven member, apart from the seasons.

    Attributes:
        slow: The slow component of ln sigma.
        fast: The fast one.
        mean_fast: y - m of the last bar.
        mean_slow: The decaying sum of y - m.
    """

    slow: SimdVector
    fast: SimdVector
    mean_fast: SimdVector
    mean_slow: SimdVector


class ThresholdState(NamedTuple):
    """The state of a threshold member: `slow` and `level` of the module's equations."""

    slow: SimdVector
    level: SimdVector


class ErrorScores(NamedTuple):
    """Functions of a bar's error z.

    Attributes:
        tail_factor: 1 + w² / (nu - 2), of which the skewed t density is a power.
        scale_score: u.
        location_score: v.
    """

    tail_factor: SimdVector
    scale_score: SimdVector
    location_score: SimdVector


@kernel
def build_coefficients(rows: FloatArray) -> FloatArray:
    """Arrange the parameter `rows` of a member in lanes, cycling through them to fill the last.

    Returns:
        (group_count, COEFFICIENT_COUNT, SIMD_WIDTH)
    """
    group_count = -(-len(rows) // SIMD_WIDTH)
    coefficients: FloatArray = allocate_aligned((group_count, COEFFICIENT_COUNT, SIMD_WIDTH))
    for index in range(group_count * SIMD_WIDTH):
        row = rows[index % len(rows)]
        out = coefficients[index // SIMD_WIDTH, :, index % SIMD_WIDTH]
        for column in range(COLUMN_COUNT):
            out[column] = row[column]
        constants = compute_skewed_t_constants(row[NU], row[SKEW])
        out[_SHIFT] = constants.shift
        out[_SCALE] = constants.scale
        out[LOG_NORMALIZER] = constants.log_normalizer
        out[_LEFT_FACTOR] = 1 / ((1 - row[SKEW]) ** 2 * (row[NU] - 2))
        out[_RIGHT_FACTOR] = 1 / ((1 + row[SKEW]) ** 2 * (row[NU] - 2))
        # These two moments of z are exact to the first order in lambda.
        out[_INVERSE_MOMENT] = 1 / constants.mean_magnitude
        out[_SIGNED_MOMENT] = row[SKEW] * (3 - 4 * constants.mean_magnitude**2)
        out[INVERSE_BASE_VOLATILITY] = math.exp(-row[OMEGA])
        out[_RANGE_FACTOR] = math.exp(-row[OMEGA] - row[OFFSET])
    return coefficients


@no_alloc_kernel
def load_column(lanes: FloatArray, column: int) -> SimdVector:
    """Return `column` of `lanes`, which has shape (column_count, SIMD_WIDTH)."""
    vector: SimdVector = load(lanes, column * SIMD_WIDTH)
    return vector


@no_alloc_kernel
def _clip(value: SimdVector, limit: float) -> SimdVector:
    return minimum(maximum(value, -limit), limit)


@no_alloc_kernel
def compute_error_scores(coefficients: FloatArray, error: SimdVector) -> ErrorScores:
    """Evaluate the skewed t distribution of a member at z = `error`."""
    scale = load_column(coefficients, _SCALE)
    centred = scale * error + load_column(coefficients, _SHIFT)
    slope = centred * where_less(
        centred,
        0,
        load_column(coefficients, _LEFT_FACTOR),
        load_column(coefficients, _RIGHT_FACTOR),
    )
    tail_factor = 1 + slope * centred
    location_score = (-1 - load_column(coefficients, NU)) * scale * slope / tail_factor
    return ErrorScores(tail_factor, -1 - error * location_score, location_score)


@no_alloc_kernel
def compute_tail_term(coefficients: FloatArray, tail_factor: SimdVector) -> SimdVector:
    """Return the term of the log density that depends on z, or its sum for a product of factors."""
    term: SimdVector = -0.5 * LN_2 * (load_column(coefficients, NU) + 1) * log2(tail_factor)
    return term


@no_alloc_kernel
def compute_log_volatility(
    coefficients: FloatArray, state: ScoreState, season: SimdVector
) -> SimdVector:
    """Return ln sigma of the score-driven member."""
    return load_column(coefficients, OMEGA) + season + (state.slow + state.fast)


@no_alloc_kernel
def compute_mean(coefficients: FloatArray, state: ScoreState) -> SimdVector:
    """Return m."""
    mean = load_column(coefficients, MU) + load_column(coefficients, RHO_FAST) * state.mean_fast
    return mean + load_column(coefficients, RHO_SLOW) * state.mean_slow


@no_alloc_kernel
def measure_range_surprise(
    coefficients: FloatArray, log_range: float, log_volatility: SimdVector
) -> SimdVector:
    """Return d for a bar whose range volatility is exp(`log_range`)."""
    surprise = log_range - load_column(coefficients, OFFSET) - log_volatility
    return _clip(surprise, _MAX_RANGE_SURPRISE)


@no_alloc_kernel
def impute_range_surprise(return_surprise: SimdVector) -> SimdVector:
    """Return d given u, or level D given level U, for a bar with no range."""
    return _RANGE_PER_RETURN_SURPRISE * return_surprise


@no_alloc_kernel
def _sum_impacts(
    coefficients: FloatArray, component: int, surprises: tuple[SimdVector, SimdVector, SimdVector]
) -> SimdVector:
    """Return `surprises` weighted by a, b and g of `component`: 0 for slow, or 1 for fast."""
    size_surprise, sign_surprise, range_surprise = surprises
    total = load_column(coefficients, G_SLOW + component) * range_surprise
    total += load_column(coefficients, B_SLOW + component) * sign_surprise
    return total + load_column(coefficients, A_SLOW + component) * size_surprise


@no_alloc_kernel
def advance_score_state(
    coefficients: FloatArray,
    state: ScoreState,
    shock: SimdVector,
    scores: ErrorScores,
    range_surprise: SimdVector,
) -> ScoreState:
    """Return the state after a bar with y - m = `shock`, `scores` and d = `range_surprise`."""
    surprises = (scores.scale_score, scores.location_score, range_surprise)
    slow = load_column(coefficients, PHI_SLOW) * state.slow
    fast = load_column(coefficients, PHI_FAST) * state.fast
    return ScoreState(
        _clip(slow + _sum_impacts(coefficients, 0, surprises), MAX_COMPONENT),
        _clip(fast + _sum_impacts(coefficients, 1, surprises), MAX_COMPONENT),
        shock,
        _MEAN_DECAY * state.mean_slow + shock,
    )


@no_alloc_kernel
def advance_season(
    coefficients: FloatArray, season: SimdVector, range_surprise: SimdVector
) -> SimdVector:
    """Return the season of the same day of the next week."""
    next_season = _SEASON_DECAY * season + load_column(coefficients, WEEKLY) * range_surprise
    return _clip(next_season, MAX_COMPONENT)


@no_alloc_kernel
def compute_relative_volatility(power: int, state: ThresholdState) -> SimdVector:
    """Return sigma / exp(omega + season) of a threshold member."""
    volatility: SimdVector = state.level if power == 1 else sqrt(state.level)
    return volatility


@no_alloc_kernel
def compute_return_surprises(
    coefficients: FloatArray, power: int, state: ThresholdState, shock: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Return level U and level V, where `shock` is (y - m) / exp(omega + season)."""
    magnitude = absolute(shock)
    if power == 1:
        inverse_moment = load_column(coefficients, _INVERSE_MOMENT)
        return inverse_moment * magnitude - state.level, 0 - inverse_moment * shock
    expected_signed_square = load_column(coefficients, _SIGNED_MOMENT) * state.level
    return shock * shock - state.level, expected_signed_square - shock * magnitude


@no_alloc_kernel
def measure_threshold_range_surprise(
    coefficients: FloatArray, power: int, state: ThresholdState, range_volatility: float
) -> SimdVector:
    """Return level D, where `range_volatility` has been divided by exp(season)."""
    observed_level: SimdVector = range_volatility * load_column(coefficients, _RANGE_FACTOR)
    max_ratio = _MAX_RANGE_RATIO
    if power == 2:
        observed_level *= observed_level
        max_ratio *= max_ratio
    observed_level = maximum(observed_level, state.level * (1 / max_ratio))
    return minimum(observed_level, state.level * max_ratio) - state.level


@no_alloc_kernel
def advance_threshold_state(
    coefficients: FloatArray,
    power: int,
    state: ThresholdState,
    surprises: tuple[SimdVector, SimdVector, SimdVector],
) -> ThresholdState:
    """Return the state after a bar whose `surprises` are level U, level V and level D."""
    decayed_slow = 1 + load_column(coefficients, PHI_SLOW) * (state.slow - 1)
    slow = maximum(decayed_slow + _sum_impacts(coefficients, 0, surprises), _MIN_SLOW_LEVEL)
    fast = load_column(coefficients, PHI_FAST) * (state.level - state.slow)
    fast += _sum_impacts(coefficients, 1, surprises)
    level = maximum(slow + fast, _MIN_LEVEL_PER_SLOW_LEVEL * slow)
    max_level = _MAX_RELATIVE_VOLATILITY * (_MAX_RELATIVE_VOLATILITY if power == 2 else 1)
    return ThresholdState(minimum(slow, max_level), minimum(level, max_level))


@no_alloc_kernel
def advance_log_odds(log_odds: SimdVector, log_density_ratio: SimdVector) -> SimdVector:
    """Update ln(a member's weight / the score-driven member's) with a bar's log density ratio."""
    return _clip(_LOG_ODDS_DECAY * log_odds + log_density_ratio, MAX_LOG_ODDS)


@no_alloc_kernel
def exp(exponent: SimdVector) -> SimdVector:
    """Return e to the power of each lane of `exponent`."""
    result: SimdVector = exp2(LOG2_E * exponent)
    return result
