"""The routes that list, poll, cancel and delete jobs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic_core import to_json

from volvane.app.api.dependencies import JobId, ServicesDependency, WaitSeconds
from volvane.app.api.responses import build_json_response, build_page_response
from volvane.app.db import jobs
from volvane.app.db.schema import UNFINISHED_STATUSES
from volvane.app.errors import NotFoundError
from volvane.app.jobs.links import add_job_links
from volvane.app.jobs.schemas import Job, JobPage, JobQuery

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

AnyJob = Job[dict[str, Any], dict[str, Any]]
_FINAL_EVENT_ID = "end"


@router.get("", response_model=JobPage)
def list_jobs(
    query: Annotated[JobQuery, Query()], request: Request, services: ServicesDependency
) -> Response:
    """List jobs, newest first, without their requests and results."""
    rows, cursor = jobs.list_jobs(services.database, query.filters, query.cursor, query.limit)
    return build_page_response(request, [*map(add_job_links, rows)], cursor)


@router.get(
    "/{job_id}",
    response_model=AnyJob,
    responses={202: {"model": AnyJob, "description": "The wait ran out before the job ended."}},
)
async def get_job(
    job_id: JobId, services: ServicesDependency, wait_seconds: WaitSeconds
) -> Response:
    """Return a job, at once or when it ends."""
    if wait_seconds:
        await services.job_watcher.wait_for_job(job_id, wait_seconds)
    job = await asyncio.to_thread(jobs.get_job, services.database, job_id)
    status = 202 if wait_seconds and job["status"] in UNFINISHED_STATUSES else 200
    return build_json_response(add_job_links(job), status)


@router.post("/{job_id}/cancel", response_model=AnyJob)
def cancel_job(job_id: JobId, services: ServicesDependency) -> Response:
    """Stop a queued or running job."""
    return build_json_response(add_job_links(jobs.cancel_job(services.database, job_id)))


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: JobId, services: ServicesDependency) -> None:
    """Delete a job with its result and tables. If it is running, it stops."""
    jobs.delete_job(services.database, job_id)
    services.database.release_free_space()


def _validate_event_stream(job_id: JobId, request: Request, services: ServicesDependency) -> None:
    """Respond with 404 or 204 before the stream starts, while the status can still be set."""
    jobs.validate_job_exists(services.database, job_id)
    if request.headers.get("last-event-id") == _FINAL_EVENT_ID:
        raise HTTPException(204)  # an `EventSource` reconnects until it gets this status


@router.get(
    "/{job_id}/events",
    response_class=EventSourceResponse,
    dependencies=[Depends(_validate_event_stream)],
    responses={204: {"description": "The client has already received the last event."}},
)
async def stream_events(
    job_id: JobId, services: ServicesDependency
) -> AsyncIterator[ServerSentEvent]:
    """Send `{id, status, progress}` on each change. The last event holds the whole job."""
    async with aclosing(services.job_watcher.stream_job_states(job_id)) as states:
        async for state in states:
            if state.status in UNFINISHED_STATUSES:
                yield ServerSentEvent(data={"id": job_id, **state._asdict()})
    with suppress(NotFoundError):  # a deleted job's stream just ends
        job = await asyncio.to_thread(jobs.get_job, services.database, job_id)
        event_id = None if job["status"] in UNFINISHED_STATUSES else _FINAL_EVENT_ID
        yield ServerSentEvent(raw_data=to_json(add_job_links(job)).decode(), id=event_id)
