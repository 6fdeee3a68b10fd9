"""Finding the columns of closes in a table: by an option, by label, or by value."""

from itertools import compress

import numpy as np
import polars as pl

from volvane.app.prices.parsing.bar_inference import MAX_CANDIDATE_COLUMNS, infer_bar_columns
from volvane.app.prices.parsing.cell_grid import (
    format_cell,
    format_cell_list,
    sample_indices,
)
from volvane.app.prices.parsing.column_headers import (
    MAX_UNAMBIGUOUS_CLOSE_RANK,
    get_close_rank,
    is_other_field_header,
    is_return_header,
    match_columns,
    normalize_label,
)
from volvane.app.prices.parsing.numbers import match_number_cells, parse_numbers
from volvane.app.prices.parsing.returns import RETURNS_HINT, are_returns
from volvane.app.prices.parsing.table import Table
from volvane.app.prices.schemas import UploadOptions
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import FloatArray

_UNQUALIFIED_CLOSE_LABELS = ("close", "closeprice", "adjclose", "price")
_ROW_INDEX_LABELS = ("", "index", "id", "no", "nr", "row", "unnamed0")
_MAX_INFERENCE_VALUE = 1e100  # products of such values do not overflow
_MIN_ROWS_TO_INFER_VOLUME = 10
_MIN_MEDIAN_VOLUME_CHANGE = 0.1
_MIN_SIGN_AGREEMENT = 10  # agreements per disagreement


def find_closes(
    table: Table,
    sample: Table,
    fields: list[str],
    candidates: list[int],
    options: UploadOptions,
    *,
    has_symbol_column: bool,
) -> tuple[list[int], list[Notice]]:
    """Return the close columns among `candidates`, with a warning if no label identifies them.

    `sample` is `table` with only the latest rows of one ticker, oldest first.
    """
    if options.has_returns and (
        columns := [column for column in candidates if is_return_header(fields[column])]
    ):
        return columns, []
    columns = _find_labelled_closes(fields, candidates, may_be_symbols=not has_symbol_column)
    if not columns:
        return _find_unlabelled_closes(table, sample, candidates, options)
    if len(columns) == 2:  # one may hold the previous close, under a label in any language
        values = _parse_values(sample, columns, options)
        for column, column_values, other_values in zip(columns, values, values[::-1], strict=True):
            has_moved = column_values[1:] != column_values[:-1]
            is_lagged = has_moved & (other_values[1:] == column_values[:-1])
            if 2 * np.count_nonzero(is_lagged) > len(column_values):
                return [column], []
    return columns, []


def find_requested_columns(
    table: Table, fields: list[str], symbols: list[str] | None, selector: str
) -> list[int]:
    """Return the columns that the option value `selector` matches in `fields` or else `symbols`."""
    columns = match_columns(fields, selector)
    if not columns and symbols:
        ticker_columns = match_columns(symbols, selector)
        columns = _find_labelled_closes(fields, ticker_columns, may_be_symbols=False)
    if not columns or columns == [table.date_column]:
        raise InputError(
            f"There is no column of closes called {format_cell(selector)}. "
            f"The file has {_format_column_names(table, table.non_date_columns)}.",
            field="column",
        )
    return [column for column in columns if column != table.date_column]


def _find_labelled_closes(
    fields: list[str], candidates: list[int], *, may_be_symbols: bool
) -> list[int]:
    """Return the `candidates` whose label in `fields` has the best close rank.

    If `may_be_symbols` is true and that label is one of many ticker symbols, return no columns.
    """
    ranks = {column: get_close_rank(fields[column]) for column in candidates}
    best_rank = min((rank for rank in ranks.values() if rank is not None), default=0)
    columns = [column for column, rank in ranks.items() if rank == best_rank]
    if may_be_symbols and best_rank > MAX_UNAMBIGUOUS_CLOSE_RANK:
        # Next to AAPL and MSFT, NAV or LAST is another ticker.
        symbols = [fields[column] for column in candidates if _is_symbol_like(fields[column])]
        if fields[columns[0]] in symbols and len(symbols) > max(2, len(candidates) / 2):
            return []
    # "Close" takes precedence over "Close ask".
    unqualified_columns = [
        column for column in columns if normalize_label(fields[column]) in _UNQUALIFIED_CLOSE_LABELS
    ]
    return unqualified_columns or columns


def _is_symbol_like(label: str) -> bool:
    return len(label) <= 5 and label.isupper() and not is_other_field_header(label)


def _find_unlabelled_closes(
    table: Table, sample: Table, candidates: list[int], options: UploadOptions
) -> tuple[list[int], list[Notice]]:
    """Find the closes among `candidates`, none of which is labelled as a close.

    Returns:
        One column, with a warning if it was inferred from its values; or, for a wide table, a
        column per ticker.

    Raises:
        InputError: If no candidate is numeric, or the labels show that they are other fields.
    """
    has_numbers = _detect_numeric_columns(table, candidates, allows_percent=options.has_returns)
    numeric_columns = [
        column
        for column, has_number in zip(candidates, has_numbers, strict=True)
        if has_number and not _is_row_index_column(table, column)
    ]
    if not numeric_columns:
        raise InputError(
            "Found no numeric price column. Beside the dates, the file has "
            f"{_format_column_names(table, candidates) or 'nothing'}. {RETURNS_HINT}"
        )
    numeric_labels = [table.labels[column] for column in numeric_columns]
    other_fields = [label for label in numeric_labels if is_other_field_header(label)]
    # A few such labels among many are tickers, as LOW is.
    has_other_fields = 3 * len(other_fields) >= len(numeric_columns) and set(other_fields) != {
        "LOW"
    }
    if 1 < len(numeric_columns) <= MAX_CANDIDATE_COLUMNS and not options.has_returns:
        inference = _infer_close_from_values(sample, numeric_columns, options)
        if inference and not is_other_field_header(table.labels[inference[0]]):
            close_column, reason = inference
            message = (
                "No column is labelled as a close. "
                f"Took {format_cell(table.get_column_name(close_column))}, {reason}. "
                "If not, set `column`."
            )
            return [close_column], [Notice(code="column_inferred", message=message)]
    if has_other_fields:
        raise InputError(
            "No column is labelled as a close: the file has "
            f"{_format_column_names(table, numeric_columns)}. Choose one with the option `column`. "
            f"{RETURNS_HINT}"
        )
    if len(numeric_columns) == 1:
        return numeric_columns, []
    # Labelled columns without numbers are included, so that an import reports them as skipped.
    empty_columns = [
        column
        for column, has_number in zip(candidates, has_numbers, strict=True)
        if table.labels[column] and not has_number
    ]
    return sorted(numeric_columns + empty_columns), []


def _detect_numeric_columns(
    table: Table, columns: list[int], *, allows_percent: bool
) -> list[bool]:
    """Return whether each of `columns` has a number. A sample of rows settles most of them."""
    numeric_columns: set[int] = set()
    for rows in (table.data_rows[sample_indices(table.row_count, max_count=20)], table.data_rows):
        remaining_columns = [column for column in columns if column not in numeric_columns]
        cells = table.grid.get_cells(rows, remaining_columns)
        is_number = match_number_cells(cells, allows_percent=allows_percent).to_numpy()
        has_number = is_number.reshape(len(remaining_columns), len(rows)).any(axis=1)
        numeric_columns.update(compress(remaining_columns, has_number))
    return [column in numeric_columns for column in columns]


def _is_row_index_column(table: Table, column: int) -> bool:
    """Return whether `column` precedes the dates, has an index label and contains only integers."""
    if normalize_label(table.labels[column]) not in _ROW_INDEX_LABELS or column > table.date_column:
        return False
    return not table.get_cells([column]).cast(pl.Int64, strict=False).has_nulls()


def _infer_close_from_values(
    sample: Table, columns: list[int], options: UploadOptions
) -> tuple[int, str] | None:
    """Find the close within bars, or as the only one of `columns` that can be a price.

    Returns:
        The column and the reason for the warning, or None if the values are inconclusive.
    """
    values = _parse_values(sample, columns, options)
    if bar_columns := infer_bar_columns(values):
        reason = "since it lies between a high and a low, and nearest to the next open"
        return columns[bar_columns.close], reason
    if sample.header_row is None or sample.row_count < 2:
        return None
    is_price = np.array([not (_is_quantity(series) or are_returns(series)) for series in values])
    if is_price.sum() != 1:
        return None
    moves = np.diff(values[is_price.argmax()])
    for series in filter(are_returns, values):
        # The change of a price has the sign of its move. Returns of other assets do not.
        products = series[1:] * moves
        if np.sum(products > 0) < _MIN_SIGN_AGREEMENT * max(np.sum(products < 0), 1):
            return None
    return columns[is_price.argmax()], "since the other numbers are volumes, lot sizes or changes"


def _is_quantity(values: FloatArray) -> bool:
    """Return whether `values` are lot sizes such as 10, or integers as erratic as volumes."""
    if np.isin(values, 10.0 ** np.arange(5)).all():
        return True
    values = values[np.isfinite(values)]
    if len(values) < _MIN_ROWS_TO_INFER_VOLUME or (values % 1).any() or (values < 0).any():
        return False
    return bool(np.median(np.abs(np.diff(np.log1p(values)))) > _MIN_MEDIAN_VOLUME_CHANGE)


def _parse_values(sample: Table, columns: list[int], options: UploadOptions) -> FloatArray:
    """Parse `columns` of `sample` into shape (column_count, row_count), with NaN if missing."""
    numbers = parse_numbers(sample, columns, options.decimal, allows_percent=options.has_returns)
    values = numbers.values.to_numpy().reshape(len(columns), -1)
    return np.where(np.abs(values) < _MAX_INFERENCE_VALUE, values, np.nan)


def _format_column_names(table: Table, columns: list[int]) -> str:
    return format_cell_list([table.get_column_name(column) for column in columns])
