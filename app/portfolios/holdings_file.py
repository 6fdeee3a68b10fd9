"""Parsing of a file of holdings, with the parser of price files.

1. `holdings_table` finds the header and the columns. `wide_file` first transposes a row of weights.
2. `holding_rows` tells tickers from cash, totals and notes.
3. `currencies` finds the exchange rates.
4. This module chooses among units, weights and market values, and merges repeated rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from volvane.app.errors import get_first_error_message
from volvane.app.jobs.base import validate_limit
from volvane.app.portfolios.currencies import ExchangeRate, find_exchange_rates
from volvane.app.portfolios.file_schemas import HoldingsFileOptions, HoldingsReading, SizeType
from volvane.app.portfolios.holding_rows import HoldingRow, extract_holding_rows
from volvane.app.portfolios.holdings_table import HoldingsTable, find_holdings_table
from volvane.app.portfolios.schemas import MAX_HOLDINGS, Holding
from volvane.app.portfolios.symbol_matching import SymbolMatcher
from volvane.app.portfolios.typed_lines import separate_typed_lines
from volvane.app.portfolios.valuation import (
    MAX_UNCONFIRMED_GROSS_WEIGHT,
    compute_market_value,
    compute_net_value,
    round_size,
)
from volvane.app.portfolios.wide_file import transpose_wide_grid
from volvane.app.prices.parsing.cell_grid import CellGrid, format_cell, format_cell_list
from volvane.app.prices.parsing.column_headers import (
    get_close_rank,
    is_date_header,
    is_other_field_header,
    match_columns,
    normalize_label,
)
from volvane.app.prices.parsing.grids import parse_grids
from volvane.app.prices.parsing.numbers import ParsedNumbers, parse_numbers
from volvane.app.prices.parsing.table import NoTableError
from volvane.core.errors import InputError, Notice

_MAX_ROWS = 10 * MAX_HOLDINGS  # a holding may have a row for each lot
_MAX_CELLS = 1_000_000
# Prices move after an export. A larger gap means another unit: pence, contracts or an index.
_MAX_VALUATION_RATIO = 1.5
_WEIGHT_SUM_TOLERANCE = 0.02
_ACCOUNTING_NEGATIVE = r"^(?:\(([^()]+%)\)|([0-9][0-9.,]*%?)-)$"  # (5%) or 5-


def parse_holdings_file(
    body: bytes, options: HoldingsFileOptions, last_closes: Mapping[str, float]
) -> HoldingsReading:
    """Parse `body`, in any format that a price file may have.

    Args:
        body: The file's bytes.
        options: Overrides for what is otherwise inferred.
        last_closes: The last close of every stored ticker, by symbol.

    Raises:
        InputError: If `body` is invalid or ambiguous, or names a ticker that is not stored.
    """
    matcher = SymbolMatcher(last_closes)
    layout = _select_table(body, options, matcher)
    columns = _select_size_columns(layout, options)
    numbers = {
        size_type: parse_numbers(layout.table, [column], options.decimal, allows_percent=True)
        for size_type, column in columns.items()
    }
    rows, row_warnings = extract_holding_rows(layout, numbers, matcher)
    if not rows:
        raise InputError("The file has no holdings, only totals or notes.")
    warnings = [*layout.warnings, *row_warnings]
    rates = find_exchange_rates(rows, matcher, options.currency)
    size_type = _select_size_type(rows, rates, options, last_closes, warnings)
    warnings += numbers[size_type].warnings
    value = options.value
    sizes = [_get_size(row, size_type) for row in rows]
    if size_type == "weight":
        divisor = _find_weight_divisor(layout, columns["weight"], numbers["weight"], rows, options)
        sizes = [size / divisor for size in sizes]
        value = value or _infer_value(rows, sizes, has_exchange_rates=any(rates))
    elif size_type == "market_value":
        value = value or compute_net_value(sizes, field="value")
        sizes = [size / value for size in sizes]
    holdings = _build_holdings(rows, rates, sizes, "units" if size_type == "units" else "weight")
    if len(holdings) < len(rows):
        _validate_single_date(layout)
        message = (
            f"Added up the rows that repeat a holding: {len(rows):,} rows give {len(holdings):,}."
        )
        warnings.append(Notice(code="rows_merged", message=message))
    gross_weight = sum(abs(holding.weight or 0) for holding in holdings)
    return HoldingsReading(
        holdings=holdings,
        value=value,
        percent=False if gross_weight > MAX_UNCONFIRMED_GROSS_WEIGHT else None,
        warnings=warnings,
    )


def _select_table(
    body: bytes, options: HoldingsFileOptions, matcher: SymbolMatcher
) -> HoldingsTable:
    """Return the table of `options.sheet`, or else the only one in `body` with known tickers."""
    grids = parse_grids(separate_typed_lines(body), has_dates=False)
    sheets = [grid.sheet or "" for grid in grids]
    if options.sheet and options.sheet not in sheets:
        raise InputError(f"The sheets with cells are {format_cell_list(sheets)}.", field="sheet")
    grids = [grid for grid in grids if options.sheet in (None, grid.sheet)]
    _validate_size(grids)
    candidates = [grid for grid in grids if any(map(matcher.find_symbol, grid.cells.unique()))]
    tables = []
    error = NoTableError("The file has no cells.")
    for grid in candidates or grids:
        signed_grid = replace(grid, cells=grid.cells.str.replace(_ACCOUNTING_NEGATIVE, "-$1$2"))
        long_grid, warnings = transpose_wide_grid(signed_grid, body, options, matcher)
        try:
            table = find_holdings_table(long_grid, matcher)
            tables.append(replace(table, warnings=warnings + table.warnings))
        except NoTableError as sheet_error:
            error = sheet_error
    if not tables:
        raise error
    if len(tables) > 1 and candidates:
        names = format_cell_list([table.table.grid.sheet or "" for table in tables])
        raise InputError(f"Several sheets have holdings: {names}. Choose one.", field="sheet")
    return tables[0]


def _validate_size(grids: Sequence[CellGrid]) -> None:
    row_count = sum(grid.row_count for grid in grids)
    cell_count = sum(grid.row_count * grid.column_count for grid in grids)
    validate_limit(row_count, limit=_MAX_ROWS, quantity="The number of rows", field="body")
    validate_limit(cell_count, limit=_MAX_CELLS, quantity="The number of cells", field="body")


def _select_size_columns(
    layout: HoldingsTable, options: HoldingsFileOptions
) -> dict[SizeType, int]:
    """Return the columns that may size the holdings. One without a known label has weights."""
    table = layout.table
    names = format_cell_list([table.get_column_name(column) for column in layout.number_columns])
    if options.column:
        matches = match_columns(table.labels, options.column)
        if len(matches) != 1 or matches[0] not in layout.number_columns:
            raise InputError(f"The columns of numbers are {names}.", field="column")
        size_types = {column: size_type for size_type, column in layout.size_columns.items()}
        return {options.size or size_types.get(matches[0], "weight"): matches[0]}
    if options.size in layout.size_columns:
        return {options.size: layout.size_columns[options.size]}
    if layout.size_columns and options.size is None:
        return layout.size_columns
    labels = [table.labels[column] for column in layout.number_columns]
    if (
        len(labels) != 1
        or is_other_field_header(labels[0])
        or get_close_rank(labels[0]) is not None
    ):
        raise InputError(
            f"No column is labelled as weights, units or market values. The numbers are in "
            f"{names or 'no other column'}: choose the `column`, and say which `size` it holds.",
            field="column",
        )
    return {options.size or "weight": layout.number_columns[0]}


def _get_size(row: HoldingRow, size_type: SizeType) -> float:
    """Return the size of `row`. The units of cash are its amount."""
    if size_type == "units" and row.symbol is None:
        return row.sizes.get("units", row.sizes.get("market_value", 0))
    size = row.sizes[size_type]
    # Some exports give a short position's sign only to its units.
    return -abs(size) if row.sizes.get("units", 0) < 0 else size


def _select_size_type(
    rows: Sequence[HoldingRow],
    rates: Sequence[ExchangeRate | None],
    options: HoldingsFileOptions,
    last_closes: Mapping[str, float],
    warnings: list[Notice],
) -> SizeType:
    """Choose among the sizes that all `rows` have, and append the reason to `warnings`.

    Units let the weights drift with the prices, so they come first if the file's market values
    confirm them. They come last otherwise, because a stored close need not be the price of a unit.
    """
    has_weights = all("weight" in row.sizes for row in rows)
    has_values = all("market_value" in row.sizes for row in rows)
    has_units = any("units" in row.sizes for row in rows) and all(
        "units" in row.sizes or (row.symbol is None and "market_value" in row.sizes and not rate)
        for row, rate in zip(rows, rates, strict=True)
    )
    if has_units and has_values:
        mismatch = _describe_valuation_mismatch(rows, rates, last_closes)
        if mismatch is None:
            return "units"
        message = f"{mismatch} So the portfolio has weights, not units."
        warnings.append(Notice(code="units_not_used", message=message))
    if has_weights:
        return "weight"
    if has_values and any(rates) and options.size is None:
        raise InputError(
            "The market values could be in each holding's currency, or in the portfolio's. If in "
            "the portfolio's, set `size` to market_value. Otherwise give weights or units.",
            field="size",
        )
    if has_values:
        return "market_value"
    if has_units:
        _reject_pence(rows)
        return "units"
    fullest_row = max(rows, key=lambda row: len(row.sizes))
    row = next(row for row in rows if not row.sizes.keys() >= fullest_row.sizes.keys())
    missing_size = min(fullest_row.sizes.keys() - row.sizes.keys()).replace("_", " ")
    raise InputError(
        f"Line {row.line_number} has no {missing_size}, as line {fullest_row.line_number} has. "
        "Size every holding in the same way."
    )


def _describe_valuation_mismatch(
    rows: Sequence[HoldingRow],
    rates: Sequence[ExchangeRate | None],
    last_closes: Mapping[str, float],
) -> str | None:
    """Describe the first of `rows` whose units and stored close do not give its market value."""
    for row, rate in zip(rows, rates, strict=True):
        stated_value = _get_size(row, "market_value")
        local_value = _get_size(row, "units") * (last_closes[row.symbol] if row.symbol else 1)
        converted_value = local_value
        if rate:
            converted_value = compute_market_value(
                local_value, exchange_rate=last_closes[rate.symbol], is_inverted=rate.is_inverted
            )
        if stated_value != local_value and not any(
            stated_value and 1 / _MAX_VALUATION_RATIO < value / stated_value < _MAX_VALUATION_RATIO
            for value in (local_value, converted_value)
        ):
            return (
                f"On line {row.line_number}, the units of {row.symbol or 'cash'} are worth "
                f"{local_value:,.2f} at the stored close, and the file says {stated_value:,.2f}."
            )
    return None


def _reject_pence(rows: Sequence[HoldingRow]) -> None:
    for row in rows:
        if row.details.get("currency") in ("GBp", "GBX", "gbx"):
            raise InputError(
                f"Line {row.line_number} is quoted in pence, so its units may be worth 100 times "
                "too much. Give weights or market values."
            )


def _find_weight_divisor(
    layout: HoldingsTable,
    column: int,
    numbers: ParsedNumbers,
    rows: Sequence[HoldingRow],
    options: HoldingsFileOptions,
) -> float:
    """Return 100 if the weights of `rows` are in percent without a sign, or else 1."""
    cells = dict(zip(layout.table.line_numbers.tolist(), numbers.cells, strict=True))
    weighted_rows = [row for row in rows if row.sizes["weight"]]
    plain_rows = [row for row in weighted_rows if not cells[row.line_number].endswith("%")]
    if not plain_rows:
        return 1
    if len(plain_rows) < len(weighted_rows):
        line_number = plain_rows[0].line_number
        raise InputError(
            f"Line {line_number}: {format_cell(cells[line_number])} has no percent sign, and other "
            "weights have one. Write them all in the same way."
        )
    if options.percent is not None:
        return 100 if options.percent else 1
    net_weight = sum(_get_size(row, "weight") for row in rows)
    gross_weight = sum(abs(row.sizes["weight"]) for row in rows)
    label = normalize_label(layout.table.labels[column])
    says_percent = any(word in label for word in ("pct", "percent", "prozent"))
    if gross_weight > MAX_UNCONFIRMED_GROSS_WEIGHT:
        if says_percent:
            return 100
    # A workbook stores the cell 60% as 0.6, whatever its column's label.
    elif not says_percent or abs(net_weight - 1) < _WEIGHT_SUM_TOLERANCE:
        return 1
    alternative = "" if layout.size_columns else " If they are not weights, set `size`."
    raise InputError(
        f"The weights may be in percent: their sizes add up to {gross_weight:g}, and 1 is the "
        f"whole portfolio. Set `percent` to true if they are, or else to false.{alternative}",
        field="percent",
    )


def _infer_value(
    rows: Sequence[HoldingRow], weights: Sequence[float], *, has_exchange_rates: bool
) -> float | None:
    """Return the portfolio's value that the market values of `rows` imply, if all have one."""
    if has_exchange_rates or not all("market_value" in row.sizes for row in rows):
        return None
    gross_value = sum(abs(row.sizes["market_value"]) for row in rows)
    gross_weight = sum(map(abs, weights))
    return round(gross_value / gross_weight, 2) or None if gross_weight else None


def _build_holdings(
    rows: Sequence[HoldingRow],
    rates: Sequence[ExchangeRate | None],
    sizes: Sequence[float],
    size_field: str,
) -> list[Holding]:
    """Return a holding for each distinct ticker, exchange rate and label, with their total size."""
    totals: dict[tuple[str | None, ExchangeRate | None, str], float] = {}
    line_numbers = {}
    for row, rate, size in zip(rows, rates, sizes, strict=True):
        key = (row.symbol, rate, row.details.get("label", ""))
        totals[key] = totals.get(key, 0) + size
        line_numbers[key] = row.line_number
    validate_limit(len(totals), limit=MAX_HOLDINGS, quantity="The number of holdings", field="body")
    holdings = []
    for key, size in totals.items():
        symbol, rate, label = key
        fields = {
            "ticker": symbol,
            "cash": symbol is None,
            size_field: round_size(size),
            "exchange_rate": rate and {"ticker": rate.symbol},
            "invert_exchange_rate": bool(rate and rate.is_inverted),
            "label": label or None,
        }
        try:
            holdings.append(Holding.model_validate(fields))
        except ValidationError as error:
            cause = f"{error.errors()[0]['loc'][0]}: {get_first_error_message(error)}"
            raise InputError(f"Line {line_numbers[key]}, {cause}.") from error
    return holdings


def _validate_single_date(layout: HoldingsTable) -> None:
    """Raise `InputError` if repeated rows may be the same holding on different dates."""
    table = layout.table
    for column in table.non_date_columns:
        if is_date_header(table.labels[column]) and len(set(table.get_cells([column])) - {""}) > 1:
            raise InputError(
                f"The column {format_cell(table.labels[column])} has several dates, and some "
                "holdings repeat. Keep one date's rows, or remove the column to add them all up."
            )
