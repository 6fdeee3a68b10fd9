"""Prometheus metrics. They are read from the database, so one API reports on every worker."""

import threading
from datetime import UTC, datetime, timedelta
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from volvane.app.broker import Queue
from volvane.app.db import monitoring, workers
from volvane.app.db.database import Database
from volvane.app.db.schema import UNFINISHED_STATUSES, Status
from volvane.app.jobs.registry import JOB_TYPES

_NAMESPACE = "volvane"
_DURATION_BUCKETS_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)
# Consecutive scrapes query overlapping periods, because jobs may commit out of `finished_at` order.
_SCRAPE_OVERLAP = timedelta(seconds=30)


class PrometheusMetrics:
    """The service's metrics. Each scrape counts the jobs that finished since the previous one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._query_start_time = datetime.now(UTC)
        self._counted_job_ids: set[str] = set()
        self._registry = CollectorRegistry()

        self._queue_depth = self._add_gauge("queue_depth", "Queued jobs.", "queue")
        self._queue_age = self._add_gauge(
            "queue_age_seconds", "The age of the oldest queued job.", "queue"
        )
        self._running_jobs = self._add_gauge("running_jobs", "Running jobs.", "queue")
        self._processes = self._add_gauge(
            "processes", "Workers of each queue, and schedulers.", "role"
        )
        self._schedule_lag = self._add_gauge(
            "schedule_lag_seconds", "The delay of the most overdue schedule."
        )
        self._undelivered_events = self._add_gauge(
            "undelivered_events", "Events not yet delivered to the webhook."
        )
        self._wait_time = self._add_histogram(
            "job_wait_seconds", "The time from a job's submission to its start.", "queue"
        )
        self._run_time = self._add_histogram(
            "job_run_seconds", "The time from a job's start to its end.", "kind"
        )
        self._finished_jobs = Counter(
            "jobs", "Finished jobs.", ["kind", "status"], _NAMESPACE, registry=self._registry
        )
        # Export each series from zero. Otherwise a first failure would show no increase.
        for kind, status in product(JOB_TYPES, Status):
            if status not in UNFINISHED_STATUSES:
                self._finished_jobs.labels(kind, status)
        for queue in Queue:
            self._wait_time.labels(queue)

    def scrape(self) -> bytes:
        """Update the metrics from the database, and return them in Prometheus' text format."""
        with self._lock:
            now = self._database.get_current_time()
            self._record_finished_jobs(now)
            self._update_gauges(now)
            return generate_latest(self._registry)

    def _add_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(name, description, labels, _NAMESPACE, registry=self._registry)

    def _add_histogram(self, name: str, description: str, *labels: str) -> Histogram:
        return Histogram(
            name,
            description,
            labels,
            _NAMESPACE,
            registry=self._registry,
            buckets=_DURATION_BUCKETS_SECONDS,
        )

    def _record_finished_jobs(self, now: datetime) -> None:
        """Add each finished job that no earlier scrape saw to the counter and the histograms."""
        jobs = monitoring.list_jobs_finished_since(self._database, self._query_start_time)
        for job in jobs:
            if job["id"] in self._counted_job_ids:
                continue
            self._finished_jobs.labels(job["kind"], job["status"]).inc()
            if job["started_at"]:
                wait_time = job["started_at"] - job["created_at"]
                run_time = job["finished_at"] - job["started_at"]
                self._wait_time.labels(job["queue"]).observe(wait_time.total_seconds())
                self._run_time.labels(job["kind"]).observe(run_time.total_seconds())
        self._query_start_time = max(self._query_start_time, now - _SCRAPE_OVERLAP)
        self._counted_job_ids = {job["id"] for job in jobs}

    def _update_gauges(self, now: datetime) -> None:
        summaries = {
            (row["queue"], row["status"]): row
            for row in monitoring.summarize_unfinished_jobs(self._database)
        }
        for queue in Queue:
            queued = summaries.get((queue, Status.QUEUED))
            running = summaries.get((queue, Status.RUNNING))
            queue_age = now - queued["oldest"] if queued else timedelta()
            self._queue_depth.labels(queue).set(queued["count"] if queued else 0)
            self._queue_age.labels(queue).set(max(queue_age.total_seconds(), 0))
            self._running_jobs.labels(queue).set(running["count"] if running else 0)
        process_counts = workers.count_live_processes(self._database)
        for role in (*Queue, workers.SCHEDULER_ROLE):
            self._processes.labels(role).set(process_counts[role])
        earliest_tick = monitoring.get_earliest_tick(self._database) or now
        self._schedule_lag.set(max((now - earliest_tick).total_seconds(), 0))
        self._undelivered_events.set(monitoring.count_undelivered_events(self._database))
