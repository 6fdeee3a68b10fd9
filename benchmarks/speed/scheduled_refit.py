"""A daily schedule of recommendations for 500 five-year tickers, while a client runs small jobs.

Set `VOLVANE_BENCH_TICKERS` for a smaller run.
"""

import os
import time

from sqlalchemy import func, select

from benchmarks.report import format_latency_percentiles, print_header, print_row
from benchmarks.speed.workloads import (
    build_wide_csv,
    deploy_temporary_service,
    run_long_job,
)
from volvane.app.db.database import Database

TICKER_COUNT = int(os.environ.get("VOLVANE_BENCH_TICKERS", "500"))
BAR_COUNT = 1260
MORNING_LABELS = ("First morning", "Second morning", "Third morning")
WARM_UP_JOB_COUNT = 4
MAX_SECOND_MORNING_FRACTION = 0.25


def measure_small_job_seconds(service):
    request = {"series": {"ticker": "T0"}, "model": "garch"}
    start_time = time.perf_counter()
    job = run_long_job(service, "calibration", request)
    seconds = time.perf_counter() - start_time
    service.http.delete(job["links"]["self"])
    return seconds


def run_schedule_with_small_jobs(service, schedule):
    """Run `schedule`. Return its ticker counts by status, and concurrent small jobs' seconds."""
    run = service.http.post(schedule["links"]["run"]).json()
    durations = []
    while not run["finished_at"]:
        durations.append(measure_small_job_seconds(service))
        run = service.http.get(run["links"]["self"], headers={"Prefer": "wait=2"}).json()
    return run["counts"], durations


def measure_database_bytes(service):
    """Return the size of the Postgres database, without its dead rows."""
    engine = Database(service.settings["database_url"]).engine
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM FULL")
        byte_count = connection.scalar(select(func.pg_database_size(func.current_database())))
    engine.dispose()
    return byte_count


def run_benchmark():
    """Print the table, and return missed targets."""
    lines = build_wide_csv(TICKER_COUNT, BAR_COUNT + len(MORNING_LABELS)).splitlines(keepends=True)
    symbols = lines[0].strip().split(",")[1:]
    run_seconds = []
    with deploy_temporary_service("server") as service:
        request = {"tickers": symbols, "cron": "0 0 1 1 *"}
        schedule = service.http.post("/v1/schedules", json=request).json()
        print_header("Run", "Seconds", "Tickers", "KB a ticker", "A GARCH fit meanwhile, p50 / p99")
        for day, label in enumerate([*MORNING_LABELS, "No new prices"]):
            byte_count = measure_database_bytes(service)
            service.http.post("/v1/imports", content="".join(lines[: BAR_COUNT + day + 2]))
            start_time = time.perf_counter()
            status_counts, durations = run_schedule_with_small_jobs(service, schedule)
            run_seconds.append(time.perf_counter() - start_time)
            print_row(
                label,
                f"{run_seconds[-1]:.0f}",
                ", ".join(f"{count} {status}" for status, count in status_counts.items() if count),
                f"{(measure_database_bytes(service) - byte_count) / TICKER_COUNT / 1e3:.0f}",
                format_latency_percentiles(durations),
            )
        idle_durations = [measure_small_job_seconds(service) for _ in range(100)]
        print_row(
            "None", "", "", "", format_latency_percentiles(idle_durations[WARM_UP_JOB_COUNT:])
        )
    is_fast = run_seconds[1] <= MAX_SECOND_MORNING_FRACTION * run_seconds[0]
    return [] if is_fast else ["the second morning of a schedule"]
