"""Loading the earlier job that a request names as `previous`."""

from contextlib import suppress
from dataclasses import dataclass

from volvane.app.db import result_tables
from volvane.app.db.database import Database
from volvane.app.errors import NotFoundError
from volvane.app.jobs.calibration.source import FitSource, load_fit_source
from volvane.app.jobs.outputs import to_columns
from volvane.app.prices.series_loader import resolve_series
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.core.errors import InputError
from volvane.core.models.base import SAMPLE_TABLE, PreviousFit, StoredSample


@dataclass(frozen=True)
class PreviousJob:
    """The job that `previous` names. Each field is None if the request names none.

    Attributes:
        source: The job with its fit.
        fit: That fit, if it has a sample and the same settings, and so may be updated.
        error: Why there is no `source`. It rejects a new request only: a stored job is not lost
            with the one that it updated.
    """

    source: FitSource | None = None
    fit: PreviousFit | None = None
    error: InputError | None = None

    def validate_source(self) -> None:
        """Raise `error`, if there is one."""
        if self.error:
            raise self.error


def load_previous_job(
    database: Database, job_id: str | None, selection: EstimatorSelection
) -> PreviousJob:
    """Load the job `job_id`, to be updated by a fit with the settings `selection`."""
    if job_id is None:
        return PreviousJob()
    try:
        source = load_fit_source(database, job_id, "previous")
    except InputError as error:
        return PreviousJob(error=error)
    result = source.result
    settings = (selection.model, selection.method, selection.options.model_dump(mode="json"))
    if SAMPLE_TABLE in result.tables and (result.model, result.method, result.options) == settings:
        with suppress(InputError, NotFoundError):  # its prices have expired
            table = result_tables.load_table(database, job_id, SAMPLE_TABLE)
            series = resolve_series(database, source.series_request).series
            sample = StoredSample(to_columns(table), result.diagnostics)
            return PreviousJob(source, PreviousFit(series, sample))
    return PreviousJob(source)
