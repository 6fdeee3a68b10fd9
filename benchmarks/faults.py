"""Inject every fault into server mode, over 10,000 jobs, and audit each job.

An argument sets another minimum number of jobs.
"""

import math
import sys
import tempfile
from pathlib import Path

from benchmarks.report import print_header, print_row, report_missed_targets
from tests.conftest import deploy_service
from tests.faults.catalogue import ALL_FAULTS
from tests.faults.harness import start_fault_harness
from tests.faults.invariants import AuditCounts, InvariantChecker
from tests.faults.trials import run_fault_trial

TRIALS_PER_FAULT = 2  # one for each set of target jobs
CLIENT_COUNT = 8
MIN_JOB_COUNT = 10_000


def main(min_job_count=MIN_JOB_COUNT):
    jobs_per_client = math.ceil(min_job_count / (len(ALL_FAULTS) * TRIALS_PER_FAULT * CLIENT_COUNT))
    counts_by_fault = []
    with (
        tempfile.TemporaryDirectory(prefix="volvane-faults-") as directory,
        start_fault_harness(Path(directory)) as harness,
        deploy_service("embedded", Path(directory)) as reference_service,
    ):
        invariant_checker = InvariantChecker(harness, reference_service)
        print_header("Fault", "Accepted", "Restarted", "Lost", "Doubled", "Different")
        for inject_fault in ALL_FAULTS:
            jobs = []
            for _ in range(TRIALS_PER_FAULT):
                jobs += run_fault_trial(harness, inject_fault, CLIENT_COUNT, jobs_per_client)
            counts = invariant_checker.audit_jobs(jobs)
            counts_by_fault.append(counts)
            print_row(f"`{inject_fault.__name__}`", *counts)
    totals = AuditCounts(*map(sum, zip(*counts_by_fault, strict=True)))
    print_row("All", *(f"{count:,}" for count in totals))

    violation_counts = {
        "jobs lost": totals.lost_count,
        "jobs doubled": totals.duplicated_count,
        "jobs different": totals.mismatched_count,
    }
    missed_targets = [name for name, count in violation_counts.items() if count]
    if totals.accepted_count < min_job_count:
        missed_targets.append(f"fewer than {min_job_count:,} jobs")
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
