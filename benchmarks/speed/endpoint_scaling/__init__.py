"""Every job type, page, job command and kind of client call, at three sizes, on real prices.

Each size has its own embedded service. A cell is a median wall-clock time. "Growth" is the ratio
of the service's CPU time at the last two sizes. "Cores" is its CPU time divided by the wall-clock
time, and "Memory" the increase of its peak memory, both at the last size.

ROWS=regex selects rows by label, and SIZES=small,usual selects sizes.
"""

import os
import re

from benchmarks.speed.endpoint_scaling import interfaces, jobs
from benchmarks.speed.endpoint_scaling.sizes import SIZES, upload_inputs
from benchmarks.speed.endpoint_scaling.table import Column, print_size_table, print_timing_table
from benchmarks.speed.workloads import deploy_temporary_service, wait_for_kernels


def measure_size(size, row_pattern):
    """Return the `Column` of `size`, with the rows whose label matches `row_pattern`."""
    with deploy_temporary_service("embedded") as service:
        wait_for_kernels(service)
        upload_inputs(service, size)
        column = Column(service, size, row_pattern)
        job_runner = jobs.JobRunner(service, size)
        jobs.measure_jobs(column, job_runner)
        interfaces.measure_interfaces(column, job_runner)
    return column


def run_benchmark():
    """Print the tables, which have no targets."""
    row_pattern = re.compile(os.environ.get("ROWS", ""))
    sizes = [SIZES[name] for name in os.environ.get("SIZES", ",".join(SIZES)).split(",")]
    print_size_table(sizes)
    print_timing_table([measure_size(size, row_pattern) for size in sizes])
    return []
