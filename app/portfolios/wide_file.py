"""Files of weights with a column for each ticker, as the strategy `target_weights` takes them."""

import numpy as np
import polars as pl

from volvane.app.jobs.backtest.weight_file import WeightFileOptions, parse_weight_file
from volvane.app.portfolios.file_schemas import HoldingsFileOptions
from volvane.app.portfolios.symbol_matching import SymbolMatcher
from volvane.app.prices.parsing.cell_grid import CellGrid
from volvane.app.prices.parsing.numbers import match_number_cells
from volvane.core.errors import Notice

_MAX_TITLE_ROWS = 20


def transpose_wide_grid(
    grid: CellGrid, body: bytes, options: HoldingsFileOptions, matcher: SymbolMatcher
) -> tuple[CellGrid, list[Notice]]:
    """Return a grid with a row for each holding, which is `grid` unless tickers head its columns.

    Of several rows of weights, the one with the last date is used. `body` is the file of `grid`.
    """
    header_row = _find_ticker_header(grid, matcher)
    if header_row is None:
        return grid, []
    names = grid.get_row(header_row)
    warnings = []
    if header_row + 2 == grid.row_count:
        sizes = grid.get_row(header_row + 1)
    else:
        file_options = WeightFileOptions(decimal=options.decimal, sheet=grid.sheet)
        reading = parse_weight_file(body, file_options)
        names = reading.columns or []
        mark = options.decimal or "."
        sizes = [f"{weight or 0:.12f}".replace(".", mark) for weight in reading.weights[-1]]
        message = f"Of {len(reading.dates):,} dates, read the last: {reading.dates[-1]}."
        warnings = [*reading.warnings, Notice(code="last_date_used", message=message)]
    is_number = match_number_cells(pl.Series(sizes, dtype=pl.String), allows_percent=True)
    rows = [
        row
        for index, row in enumerate(zip(names, sizes, strict=True))
        if row[0] and is_number[index]
    ]
    transposed_grid = CellGrid.from_cells(
        pl.Series([cell for row in rows for cell in row], dtype=pl.String),
        row_lengths=np.full(len(rows), 2),
        line_numbers=np.full(len(rows), grid.line_numbers[header_row]),
        file_format=grid.file_format,
        separator=grid.separator,
        has_quotes=grid.has_quotes,
    )
    return transposed_grid, warnings


def _find_ticker_header(grid: CellGrid, matcher: SymbolMatcher) -> int | None:
    """Return the first row with a ticker, if it has several and no number, and is not the last."""
    for row in range(min(grid.row_count - 1, _MAX_TITLE_ROWS)):
        cells = grid.get_row(row)
        if symbols := set(filter(None, map(matcher.find_symbol, cells))):
            other_cells = [cell for cell in cells if cell not in matcher.symbols]
            numbers = match_number_cells(
                pl.Series(other_cells, dtype=pl.String), allows_percent=True
            )
            return row if len(symbols) > 1 and not numbers.any() else None
    return None
