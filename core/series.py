"""A series of log returns, and the validation that all models share."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from volvane.core.errors import InputError, Notice
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import BoolArray, FloatArray, IntArray

DAYS_PER_YEAR = 365.25
MIN_RETURN_COUNT = 30
MIN_STALE_STRETCH_CLOSES = 20
_RECOMMENDED_RETURN_COUNT = 250
_MIN_VOLATILITY = 1e-4
_MAX_ZERO_RETURN_FRACTION = 0.05  # above it, repeated closes are treated as stale prices
# Bitcoin's worst years stay under 200% a year; a 5% bond fund in percent would show 500%.
_PERCENT_VOLATILITY_THRESHOLD = 4.0
_MAX_ABSOLUTE_LOG_RETURN = 7.0  # a price ratio of about 1,100


def compute_calendar_years(dates: NDArray[np.datetime64]) -> float:
    """Return the years from the first of `dates` to the last."""
    return float((dates[-1] - dates[0]) / np.timedelta64(1, "D")) / DAYS_PER_YEAR


def compute_run_lengths(values: FloatArray) -> IntArray:
    """Return, for each of `values`, the length of the run of equal values that contains it."""
    run_starts = np.append(0, np.flatnonzero(np.diff(values)) + 1)
    run_lengths = np.diff(run_starts, append=len(values))
    return np.repeat(run_lengths, run_lengths)


def compute_range_volatilities(
    opens: FloatArray, highs: FloatArray, lows: FloatArray, closes: FloatArray
) -> FloatArray | None:
    """Estimate the volatility of each bar from its range (Garman and Klass, 1980).

    With prices in logs, the squared estimate is

        (open - previous close)² + (high - low)² / 2 - (2 ln 2 - 1) (close - open)²

    Args:
        opens: Shape (bar_count + 1,), like the others. The previous close replaces a NaN.
        highs: NaN where unknown.
        lows: NaN where unknown.
        closes: All positive.

    Returns:
        Shape (bar_count,), NaN where the range is unknown or empty. None if every range is.
    """
    previous_closes = closes[:-1]
    bar_opens = np.where(opens[1:] > 0, opens[1:], previous_closes)
    has_range = (highs[1:] > lows[1:]) & (lows[1:] > 0)
    if not has_range.any():
        return None
    bar_highs = np.maximum.reduce([highs[1:], bar_opens, closes[1:]])
    bar_lows = np.minimum.reduce([np.where(has_range, lows[1:], np.nan), bar_opens, closes[1:]])
    variances = (
        np.log(bar_opens / previous_closes) ** 2
        + np.log(bar_highs / bar_lows) ** 2 / 2
        - (2 * math.log(2) - 1) * np.log(closes[1:] / bar_opens) ** 2
    )
    return np.asarray(np.sqrt(variances))


@dataclass(frozen=True)
class ReturnSeries:
    """The log returns of equally spaced bars.

    Attributes:
        log_returns: Shape (bar_count,), in units of `return_unit`.
        periods_per_year: The number of bars per year.
        variance: The annualised variance at each close, if it is observed. Shape (bar_count + 1,).
        return_unit: 1 if the returns are fractions, or 0.01 if they are in percent.
        skips_stale_stretches: Whether long runs of zero returns count as untraded, however rare.
        range_volatilities: From `compute_range_volatilities`, in the unit of `log_returns`, if the
            prices have highs and lows. Shape (bar_count,), NaN for a bar with no range.
        is_gap: Which returns span a gap in the dates, and so are not one bar's. Shape (bar_count,).
    """

    log_returns: FloatArray
    periods_per_year: float
    variance: FloatArray | None = None
    return_unit: float = 1.0
    skips_stale_stretches: bool = False
    range_volatilities: FloatArray | None = None
    is_gap: BoolArray | None = None

    @classmethod
    def from_returns(
        cls, log_returns: FloatArray, periods_per_year: float, *, is_percent: bool | None = None
    ) -> ReturnSeries:
        """Build a series. If `is_percent` is None, infer it from the scale of `log_returns`."""
        series = cls(log_returns, periods_per_year)
        if is_percent is None:
            is_percent = series.has_percent_scale
        return replace(series, return_unit=0.01) if is_percent else series

    @property
    def dt(self) -> float:
        """The length of a bar, in years."""
        return 1 / self.periods_per_year

    @cached_property
    def volatility(self) -> float:
        """The annualised standard deviation of `log_returns`."""
        return float(self.log_returns.std(ddof=1)) * math.sqrt(self.periods_per_year)

    @property
    def robust_volatility(self) -> float:
        """The annualised volatility from the mean absolute return, which one crash hardly moves."""
        mean_absolute_return = float(np.abs(self.log_returns).mean())
        return mean_absolute_return * math.sqrt(self.periods_per_year * math.pi / 2)

    @property
    def has_percent_scale(self) -> bool:
        """Whether `log_returns` are too large to be fractions."""
        return self.robust_volatility > _PERCENT_VOLATILITY_THRESHOLD

    @cached_property
    def is_traded(self) -> BoolArray:
        """The mask of the bars to fit: those that are not stale, and span no gap."""
        return self._is_fresh if self.is_gap is None else self._is_fresh & ~self.is_gap

    @cached_property
    def _is_fresh(self) -> BoolArray:
        """The mask of the bars that are not stale. If many returns are zero, those are stale.

        A model that included them would fit a variance of zero, with an unbounded likelihood. An
        observed `variance` prevents that, so every bar is then included.
        """
        is_nonzero: BoolArray = self.log_returns != 0
        if self.variance is not None:
            return np.ones_like(is_nonzero)
        if np.count_nonzero(is_nonzero) < (1 - _MAX_ZERO_RETURN_FRACTION) * len(is_nonzero):
            return is_nonzero
        if self.skips_stale_stretches:
            close_counts = compute_run_lengths(self.log_returns) + 1
            return is_nonzero | (close_counts < MIN_STALE_STRETCH_CLOSES)
        return np.ones_like(is_nonzero)

    def estimate_realized_drift(self) -> Estimate:
        """Return ln(mean price ratio) per year, in `return_unit`, with its sampling error."""
        ratios = np.exp(self.return_unit * self.log_returns)
        scale = self.return_unit * self.dt
        standard_error = ratios.std(ddof=1) / ratios.mean() / math.sqrt(len(ratios))
        return Estimate.from_normal(math.log(ratios.mean()) / scale, float(standard_error) / scale)

    def take_first_bars(self, bar_count: int) -> ReturnSeries:
        """Return the series truncated to its first `bar_count` returns."""
        variance = None if self.variance is None else self.variance[: bar_count + 1]
        return replace(
            self,
            log_returns=self.log_returns[:bar_count],
            variance=variance,
            range_volatilities=self._select_range_volatilities(slice(bar_count)),
            is_gap=None if self.is_gap is None else self.is_gap[:bar_count],
        )

    def take_last_bars(self, bar_count: int) -> ReturnSeries:
        """Return the last `bar_count` returns of the series, or all if it has fewer."""
        start = max(len(self.log_returns) - bar_count, 0)
        return replace(
            self,
            log_returns=self.log_returns[start:],
            variance=None if self.variance is None else self.variance[start:],
            range_volatilities=self._select_range_volatilities(slice(start, None)),
            is_gap=None if self.is_gap is None else self.is_gap[start:],
        )

    def select_traded_bars(self) -> ReturnSeries:
        """Return the traded bars, with `periods_per_year` scaled to preserve the total duration.

        If every bar is traded, the result is `self`.
        """
        if self.is_traded.all():
            return self
        return ReturnSeries(
            log_returns=self.log_returns[self.is_traded],
            periods_per_year=self.periods_per_year * float(self._is_fresh.mean()),
            return_unit=self.return_unit,
            range_volatilities=self._select_range_volatilities(self.is_traded),
        )

    def _select_range_volatilities(self, bars: slice | BoolArray) -> FloatArray | None:
        return None if self.range_volatilities is None else self.range_volatilities[bars]

    def expand_to_all_bars(self, column: FloatArray) -> FloatArray:
        """Expand `column`, one value for each traded bar, to all bars, with NaN for the others."""
        expanded = np.full(len(self.log_returns), np.nan)
        expanded[self.is_traded] = column
        return expanded

    def validate_variation(self) -> None:
        """Raise `InputError` if the series is too short or too nearly constant to fit a model."""
        return_count = len(self.log_returns)
        if return_count < MIN_RETURN_COUNT:
            raise InputError(
                f"The series has {return_count} returns. The minimum is {MIN_RETURN_COUNT} "
                f"returns, which requires {MIN_RETURN_COUNT + 1} prices."
            )
        if not self.volatility > _MIN_VOLATILITY:
            raise InputError(
                "The series has almost no variance: its annualised volatility is below "
                f"{_MIN_VOLATILITY:.2%}."
            )
        traded_count = int(self.is_traded.sum())
        if traded_count < MIN_RETURN_COUNT:
            raise InputError(
                f"The price moves only {traded_count} times. The minimum is {MIN_RETURN_COUNT}."
            )

    def validate_fractional_returns(self) -> None:
        """Raise `InputError` if the returns are, or appear to be, in percent, or are too large."""
        if self.return_unit != 1 or self.has_percent_scale:
            raise InputError(
                f"The returns imply a volatility of {self.robust_volatility:.0%} a year, so they "
                "look like percentages. This model needs fractions (0.01 is 1%): divide log "
                "returns by 100, and check periods_per_year."
            )
        self.validate_return_magnitudes()

    def validate_return_magnitudes(self) -> None:
        """Raise `InputError` if a return, as a fraction, exceeds `_MAX_ABSOLUTE_LOG_RETURN`."""
        largest_index = int(np.abs(self.log_returns).argmax())
        if abs(self.return_unit * self.log_returns[largest_index]) > _MAX_ABSOLUTE_LOG_RETURN:
            raise InputError(
                f"Return {largest_index + 1} changes the price more than a thousandfold. "
                "Check the prices on either side of it."
            )

    def collect_warnings(self) -> list[Notice]:
        """Return the warnings that apply to any fit of this series: few returns, stale prices."""
        return_count = len(self.log_returns)
        traded_count = int(self._is_fresh.sum())
        warnings = []
        if return_count < _RECOMMENDED_RETURN_COUNT:
            message = (
                f"Only {return_count} returns: expect wide intervals. "
                f"{_RECOMMENDED_RETURN_COUNT} or more help."
            )
            warnings.append(Notice(code="short_series", message=message))
        if traded_count < return_count:
            message = (
                f"{return_count - traded_count} closes ({1 - traded_count / return_count:.0%}) "
                "repeat the one before. "
                "They are taken as stale, and the fit spreads the other "
                f"{traded_count} returns over the same time. "
                "Catching up after a gap can look like a jump; weekly closes may serve better."
            )
            warnings.append(Notice(code="stale_prices", message=message))
        return warnings
