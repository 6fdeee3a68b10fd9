"""Converts the rows of schedules and runs to response bodies."""

from collections.abc import Sequence
from typing import Any

from volvane.app.db.database import Database
from volvane.app.db.schedule_runs import RunRow
from volvane.app.db.schedules import ScheduleRow
from volvane.app.schedules.readiness import check_schedules


def serialize_schedules(database: Database, rows: Sequence[ScheduleRow]) -> list[dict[str, Any]]:
    """Return `rows` in the shape of the API's `Schedule`: flattened, with warnings and links."""
    warning_lists = check_schedules(database, [row["definition"] for row in rows])
    return [
        _flatten_schedule(row) | {"warnings": warnings}
        for row, warnings in zip(rows, warning_lists, strict=True)
    ]


def _flatten_schedule(schedule: ScheduleRow) -> dict[str, Any]:
    page_path = f"/schedules/{schedule['id']}"
    api_path = f"/v1{page_path}"
    last_run = schedule["last_run"]
    return {
        "id": schedule["id"],
        "next_run_at": schedule["next_run_at"],
        "created_at": schedule["created_at"],
        **schedule["definition"],
        "last_run": None if last_run is None else serialize_run(last_run),
        "links": {
            "self": api_path,
            "run": f"{api_path}/run",
            "runs": f"{api_path}/runs",
            "page": page_path,
        },
    }


def serialize_run(run: RunRow) -> dict[str, Any]:
    """Return `run` in the shape of the API's `RunSummary`, with links."""
    page_path = f"/runs/{run['id']}"
    return {**run, "links": {"self": f"/v1{page_path}", "page": page_path}}
