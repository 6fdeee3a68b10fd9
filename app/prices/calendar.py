"""Inference of the bar frequency, and detection of gaps, from a series' dates."""

import numpy as np
import polars as pl

from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import BoolArray, IntArray
from volvane.core.series import DAYS_PER_YEAR

# Bars per year -> range of the mean spacing in days. Holidays widen the range of trading days.
_SPACING_RANGES = {365.0: (1.0, 1.1), 252.0: (1.1, 1.75), 52.0: (6.0, 8.0), 12.0: (27.0, 35.0)}
_MIN_SPACINGS_FOR_MEAN = 15
_NOMINAL_TOLERANCE = 0.05
_SPAN_UNCERTAINTY_DAYS = 5  # a span can include or exclude a long weekend by chance


def _compute_spacings(dates: pl.Series) -> tuple[IntArray, float]:
    """Return the days between consecutive `dates`, and the threshold above which one is a gap."""
    spacings = np.diff(dates.to_numpy()).astype(np.int64)
    return spacings, max(14.0, 3.5 * float(np.median(spacings)))


def _select_regular_spacings(dates: pl.Series) -> IntArray:
    """Return the days between consecutive `dates`, without the gaps."""
    spacings, gap_threshold = _compute_spacings(dates)
    return spacings[spacings <= gap_threshold]


def find_nominal_frequency(dates: pl.Series) -> float | None:
    """Return 365, 252, 52 or 12 for calendar days, trading days, weeks or months, or else None."""
    mean_spacing = float(_select_regular_spacings(dates).mean())
    # The mean spacing of a few weekdays is unreliable: they may span no weekend, or two.
    is_short = len(dates) <= _MIN_SPACINGS_FOR_MEAN
    if is_short and mean_spacing <= 4 and (dates.dt.weekday() <= 5).all():
        return 252.0
    for periods_per_year, (min_spacing, max_spacing) in _SPACING_RANGES.items():
        if min_spacing <= mean_spacing <= max_spacing:
            return periods_per_year
    return None


def infer_periods_per_year(dates: pl.Series) -> float:
    """Return the observed bars a year of the sorted `dates`, or the nominal rate if within 5%.

    Gaps are excluded.

    Raises:
        InputError: If the dates are more than a year apart on average.
    """
    spacings = _select_regular_spacings(dates)
    span_days = float(spacings.sum())
    if nominal_rate := find_nominal_frequency(dates):
        nominal_span_days = len(spacings) * DAYS_PER_YEAR / nominal_rate
        tolerance_days = _NOMINAL_TOLERANCE * span_days + _SPAN_UNCERTAINTY_DAYS
        if abs(span_days - nominal_span_days) <= tolerance_days:
            return nominal_rate
    observed_rate = len(spacings) * DAYS_PER_YEAR / span_days
    if observed_rate < 1 - _NOMINAL_TOLERANCE:
        raise InputError(
            f"The dates are {spacings.mean():.0f} days apart on average, which is over a year. "
            "Check the dates, or state periods_per_year."
        )
    return max(round(observed_rate, 2), 1.0)


def check_date_spacing(dates: pl.Series) -> list[Notice]:
    """Return a warning if the sorted `dates` are not daily, weekly or monthly."""
    if find_nominal_frequency(dates):
        return []
    message = (
        f"The dates are {_select_regular_spacings(dates).mean():.1f} days apart on average, which "
        f"is not daily, weekly or monthly. That gives {infer_periods_per_year(dates):g} bars a "
        "year; periods_per_year overrides it."
    )
    return [Notice(code="irregular_dates", message=message)]


def find_gaps(dates: pl.Series) -> BoolArray:
    """Return the mask of the spacings between the sorted `dates` that are gaps."""
    spacings, gap_threshold = _compute_spacings(dates)
    return spacings > gap_threshold


def check_date_gaps(dates: pl.Series) -> list[Notice]:
    """Return a warning if the sorted `dates` have gaps."""
    spacings, gap_threshold = _compute_spacings(dates)
    gap_count = int((spacings > gap_threshold).sum())
    if not gap_count:
        return []
    longest_index = int(spacings.argmax())
    message = (
        f"Gaps in the dates: {gap_count}, the longest from {dates[longest_index]} to "
        f"{dates[longest_index + 1]}. "
        "Fits of cleaned prices leave out the move across a gap. Backtests keep it."
    )
    return [Notice(code="date_gaps", message=message)]
