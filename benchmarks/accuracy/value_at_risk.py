"""The default forecast's 99% value at risk on every long reference series, beside arch's.

It also measures the coverage of the intervals on simulated series. Arguments select the parts to
run, such as `etfs`, `etfs:SPY`, `defaults` or `intervals`. With none, all run.
"""

import sys
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.value_at_risk_peer import (
    ARCH_MODELS,
    HOLDOUT_COUNT,
    TAIL_PROBABILITY,
    load_arch_quantiles,
    load_requests,
)
from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.calibration_helpers import fit_model, simulate_model
from volvane.app.jobs.registry import JOB_TYPES
from volvane.core.analysis.var_backtest import Coverage, compute_quantile_losses
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.worker.kernels import prepare_kernels

LEVEL = 1 - TAIL_PROBABILITY
HORIZON = 10
BREACH_RATE_RANGE = (0.008, 0.0125)
MAX_REJECTION_RATE = 0.1
OWN_NAME = "Ensemble"
SIMULATED_SERIES_COUNT = 200
SIMULATED_BAR_COUNT = 1500
TRUE_PARAMETERS = {"mu": 0.0003, "omega": 2e-6, "alpha_1": 0.08, "beta_1": 0.9, "nu": 6}
MIN_INTERVAL_COVERAGE = 0.88


class Outcome(NamedTuple):
    """The tests of one position on one series."""

    coverage: Coverage
    observation_count: int
    quantile_loss: float


def run_forecast(context, **request):
    job_type = JOB_TYPES["forecast"]
    request = job_type.request_schema.model_validate(request | {"levels": [LEVEL]})
    return job_type.run(job_type.load_inputs(None, request), context)


def evaluate_series(fields, log_returns, context):
    """Return the `Outcome` of each forecaster, horizon and position on one series."""
    holdout = HOLDOUT_COUNT / len(log_returns)
    backtest = run_forecast(
        context, series=fields, horizon=[HORIZON], holdout=holdout
    ).result.backtest
    assert backtest.observations == HOLDOUT_COUNT
    outcomes = {
        (OWN_NAME, horizon, position): Outcome(
            coverage, tests.observations, coverage.quantile_loss.estimate
        )
        for horizon, tests in ((1, backtest), (HORIZON, backtest.longest_horizon))
        for position, [coverage] in (("long", tests.levels), ("short", tests.short_levels))
    }
    returns = np.expm1(log_returns[-HOLDOUT_COUNT:])
    for name in ARCH_MODELS:
        with np.errstate(over="ignore"):
            lower, upper = np.expm1(load_arch_quantiles(log_returns, name))
        for position, losses, value_at_risk in (
            ("long", -returns, -lower),
            ("short", returns, upper),
        ):
            outcomes[name, 1, position] = Outcome(
                Coverage.from_breaches(losses > value_at_risk, LEVEL),
                HOLDOUT_COUNT,
                compute_quantile_losses(losses, value_at_risk, LEVEL).mean(),
            )
    return outcomes


def summarize_outcomes(outcomes):
    """Return the pooled breach rate, Kupiec's rejection rate and the losses of `outcomes`."""
    breach_count = sum(outcome.coverage.breaches for outcome in outcomes)
    return (
        breach_count / sum(outcome.observation_count for outcome in outcomes),
        np.mean([outcome.coverage.kupiec.p_value < 0.05 for outcome in outcomes]),
        np.array([outcome.quantile_loss for outcome in outcomes]),
    )


def list_missed_rates(breach_rate, rejection_rate):
    targets = {
        "breach rate": BREACH_RATE_RANGE[0] <= breach_rate <= BREACH_RATE_RANGE[1],
        "Kupiec's rejections": rejection_rate <= MAX_REJECTION_RATE,
    }
    return [target for target, is_met in targets.items() if not is_met]


def check_reference_series(names, context):
    """Print the tables of the series that `names` select, and return missed targets."""
    results = {}
    print_header("Series", *(f"{name}: breaches, loss in bp" for name in (OWN_NAME, *ARCH_MODELS)))
    for label, fields, log_returns in load_requests():
        if names and not names & {label, label.partition(":")[0]}:
            continue
        results[label] = evaluate_series(fields, log_returns, context)
        outcomes = [results[label][name, 1, "long"] for name in (OWN_NAME, *ARCH_MODELS)]
        cells = (f"{tests.breaches}, {1e4 * loss:.3g}" for tests, _, loss in outcomes)
        print_row(label, *cells)
    summaries = {
        key: summarize_outcomes([result[key] for result in results.values()])
        for key in next(iter(results.values()))
    }
    # arch diverges on a Treasury bill index. Its infinite loss there would decide the means.
    is_finite = np.isfinite([losses for _, _, losses in summaries.values()]).all(axis=0)
    summaries = {key: (*rates, losses[is_finite]) for key, (*rates, losses) in summaries.items()}
    print(f"\n{len(results)} series. The losses are of the {is_finite.sum()} where all are finite.")
    print_header(
        "Model",
        "Days",
        "Position",
        "Breached",
        "Kupiec rejects",
        "Mean quantile loss, bp",
        "Median loss, over ours",
        "Series where ours is lower",
    )
    for (name, horizon, position), (breach_rate, rejection_rate, losses) in summaries.items():
        ratios = losses / summaries[OWN_NAME, horizon, position][2]
        print_row(
            name,
            horizon,
            position,
            f"{breach_rate:.2%}",
            f"{rejection_rate:.1%}",
            f"{1e4 * losses.mean():.3f}",
            f"{np.median(ratios):.3f}",
            int((ratios > 1).sum()),
        )
    breach_rate, rejection_rate, losses = summaries[OWN_NAME, 1, "long"]
    return list_missed_rates(breach_rate, rejection_rate) + [
        f"quantile loss against {name}"
        for name in ARCH_MODELS
        if losses.mean() >= summaries[name, 1, "long"][2].mean()
    ]


def check_default_backtests(context):
    """Print the one-day results of whole series at the default holdout. Return missed targets."""
    outcomes = []
    for _, fields, _ in load_requests(max_return_count=sys.maxsize):
        backtest = run_forecast(context, series=fields, horizon=[1]).result.backtest
        [coverage] = backtest.levels
        outcomes.append(Outcome(coverage, backtest.observations, coverage.quantile_loss.estimate))
    breach_rate, rejection_rate, _ = summarize_outcomes(outcomes)
    print_header("Whole series: breached", "Kupiec rejects")
    print_row(f"{breach_rate:.2%}", f"{rejection_rate:.1%}")
    return [
        f"{target}, on whole series" for target in list_missed_rates(breach_rate, rejection_rate)
    ]


def measure_interval_coverage(log_returns, context):
    """Return whether the intervals at one day and at `HORIZON` hold the true value at risk."""
    horizons = [1, HORIZON]
    fitted_output = run_forecast(
        context,
        series={"log_returns": log_returns.tolist()},
        model="garch",
        options={"errors": "student_t"},
        horizon=horizons,
        holdout=0.002,  # the shortest backtest
    )
    state = fit_model("garch", "fixed", log_returns, parameters=TRUE_PARAMETERS).derived
    true_start = TRUE_PARAMETERS | {"v0": state["next_variance"].estimate}
    true_output = run_forecast(
        context, parameters=true_start, horizon=horizons, paths=500_000, seed=1
    )
    estimates, true_values = (
        [horizon.risk[0].value_at_risk for horizon in output.result.horizons]
        for output in (fitted_output, true_output)
    )
    return [
        estimate.lower <= true_value.estimate <= estimate.upper
        for estimate, true_value in zip(estimates, true_values, strict=True)
    ]


def check_intervals(context):
    """Print the coverage of the 95% intervals on simulated series, and return missed targets."""
    paths, _ = simulate_model(
        "garch", SIMULATED_BAR_COUNT, SIMULATED_SERIES_COUNT, **TRUE_PARAMETERS
    )
    is_covered = [measure_interval_coverage(log_returns, context) for log_returns in paths]
    coverage_rates = np.mean(is_covered, axis=0)
    print_header("Interval coverage, 1 day", f"{HORIZON} days")
    print_row(*(f"{rate:.1%}" for rate in coverage_rates))
    return [] if coverage_rates.min() >= MIN_INTERVAL_COVERAGE else ["interval coverage"]


def main():
    prepare_kernels()
    names = set(sys.argv[1:])
    missed_targets = []
    with ExecutionContext() as context:
        if not names or names - {"defaults", "intervals"}:
            missed_targets += check_reference_series(names, context)
        if not names or "defaults" in names:
            missed_targets += check_default_backtests(context)
        if not names or "intervals" in names:
            missed_targets += check_intervals(context)
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
