"""Validating portfolios against the stored tickers, and storing them."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from volvane.app.db import portfolios, tickers
from volvane.app.db.database import Database
from volvane.app.errors import to_input_error
from volvane.app.portfolios.file_schemas import HoldingsFileOptions, HoldingsReading
from volvane.app.portfolios.holdings_file import parse_holdings_file
from volvane.app.portfolios.schemas import PortfolioDefinition
from volvane.app.portfolios.valuation import (
    MAX_UNCONFIRMED_GROSS_WEIGHT,
    compute_net_value,
    convert_weights_to_fractions,
    estimate_market_values,
)
from volvane.app.prices.unknown_symbols import describe_unknown_symbols
from volvane.core.errors import InputError, Notice


def create_portfolio(database: Database, name: str, definition: PortfolioDefinition) -> None:
    """Store a new portfolio, or raise `ConflictError` if `name` is in use."""
    if not portfolios.insert_portfolio(database, name, _validate_definition(database, definition)):
        raise portfolios.build_name_conflict_error(name)


def store_portfolio(database: Database, name: str, definition: PortfolioDefinition) -> bool:
    """Create or replace the portfolio `name`, and return whether it is new."""
    return _upsert_portfolio(database, name, lambda _: definition)


def store_holdings_file(
    database: Database, name: str, body: bytes, options: HoldingsFileOptions
) -> tuple[bool, list[Notice]]:
    """Give the portfolio `name` the holdings in the file `body`.

    A stored portfolio keeps its limits, and what `_keep_unstated_fields` describes.

    Returns:
        Whether the portfolio is new, and the warnings of parsing.
    """
    reading = parse_holdings_file(body, options, tickers.get_last_closes(database))

    def build_definition(stored: PortfolioDefinition | None) -> PortfolioDefinition:
        fields = dict(_keep_unstated_fields(stored, reading, options) if stored else reading)
        del fields["warnings"]
        return _parse_definition(fields | {"limits": stored.limits if stored else []})

    return _upsert_portfolio(database, name, build_definition), reading.warnings


def read_holdings_file(
    database: Database, body: bytes, options: HoldingsFileOptions, name: str | None
) -> HoldingsReading:
    """Parse the file `body`, as the new holdings of the portfolio `name` if that exists."""
    reading = parse_holdings_file(body, options, tickers.get_last_closes(database))
    if name is None or (row := portfolios.find_portfolio(database, name)) is None:
        return reading
    stored = PortfolioDefinition.model_validate(row["definition"])
    return _keep_unstated_fields(stored, reading, options)


def change_portfolio(database: Database, name: str, changes: Mapping[str, Any]) -> str:
    """Replace the fields `changes` of the portfolio `name`, and return its name afterwards."""
    changes = dict(changes)
    new_name: str = changes.pop("name", None) or name
    if "holdings" in changes:
        changes.setdefault("percent", None)
    elif changes.get("percent"):
        raise InputError(
            "This goes with new holdings: stored weights are fractions.", field="percent"
        )
    while True:  # repeats after a concurrent update
        stored = portfolios.get_portfolio(database, name)
        definition = _parse_definition(stored["definition"] | changes)
        # Limits and the name can change even if a ticker of the holdings has been deleted.
        fields = (
            _validate_definition(database, definition)
            if changes.keys() - {"limits"}
            else definition.model_dump(mode="json")
        )
        if portfolios.update_portfolio(database, stored, name=new_name, definition=fields):
            return new_name


def _upsert_portfolio(
    database: Database,
    name: str,
    build_definition: Callable[[PortfolioDefinition | None], PortfolioDefinition],
) -> bool:
    """Store `build_definition` of any stored definition. Return whether the portfolio is new."""
    while True:  # repeats after a concurrent write
        stored = portfolios.find_portfolio(database, name)
        stored_definition = stored and PortfolioDefinition.model_validate(stored["definition"])
        fields = _validate_definition(database, build_definition(stored_definition or None))
        if stored is None:
            if portfolios.insert_portfolio(database, name, fields):
                return True
        elif portfolios.update_portfolio(database, stored, name=name, definition=fields):
            return False


def _parse_definition(fields: Mapping[str, Any]) -> PortfolioDefinition:
    try:
        return PortfolioDefinition.model_validate(fields)
    except ValidationError as error:
        raise to_input_error("", error) from error


def _validate_definition(database: Database, definition: PortfolioDefinition) -> dict[str, Any]:
    """Return `definition` as the JSON to store, with its weights as fractions.

    Raises:
        InputError: If a ticker is unknown, the weights may be in percent, or units have no value.
    """
    last_closes = tickers.get_last_closes(database)
    if description := describe_unknown_symbols(definition.symbols, last_closes):
        raise InputError(f"{description} Store the prices first.", field="holdings")
    holdings = convert_weights_to_fractions(definition.holdings, is_percent=definition.percent)
    if definition.value is None and (values := estimate_market_values(holdings, last_closes)):
        compute_net_value(values, field="value")
    gross_weight = sum(abs(holding.weight or 0) for holding in holdings)
    is_percent = False if gross_weight > MAX_UNCONFIRMED_GROSS_WEIGHT else None
    stored = definition.model_copy(update={"holdings": holdings, "percent": is_percent})
    return stored.model_dump(mode="json")


def _keep_unstated_fields(
    stored: PortfolioDefinition, reading: HoldingsReading, options: HoldingsFileOptions
) -> HoldingsReading:
    """Where `reading` has none, add the exchange rates of `stored`, and for weights its value."""
    holdings = reading.holdings
    if not options.currency and not any(holding.exchange_rate for holding in holdings):
        rate_fields: dict[str | None, dict[str, Any]] = {
            holding.symbol: {
                "exchange_rate": holding.exchange_rate,
                "invert_exchange_rate": holding.invert_exchange_rate,
            }
            for holding in stored.holdings
            if holding.symbol is not None
        }
        holdings = [
            holding.model_copy(update=rate_fields.get(holding.symbol)) for holding in holdings
        ]
    value = reading.value or (None if holdings[0].weight is None else stored.value)
    return reading.model_copy(update={"holdings": holdings, "value": value})
