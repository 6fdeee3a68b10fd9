"""Loading a calibration's data, and estimating its cost."""

from dataclasses import dataclass

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission, OutputSizeEstimate
from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.calibration.estimation import Estimation
from volvane.app.jobs.calibration.previous_job import PreviousJob, load_previous_job
from volvane.app.jobs.calibration.schemas import CalibrationRequest
from volvane.app.prices.series_loader import resolve_series
from volvane.app.prices.variance import add_variance
from volvane.core.errors import InputError, Notice
from volvane.core.models import MODELS

MAX_POOLED_RETURNS = 2_500_000
_OUTPUT_BYTES_PER_RETURN = 100


@dataclass(frozen=True)
class CalibrationInputs:
    """A request, the fit that it describes, and the job that it updates."""

    request: CalibrationRequest
    estimation: Estimation
    previous_job: PreviousJob


def load_calibration_inputs(database: Database, request: CalibrationRequest) -> CalibrationInputs:
    """Load each series of `request`, with its variance if the method requires one."""
    method = MODELS[request.model].methods[request.method]
    if request.pooled_series and not method.requires_variance:
        raise InputError(f"Method {request.method} fits one series, not a list.", field="series")
    paths = []
    return_count = 0
    for index, series in enumerate((request.series, *request.pooled_series)):
        field = f"pooled_series.{index - 1}" if index else "series"
        data = resolve_series(database, series, field)
        paths.append(add_variance(database, data, field) if method.requires_variance else data)
        # Checked while loading, so that an oversized request never fills memory.
        return_count += len(data.series.log_returns)
        validate_limit(
            return_count,
            limit=MAX_POOLED_RETURNS,
            quantity="The number of returns over all paths",
            field="series",
        )
    previous_job = load_previous_job(database, request.previous, request)
    estimation = Estimation(
        selection=request,
        data=paths[0],
        seed=request.seed,
        pooled_data=paths[1:],
        previous=previous_job.fit,
    )
    return CalibrationInputs(request, estimation, previous_job)


def estimate_calibration_cost(inputs: CalibrationInputs) -> JobSubmission:
    """Validate `inputs`, and return the resolved request with its cost."""
    request = inputs.request
    estimation = inputs.estimation
    inputs.previous_job.validate_source()
    estimation.validate_problem()
    warnings = [
        warning for path in (estimation.data, *estimation.pooled_data) for warning in path.warnings
    ]
    if request.series.variance is not None and not estimation.method.requires_variance:
        message = f"Method {request.method} fits the prices alone, and ignores the variance."
        warnings.append(Notice(code="variance_unused", message=message))
    resolved_series = {
        "series": estimation.data.request,
        "pooled_series": [path.request for path in estimation.pooled_data],
    }
    search = estimation.method.search
    return_count = len(estimation.data.series.log_returns)
    return JobSubmission(
        request=request.model_copy(update=resolved_series),
        cpu_seconds=estimation.estimate_cpu_seconds(),
        warnings=warnings,
        ticker=estimation.data.request.ticker,
        model=request.model,
        chunk_count=search.count_chunks(estimation.problem) if search else 1,
        output_size=OutputSizeEstimate(_OUTPUT_BYTES_PER_RETURN * return_count, "series"),
    )
