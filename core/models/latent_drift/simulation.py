"""Path simulation under latent drift, with the exact transition of the drift at each bar."""

import math
from collections.abc import Mapping

import numpy as np

from volvane.core.estimates import Estimate
from volvane.core.models.base import Columns
from volvane.core.models.latent_drift.parameters import PARAMETER_NAMES
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import SIMD_WIDTH, SimdVector, load, store, to_float64
from volvane.core.simulation.log_return_generator import (
    ANNUAL_ADVICE,
    LogReturnGenerator,
    gather_group_coefficients,
    pack_coefficients,
    stack_parameter_sets,
    validate_log_price_range,
)
from volvane.core.simulation.shocks import Shocks, advance_shocks, load_shock
from volvane.core.simulation.simulator import ParameterValues, TimeGrid, sample_estimate

# Offsets into the coefficients of one group. The first is the state, mu - mu_bar.
_DEVIATION, _DECAY, _SHOCK_SD, _MU_BAR, _ITO_CORRECTION, _DT, _NOISE_SD, _GROUP_STRIDE = range(
    0, 8 * SIMD_WIDTH, SIMD_WIDTH
)


def build_path_generator(values: ParameterValues, time_grid: TimeGrid) -> LogReturnGenerator:
    """Build a generator on `time_grid` for the annual parameters `values`.

    Raises:
        InputError: Prices would overflow.
    """
    values = {"reversion": 1.0, "mu0": values["mu_bar"]} | dict(values)
    parameter_sets = stack_parameter_sets(values, (*PARAMETER_NAMES, "mu0"))
    sigma, reversion, mu_bar, sigma_mu, mu0 = parameter_sets.T
    dt = time_grid.dt
    horizon_years = time_grid.step_count * dt
    decay_years = np.minimum(1 / reversion, horizon_years)
    max_mean_drift = np.abs(mu_bar) * horizon_years + np.abs(mu0 - mu_bar) * decay_years
    validate_log_price_range(
        drift=max_mean_drift + 6 * sigma_mu * decay_years * math.sqrt(horizon_years),
        variance=sigma**2 * horizon_years,
        advice=ANNUAL_ADVICE,
    )

    decay = np.exp(-reversion * dt)
    shock_sd = sigma_mu * np.sqrt(-np.expm1(-2 * reversion * dt) / (2 * reversion))
    coefficients = pack_coefficients(
        mu0 - mu_bar, decay, shock_sd, mu_bar, sigma**2 / 2, dt, sigma * math.sqrt(dt)
    )
    return LogReturnGenerator(
        simulate_log_returns=_simulate_log_returns,
        coefficients=coefficients,
        relative_cost=1.0,
        shock_count=2,
    )


def sample_final_state(
    derived: Mapping[str, Estimate], draw_count: int, rng: np.random.Generator
) -> Columns:
    """Return `draw_count` draws of the drift of the next bar, from its estimate in `derived`."""
    return {"mu0": sample_estimate(derived["current_drift"], draw_count, rng)}


@kernel
def _simulate_log_returns(
    coefficient_sets: FloatArray,
    shocks: Shocks,
    first_group: int,
    log_returns: FloatArray,
    states: FloatArray,
) -> None:
    """Simulate consecutive groups of `SIMD_WIDTH` paths.

    Args:
        coefficient_sets: (set_count, coefficient_count, SIMD_WIDTH) From `build_path_generator`.
        shocks: For each bar, the shock of the price and then that of the drift.
        first_group: The index of the first group, which selects the sets.
        log_returns: (group_count, bar_count, SIMD_WIDTH) Output, from bar 1.
        states: Output of the same shape for the annual drift, or an empty array to skip it.
    """
    group_count, bar_count, _ = log_returns.shape
    coefficients = gather_group_coefficients(coefficient_sets, first_group, group_count)
    for bar in range(1, bar_count):
        advance_shocks(shocks, bar)
        for group in range(group_count):
            group_offset = group * _GROUP_STRIDE
            output_offset = (group * bar_count + bar) * SIMD_WIDTH
            deviation = load(coefficients, group_offset + _DEVIATION)
            next_deviation, log_return = _take_step(
                coefficients,
                group_offset,
                deviation,
                price_shock=to_float64(load_shock(shocks, group, bar, 0)),
                drift_shock=to_float64(load_shock(shocks, group, bar, 1)),
            )
            store(coefficients, group_offset + _DEVIATION, next_deviation)
            store(log_returns, output_offset, log_return)
            if len(states):
                store(states, output_offset, load(coefficients, group_offset + _MU_BAR) + deviation)


@no_alloc_kernel
def _take_step(
    coefficients: FloatArray,
    offset: int,
    deviation: SimdVector,
    price_shock: SimdVector,
    drift_shock: SimdVector,
) -> tuple[SimdVector, SimdVector]:
    """Return the next `deviation` and the log return, with the `coefficients` at `offset`."""
    drift = load(coefficients, offset + _MU_BAR) + deviation
    log_drift = drift - load(coefficients, offset + _ITO_CORRECTION)
    noise = load(coefficients, offset + _NOISE_SD) * price_shock
    drift_innovation = load(coefficients, offset + _SHOCK_SD) * drift_shock
    next_deviation = load(coefficients, offset + _DECAY) * deviation + drift_innovation
    return next_deviation, log_drift * load(coefficients, offset + _DT) + noise
