"""Warnings about what a schedule names and the service lacks.

They are not errors, because prices and portfolios may be stored after the schedule.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from volvane.app.db import portfolios, tickers
from volvane.app.db.database import Database
from volvane.app.db.json_symbols import iterate_symbols
from volvane.app.prices.providers import require_provider
from volvane.app.prices.unknown_symbols import describe_unknown_symbols
from volvane.core.errors import InputError, Notice


def check_schedules(
    database: Database, definitions: Sequence[Mapping[str, Any]]
) -> list[list[Notice]]:
    """Return the warnings of each schedule in `definitions`."""
    symbols = set(tickers.list_symbols(database))
    portfolio_names = set(portfolios.list_portfolio_names(database))
    return [list(_check_schedule(fields, symbols, portfolio_names)) for fields in definitions]


def _check_schedule(
    definition: Mapping[str, Any], symbols: Collection[str], portfolio_names: Collection[str]
) -> Iterator[Notice]:
    provider = definition["provider"]
    if provider is not None:
        try:
            require_provider(provider, "provider")
        except InputError as error:
            yield Notice(code="provider_not_set_up", message=f"{error} Until then, runs fail.")
    fetched_symbols = definition["tickers"] if provider else []
    if description := describe_unknown_symbols(fetched_symbols, symbols):
        message = f"{description} The next run asks {provider} for the prices."
        yield Notice(code="ticker_not_fetched", message=message)
    # A provider does not fetch the tickers in the job's request, such as a benchmark.
    stored_symbols = iterate_symbols({**definition, "tickers": []} if provider else definition)
    if description := describe_unknown_symbols(stored_symbols, symbols):
        message = f"{description} Each job that needs one fails until its prices are stored."
        yield Notice(code="unknown_ticker", message=message)
    if unknown_names := [name for name in definition["portfolios"] if name not in portfolio_names]:
        message = f"There is no portfolio {', '.join(unknown_names)}; letter case counts."
        yield Notice(code="unknown_portfolio", message=message)
