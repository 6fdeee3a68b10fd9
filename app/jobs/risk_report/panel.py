"""The distinct assets of a portfolio, and its holdings in terms of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from volvane.app.cancellation import raise_if_loading_stopped
from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.risk_report.joining import join_series
from volvane.app.portfolios.loader import ResolvedHolding
from volvane.app.prices.series_loader import ResolvedSeries
from volvane.core.analysis.portfolio_risk.margins import MIN_MODELLED_RETURN_COUNT, ReturnPanel
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import FloatArray
from volvane.core.series import MIN_RETURN_COUNT

MAX_ASSETS = 2100
_MAX_STALE_BARS = 4
_MAX_LISTED_LABELS = 10


class SignedAsset(NamedTuple):
    """A column of the panel, and -1 if a series is its inverse or else 1."""

    column: int
    sign: int


@dataclass(frozen=True, kw_only=True)
class PortfolioPanel:
    """The distinct assets of a portfolio on one time index.

    Attributes:
        returns: A column for each asset.
        labels: The unique name of each asset.
        series: The loaded series of each asset.
        time_index: The `date` or the `bar` number of each row of `returns`.
        positions: The holdings in terms of those assets.
        assets_by_name: The asset of each holding's label, and of each series' name.
        warnings: Those of the join.
    """

    returns: ReturnPanel
    labels: list[str]
    series: list[ResolvedSeries]
    time_index: pl.Series
    positions: Positions
    assets_by_name: dict[str, SignedAsset]
    warnings: list[Notice]


def build_portfolio_panel(holdings: Sequence[ResolvedHolding]) -> PortfolioPanel:
    """Join the series of `holdings`. Series with the same returns become one asset.

    Raises:
        InputError: The series cannot be joined, one is too short, or the panel is too large.
    """
    series_by_name = _name_series(holdings)
    if not series_by_name:
        raise InputError("The portfolio holds only cash, which has no risk.", field="holdings")
    validate_limit(
        len(series_by_name), limit=MAX_ASSETS, quantity="The number of series", field="holdings"
    )
    returns, time_index = join_series(series_by_name)
    names = list(series_by_name)
    _validate_return_counts(returns, names)
    originals = _find_originals(returns.log_returns)
    columns = sorted({original.column for original in originals})
    new_columns = {column: index for index, column in enumerate(columns)}
    assets = [SignedAsset(new_columns[column], sign) for column, sign in originals]
    assets_by_id = dict(zip(map(id, series_by_name.values()), assets, strict=True))

    no_asset = SignedAsset(0, 0)
    legs = np.array(
        [
            [assets_by_id.get(id(series), no_asset) for series in (row.prices, row.exchange_rate)]
            for row in holdings
        ]
    )
    signs = legs[..., 1] * np.array([(1.0, row.exchange_rate_sign) for row in holdings])
    assets_by_name = dict(zip(names, assets, strict=True))
    for holding, (price, rate) in zip(holdings, legs.tolist(), strict=True):
        if holding.prices:
            assets_by_name[holding.label] = SignedAsset(*price)
        elif holding.exchange_rate:
            assets_by_name[holding.label] = SignedAsset(
                rate[0], rate[1] * holding.exchange_rate_sign
            )

    ranges = returns.range_volatilities
    returns = replace(
        returns,
        log_returns=returns.log_returns.take(columns, axis=1),
        range_volatilities=None if ranges is None else ranges.take(columns, axis=1),
    )
    labels = [names[column] for column in columns]
    return PortfolioPanel(
        returns=returns,
        labels=labels,
        series=[series_by_name[label] for label in labels],
        time_index=time_index,
        positions=Positions(
            weights=np.array([row.weight for row in holdings], np.float64),
            assets=legs[..., 0].copy(),
            signs=signs,
        ),
        assets_by_name=assets_by_name,
        warnings=_check_lifetimes(returns, labels, time_index),
    )


def _name_series(holdings: Sequence[ResolvedHolding]) -> dict[str, ResolvedSeries]:
    """Return each distinct series of `holdings`, by a unique name. Prices come before rates."""
    candidates = [(row.label, row.prices) for row in holdings if row.prices]
    candidates += [
        (rate.request.name or rate.request.ticker or f"{row.label} exchange rate", rate)
        for row in holdings
        if (rate := row.exchange_rate)
    ]
    series_by_name: dict[str, ResolvedSeries] = {}
    seen_ids = set()
    for name, series in candidates:
        if id(series) not in seen_ids:
            seen_ids.add(id(series))
            is_taken = name in series_by_name
            series_by_name[f"{name} ({len(seen_ids)})" if is_taken else name] = series
    return series_by_name


def _validate_return_counts(returns: ReturnPanel, names: list[str]) -> None:
    return_counts = (~np.isnan(returns.log_returns)).sum(axis=0)
    for column, (name, return_count) in enumerate(zip(names, return_counts, strict=True)):
        raise_if_loading_stopped()
        if return_count < MIN_RETURN_COUNT:
            raise InputError(
                f"{name} has {return_count} returns on the portfolio's dates, and the minimum is "
                f"{MIN_RETURN_COUNT}. Use the prices of a similar asset in its place.",
                field="holdings",
            )
        try:
            returns.select_asset(column)[1].validate_fractional_returns()
        except InputError as error:
            raise InputError(f"{name}: {error}", field="holdings") from error


def _find_originals(log_returns: FloatArray) -> list[SignedAsset]:
    """Return, for each column, the longest column that has its returns or their negatives."""
    has_return = ~np.isnan(log_returns)
    originals = [SignedAsset(column, 1) for column in range(log_returns.shape[1])]
    columns_by_ending: dict[tuple[int, bytes], list[int]] = defaultdict(list)
    for column in np.argsort(-has_return.sum(axis=0), kind="stable").tolist():
        bars = np.flatnonzero(has_return[:, column])
        returns = log_returns[bars, column]
        ending = np.abs(returns[-MIN_RETURN_COUNT:]).round(8).tobytes()
        candidates = columns_by_ending[bars[-1], ending]
        matches = (
            SignedAsset(candidate, sign)
            for candidate in candidates
            for sign in (1, -1)
            if np.abs(log_returns[bars, candidate] - sign * returns).max() < 1e-10
        )
        originals[column] = next(matches, originals[column])
        if originals[column].column == column:
            candidates.append(column)
    return originals


def _check_lifetimes(returns: ReturnPanel, labels: list[str], times: pl.Series) -> list[Notice]:
    """Warn of the assets whose prices stop early, and of those with few prices."""
    has_return = ~np.isnan(returns.log_returns)
    stale_counts = has_return[::-1].argmax(axis=0).tolist()
    stale_assets = [
        f"{label} {times[-1 - count]}"
        for label, count in zip(labels, stale_counts, strict=True)
        if count > _MAX_STALE_BARS
    ]
    young_assets = [
        f"{label} {count}"
        for label, count in zip(labels, has_return.sum(axis=0), strict=True)
        if count < MIN_MODELLED_RETURN_COUNT
    ]
    warnings = []
    if stale_assets:
        message = (
            f"These prices stop before {times[-1]}, so their volatilities are those of their last "
            f"dates: {_format_list(stale_assets)}."
        )
        warnings.append(Notice(code="stopped_assets", message=message))
    if young_assets:
        message = (
            f"These assets have under {MIN_MODELLED_RETURN_COUNT} returns, so their volatilities "
            f"are taken as constant: {_format_list(young_assets)}."
        )
        warnings.append(Notice(code="short_series", message=message))
    return warnings


def _format_list(items: list[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_LABELS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(items[:_MAX_LISTED_LABELS]) + suffix
