"""The filters of the ensemble's members: the steps of `dynamics`, over observed bars."""

import math
from typing import NamedTuple

import numpy as np

from volvane.core.models.ensemble.dynamics import (
    BARS_PER_WEEK,
    INVERSE_BASE_VOLATILITY,
    LOG_NORMALIZER,
    OMEGA,
    SCORE_DRIVEN_POWER,
    ScoreState,
    ThresholdState,
    advance_log_odds,
    advance_score_state,
    advance_season,
    advance_threshold_state,
    build_coefficients,
    compute_error_scores,
    compute_log_volatility,
    compute_mean,
    compute_relative_volatility,
    compute_return_surprises,
    compute_tail_term,
    exp,
    impute_range_surprise,
    load_column,
    measure_range_surprise,
    measure_threshold_range_surprise,
)
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import SIMD_WIDTH, SimdVector, full_like, load, store
from volvane.core.numerics.simd_math import LN_2, log2

# The rows of `FilterOutput.states`. A threshold member fills the first two.
SLOW, FAST, MEAN_FAST, MEAN_SLOW, MEAN, SEASON = range(6)
_STATE_COUNT = 6
_BARS_PER_BLOCK = 16  # a product of this many volatilities or tail factors does not overflow


class Observations(NamedTuple):
    """The input of a member's filter. The arrays have shape (bar_count,).

    Attributes:
        returns: y for the score-driven member, and (y - m) / exp(season) for the others.
        ranges: ln(range volatility), or range volatility / exp(season). NaN where it is missing.
        initial_log_volatility: ln sigma of the first bar, or NaN for the member's omega.
    """

    returns: FloatArray
    ranges: FloatArray
    initial_log_volatility: float


class FilterOutput(NamedTuple):
    """The output of a member's filter. The last axis of the first two indexes parameter rows.

    Attributes:
        log_densities: (block_count, >= row_count) The joint log density of each block of bars.
        log_volatilities: (bar_count + 1, >= row_count) ln sigma of each bar, and of the next.
        states: (_STATE_COUNT, >= bar_count + BARS_PER_WEEK) The state before each bar under the
            first row. The seasons run on for a week, and the others for one bar.
    """

    log_densities: FloatArray
    log_volatilities: FloatArray
    states: FloatArray


@kernel
def run_filter(
    observations: Observations,
    power: int,
    rows: FloatArray,
    records_history: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters)
) -> FilterOutput:
    """Filter `observations` under each of the parameter `rows` of the member with `power`.

    If `records_history`, each block is one bar. Otherwise only `log_densities` has any entries.
    """
    bar_count = len(observations.returns)
    coefficient_sets = build_coefficients(rows)
    lane_count = len(coefficient_sets) * SIMD_WIDTH
    block_size = 1 if records_history else _BARS_PER_BLOCK
    output = FilterOutput(
        np.empty((-(-bar_count // block_size), lane_count)),
        np.empty(((bar_count + 1) * records_history, lane_count)),
        np.empty((_STATE_COUNT * records_history, bar_count + BARS_PER_WEEK + SIMD_WIDTH)),
    )
    # Each group overwrites `states`, so the first must run last.
    for group in range(len(coefficient_sets) - 1, -1, -1):
        coefficients = coefficient_sets[group]
        first_lane = group * SIMD_WIDTH
        if power == SCORE_DRIVEN_POWER:
            seasons = np.zeros((BARS_PER_WEEK, SIMD_WIDTH))
            _filter_scores(observations, coefficients, seasons, block_size, output, first_lane)
        else:
            _filter_threshold(observations, coefficients, power, block_size, output, first_lane)
    return output


@no_alloc_kernel
def _compute_initial_component(observations: Observations, coefficients: FloatArray) -> SimdVector:
    """Return the slow component of the first bar's ln sigma, which the fast one equals."""
    if math.isnan(observations.initial_log_volatility):
        zero: SimdVector = full_like(coefficients, 0)
        return zero
    return 0.5 * (observations.initial_log_volatility - load_column(coefficients, OMEGA))


@no_alloc_kernel
def _filter_scores(
    observations: Observations,
    coefficients: FloatArray,
    seasons: FloatArray,
    block_size: int,
    output: FilterOutput,
    first_lane: int,
) -> None:
    """Run the score-driven member for one group of rows, writing to `output` from `first_lane`."""
    bar_count = len(observations.returns)
    stride = output.log_densities.shape[1]
    zero = full_like(coefficients, 0)
    component = _compute_initial_component(observations, coefficients)
    state = ScoreState(component, component, zero, zero)
    day = 0
    for block in range(len(output.log_densities)):
        log_density = zero
        tail_product = zero + 1
        for bar in range(block * block_size, min((block + 1) * block_size, bar_count)):
            if block_size == 1:
                _record_score_state(coefficients, state, seasons, bar, output, first_lane)
            season = load_column(seasons, day)
            log_volatility = compute_log_volatility(coefficients, state, season)
            shock = observations.returns[bar] - compute_mean(coefficients, state)
            scores = compute_error_scores(coefficients, shock * exp(0 - log_volatility))
            log_range = observations.ranges[bar]
            if math.isnan(log_range):
                range_surprise = impute_range_surprise(scores.scale_score)
            else:
                range_surprise = measure_range_surprise(coefficients, log_range, log_volatility)
            state = advance_score_state(coefficients, state, shock, scores, range_surprise)
            store(seasons, day * SIMD_WIDTH, advance_season(coefficients, season, range_surprise))
            day = day + 1 if day + 1 < BARS_PER_WEEK else 0
            log_density += load_column(coefficients, LOG_NORMALIZER) - log_volatility
            tail_product *= scores.tail_factor
        log_density += compute_tail_term(coefficients, tail_product)
        store(output.log_densities, block * stride + first_lane, log_density)
    if block_size == 1:
        _record_score_state(coefficients, state, seasons, bar_count, output, first_lane)
        for bar in range(bar_count, bar_count + BARS_PER_WEEK):
            output.states[SEASON, bar] = seasons[bar % BARS_PER_WEEK, 0]


@no_alloc_kernel
def _record_score_state(
    coefficients: FloatArray,
    state: ScoreState,
    seasons: FloatArray,
    bar: int,
    output: FilterOutput,
    first_lane: int,
) -> None:
    """Write the state before `bar`. Later bars overwrite all but the first lane in `states`."""
    season = load_column(seasons, bar % BARS_PER_WEEK)
    log_volatility = compute_log_volatility(coefficients, state, season)
    store(output.log_volatilities[bar], first_lane, log_volatility)
    store(output.states[SLOW], bar, state.slow)
    store(output.states[FAST], bar, state.fast)
    store(output.states[MEAN_FAST], bar, state.mean_fast)
    store(output.states[MEAN_SLOW], bar, state.mean_slow)
    store(output.states[MEAN], bar, compute_mean(coefficients, state))
    store(output.states[SEASON], bar, season)


@no_alloc_kernel
def _filter_threshold(
    observations: Observations,
    coefficients: FloatArray,
    power: int,
    block_size: int,
    output: FilterOutput,
    first_lane: int,
) -> None:
    """Run a threshold member for one group of rows, writing to `output` from `first_lane`."""
    bar_count = len(observations.returns)
    stride = output.log_densities.shape[1]
    one = full_like(coefficients, 1)
    constant_term = load_column(coefficients, LOG_NORMALIZER) - load_column(coefficients, OMEGA)
    slow = exp(power * _compute_initial_component(observations, coefficients))
    state = ThresholdState(slow, slow * slow)
    for block in range(len(output.log_densities)):
        bars = range(block * block_size, min((block + 1) * block_size, bar_count))
        volatility_product = one
        tail_product = one
        for bar in bars:
            if block_size == 1:
                _record_threshold_state(coefficients, power, state, bar, output, first_lane)
            shock = observations.returns[bar] * load_column(coefficients, INVERSE_BASE_VOLATILITY)
            volatility = compute_relative_volatility(power, state)
            volatility_product *= volatility
            tail_product *= compute_error_scores(coefficients, shock / volatility).tail_factor
            size_surprise, sign_surprise = compute_return_surprises(
                coefficients, power, state, shock
            )
            if math.isnan(observations.ranges[bar]):
                range_surprise = impute_range_surprise(size_surprise)
            else:
                range_surprise = measure_threshold_range_surprise(
                    coefficients, power, state, observations.ranges[bar]
                )
            surprises = (size_surprise, sign_surprise, range_surprise)
            state = advance_threshold_state(coefficients, power, state, surprises)
        log_density = len(bars) * constant_term - LN_2 * log2(volatility_product)
        log_density += compute_tail_term(coefficients, tail_product)
        store(output.log_densities, block * stride + first_lane, log_density)
    if block_size == 1:
        _record_threshold_state(coefficients, power, state, bar_count, output, first_lane)


@no_alloc_kernel
def _record_threshold_state(
    coefficients: FloatArray,
    power: int,
    state: ThresholdState,
    bar: int,
    output: FilterOutput,
    first_lane: int,
) -> None:
    """Write the state before `bar` as a slow and a fast component of ln sigma."""
    slow = LN_2 / power * log2(state.slow)
    total = LN_2 / power * log2(state.level)
    store(output.log_volatilities[bar], first_lane, load_column(coefficients, OMEGA) + total)
    store(output.states[SLOW], bar, slow)
    store(output.states[FAST], bar, total - slow)


@kernel
def accumulate_log_odds(log_density_ratios: FloatArray) -> FloatArray:
    """Return a member's log odds before each bar and after the last, shape (bar_count + 1,)."""
    log_odds = np.zeros(len(log_density_ratios) + SIMD_WIDTH)
    current = load(log_odds, 0)
    for bar in range(len(log_density_ratios)):
        current = advance_log_odds(current, full_like(current, log_density_ratios[bar]))
        store(log_odds, bar + 1, current)
    return log_odds[: len(log_density_ratios) + 1]
