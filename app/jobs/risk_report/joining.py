"""Joining series of prices into one panel of returns.

The join is on prices, so a move on a date that is dropped counts in the next bar. The
exception is a gap in the dates of cleaned prices, across which an asset has no return.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from volvane.app.prices.alignment import align_lifetimes, find_positions
from volvane.app.prices.calendar import find_gaps
from volvane.app.prices.series_loader import ResolvedSeries
from volvane.core.analysis.portfolio_risk.margins import ReturnPanel
from volvane.core.errors import InputError
from volvane.core.numerics.arrays import BoolArray, IntArray

MAX_PANEL_RETURNS = 3_000_000  # bounds memory; a longer history is cut at its start
_MIN_WEEKDAY_FRACTION = 0.02  # an asset with fewer of its closes on a weekday is closed on it


def join_series(series_by_name: Mapping[str, ResolvedSeries]) -> tuple[ReturnPanel, pl.Series]:
    """Return a column of returns for each series, and the `date` or `bar` number of each row.

    Raises:
        InputError: Only some series have dates, undated ones differ in length, or those with long
            bars have too few dates in common.
    """
    all_series = list(series_by_name.values())
    calendars = [_to_day_numbers(series.dates) for series in all_series if series.dates is not None]
    is_dated = bool(calendars)
    if len(calendars) < len(all_series):
        lengths = {_count_source_closes(series) for series in all_series}
        if is_dated or len(lengths) > 1:
            raise InputError(
                "Give every series dates, or give none and equal lengths, with null for the closes "
                "before an asset starts.",
                field="holdings",
            )
        calendars = [find_positions(series) for series in all_series]
        times = _select_majority_times(all_series, calendars)
    elif all(np.median(np.diff(days)) == 1 for days in calendars):
        times = _drop_unshared_weekdays(_select_majority_times(all_series, calendars), calendars)
    else:
        times = _select_common_days(series_by_name)
    times = times[-1 - MAX_PANEL_RETURNS // len(all_series) :]
    time_index = pl.Series("date", times[1:], pl.Date) if is_dated else pl.Series("bar", times[1:])
    is_panel_gap = np.zeros(len(time_index), np.bool_)
    if is_dated and len(time_index):
        is_panel_gap = find_gaps(pl.Series(times, dtype=pl.Date))
    return _sample_returns(all_series, calendars, times, is_panel_gap), time_index


def _to_day_numbers(dates: pl.Series) -> IntArray:
    return dates.to_physical().to_numpy().astype(np.int64)


def _count_source_closes(series: ResolvedSeries) -> int:
    closes = series.request.closes
    return len(closes) if closes else len(series.series.log_returns) + 1


def _select_majority_times(
    all_series: Sequence[ResolvedSeries], calendars: Sequence[IntArray]
) -> IntArray:
    """Return the times at which most `calendars` that span them without a gap have a close.

    Requiring all would leave few, since each of hundreds of assets lacks some days.
    """
    first_time = min(calendar[0] for calendar in calendars)
    times = np.arange(first_time, max(calendar[-1] for calendar in calendars) + 1)
    majorities = np.zeros(len(times), np.int64)
    for source, calendar in zip(all_series, calendars, strict=True):
        majorities[calendar[0] - first_time : calendar[-1] - first_time + 1] -= 1
        majorities[calendar - first_time] += 2
        if (is_gap := source.series.is_gap) is not None:
            for row in np.flatnonzero(is_gap):
                majorities[calendar[row] - first_time + 1 : calendar[row + 1] - first_time] += 1
    return times[majorities > 0]


def _drop_unshared_weekdays(days: IntArray, calendars: Sequence[IntArray]) -> IntArray:
    """Return the `days` whose day of the week is a trading day of all `calendars`."""
    is_shared = np.ones(7, np.bool_)
    for calendar in calendars:
        is_shared &= np.bincount(calendar % 7, minlength=7) >= _MIN_WEEKDAY_FRACTION * len(calendar)
    return days[is_shared[days % 7]]


def _select_common_days(series_by_name: Mapping[str, ResolvedSeries]) -> IntArray:
    """Return the days that every live series has: a carried weekly close would be too stale."""
    named_series = [
        replace(series, request=series.request.model_copy(update={"name": name}))
        for name, series in series_by_name.items()
    ]
    try:
        dates = align_lifetimes(named_series).dates
    except InputError as error:
        raise InputError(str(error), field="holdings") from error
    assert dates is not None
    return _to_day_numbers(dates)


def _sample_returns(
    all_series: Sequence[ResolvedSeries],
    calendars: Sequence[IntArray],
    times: IntArray,
    is_panel_gap: BoolArray,
) -> ReturnPanel:
    """Return the returns between `times`. A series' last close stands in for one that it lacks.

    A series with `is_gap` has no return on a bar that starts or ends within one of its gaps, or on
    one of `is_panel_gap`, the mask of the spacings of `times` that are gaps.
    """
    shape = (max(len(times) - 1, 0), len(all_series))
    log_returns = np.full(shape, np.nan)
    has_ranges = any(source.series.range_volatilities is not None for source in all_series)
    ranges = np.full(shape, np.nan) if has_ranges else None
    frequencies = []
    for column, (source, calendar) in enumerate(zip(all_series, calendars, strict=True)):
        series = source.series
        start = times.searchsorted(calendar[0])
        live_times = times[start : times.searchsorted(calendar[-1], "right")]
        rows = calendar.searchsorted(live_times, "right") - 1
        if len(rows) < 2:
            continue
        bars = slice(start, start + len(rows) - 1)
        if source.observed_closes is None:
            log_prices = np.append(0, series.return_unit * series.log_returns.cumsum())
        else:
            log_prices = np.log(source.observed_closes)
        has_return = np.ones(len(rows) - 1, np.bool_)
        if series.is_gap is not None:
            is_in_gap = np.append(series.is_gap, False)[rows] & (calendar[rows] < live_times)
            has_return = ~(is_panel_gap[bars] | is_in_gap[:-1] | is_in_gap[1:])
        log_returns[bars, column] = np.where(has_return, np.diff(log_prices[rows]), np.nan)
        if ranges is not None and series.range_volatilities is not None:
            own_ranges = np.append(np.nan, series.range_volatilities)[rows[1:]]
            ranges[bars, column] = np.where(np.diff(rows) == 1, own_ranges, np.nan)
        bar_ratio = has_return.sum() / max(np.diff(rows)[has_return].sum(), 1)
        frequencies.append(series.periods_per_year * bar_ratio)
    return ReturnPanel(
        log_returns=log_returns,
        periods_per_year=float(np.median(frequencies or [1])),
        range_volatilities=ranges,
    )
