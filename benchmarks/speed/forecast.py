"""A default forecast of ten years, with its backtest, beside a Bates calibration of them."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.report import format_duration, print_header, print_row
from benchmarks.speed.jobs import run_in_process
from benchmarks.speed.measurement import measure_wall_seconds
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.app.jobs.registry import JOB_TYPES

CLOSE_COUNT = 2521
ROUND_COUNT = 3  # after one warm-up round
THREAD_COUNTS = {"One thread": 1, "All cores": None}
JOBS = {"Default forecast": "forecast", "Bates calibration": "calibration"}


def run_benchmark():
    """Print the table, and return missed targets."""
    # Gold's Bates fit is typical. That of the S&P 500 is several times slower, so easier to beat.
    prices = pl.read_csv(REFERENCE_DIRECTORY / "etfs.csv", infer_schema_length=None)
    closes = prices["GLD"].drop_nulls().tail(CLOSE_COUNT).to_list()
    variants = [
        partial(
            run_in_process,
            JOB_TYPES[kind],
            JOB_TYPES[kind].request_schema.model_validate({"series": {"closes": closes}}),
            thread_count,
        )
        for kind in JOBS.values()
        for thread_count in THREAD_COUNTS.values()
    ]
    # The variants are interleaved, since a machine's speed drifts.
    durations = [[*map(measure_wall_seconds, variants)] for _ in range(1 + ROUND_COUNT)]
    median_seconds = np.median(durations[1:], axis=0).reshape(len(JOBS), -1)
    print_header("Ten years of GLD", *THREAD_COUNTS)
    for label, row in zip(JOBS, median_seconds, strict=True):
        print_row(label, *map(format_duration, row))
    forecast_seconds, calibration_seconds = median_seconds
    return [] if np.all(forecast_seconds <= calibration_seconds) else ["Default forecast"]
