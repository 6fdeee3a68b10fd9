"""The market values and the weights of holdings."""

from collections.abc import Mapping, Sequence

from volvane.app.portfolios.schemas import Holding
from volvane.app.schemas.series import SeriesRequest
from volvane.core.errors import InputError

MAX_UNCONFIRMED_GROSS_WEIGHT = 4
# Below this ratio of net to gross market value, the net is no usable denominator for weights.
_MIN_NET_TO_GROSS_RATIO = 0.02


def compute_market_value(
    units: float, *, price: float = 1, exchange_rate: float = 1, is_inverted: bool = False
) -> float:
    """Return the value of `units` at `price`, in the portfolio's currency."""
    return units * price * (1 / exchange_rate if is_inverted else exchange_rate)


def estimate_market_values(
    holdings: Sequence[Holding], last_closes: Mapping[str, float]
) -> list[float] | None:
    """Value the units of `holdings` at `last_closes`, by symbol, without loading any prices.

    Returns None if the holdings have weights, or if a series does not end at a ticker's last close.
    """

    def get_last_close(series: SeriesRequest | None) -> float | None:
        if series is None:
            return 1
        return None if series.end or series.snapshot else last_closes.get(series.ticker or "")

    market_values = []
    for holding in holdings:
        price = get_last_close(holding.price_series)
        rate = get_last_close(holding.exchange_rate)
        if holding.units is None or price is None or rate is None:
            return None
        is_inverted = holding.invert_exchange_rate
        market_values.append(
            compute_market_value(
                holding.units, price=price, exchange_rate=rate, is_inverted=is_inverted
            )
        )
    return market_values


def compute_net_value(market_values: Sequence[float], *, field: str) -> float:
    """Return the sum of `market_values`, or raise `InputError` for `field` if they offset."""
    net_value = sum(market_values)
    gross_value = sum(map(abs, market_values))
    if net_value <= _MIN_NET_TO_GROSS_RATIO * gross_value:
        raise InputError(
            f"The holdings are worth {net_value:,.2f} net and {gross_value:,.2f} gross, which "
            "does not determine the capital behind them. Give `value`, or add the cash.",
            field=field,
        )
    return net_value


def round_size(size: float) -> float:
    """Remove the last digits of `size`, so that 7.1% is 0.071 and not 0.07099999999999999."""
    return float(f"{size:.15g}")


def convert_weights_to_fractions(
    holdings: Sequence[Holding], *, is_percent: bool | None, field: str = "holdings"
) -> list[Holding]:
    """Return `holdings` with weights as fractions.

    Raises:
        InputError: For `field`, if `is_percent` is None and the weights may be in percent.
    """
    gross_weight = sum(abs(holding.weight or 0) for holding in holdings)
    if is_percent is None and gross_weight > MAX_UNCONFIRMED_GROSS_WEIGHT:
        raise InputError(
            f"The weights may be in percent: their sizes add up to {gross_weight:g}, and 1 is the "
            "whole portfolio. Set `percent` to true if they are, or to false for that leverage.",
            field=field,
        )
    return [
        holding.model_copy(update={"weight": round_size(holding.weight / 100)})
        if is_percent and holding.weight is not None
        else holding
        for holding in holdings
    ]
