"""Alignment of several assets' closes on one time index. No close is ever filled in."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from volvane.app.prices.series_loader import ResolvedSeries
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import FloatArray, IntArray

_MIN_WEEKLY_SPACING_DAYS = 6
_MIN_MONTHLY_SPACING_DAYS = 27
_MAX_SAME_BAR_LENGTH_RATIO = 1.5
_MAX_MONTH_START_DAY = 4  # the first trading day can follow a weekend and a holiday


@dataclass(frozen=True)
class AlignedSeries:
    """The closes of several assets on one time index.

    Attributes:
        names: Each asset's `name`, or else its ticker symbol, or else `asset_<n>`.
        closes: Shape (asset_count, bar_count). From `align_lifetimes`, it has NaN before an asset's
            first close and after its last.
        dates: Shape (bar_count,), or None if the series have no dates.
        periods_per_year: Bars per year after the alignment.
        dropped_dates: The dates that each asset lost, in columns `date` and `asset`.
        warnings: The warnings of each series, then those of the alignment.
        source_bars: Shape (bar_count,), the index of each bar in the join of the uncleaned series.
        source_bar_count: The number of bars in that join.
    """

    names: list[str]
    closes: FloatArray
    dates: pl.Series | None
    periods_per_year: float
    dropped_dates: pl.DataFrame
    warnings: list[Notice]
    source_bars: IntArray
    source_bar_count: int


def align_series(assets: list[ResolvedSeries], *, trims_to_first: bool = False) -> AlignedSeries:
    """Inner-join `assets` on their dates, or on their positions as sent if none has dates.

    With `trims_to_first`, the dates outside the range of `assets[0]` are not reported as dropped.

    Raises:
        InputError: If a name is repeated, only some series have dates, series without dates
            differ in length, there are fewer than 2 common dates, or bar lengths differ and some
            bars are dated at their start.
    """
    calendars = [asset.dates for asset in assets if asset.dates is not None]
    if len(calendars) < len(assets):
        return _join_on_positions(assets)
    _validate_bar_dates(assets, calendars)
    dates = _select_common_dates(calendars)
    if len(dates) < 2:
        raise InputError(f"The series have {len(dates)} dates in common.", field="series")
    source_dates = _select_source_dates(assets, dates, _select_common_dates)
    return _join_on_dates(assets, calendars, dates, source_dates, trims_to_first=trims_to_first)


def align_lifetimes(assets: list[ResolvedSeries]) -> AlignedSeries:
    """Join `assets` like `align_series`, but keep the dates outside some assets' lifetimes.

    A date is kept if it has a close of every asset whose lifetime, from its first close to its
    last, includes it. So no trade is filled at a stale price, and a move on one market's holiday
    counts in the next bar.

    Raises:
        InputError: As `align_series` does, or if there is a period in which no asset has prices.
    """
    calendars = [asset.dates for asset in assets if asset.dates is not None]
    if len(calendars) < len(assets):
        return _join_on_positions(assets)
    _validate_bar_dates(assets, calendars)
    dates = _select_lifetime_dates(calendars)
    for name, calendar in zip(_get_asset_names(assets), calendars, strict=True):
        if (date_count := dates.is_in(calendar.implode()).sum()) < 2:
            raise InputError(
                f"{name} and the other series have {date_count} dates in common.", field="series"
            )
    source_dates = _select_source_dates(assets, dates, _select_lifetime_dates)
    aligned = _join_on_dates(assets, calendars, dates, source_dates)
    return replace(aligned, warnings=aligned.warnings + _check_lifetimes(aligned, dates))


def _select_common_dates(calendars: list[pl.Series]) -> pl.Series:
    return reduce(lambda left, right: left.filter(left.is_in(right.implode())), calendars)


def _select_lifetime_dates(calendars: list[pl.Series]) -> pl.Series:
    """Return the dates that are in each of `calendars` whose range includes them."""
    dates = pl.concat(calendars).unique().sort()
    for calendar in calendars:
        is_in_lifetime = dates.is_between(calendar[0], calendar[-1])
        dates = dates.filter(~is_in_lifetime | dates.is_in(calendar.implode()))
    return dates


def _select_source_dates(
    assets: list[ResolvedSeries],
    dates: pl.Series,
    select_dates: Callable[[list[pl.Series]], pl.Series],
) -> pl.Series:
    """Return the aligned `dates`, with those that `select_dates` would keep without cleaning."""
    calendars = [asset.source_dates for asset in assets if asset.source_dates is not None]
    return pl.concat([dates, select_dates(calendars)]).unique().sort() if calendars else dates


def _validate_bar_dates(assets: list[ResolvedSeries], calendars: list[pl.Series]) -> None:
    """Raise `InputError` if bar lengths differ, and a series is dated at the start of its bars.

    Its closes are then up to a bar later than those that the other series have on the same dates.
    """
    spacings = [float(np.median(np.diff(dates.to_numpy()).astype(np.int64))) for dates in calendars]
    if max(spacings) <= _MAX_SAME_BAR_LENGTH_RATIO * min(spacings):
        return
    for name, dates, spacing in zip(_get_asset_names(assets), calendars, spacings, strict=True):
        if spacing < _MIN_WEEKLY_SPACING_DAYS:
            continue
        if spacing >= _MIN_MONTHLY_SPACING_DAYS:
            description = "at the start of a month"
            is_period_start = dates.dt.day() <= _MAX_MONTH_START_DAY
        else:
            description = "on Mondays"
            is_period_start = dates.dt.weekday() == 1
        if 2 * is_period_start.sum() > len(dates):
            raise InputError(
                f"The series have different bar lengths, and the bars of {name} are dated "
                f"{description}, before their close. A join on dates would pair closes from "
                "different days. Use the same bar length for every series, or date the bars of "
                f"{name} at their close.",
                field="series",
            )


def _join_on_positions(assets: list[ResolvedSeries]) -> AlignedSeries:
    """Inner-join `assets`, which have no dates, on the index that each close had as it was sent."""
    names = _get_asset_names(assets)
    lengths = {len(asset.request.closes or asset.closes) for asset in assets}
    if len(lengths) > 1 or any(asset.dates is not None for asset in assets):
        raise InputError("Give every series dates, or give none and equal lengths.", field="series")
    positions = [find_positions(asset) for asset in assets]
    common_positions = reduce(np.intersect1d, positions)
    if len(common_positions) < 2:
        raise InputError(f"The series have {len(common_positions)} bars in common.", field="series")
    masks = [np.isin(asset_positions, common_positions) for asset_positions in positions]
    warnings = _collect_warnings(assets, names)
    if counts := _format_dropped_counts(names, [int((~mask).sum()) for mask in masks]):
        message = f"Dropped the bars at which another series has no valid close: {counts}."
        warnings.append(Notice(code="dropped_bars", message=message))
    return AlignedSeries(
        names=names,
        closes=np.array([asset.closes[mask] for asset, mask in zip(assets, masks, strict=True)]),
        dates=None,
        periods_per_year=min(asset.series.periods_per_year for asset in assets),
        dropped_dates=pl.DataFrame(),
        warnings=warnings,
        source_bars=common_positions,
        source_bar_count=lengths.pop(),
    )


def find_positions(asset: ResolvedSeries) -> IntArray:
    """Return the index of each close of `asset` as it was sent, counting the null closes."""
    if asset.request.closes is None:
        return np.arange(len(asset.series.log_returns) + 1)
    return np.flatnonzero([close is not None for close in asset.request.closes])[asset.source_rows]


def _format_dropped_counts(names: list[str], counts: list[int]) -> str | None:
    """Return each of `names` with its count, or None if all `counts` are zero."""
    if not any(counts):
        return None
    return ", ".join(f"{name} {count}" for name, count in zip(names, counts, strict=True))


def _join_on_dates(
    assets: list[ResolvedSeries],
    calendars: list[pl.Series],
    dates: pl.Series,
    source_dates: pl.Series,
    *,
    trims_to_first: bool = False,
) -> AlignedSeries:
    """Select the closes of `assets`, whose own dates are `calendars`, on `dates`."""
    names = _get_asset_names(assets)
    warnings = _collect_warnings(assets, names)
    masks = [calendar.is_in(dates.implode()) for calendar in calendars]
    dropped = [calendar.filter(~mask) for calendar, mask in zip(calendars, masks, strict=True)]
    if trims_to_first:
        reference = calendars[0]
        dropped = [days.filter(days.is_between(reference[0], reference[-1])) for days in dropped]
    dropped_dates = pl.concat(
        days.to_frame().with_columns(asset=pl.lit(name))
        for name, days in zip(names, dropped, strict=True)
    )
    if counts := _format_dropped_counts(names, [len(days) for days in dropped]):
        message = f"Dropped the dates that not all assets have: {counts}. See table dropped_dates."
        warnings.append(Notice(code="dropped_dates", message=message))
    closes = np.full((len(assets), len(dates)), np.nan)
    source_indices = np.full_like(closes, np.nan)
    for index, (asset, calendar, mask) in enumerate(zip(assets, calendars, masks, strict=True)):
        has_close = dates.is_in(calendar.implode()).to_numpy()
        closes[index, has_close] = asset.closes[mask.to_numpy()]
        source_indices[index, has_close] = mask.arg_true().to_numpy()
    frequencies = np.array([asset.series.periods_per_year for asset in assets])
    return AlignedSeries(
        names=names,
        closes=closes,
        dates=dates,
        periods_per_year=_compute_frequency(frequencies, np.diff(source_indices), dates),
        dropped_dates=dropped_dates,
        warnings=warnings,
        source_bars=np.searchsorted(source_dates.to_numpy(), dates.to_numpy()),
        source_bar_count=len(source_dates),
    )


def _compute_frequency(
    frequencies: FloatArray, source_bar_counts: FloatArray, dates: pl.Series
) -> float:
    """Return the aligned bars per year, with each bar timed by the sparsest asset that spans it.

    Args:
        frequencies: (assets,) each asset's own bars per year.
        source_bar_counts: (assets, bars - 1) the number of an asset's own bars in each aligned one;
            NaN outside its lifetime.
        dates: (bars,) the aligned dates.

    Raises:
        InputError: If no asset spans some bar.
    """
    bar_frequencies = np.where(np.isnan(source_bar_counts), np.inf, frequencies[:, None])
    if len(uncovered_bars := np.flatnonzero(np.isinf(bar_frequencies).all(axis=0))):
        bar = int(uncovered_bars[0])
        raise InputError(
            f"No series has prices from {dates[bar]} to {dates[bar + 1]}: 0 dates in common.",
            field="series",
        )
    sparsest_assets = bar_frequencies.argmin(axis=0)
    bar_counts = source_bar_counts[sparsest_assets, np.arange(len(sparsest_assets))]
    # In units of the sparsest asset's bar, so that equal calendars give their frequency exactly.
    min_frequency = frequencies.min()
    total_length = np.sum(bar_counts * (min_frequency / frequencies[sparsest_assets]))
    return float(min_frequency * (len(bar_counts) / total_length))


def _check_lifetimes(aligned: AlignedSeries, dates: pl.Series) -> list[Notice]:
    """Return a warning for the assets that start after the first of `dates`, or stop early."""
    late_assets = []
    stopped_assets = []
    for name, closes in zip(aligned.names, aligned.closes, strict=True):
        lifetime = dates.filter(~np.isnan(closes))
        if lifetime[0] > dates[0]:
            late_assets.append(f"{name} {lifetime[0]}")
        if lifetime[-1] < dates[-1]:
            stopped_assets.append(f"{name} {lifetime[-1]}")
    warnings = []
    if late_assets:
        message = (
            f"These assets start after {dates[0]}, and join after their warm-up: "
            f"{', '.join(late_assets)}."
        )
        warnings.append(Notice(code="late_assets", message=message))
    if stopped_assets:
        message = (
            f"These assets stop before {dates[-1]}, and are sold at their last close: "
            f"{', '.join(stopped_assets)}."
        )
        warnings.append(Notice(code="stopped_assets", message=message))
    return warnings


def _collect_warnings(assets: list[ResolvedSeries], names: list[str]) -> list[Notice]:
    return [
        warning.add_subject(name) if len(assets) > 1 else warning
        for name, asset in zip(names, assets, strict=True)
        for warning in asset.warnings
    ]


def _get_asset_names(assets: list[ResolvedSeries]) -> list[str]:
    """Return a name for each of `assets`. Raise `InputError` if a name is repeated."""
    names = [
        asset.request.name or asset.request.ticker or f"asset_{number}"
        for number, asset in enumerate(assets, 1)
    ]
    for name, occurrence_count in Counter(names).items():
        if occurrence_count > 1:
            raise InputError(f"{name} is listed twice.", field="series")
    return names
