"""The terms of trading that a result depends on, in words."""

from collections.abc import Mapping
from typing import Any


def describe_trading_terms(portfolio: Mapping[str, Any]) -> list[str]:
    """Return sentences on the costs, the fills and the cash of a stored request's `portfolio`."""
    cost_bps = portfolio["cost_bps"]
    fill_lag = portfolio["fill_lag"]
    cost = f"Each trade costs {cost_bps:g} bp" if cost_bps else "Trades cost nothing"
    delay = f"{fill_lag} bar{'' if fill_lag == 1 else 's'} after" if fill_lag else "at the close of"
    match portfolio["cash_rate"]:
        case {"ticker": symbol}:
            cash = f"Cash earns the return of {symbol}."
        case int() | float() as rate if rate:
            cash = f"Cash earns {100 * rate:g}% a year."
        case _:
            cash = "Cash earns nothing."
    return [f"{cost}, and an order is filled {delay} its signal.", cash]
