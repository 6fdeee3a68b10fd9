"""Tables that are stored in pieces, and downloaded in blocks."""

import asyncio
import csv
import io
import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.app.db.helpers import create_queued_job
from volvane.app.api import streaming
from volvane.app.db import leases, result_tables
from volvane.app.db.parquet import to_parquet
from volvane.app.jobs import table_formats
from volvane.app.limits import Limits
from volvane.core.errors import InputError
from volvane.worker import output_files


def build_frame(row_count, column_count):
    values = np.random.default_rng(row_count).normal(size=(column_count, row_count))
    names = ['a "quoted", name', *(f"^column_{index}$" for index in range(1, column_count))]
    return pl.DataFrame(dict(zip(names, values, strict=True)))


@settings(max_examples=15)
@given(row_count=st.integers(0, 60), column_count=st.integers(1, 9), file_count=st.integers(1, 3))
def test_each_format_holds_the_whole_table_in_order(row_count, column_count, file_count):
    frame = build_frame(row_count, column_count)
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.multiple(table_formats, _VALUES_PER_BLOCK=16, _VALUES_PER_READ=40, _BLOCK_BYTES=99),
        patch.object(table_formats, "count_row_group_rows", lambda _: 25),
    ):
        paths = [Path(directory, str(index)) for index in range(file_count)]
        bounds = np.linspace(0, row_count, file_count + 1).astype(int)
        for path, start, stop in zip(paths, bounds, bounds[1:], strict=False):
            path.write_bytes(to_parquet(frame[start:stop]))
        json_body = b"".join(table_formats.iterate_json_blocks(paths))
        csv_body = b"".join(table_formats.iterate_csv_blocks(paths))
        parquet_body = b"".join(table_formats.iterate_parquet_blocks(paths))

    assert list(json.loads(json_body).items()) == list(frame.to_dict(as_series=False).items())
    header, *rows = csv.reader(io.StringIO(csv_body.decode()))
    assert header == frame.columns
    assert [tuple(map(float, row)) for row in rows] == frame.rows()
    assert pl.read_parquet(parquet_body).equals(frame)


@pytest.mark.parametrize("max_in_memory_bytes", [1000, 100_000], ids=["on disk", "in memory"])
def test_large_table_is_stored_in_bounded_pieces(database, monkeypatch, max_in_memory_bytes):
    monkeypatch.setattr(output_files, "_MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    monkeypatch.setattr(result_tables, "_PIECE_BYTES", 1000)
    frame = build_frame(500, 3)
    job_id = create_queued_job(database)
    claim = leases.claim_job(database, job_id, leases.Lease("worker", 30))
    with output_files.OutputFiles() as files:
        files.add_table("large", frame)
        leases.store_job_result(database, claim, {}, files.files, warnings=[])

    pieces = list(result_tables.iterate_pieces(database, job_id, "large"))
    assert len(pieces) > 10
    assert max(len(piece.content) for piece in pieces) == 1000
    assert result_tables.load_table(database, job_id, "large").equals(frame)


def test_tables_over_the_output_limit_are_rejected_together(monkeypatch):
    monkeypatch.setattr(output_files, "LIMITS", Limits(max_output_bytes=20_000))
    with output_files.OutputFiles() as files:
        files.add_table("first", build_frame(500, 3))
        with pytest.raises(InputError, match="the limit is 20,000"):
            files.add_table("second", build_frame(500, 3))


def test_download_ends_when_the_client_stops_reading(monkeypatch):
    monkeypatch.setattr(streaming, "LIMITS", Limits(max_send_seconds=0.01))
    events = []

    def generate_blocks():
        try:
            while True:
                events.append("block")
                yield b"row"
        finally:
            events.append("closed")

    async def block_forever(message=None):
        if message is None or message["type"] == "http.response.body":
            await asyncio.Event().wait()

    response = streaming.GeneratedResponse(generate_blocks(), "text/csv")
    asyncio.run(response({"type": "http", "path": "/table"}, block_forever, block_forever))
    assert events == ["block", "closed"]
