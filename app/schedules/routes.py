"""The API routes for schedules, runs and change events."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import ValidationError

from volvane.app.api.dependencies import IdInPath, Owner, Services, ServicesDependency, WaitSeconds
from volvane.app.api.responses import build_json_response, build_page_response
from volvane.app.db import events, schedule_runs, schedules
from volvane.app.db.database import Database
from volvane.app.db.schedules import ScheduleRow
from volvane.app.errors import to_input_error
from volvane.app.jobs.submission_routes import IdempotencyKey
from volvane.app.prices.providers import require_provider
from volvane.app.schedules.event_schemas import EventPage, EventQuery
from volvane.app.schedules.job_template import merge_definition
from volvane.app.schedules.schemas import (
    RunPage,
    Schedule,
    ScheduleChange,
    ScheduleList,
    ScheduleRequest,
    ScheduleRun,
)
from volvane.app.schedules.serialization import serialize_run, serialize_schedules
from volvane.app.schemas.fields import PageQuery

router = APIRouter(prefix="/v1", tags=["schedules"])

_POLL_INTERVAL_SECONDS = 0.1
_OPEN_RUN_RESPONSES: dict[int | str, dict[str, Any]] = {
    202: {"model": ScheduleRun, "description": "The run is still going."}
}


@router.post("/schedules", status_code=201, response_model=Schedule)
def create_schedule(
    request: ScheduleRequest,
    services: ServicesDependency,
    owner: Owner,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Create a schedule."""
    _validate_provider(request.provider)
    schedule = schedules.create_schedule(
        services.database,
        request.model_dump(mode="json"),
        idempotency_key and f"{owner}/{idempotency_key}",
    )
    [body] = serialize_schedules(services.database, [schedule])
    return build_json_response(body, 201, {"Location": body["links"]["self"]})


@router.get("/schedules", response_model=ScheduleList)
def list_schedules(services: ServicesDependency) -> Response:
    """List the schedules."""
    rows = schedules.list_schedules(services.database)
    return build_json_response({"items": serialize_schedules(services.database, rows)})


@router.get("/schedules/{schedule_id}", response_model=Schedule)
def get_schedule(schedule_id: IdInPath, services: ServicesDependency) -> Response:
    """Return a schedule."""
    schedule = schedules.get_schedule(services.database, schedule_id)
    return _build_schedule_response(services.database, schedule)


@router.put("/schedules/{schedule_id}", response_model=Schedule)
def replace_schedule(
    schedule_id: IdInPath, request: ScheduleRequest, services: ServicesDependency
) -> Response:
    """Replace a schedule's whole definition. Its runs stay."""
    schedule = _update_schedule(services.database, schedule_id, request.model_dump(mode="json"))
    return _build_schedule_response(services.database, schedule)


@router.patch("/schedules/{schedule_id}", response_model=Schedule)
def change_schedule(
    schedule_id: IdInPath, change: ScheduleChange, services: ServicesDependency
) -> Response:
    """Change some fields, such as `paused`. A new kind or model drops the old one's settings."""
    overrides = change.model_dump(mode="json", exclude_unset=True)
    schedule = _update_schedule(services.database, schedule_id, overrides)
    return _build_schedule_response(services.database, schedule)


@router.delete("/schedules/{schedule_id}", status_code=204)
def delete_schedule(schedule_id: IdInPath, services: ServicesDependency) -> None:
    """Delete a schedule and its runs. Its jobs, fits and events stay."""
    schedules.delete_schedule(services.database, schedule_id)


@router.post(
    "/schedules/{schedule_id}/run", response_model=ScheduleRun, responses=_OPEN_RUN_RESPONSES
)
async def run_schedule(
    schedule_id: IdInPath,
    services: ServicesDependency,
    wait_seconds: WaitSeconds,
    *,
    force: Annotated[bool, Query(description="Run jobs whose inputs are unchanged too.")] = False,
) -> Response:
    """Start a run now, even if the schedule is paused."""
    run_id = await asyncio.to_thread(
        schedules.start_manual_run, services.database, schedule_id, force=force
    )
    run = await _wait_for_run(services, run_id, wait_seconds)
    status_code = 200 if run["finished_at"] else 202
    return build_json_response(run, status_code, {"Location": run["links"]["self"]})


@router.get("/schedules/{schedule_id}/runs", response_model=RunPage)
def list_runs(
    schedule_id: IdInPath,
    query: Annotated[PageQuery, Query()],
    request: Request,
    services: ServicesDependency,
) -> Response:
    """List a schedule's runs, newest first."""
    schedules.get_schedule(services.database, schedule_id)  # raises `NotFoundError`
    runs, next_cursor = schedule_runs.list_runs(
        services.database, schedule_id, query.cursor, query.limit
    )
    return build_page_response(request, [serialize_run(run) for run in runs], next_cursor)


@router.get("/runs/{run_id}", response_model=ScheduleRun, responses=_OPEN_RUN_RESPONSES)
async def get_run(
    run_id: IdInPath, services: ServicesDependency, wait_seconds: WaitSeconds
) -> Response:
    """Return a run with its record of each item, at once or when it ends."""
    run = await _wait_for_run(services, run_id, wait_seconds)
    return build_json_response(run, 202 if wait_seconds and not run["finished_at"] else 200)


@router.get("/events", response_model=EventPage)
def list_events(
    query: Annotated[EventQuery, Query()], request: Request, services: ServicesDependency
) -> Response:
    """List change events, newest first."""
    rows, next_cursor = events.list_events(
        services.database, query.filters, query.cursor, query.limit
    )
    return build_page_response(request, rows, next_cursor)


def _build_schedule_response(database: Database, schedule: ScheduleRow) -> Response:
    return build_json_response(serialize_schedules(database, [schedule])[0])


def _validate_provider(provider: str | None) -> None:
    """Raise `InputError` if `provider` is set but not configured."""
    if provider is not None:
        require_provider(provider, "provider")


def _update_schedule(
    database: Database, schedule_id: str, overrides: dict[str, Any]
) -> ScheduleRow:
    """Apply `overrides` to the definition of `schedule_id`, retrying after a concurrent update."""
    while True:
        schedule = schedules.get_schedule(database, schedule_id)
        definition = schedule["definition"]
        try:
            request = ScheduleRequest.model_validate(merge_definition(definition, overrides))
        except ValidationError as error:
            raise to_input_error("", error) from error
        if request.provider != definition["provider"]:
            _validate_provider(request.provider)
        updated_schedule = schedules.replace_definition(
            database, schedule, request.model_dump(mode="json")
        )
        if updated_schedule is not None:
            return updated_schedule


async def _wait_for_run(services: Services, run_id: str, timeout_seconds: float) -> dict[str, Any]:
    """Return the `ScheduleRun` body of `run_id`.

    Polls until the run finishes, `timeout_seconds` elapse or the server begins to shut down.
    """
    deadline = time.monotonic() + timeout_seconds
    while True:
        run = await asyncio.to_thread(schedule_runs.get_run, services.database, run_id)
        remaining_seconds = deadline - time.monotonic()
        if run["finished_at"] or remaining_seconds <= 0 or services.job_watcher.is_released:
            break
        await asyncio.sleep(min(remaining_seconds, _POLL_INTERVAL_SECONDS))
    items = await asyncio.to_thread(schedule_runs.list_run_items, services.database, run_id)
    return serialize_run(run) | {"items": items}
