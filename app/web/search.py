"""Matching a symbol that a user typed to the stored ones."""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field

from volvane.app.db import tickers
from volvane.app.db.database import Database

# Anything that can be typed into a filter: text that is no symbol only matches nothing.
SearchText = Annotated[str | None, Field(max_length=200, pattern=r"^[^\x00]*$")]


def build_symbol_matcher(symbols: Iterable[str]) -> Callable[[str], str]:
    """Return a function from text to the one of `symbols` that it spells, or else to itself."""
    symbols = [*symbols]
    spellings = {symbol.lower(): symbol for symbol in symbols} | {name: name for name in symbols}
    return lambda text: spellings.get(text) or spellings.get(text.lower(), text)


def normalize_ticker_filter(database: Database, filters: Mapping[str, Any]) -> dict[str, Any]:
    """Return `filters` with `ticker` spelled as it is stored, or without it if it is blank."""
    filters = dict(filters)
    if text := filters.pop("ticker", "").strip():
        filters["ticker"] = build_symbol_matcher(tickers.list_symbols(database))(text)
    return filters
