"""Calibration jobs."""

from datetime import date
from typing import Any

from pydantic import ConfigDict, Field, JsonValue, model_validator

from volvane.app.jobs.schemas import JobResult
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.app.schemas.fields import Id, Seed
from volvane.app.schemas.series import SeriesRequest
from volvane.core.analysis.residuals import ResidualTests
from volvane.core.estimates import Estimate, Unknown
from volvane.core.models import MODELS
from volvane.core.numerics.priors import Prior

MAX_POOLED_PATHS = 1000

_VARIANCE_METHODS = [
    {"model": model, "method": name}
    for model in MODELS
    for name, method in MODELS[model].methods.items()
    if method.requires_variance
]


class CalibrationRequest(EstimatorSelection):
    """Fit a model to a series."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"series": {"ticker": "SIMULATED-INDEX"}}]}
    )

    series: SeriesRequest
    """A list stands for its first series, with the others as `pooled_series`."""
    pooled_series: list[SeriesRequest] = Field(
        default_factory=list, max_length=MAX_POOLED_PATHS - 1, exclude_if=lambda paths: not paths
    )
    """More paths with the same parameters, for a method that reads an observed variance."""
    previous: Id | None = Field(default=None, exclude_if=lambda job_id: job_id is None)
    """The id of an earlier fit of the same prices, to update in place of fitting afresh."""
    seed: Seed = 0

    @model_validator(mode="before")
    @classmethod
    def _infer_fields_from_series(cls, values: Any) -> Any:
        """Split a list in `series`, and default to the first method that uses its `variance`."""
        if not isinstance(values, dict):
            return values
        if isinstance(paths := values.get("series"), list) and paths:
            values = {"pooled_series": paths[1:]} | values | {"series": paths[0]}
        series = values.get("series")
        if isinstance(series, dict) and series.get("variance") and not values.get("parameters"):
            selection = {name: values[name] for name in ("model", "method") if values.get(name)}
            matches = (entry for entry in _VARIANCE_METHODS if entry | selection == entry)
            values = values | next(matches, {})
        return values


class CalibrationResult(JobResult):
    """A fitted model. Intervals are 95%."""

    model: str
    method: str
    parameters: dict[str, Estimate | Unknown]
    net_drift: Estimate
    """The expected return a year, jumps included."""
    derived: dict[str, Estimate | Unknown]
    log_likelihood: float | None
    """Null, like AIC and BIC, for a method that cannot identify every parameter it would need."""
    aic: float | None
    bic: float | None
    observations: int
    diagnostics: dict[str, JsonValue]
    residual_tests: ResidualTests | None = None
    priors: dict[str, Prior] | None
    snapshot: str | None
    """Null for inline data, which the job's request holds."""
    first_date: date | None
    last_date: date | None
    last_close: float | None
    periods_per_year: float
    return_unit: float = 1
    """Of every figure here: 0.01 if the returns were in percent."""
    options: dict[str, JsonValue]
    seed: int
