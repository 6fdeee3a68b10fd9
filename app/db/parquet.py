"""Numeric tables are stored as Parquet, which is compact, typed and widely readable."""

import io
from typing import IO

import polars as pl

# A reader loads a whole row group, so its size bounds the memory of a download. Each column of a
# group costs the writer as much time as some 2,000 values, so wide tables get larger groups.
_VALUES_PER_ROW_GROUP = 2**19
_MIN_ROWS_PER_GROUP = 256
_VALUES_PER_WIDE_GROUP = 2**24
_ROWS_PER_WIDE_GROUP = 2048


def count_row_group_rows(column_count: int) -> int:
    """Return the number of rows in each row group of a table with `column_count` columns."""
    column_count = max(column_count, 1)
    wide_row_count = min(_VALUES_PER_WIDE_GROUP // column_count, _ROWS_PER_WIDE_GROUP)
    return max(_VALUES_PER_ROW_GROUP // column_count, wide_row_count, _MIN_ROWS_PER_GROUP)


def write_parquet(frame: pl.DataFrame, file: IO[bytes]) -> None:
    """Write `frame` to `file` as LZ4-compressed Parquet."""
    row_group_size = count_row_group_rows(frame.width)
    frame.write_parquet(file, compression="lz4", statistics=False, row_group_size=row_group_size)


def to_parquet(frame: pl.DataFrame) -> bytes:
    """Serialise `frame` as `write_parquet` does."""
    buffer = io.BytesIO()
    write_parquet(frame, buffer)
    return buffer.getvalue()


def from_parquet(parquet: bytes) -> pl.DataFrame:
    """Deserialise `parquet`, the output of `to_parquet`."""
    return pl.read_parquet(parquet)
