"""A handle to a job on the service."""

import math
import time
from pathlib import Path
from typing import Any, Literal, Self

lazy import pandas as pd
lazy import polars as pl

from volvane.client.connection import Connection, Json
from volvane.client.errors import VolvaneError
from volvane.client.notebook import render_job_html
from volvane.client.progress import show_progress_bar
from volvane.client.series import FilePath

type Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]

_PROGRESS_POLL_SECONDS = 0.3
_LONG_POLL_SECONDS = 30


class Job:
    """A job's state when it was last fetched.

    Attributes:
        id: The job's id.
        kind: The name of its job type, such as `calibration`.
        status: Its status.
        progress: The completed fraction, from 0 to 1.
        request: Its request, with the defaults resolved.
        error: RFC 9457 problem details if it failed, and otherwise None.
        file_warnings: The warnings from parsing the files that were passed as its series.
        raw: The service's whole JSON representation of it.
    """

    def __init__(self, connection: Connection, raw: Json, *, shows_progress: bool) -> None:
        self._connection = connection
        self._shows_progress = shows_progress
        self.id: str = raw["id"]
        self.kind: str = raw["kind"]
        self.file_warnings: list[dict[str, str]] = []
        self._update_state(raw)

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.kind}, {self.status}>"

    def _repr_html_(self) -> str:
        """Show the job in a notebook, as it was last fetched. This does not wait for it."""
        progress = "" if self.has_ended else f" at {self.progress:.0%}"
        status_line = f"Job {self.id}: {self.kind}, {self.status}{progress}."
        if self.error:
            status_line += f" {self.error['detail']}"
        if self.status != "succeeded":
            return render_job_html(status_line, self.warnings)
        chart_name = next(iter(self.raw["links"]["charts"]), None)
        chart_svg = (
            self._download_output(f"charts/{chart_name}", format="svg") if chart_name else None
        )
        return render_job_html(status_line, self.warnings, self.report(), chart_svg)

    @property
    def has_ended(self) -> bool:
        """Whether the job has succeeded, failed or been cancelled."""
        return self.status not in ("queued", "running")

    @property
    def result(self) -> Json:
        """The job's result. Reading it waits for the job, as `wait` does."""
        return dict(self.wait().raw["result"])

    @property
    def warnings(self) -> list[dict[str, str]]:
        """The `file_warnings` and then the job's warnings, without duplicates between the two."""
        job_warnings = self.raw["warnings"]
        file_warnings = [warning for warning in self.file_warnings if warning not in job_warnings]
        return [*file_warnings, *job_warnings]

    def refresh(self, wait_seconds: float = 0) -> Self:
        """Fetch the job's state, after waiting up to `wait_seconds` for it to end."""
        headers = {"Prefer": f"wait={wait_seconds:.3f}"}
        response = self._connection.send_request("GET", self.raw["links"]["self"], headers=headers)
        self._update_state(response.json())
        return self

    def wait(self, timeout: float = math.inf) -> Self:
        """Wait up to `timeout` seconds for the job to succeed.

        Raises:
            JobFailedError: The job failed or was cancelled.
            TimeoutError: The job has not ended after `timeout`. It continues on the service.
        """
        if not self.has_ended:
            self._poll_until_ended(deadline=time.monotonic() + timeout)
        if self.status != "succeeded":
            raise JobFailedError(self)
        return self

    def cancel(self) -> Self:
        """Cancel the job."""
        self._update_state(self._connection.request_json("POST", self.raw["links"]["cancel"]))
        return self

    def delete(self) -> None:
        """Delete the job, with its result and its tables."""
        self._connection.send_request("DELETE", self.raw["links"]["self"])

    def table(self, name: str) -> pd.DataFrame:
        """Download the table `name`, one of those that `result["tables"]` lists."""
        frame = pl.read_parquet(self._download_output(f"tables/{name}", format="parquet"))
        return pd.DataFrame({column.name: column.to_numpy() for column in frame})

    def chart(self, name: str, **options: Any) -> Json:
        """Download the chart `name` as Vega-Lite. `options` are `width`, `theme` and `title`."""
        path = f"{self.wait().raw['links']['self']}/charts/{name}"
        return self._connection.request_json("GET", path, **options)

    def report(self) -> Json:
        """Download the answer, the figures and the tables of the result, formatted as text."""
        return self._connection.request_json("GET", f"{self.wait().raw['links']['self']}/report")

    def save(self, name: str, path: FilePath, **options: Any) -> None:
        """Save the table, chart or "report" `name` to `path`, in the format of its extension.

        A table is .csv, .parquet or .json. A chart is .svg, .png or .json, and takes the `options`
        of `chart`. The report is .html, with its charts inside, or .json.
        """
        extension = Path(path).suffix.removeprefix(".").lower()
        table_names = self.wait().raw["links"]["tables"]
        is_table = extension in ("csv", "parquet") or (extension == "json" and name in table_names)
        output = name if name == "report" else f"{'tables' if is_table else 'charts'}/{name}"
        Path(path).write_bytes(self._download_output(output, format=extension, **options))

    def _update_state(self, raw: Json) -> None:
        self.raw = raw
        self.status: Status = raw["status"]
        self.progress: float = raw["progress"]
        self.request: Json = raw["request"]
        self.error: Json | None = raw["error"]

    def _poll_until_ended(self, deadline: float) -> None:
        """Refresh until the job ends. Raise `TimeoutError` at the monotonic time `deadline`."""
        with show_progress_bar(self.kind, is_enabled=self._shows_progress) as progress_bar:
            poll_seconds = _LONG_POLL_SECONDS if progress_bar.disable else _PROGRESS_POLL_SECONDS
            while True:
                remaining_seconds = max(deadline - time.monotonic(), 0)
                self.refresh(wait_seconds=min(poll_seconds, remaining_seconds))
                if self.has_ended:
                    return
                progress_bar.update(
                    progress_bar.task_ids[0], completed=self.progress, status=self.status
                )
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"Job {self.id} is still {self.status}.")

    def _download_output(self, output: str, **query: Any) -> bytes:
        """Wait for the job, and download `output`, a path below its own."""
        path = f"{self.wait().raw['links']['self']}/{output}"
        return self._connection.send_request("GET", path, query=query).content


class JobFailedError(VolvaneError):
    """`job` failed or was cancelled, so it has no result."""

    def __init__(self, job: Job) -> None:
        reason = f"failed. {job.error['detail']}" if job.error else "was cancelled."
        super().__init__(f"Job {job.id} {reason}")
        self.job = job
