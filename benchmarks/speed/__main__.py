"""Run the benchmarks named on the command line, or all of them."""

import sys
from importlib import import_module

from benchmarks.report import report_missed_targets
from volvane.worker.kernels import prepare_kernels

BENCHMARKS = (
    "posterior",
    "kernels",
    "estimators",
    "rolling_refits",
    "portfolios",
    "jobs",
    "forecast",
    "service",
    "sharding",
    "endpoint_scaling",
    "startup",
    "scheduled_refit",
    "api_load",
    "papers",
)


def main():
    prepare_kernels()
    missed_targets = []
    for name in sys.argv[1:] or BENCHMARKS:
        missed_targets += import_module(f"benchmarks.speed.{name}").run_benchmark()
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
