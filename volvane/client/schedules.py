"""The client's calls on schedules and their runs."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Unpack
from urllib.parse import quote

lazy import pandas as pd

from volvane.client.connection import Connection, Json
from volvane.client.fields import ScheduleChanges, ScheduleFields
from volvane.client.progress import show_progress_bar
from volvane.client.records import RecordIterator, build_frame

_FINISHED_ITEM_STATUSES = ("succeeded", "skipped", "failed")


class Schedules:
    """The schedules of one service, as an iterable. Each method returns the API's JSON."""

    def __init__(self, connection: Connection, *, shows_progress: bool) -> None:
        self._connection = connection
        self._shows_progress = shows_progress

    def __iter__(self) -> Iterator[Json]:
        yield from self._connection.request_json("GET", "/v1/schedules")["items"]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each schedule."""
        return build_frame(self)

    def create(
        self, tickers: Sequence[str] = (), cron: str = "", **fields: Unpack[ScheduleFields]
    ) -> Json:
        """Create a schedule for `tickers`, or `portfolios`, at the times of the required `cron`."""
        request = {"tickers": tickers, "cron": cron, **fields}
        headers = {"Idempotency-Key": uuid.uuid4().hex}  # makes a retry safe
        response = self._connection.send_request("POST", "/v1/schedules", request, headers=headers)
        schedule: Json = response.json()
        return schedule

    def get(self, schedule_id: str) -> Json:
        """Return the schedule `schedule_id`."""
        return self._connection.request_json("GET", _build_schedule_path(schedule_id))

    def change(self, schedule_id: str, **fields: Unpack[ScheduleChanges]) -> Json:
        """Update `fields`, such as `paused`, of the schedule `schedule_id`."""
        return self._connection.request_json("PATCH", _build_schedule_path(schedule_id), fields)

    def delete(self, schedule_id: str) -> None:
        """Delete the schedule `schedule_id` and its runs."""
        self._connection.send_request("DELETE", _build_schedule_path(schedule_id))

    def runs(self, schedule_id: str) -> RecordIterator:
        """Yield the runs of the schedule `schedule_id`, newest first."""
        path = f"{_build_schedule_path(schedule_id)}/runs"
        return RecordIterator(lambda: self._connection.iterate_items(path))

    def run(self, schedule_id: str, *, force: bool = False, wait: bool = True) -> Json:
        """Start a run of a schedule now.

        Args:
            schedule_id: The schedule's id.
            force: Whether to run the jobs whose inputs are unchanged too.
            wait: Whether to wait for the run to finish.

        Returns:
            The run, with one of its `items` for each ticker or portfolio.
        """
        path = f"{_build_schedule_path(schedule_id)}/run"
        run = self._connection.request_json("POST", path, force=force)
        return self._wait_for_run(run) if wait else run

    def _wait_for_run(self, run: Json) -> Json:
        """Poll `run` until it finishes, and return its final state."""
        with show_progress_bar("run", is_enabled=self._shows_progress) as progress_bar:
            while not run["finished_at"]:
                finished_count = sum(run["counts"][status] for status in _FINISHED_ITEM_STATUSES)
                item_count = len(run["items"])
                progress_bar.update(
                    progress_bar.task_ids[0],
                    completed=finished_count / item_count,
                    status=f"{finished_count} of {item_count}",
                )
                run = self._connection.send_request(
                    "GET", run["links"]["self"], headers={"Prefer": "wait=1"}
                ).json()
        return run


def _build_schedule_path(schedule_id: str) -> str:
    return f"/v1/schedules/{quote(schedule_id, safe='')}"
