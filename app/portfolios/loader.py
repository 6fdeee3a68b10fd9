"""Resolution of holdings to prices and weights."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from volvane.app.db import portfolios
from volvane.app.db.database import Database
from volvane.app.portfolios.schemas import CASH_LABEL, Holding, PortfolioDefinition
from volvane.app.portfolios.valuation import (
    compute_market_value,
    compute_net_value,
    convert_weights_to_fractions,
)
from volvane.app.prices.series_loader import ResolvedSeries, attribute_errors_to, resolve_series
from volvane.app.schemas.series import SeriesRequest
from volvane.core.errors import InputError, Notice


@dataclass(frozen=True, kw_only=True)
class ResolvedHolding:
    """A loaded holding.

    Attributes:
        request: The holding with its snapshots resolved, and any weight as a fraction.
        label: Its name, which is unique in the portfolio.
        weight: Its signed market value over the portfolio's value, at the last closes.
        prices: Its prices in its own currency, or None for cash.
        exchange_rate: Its exchange rate as quoted, or None in the portfolio's currency.
        exchange_rate_sign: The log return of the holding in the portfolio's currency is that of
            `prices` plus this times that of `exchange_rate`: 1, or -1 for an inverted quote.
    """

    request: Holding
    label: str
    weight: float
    prices: ResolvedSeries | None
    exchange_rate: ResolvedSeries | None
    exchange_rate_sign: int


@dataclass(frozen=True, kw_only=True)
class ResolvedHoldings:
    """Loaded holdings. Those with equal series requests share one `ResolvedSeries` object.

    Attributes:
        holdings: In the order of the request.
        value: The portfolio's value in money: as given, or that of its units, or None.
        warnings: The warnings of each distinct series, prefixed with its name.
    """

    holdings: list[ResolvedHolding]
    value: float | None
    warnings: list[Notice]


def load_portfolio(database: Database, name: str, field: str = "portfolio") -> PortfolioDefinition:
    """Return the stored portfolio `name`, or raise `InputError` for the request field `field`."""
    with attribute_errors_to(field):
        row = portfolios.get_portfolio(database, name)
    return PortfolioDefinition.model_validate(row["definition"])


def resolve_holdings(
    database: Database,
    holdings: Sequence[Holding],
    *,
    value: float | None = None,
    is_percent: bool | None = None,
    field: str = "holdings",
) -> ResolvedHoldings:
    """Load the prices of `holdings`, and compute their weights.

    Args:
        database: The service's database.
        holdings: All sized by weight, or all by units.
        value: The portfolio's value in money, if the request gives it.
        is_percent: Whether the weights are in percent, or None if the request does not say. The
            resolved requests have fractions, so store them with False.
        field: The request field that errors name.
    """
    holdings = convert_weights_to_fractions(holdings, is_percent=is_percent, field=field)
    labels = make_unique_labels(holdings)
    series_cache = _SeriesCache(database)
    loaded_series = []
    for index, (holding, label) in enumerate(zip(holdings, labels, strict=True)):
        price_field = f"{field}.{index}.{'series' if holding.series else 'ticker'}"
        rate_field = f"{field}.{index}.exchange_rate"
        prices = series_cache.load_series(holding.price_series, label, price_field)
        exchange_rate = series_cache.load_series(holding.exchange_rate, label, rate_field)
        loaded_series.append((prices, exchange_rate))
    weights = [holding.weight for holding in holdings if holding.weight is not None]
    if not weights:
        market_values = [
            _value_units(holding, *loaded_series[index], field=f"{field}.{index}.units")
            for index, holding in enumerate(holdings)
        ]
        value = value or compute_net_value(market_values, field=field)
        weights = [market_value / value for market_value in market_values]
    resolved_holdings = [
        ResolvedHolding(
            request=_pin_snapshots(holding, prices, exchange_rate),
            label=label,
            weight=weight,
            prices=prices,
            exchange_rate=exchange_rate,
            exchange_rate_sign=-1 if holding.invert_exchange_rate else 1,
        )
        for holding, label, weight, (prices, exchange_rate) in zip(
            holdings, labels, weights, loaded_series, strict=True
        )
    ]
    return ResolvedHoldings(holdings=resolved_holdings, value=value, warnings=series_cache.warnings)


def make_unique_labels(holdings: Sequence[Holding]) -> list[str]:
    """Return the name of each holding. Repeats are numbered: "SPY", "SPY (2)"."""
    labels: dict[str, None] = {}
    repeat_counts: Counter[str] = Counter()
    for position, holding in enumerate(holdings, start=1):
        label = base_label = holding.label or _get_default_label(holding) or f"Holding {position}"
        while label in labels:
            repeat_counts[base_label] += 1
            label = f"{base_label} ({repeat_counts[base_label] + 1})"
        labels[label] = None
    return list(labels)


class _SeriesCache:
    """Loads each distinct series once, and collects its warnings."""

    def __init__(self, database: Database) -> None:
        self.warnings: list[Notice] = []
        self._database = database
        self._series_by_request: dict[str, ResolvedSeries] = {}

    def load_series(
        self, request: SeriesRequest | None, label: str, field: str
    ) -> ResolvedSeries | None:
        """Return the series of `request`, for the holding `label` and the request field `field`."""
        if request is None:
            return None
        key = request.model_dump_json()
        if key not in self._series_by_request:
            subject = request.ticker or label
            try:
                series = resolve_series(self._database, request, field)
            except InputError as error:
                message = str(error) if subject in str(error) else f"{subject}: {error}"
                raise InputError(message, field=error.field) from error
            self._series_by_request[key] = series
            self.warnings += [warning.add_subject(subject) for warning in series.warnings]
        return self._series_by_request[key]


def _get_default_label(holding: Holding) -> str | None:
    if not holding.cash:
        return (holding.series and holding.series.name) or holding.symbol
    rate_symbol = holding.exchange_rate and holding.exchange_rate.ticker
    return f"{CASH_LABEL} {rate_symbol}" if rate_symbol else CASH_LABEL


def _value_units(
    holding: Holding,
    prices: ResolvedSeries | None,
    exchange_rate: ResolvedSeries | None,
    *,
    field: str,
) -> float:
    """Return the value of the units of `holding` at the last closes, in the portfolio's money."""
    return compute_market_value(
        holding.units or 0,
        price=_get_last_close(prices, field),
        exchange_rate=_get_last_close(exchange_rate, field),
        is_inverted=holding.invert_exchange_rate,
    )


def _get_last_close(series: ResolvedSeries | None, field: str) -> float:
    if series is None:
        return 1
    if series.observed_closes is None:
        raise InputError("Units need closes, and log_returns give none.", field=field)
    return float(series.observed_closes[-1])


def _pin_snapshots(
    holding: Holding, prices: ResolvedSeries | None, exchange_rate: ResolvedSeries | None
) -> Holding:
    """Return `holding` with the resolved requests of its series, which always load these values."""
    return holding.model_copy(
        update={
            "ticker": None,
            "series": prices and prices.request,
            "exchange_rate": exchange_rate and exchange_rate.request,
        }
    )
