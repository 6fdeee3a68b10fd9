"""The types that the client accepts as holdings, and their conversion to request fields."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from volvane.client.connection import Connection, Json
from volvane.client.fields import HoldingsFileOptions
from volvane.client.series import FilePath

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

type Holdings = (
    Mapping[str, float]
    | Sequence[Mapping[str, Any]]
    | FilePath
    | pd.Series[float]
    | pd.DataFrame
    | pl.DataFrame
)
"""Weights by ticker, a file's path, a table like such a file, or a list as the API takes it."""


def convert_holdings(
    connection: Connection,
    holdings: Any,
    portfolio: str | None = None,
    **options: Unpack[HoldingsFileOptions],
) -> Json:
    """Convert `holdings`, any `Holdings`, to request fields.

    Args:
        connection: The service that parses files and tables.
        holdings: The holdings.
        portfolio: A stored portfolio that they replace, whose exchange rates and value are kept.
        **options: How to read a file or a table. A list takes only `value` and `percent`.

    Returns:
        `holdings`, `value` and `percent` as far as they are known, and the `warnings` of parsing.
    """
    if isinstance(holdings, list | tuple):
        return {"holdings": holdings, **options, "warnings": []}
    if isinstance(holdings, str | os.PathLike):
        content = Path(holdings).read_bytes()
    else:
        content = _format_csv(holdings).encode()
        options["decimal"] = options.get("decimal") or "."
    return connection.request_json(
        "POST", "/v1/holding-readings", content, portfolio=portfolio, **options
    )


def _format_csv(table: Any) -> str:
    """Format a mapping, or a pandas or polars object, which is detected without importing those."""
    if hasattr(table, "write_csv"):
        return str(table.write_csv())
    if hasattr(table, "to_csv") and table.ndim == 2:
        has_index = any(table.index.names) or table.index.inferred_type != "integer"
        return str(table.to_csv(index=has_index))
    if not hasattr(table, "items"):
        raise TypeError(
            "Holdings are a mapping of weights by ticker, a data frame, a file's path or a list, "
            f"not {type(table).__name__}"
        )
    name = getattr(table, "name", None)  # of a pandas series, such as "units"
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [("ticker", name if isinstance(name, str) else ""), *table.items()]
    )
    return buffer.getvalue()
