"""Describing symbols that name no stored ticker."""

from collections.abc import Collection, Iterable

_MAX_NAMED_SYMBOLS = 10


def describe_unknown_symbols(symbols: Iterable[str], known_symbols: Collection[str]) -> str | None:
    """Name those of `symbols` that are not in `known_symbols`, or return None if there are none.

    A symbol that differs from a known one only in letter case is shown with that one.
    """
    unknown_symbols = [symbol for symbol in dict.fromkeys(symbols) if symbol not in known_symbols]
    if not unknown_symbols:
        return None
    known_by_folded_symbol = {symbol.casefold(): symbol for symbol in known_symbols}
    names = [
        f"{symbol} (there is {similar_symbol})"
        if (similar_symbol := known_by_folded_symbol.get(symbol.casefold()))
        else symbol
        for symbol in unknown_symbols[:_MAX_NAMED_SYMBOLS]
    ]
    omitted_count = len(unknown_symbols) - len(names)
    suffix = f" and {omitted_count:,} more" if omitted_count else ""
    subject = "is no ticker" if len(unknown_symbols) == 1 else "are no tickers"
    return f"There {subject} {', '.join(names)}{suffix}."
