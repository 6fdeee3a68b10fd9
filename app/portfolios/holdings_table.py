"""Detection of the table in a file of holdings: its header, and the role of each column."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from volvane.app.portfolios.file_schemas import SizeType
from volvane.app.portfolios.symbol_matching import SymbolMatcher
from volvane.app.prices.parsing.cell_grid import CellGrid, format_cell
from volvane.app.prices.parsing.column_headers import normalize_label
from volvane.app.prices.parsing.numbers import match_number_cells
from volvane.app.prices.parsing.table import NoTableError, Table
from volvane.core.errors import InputError, Notice

_MAX_TITLE_ROWS = 200
_CURRENCY_SUFFIX = "(in)?(usd|eur|gbp|chf|jpy|cad|aud|pln|sek|nok|dkk|base)?"
# The patterns match normalised labels, in which "%" is "pct". Earlier ones take precedence.
_SYMBOL_LABELS = (
    "(stock|security|fund|bloomberg|yahoo)?(ticker|symbol)s?(symbol|code)?|ric|epic",
    "code|instrument|financialinstrument|security|asset|holding|investment|stock|fund|product",
    "index|name|isin|wkn|wertpapier|titre|walor|valor",
)
_SIZE_LABELS: dict[SizeType, str] = {
    "weight": "pct|percent(age)?|(pct)?(target|portfolio|current|net)?"
    "(weight(s|ing)?|allocation|exposurepct|wgt|wt|gewicht(ung)?|anteil|poids|peso|waga|udział)"
    "(in)?(pct|percent|prozent)?"
    "|(pct|percent(age)?)(of)?(total)?(account|acct|portfolio|(net)?assets|nav|total|holdings).*",
    "units": "(number|no|total)?(of)?(units|shares|quantity|qty)(held|owned|quantity)?|positions?"
    "|holding|anzahl|stuck(zahl)?|bestand|quantite|cantidad|quantita|aantal|antal|ilosc|liczba",
    "market_value": "(current|total|position|ending)?((market|mkt)?(value|val)(marketvalue)?"
    f"|amount|balance|(kurs|markt)?wert|valeur|valore|waarde|wartosc){_CURRENCY_SUFFIX}",
}
_DETAIL_LABELS = {
    "label": "label",
    "currency": "currency|ccy|curr|wahrung|devise|divisa|valuta|waluta",
    "exchange_rate": "(exchangerate|fx(rate)?)(ticker|symbol)?",
    "invert_exchange_rate": "invertexchangerate",
    "side": "side|longshort|direction|ls|positionside",
}


@dataclass(frozen=True, kw_only=True)
class HoldingsTable:
    """The rows below a header, which include totals and notes.

    Attributes:
        table: The rows and their labels. Its `date_column` is the column of symbols.
        size_columns: The column of each type of size that the labels name.
        number_columns: The columns, other than the symbols, that have any number.
        detail_columns: The column of each role in `_DETAIL_LABELS` that the file has.
        warnings: Notes on rows that are left out.
    """

    table: Table
    size_columns: dict[SizeType, int]
    number_columns: list[int]
    detail_columns: dict[str, int]
    warnings: list[Notice]

    @property
    def symbol_column(self) -> int:
        """The column that names each holding."""
        return self.table.date_column


def find_holdings_table(grid: CellGrid, matcher: SymbolMatcher) -> HoldingsTable:
    """Find the holdings in `grid`, by its labels and by the tickers that `matcher` knows.

    Raises:
        NoTableError: If no row has both a name and a number.
    """
    all_rows = np.arange(grid.row_count)
    cells = grid.get_cells(all_rows, list(range(grid.column_count)))
    is_number = match_number_cells(cells, allows_percent=True).to_numpy()
    is_number = is_number.reshape(grid.column_count, grid.row_count).T
    has_number = np.asarray(is_number.any(axis=1))
    header_row = _find_header_row(grid, has_number.tolist(), matcher)
    labels = [""] * grid.column_count if header_row is None else grid.get_row(header_row)
    data_rows = []
    warnings = []
    for row in range(0 if header_row is None else header_row + 1, grid.row_count):
        if has_number[row] or not _is_header(cells_of_row := grid.get_row(row), needs_symbol=True):
            data_rows.append(row)
        elif cells_of_row != labels:  # equal labels head the next account's rows
            message = f"Line {grid.line_numbers[row]} starts another table, which was not read."
            warnings.append(Notice(code="table_skipped", message=message))
            break
    if grid.column_count < 2 or not has_number[data_rows].any():
        raise NoTableError(
            "The file has no holdings. Give a row for each, with its ticker and its weight, "
            "units or market value."
        )
    number_columns = np.flatnonzero(is_number[data_rows].any(axis=0)).tolist()
    symbol_column = _find_symbol_column(grid, data_rows, labels, number_columns, matcher)
    number_columns = [column for column in number_columns if column != symbol_column]
    table = Table(
        grid=grid,
        date_column=symbol_column,
        data_rows=np.array(data_rows),
        header_row=header_row,
        labels=labels,
        secondary_labels=[],
        title_rows=all_rows[: header_row or 0],
        undated_rows=all_rows[:0],
    )
    _validate_row_lengths(table, has_number.tolist())
    text_columns = [column for column in table.non_date_columns if column not in number_columns]
    detail_columns = {
        role: column
        for role, pattern in _DETAIL_LABELS.items()
        for column in _match_labels(
            labels, pattern, table.non_date_columns if role == "label" else text_columns
        )[:1]
    }
    for column in text_columns:
        if set(table.get_cells([column]).str.to_lowercase()) - {"", "long"} == {"short"}:
            detail_columns["side"] = column
    return HoldingsTable(
        table=table,
        # A column of sizes with no number still rules out the other numbers, such as prices.
        size_columns=_find_size_columns(labels, number_columns)
        or _find_size_columns(labels, text_columns),
        number_columns=number_columns,
        detail_columns=detail_columns,
        warnings=warnings,
    )


def _find_size_columns(labels: list[str], columns: list[int]) -> dict[SizeType, int]:
    return {
        size_type: column
        for size_type, pattern in _SIZE_LABELS.items()
        for column in _match_labels(labels, pattern, columns)[:1]
    }


def _find_header_row(grid: CellGrid, has_number: list[bool], matcher: SymbolMatcher) -> int | None:
    """Return the first row of known labels, or else the text above the first holding, if any."""
    rows = [grid.get_row(row) for row in range(min(grid.row_count, _MAX_TITLE_ROWS))]
    for needs_symbol in (True, False):
        for row, cells in enumerate(rows):
            if not has_number[row] and _is_header(cells, needs_symbol=needs_symbol):
                return row
    number_rows = [row for row in range(len(rows)) if has_number[row]]
    ticker_rows = (row for row in number_rows if any(map(matcher.find_symbol, rows[row])))
    first_row = next(ticker_rows, number_rows[0] if number_rows else 0)
    return next(
        (
            row
            for row in reversed(range(first_row))
            if not has_number[row] and not any(map(matcher.find_symbol, rows[row]))
        ),
        None,
    )


def _is_header(cells: list[str], *, needs_symbol: bool) -> bool:
    columns = [column for column, cell in enumerate(cells) if cell]
    size_columns = _match_labels(cells, "|".join(_SIZE_LABELS.values()), columns)
    other_columns = [column for column in columns if column not in size_columns[-1:]]
    return bool(size_columns) and (
        not needs_symbol or bool(_match_labels(cells, "|".join(_SYMBOL_LABELS), other_columns))
    )


def _match_labels(labels: list[str], pattern: str, columns: list[int]) -> list[int]:
    return [column for column in columns if re.fullmatch(pattern, normalize_label(labels[column]))]


def _find_symbol_column(
    grid: CellGrid,
    data_rows: list[int],
    labels: list[str],
    number_columns: list[int],
    matcher: SymbolMatcher,
) -> int:
    """Return the column labelled as tickers, or else the one with the most known tickers."""
    columns = list(range(grid.column_count))
    candidates = _match_labels(labels, _SYMBOL_LABELS[0], columns)
    if not candidates:
        reserved_labels = "|".join((*_DETAIL_LABELS.values(), _SIZE_LABELS["weight"]))
        reserved_columns = _match_labels(labels, reserved_labels, columns)
        candidates = [column for column in columns if column not in reserved_columns] or columns

    def score_column(column: int) -> Iterator[int]:
        cells = grid.get_cells(np.array(data_rows), [column]).unique()
        yield sum(matcher.find_symbol(cell) is not None for cell in cells)
        yield from (bool(_match_labels(labels, pattern, [column])) for pattern in _SYMBOL_LABELS)
        yield column not in number_columns and bool((cells != "").any())

    return max(candidates, key=lambda column: tuple(score_column(column)))


def _validate_row_lengths(table: Table, has_number: list[bool]) -> None:
    """Reject a row with more cells than labels, as an unquoted decimal comma produces."""
    label_count = max((column + 1 for column, label in enumerate(table.labels) if label), default=0)
    if table.grid.separator is None or label_count < 2:
        return
    for row in table.data_rows:
        if table.grid.row_lengths[row] > label_count and has_number[row]:
            extra_cells = list(filter(None, table.grid.get_row(row)[label_count:]))
            if extra_cells:
                raise InputError(
                    f"Line {table.grid.line_numbers[row]} has {format_cell(extra_cells[0])} "
                    f"beyond the {label_count} columns of the header. Put quotation marks around "
                    f"a number or a name that contains {table.grid.separator!r}."
                )
