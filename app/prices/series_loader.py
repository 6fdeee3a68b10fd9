"""Resolution of a job's `series` field to returns, closes and dates."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl

from volvane.app.cancellation import raise_if_loading_stopped
from volvane.app.db import tickers
from volvane.app.db.database import Database
from volvane.app.errors import NotFoundError
from volvane.app.prices.calendar import find_gaps
from volvane.app.prices.cleaning.analysis import CHANGES_TABLE, PriceAnalysis, analyze_prices
from volvane.app.prices.cleaning.notices import (
    build_uncleaned_warnings,
    build_warnings,
    validate_no_probable_splits,
)
from volvane.app.prices.cleaning.splits import select_matching_splits, validate_split_ratios
from volvane.app.prices.history import (
    DEFAULT_PERIODS_PER_YEAR,
    RANGE_COLUMNS,
    check_dated_prices,
    clean_rows,
    resolve_periods_per_year,
    validate_row_count,
)
from volvane.app.prices.inline_returns import build_return_series
from volvane.app.schemas.series import SeriesRequest
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import FloatArray, IntArray
from volvane.core.series import ReturnSeries, compute_range_volatilities

_MAX_LOG_PRICE_RANGE = 60


@dataclass(frozen=True)
class ResolvedSeries:
    """A loaded series, which is cleaned unless its request says otherwise.

    Attributes:
        request: The request with its snapshot id, `splits` and `periods_per_year` resolved, so
            that it always loads the same values.
        series: The log returns, shape (return_count,).
        observed_closes: Shape (return_count + 1,), or None if the request gave log returns.
        dates: The date of each close, shape (return_count + 1,), or None if they are unknown.
        warnings: The warnings of loading and cleaning.
        dropped_dates: The dates dropped by the join with a variance ticker, if there was one.
        ranges: The `RANGE_COLUMNS` of each close, adjusted like it, or None if they are unknown.
        tables: The result table that lists the changes of cleaning, by name, if there are any.
        source_rows: The index of each close among the validated rows, before cleaning.
        source_dates: The dates from `start` to `end` before cleaning, or None if they are unknown.
    """

    request: SeriesRequest
    series: ReturnSeries
    observed_closes: FloatArray | None
    dates: pl.Series | None
    warnings: list[Notice]
    dropped_dates: pl.DataFrame | None = None
    ranges: pl.DataFrame | None = None
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    source_rows: IntArray | None = None
    source_dates: pl.Series | None = None

    @property
    def time_index(self) -> pl.Series:
        """The `date` of each return, or its 1-based `bar` number if there are no dates."""
        if self.dates is not None:
            return self.dates[1:]
        return pl.Series("bar", np.arange(1, len(self.series.log_returns) + 1))

    def get_last_traded_time_index(self, return_count: int) -> pl.Series:
        """Return `time_index` for the last `return_count` traded returns, those that a fit uses."""
        return self.time_index.filter(self.series.is_traded).tail(return_count)

    @property
    def closes(self) -> FloatArray:
        """The observed closes, or else the log returns compounded from a close of 100."""
        if self.observed_closes is not None:
            return self.observed_closes
        self.series.validate_fractional_returns()
        log_prices = np.append(0, self.series.log_returns.cumsum())
        if np.ptp(log_prices) > _MAX_LOG_PRICE_RANGE:
            raise InputError(
                "The returns add up to a move that no price could make: their cumulative sum "
                f"spans {np.ptp(log_prices):.4g}, and the limit is {_MAX_LOG_PRICE_RANGE}.",
                field="series",
            )
        return np.asarray(100 * np.exp(log_prices))


@dataclass(frozen=True, kw_only=True)
class PriceSource:
    """The whole history behind a request, from which any window can be selected.

    Errors are detected in the whole history, so a spike on a window's last bar is still a spike.

    Attributes:
        request: The request, with its snapshot id, `splits` and any stated frequency resolved.
        analysis: The prices, with their errors.
        warnings: The warnings of validating inline rows.
    """

    request: SeriesRequest
    analysis: PriceAnalysis
    warnings: list[Notice]

    def select_window(self, start: date | None, end: date | None) -> ResolvedSeries:
        """Return the closes from `start` to `end`, inclusive, with the bars a year of that window.

        Raises:
            InputError: If the window has under 2 closes, or a probable split with no answer.
        """
        request = self.request
        window = self._find_rows(start, end)
        source_prices = self.analysis.prices.slice(window.start, len(window))
        cleaned = self.analysis.clean_window(window)
        if request.clean:
            validate_no_probable_splits(cleaned)
            prices = cleaned.prices
            warnings = build_warnings(cleaned)
        else:
            prices = source_prices
            warnings = build_uncleaned_warnings(cleaned)
        validate_row_count(prices)
        periods_per_year = resolve_periods_per_year(prices, request.periods_per_year)
        closes = prices["close"].to_numpy()
        ranges = prices.select(RANGE_COLUMNS) if "high" in prices.columns else None
        resolved_fields = {"start": start, "end": end, "periods_per_year": periods_per_year}
        return ResolvedSeries(
            request=request.model_copy(update=resolved_fields),
            series=ReturnSeries(
                log_returns=np.diff(np.log(closes)),
                periods_per_year=periods_per_year,
                skips_stale_stretches=request.clean,
                range_volatilities=_estimate_range_volatilities(ranges, closes),
                is_gap=find_gaps(prices["date"]) if request.clean and "date" in prices else None,
            ),
            observed_closes=closes,
            dates=prices.get_column("date", default=None),
            warnings=self.warnings
            + warnings
            + check_dated_prices(prices, request.periods_per_year),
            ranges=ranges,
            tables={CHANGES_TABLE: cleaned.changes}
            if request.clean and len(cleaned.changes)
            else {},
            source_rows=cleaned.rows if request.clean else np.arange(window.start, window.stop),
            source_dates=source_prices.get_column("date", default=None),
        )

    def _find_rows(self, start: date | None, end: date | None) -> range:
        prices = self.analysis.prices
        if start is None and end is None:
            return range(len(prices))
        dates = prices["date"]
        rows = range(
            dates.search_sorted(start or date.min, side="left"),
            dates.search_sorted(end or date.max, side="right"),
        )
        if len(rows) < 2:
            raise InputError(
                f"{self.request.ticker} has {len(rows)} closes between start and end. "
                f"Its prices run from {dates[0]} to {dates[-1]}."
            )
        return rows


def resolve_series(
    database: Database, request: SeriesRequest, field: str = "series"
) -> ResolvedSeries:
    """Load and clean the ticker or the inline closes of `request`, or take its log returns.

    Raises:
        InputError: For the request field `field`, if the prices are missing or invalid.
        StoppedError: If a worker is loading a job that was cancelled.
    """
    raise_if_loading_stopped()
    with attribute_errors_to(field):
        if request.log_returns is None:
            return load_price_source(database, request).select_window(request.start, request.end)
        periods_per_year = request.periods_per_year or DEFAULT_PERIODS_PER_YEAR
        series, warnings = build_return_series(
            np.array(request.log_returns), periods_per_year, is_percent=request.percent
        )
    return ResolvedSeries(
        request=request.model_copy(update={"periods_per_year": periods_per_year}),
        series=series,
        observed_closes=None,
        dates=None,
        warnings=warnings,
    )


@contextmanager
def attribute_errors_to(field: str) -> Iterator[None]:
    """Raise the errors of loading a series as an `InputError` for `field`, or a field within it."""
    try:
        yield
    except NotFoundError as error:
        raise InputError(str(error), field=field) from error
    except InputError as error:
        path = f"{field}.{error.field}" if error.field else field
        raise InputError(str(error), field=path) from error


def load_price_source(database: Database, request: SeriesRequest) -> PriceSource:
    """Load and analyse the whole ticker of `request`, or its inline closes."""
    splits = dict(request.splits or {}) if request.clean else {}
    if request.ticker is None:
        prices, warnings = _validate_inline_prices(request)
    else:
        stored = tickers.load_stored_prices(database, request.ticker, request.snapshot)
        prices = stored.history.prices
        warnings = []
        # A stored request has both, and must not depend on answers that were kept later.
        is_pinned = request.snapshot is not None and request.splits is not None
        if request.clean and not is_pinned:
            splits = select_matching_splits(prices, stored.splits) | splits
        resolved_fields = {
            "ticker": stored.symbol,
            "snapshot": stored.snapshot,
            "periods_per_year": request.periods_per_year or stored.history.stated_periods_per_year,
            "splits": dict(sorted(splits.items())) if request.clean else None,
        }
        request = request.model_copy(update=resolved_fields)
    validate_split_ratios(prices, splits)
    return PriceSource(request=request, analysis=analyze_prices(prices, splits), warnings=warnings)


def build_price_change_tables(assets: Mapping[str, ResolvedSeries]) -> dict[str, pl.DataFrame]:
    """Concatenate the `tables` of `assets`, with the name of each in a column `asset`."""
    frames = [
        asset.tables[CHANGES_TABLE].with_columns(asset=pl.lit(name))
        for name, asset in assets.items()
        if asset.tables
    ]
    return {CHANGES_TABLE: pl.concat(frames, how="diagonal")} if frames else {}


def _estimate_range_volatilities(
    ranges: pl.DataFrame | None, closes: FloatArray
) -> FloatArray | None:
    if ranges is None:
        return None
    opens, highs, lows = (ranges[name].to_numpy() for name in RANGE_COLUMNS)
    return compute_range_volatilities(opens, highs, lows, closes)


def _validate_inline_prices(request: SeriesRequest) -> tuple[pl.DataFrame, list[Notice]]:
    """Return the price frame of `request`, with each row's `position` if there are no dates."""
    closes = pl.Series(request.closes, dtype=pl.Float64)
    range_lists = (request.opens, request.highs, request.lows)
    ranges = pl.DataFrame(
        pl.Series(name, values or [None] * len(closes), pl.Float64)
        for name, values in zip(RANGE_COLUMNS, range_lists, strict=True)
    )
    rows = clean_rows(closes, request.dates, ranges)
    validate_row_count(rows.prices)
    if request.dates is not None:
        return rows.prices, rows.warnings
    positions = closes.is_not_null().arg_true().cast(pl.Int64) + 1
    return rows.prices.with_columns(position=positions), rows.warnings
