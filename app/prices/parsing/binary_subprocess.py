"""A script that converts the workbook or Parquet file on stdin to an Arrow table on stdout.

It runs in a separate process with resource limits, because the readers allocate whatever a file
declares and abort the process if that fails. To start quickly it does not import `volvane`.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import fastexcel
import polars as pl
import polars.selectors as cs

if sys.platform != "win32":
    import resource

_BYTES_PER_CELL = 16
_INTERPRETER_BYTES = 2**28


class _Sheet(NamedTuple):
    """The `cells` of a table as text, in row-major order."""

    name: str | None
    column_count: int
    cells: pl.Series


def _to_row_major(cells: pl.Series, column_count: int) -> pl.Series:
    row_count = len(cells) // column_count
    index = pl.int_range(len(cells), eager=True)
    return cells.gather(index % column_count * row_count + index // column_count)


def _flatten_columns(sheet: fastexcel.ExcelSheet) -> pl.Series:
    return pl.concat(sheet.to_polars().get_columns(), rechunk=True)


def _read_sheet(workbook: fastexcel.ExcelReader, sheet_name: str, max_cell_count: int) -> _Sheet:
    """Read the sheet `sheet_name` of `workbook`.

    Raises:
        MemoryError: If the sheet has more than `max_cell_count` cells.
    """

    def load_sheet(dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
        return workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype)

    sheet = load_sheet("string")
    cell_count = sheet.height * sheet.width
    if cell_count > max_cell_count:
        raise MemoryError
    if not cell_count:
        return _Sheet(sheet_name, 0, pl.Series(dtype=pl.String))
    texts = _flatten_columns(sheet)
    # fastexcel rounds the numbers that it loads as text, so non-integers are formatted here.
    numbers = _flatten_columns(load_sheet("float"))
    is_number = _flatten_columns(load_sheet("boolean")).is_not_null()  # text loads as null
    has_fraction = is_number & (numbers != numbers.floor())
    # A fourth decimal digit prevents 1.234 from being parsed with a thousands mark.
    exact_texts = numbers.cast(pl.String).str.replace(r"(\.\d{3})$", "${1}0")
    cells = exact_texts.zip_with(has_fraction.fill_null(value=False), texts)
    return _Sheet(sheet_name, sheet.width, _to_row_major(cells, sheet.width))


def _read_workbook(body: bytes, max_cell_count: int) -> Iterator[_Sheet]:
    workbook = fastexcel.read_excel(body)
    for name in workbook.sheet_names:
        sheet = _read_sheet(workbook, name, max_cell_count)
        max_cell_count -= len(sheet.cells)
        yield sheet


def _read_parquet(
    body: bytes, *, max_row_count: int, max_column_count: int, max_cell_count: int
) -> _Sheet:
    """Read the scalar columns of the Parquet file `body`, below a row of their names.

    Raises:
        MemoryError: If the metadata declare more rows, columns or cells than the maximum.
    """
    scan = pl.scan_parquet(body)
    schema = scan.collect_schema()
    row_count = scan.select(pl.len()).collect().item()
    if (
        row_count > max_row_count
        or len(schema) > max_column_count
        or row_count * len(schema) > max_cell_count
    ):
        raise MemoryError
    is_scalar = ~cs.nested() & ~cs.binary() & ~cs.duration()
    # pandas writes an unnamed index as the last column, under a placeholder name.
    is_unnamed = cs.starts_with("__index_level_")
    frame = scan.select(is_scalar & is_unnamed, is_scalar & ~is_unnamed).cast(pl.String).collect()
    if not frame.width:
        return _Sheet(None, 0, pl.Series(dtype=pl.String))
    labels = pl.Series(frame.columns).str.replace("^__index_level_.*", "")
    cells = _to_row_major(pl.concat(frame.get_columns(), rechunk=True), frame.width)
    return _Sheet(None, frame.width, pl.concat([labels, cells]))


def _limit_resources(max_cpu_seconds: int, max_memory_bytes: int) -> None:
    if sys.platform == "win32":  # only the caller's timeout and the checks on sizes apply
        return
    for resource_id, limit in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, max_cpu_seconds),
        (resource.RLIMIT_DATA, max_memory_bytes),
    ):
        with suppress(ValueError):  # the operator's limit is already lower, or this is macOS
            resource.setrlimit(resource_id, (limit, limit))


def main(
    file_format: str,
    max_bytes: int,
    max_row_count: int,
    max_column_count: int,
    max_cpu_seconds: int,
) -> None:
    """Write a row per sheet, in columns `name`, `column_count` and `cells`.

    Args:
        file_format: `workbook` or `parquet`.
        max_bytes: The limit on the decompressed size, from which the memory limit is derived.
        max_row_count: The limit on the rows of a Parquet file.
        max_column_count: The limit on the columns of a Parquet file.
        max_cpu_seconds: The limit on this process's CPU time.
    """
    _limit_resources(max_cpu_seconds, max_memory_bytes=_INTERPRETER_BYTES + 4 * max_bytes)
    body = sys.stdin.buffer.read()
    max_cell_count = max_bytes // _BYTES_PER_CELL
    if file_format == "workbook":
        sheets = list(_read_workbook(body, max_cell_count))
    else:
        sheets = [
            _read_parquet(
                body,
                max_row_count=max_row_count,
                max_column_count=max_column_count,
                max_cell_count=max_cell_count,
            )
        ]
    if sum(sheet.cells.str.len_bytes().cast(pl.Int64).sum() for sheet in sheets) > max_bytes:
        raise MemoryError
    pl.concat(
        pl.DataFrame({"name": [name], "column_count": [column_count], "cells": cells.implode()})
        for name, column_count, cells in sheets
    ).write_ipc_stream(sys.stdout.buffer)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
