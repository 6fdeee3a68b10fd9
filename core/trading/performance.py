"""The annualised performance of wealth curves."""

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.simulation.path_batch import from_lanes, to_lanes
from volvane.core.trading.metrics import ROUNDING_TOLERANCE, summarize_wealth

type Metrics = dict[str, FloatArray]
"""Maps a metric's name to one value per portfolio, which is NaN where the metric is undefined."""


def compute_curve_metrics(
    curves: FloatArray, cash_ratios: FloatArray, periods_per_year: float, years: float
) -> Metrics:
    """Return the performance of each of `curves`.

    Args:
        curves: (portfolios, bars) wealth divided by the initial wealth.
        cash_ratios: (bars,) growth factor of cash from the previous close.
        periods_per_year: Number of bars in a year.
        years: The time from the first bar to the last.
    """
    if cash_ratios.shape != curves.shape[1:]:
        raise ValueError("cash_ratios needs one value for each bar of curves")
    summary = summarize_wealth(to_lanes(curves)[:, None], 0, np.array(cash_ratios))
    return annualize_summary(
        from_lanes(summary, len(curves)).T, len(cash_ratios) - 1, periods_per_year, years
    )


def annualize_summary(
    summary: FloatArray, return_count: int, periods_per_year: float, years: float
) -> Metrics:
    """Convert `summary`, the (5, ...) statistics from `summarize_wealth`, to metrics."""
    final_wealth, max_drawdown, mean, sd, downside_deviation = summary
    annualization = np.sqrt(periods_per_year)
    growth = np.log(final_wealth) / years
    sharpe = divide_or_nan(mean, sd)
    sharpe_standard_error = np.sqrt((1 + sharpe**2 / 2) / return_count)  # Lo (2002)
    with np.errstate(over="ignore"):  # a large gain within a few bars has no finite annual rate
        calmar = divide_or_nan(np.expm1(growth), max_drawdown)
    return {
        "total_return": final_wealth - 1,
        "growth": growth,
        "growth_standard_error": sd * np.sqrt(return_count) / years,
        "volatility": sd * annualization,
        "sharpe": sharpe * annualization,
        "sharpe_standard_error": sharpe_standard_error * annualization,
        "sortino": divide_or_nan(mean, downside_deviation) * annualization,
        "calmar": np.where(np.isfinite(calmar), calmar, np.nan),
        "max_drawdown": max_drawdown,
    }


def divide_or_nan(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Return `numerator` / `denominator`, or NaN where `denominator` is only rounding error."""
    quotient = np.full_like(numerator, np.nan)
    np.divide(numerator, denominator, where=denominator > ROUNDING_TOLERANCE, out=quotient)
    return quotient
