"""Allowing for markets that close at different hours.

News after one market's close reaches it a bar late, so its returns follow another market's previous
ones, and their correlation within a bar is too low. With C the correlation of z[i] with the
previous z[j], and r each asset's own autocorrelation, the part due to a lag between assets is

    lag[i, j] = C[i, j] - correlation[i, j] (r[i] + r[j]) / 2

Over many bars the correlation is correlation + lag + lag'. One asset alone has no such term.
"""

import numpy as np

from volvane.core.analysis.portfolio_risk.correlation_target import repair_definiteness
from volvane.core.analysis.portfolio_risk.history import compute_significance_weights
from volvane.core.analysis.portfolio_risk.joint_model import JointModel
from volvane.core.numerics.arrays import FloatArray, IntArray

_MIN_PAIR_T_STATISTIC = 5  # high, since a large portfolio has very many pairs
_MAX_AUTOCORRELATION = 0.45  # a lag of one bar cannot give more than a half


def estimate_lag_autocorrelation(model: JointModel, exposures: FloatArray) -> float:
    """Return the portfolio's autocorrelation that is due to lags, shrunk if it may be noise."""
    residuals = _get_observed_residuals(model)
    vector = exposures * model.volatilities[-1]
    returns = residuals @ vector
    if not (square_sum := returns @ returns):
        return 0.0
    own_part = (vector * _compute_autocorrelations(residuals)) @ (returns @ residuals)
    autocorrelation = (returns[1:] @ returns[:-1] - own_part) / square_sum
    standard_error = np.linalg.norm(returns[1:] * returns[:-1]) / square_sum
    weight = compute_significance_weights(autocorrelation, standard_error)
    return float(np.clip(weight * autocorrelation, -_MAX_AUTOCORRELATION, _MAX_AUTOCORRELATION))


def compute_lag_scales(autocorrelation: float, horizons: IntArray) -> FloatArray:
    """Return the factor by which `autocorrelation` scales the volatility of each of `horizons`."""
    return np.asarray(np.sqrt(1 + 2 * autocorrelation * (horizons - 1) / horizons))


def compute_synchronous_correlations(model: JointModel) -> FloatArray:
    """Return the next bar's correlations, with the lag terms that are significant."""
    residuals = _get_observed_residuals(model)
    indicators = model.is_observed.astype(np.float64)
    overlaps = np.maximum(indicators.T @ indicators, 1)
    lags = residuals[1:].T @ residuals[:-1] / overlaps
    lags += lags.T
    autocorrelations = lags.diagonal() / 2
    lags -= model.dynamics.target * np.add.outer(autocorrelations, autocorrelations)
    is_significant = np.abs(lags) > _MIN_PAIR_T_STATISTIC * np.sqrt(2 / overlaps)
    if not is_significant.any():
        return model.next_correlations
    return repair_definiteness(np.clip(model.next_correlations + lags * is_significant, -1, 1))


def _get_observed_residuals(model: JointModel) -> FloatArray:
    return np.asarray(model.filter_residuals * model.is_observed)


def _compute_autocorrelations(residuals: FloatArray) -> FloatArray:
    square_sums = np.einsum("ta,ta->a", residuals, residuals)
    lagged_sums = np.einsum("ta,ta->a", residuals[1:], residuals[:-1])
    return np.asarray(lagged_sums / np.maximum(square_sums, 1e-300))
