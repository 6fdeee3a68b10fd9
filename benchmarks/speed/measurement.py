"""Measuring wall-clock time, CPU time and memory."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

ROUND_COUNT = 3


def measure_wall_seconds(function):
    """Return the wall-clock time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(function, repeat_count):
    """Return the median wall-clock time of `repeat_count` calls of `function`."""
    return np.median([measure_wall_seconds(function) for _ in range(repeat_count)])


@contextmanager
def pin_to_one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure_cpu_seconds(function):
    """Return the CPU time of one call of `function` on one core, as for peers, and its result."""
    with pin_to_one_core():
        start_time = time.process_time()
        result = function()
        return time.process_time() - start_time, result


def measure_best_nanoseconds(function, unit_count, call_count=1):
    """Return the CPU time of a call, divided by `unit_count`, and the last result.

    As for the peers, it is the lowest of three means, each over `call_count` calls.
    """

    def call_repeatedly():
        for _ in range(call_count):
            result = function()
        return result

    durations, results = zip(*(measure_cpu_seconds(call_repeatedly) for _ in range(3)), strict=True)
    return 1e9 * min(durations) / (unit_count * call_count), results[-1]


def measure_in_rounds(measure_rows):
    """Call `measure_rows` `ROUND_COUNT` times, and return the repeats of each of its rows.

    Contention on the host lasts for seconds, and slows vector code more than scalar code. So a
    ratio is that of each side's best time over rounds that are minutes apart.
    """
    return list(zip(*(measure_rows() for _ in range(ROUND_COUNT)), strict=True))


def read_memory_megabytes(process, field):
    """Return `field` of the /proc status of `process`: "VmRSS" for now, "VmHWM" for the peak."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def reset_peak_memory(process):
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
