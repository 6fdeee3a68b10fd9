"""The dashboard's pages for schedules, runs and events."""

from dataclasses import replace
from datetime import date
from typing import Annotated, get_args

from fastapi import APIRouter, Query, Request, Response

from volvane.app.api.dependencies import IdInPath, ServicesDependency
from volvane.app.api.responses import build_next_page_path
from volvane.app.db import events, schedule_runs, schedules, tickers
from volvane.app.db.database import Database
from volvane.app.portfolios.schemas import PortfolioName
from volvane.app.schedules.event_schemas import EventKind, EventQuery
from volvane.app.schedules.job_template import SCHEDULED_JOB_TYPES, JobTemplate
from volvane.app.schedules.schemas import ScheduleRequest
from volvane.app.schedules.serialization import serialize_schedules
from volvane.app.schemas.fields import PageQuery
from volvane.app.web.forms.rerun import remove_defaults
from volvane.app.web.forms.view import FormDraft, RequestForm, Resolution, build_form_view
from volvane.app.web.search import SearchText, normalize_ticker_filter
from volvane.app.web.templating import render_page

_MAX_RUNS_PER_PAGE = 10
_MAX_EVENTS_PER_RUN = 200
# The form shows these inside `request`.
_SHORT_FORM_FIELDS = ("model", "method", "options", "seed")

router = APIRouter(include_in_schema=False)


class _EventSearch(EventQuery):
    ticker: SearchText = None


@router.get("/schedules")
def render_schedules_page(request: Request, services: ServicesDependency) -> Response:
    """List the schedules."""
    rows = schedules.list_schedules(services.database)
    return render_page(request, "schedules", schedules=serialize_schedules(services.database, rows))


@router.get("/schedules/new")
def render_new_schedule_page(
    request: Request, services: ServicesDependency, portfolio: PortfolioName | None = None
) -> Response:
    """Show the form for a new schedule of `portfolio`, or else of every ticker."""
    example = ScheduleRequest.model_json_schema()["examples"][0]
    initial = example | {"tickers": tickers.list_symbols(services.database)}
    if portfolio:
        kinds = (name for name, job_type in SCHEDULED_JOB_TYPES.items() if job_type.takes_portfolio)
        initial |= {"kind": next(kinds, None), "portfolios": [portfolio]}
    view = build_form_view(_define_schedule_form(None), services.database, initial)
    return render_page(request, "schedule", schedule=None, view=view)


@router.post("/schedules/{schedule_id}")
def update_schedule_form(
    request: Request, schedule_id: IdInPath, draft: FormDraft, services: ServicesDependency
) -> Response:
    """Render the form of `schedule_id`, which may be "new", from `draft`. Nothing is stored."""
    form = _define_schedule_form(None if schedule_id == "new" else schedule_id)
    view = build_form_view(form, services.database, draft)
    return render_page(request, "request-update", view=view)


@router.get("/schedules/{schedule_id}")
def render_schedule_page(
    request: Request,
    schedule_id: IdInPath,
    query: Annotated[PageQuery, Query()],
    services: ServicesDependency,
) -> Response:
    """Show the runs of the schedule `schedule_id`, and the form that edits it."""
    schedule = schedules.get_schedule(services.database, schedule_id)
    runs, next_cursor = schedule_runs.list_runs(
        services.database, schedule_id, query.cursor, min(query.limit, _MAX_RUNS_PER_PAGE)
    )
    definition = schedule["definition"]
    template = JobTemplate.from_definition(definition)
    initial = {name: definition[name] for name in definition.keys() - _SHORT_FORM_FIELDS}
    initial |= {"kind": template.kind, "request": template.build_job_fields()}
    form = _define_schedule_form(schedule_id)
    initial = remove_defaults(form, services.database, initial)
    return render_page(
        request,
        "schedule",
        schedule=serialize_schedules(services.database, [schedule])[0],
        runs=runs,
        older=build_next_page_path(request, next_cursor),
        view=build_form_view(form, services.database, initial),
    )


@router.get("/runs/{run_id}")
def render_run_page(request: Request, run_id: IdInPath, services: ServicesDependency) -> Response:
    """Show the items and the events of the run `run_id`."""
    run = schedule_runs.get_run(services.database, run_id)
    items = schedule_runs.list_run_items(services.database, run_id)
    run_events, _ = events.list_events(
        services.database, {"run": run_id}, cursor=None, limit=_MAX_EVENTS_PER_RUN
    )
    schedule = schedules.get_schedule(services.database, run["schedule"])["definition"]
    return render_page(request, "run", run=run, schedule=schedule, items=items, events=run_events)


@router.get("/events")
def render_events_page(
    request: Request, query: Annotated[_EventSearch, Query()], services: ServicesDependency
) -> Response:
    """List the events that match `query`."""
    filters = normalize_ticker_filter(services.database, query.filters)
    rows, next_cursor = events.list_events(services.database, filters, query.cursor, query.limit)
    return render_page(
        request,
        "events",
        events=rows,
        older=build_next_page_path(request, next_cursor),
        filters=filters,
        choices={"kind": get_args(EventKind)},
    )


def _define_schedule_form(schedule_id: str | None) -> RequestForm[ScheduleRequest]:
    """Return the form that changes the schedule `schedule_id`, or creates one if it is None."""
    form = RequestForm(
        schema=ScheduleRequest,
        resolve=_resolve_schedule,
        api_path="/v1/schedules",
        update_path="/schedules/new",
        excluded_fields=_SHORT_FORM_FIELDS,
    )
    if schedule_id is None:
        return form
    # Only its own button changes `paused`, so that a form in an older tab cannot resume it.
    default_values = {
        name: field.get_default(call_default_factory=True)
        for name, field in ScheduleRequest.model_fields.items()
        if name != "paused" and not field.is_required()
    }
    return replace(
        form,
        method="PATCH",
        api_path=f"/v1/schedules/{schedule_id}",
        update_path=f"/schedules/{schedule_id}",
        excluded_fields=(*_SHORT_FORM_FIELDS, "paused"),
        base_body=default_values,
    )


def _resolve_schedule(_: Database, schedule: ScheduleRequest) -> Resolution:
    """Return `schedule` with the defaults of its job's request."""
    job_request = (
        schedule.build_portfolio_request(schedule.portfolios[0])
        if schedule.portfolios
        else schedule.build_ticker_request(schedule.tickers[0], None, date.max)
    )
    return Resolution(
        schedule.model_dump(mode="json") | {"request": job_request.model_dump(mode="json")}
    )
