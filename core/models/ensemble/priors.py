"""The search coordinates of a member, and their priors.

A coordinate is its parameter, except for mu / sd, omega - ln sd, logit phi, ln(nu - 2.05) and
atanh lambda, where sd is that of the returns. The priors are independent t distributions with
four degrees of freedom, so they steady an ordinary series and yield to an unusual one.
docs/accuracy.md says from which series they were estimated.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from volvane.core.models.ensemble.dynamics import (
    COLUMN_COUNT,
    MU,
    NU,
    OMEGA,
    PHI_FAST,
    PHI_SLOW,
    SCORE_DRIVEN_POWER,
    SKEW,
)
from volvane.core.models.ensemble.parameters import COLUMNS
from volvane.core.models.error_distributions import MIN_NU
from volvane.core.numerics.arrays import FloatArray, IntArray
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.quasi_newton import SearchSpace
from volvane.core.series import ReturnSeries

type _Priors = dict[str, tuple[float, float]]  # the centre and the scale of each coordinate

_MEAN_PRIORS: _Priors = {
    "mu": (0.025, 0.02),
    "rho_fast": (0.0, 0.015),
    "rho_slow": (-0.007, 0.007),
}
_WEEKLY_PRIOR = (0.015, 0.01)

# The members differ on purpose: TARCH stays near the parameters of a typical asset, and GJR follows
# the series. Each row has the priors of the score-driven member, of TARCH and of GJR.
type _PriorTable = dict[str, tuple[tuple[float, float], ...]]
_CLOSE_PRIORS: _PriorTable = {
    "omega": ((-0.12, 0.17), (0.0, 0.05), (0.0, 0.15)),
    "phi_slow": ((5.1, 0.45), (5.1, 0.14), (5.1, 0.45)),
    "phi_fast": ((2.05, 0.55), (2.05, 0.17), (1.6, 0.8)),
    "a_slow": ((0.021, 0.006), (0.027, 0.003), (0.02, 0.015)),
    "a_fast": ((0.028, 0.015), (0.048, 0.006), (0.06, 0.04)),
    "b_slow": ((0.013, 0.006), (0.013, 0.002), (0.005, 0.01)),
    "b_fast": ((0.04, 0.026), (0.04, 0.008), (0.02, 0.04)),
    "nu": ((1.6, 0.45), (1.6, 0.14), (1.6, 1.0)),
    "lambda": ((-0.08, 0.07), (-0.08, 0.02), (-0.04, 0.12)),
}
_RANGE_PRIORS: _PriorTable = {
    "omega": ((-0.15, 0.1), (-0.1, 0.1), (0.0, 0.1)),  # the data hardly separate it from offset
    "phi_slow": ((5.1, 0.45), (5.1, 0.14), (5.1, 0.45)),
    "phi_fast": ((2.0, 0.6), (2.0, 0.18), (1.6, 0.8)),
    "a_slow": ((0.004, 0.007), (0.004, 0.002), (0.004, 0.012)),
    "a_fast": ((0.004, 0.012), (0.004, 0.004), (0.004, 0.025)),
    "b_slow": ((0.008, 0.008), (0.008, 0.0025), (0.004, 0.01)),
    "b_fast": ((0.035, 0.026), (0.035, 0.008), (0.02, 0.04)),
    "g_slow": ((0.05, 0.025), (0.04, 0.008), (0.025, 0.02)),
    "g_fast": ((0.11, 0.05), (0.11, 0.015), (0.13, 0.07)),
    "offset": ((-0.2, 0.15), (-0.15, 0.15), (-0.1, 0.15)),
    "nu": ((1.85, 0.5), (1.85, 0.15), (1.8, 1.0)),
    "lambda": ((-0.1, 0.07), (-0.1, 0.02), (-0.04, 0.12)),
}

_COORDINATE_BOUNDS = {
    "omega": (-8.0, 3.0),
    "phi_slow": (0.0, 9.0),
    "phi_fast": (-4.0, 5.0),
    "nu": (-3.0, 6.0),
    "lambda": (-1.5, 1.5),
    "rho_fast": (-0.6, 0.6),
    "rho_slow": (-0.03, 0.3),
}
_MIN_CLOSE_A_SLOW = 0.003  # with less, and no range, the filter may never forget an error
_MIN_RANGE_FRACTION = 0.25
_EVERY_DAY_BARS_PER_YEAR = (350, 380)
# Bars of at least a month, a week and a day: their maximum number a year, and their trading days.
_DAYS_PER_BAR = ((25, 21), (120, 5), (math.inf, 1))


class SeriesType(NamedTuple):
    """What selects the priors. It is coarse, so that a few more bars do not change it.

    Attributes:
        days_per_bar: 21, 5 or 1. Intraday bars have the priors of daily ones.
        has_ranges: Whether enough bars have a range to estimate its effect.
        trades_every_day: Whether a week has seven bars.
    """

    days_per_bar: int
    has_ranges: bool
    trades_every_day: bool

    @classmethod
    def from_series(cls, series: ReturnSeries) -> SeriesType:
        """Classify `series`."""
        ranges = series.range_volatilities
        min_bars, max_bars = _EVERY_DAY_BARS_PER_YEAR
        return cls(
            days_per_bar=next(
                days for bars, days in _DAYS_PER_BAR if series.periods_per_year <= bars
            ),
            has_ranges=ranges is not None and bool(np.mean(ranges > 0) >= _MIN_RANGE_FRACTION),
            trades_every_day=min_bars < series.periods_per_year < max_bars,
        )


class Coordinates(NamedTuple):
    """The map from a member's search coordinates to its parameter row.

    Attributes:
        columns: (dimension,) The column of each coordinate. The other columns are zero.
        return_sd: The standard deviation of the returns.
    """

    columns: IntArray
    return_sd: float


@kernel
def to_parameter_rows(coordinates: Coordinates, points: FloatArray) -> FloatArray:
    """Convert `points` (point_count, dimension) to parameter rows (point_count, COLUMN_COUNT)."""
    rows = np.zeros((len(points), COLUMN_COUNT))
    for index in range(len(points)):
        row = rows[index]
        for axis, column in enumerate(coordinates.columns):
            row[column] = points[index, axis]
        row[MU] *= coordinates.return_sd
        row[OMEGA] += math.log(coordinates.return_sd)
        row[PHI_SLOW] = 1 / (1 + math.exp(-row[PHI_SLOW]))
        row[PHI_FAST] = 1 / (1 + math.exp(-row[PHI_FAST]))
        row[NU] = MIN_NU + math.exp(row[NU])
        row[SKEW] = math.tanh(row[SKEW])
    return rows


@cache
def build_search_space(power: int, series_type: SeriesType) -> tuple[IntArray, SearchSpace]:
    """Return the columns that the member with `power` estimates, and their bounds and priors."""
    table = _RANGE_PRIORS if series_type.has_ranges else _CLOSE_PRIORS
    priors = {name: row[power] for name, row in table.items()}
    if power == SCORE_DRIVEN_POWER:
        priors |= _MEAN_PRIORS
        if series_type.trades_every_day:
            priors["weekly"] = _WEEKLY_PRIOR
    columns = []
    rows = []
    for index, column in enumerate(COLUMNS):
        if column.name not in priors:
            continue
        centre, scale = _rescale_prior(column.name, *priors[column.name], series_type.days_per_bar)
        minimum, maximum = _COORDINATE_BOUNDS.get(column.name, (column.minimum, column.maximum))
        if column.name == "a_slow" and power == SCORE_DRIVEN_POWER and not series_type.has_ranges:
            minimum = _MIN_CLOSE_A_SLOW
        columns.append(index)
        rows.append((minimum, maximum, centre, scale**-2))
    return np.array(columns), SearchSpace(*np.array(rows).T.copy())


def _rescale_prior(name: str, centre: float, scale: float, days: int) -> tuple[float, float]:
    """Convert the prior of a daily bar's coordinate `name` to that of a bar of `days`."""
    if name.startswith("phi"):
        return centre - math.log(days) * (0.7 if name == "phi_slow" else 0.5), scale
    if name == "mu":
        return centre * math.sqrt(days), scale * math.sqrt(days)
    if name.startswith("rho"):
        return centre / days, scale
    if name in ("a_slow", "b_slow", "g_slow"):
        return centre, scale * days**0.25
    return centre, scale
