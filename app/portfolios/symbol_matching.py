"""Matching the names in a file of holdings to stored tickers."""

import re
from collections import defaultdict
from collections.abc import Collection

_CLASS_SEPARATORS = re.compile(r"[-./_ ]+")  # brokers write BRK.B, BRK-B, BRK/B and BRK B


class SymbolMatcher:
    """Finds the ticker that a name means, whatever its letter case and separators."""

    def __init__(self, symbols: Collection[str]) -> None:
        self.symbols = frozenset(symbols)
        self._symbols_by_key: dict[str, list[str]] = defaultdict(list)
        for symbol in symbols:
            self._symbols_by_key[_build_key(symbol)].append(symbol)

    def find_symbol(self, name: str) -> str | None:
        """Return the ticker `name`, or else the only one that resembles it, or else None."""
        if name in self.symbols:
            return name
        matches = self._symbols_by_key.get(_build_key(name), [])
        return matches[0] if len(matches) == 1 else None

    def find_currency_pair(self, base: str, quote: str) -> str | None:
        """Return the ticker for the price of the currency `base` in `quote`, such as EURUSD=X."""
        names = (f"{base}{quote}", f"{base}{quote}=X", f"{base}/{quote}")
        return next(filter(None, map(self.find_symbol, names)), None)


def _build_key(name: str) -> str:
    return _CLASS_SEPARATORS.sub(".", name.casefold())
