"""The fields of a schedule that say which job it submits. The job registry gives the choices."""

from collections.abc import Mapping
from datetime import date
from typing import Any, Self

from pydantic import Field, JsonValue, ValidationError, field_validator, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from volvane.app.errors import to_input_error
from volvane.app.jobs.base import JobType
from volvane.app.jobs.calibration.job_type import CALIBRATION
from volvane.app.jobs.recommendation.job_type import RECOMMENDATION
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.app.schemas.fields import Id, IsoDate, Seed
from volvane.app.schemas.windows import (
    WindowYears,
    compute_window_start,
    validate_price_only_method,
)
from volvane.core.base_model import Record
from volvane.core.models import MODELS

SCHEDULED_JOB_TYPES = {
    name: job_type
    for name, job_type in JOB_TYPES.items()
    if job_type.takes_series or job_type.takes_portfolio
}
_ESTIMATOR_FIELDS = ("model", "method", "options")
_PLACEHOLDER_NAME = "PLACEHOLDER"


class JobTemplate(Record):
    """A job without its ticker or portfolio."""

    kind: str = Field(
        default=RECOMMENDATION.name, json_schema_extra={"enum": [*SCHEDULED_JOB_TYPES]}
    )
    """The job to run. By default a recommendation, or a risk report for portfolios."""
    request: dict[Id, JsonValue] = Field(default_factory=dict)
    """That job's request, without its series or portfolio."""
    model: str | None = Field(
        default=None, json_schema_extra={"enum": [*SCHEDULED_JOB_TYPES, *MODELS, None]}
    )
    """Short form: the job's model, which without a `kind` is calibrated; or a `kind`."""
    method: Id | None = None
    """Short form: the model's method."""
    options: dict[Id, JsonValue] = Field(default_factory=dict)
    """Short form: the method's options, or the request if `model` is a `kind`."""
    window_years: WindowYears = None
    start: IsoDate | None = None
    """The first date to use."""
    seed: Seed = 0
    """Unless `request` has one."""

    @model_validator(mode="before")
    @classmethod
    def _infer_kind(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("kind") is not None:
            return values
        model = values.get("model")
        if model is None and values.get("portfolios"):
            kinds = (name for name, job_type in JOB_TYPES.items() if job_type.takes_portfolio)
            return values | {"kind": next(kinds, None)}
        if model is None:
            model = RECOMMENDATION.name
        is_kind = isinstance(model, str) and model in SCHEDULED_JOB_TYPES
        return values | {"kind": model if is_kind else CALIBRATION.name, "model": model}

    @field_validator("kind")
    @classmethod
    def _validate_kind(cls, kind: str) -> str:
        if kind not in SCHEDULED_JOB_TYPES:
            raise ValueError(f"Expected one of {', '.join(SCHEDULED_JOB_TYPES)}")
        return kind

    @field_validator("model")
    @classmethod
    def _validate_model(cls, name: str | None) -> str | None:
        if name is not None and name not in SCHEDULED_JOB_TYPES and name not in MODELS:
            raise ValueError(
                f"Expected a model ({', '.join(MODELS)}) or a kind "
                f"({', '.join(SCHEDULED_JOB_TYPES)})"
            )
        return name

    @model_validator(mode="after")
    def _validate_field_combinations(self) -> Self:
        if self.model in SCHEDULED_JOB_TYPES and self.model != self.kind:
            raise build_field_error("model", f"The kind is {self.kind}, not {self.model}")
        if repeated_names := self._get_short_form_fields().keys() & self.request.keys():
            name = min(repeated_names)
            raise build_field_error(
                f"request.{name}", "Give it here or in the short form, not both"
            )
        return self

    @model_validator(mode="after")
    def _validate_subject_fields(self) -> Self:
        fields = self.build_job_fields()
        if self.job_type.takes_portfolio:
            paths = [name for name in ("portfolio", "holdings") if fields.get(name) is not None]
            for name in ("window_years", "start"):
                if getattr(self, name) is not None:
                    raise build_field_error(name, "This goes with tickers, not with portfolios")
        elif isinstance(series := fields.get("series") or {}, dict):
            paths = [f"series.{name}" for name in ("ticker", "snapshot") if name in series]
        else:
            paths = ["series"]
        if paths:
            raise build_field_error(self._locate_field(paths[0]), "The schedule supplies this")
        return self

    @model_validator(mode="after")
    def _validate_job_request(self) -> Self:
        try:
            job_request = (
                self.build_portfolio_request(_PLACEHOLDER_NAME)
                if self.job_type.takes_portfolio
                else self.build_ticker_request(_PLACEHOLDER_NAME, None, date.max)
            )
        except ValidationError as error:
            cause = to_input_error("", error)
            path = self._locate_field(cause.field or "")
            raise build_field_error(path, str(cause).removesuffix(".")) from error
        if isinstance(job_request, EstimatorSelection):
            validate_price_only_method(job_request)
        return self

    @classmethod
    def from_definition(cls, definition: Mapping[str, Any]) -> JobTemplate:
        """Return the template in the stored `definition` of a schedule or a run."""
        names = definition.keys() & JobTemplate.model_fields.keys()
        return JobTemplate.model_validate({name: definition[name] for name in names})

    @property
    def job_type(self) -> JobType[Any, Any, Any]:
        """The job type that `kind` names."""
        return JOB_TYPES[self.kind]

    def build_job_fields(self) -> dict[str, Any]:
        """Return `request` with the short form and `seed` merged into it."""
        has_seed = "seed" in self.job_type.request_schema.model_fields
        seed_fields = {"seed": self.seed} if has_seed else {}
        return seed_fields | self._get_short_form_fields() | self.request

    def build_ticker_request(self, ticker: str, snapshot: str | None, last_date: date) -> Record:
        """Return the request for this template's window of `snapshot`, ending at `last_date`."""
        series: dict[str, Any] = {"ticker": ticker, "snapshot": snapshot}
        if start := compute_window_start(last_date, self.window_years, self.start):
            series["start"] = start
        request: Record = self.job_type.build_ticker_request(self.build_job_fields(), series)
        return request

    def build_portfolio_request(self, name: str) -> Record:
        """Return the request for the stored portfolio `name`."""
        request_schema: type[Record] = self.job_type.request_schema
        return request_schema.model_validate(self.build_job_fields() | {"portfolio": name})

    def _get_short_form_fields(self) -> dict[str, Any]:
        fields = {name: value for name in _ESTIMATOR_FIELDS if (value := getattr(self, name))}
        if self.model in MODELS:
            return fields
        return self.options | {name: fields[name] for name in fields.keys() & {"method"}}

    def _locate_field(self, path: str) -> str:
        """Convert `path` in the job's request to the path of the schedule's field that set it."""
        name = path.partition(".")[0]
        if name not in self._get_short_form_fields():
            return f"request.{path}".removesuffix(".")
        return path if self.model in MODELS or name not in self.options else f"options.{path}"


def merge_definition(definition: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Apply `changes` to a schedule's `definition`, without the settings of a replaced job.

    A new `kind`, or `kind` with `request`, replaces the whole job. A new `model` drops the method
    and the options, and replaces the whole job if that takes no model.
    """
    no_estimator: dict[str, Any] = {"model": None, "method": None, "options": {}}
    no_job: dict[str, Any] = no_estimator | {"kind": None, "request": {}}
    if "kind" in changes and ("request" in changes or changes["kind"] != definition["kind"]):
        return definition | no_job | changes
    model = changes.get("model", definition["model"])
    if model == definition["model"]:
        return definition | changes
    takes_model = "model" in JOB_TYPES[definition["kind"]].request_schema.model_fields
    if model is not None and not (takes_model and model in MODELS):
        return definition | no_job | changes
    request = {
        name: value for name, value in definition["request"].items() if name not in no_estimator
    }
    return definition | no_estimator | {"request": request} | changes


def build_field_error(path: str, message: str) -> ValidationError:
    """Return an error that a model validator raises to attach `message` to the field `path`."""
    error_type = PydanticCustomError("value_error", "{message}", {"message": message})
    details = InitErrorDetails(type=error_type, loc=tuple(path.split(".")), input=None)
    return ValidationError.from_exception_data("ScheduleRequest", [details])
