"""Portfolio weights from a covariance matrix alone.

Both problems are solved for y = volatility * weight on the correlation matrix R, so that a cash
fund beside a share is no harder than two shares.
"""

import math

import numpy as np
from scipy.linalg import cho_solve, cholesky
lazy from scipy.optimize import minimize, nnls  # slow to import, and few strategies use it

from volvane.core.numerics.arrays import FloatArray

# Added to the diagonal of R. It makes the solution unique: duplicate assets get equal weights.
_RIDGE = 1e-8
_MIN_RELATIVE_VOLATILITY = 1e-6  # of an asset whose price is constant, to the most volatile one


def compute_minimum_variance_weights(
    covariance: FloatArray, *, is_long_only: bool = True
) -> FloatArray:
    """Return the weights that sum to one and have the least variance.

    With a = 1 / volatility, the minimiser of y'Ry + (a'y - 1)² is proportional to the solution.
    For y >= 0 that is a problem of non-negative least squares.

    Args:
        covariance: (asset_count, asset_count), positive semi-definite, in any unit.
        is_long_only: Whether every weight must be at least zero.
    """
    correlations, inverse_volatilities = _split_covariance(covariance)
    factor = cholesky(correlations)
    if is_long_only:
        design = np.vstack([factor, inverse_volatilities])
        target = np.append(np.zeros(len(factor)), 1.0)
        scaled_weights, _ = nnls(design, target, maxiter=30 * len(factor))
    else:
        scaled_weights = cho_solve((factor, False), inverse_volatilities)
    return _normalize_weights(scaled_weights * inverse_volatilities)


def compute_equal_risk_weights(covariance: FloatArray) -> FloatArray:
    """Return the positive weights that sum to one and contribute equally to the variance.

    They are proportional to the minimiser of the convex function y'Ry / 2 - sum(ln y)
    (Spinu, 2013), whose gradient is zero where y (Ry) is one for every asset.

    Args:
        covariance: (asset_count, asset_count), positive semi-definite, in any unit.
    """
    correlations, inverse_volatilities = _split_covariance(covariance)
    asset_count = len(correlations)

    def compute_objective(y: FloatArray) -> float:
        return float(y @ correlations @ y / 2 - np.log(y).sum()) if y.min() > 0 else math.inf

    result = minimize(  # type: ignore[call-overload]  # the stubs lack `max_trust_radius`
        compute_objective,
        x0=np.full(asset_count, math.sqrt(asset_count / correlations.sum())),
        method="trust-exact",
        jac=lambda y: correlations @ y - 1 / y,
        hess=lambda y: correlations + np.diag(y**-2),
        options={"gtol": 1e-8, "max_trust_radius": 1 / _RIDGE, "maxiter": 500},
    )
    return _normalize_weights(result.x * inverse_volatilities)


def _split_covariance(covariance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the correlations with `_RIDGE`, and the inverse volatilities as a unit vector."""
    volatilities = np.sqrt(np.diag(covariance))
    volatilities = np.maximum(volatilities, _MIN_RELATIVE_VOLATILITY * (volatilities.max() or 1))
    correlations = covariance / np.outer(volatilities, volatilities)
    np.fill_diagonal(correlations, 1 + _RIDGE)
    return correlations, 1 / volatilities / np.linalg.norm(1 / volatilities)


def _normalize_weights(weights: FloatArray) -> FloatArray:
    return np.asarray(weights / weights.sum())
