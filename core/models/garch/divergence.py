"""How far shocks raise the state X of a typical path, so that divergence is rejected in advance.

A persistence above one need not diverge. X is multiplied by beta + alpha |z|^delta at each bar, so
a typical path grows only if the mean logarithm of that factor is positive (Nelson, 1990).
"""

import numpy as np
from scipy.special import ndtri

from volvane.core.models.garch.dynamics import (
    ALPHA_1,
    COLUMNS_PER_LAG,
    NORMAL_MEAN_MAGNITUDE,
    POWER,
    Dynamics,
)
from volvane.core.models.garch.specification import get_error_distributions
from volvane.core.numerics.arrays import FloatArray

_NODE_COUNT = 128
_NORMAL_SCORES = ndtri((np.arange(_NODE_COUNT) + 0.5) / _NODE_COUNT)


def estimate_log_growth(dynamics: Dynamics, rows: FloatArray, step_count: int) -> FloatArray:
    """Return the growth of ln X over `step_count` bars under each of `rows`, or 0 if it has none.

    Several lags are treated as one at the longest lag, which errs toward a low growth.
    """
    rates = np.empty(len(rows))
    distributions = get_error_distributions(dynamics.errors, rows)
    for index, (alpha, gamma, beta) in enumerate(_sum_lags(rows)):
        errors = distributions[index].compute_quantiles(_NORMAL_SCORES)
        factors = beta + (alpha + gamma * (errors < 0)) * np.abs(errors) ** rows[index, POWER]
        rates[index] = np.log(np.maximum(factors, 1e-300)).mean()
    return np.asarray(np.maximum(rates, 0) * step_count / dynamics.lag_count)


def estimate_egarch_state_sd(rows: FloatArray, decay_rates: FloatArray) -> FloatArray:
    """Return the long-run standard deviation of ln V under each of `rows`, for normal errors."""
    alphas, gammas, _ = _sum_lags(rows).T
    shock_variances = (1 - NORMAL_MEAN_MAGNITUDE**2) * alphas**2 + gammas**2
    return np.asarray(np.sqrt(shock_variances / (decay_rates * (2 - decay_rates))))


def _sum_lags(rows: FloatArray) -> FloatArray:
    """Return (row_count, 3): the sums of the alphas, of the gammas and of the betas."""
    lag_count = (rows.shape[1] - ALPHA_1) // COLUMNS_PER_LAG
    return np.asarray(rows[:, ALPHA_1:].reshape(-1, lag_count, COLUMNS_PER_LAG).sum(axis=1))
