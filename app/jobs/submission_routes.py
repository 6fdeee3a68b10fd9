"""One POST route for each job type."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response

from volvane.app.api.dependencies import Owner, ServicesDependency, WaitSeconds
from volvane.app.api.responses import build_json_response
from volvane.app.db import jobs
from volvane.app.db.schema import UNFINISHED_STATUSES
from volvane.app.jobs.base import JobType
from volvane.app.jobs.links import add_job_links
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.schemas import Job
from volvane.core.base_model import Record

# A longer request holds inline data, which is not worth storing twice.
_MAX_SUBMITTED_REQUEST_BYTES = 100_000

router = APIRouter(tags=["submitting jobs"])

IdempotencyKey = Annotated[
    str | None,
    Header(
        pattern=r"^[ -~]{1,255}$",
        description="Makes a retry safe: the same key and body give the same job.",
    ),
]


async def _read_submitted_request(request: Request) -> Any:
    """Return the JSON body of `request`, or None if it is long or validation will reject it."""
    with suppress(ValueError):
        if len(await request.body()) <= _MAX_SUBMITTED_REQUEST_BYTES:
            return await request.json()
    return None


def _add_submission_route(job_type: JobType[Any, Any, Any]) -> None:
    async def submit_job(
        request: Record,
        submitted_request: Annotated[Any, Depends(_read_submitted_request)],
        services: ServicesDependency,
        owner: Owner,
        wait_seconds: WaitSeconds,
        idempotency_key: IdempotencyKey = None,
    ) -> Response:
        job = await asyncio.to_thread(
            services.submit_job, job_type, request, idempotency_key, owner, submitted_request
        )
        if wait_seconds:
            await services.job_watcher.wait_for_job(job["id"], wait_seconds)
            job = await asyncio.to_thread(jobs.get_job, services.database, job["id"])
        body = add_job_links(job)
        status = 202 if job["status"] in UNFINISHED_STATUSES else 200
        return build_json_response(body, status, {"Location": body["links"]["self"]})

    submit_job.__annotations__["request"] = job_type.request_schema
    schema = Job[job_type.request_schema, job_type.result_schema]  # type: ignore[name-defined]
    router.add_api_route(
        job_type.path,
        submit_job,
        methods=["POST"],
        name=f"submit_{job_type.name.replace('-', '_')}",
        summary=job_type.summary,
        status_code=202,
        response_model=schema,
        response_description="The job is queued or running.",
        responses={200: {"model": schema, "description": "The job has ended."}},
    )


for _job_type in JOB_TYPES.values():
    _add_submission_route(_job_type)
