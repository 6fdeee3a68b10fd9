"""Resolving a request's `cash_rate` to the growth of cash over each bar."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic_settings import BaseSettings, SettingsConfigDict

from volvane.app.db.database import Database
from volvane.app.prices.series_loader import attribute_errors_to, load_price_source
from volvane.app.schemas.series import SeriesRequest
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import FloatArray
from volvane.core.series import DAYS_PER_YEAR
from volvane.core.trading.cash import (
    UNKNOWN_CASH_RATE,
    CashRate,
    CashTicker,
    compute_constant_cash_ratios,
)

_RATE_WINDOW_DAYS = 91  # over which the rate at either end of an index is measured
_MAX_SILENT_EXTENSION_DAYS = 35  # a monthly index is always up to a month behind
_MAX_EXTENSION_FRACTION = 0.1
_MAX_VOLATILITY = 0.05  # Treasury bill funds stay far below; yields and shares are far above


class CashSettings(BaseSettings):
    """The operator's default for a request that gives no `cash_rate`."""

    model_config = SettingsConfigDict(env_prefix="VOLVANE_", frozen=True, env_ignore_empty=True)

    cash_ticker: str | None = None


@dataclass(frozen=True, kw_only=True)
class CashReturns:
    """The return on cash over the bars of a series.

    Attributes:
        request: The `cash_rate` to store, resolved so that it always means the same.
        ratios: (bars,) growth factor of cash from the previous close; the first is one. All are
            one if the rate is unknown.
        warnings: Any extension of the index, or the reason that the default was not used.
    """

    request: CashRate
    ratios: FloatArray
    warnings: list[Notice]


@dataclass(frozen=True, kw_only=True)
class _CashIndex:
    """A cash ticker's snapshot: its dates as days since the epoch, and its log levels."""

    request: CashTicker
    days: FloatArray
    log_levels: FloatArray

    def interpolate_log_levels(self, days: FloatArray) -> FloatArray:
        """Accrue interest by calendar day, at the nearest known rate outside the index."""
        days_before = np.minimum(days - self.days[0], 0)
        days_after = np.maximum(days - self.days[-1], 0)
        extension = days_before * self.compute_daily_rate(
            self.days[0]
        ) + days_after * self.compute_daily_rate(self.days[-1])
        return np.asarray(np.interp(days, self.days, self.log_levels) + extension)

    def compute_daily_rate(self, day: float) -> float:
        """Return the mean log growth per day of the index near `day`."""
        window = np.clip(
            [day - _RATE_WINDOW_DAYS, day + _RATE_WINDOW_DAYS], self.days[0], self.days[-1]
        )
        first_level, last_level = np.interp(window, self.days, self.log_levels)
        return float((last_level - first_level) / (window[1] - window[0]))


def load_cash_returns(
    database: Database,
    cash_rate: CashRate | None,
    *,
    dates: pl.Series | None,
    bar_count: int,
    periods_per_year: float,
    field: str,
) -> CashReturns:
    """Return the growth of cash over `bar_count` closes on `dates`.

    If `cash_rate` is None, the operator's default applies. A default that cannot be used gives a
    warning and an unknown rate, because the caller cannot correct it.

    Raises:
        InputError: For `field`, if the ticker in `cash_rate` is unusable or does not cover `dates`.
    """
    if isinstance(cash_rate, CashTicker):
        return _align_index(_load_index(database, cash_rate, field), dates, field)
    warnings = []
    if cash_rate is None and (default := _get_default_ticker()):
        try:
            return _align_index(_load_index(database, default, field), dates, field)
        except InputError as error:
            warnings.append(_build_default_warning(error))
    request, rate = _resolve_constant_rate(cash_rate)
    ratios = compute_constant_cash_ratios(rate, bar_count, periods_per_year)
    return CashReturns(request=request, ratios=ratios, warnings=warnings)


def load_latest_cash_rate(
    database: Database, cash_rate: CashRate | None, field: str
) -> tuple[CashRate, float, list[Notice]]:
    """Resolve `cash_rate` for simulated paths, which have no dates.

    Returns:
        request: The `cash_rate` to store, as in `CashReturns`.
        rate: The annual rate; for a ticker, that of its last three months. Zero if unknown.
        warnings: The reason that the operator's default was not used, if any.
    """
    ticker = _get_default_ticker() if cash_rate is None else cash_rate
    if not isinstance(ticker, CashTicker):
        return *_resolve_constant_rate(ticker), []
    try:
        index = _load_index(database, ticker, field)
    except InputError as error:
        if cash_rate is not None:
            raise
        return UNKNOWN_CASH_RATE, 0.0, [_build_default_warning(error)]
    return index.request, math.expm1(DAYS_PER_YEAR * index.compute_daily_rate(index.days[-1])), []


def is_default_cash_rate(cash_rate: CashRate | None) -> bool:
    """Return whether `cash_rate` is None, or what a request without one stores."""
    default = _get_default_ticker()
    if isinstance(cash_rate, CashTicker):
        return default is not None and cash_rate.ticker == default.ticker
    return cash_rate is None or (default is None and cash_rate == UNKNOWN_CASH_RATE)


def _resolve_constant_rate(cash_rate: CashRate | None) -> tuple[CashRate, float]:
    """Return the `cash_rate` to store and the rate to use, for one that is not a ticker."""
    return (cash_rate, cash_rate) if isinstance(cash_rate, int | float) else (UNKNOWN_CASH_RATE, 0)


def _get_default_ticker() -> CashTicker | None:
    symbol = CashSettings().cash_ticker
    return CashTicker.model_construct(ticker=symbol) if symbol else None


def _build_default_warning(error: InputError) -> Notice:
    message = f"The default cash ticker (VOLVANE_CASH_TICKER) was not used. {error}"
    return Notice(code="cash_ticker_unused", message=message)


def _to_days(dates: pl.Series) -> FloatArray:
    return dates.to_physical().to_numpy().astype(float)


def _load_index(database: Database, request: CashTicker, field: str) -> _CashIndex:
    with attribute_errors_to(field):
        series_request = SeriesRequest.model_construct(**dict(request))
        source = load_price_source(database, series_request)
        prices = source.analysis.clean_window(range(len(source.analysis.prices))).prices
    days = _to_days(prices["date"])
    log_levels = np.log(prices["close"].to_numpy())
    volatility = np.diff(log_levels).std() * math.sqrt(DAYS_PER_YEAR / np.diff(days).mean())
    if volatility > _MAX_VOLATILITY:
        raise InputError(
            f"{request.ticker} has a volatility of {volatility:.0%} a year, so it is not cash. Use "
            "a total-return index, such as a Treasury bill fund's adjusted closes, not a yield.",
            field=field,
        )
    resolved_fields = {"snapshot": source.request.snapshot, "splits": source.request.splits}
    return _CashIndex(
        request=request.model_copy(update=resolved_fields), days=days, log_levels=log_levels
    )


def _align_index(index: _CashIndex, dates: pl.Series | None, field: str) -> CashReturns:
    symbol = index.request.ticker
    if dates is None:
        raise InputError(f"The cash ticker {symbol} needs a series with dates.", field=field)
    days = _to_days(dates)
    first_date, last_date = index.days[[0, -1]].astype(int).astype("datetime64[D]")
    coverage = (
        f"{symbol} runs from {first_date} to {last_date}, "
        f"and the series from {dates[0]} to {dates[-1]}"
    )
    uncovered_days = max(index.days[0] - days[0], 0) + max(days[-1] - index.days[-1], 0)
    warnings = []
    if uncovered_days > _MAX_SILENT_EXTENSION_DAYS:
        if uncovered_days > _MAX_EXTENSION_FRACTION * (days[-1] - days[0]):
            raise InputError(
                f"The cash ticker {coverage}. Set the series' start and end within it, "
                "or give a number.",
                field=field,
            )
        message = f"The cash ticker {coverage}. Outside it, cash earns its nearest known rate."
        warnings.append(Notice(code="cash_extended", message=message))
    log_levels = index.interpolate_log_levels(days)
    ratios = np.exp(np.diff(log_levels, prepend=log_levels[0]))
    return CashReturns(request=index.request, ratios=ratios, warnings=warnings)
