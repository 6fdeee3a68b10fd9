"""The files that one attempt stores, written within the output limit."""

from contextlib import ExitStack
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import IO

import polars as pl

from volvane.app.db.parquet import write_parquet
from volvane.app.limits import LIMITS
from volvane.core.errors import InputError

_MAX_IN_MEMORY_BYTES = 32 * 2**20


class OutputFiles(ExitStack):
    """Temporary files, which are deleted on exit. Large ones are on disk.

    Attributes:
        files: The files by name.
    """

    def __init__(self) -> None:
        super().__init__()
        self.files: dict[str, IO[bytes]] = {}
        self._table_byte_count = 0

    def create_file(self, name: str) -> IO[bytes]:
        """Return a new, empty file called `name`, which does not count towards the limit."""
        file = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115 - this stack closes it
        self.files[name] = self.enter_context(file)
        return self.files[name]

    def add_table(self, name: str, frame: pl.DataFrame) -> None:
        """Write `frame` as the Parquet file `name`. It raises as `count_table_bytes` does."""
        if frame.estimated_size() > _MAX_IN_MEMORY_BYTES:
            # Polars writes a real file through its descriptor, which is twice as fast.
            self.files[name] = self.enter_context(TemporaryFile())  # noqa: SIM115
        else:
            self.create_file(name)
        file = self.files[name]
        write_parquet(frame, file)
        self.count_table_bytes(file.tell())

    def count_table_bytes(self, byte_count: int) -> None:
        """Add `byte_count` to the size of the job's tables.

        Raises:
            InputError: The total exceeds the limit, although the job's estimate did not.
        """
        self._table_byte_count += byte_count
        if self._table_byte_count > LIMITS.max_output_bytes:
            raise InputError(
                f"The job's tables take at least {self._table_byte_count:,} bytes, and the limit "
                f"is {LIMITS.max_output_bytes:,}."
            )
