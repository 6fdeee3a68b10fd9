"""Splitting of delimited text into cells."""

import csv
import io
import re
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from volvane.app.prices.parsing.cell_grid import CellGrid, sample_indices, validate_grid_size
from volvane.app.prices.parsing.dates import is_numeric_date, is_text_date
from volvane.core.errors import InputError

_SEPARATORS = "\t;|,"  # ties go to the first, which is the least likely to occur within a cell
_MAX_LINE_CHARACTERS = 2**18
# Batches are small, because Python strings take far more memory than a Polars series.
_ROWS_PER_BATCH = 500
_WIDE_ROWS_PER_BATCH = 10  # also for the first batch, when the width is unknown
_MIN_WIDE_COLUMN_COUNT = 100


class _SeparatorScore(NamedTuple):
    """The number of lines in which a separator delimits a date, and that it splits at all."""

    dated_line_count: int
    split_line_count: int


def parse_delimited(text: str, *, has_dates: bool = True) -> CellGrid:
    """Split `text` into cells, with the separator that best delimits its dates if it `has_dates`.

    Raises:
        InputError: If `text` is empty, exceeds a size limit, or has an unclosed quote.
    """
    lines = _split_lines(text)
    sample_lines = [lines[index] for index in sample_indices(len(lines), max_count=40)]
    separator = (_detect_separator if has_dates else _detect_undated_separator)(sample_lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    numbered_rows = ((cells, reader.line_num) for cells in reader)
    cell_batches = [pl.Series(dtype=pl.String)]
    row_lengths: list[int] = []
    line_offsets = [0]  # row i spans lines[line_offsets[i] : line_offsets[i + 1]]
    column_count = 0
    batch_size = _WIDE_ROWS_PER_BATCH
    try:
        while batch := list(islice(numbered_rows, batch_size)):
            rows, last_line_numbers = zip(*batch, strict=True)
            row_lengths += map(len, rows)
            line_offsets += last_line_numbers
            column_count = max(column_count, *map(len, rows))
            validate_grid_size(row_count=len(row_lengths), column_count=column_count)
            cell_batches.append(pl.Series(list(chain.from_iterable(rows)), dtype=pl.String))
            is_wide = column_count >= _MIN_WIDE_COLUMN_COUNT
            batch_size = _WIDE_ROWS_PER_BATCH if is_wide else _ROWS_PER_BATCH
    except csv.Error as error:
        raise InputError(
            f"Line {reader.line_num} is within a cell of more than {csv.field_size_limit():,} "
            "characters, which is the limit. Look for a quotation mark that is not closed."
        ) from error
    _validate_quotes(lines, line_offsets, separator)
    return CellGrid.from_cells(
        pl.concat(cell_batches),
        row_lengths=np.array(row_lengths, np.int64),
        line_numbers=np.array(line_offsets[:-1]) + 1,
        file_format="text",
        separator=separator,
        has_quotes='"' in text,
    )


def _split_lines(text: str) -> list[str]:
    """Validate `text`, and return its lines with their terminators."""
    validate_grid_size(row_count=max(text.count("\n"), text.count("\r")), column_count=0)
    if not text.strip():
        raise InputError("The file is empty: it has no header line and no data.")
    if re.match(r"\s*<(!doctype|html|\?xml|table)", text, re.IGNORECASE):
        raise InputError("The file is HTML or XML, whatever its name. Save it as CSV or .xlsx.")
    lines = io.StringIO(text, newline="").readlines()
    longest_line = max(lines, key=len)
    if len(longest_line) > _MAX_LINE_CHARACTERS:
        raise InputError(
            f"Line {lines.index(longest_line) + 1} has more than {_MAX_LINE_CHARACTERS:,} "
            "characters, which is the limit."
        )
    return lines


def _detect_separator(lines: list[str]) -> str:
    """Return the separator with the best score on `lines`, by default a comma."""
    line_counts = {separator: sum(separator in line for line in lines) for separator in _SEPARATORS}
    scores = {
        separator: _score_separator(lines, separator)
        for separator in _SEPARATORS
        if line_counts[separator]
    }
    best_separator = max(scores, key=scores.__getitem__, default=",")
    if scores and scores[best_separator].dated_line_count:
        return best_separator
    # Spaces also occur within dates and numbers, so they are only a fallback.
    space_score = _score_separator(lines, " ")
    return " " if space_score.dated_line_count > 2 * max(line_counts.values()) else best_separator


def _detect_undated_separator(lines: list[str]) -> str:
    """Return the first separator that splits about as many `lines` as any, or else a space."""
    line_counts = {
        separator: _score_separator(lines, separator).split_line_count for separator in _SEPARATORS
    }
    max_count = max(line_counts.values())
    if 4 * max_count < sum(bool(line.strip()) for line in lines):
        return " "
    # Commas can occur in more lines than the real separator: in titles, and as decimal marks.
    return next(separator for separator, count in line_counts.items() if 2 * count >= max_count)


def _score_separator(lines: list[str], separator: str) -> _SeparatorScore:
    rows = [
        next(csv.reader([line[:2000]], delimiter=separator, skipinitialspace=True), [])
        for line in lines
    ]
    split_rows = [list(map(str.strip, cells)) for cells in rows if len(cells) > 1]
    dated_line_count = sum(
        any(is_text_date(cell) or is_numeric_date(cell) for cell in cells) for cells in split_rows
    )
    return _SeparatorScore(dated_line_count, len(split_rows))


def _validate_quotes(lines: list[str], line_offsets: list[int], separator: str) -> None:
    """Raise `InputError` if a quoted cell spans dated `lines`. Other multi-line cells are valid."""
    for row in np.flatnonzero(np.diff(line_offsets) > 1):
        for line in lines[line_offsets[row] + 1 : line_offsets[row + 1]]:
            if any(is_text_date(cell.strip('" \r\n')) for cell in line.split(separator, 4)[:-1]):
                raise InputError(
                    f"Line {line_offsets[row] + 1} opens a quotation mark and leaves it open."
                )
