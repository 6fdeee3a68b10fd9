"""Detection of a table's layout: a single ticker, a column per ticker (wide) or stacked (long)."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from volvane.app.prices.parsing.cell_grid import (
    MAX_COLUMNS,
    format_cell_list,
    sample_indices,
)
from volvane.app.prices.parsing.close_columns import find_closes, find_requested_columns
from volvane.app.prices.parsing.column_headers import (
    MAX_UNAMBIGUOUS_CLOSE_RANK,
    find_symbol_columns,
    get_close_rank,
    normalize_label,
    replace_field_name,
    strip_field_name,
)
from volvane.app.prices.parsing.table import Table
from volvane.app.prices.schemas import UploadOptions
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import IntArray

_TUPLE_LABEL_PATTERN = re.compile(r"[(\[]'([^']*)', '([^']*)'[)\]]")  # a flattened pandas header
_BAR_FIELDS = ("open", "high", "low", "close")
_MAX_INFERENCE_ROWS = 500


@dataclass(frozen=True)
class TickerColumns:
    """The location of one ticker's closes in a table.

    Attributes:
        symbol: The ticker's name in the file, or None if the file does not name it.
        close_column: The column of closes.
        fields: The field label of each column that may belong to the ticker.
        row_indices: Indices into the table's `data_rows`, or None for all of them.
    """

    symbol: str | None
    close_column: int
    fields: dict[int, str]
    row_indices: IntArray | None = None


@dataclass(frozen=True)
class TableLayout:
    """The tickers of a table.

    Attributes:
        kind: How the tickers are arranged.
        tickers: The location of each ticker's closes, in the file's order.
        symbol_column: The column of symbols, if there is one.
        warnings: The warnings about the inference of the close column.
    """

    kind: Literal["single", "wide", "long"]
    tickers: list[TickerColumns]
    symbol_column: int | None = None
    warnings: list[Notice] = field(default_factory=list)


def detect_layout(table: Table, dates: pl.Series, options: UploadOptions) -> TableLayout:
    """Find the closes in `table` by `options.column`, or else by label, or else by value.

    Args:
        table: The header and data rows.
        dates: The date of each data row.
        options: Overrides for what is otherwise inferred.

    Raises:
        InputError: If the close column is missing or ambiguous.
    """
    fields, symbols = _split_header_levels(table)
    symbol_column = _find_symbol_column(table, dates)
    has_symbol_column = symbol_column is not None
    row_groups = {} if symbol_column is None else _group_rows_by_symbol(table, symbol_column)
    warnings: list[Notice] = []
    if options.column:
        close_columns = find_requested_columns(table, fields, symbols, options.column)
    else:
        candidates = [column for column in table.non_date_columns if column != symbol_column]
        series_rows = max(row_groups.values(), key=len, default=np.arange(table.row_count))
        series_rows = series_rows[np.argsort(dates.to_numpy()[series_rows], kind="stable")]
        sample = replace(table, data_rows=table.data_rows[series_rows[-_MAX_INFERENCE_ROWS:]])
        close_columns, warnings = find_closes(
            table, sample, fields, candidates, options, has_symbol_column=has_symbol_column
        )

    ticker_fields = _group_fields(table, fields, symbols, close_columns)
    if len(close_columns) == 1:
        [close_column] = close_columns
        symbol = symbols[close_column] if symbols else None
        tickers = [TickerColumns(symbol, close_column, ticker_fields[close_column])]
        if row_groups:
            tickers = [
                replace(tickers[0], symbol=symbol, row_indices=row_indices)
                for symbol, row_indices in row_groups.items()
            ]
        return TableLayout(
            kind="long" if len(tickers) > 1 else "single",
            tickers=tickers,
            symbol_column=symbol_column,
            warnings=warnings,
        )
    symbols = symbols or [strip_field_name(label) for label in fields]
    if has_symbol_column or not any(symbols[column] for column in close_columns):
        choices = [f"{table.labels[column] or 'column'} ({column + 1})" for column in close_columns]
        raise InputError(
            f"Several columns could be the close: {format_cell_list(choices)}. "
            "Choose one with the option `column`, by its label or its number."
        )
    tickers = [
        TickerColumns(symbols[column], column, ticker_fields[column]) for column in close_columns
    ]
    return TableLayout(kind="wide", tickers=tickers)


def _group_fields(
    table: Table, fields: list[str], symbols: list[str] | None, close_columns: list[int]
) -> dict[int, dict[int, str]]:
    """Return, for each of `close_columns`, the `fields` of the columns of the same ticker."""
    if symbols:
        fields_by_symbol: dict[str, dict[int, str]] = {symbol: {} for symbol in symbols}
        for column in table.non_date_columns:
            fields_by_symbol[symbols[column]][column] = fields[column]
        return {column: fields_by_symbol[symbols[column]] for column in close_columns}
    columns_by_label = {normalize_label(label): column for column, label in enumerate(fields)}
    groups = {}
    for column in close_columns:
        # The label `AAPL.Close` leads to `AAPL.Open`.
        label = fields[column]
        group = {}
        if strip_field_name(label) not in ("", label):
            for name in _BAR_FIELDS:
                if (sibling := columns_by_label.get(replace_field_name(label, name))) is not None:
                    group[sibling] = name
        if len(group) < len(_BAR_FIELDS) - 1 and len(close_columns) == 1:
            group = {other: fields[other] for other in table.non_date_columns}
        groups[column] = {column: label} | group
    return groups


def _split_header_levels(table: Table) -> tuple[list[str], list[str] | None]:
    """Return each column's field label and, if `table` has a two-level header, its symbol."""
    matches = list(map(_TUPLE_LABEL_PATTERN.fullmatch, table.labels))
    if any(matches):
        fields, symbols = ([match[level] if match else "" for match in matches] for level in (1, 2))
        is_swapped = _count_close_labels(symbols) > _count_close_labels(fields)
        return (symbols, fields) if is_swapped else (fields, symbols)
    if all(get_close_rank(table.labels[column]) is None for column in table.non_date_columns):
        return table.labels, None
    for level in table.secondary_labels:
        fields = _forward_fill_labels(table.labels, table.date_column)
        symbols = _forward_fill_labels(level, table.date_column)
        labelled_columns = {
            column for column in table.non_date_columns if table.labels[column] or level[column]
        }
        label_pairs = {(fields[column], symbols[column]) for column in labelled_columns}
        field_count = len({fields[column] for column in labelled_columns})
        has_repeated_fields = field_count < len(labelled_columns)
        has_symbol_label = bool(find_symbol_columns([level[table.date_column]]))
        has_unique_pairs = len(label_pairs) == len(labelled_columns) and all(map(all, label_pairs))
        if (has_repeated_fields or has_symbol_label) and has_unique_pairs:
            fields = [
                label if column in labelled_columns else "" for column, label in enumerate(fields)
            ]
            return fields, symbols
    return table.labels, None


def _count_close_labels(labels: list[str]) -> tuple[int, int]:
    """Return how many `labels` are unambiguously closes, and how many could be."""
    ranks = [rank for rank in map(get_close_rank, labels) if rank is not None]
    return sum(rank <= MAX_UNAMBIGUOUS_CLOSE_RANK for rank in ranks), len(ranks)


def _forward_fill_labels(labels: list[str], date_column: int) -> list[str]:
    """Fill empty `labels` from the left, as for merged cells. `date_column` resets the fill."""
    filled_labels = []
    current_label = ""
    for column, label in enumerate(labels):
        current_label = "" if column == date_column else label or current_label
        filled_labels.append(current_label)
    return filled_labels


def _find_symbol_column(table: Table, dates: pl.Series) -> int | None:
    """Find the column of symbols by its label, or as the text that distinguishes equal `dates`."""
    has_repeated_dates = dates.n_unique() < 0.75 * len(dates)
    sample_rows = table.data_rows[sample_indices(table.row_count, max_count=20)]

    def is_text_column(column: int) -> bool:
        cells = table.grid.get_cells(sample_rows, [column])
        return 2 * cells.str.contains(r"^[^0-9]*\pL").sum() > len(cells)

    for column in find_symbol_columns(table.labels):
        if column == table.date_column:
            continue
        has_unambiguous_label = normalize_label(table.labels[column]) in ("symbol", "ticker")
        if has_repeated_dates or has_unambiguous_label or is_text_column(column):
            return column
    if has_repeated_dates:
        for column in table.non_date_columns[:20]:
            keys = pl.DataFrame({"date": dates, "symbol": table.get_cells([column])})
            if is_text_column(column) and keys.n_unique() > 0.9 * len(dates):
                return column
    return None


def _group_rows_by_symbol(table: Table, symbol_column: int) -> dict[str, IntArray]:
    """Return the row indices of each value of `symbol_column`, in order of first occurrence."""
    cells = table.get_cells([symbol_column])
    if cells.n_unique() > MAX_COLUMNS:
        raise InputError(f"The file has more than {MAX_COLUMNS:,} symbols, which is the limit.")
    # Msft and MSFT are one ticker, which takes the most frequent spelling.
    key = pl.col("symbol").str.normalize("NFKC").str.to_uppercase().alias("key")
    groups = cells.to_frame("symbol").with_row_index().group_by(key, maintain_order=True)
    _, symbols, row_groups = groups.agg(pl.col("symbol").mode().min(), "index").get_columns()
    return {
        symbol: row_indices.to_numpy().astype(np.int64)
        for symbol, row_indices in zip(symbols, row_groups, strict=True)
    }
