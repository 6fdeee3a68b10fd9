"""Run random requests in server mode, and check their status, memory, cancellation and estimate.

Arguments: the number of requests, the seed, and the job types to draw (by default all).
"""

import json
import math
import resource
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from benchmarks.limits.random_requests import RequestGenerator
from benchmarks.report import print_header, print_row, report_missed_targets
from tests.conftest import deploy_service
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.app.db.database import Database
from volvane.app.jobs.registry import JOB_TYPES
from volvane.core.models import MODELS

REQUEST_COUNT = 300
MEMORY_CAP_BYTES = 4 * 2**30  # of private mappings, of which thread stacks use many unseen
MAX_RESIDENT_BYTES = 10**9
MAX_STOP_SECONDS = 1.0
MAX_ESTIMATE_FACTOR = 3.0
MAX_COMPLETED_SECONDS = 10.0  # a job with a higher estimate is cancelled instead
CANCEL_CPU_SECONDS = 1.5
POLL_SECONDS = 0.1
IDLE_CORE_FRACTION = 0.25


@dataclass
class Trial:
    """The measurements of one request.

    Attributes:
        server_errors: A description of each 5xx.
        peak_bytes: The highest resident size of a worker process.
        stop_seconds: From its cancellation until the processor was idle, if it was cancelled.
        estimate_ratio: Its processor time over the estimate, if either exceeds a second.
    """

    server_errors: list[str] = field(default_factory=list)
    peak_bytes: int = 0
    stop_seconds: float | None = None
    estimate_ratio: float | None = None

    @property
    def has_violation(self):
        return bool(
            self.server_errors
            or self.peak_bytes > MAX_RESIDENT_BYTES
            or (self.stop_seconds or 0) > MAX_STOP_SECONDS
            or abs(math.log(self.estimate_ratio or 1)) > math.log(MAX_ESTIMATE_FACTOR)
        )


class WorkerMonitor:
    """Reads the processor time and the peak memory of every process of a worker."""

    def __init__(self, service):
        self._processes = service.get_process_tree("worker")
        for process in self._processes:
            process.rlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))

    def read_cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)

    def pop_peak_bytes(self):
        """Return the highest resident size of any process since the last call."""
        peaks = []
        for process in self._processes:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.append(1024 * int(status.partition("VmHWM:")[2].split()[0]))
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        return max(peaks)

    def measure_seconds_until_idle(self):
        """Return the time until the start of the first of three consecutive idle intervals."""
        start_time = busy_time = time.monotonic()
        while time.monotonic() < min(busy_time + 3 * POLL_SECONDS, start_time + 60):
            cpu_seconds = self.read_cpu_seconds()
            time.sleep(POLL_SECONDS)
            if self.read_cpu_seconds() - cpu_seconds > IDLE_CORE_FRACTION * POLL_SECONDS:
                busy_time = time.monotonic()
        return busy_time - start_time


def load_tickers(service):
    """Store the reference prices, and return their symbols and a calibration of each model."""
    for name in ("etfs", "uk_stocks", "us_market_1926"):
        content = (REFERENCE_DIRECTORY / f"{name}.csv").read_bytes()
        service.http.post("/v1/imports", content=content).raise_for_status()
    for name in ("sp500", "dax", "brent_futures"):
        service.upload_prices(name, (REFERENCE_DIRECTORY / f"{name}.csv").read_bytes())
    symbols = [ticker["symbol"] for ticker in service.http.get("/v1/tickers").json()["items"]]
    series = {"ticker": "sp500", "start": "2021-01-01"}
    fits = [service.run_job("calibration", {"series": series, "model": name}) for name in MODELS]
    return symbols, [fit["id"] for fit in fits]


def run_request(service, database, monitor, kind, request):
    """Run or cancel one job, and return its `Trial`, or None if the service rejected it."""
    job_type = JOB_TYPES[kind]
    monitor.pop_peak_bytes()
    start_cpu_seconds = monitor.read_cpu_seconds()
    response = service.http.post(job_type.path, json=request)
    if response.is_client_error:
        return None
    if response.is_server_error:
        return Trial(server_errors=[service.read_log("api")[-700:]])
    job = response.json()
    estimate = job_type.prepare_submission(database, job_type.request_schema(**request)).cpu_seconds
    should_complete = estimate <= MAX_COMPLETED_SECONDS
    cancel_seconds = (
        (MAX_ESTIMATE_FACTOR + 1) * max(estimate, 1) if should_complete else CANCEL_CPU_SECONDS
    )
    trial = Trial()
    while job["status"] in ("queued", "running"):
        if monitor.read_cpu_seconds() - start_cpu_seconds > cancel_seconds:
            service.http.post(job["links"]["cancel"])
            trial.stop_seconds = monitor.measure_seconds_until_idle()
        job = service.get_job(job, Prefer="wait=0.25")
    cpu_seconds = monitor.read_cpu_seconds() - start_cpu_seconds
    has_run_whole = job["status"] == "succeeded" or (should_complete and not job["error"])
    if has_run_whole and max(cpu_seconds, estimate) > 1:
        trial.estimate_ratio = cpu_seconds / estimate
    trial.peak_bytes = monitor.pop_peak_bytes()
    trial.server_errors = list_server_errors(service, job)
    service.http.delete(job["links"]["self"])
    return trial


def list_server_errors(service, job):
    """Describe each 5xx among the error, the page, the report and the charts of `job`."""
    if job["error"] and job["error"]["status"] >= 500:
        return [service.read_log("worker").splitlines()[-1][-700:]]
    links = job["links"]
    paths = [links["page"], f"{links['self']}/report", *links["charts"].values()]
    return [f"5xx from {path}" for path in paths if service.http.get(path).is_server_error]


def main(request_count=REQUEST_COUNT, seed=0, *kinds):
    trials_by_kind = defaultdict(list)
    missed_targets = []
    with (
        tempfile.TemporaryDirectory(prefix="volvane-limits-") as directory,
        deploy_service("server", Path(directory)) as service,
    ):
        database = Database(service.settings["database_url"])
        symbols, calibration_ids = load_tickers(service)
        monitor = WorkerMonitor(service)
        for index, kind in zip(range(int(request_count)), cycle(kinds or JOB_TYPES)):
            generator = RequestGenerator([int(seed), index], symbols, calibration_ids)
            trial = None
            while trial is None:
                request = generator.draw_request(kind)
                trial = run_request(service, database, monitor, kind, request)
            trials_by_kind[kind].append(trial)
            if trial.has_violation:
                missed_targets.append(f"request {index}")
                print(index, kind, trial, json.dumps(request)[:700], flush=True)
        database.engine.dispose()
    print_summary(trials_by_kind)
    report_missed_targets(missed_targets)


def print_summary(trials_by_kind):
    print_header(
        "Job type", "Requests", "5xx", "Peak MB", "Cancelled", "Slowest stop, s", "Time / estimate"
    )
    for kind, trials in trials_by_kind.items():
        stop_times = [trial.stop_seconds for trial in trials if trial.stop_seconds is not None]
        ratios = [trial.estimate_ratio for trial in trials if trial.estimate_ratio]
        print_row(
            kind,
            len(trials),
            sum(bool(trial.server_errors) for trial in trials),
            round(max(trial.peak_bytes for trial in trials) / 1e6),
            len(stop_times),
            f"{max(stop_times):.2f}" if stop_times else "",
            f"{min(ratios):.2f} to {max(ratios):.2f}" if ratios else "",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
