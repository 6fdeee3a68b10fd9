"""Intervals of positive quantities, such as a filtered volatility, that are symmetric in logs."""

import math

import numpy as np

from volvane.core.estimates import Z_95, Estimate
from volvane.core.models.base import Columns
from volvane.core.numerics.arrays import FloatArray

_MAX_LOG_HALF_WIDTH = 20


def build_positive_estimate(value: float, sd: float) -> Estimate:
    """Return `value` with `sd` and a 95% interval, or alone if either is not positive."""
    if not (sd > 0 and value > 0):
        return Estimate(estimate=value)
    interval_factor = math.exp(min(Z_95 * sd / value, _MAX_LOG_HALF_WIDTH))
    return Estimate(
        estimate=value, sd=sd, lower=value / interval_factor, upper=value * interval_factor
    )


def build_volatility_columns(volatilities: FloatArray, log_sds: FloatArray) -> Columns:
    """Return the state columns of annual `volatilities` whose logs have the errors `log_sds`."""
    interval_factors = np.exp(np.minimum(Z_95 * log_sds, _MAX_LOG_HALF_WIDTH))
    return {
        "filtered_volatility": volatilities,
        "filtered_volatility_lower": volatilities / interval_factors,
        "filtered_volatility_upper": volatilities * interval_factors,
    }
