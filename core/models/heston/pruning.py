"""The pruning depth of each bar: the size below which the lattice filter skips a term.

An improbable volatility matters when an extreme return is about to make it probable. The filter
computes a likelihood, not a trading signal, so it may use later returns to choose which terms to
keep. That look-ahead affects only its accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from volvane.core.models.heston.dynamics import Dynamics
from volvane.core.models.heston.lattice import Resolution
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import inline_kernel
from volvane.core.numerics.simd import SIMD_WIDTH, load, store
from volvane.core.numerics.simd_math import LOG2_E, log2

_VARIANCE_DECAY = 0.9  # per bar, in the moving average of squared returns
_SURPRISAL_DECAY = 0.85  # per bar, in the effect of a return's surprisal on earlier bars


class FilterData(NamedTuple):
    """The log returns, with the statistics that do not depend on the model's parameters.

    Attributes:
        log_returns: (bar_count,) The log return of each bar.
        rounding_variance: The variance that the rounding of prices adds to each log return.
        return_scale: The standard deviation of the returns. Densities are per this unit.
        min_return, max_return: The extremes of `log_returns`.
        conditioning_count: The number of leading returns that a likelihood is conditional on.
    """

    log_returns: FloatArray
    rounding_variance: float
    return_scale: float
    min_return: float
    max_return: float
    conditioning_count: int = 0


def prepare_filter_data(log_returns: FloatArray, return_tick: float) -> FilterData:
    """Summarise `log_returns`, whose prices are rounded to a relative step of `return_tick`."""
    log_returns = np.array(log_returns, dtype=np.float64)
    return FilterData(
        log_returns=log_returns,
        rounding_variance=return_tick**2 / 6,  # two uniform errors, each of variance tick² / 12
        return_scale=float(log_returns.std()),
        min_return=float(log_returns.min()),
        max_return=float(log_returns.max()),
    )


@inline_kernel
def _compute_recent_variances(data: FilterData, drift: float) -> FloatArray:
    """Return, for each bar, a moving average of the earlier (log return - `drift`)².

    `SIMD_WIDTH` ones follow, so that vectors can load every bar.
    """
    log_returns = data.log_returns
    min_variance = (0.02 * data.return_scale) ** 2 + data.rounding_variance
    initial_count = min(len(log_returns), 10)
    average = 0.0
    for bar in range(initial_count):
        average += (log_returns[bar] - drift) ** 2 / initial_count
    variances = np.ones(len(log_returns) + SIMD_WIDTH)
    for bar in range(len(log_returns)):
        variances[bar] = average + min_variance
        squared_residual = (log_returns[bar] - drift) ** 2
        average = _VARIANCE_DECAY * average + (1 - _VARIANCE_DECAY) * squared_residual
    return variances


@inline_kernel
def compute_pruning_depths(model: Dynamics, data: FilterData, resolution: Resolution) -> FloatArray:
    """Return the depth in bits of each bar of `data`. Terms below 2^-depth are skipped."""
    drift = model.mu * model.dt
    recent_variances = _compute_recent_variances(data, drift)
    jump_probability = min(model.jump_intensity * model.dt, 1.0)
    jump_penalty = 1 - math.log(jump_probability) if jump_probability > 0 else math.inf
    # In a turbulent period the recent variance exceeds what `model` expects. Capping it keeps the
    # surprisal of those returns as high as it is under `model`.
    max_variance = (model.theta + model.sigma**2 / model.kappa) * model.dt + data.rounding_variance
    log2_return_scale = math.log2(data.return_scale)
    depths = np.empty(len(data.log_returns))
    log2_variances = np.empty_like(recent_variances)
    for bar in range(0, len(depths), SIMD_WIDTH):
        store(log2_variances, bar, log2(load(recent_variances, bar)))
    surprisal_ahead = 0.0
    for bar in range(len(depths) - 1, -1, -1):
        residual = data.log_returns[bar] - drift
        variance = min(recent_variances[bar], max_variance)
        surprisal = 0.5 * residual**2 / variance
        if surprisal > jump_penalty:
            jump_variance = variance + model.jump_sd**2
            jump_surprisal = 0.5 * (
                (residual - model.jump_mean) ** 2 / jump_variance
                + math.log(jump_variance / variance)
            )
            surprisal = min(surprisal, jump_penalty + jump_surprisal)
        surprisal *= LOG2_E
        surprisal_ahead = surprisal + _SURPRISAL_DECAY * max(surprisal_ahead - 1, 0.0)
        # A bar's own surprisal lowers all its terms, so it counts in full at every resolution.
        extra_depth = max(resolution.depth_per_surprisal * surprisal_ahead, surprisal)
        log2_recent_sd = 0.5 * log2_variances[bar] - log2_return_scale
        depths[bar] = min(
            resolution.base_depth + extra_depth + log2_recent_sd, resolution.max_depth
        )
    return depths
