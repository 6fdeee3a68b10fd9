"""The start of the embedded service, and of commands that have to start one."""

import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.report import format_duration, print_header, print_row
from benchmarks.speed.measurement import measure_median_seconds
from benchmarks.speed.real_prices import load_history
from benchmarks.speed.workloads import wait_for_kernels
from tests.support.processes import Deployment

RETURN_COUNT = 2500


def measure_startup(service):
    """Start `service`. Return the seconds until readiness, a recommendation, and all kernels."""
    request = {"series": {"closes": load_history(RETURN_COUNT)["close"].to_list()}}
    start_time = time.perf_counter()
    service.start_process("serve")
    service.wait_until_ready()
    ready_seconds = time.perf_counter() - start_time
    service.run_job("recommendation", request)
    recommendation_seconds = time.perf_counter() - start_time
    wait_for_kernels(service)
    return ready_seconds, recommendation_seconds, time.perf_counter() - start_time


def print_startup_tables(directory):
    """Time the service's start with a cold and a warm kernel cache, then one-off commands."""
    with closing(Deployment("embedded", directory, settings={})) as service:
        service.environment["NUMBA_CACHE_DIR"] = str(directory / "kernels")
        print_header(
            "Start", "The API answers", "The first recommendation", "Every kernel is ready"
        )
        for label in ("The first, after an install", "A restart"):
            print_row(label, *map(format_duration, measure_startup(service)))
            service.kill_process_tree("serve")
            (directory / "serve.log").unlink()

        load_history(RETURN_COUNT).write_csv(directory / "prices.csv")
        print_header("Command, with no service running", "Time")
        for command in ("--help", "backtest prices.csv", "recommend prices.csv"):
            seconds = measure_median_seconds(partial(service.run_command, *command.split()), 3)
            print_row(f"`volvane {command}`", format_duration(seconds))


def run_benchmark():
    """Print the tables, which have no targets."""
    with tempfile.TemporaryDirectory() as directory:
        print_startup_tables(Path(directory))
    return []
