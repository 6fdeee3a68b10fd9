"""The rows of jobs, each timed from its POST request to its result."""

from functools import partial

import numpy as np

from benchmarks.speed.endpoint_scaling.sizes import (
    BENCHMARK_TICKER,
    PORTFOLIO,
    TICKER,
    VARIANCE_TICKER,
)
from benchmarks.speed.workloads import run_long_job
from volvane.app.jobs.registry import JOB_TYPES
from volvane.core.models import MODELS

SERIES_REQUEST = {"series": {"ticker": TICKER}}


def build_calibration_requests():
    """Return a request for each method of each model, by variant name."""
    requests = {}
    for model_name, model in MODELS.items():
        for method_name, method in model.methods.items():
            request = SERIES_REQUEST | {"model": model_name, "method": method_name}
            if method.requires_variance:
                variance = {"ticker": VARIANCE_TICKER, "unit": "variance"}
                request["series"] = request["series"] | {"variance": variance}
            if method.takes_parameters:
                request["parameters"] = dict(model.example_parameters)
            requests[f"{model_name} by {method_name}"] = request
    return requests


def build_backtest_requests(size):
    refitted_strategies = [
        {"name": name, "training_bars": 60} for name in ("garleanu_pedersen", "filtered_drift")
    ]
    sweep = {
        "name": "macd",
        "fast": list(range(5, 15)),
        "signal": list(range(5, 15)),
        "slow": list(range(20, 20 + size.strategy_count // 100)),
    }
    return {
        "": SERIES_REQUEST,
        "refitted strategies": SERIES_REQUEST | {"strategies": refitted_strategies},
        "sweep": {"series": {"ticker": size.asset_symbols[0]}, "strategies": [sweep]},
    }


def build_map_request(size):
    values = np.linspace(0, 1, size.map_side_count).tolist()
    return {
        "parameters": dict(MODELS["bates"].example_parameters),
        "x": {"parameter": "mu", "values": values},
        "y": {"parameter": "jump_intensity", "values": values},
    }


def build_job_requests(size):
    """Return the requests of each job type, by variant name. By default it gets only a series."""
    study_parameters = dict(MODELS["latent_drift"].example_parameters)
    batch_request = {"kind": "calibration", "request": {"model": "garch"}}
    return {kind: {"": SERIES_REQUEST} for kind in JOB_TYPES} | {
        "calibration": build_calibration_requests(),
        "simulation": {
            name: {
                "model": name,
                "parameters": dict(model.example_parameters),
                "paths": size.path_count,
            }
            for name, model in MODELS.items()
        },
        "backtest": build_backtest_requests(size),
        "attribution": {"": SERIES_REQUEST | {"benchmarks": {"ticker": BENCHMARK_TICKER}}},
        "aspi-map": {"": build_map_request(size)},
        "risk-report": {"": {"portfolio": PORTFOLIO}},
        "study": {"": {"parameters": study_parameters, "paths": size.study_path_count}},
        "backfill": {
            "heston by mle, yearly": SERIES_REQUEST
            | {"model": "heston", "method": "mle", "window_years": 0.9, "every": "year"}
        },
        "batch": {"garch": batch_request | {"tickers": size.asset_symbols}},
    }


class JobRunner:
    """Runs the jobs of one size, and keeps them for the rows that read their output.

    Attributes:
        requests: The requests of `build_job_requests`.
    """

    def __init__(self, service, size):
        self.requests = build_job_requests(size)
        self._service = service
        self._jobs = {}

    def run_job(self, kind, variant):
        job = run_long_job(self._service, kind, self.requests[kind][variant])
        self._jobs[format_label(kind, variant)] = job

    def collect_jobs(self):
        """Return the jobs by row label, after running the first variant of each type if needed."""
        for kind, requests in self.requests.items():
            variant = next(iter(requests))
            if format_label(kind, variant) not in self._jobs:
                self.run_job(kind, variant)
        return self._jobs


def format_label(kind, variant):
    return ", ".join(filter(None, [JOB_TYPES[kind].title, variant]))


def measure_jobs(column, job_runner):
    for kind, requests in job_runner.requests.items():
        for variant in requests:
            column.measure_row(
                format_label(kind, variant), partial(job_runner.run_job, kind, variant)
            )
