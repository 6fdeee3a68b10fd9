"""Path simulation under the GARCH family."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from volvane.core.errors import InputError
from volvane.core.estimates import Estimate
from volvane.core.models.base import Columns
from volvane.core.models.error_distributions import build_quantile_tables, transform_shock
from volvane.core.models.garch.divergence import estimate_egarch_state_sd, estimate_log_growth
from volvane.core.models.garch.dynamics import (
    ALPHA_1,
    COLUMNS_PER_LAG,
    EGARCH,
    GARCH,
    MU,
    NORMAL,
    Dynamics,
    simulate_step,
)
from volvane.core.models.garch.specification import (
    MeanRecursion,
    build_parameter_rows,
    get_error_distributions,
    to_states,
    to_variances,
)
from volvane.core.models.model import InnovationFilter
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import inline_kernel, kernel, no_alloc_kernel
from volvane.core.numerics.simd import SIMD_WIDTH, load, store, to_float64
from volvane.core.simulation.log_return_generator import (
    PER_BAR_ADVICE,
    LogReturnGenerator,
    collapse_parameter_sets,
    pack_coefficients,
    validate_log_price_range,
)
from volvane.core.simulation.shocks import Shocks, advance_shocks, load_shock
from volvane.core.simulation.simulator import ParameterValues, TimeGrid

# The coefficients are a parameter row, the initial carry of each lag, the initial X, and then this.
_TABLE_OFFSET = -1
_MAX_LOG_GROWTH = 200  # keeps the estimate of a divergent state finite
_DIVERGENCE_ADVICE = "The variance diverges: reduce the alphas, the gammas or the betas."


class _Settings(NamedTuple):
    """The inputs of a simulation that all paths share.

    Attributes:
        dynamics: The form of the recursion.
        tables: The quantile tables of the errors.
        return_unit: The factor that converts returns to fractions.
        annualization_factor: The square root of the number of bars in a year.
    """

    dynamics: Dynamics
    tables: FloatArray
    return_unit: float
    annualization_factor: float


def build_path_generator(values: ParameterValues, time_grid: TimeGrid) -> LogReturnGenerator:
    """Bind `values` and `time_grid`.

    Raises:
        InputError: The persistence is 1 or more and `values` has no v0, or prices would overflow.
    """
    values = collapse_parameter_sets(values)
    dynamics, rows = build_parameter_rows(values)
    recursion = MeanRecursion.from_rows(dynamics, rows)
    states, carry = _resolve_initial_state(values, dynamics, rows, recursion)

    step_count = time_grid.step_count
    return_unit = float(np.ravel(values.get("return_unit", 1.0))[0])
    decay_rates = np.maximum(1 - recursion.persistence, 1 / step_count)
    if dynamics.variant == EGARCH:
        late_states = (
            states + (recursion.omegas - (1 - recursion.persistence) * states) / decay_rates
        )
    else:
        late_states = recursion.omegas / decay_rates
    calm_states = np.maximum(states, late_states)
    if dynamics.variant == EGARCH:
        shocked_states = calm_states + estimate_egarch_state_sd(rows, decay_rates)
    else:
        shocked_states = calm_states.copy()
        may_diverge = recursion.persistence > 1
        log_growth = estimate_log_growth(dynamics, rows[may_diverge], step_count)
        shocked_states[may_diverge] *= np.exp(np.minimum(log_growth, _MAX_LOG_GROWTH))
    for max_states, advice in ((calm_states, PER_BAR_ADVICE), (shocked_states, _DIVERGENCE_ADVICE)):
        validate_log_price_range(
            drift=step_count * return_unit * rows[:, MU],
            variance=step_count * return_unit**2 * to_variances(dynamics.variant, rows, max_states),
            advice=advice,
        )
    tables, table_offsets = build_quantile_tables(get_error_distributions(dynamics.errors, rows))
    settings = _Settings(dynamics, tables, return_unit, annualization_factor=time_grid.dt**-0.5)
    extra_cost = 0.5 * (dynamics.errors != NORMAL) + (dynamics.variant != GARCH)
    return LogReturnGenerator(
        simulate_log_returns=partial(_simulate_log_returns, settings),
        coefficients=pack_coefficients(*rows.T, *carry.T, states, table_offsets),
        relative_cost=0.8 + 0.2 * dynamics.lag_count + extra_cost,
        shock_count=1,
    )


def build_innovation_filter(values: Mapping[str, float]) -> InnovationFilter:
    """Bind `values`, for errors that the caller supplies."""
    dynamics, rows = build_parameter_rows(values)
    recursion = MeanRecursion.from_rows(dynamics, rows)
    states, carry = _resolve_initial_state(values, dynamics, rows, recursion)
    coefficient_sets = pack_coefficients(*rows.T, *carry.T, states, 0.0)
    return partial(_filter_innovations, dynamics, coefficient_sets)


def sample_final_state(
    derived: Mapping[str, Estimate], draw_count: int, _rng: np.random.Generator
) -> Columns:
    """Return `draw_count` copies of the state in `derived`, which the returns determine exactly."""
    state = {name: value for name, value in derived.items() if name.startswith("carry")}
    state["v0"] = derived["next_variance"]
    return {name: np.full(draw_count, value.estimate) for name, value in state.items()}


def set_initial_volatility(
    values: ParameterValues, volatility: float, dt: float
) -> ParameterValues:
    """Return `values` with the annual `volatility` in the first bar and in all earlier ones."""
    parameters = {name: value for name, value in values.items() if not name.startswith("carry")}
    return parameters | {"v0": (volatility / values.get("return_unit", 1.0)) ** 2 * dt}


def _resolve_initial_state(
    values: ParameterValues, dynamics: Dynamics, rows: FloatArray, recursion: MeanRecursion
) -> tuple[FloatArray, FloatArray]:
    """Return X of the first bar (row_count,) and the carry (row_count, lag_count)."""
    if "v0" in values:
        states = to_states(dynamics.variant, rows, values["v0"])
    elif (persistence := recursion.persistence.max()) < 1:
        states = recursion.compute_long_run_states()
    else:
        raise InputError(
            f"At a persistence of {persistence:g} there is no long-run variance to start from. "
            "Give v0, the variance of the first bar.",
            field="parameters",
        )
    carry = recursion.compute_steady_carry(states)
    carry[:, -1] = recursion.omegas
    for lag in range(1, dynamics.lag_count):
        carry[:, lag - 1] = values.get(f"carry_{lag}", carry[:, lag - 1])
    return states, carry


@inline_kernel
def _copy_initial_states(
    coefficient_sets: FloatArray, lag_count: int, first_group: int, group_count: int
) -> FloatArray:
    """Return the carry and then X of each group: (group_count, lag_count + 1, SIMD_WIDTH)."""
    states = np.empty((group_count, lag_count + 1, SIMD_WIDTH))
    first_column = ALPHA_1 + COLUMNS_PER_LAG * lag_count
    for group in range(group_count):
        set_index = (first_group + group) % len(coefficient_sets)
        for column in range(lag_count + 1):
            offset = (set_index * coefficient_sets.shape[1] + first_column + column) * SIMD_WIDTH
            store(
                states,
                (group * (lag_count + 1) + column) * SIMD_WIDTH,
                load(coefficient_sets, offset),
            )
    return states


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
    lag_count = settings.dynamics.lag_count
    states = _copy_initial_states(coefficient_sets, lag_count, first_group, len(log_returns))
    buffers = (states, log_returns, volatilities, np.empty(SIMD_WIDTH))
    _simulate_bars(settings, coefficient_sets, shocks, first_group, buffers)


@no_alloc_kernel
def _simulate_bars(
    settings: _Settings,
    coefficient_sets: FloatArray,
    shocks: Shocks,
    first_group: int,
    buffers: tuple[FloatArray, FloatArray, FloatArray, FloatArray],
) -> None:
    states, log_returns, volatilities, scratch = buffers
    first_set = first_group % len(coefficient_sets)
    for bar in range(1, log_returns.shape[1]):
        advance_shocks(shocks, bar)
        set_index = first_set
        for group in range(len(log_returns)):
            coefficients = coefficient_sets[set_index]
            set_index = set_index + 1 if set_index + 1 < len(coefficient_sets) else 0
            error = to_float64(load_shock(shocks, group, bar, 0))
            if settings.dynamics.errors != NORMAL:
                table_offset = load(coefficients[_TABLE_OFFSET], 0)
                error = transform_shock(error, settings.tables, table_offset, scratch)
            volatility, shock, next_state = simulate_step(
                coefficients, states[group], settings.dynamics, load(states[group, -1], 0), error
            )
            store(states[group, -1], 0, next_state)
            log_return = load(coefficients[MU], 0) + shock
            store(log_returns[group, bar], 0, settings.return_unit * log_return)
            if len(volatilities):
                store(volatilities[group, bar], 0, settings.annualization_factor * volatility)


@kernel
def _filter_innovations(
    dynamics: Dynamics, coefficient_sets: FloatArray, innovations: RealArray
) -> None:
    """Apply an `InnovationFilter` to `innovations`."""
    group_count = innovations.shape[1] // SIMD_WIDTH
    states = _copy_initial_states(coefficient_sets, dynamics.lag_count, 0, group_count)
    _filter_bars(dynamics, coefficient_sets[0], states, innovations)


@no_alloc_kernel
def _filter_bars(
    dynamics: Dynamics, coefficients: FloatArray, states: FloatArray, innovations: RealArray
) -> None:
    for bar in range(len(innovations)):
        for group in range(len(states)):
            error = to_float64(load(innovations[bar], group * SIMD_WIDTH))
            _, shock, next_state = simulate_step(
                coefficients, states[group], dynamics, load(states[group, -1], 0), error
            )
            store(states[group, -1], 0, next_state)
            store(innovations[bar], group * SIMD_WIDTH, shock)
