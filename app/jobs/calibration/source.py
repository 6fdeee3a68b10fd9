"""Reading the fit out of a stored calibration or recommendation."""

from typing import Any, NamedTuple

from volvane.app.db import jobs
from volvane.app.db.database import Database
from volvane.app.errors import NotFoundError
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.schemas.series import SeriesRequest
from volvane.core.errors import InputError

CALIBRATION_SOURCES = ("recommendation", "calibration")
"""The job types whose id a request may give as `calibration` or `previous`."""


class FitSource(NamedTuple):
    """A job that holds a fit.

    Attributes:
        job: The job.
        request_json: The calibration request that gives the fit, with its defaults resolved.
        result: The fit.
    """

    job: jobs.JobRow
    request_json: dict[str, Any]
    result: CalibrationResult

    @property
    def series_request(self) -> SeriesRequest:
        """The series that was fitted."""
        return SeriesRequest.model_validate(self.request_json["series"])


def load_fit_source(database: Database, job_id: str, field: str) -> FitSource:
    """Load the fit of job `job_id`, or raise `InputError` for the request field `field`."""
    try:
        job = jobs.get_job(database, job_id)
    except NotFoundError as error:
        raise InputError(str(error), field=field) from error
    request = job["request"]
    result = job["result"]
    if result is None or job["kind"] not in CALIBRATION_SOURCES:
        raise InputError(
            f"Job {job_id} is not a calibration that has succeeded: its kind is {job['kind']}, "
            f"and its status is {job['status']}.",
            field=field,
        )
    if job["kind"] == "recommendation":
        request = result["calibration_request"] or {
            name: request[name] for name in ("series", "seed", "previous") if name in request
        }
        result = result["calibration"]
    return FitSource(job, request, CalibrationResult.model_validate(result))
