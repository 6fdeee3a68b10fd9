"""The result tables of jobs.

A table is one Parquet file, or one for each shard of its job. A file is stored as consecutive rows
of at most `_PIECE_BYTES`, so that no process or driver holds a large one whole.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import partial
from typing import IO, Any, NamedTuple

import polars as pl
from sqlalchemy import Select, insert, select

from volvane.app.db.database import Database, Transaction
from volvane.app.db.jobs import get_job
from volvane.app.db.parquet import from_parquet
from volvane.app.db.schema import jobs, result_tables
from volvane.app.errors import ConflictError, NotFoundError

type TableFiles = Mapping[str, IO[bytes]]
"""Seekable files by table name."""

_PIECE_BYTES = 4 * 2**20
_MAX_PIECES_PER_FILE = 2**16
_SELECT_PIECES = select(*result_tables.c["name", "content", "is_continuation"]).order_by(
    result_tables.c.name, result_tables.c.chunk
)


class Piece(NamedTuple):
    """A part of a stored file.

    Attributes:
        name: The name of its table.
        content: Its bytes.
        is_continuation: False if it is the start of a file.
    """

    name: str
    content: bytes
    is_continuation: bool


class ArchivedTableError(NotFoundError):
    """A job has the table, but it is not stored: it must be recomputed."""


def insert_files(
    transaction: Transaction,
    row_id: str,
    files: TableFiles,
    *,
    shard_index: int,
    recomputable_names: Container[str],
) -> None:
    """Store `files` for the job or shard `row_id`. Archiving deletes `recomputable_names`."""
    for name, file in files.items():
        file.seek(0)
        for index, content in enumerate(iter(partial(file.read, _PIECE_BYTES), b"")):
            row = {
                "job": row_id,
                "name": name,
                "chunk": shard_index * _MAX_PIECES_PER_FILE + index,
                "is_continuation": index > 0,
                "is_recomputable": name in recomputable_names,
                "content": content,
            }
            transaction.connection.execute(insert(result_tables), row)


def load_table(database: Database, job_id: str, name: str) -> pl.DataFrame:
    """Return the stored table `name` of the job `job_id`. It raises as `iterate_pieces` does."""
    files = _join_pieces(iterate_pieces(database, job_id, name))
    return pl.concat(from_parquet(content) for _, content in files)


def iterate_pieces(database: Database, job_id: str, name: str) -> Iterator[Piece]:
    """Yield the pieces of the table `name` in order, all from one state of the database.

    Raises:
        NotFoundError: If the job or the table does not exist.
        ArchivedTableError: If the table is not stored.
        ConflictError: If the job has not succeeded.
    """
    is_found = False
    for piece in _stream_pieces(database, _SELECT_PIECES.filter_by(job=job_id, name=name)):
        is_found = True
        yield piece
    if is_found:
        return
    job = get_job(database, job_id)
    if job["result"] is None:
        raise ConflictError(f"Job {job_id} has no tables: its status is {job['status']}.")
    if name in job["result"]["tables"]:
        raise ArchivedTableError(f"The table {name} of job {job_id} is not stored.")
    table_names = ", ".join(job["result"]["tables"])
    raise NotFoundError(f"Job {job_id} has no such table. It has: {table_names}.")


def iterate_shard_files(database: Database, job_id: str) -> Iterator[tuple[str, bytes]]:
    """Yield each (name, content) that the shards of `job_id` stored, each name's in shard order."""
    # A query for each shard lets the heartbeat use the worker's only connection in between.
    shard_query = select(jobs.c.id).filter_by(parent=job_id).order_by(jobs.c.shard)
    for shard_id in database.fetch_scalars(shard_query):
        query = _SELECT_PIECES.filter_by(job=shard_id).execution_options(binary=True)
        yield from _join_pieces(database.fetch_typed_rows(Piece, query))


def _stream_pieces(database: Database, query: Select[Any]) -> Iterator[Piece]:
    # Small batches reuse their memory, which is faster than faulting in new pages.
    with database.engine.connect() as connection:
        for row in connection.execute(query.execution_options(binary=True, yield_per=2)):
            yield Piece._make(row)


def _join_pieces(pieces: Iterable[Piece]) -> Iterator[tuple[str, bytes]]:
    """Yield the (name, content) of each file that `pieces` make up."""
    name = ""
    contents: list[bytes] = []
    for piece in pieces:
        if contents and not piece.is_continuation:
            yield name, b"".join(contents)
            contents = []
        name = piece.name
        contents.append(piece.content)
    if contents:
        yield name, b"".join(contents)
