"""Deployments, inputs and requests that several benchmarks share."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from tests.conftest import deploy_service
from tests.support.calibration_helpers import simulate_model
from tests.support.processes import wait_until
from tests.support.samples import build_quick_calibration, simulate_index_returns


@contextmanager
def deploy_temporary_service(mode, **settings):
    """Yield a running `Deployment` of `mode` with `settings`, in a temporary directory."""
    with (
        tempfile.TemporaryDirectory() as directory,
        deploy_service(mode, Path(directory), **settings) as service,
    ):
        yield service


def wait_for_kernels(service):
    """Wait until the embedded `service` has compiled or loaded every kernel."""
    wait_until(lambda: "kernels are ready" in service.read_log("serve"), timeout_seconds=600)


def run_job_in_one_request(service, kind, request):
    """Submit `request` with `Prefer: wait`, and assert that the response is the succeeded job."""
    job = service.submit_job(kind, request, Prefer="wait=60")
    assert job["status"] == "succeeded", job


def run_long_job(service, kind, request):
    """Submit `request`, long-poll with no timeout, and return the job once it has succeeded."""
    job = service.submit_job(kind, request, Prefer="wait=60")
    while job["status"] in ("queued", "running"):
        job = service.get_job(job, Prefer="wait=60")
    assert job["status"] == "succeeded", job["error"]
    return job


def build_tiny_calibration():
    """Return a request for one likelihood of 30 returns, whose latency is the service's own."""
    return build_quick_calibration(series={"log_returns": simulate_index_returns(30).tolist()})


def build_wide_csv(ticker_count, bar_count):
    """Return a CSV of `bar_count` dates and simulated closes, in columns T0, T1 and so on."""
    returns, _ = simulate_model("bates", bar_count, ticker_count)
    closes = 100 * np.exp(returns.cumsum(axis=1))
    dates = np.busday_offset("2026-01-02", np.arange(-bar_count, 0))
    columns = {f"T{index}": column.round(4) for index, column in enumerate(closes)}
    return pl.DataFrame({"date": dates, **columns}).write_csv()
