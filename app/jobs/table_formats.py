"""Converting Parquet files to a download in blocks, whose size does not depend on the table's."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import polars as pl
from pydantic_core import to_json

from volvane.app.db.parquet import count_row_group_rows
from volvane.app.web.downloads import encode_csv_header, encode_csv_rows

_BLOCK_BYTES = 2**18
_VALUES_PER_BLOCK = 2**15
_VALUES_PER_READ = 2**21
_MAX_VALUES_PER_CSV_READ = 2**22


def iterate_parquet_blocks(paths: Sequence[Path]) -> Iterator[bytes]:
    """Yield the tables at `paths` as one Parquet file, which is written beside them."""
    path = paths[0]
    if len(paths) > 1:
        path = path.with_name("merged")
        pl.scan_parquet(list(paths)).sink_parquet(path, compression="lz4", statistics=False)
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK_BYTES), b"")


def iterate_csv_blocks(paths: Sequence[Path]) -> Iterator[bytes]:
    """Yield the tables at `paths` as one CSV file."""
    table = pl.scan_parquet(list(paths))
    names = table.collect_schema().names()
    yield encode_csv_header(names)
    rows_per_range = min(count_row_group_rows(len(names)), _MAX_VALUES_PER_CSV_READ // len(names))
    for frame in _read_row_ranges(table, rows_per_range):
        for block in frame.iter_slices(max(_VALUES_PER_BLOCK // frame.width, 1)):
            yield encode_csv_rows(block)


def iterate_json_blocks(paths: Sequence[Path]) -> Iterator[bytes]:
    """Yield the tables at `paths` as one JSON object, with an array for each column."""
    table = pl.scan_parquet(list(paths))
    row_count = _count_rows(table)
    names = table.collect_schema().names()
    yield b"{"
    if row_count > _VALUES_PER_BLOCK:
        for index, name in enumerate(names):
            yield b"," * (index > 0) + to_json(name) + b":["
            yield from _separate_by_commas(_iterate_column_values(table, index))
            yield b"]"
    else:
        yield from _separate_by_commas(_iterate_whole_columns(table, row_count, len(names)))
    yield b"}\n"


def _iterate_column_values(table: pl.LazyFrame, column_index: int) -> Iterator[bytes]:
    """Yield the JSON values of one column of `table`, in comma-separated runs."""
    column = table.select(pl.nth(column_index).alias("v"))
    for frame in _read_row_ranges(column, _VALUES_PER_READ):
        for block in frame.iter_slices(_VALUES_PER_BLOCK):
            yield _encode_members(block).removeprefix(b'"v":[').removesuffix(b"]")


def _iterate_whole_columns(table: pl.LazyFrame, row_count: int, width: int) -> Iterator[bytes]:
    """Yield the JSON members of all `width` columns of `table`, in comma-separated runs."""
    columns_per_block = _VALUES_PER_BLOCK // max(row_count, 1)
    for indices in batched(range(width), _VALUES_PER_READ // max(row_count, 1), strict=False):
        columns = table.select(pl.nth(indices)).collect().get_columns()
        for block in batched(columns, columns_per_block, strict=False):
            yield _encode_members(pl.DataFrame(block))


def _encode_members(frame: pl.DataFrame) -> bytes:
    """Return `"name":[values]` for each column of `frame`. It creates no Python floats."""
    return frame.select(pl.all().implode()).write_ndjson().strip().encode()[1:-1]


def _separate_by_commas(blocks: Iterator[bytes]) -> Iterator[bytes]:
    for index, block in enumerate(blocks):
        yield b"," * (index > 0) + block


def _read_row_ranges(table: pl.LazyFrame, rows_per_range: int) -> Iterator[pl.DataFrame]:
    for offset in range(0, _count_rows(table), rows_per_range):
        yield table.slice(offset, rows_per_range).collect()


def _count_rows(table: pl.LazyFrame) -> int:
    return int(table.select(pl.len()).collect().item())
