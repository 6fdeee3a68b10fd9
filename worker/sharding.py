"""Computing a range of a job's chunks as a shard, and merging the shards.

A shard stores its rows of the job's `row_tables` as finished Parquet files, and the rest of its
partial result as NumPy arrays. The merge then has nothing large to write while other workers idle.
"""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

import volvane
from volvane.app.db import leases, result_tables
from volvane.app.db.database import Database
from volvane.app.db.leases import JobClaim
from volvane.app.db.parquet import from_parquet
from volvane.app.jobs.outputs import ChunkedComputation, to_columns
from volvane.core.numerics.execution_context import ExecutionContext, StoppedError
from volvane.core.numerics.kernel_cache import hash_sources
from volvane.core.numerics.map_reduce import (
    PartialResult,
    compute_chunks,
    downcast_counts,
    merge_partial_results,
    split_range,
)
from volvane.worker.output_files import OutputFiles

_VERSION_KEY = "made_by"


class _VersionMismatchError(Exception):
    """A shard was computed by another version of the source code."""


# All of the package: handlers and parameter grids affect a shard as much as kernels do. It is
# hashed on import, because an upgrade may replace the files under a running worker.
_SOURCE_DIGEST = hash_sources(Path(volvane.__file__).parent)


def compute_shard(
    computation: ChunkedComputation[Any],
    output_files: OutputFiles,
    context: ExecutionContext,
    *,
    shard_index: int,
    shard_count: int,
    slot_count: int,
) -> None:
    """Compute one shard of `computation`, and add its files to `output_files`.

    The threads of `context` are divided among the `slot_count` slots of this worker, which run
    shards too: more threads than cores would contend for the GIL.
    """
    thread_count = math.ceil(context.thread_count / min(slot_count, shard_count))
    chunks = split_range(range(computation.chunk_count), shard_index, shard_count)
    partial_result = compute_chunks(computation.compute_chunks, chunks, context, thread_count)
    for table_name, columns in computation.row_tables.items():
        frame = pl.DataFrame({name: partial_result.rows.pop(name) for name in columns})
        output_files.add_table(table_name, frame)
    _write_partial_result(partial_result, output_files.create_file(leases.PARTIAL_RESULT_NAME))


def merge_shards(database: Database, claim: JobClaim) -> PartialResult | None:
    """Merge the shards of the job `claim`, as if one worker had computed all the chunks.

    Returns:
        None if another version computed any shard, since it may have split the job differently.

    Raises:
        StoppedError: Shards are missing, because the job has been cancelled or deleted.
    """

    def load_partial_results() -> Iterator[PartialResult]:
        loaded_count = 0
        for name, content in result_tables.iterate_shard_files(database, claim.id):
            if name == leases.PARTIAL_RESULT_NAME:
                loaded_count += 1
                yield _deserialize_partial_result(content)
            else:
                yield PartialResult(rows=to_columns(from_parquet(content)))
        if loaded_count < claim.shards:
            raise StoppedError

    try:
        return merge_partial_results(load_partial_results())
    except _VersionMismatchError:
        return None


def _write_partial_result(partial_result: PartialResult, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {_VERSION_KEY: np.array(_SOURCE_DIGEST)}
    arrays |= {
        f"counts.{name}": downcast_counts(values) for name, values in partial_result.counts.items()
    }
    arrays |= {f"rows.{name}": values for name, values in partial_result.rows.items()}
    np.savez(file, allow_pickle=False, **arrays)


def _deserialize_partial_result(content: bytes) -> PartialResult:
    arrays = dict(np.load(io.BytesIO(content)))
    if arrays.pop(_VERSION_KEY, None) != _SOURCE_DIGEST:
        raise _VersionMismatchError
    groups: dict[str, dict[str, Any]] = {"counts": {}, "rows": {}}
    for key, values in arrays.items():
        group, _, name = key.partition(".")
        groups[group][name] = values
    return PartialResult(**groups)
