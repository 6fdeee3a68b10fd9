"""Finding and replacing the ticker symbols in stored definitions and requests."""

from collections.abc import Iterator
from typing import Any


def iterate_symbols(value: object) -> Iterator[str]:
    """Yield the symbols in the JSON `value`: those of `tickers` and `ticker`, at any depth."""
    if isinstance(value, list):
        for element in value:
            yield from iterate_symbols(element)
    elif isinstance(value, dict):
        yield from value.get("tickers", ())
        if "ticker" in value:
            yield value["ticker"]
        yield from iterate_symbols(list(value.values()))


def replace_symbol(value: Any, symbol: str, new_symbol: str) -> Any:
    """Return the JSON `value` with `new_symbol` wherever `iterate_symbols` yields `symbol`."""
    if isinstance(value, list):
        return [replace_symbol(element, symbol, new_symbol) for element in value]
    if not isinstance(value, dict):
        return value
    fields = {name: replace_symbol(field, symbol, new_symbol) for name, field in value.items()}
    if fields.get("ticker") == symbol:
        fields["ticker"] = new_symbol
    if "tickers" in fields:
        symbols = (new_symbol if other == symbol else other for other in fields["tickers"])
        fields["tickers"] = list(dict.fromkeys(symbols))
    return fields
