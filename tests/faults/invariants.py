"""The check that every accepted job succeeded exactly once, with an unchanged result."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.faults.harness import upload_tickers


class AuditCounts(NamedTuple):
    """Counts of jobs. The last three are invariant violations.

    Attributes:
        accepted_count: Jobs that the API acknowledged, and the jobs of such batches.
        restarted_count: Jobs of which any row was requeued.
        lost_count: Accepted jobs that did not succeed.
        duplicated_count: Jobs created twice, or with a row that finished twice.
        mismatched_count: Jobs whose output differs from that of the reference service.
    """

    accepted_count: int
    restarted_count: int
    lost_count: int
    duplicated_count: int
    mismatched_count: int


class InvariantChecker:
    """Compares the jobs of `harness` with the same requests on a fault-free `reference_service`."""

    def __init__(self, harness, reference_service):
        self._harness = harness
        self._reference_service = reference_service
        self._expected_outputs = {}
        upload_tickers(reference_service)

    def audit_jobs(self, accepted_jobs):
        """Return the `AuditCounts` of `accepted_jobs`."""
        fetch_column = self._harness.postgres.fetch_column
        job_ids = [job.id for job in accepted_jobs]
        job_ids += fetch_column("SELECT id FROM jobs WHERE batch = ANY(%s)", job_ids)
        history_query = "SELECT job_id FROM status_history WHERE job_id = ANY(%s)"
        restarted_ids = fetch_column(f"{history_query} AND new_status = 'queued'", job_ids)
        finish_query = (
            f"{history_query} AND new_status NOT IN ('queued', 'running') GROUP BY job_id, row_id"
        )
        finished_ids = set(fetch_column(f"{finish_query} HAVING row_id = job_id", job_ids))
        finished_twice_ids = fetch_column(f"{finish_query} HAVING count(*) > 1", job_ids)
        repeated_item_ids = fetch_column(
            "SELECT min(id) FROM jobs WHERE batch = ANY(%s) GROUP BY batch, ticker "
            "HAVING count(*) > 1",
            job_ids,
        )
        unacknowledged_ids = set(
            fetch_column("SELECT id FROM jobs WHERE parent IS NULL AND batch IS NULL")
        )
        unacknowledged_ids -= {job.id for job in self._harness.accepted_jobs}

        def classify_job(accepted_job):
            job = self._harness.http.get(f"/v1/jobs/{accepted_job.id}").json()
            if job["status"] != "succeeded" or accepted_job.id not in finished_ids:
                return "lost"
            is_equal = _fetch_output(self._harness, job) == self._get_expected_output(accepted_job)
            return "equal" if is_equal else "mismatched"

        with ThreadPoolExecutor(3) as pool:
            outcomes = list(pool.map(classify_job, accepted_jobs))
        return AuditCounts(
            accepted_count=len(set(job_ids)),
            restarted_count=len(set(restarted_ids)),
            lost_count=outcomes.count("lost"),
            duplicated_count=len({*unacknowledged_ids, *finished_twice_ids, *repeated_item_ids}),
            mismatched_count=outcomes.count("mismatched"),
        )

    def _get_expected_output(self, accepted_job):
        cache_key = json.dumps(accepted_job.request)
        if cache_key not in self._expected_outputs:
            job = self._reference_service.run_job(accepted_job.kind, accepted_job.request)
            self._expected_outputs[cache_key] = _fetch_output(self._reference_service, job)
        return self._expected_outputs[cache_key]


def _fetch_output(service, job):
    """Return the result of `job`, its warnings, and the SHA-256 digest of each of its tables.

    A batch's result and table name its jobs, so the output of each job replaces its id.
    """
    if job["kind"] == "batch":
        items = job["result"]["items"]
        for item in items:
            item_job = service.http.get(f"/v1/jobs/{item['job']}").json()
            item["job"] = item_job["result"] and _fetch_output(service, item_job)
        return job["result"], job["warnings"], service.get_table(job, "summary") | {"job": None}
    table_digests = {
        name: hashlib.sha256(service.http.get(path).raise_for_status().content).digest()
        for name, path in job["links"]["tables"].items()
    }
    return job["result"], job["warnings"], table_digests
