"""The step of the GARCH family, with one parameter set in each SIMD lane.

    y_n = mu + e_n,    e_n = sqrt(V_n) z_n
    X_n = omega + sum over j of (alpha_j M_{n-j} + gamma_j A_{n-j} + beta_j X_{n-j})

    Variant    X                 M                     A
    GARCH      V                 e²                    M [e < 0]
    APARCH     V^(delta / 2)     |e|^delta             M [e < 0]
    EGARCH     ln V              |z| - sqrt(2 / pi)    z

TARCH is APARCH at delta = 1. A parameter row holds mu, omega, the shape and the skew of the errors,
delta, and then alpha, gamma and beta for each lag. The state is X of the next bar and, for each
later bar, the `carry`: omega plus the terms of its X that are already known.
"""

import math
from typing import NamedTuple

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.simd import (
    SimdVector,
    absolute,
    load_row,
    maximum,
    minimum,
    sqrt,
    store,
    where_less,
)
from volvane.core.numerics.simd_math import LOG2_E, exp2, log2

# The columns of a parameter row. Each further lag repeats the last three.
MU, OMEGA, SHAPE, SKEW, POWER, ALPHA_1, GAMMA_1, BETA_1 = range(8)
COLUMNS_PER_LAG = 3

GARCH, TARCH, APARCH, EGARCH = range(4)
NORMAL, STUDENT_T, SKEW_T, GED = range(4)
NORMAL_MEAN_MAGNITUDE = math.sqrt(2 / math.pi)

_MAX_LOG2_VARIANCE = 330.0
_MAX_STATE = 1e100


class Dynamics(NamedTuple):
    """What the kernels branch on.

    Attributes:
        variant: `GARCH`, `TARCH`, `APARCH` or `EGARCH`.
        errors: `NORMAL`, `STUDENT_T`, `SKEW_T` or `GED`.
        lag_count: max(p, q).
        has_gammas: If False, every gamma is zero, and A is not computed.
    """

    variant: int
    errors: int
    lag_count: int
    has_gammas: bool


@no_alloc_kernel
def to_variance(coefficients: FloatArray, variant: int, state: SimdVector) -> SimdVector:
    """Return V for X = `state`. `coefficients` has a parameter row in each lane."""
    if variant == GARCH:
        return state
    if variant == TARCH:
        return state * state
    if variant == EGARCH:
        log2_variance = LOG2_E * state
    else:
        log2_variance = 2 / load_row(coefficients, POWER, state) * log2(maximum(state, 1e-300))
    variance: SimdVector = exp2(minimum(log2_variance, _MAX_LOG2_VARIANCE))
    return variance


@no_alloc_kernel
def compute_shock_terms(
    coefficients: FloatArray, dynamics: Dynamics, shock: SimdVector, variance: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Return M and A of a bar with e = `shock` and V = `variance`."""
    variant = dynamics.variant
    if variant == EGARCH:
        error = shock / sqrt(variance)
        return absolute(error) - NORMAL_MEAN_MAGNITUDE, error
    if variant == GARCH:
        magnitude = shock * shock
    elif variant == TARCH:
        magnitude = absolute(shock)
    else:
        log2_magnitude = load_row(coefficients, POWER, shock) * log2(absolute(shock))
        magnitude = exp2(minimum(log2_magnitude, _MAX_LOG2_VARIANCE))
    return magnitude, where_less(shock, 0, magnitude, 0) if dynamics.has_gammas else magnitude


@no_alloc_kernel
def add_lag_terms(
    coefficients: FloatArray,
    lag: int,
    partial_sum: SimdVector,
    shock_terms: tuple[SimdVector, SimdVector],
    state: SimdVector,
) -> SimdVector:
    """Return `partial_sum` + alpha M + gamma A + beta X, for the zero-based `lag`."""
    magnitude, asymmetry = shock_terms
    lag_offset = COLUMNS_PER_LAG * lag
    total: SimdVector = (
        partial_sum + load_row(coefficients, ALPHA_1 + lag_offset, state) * magnitude
    )
    total += load_row(coefficients, GAMMA_1 + lag_offset, state) * asymmetry
    total += load_row(coefficients, BETA_1 + lag_offset, state) * state
    return total


@no_alloc_kernel
def advance_state(
    coefficients: FloatArray,
    carry: FloatArray,
    lag_count: int,
    shock_terms: tuple[SimdVector, SimdVector],
    state: SimdVector,
) -> SimdVector:
    """Advance the recursion by one bar.

    Args:
        coefficients: (column_count, lane_count) One parameter row in each lane.
        carry: (lag_count, lane_count) Updated in place. Its last row is always omega.
        lag_count: max(p, q).
        shock_terms: M_n and A_n.
        state: X_n.

    Returns:
        X_{n+1}.
    """
    next_state = add_lag_terms(coefficients, 0, load_row(carry, 0, state), shock_terms, state)
    for lag in range(1, lag_count):
        next_carry = add_lag_terms(
            coefficients, lag, load_row(carry, lag, state), shock_terms, state
        )
        store(carry[lag - 1], 0, next_carry)
    return next_state


@no_alloc_kernel
def simulate_step(
    coefficients: FloatArray,
    carry: FloatArray,
    dynamics: Dynamics,
    state: SimdVector,
    error: SimdVector,
) -> tuple[SimdVector, SimdVector, SimdVector]:
    """Return sqrt(V_n), e_n and X_{n+1}, given X_n = `state` and z_n = `error`."""
    variance = maximum(to_variance(coefficients, dynamics.variant, state), 1e-300)
    volatility = sqrt(variance)
    shock = volatility * error
    shock_terms = compute_shock_terms(coefficients, dynamics, shock, variance)
    next_state = advance_state(coefficients, carry, dynamics.lag_count, shock_terms, state)
    return volatility, shock, minimum(next_state, _MAX_STATE)
