"""Measuring the cells of the table, and printing it."""

from operator import attrgetter
from statistics import median_high
from typing import NamedTuple

from benchmarks.report import format_duration, print_header, print_row
from benchmarks.speed.measurement import (
    measure_wall_seconds,
    read_memory_megabytes,
    reset_peak_memory,
)

# An operation is repeated until it reaches either limit.
MAX_REPEAT_COUNT = 3
MAX_REPEAT_SECONDS = 0.5
MIN_CPU_SECONDS = 0.05  # the kernel counts CPU time in ticks of 10 ms


class Timing(NamedTuple):
    """The median call of one operation.

    Attributes:
        seconds: Its wall-clock time.
        cpu_seconds: The mean CPU time of the service.
        added_megabytes: The increase of the service's peak memory.
    """

    seconds: float
    cpu_seconds: float
    added_megabytes: float


class Column:
    """The timings of one size.

    Attributes:
        service: The embedded deployment under test.
        size: The `Size` of its inputs.
        rows: The `Timing` of each operation, by row label and then by operation name.
        peak_megabytes: The service's peak resident memory over all operations so far.
    """

    def __init__(self, service, size, row_pattern):
        self.service = service
        self.size = size
        self.rows = {}
        self.peak_megabytes = 0
        self._row_pattern = row_pattern

    def measure_row(self, label, operation):
        """Measure `operation()`, if `label` is selected."""
        self.measure_group(label, lambda: {label: operation})

    def measure_group(self, label, build_operations):
        """Measure, as one row, the operations that `build_operations()` returns by name.

        An operation may return a float, the seconds of its call that do not count.
        """
        if self._row_pattern.search(label):
            self.rows[label] = {
                name: self._measure_operation(operation)
                for name, operation in build_operations().items()
            }

    def _measure_operation(self, operation):
        process = self.service.processes["serve"]
        reset_peak_memory(process)
        initial_megabytes = read_memory_megabytes(process, "VmRSS")
        initial_cpu_seconds = sum(process.cpu_times()[:2])
        durations = []
        results = []
        while len(durations) < MAX_REPEAT_COUNT and sum(durations) < MAX_REPEAT_SECONDS:
            durations.append(measure_wall_seconds(lambda: results.append(operation())))
        cpu_seconds = sum(process.cpu_times()[:2]) - initial_cpu_seconds
        peak_megabytes = read_memory_megabytes(process, "VmHWM")
        self.peak_megabytes = max(self.peak_megabytes, peak_megabytes)
        return Timing(
            seconds=median_high(
                seconds - (result if isinstance(result, float) else 0)
                for seconds, result in zip(durations, results, strict=True)
            ),
            cpu_seconds=cpu_seconds / len(durations),
            added_megabytes=max(peak_megabytes - initial_megabytes, 0),
        )


def print_size_table(sizes):
    print_header("Size", *(size.title for size in sizes))
    for title in sizes[0].describe_inputs():
        print_row(title, *(f"{size.describe_inputs()[title]:,}" for size in sizes))


def print_timing_table(columns):
    """Print the single operations of `columns`, then the groups, then the peak memory."""
    titles = [column.size.title for column in columns]
    last_rows = columns[-1].rows
    print_header("Work", *titles, "Growth", "Cores", "Memory")
    for label, timings in last_rows.items():
        if label in timings:
            print_row(label, *format_timings([column.rows[label][label] for column in columns]))
    print_header("Median / slowest", *titles, "The slowest, at the last size", "Memory")
    for label, timings in last_rows.items():
        if label not in timings:
            print_row(
                f"{label} ({len(timings)})",
                *(format_group(column.rows[label].values()) for column in columns),
                max(timings, key=timings.get),
                f"{max(map(attrgetter('added_megabytes'), timings.values())):.0f} MB",
            )
    print(f"\nThe service peaked at {max(column.peak_megabytes for column in columns):,.0f} MB.")


def format_timings(timings):
    """Return a cell for each size's element of `timings`, and the growth, cores and memory."""
    last = timings[-1]
    previous_cpu_seconds = timings[-2].cpu_seconds if len(timings) > 1 else 0
    has_growth = previous_cpu_seconds >= MIN_CPU_SECONDS
    return [
        *(format_duration(timing.seconds) for timing in timings),
        f"{last.cpu_seconds / previous_cpu_seconds:.1f}x" if has_growth else "",
        f"{last.cpu_seconds / last.seconds:.1f}" if last.seconds > 1 else "",
        f"{last.added_megabytes:.0f} MB",
    ]


def format_group(timings):
    durations = [timing.seconds for timing in timings]
    return f"{format_duration(median_high(durations))} / {format_duration(max(durations))}"
