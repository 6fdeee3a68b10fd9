"""The exchange rates that a file of holdings names, or implies by a column of currencies."""

from collections.abc import Sequence
from typing import NamedTuple

from volvane.app.portfolios.holding_rows import HoldingRow
from volvane.app.portfolios.symbol_matching import SymbolMatcher
from volvane.app.prices.parsing.cell_grid import format_cell
from volvane.core.errors import InputError


class ExchangeRate(NamedTuple):
    """A stored ticker for the price of a holding's currency, or for its reciprocal."""

    symbol: str
    is_inverted: bool


def find_exchange_rates(
    rows: Sequence[HoldingRow], matcher: SymbolMatcher, portfolio_currency: str | None
) -> list[ExchangeRate | None]:
    """Return the exchange rate of each of `rows`, or None for one in the portfolio's currency.

    Raises:
        InputError: If the rows have several currencies and `portfolio_currency` is None, or if no
            stored ticker converts one of them.
    """
    implicit_rows = [row for row in rows if not row.details.get("exchange_rate")]
    currencies = sorted({_get_currency(row) for row in implicit_rows} - {""})
    if portfolio_currency is None and len(currencies) > 1:
        raise InputError(
            f"The holdings are in {', '.join(currencies)}. Give the portfolio's own `currency`.",
            field="currency",
        )
    return [_find_exchange_rate(row, matcher, (portfolio_currency or "").upper()) for row in rows]


def _get_currency(row: HoldingRow) -> str:
    code = row.details.get("currency", "").upper()
    return "GBP" if code == "GBX" else code.strip("-")  # pence have the returns of pounds


def _find_exchange_rate(
    row: HoldingRow, matcher: SymbolMatcher, portfolio_currency: str
) -> ExchangeRate | None:
    if name := row.details.get("exchange_rate"):
        symbol = matcher.find_symbol(name)
        if symbol is None:
            raise InputError(
                f"Line {row.line_number}: there is no ticker {format_cell(name)} for the exchange "
                "rate. Store its prices first."
            )
        flag = row.details.get("invert_exchange_rate", "")
        return ExchangeRate(symbol, is_inverted=flag.casefold() in ("true", "yes", "1", "x"))
    currency = _get_currency(row)
    if not portfolio_currency or currency in ("", portfolio_currency):
        return None
    if symbol := matcher.find_currency_pair(currency, portfolio_currency):
        return ExchangeRate(symbol, is_inverted=False)
    if symbol := matcher.find_currency_pair(portfolio_currency, currency):
        return ExchangeRate(symbol, is_inverted=True)
    raise InputError(
        f"Line {row.line_number} is in {format_cell(currency)}, and no ticker converts that. Store "
        f"the rate as {currency[:3]}{portfolio_currency} or {portfolio_currency}{currency[:3]}, or "
        "name its ticker in a column exchange_rate."
    )
