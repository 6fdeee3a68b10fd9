"""Path simulation under the ensemble.

At each bar one member, drawn by weight, supplies the volatility and the error. Every member then
filters that return, and the weights move as they do on real prices. No range is simulated: its
surprise is the part that the return implies, plus independent noise.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from volvane.core.estimates import Estimate
from volvane.core.models.base import Columns
from volvane.core.models.ensemble import dynamics
from volvane.core.models.ensemble.dynamics import (
    BARS_PER_WEEK,
    MAX_COMPONENT,
    MU,
    NU,
    OMEGA,
    SKEW,
    ScoreState,
    ThresholdState,
    exp,
    load_column,
)
from volvane.core.models.ensemble.parameters import (
    MEAN_STATE_NAMES,
    SEASON_NAMES,
    STATE_PREFIX,
    Members,
)
from volvane.core.models.error_distributions import (
    ErrorDistribution,
    build_quantile_tables,
    transform_shock,
)
from volvane.core.models.model import InnovationFilter
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    full_like,
    load,
    sqrt,
    store,
    to_float64,
    where_less,
)
from volvane.core.numerics.simd_math import LN_2, log2
from volvane.core.simulation.log_return_generator import (
    PER_BAR_ADVICE,
    LogReturnGenerator,
    collapse_parameter_sets,
    pack_coefficients,
    validate_log_price_range,
)
from volvane.core.simulation.shocks import Shocks, advance_shocks, load_shock, to_uniform
from volvane.core.simulation.simulator import ParameterValues, TimeGrid

# The columns of a path's state. TARCH and then GJR each have a slow level, a level and log odds.
_SLOW, _FAST, _MEAN_FAST, _MEAN_SLOW, _FIRST_SEASON = range(5)
_FIRST_THRESHOLD_COLUMN = _FIRST_SEASON + BARS_PER_WEEK
_COLUMNS_PER_THRESHOLD = 3
_RANGE_NOISE_SD = 0.28  # of d given the return, on daily bars


class _Settings(NamedTuple):
    """The inputs of a simulation besides the members' coefficients.

    Attributes:
        initial_states: (set_count, column_count, SIMD_WIDTH)
        tables: The quantile tables of the errors.
        table_offsets: (set_count, member_count, SIMD_WIDTH)
        has_range_noise: Whether the last shock of each bar is the noise of its range.
        return_unit: The factor that converts returns to fractions.
        periods_per_year: Annualises the recorded volatility.
    """

    initial_states: FloatArray
    tables: FloatArray
    table_offsets: FloatArray
    has_range_noise: bool
    return_unit: float
    periods_per_year: float


class _BarForecast(NamedTuple):
    """The distribution of one bar's return. With one member, TARCH and GJR have no weight.

    Attributes:
        mean: m.
        log_volatility: ln sigma of the score-driven member.
        volatilities: sigma of each member.
        weights: The weight of TARCH and of GJR.
        season_factor: exp(season).
    """

    mean: SimdVector
    log_volatility: SimdVector
    volatilities: tuple[SimdVector, SimdVector, SimdVector]
    weights: tuple[SimdVector, SimdVector]
    season_factor: SimdVector


def build_path_generator(
    members: Members, values: ParameterValues, time_grid: TimeGrid
) -> LogReturnGenerator:
    """Bind `members` to `values` and `time_grid`. Raises `InputError` if prices would overflow."""
    values = collapse_parameter_sets(values)
    rows, initial_states = _arrange_values(members, values)
    return_unit = float(np.ravel(values.get("return_unit", 1.0))[0])
    max_variance = np.maximum(np.exp(2 * rows[:, :, OMEGA].max(axis=0)), values.get("v0", 0.0))
    validate_log_price_range(
        drift=time_grid.step_count * return_unit * rows[0, :, MU],
        variance=time_grid.step_count * return_unit**2 * max_variance,
        advice=PER_BAR_ADVICE,
    )
    shapes = rows[:, :, [NU, SKEW]].reshape(-1, 2).tolist()
    tables, table_offsets = build_quantile_tables([ErrorDistribution(*shape) for shape in shapes])
    settings = _Settings(
        initial_states=initial_states,
        tables=tables,
        table_offsets=pack_coefficients(*table_offsets.reshape(len(members), -1)),
        has_range_noise=bool(rows[:, :, [dynamics.G_SLOW, dynamics.G_FAST]].any()),
        return_unit=return_unit,
        periods_per_year=1 / time_grid.dt,
    )
    return LogReturnGenerator(
        simulate_log_returns=partial(_simulate_log_returns, settings),
        coefficients=_build_coefficient_sets(rows),
        relative_cost=2.0 * len(members),
        shock_count=1 + (len(members) > 1) + settings.has_range_noise,
    )


def build_innovation_filter(members: Members, values: Mapping[str, float]) -> InnovationFilter:
    """Bind `members` to `values`, for errors that the caller supplies."""
    rows, initial_states = _arrange_values(members, values)
    return partial(_filter_innovations, _build_coefficient_sets(rows)[0], initial_states[0])


def sample_final_state(
    derived: Mapping[str, Estimate], draw_count: int, _rng: np.random.Generator
) -> Columns:
    """Return `draw_count` copies of the state in `derived`, which the returns determine exactly."""
    return {
        name: np.full(draw_count, value.estimate)
        for name, value in derived.items()
        if name.startswith(STATE_PREFIX)
    }


def set_initial_volatility(
    values: ParameterValues, volatility: float, dt: float
) -> ParameterValues:
    """Return `values` with the annual `volatility` in the first bar."""
    return {**values, "v0": (volatility / values.get("return_unit", 1.0)) ** 2 * dt}


def _build_coefficient_sets(rows: FloatArray) -> FloatArray:
    """Return the coefficients of `rows`: (set_count, member_count, column_count, SIMD_WIDTH)."""
    return np.stack([dynamics.build_coefficients(member_rows) for member_rows in rows], axis=1)


def _arrange_values(members: Members, values: ParameterValues) -> tuple[FloatArray, FloatArray]:
    """Return the parameter rows of each member, and the initial states in lanes.

    If `values` has v0, each member's two components move equally to give it that variance.
    """
    set_count = max(np.size(value) for value in values.values())
    rows = np.array([member.build_rows(values, set_count) for member in members])
    seasons = [values.get(name, 0.0) for name in SEASON_NAMES]
    columns = []
    for member, member_rows in zip(members, rows, strict=True):
        slow = np.full(set_count, values.get(member.get_state_name("slow"), 0.0))
        fast = np.full(set_count, values.get(member.get_state_name("fast"), 0.0))
        if "v0" in values:
            gap = np.log(values["v0"]) / 2 - (member_rows[:, OMEGA] + seasons[0] + slow + fast)
            slow += gap / 2
            fast += gap / 2
        slow, fast = np.clip([slow, fast], -MAX_COMPONENT, MAX_COMPONENT)
        if member is members[0]:
            columns += [slow, fast, *(values.get(name, 0.0) for name in MEAN_STATE_NAMES), *seasons]
        else:
            log_odds = values.get(member.get_state_name("log_odds"), 0.0)
            columns += [np.exp(member.power * slow), np.exp(member.power * (slow + fast)), log_odds]
    return rows, pack_coefficients(*columns)


@no_alloc_kernel
def _load_score_state(state: FloatArray) -> ScoreState:
    return ScoreState(
        load_column(state, _SLOW),
        load_column(state, _FAST),
        load_column(state, _MEAN_FAST),
        load_column(state, _MEAN_SLOW),
    )


@no_alloc_kernel
def _load_threshold_state(state: FloatArray, power: int) -> tuple[ThresholdState, SimdVector]:
    """Return the state and the log odds of the member with `power`, which is also its index."""
    column = _FIRST_THRESHOLD_COLUMN + (power - 1) * _COLUMNS_PER_THRESHOLD
    levels = ThresholdState(load_column(state, column), load_column(state, column + 1))
    return levels, load_column(state, column + 2)


@no_alloc_kernel
def _forecast_threshold(
    coefficients: FloatArray, state: FloatArray, power: int
) -> tuple[SimdVector, SimdVector]:
    """Return sigma / exp(season) and the odds of the member with `power`."""
    levels, log_odds = _load_threshold_state(state, power)
    inverse_base = load_column(coefficients[power], dynamics.INVERSE_BASE_VOLATILITY)
    return dynamics.compute_relative_volatility(power, levels) / inverse_base, exp(log_odds)


@no_alloc_kernel
def _forecast_bar(coefficients: FloatArray, state: FloatArray, day: int) -> _BarForecast:
    """Forecast a bar on `day` of the week, from each member's `coefficients` and the `state`."""
    score_state = _load_score_state(state)
    season = load_column(state, _FIRST_SEASON + day)
    log_volatility = dynamics.compute_log_volatility(coefficients[0], score_state, season)
    volatility = exp(log_volatility)
    mean = dynamics.compute_mean(coefficients[0], score_state)
    zero = full_like(season, 0)
    if len(coefficients) == 1:
        return _BarForecast(mean, log_volatility, (volatility, zero, zero), (zero, zero), zero)
    season_factor = exp(season)
    tarch_volatility, tarch_odds = _forecast_threshold(coefficients, state, 1)
    gjr_volatility, gjr_odds = _forecast_threshold(coefficients, state, 2)
    score_weight = 1 / (1 + tarch_odds + gjr_odds)
    return _BarForecast(
        mean,
        log_volatility,
        (volatility, season_factor * tarch_volatility, season_factor * gjr_volatility),
        (score_weight * tarch_odds, score_weight * gjr_odds),
        season_factor,
    )


@no_alloc_kernel
def _compute_mixture_variance(forecast: _BarForecast) -> SimdVector:
    score, tarch, gjr = forecast.volatilities
    tarch_weight, gjr_weight = forecast.weights
    score_term = (1 - tarch_weight - gjr_weight) * score * score
    return score_term + tarch_weight * tarch * tarch + gjr_weight * gjr * gjr


@no_alloc_kernel
def _advance_state(
    coefficients: FloatArray,
    state: FloatArray,
    day: int,
    forecast: _BarForecast,
    shocks: tuple[SimdVector, SimdVector],
) -> None:
    """Update `state` in place after a bar whose `shocks` are y - m and the noise in d."""
    shock, range_noise = shocks
    scores = dynamics.compute_error_scores(coefficients[0], shock / forecast.volatilities[0])
    range_surprise = dynamics.impute_range_surprise(scores.scale_score) + range_noise
    score_state = dynamics.advance_score_state(
        coefficients[0], _load_score_state(state), shock, scores, range_surprise
    )
    for column in range(len(score_state)):
        store(state[column], 0, score_state[column])
    season = load_column(state, _FIRST_SEASON + day)
    next_season = dynamics.advance_season(coefficients[0], season, range_surprise)
    store(state[_FIRST_SEASON + day], 0, next_season)
    if len(coefficients) == 1:
        return

    score_log_density = dynamics.compute_tail_term(coefficients[0], scores.tail_factor)
    score_log_density += load_column(coefficients[0], dynamics.LOG_NORMALIZER)
    score_log_density -= forecast.log_volatility
    adjusted_shock = shock / forecast.season_factor
    for power in range(1, len(coefficients)):
        member = coefficients[power]
        volatility = forecast.volatilities[power]
        tail_factor = dynamics.compute_error_scores(member, shock / volatility).tail_factor
        log_density = dynamics.compute_tail_term(member, tail_factor)
        log_density += load_column(member, dynamics.LOG_NORMALIZER) - LN_2 * log2(volatility)
        levels, log_odds = _load_threshold_state(state, power)
        relative_shock = adjusted_shock * load_column(member, dynamics.INVERSE_BASE_VOLATILITY)
        size_surprise, sign_surprise = dynamics.compute_return_surprises(
            member, power, levels, relative_shock
        )
        level_noise = power * levels.level * range_noise
        level_surprise = dynamics.impute_range_surprise(size_surprise) + level_noise
        surprises = (size_surprise, sign_surprise, level_surprise)
        levels = dynamics.advance_threshold_state(member, power, levels, surprises)
        log_odds = dynamics.advance_log_odds(log_odds, log_density - score_log_density)
        column = _FIRST_THRESHOLD_COLUMN + (power - 1) * _COLUMNS_PER_THRESHOLD
        store(state[column], 0, levels.slow)
        store(state[column + 1], 0, levels.level)
        store(state[column + 2], 0, log_odds)


@no_alloc_kernel
def _select_member(
    forecast: _BarForecast, uniform: SimdVector, choices: tuple[SimdVector, SimdVector, SimdVector]
) -> SimdVector:
    """Return the entry of `choices` of the member that `uniform` draws in each lane."""
    tarch_weight, gjr_weight = forecast.weights
    other_choice = where_less(uniform, tarch_weight + gjr_weight, choices[2], choices[0])
    choice: SimdVector = where_less(uniform, tarch_weight, choices[1], other_choice)
    return choice


@kernel
def _simulate_log_returns(
    settings: _Settings,
    coefficient_sets: FloatArray,
    shocks: Shocks,
    first_group: int,
    log_returns: FloatArray,
    volatilities: FloatArray,
) -> None:
    """Simulate consecutive groups of paths: a `LogReturnKernel`, once `settings` is bound."""
    group_count, bar_count, _ = log_returns.shape
    states = np.empty((group_count, *settings.initial_states.shape[1:]))
    for group in range(group_count):
        initial_state = settings.initial_states[(first_group + group) % len(coefficient_sets)]
        for column in range(len(initial_state)):
            store(states[group, column], 0, load_column(initial_state, column))
    buffers = (states, log_returns, volatilities, np.empty(SIMD_WIDTH))
    for bar in range(1, bar_count):
        advance_shocks(shocks, bar)
        for group in range(group_count):
            indices = ((first_group + group) % len(coefficient_sets), group, bar)
            _simulate_bar(settings, coefficient_sets, shocks, indices, buffers)


@no_alloc_kernel
def _simulate_bar(
    settings: _Settings,
    coefficient_sets: FloatArray,
    shocks: Shocks,
    indices: tuple[int, int, int],
    buffers: tuple[FloatArray, FloatArray, FloatArray, FloatArray],
) -> None:
    """Simulate one bar of one group. `indices` are those of its set, the group and the bar."""
    set_index, group, bar = indices
    states, log_returns, volatilities, scratch = buffers
    coefficients = coefficient_sets[set_index]
    state = states[group]
    day = (bar - 1) % BARS_PER_WEEK
    forecast = _forecast_bar(coefficients, state, day)
    table_offsets = settings.table_offsets[set_index]
    table_offset = load_column(table_offsets, 0)
    volatility = forecast.volatilities[0]
    is_mixture = len(coefficients) > 1
    if is_mixture:
        uniform = to_float64(to_uniform(load_shock(shocks, group, bar, 1)))
        offsets = (table_offset, load_column(table_offsets, 1), load_column(table_offsets, 2))
        table_offset = _select_member(forecast, uniform, offsets)
        volatility = _select_member(forecast, uniform, forecast.volatilities)
    price_shock = to_float64(load_shock(shocks, group, bar, 0))
    shock = volatility * transform_shock(price_shock, settings.tables, table_offset, scratch)
    range_noise = full_like(shock, 0)
    if settings.has_range_noise:
        range_noise = _RANGE_NOISE_SD * to_float64(load_shock(shocks, group, bar, 1 + is_mixture))
    log_return = forecast.mean + shock
    store(log_returns[group, bar], 0, settings.return_unit * log_return)
    if len(volatilities):
        annual_variance = _compute_mixture_variance(forecast) * settings.periods_per_year
        store(volatilities[group, bar], 0, sqrt(annual_variance))
    _advance_state(coefficients, state, day, forecast, (shock, range_noise))


@kernel
def _filter_innovations(
    coefficients: FloatArray, initial_state: FloatArray, innovations: RealArray
) -> None:
    """Apply an `InnovationFilter` to `innovations`, for one group of paths at a time."""
    bar_count, path_count = innovations.shape
    state = np.empty(initial_state.shape)
    for first_path in range(0, path_count, SIMD_WIDTH):
        for column in range(len(state)):
            store(state, column * SIMD_WIDTH, load_column(initial_state, column))
        for bar in range(bar_count):
            offset = bar * path_count + first_path
            forecast = _forecast_bar(coefficients, state, bar % BARS_PER_WEEK)
            volatility = sqrt(_compute_mixture_variance(forecast))
            shock = volatility * to_float64(load(innovations, offset))
            store(innovations, offset, forecast.mean - load_column(coefficients[0], MU) + shock)
            shocks = (shock, full_like(shock, 0))
            _advance_state(coefficients, state, bar % BARS_PER_WEEK, forecast, shocks)
