"""The route that downloads a job's table."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Response

from volvane.app.api.dependencies import IdInPath, JobId, ServicesDependency
from volvane.app.api.streaming import GeneratedResponse
from volvane.app.db.result_tables import Piece
from volvane.app.jobs import table_formats
from volvane.app.jobs.download_names import build_job_download_headers
from volvane.app.jobs.stored_results import iterate_job_table_pieces

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


class _Format(NamedTuple):
    media_type: str
    iterate_blocks: Callable[[Sequence[Path]], Iterator[bytes]]


_FORMATS = {
    "json": _Format("application/json", table_formats.iterate_json_blocks),
    "csv": _Format("text/csv", table_formats.iterate_csv_blocks),
    "parquet": _Format("application/vnd.apache.parquet", table_formats.iterate_parquet_blocks),
}


@router.get(
    "/{job_id}/tables/{name}",
    responses={200: {"content": {entry.media_type: {} for entry in _FORMATS.values()}}},
)
def get_table(
    job_id: JobId,
    name: IdInPath,
    services: ServicesDependency,
    table_format: Annotated[Literal["json", "csv", "parquet"], Query(alias="format")] = "json",
) -> Response:
    """Download a table: as JSON, an object with one array for each column."""
    headers = build_job_download_headers(
        services.database, job_id, name, table_format, is_inline=table_format == "json"
    )
    pieces = iterate_job_table_pieces(services.database, job_id, name)
    output_format = _FORMATS[table_format]
    return GeneratedResponse(
        _convert_pieces(pieces, output_format), output_format.media_type, headers
    )


def _convert_pieces(pieces: Iterable[Piece], output_format: _Format) -> Generator[bytes]:
    """Copy `pieces` to disk first, so that a slow client holds no database connection."""
    with TemporaryDirectory(prefix="volvane-download-") as directory:
        paths: list[Path] = []
        for piece in pieces:
            if not piece.is_continuation:
                paths.append(Path(directory, str(len(paths))))
            with paths[-1].open("ab") as file:
                file.write(piece.content)
        del piece  # it would otherwise stay in memory for the whole download
        yield from output_format.iterate_blocks(paths)
