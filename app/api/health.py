"""Liveness, readiness and metrics."""

from fastapi import APIRouter, HTTPException
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from volvane.app.api.dependencies import ServicesDependency
from volvane.app.broker import Queue
from volvane.app.db import workers
from volvane.app.db.migrations import is_migrated
from volvane.app.settings import VERSION

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Say that the process lives."""
    return {"status": "alive", "version": VERSION}


@router.get("/readyz")
def readiness(services: ServicesDependency) -> dict[str, str]:
    """Say that a job would run. Otherwise answer 503, with the reason."""
    if not is_migrated(services.database):
        raise HTTPException(503, "The database's schema is out of date. Run `volvane migrate`.")
    if fault := services.database.find_storage_fault() or services.broker.find_fault():
        raise HTTPException(503, fault)
    process_counts = workers.count_live_processes(services.database)
    if unserved_queues := sorted(set(Queue) - process_counts.keys()):
        raise HTTPException(503, f"No worker serves these queues: {', '.join(unserved_queues)}.")
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(services: ServicesDependency) -> PlainTextResponse:
    """Give Prometheus the state of the queues, the jobs and the schedules."""
    return PlainTextResponse(services.metrics.scrape(), media_type=CONTENT_TYPE_LATEST)
