"""Path simulation under stochastic leverage."""

from collections.abc import Mapping

import numpy as np

from volvane.core.estimates import Estimate
from volvane.core.models.base import Columns
from volvane.core.models.stochastic_leverage.dynamics import (
    MAX_LOG_VARIANCE,
    clip_magnitude,
    compute_log_variance_moments,
)
from volvane.core.models.stochastic_leverage.parameters import PARAMETER_NAMES
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import SIMD_WIDTH, SimdVector, load, store, to_float64
from volvane.core.numerics.simd_math import LOG2_E, exp2
from volvane.core.simulation.log_return_generator import (
    PER_BAR_ADVICE,
    LogReturnGenerator,
    gather_group_coefficients,
    pack_coefficients,
    stack_parameter_sets,
    validate_log_price_range,
)
from volvane.core.simulation.shocks import Shocks, advance_shocks, load_shock
from volvane.core.simulation.simulator import ParameterValues, TimeGrid, sample_estimate

# Offsets into the coefficients of one group. The first three are the state.
_G, _H, _Z, _SIGMA_NU, _INTERCEPT, _PHI, _S, _MU, _RETURN_UNIT, _ANNUAL_SCALE = range(
    0, 10 * SIMD_WIDTH, SIMD_WIDTH
)
_GROUP_STRIDE = 10 * SIMD_WIDTH


def build_path_generator(values: ParameterValues, time_grid: TimeGrid) -> LogReturnGenerator:
    """Build a generator on `time_grid` for the per-bar parameters `values`.

    Raises:
        InputError: Prices would overflow.
    """
    defaults = {"mu": 0.0, "z0": 0.0, "return_unit": 1.0}
    parameter_sets = stack_parameter_sets(defaults | dict(values), (*PARAMETER_NAMES, *defaults))
    sigma_nu, mu_h, phi, sigma_eta, g0, h0, mu, z0, return_unit = parameter_sets.T
    variance_per_bar = return_unit**2 * np.exp(np.maximum(mu_h, mu_h + phi * (h0 - mu_h)))
    validate_log_price_range(
        drift=time_grid.step_count * return_unit * mu,
        variance=time_grid.step_count * variance_per_bar,
        advice=PER_BAR_ADVICE,
    )

    intercept = mu_h * (1 - phi)
    s = sigma_eta * np.sqrt(1 - phi**2)
    coefficients = pack_coefficients(
        g0, h0, z0, sigma_nu, intercept, phi, s, mu, return_unit, time_grid.dt**-0.5
    )
    return LogReturnGenerator(
        simulate_log_returns=_simulate_log_returns,
        coefficients=coefficients,
        relative_cost=1.5,
        shock_count=3,
    )


def sample_final_state(
    derived: Mapping[str, Estimate], draw_count: int, rng: np.random.Generator
) -> Columns:
    """Return `draw_count` draws of G, H and z at the last bar, from their estimates in `derived`.

    The last return is known, so H determines z.
    """
    g0 = sample_estimate(derived["last_g"], draw_count, rng)
    h0 = sample_estimate(derived["last_h"], draw_count, rng)
    z0 = derived["last_z"].estimate * np.exp((derived["last_h"].estimate - h0) / 2)
    return {"g0": np.clip(g0, -10, 10), "h0": h0, "z0": z0}


def set_initial_volatility(
    values: ParameterValues, volatility: float, dt: float
) -> ParameterValues:
    """Return `values` with the h0 at which E[exp(H_1)] is the variance of `volatility`."""
    phi = np.maximum(values["phi"], 1e-3)
    log_variance = np.log((volatility / values.get("return_unit", 1.0)) ** 2 * dt)
    h_variance = values["sigma_eta"] ** 2 * (1 - phi**2) / np.cosh(values["g0"]) ** 2
    h0 = (log_variance - h_variance / 2 - values["mu_h"] * (1 - phi)) / phi
    return {**values, "h0": h0, "z0": 0.0}


@kernel
def _simulate_log_returns(
    coefficient_sets: FloatArray,
    shocks: Shocks,
    first_group: int,
    log_returns: FloatArray,
    states: FloatArray,
) -> None:
    """Simulate consecutive groups of `SIMD_WIDTH` paths, in float32.

    Args:
        coefficient_sets: (set_count, coefficient_count, SIMD_WIDTH) From `build_path_generator`.
        shocks: For each bar, the shocks of the price, of H and of G.
        first_group: The index of the first group, which selects the sets.
        log_returns: (group_count, bar_count, SIMD_WIDTH) Output, from bar 1.
        states: Output of the same shape for the annual volatility, or an empty array to skip it.
    """
    group_count, bar_count, _ = log_returns.shape
    coefficients = gather_group_coefficients(coefficient_sets, first_group, group_count).astype(
        np.float32
    )
    for bar in range(1, bar_count):
        advance_shocks(shocks, bar)
        for group in range(group_count):
            group_offset = group * _GROUP_STRIDE
            output_offset = (group * bar_count + bar) * SIMD_WIDTH

            g, h = _take_step(
                coefficients,
                group_offset,
                h_shock=load_shock(shocks, group, bar, 1),
                g_shock=load_shock(shocks, group, bar, 2),
            )
            z = load_shock(shocks, group, bar, 0)
            store(coefficients, group_offset + _G, g)
            store(coefficients, group_offset + _H, h)
            store(coefficients, group_offset + _Z, z)

            return_sd = exp2((0.5 * LOG2_E) * h)
            return_unit = load(coefficients, group_offset + _RETURN_UNIT)
            mu = load(coefficients, group_offset + _MU)
            store(log_returns, output_offset, to_float64(return_unit * (mu + return_sd * z)))
            if len(states):
                annual_scale = load(coefficients, group_offset + _ANNUAL_SCALE)
                store(states, output_offset, return_sd * annual_scale)


@no_alloc_kernel
def _take_step(
    coefficients: RealArray, offset: int, h_shock: SimdVector, g_shock: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Return the next G and H, from the state and the parameters in `coefficients` at `offset`."""
    g = load(coefficients, offset + _G) + load(coefficients, offset + _SIGMA_NU) * g_shock
    h_mean, h_sd = compute_log_variance_moments(
        g,
        h=load(coefficients, offset + _H),
        z=load(coefficients, offset + _Z),
        intercept=load(coefficients, offset + _INTERCEPT),
        phi=load(coefficients, offset + _PHI),
        s=load(coefficients, offset + _S),
    )
    return g, clip_magnitude(h_mean + h_sd * h_shock, MAX_LOG_VARIANCE)
