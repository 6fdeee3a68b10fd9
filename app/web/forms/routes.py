"""The pages on which a job is set up."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from volvane.app.api.dependencies import IdInPath, ServicesDependency
from volvane.app.db import job_listings, jobs
from volvane.app.db.database import Database
from volvane.app.errors import NotFoundError
from volvane.app.jobs.base import JobType
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.submission import validate_job_limits
from volvane.app.portfolios.schemas import PortfolioName
from volvane.app.schemas.fields import Id, Symbol
from volvane.app.web.forms.choices import StoredChoices
from volvane.app.web.forms.json_schema import get_inlined_schema, get_item_schema
from volvane.app.web.forms.rerun import remove_defaults
from volvane.app.web.forms.view import FormDraft, RequestForm, Resolution, build_form_view
from volvane.app.web.templating import render_page
from volvane.core.base_model import Record

# What a fit replaces in a request.
_FIT_FIELDS = frozenset({"series", "model", "parameters", "methods"})

router = APIRouter(include_in_schema=False)


class FormQuery(Record):
    """What a new form starts from."""

    ticker: list[Symbol] = []  # noqa: RUF012 - pydantic copies defaults
    portfolio: PortfolioName | None = None
    calibration: Id | None = None
    like: Id | None = None
    """The id of the job to change and run again."""


@router.get("/new/{name}")
def show_job_form(
    request: Request,
    name: IdInPath,
    query: Annotated[FormQuery, Query()],
    services: ServicesDependency,
) -> Response:
    """Show the form of the job type `name`."""
    database = services.database
    job_type = _get_job_type(name)
    form = define_job_form(job_type)
    choices = StoredChoices(database)
    if query.like:
        initial = _load_submitted_request(form, database, query.like, name)
    else:
        initial = build_example_request(form, query, choices)
    return render_page(
        request,
        "form",
        job_type=job_type,
        job_types=JOB_TYPES.values(),
        view=build_form_view(form, database, initial),
        has_tickers=bool(choices.symbols),
    )


@router.post("/new/{name}")
def update_job_form(
    request: Request, name: IdInPath, draft: FormDraft, services: ServicesDependency
) -> Response:
    """Render the form of the job type `name` again, from `draft`. Nothing is stored."""
    view = build_form_view(define_job_form(_get_job_type(name)), services.database, draft)
    return render_page(request, "request-update", view=view)


def define_job_form(job_type: JobType[Any, Any, Any]) -> RequestForm[Any]:
    """Return the form that submits a job of `job_type`."""

    def resolve_request(database: Database, request: Record) -> Resolution:
        submission = job_type.prepare_submission(database, request)
        validate_job_limits(submission)
        return Resolution(submission.request.model_dump(mode="json"), submission.warnings)

    return RequestForm(
        schema=job_type.request_schema,
        resolve=resolve_request,
        api_path=job_type.path,
        update_path=f"/new/{job_type.name}",
    )


def _get_job_type(name: str) -> JobType[Any, Any, Any]:
    if name not in JOB_TYPES:
        raise NotFoundError(f"The job types are {', '.join(JOB_TYPES)}.")
    return JOB_TYPES[name]


def _load_submitted_request(
    form: RequestForm[Any], database: Database, job_id: str, kind: str
) -> dict[str, Any]:
    """Return what the user asked of the job `job_id`, without the defaults that it was given."""
    job = jobs.get_job(database, job_id)
    if job["kind"] != kind:
        raise NotFoundError(f"The type of job {job_id} is {job['kind']}, not {kind}.")
    request = job_listings.get_submitted_request(database, job_id)
    # A shorthand that the schema does not declare has no control.
    if request is None or request.keys() - form.schema.model_fields.keys():
        request = remove_defaults(form, database, job["request"])
    # The API infers these from other fields, whereas their menus always hold a choice.
    if not (request.get("series") and "calibration" in form.schema.model_fields):
        request |= {name: job["request"].get(name) for name in ("model", "method")}
    if job["ticker"] and isinstance(request.get("series"), dict):
        request["series"] |= {"ticker": job["ticker"]}  # it may have been renamed
    return request


def build_example_request(
    form: RequestForm[Any], query: FormQuery, choices: StoredChoices
) -> dict[str, Any]:
    """Return the schema's example, on the tickers or the fit of `query` or on stored tickers."""
    schema = get_inlined_schema(form.schema)
    fields = schema["properties"]
    example = dict(schema.get("examples", [{}])[0])
    if query.calibration and "calibration" in fields:
        # Axes are left out, so that their values are suggested around the fit's estimates.
        example = {name: example[name] for name in example.keys() - _FIT_FIELDS - {"x", "y"}}
        return example | {"calibration": query.calibration}
    symbols = query.ticker or choices.symbols[:1]
    if "tickers" in fields:
        example["tickers"] = query.ticker or choices.symbols
    if "holdings" in example:
        example["holdings"] = [{"ticker": name, "weight": 1 / len(symbols)} for name in symbols]
        example["portfolio"] = query.portfolio
    if "series" in example or (query.ticker and "series" in fields):
        is_list = get_item_schema(fields["series"]) is not None
        example["series"] = [{"ticker": symbol} for symbol in symbols[: None if is_list else 1]]
    if "benchmarks" in example:
        example_symbols = [series["ticker"] for series in example["benchmarks"]]
        candidates = [*query.ticker, *example_symbols, *choices.symbols]
        known = [name for name in candidates if name in choices.symbols and name != symbols[0]]
        example["benchmarks"] = [{"ticker": symbol} for symbol in known[:1]]
    return example
