"""Effective posterior draws per CPU second, against NumPyro's NUTS."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from benchmarks.report import print_header, print_row
from benchmarks.speed.measurement import measure_cpu_seconds
from benchmarks.speed.peers import load_peer_namespace, run_peer_script
from tests.support.calibration_helpers import fit_model
from tests.support.reference_data import REFERENCE_DIRECTORY, load_reference_returns
from volvane.app.db.database import Database
from volvane.app.jobs.calibration.output import build_calibration_output
from volvane.app.jobs.registry import JOB_TYPES
from volvane.core.models.base import PreviousFit
from volvane.core.numerics.execution_context import ExecutionContext

SPEEDUP_TARGETS = {"heston": (80, 200), "bates": (100, 300)}  # minimum and goal, on the S&P 500
SIMULATED_SPEEDUP_TARGETS = {"heston": (15, 100), "bates": (20, 100)}
UPDATE_SPEEDUP_TARGETS = (6, 20)
UPDATE_SYMBOLS = ("SPY", "TLT", "GLD", "EEM", "HYG")
SEED_COUNT = 20


def measure_ess_rate(model, returns):
    """Time complete default calibrations of `model` on `returns`, one for each seed.

    Returns:
        ess_per_second: The reported effective sample size (ESS) per CPU second.
        ess_ratio: The ESS that the scatter of the medians across seeds implies, divided by the
            reported ESS.
    """
    measurements = [
        measure_cpu_seconds(partial(fit_model, model, "bayes", returns, seed=seed, drift="joint"))
        for seed in range(SEED_COUNT)
    ]
    durations, fits = zip(*measurements, strict=True)
    reported_ess = np.array([fit.diagnostics["ess"] for fit in fits])
    median_ranks = []  # the fraction of all seeds' draws below each seed's median
    for name in fits[0].parameters:
        if name != "mu":
            pooled_draws = np.concatenate([fit.tables["draws"][name] for fit in fits])
            median_ranks.append(
                [np.mean(pooled_draws < fit.parameters[name].estimate) for fit in fits]
            )
    implied_ess = 0.25 / np.var(median_ranks, axis=1, ddof=1).mean()
    return reported_ess.sum() / sum(durations), implied_ess / np.mean(reported_ess)


def run_benchmark():
    """Print the table, and return missed targets."""
    print_header("Posterior", "Data", "Volvane", "ESS check", "NumPyro", "Ratio", "Floor", "Goal")
    missed_targets = []
    simulate_returns = load_peer_namespace()["heston_returns"]
    index_returns = load_reference_returns("sp500", start="2018-01-01", end="2022-06-30")
    for model in SPEEDUP_TARGETS:
        for data_name, returns, peer_options, (min_speedup, goal_speedup) in (
            (
                "S&P 500",
                index_returns,
                ["--csv", REFERENCE_DIRECTORY / "sp500.csv"],
                SPEEDUP_TARGETS[model],
            ),
            (
                "simulated",
                simulate_returns(jumps=model == "bates"),
                [],
                SIMULATED_SPEEDUP_TARGETS[model],
            ),
        ):
            peer_rate = max(
                run_peer_script("posterior_numpyro.py", model, variant, *peer_options)["figure"]
                for variant in ("centred", "noncentred")
            )
            ess_per_second, ess_ratio = measure_ess_rate(model, returns)
            speedup = ess_per_second / peer_rate
            print_row(
                model,
                data_name,
                f"{ess_per_second:.0f}",
                f"{ess_ratio:.2f}",
                f"{peer_rate:.1f}",
                f"{speedup:.0f}x",
                min_speedup,
                goal_speedup,
            )
            if speedup * min(ess_ratio, 1) < min_speedup:
                missed_targets.append(f"{model} posterior on {data_name}")
    return missed_targets + run_update_benchmark()


def run_update_benchmark():
    """Time whole Bates calibrations of five years and a day, fresh and updated."""
    print_header("Fund", "Fresh, s", "Updated, s", "Ratio", "Largest shift, sd")
    job_type = JOB_TYPES["calibration"]
    closes = pl.read_csv(REFERENCE_DIRECTORY / "etfs.csv", infer_schema_length=None)

    def fit_closes(closes, previous=None):
        request = job_type.request_schema(series={"closes": closes.to_list()})
        estimation = job_type.load_inputs(Database("sqlite://"), request).estimation
        estimation = replace(estimation, previous=previous)
        with ExecutionContext(1) as context:
            fit = estimation.fit_model(context)
            build_calibration_output(estimation, fit, context)
        return fit, PreviousFit.from_calibration(estimation.data.series, fit)

    speedups = []
    for symbol in UPDATE_SYMBOLS:
        window = closes[symbol].drop_nulls()[-1262:]
        _, previous = fit_closes(window[:-1])
        fresh_seconds, (fresh_fit, _) = measure_cpu_seconds(partial(fit_closes, window))
        update_seconds, (fit, _) = measure_cpu_seconds(partial(fit_closes, window, previous))
        shift = max(
            abs(fit.parameters[name].estimate - expected.estimate) / expected.sd
            for name, expected in fresh_fit.parameters.items()
        )
        speedups.append(fresh_seconds / update_seconds)
        cells = (f"{fresh_seconds:.2f}", f"{update_seconds:.2f}", f"{speedups[-1]:.0f}x")
        print_row(symbol, *cells, f"{shift:.2f}")
    return ["Bates after one more close"] if min(speedups) < UPDATE_SPEEDUP_TARGETS[0] else []
