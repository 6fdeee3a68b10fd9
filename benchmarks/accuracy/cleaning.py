"""The share of planted errors that cleaning finds in real prices, and the value at risk after it.

Each trial takes a random window of a daily fund or stock, and plants one error in its last year,
where it affects the next day's risk. A probable split is answered with the suggested ratio.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.price_errors import load_asset_prices
from volvane.app.prices.cleaning import clean_stored_prices, list_suspected_splits
from volvane.core.analysis.holdout import RollingBacktest
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationProblem
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries

REFERENCE_FILES = ("etfs", "uk_stocks")
WINDOWS_PER_ASSET = 10
WINDOW_BARS = 1000
ERROR_ROWS = range(WINDOW_BARS - 250, WINDOW_BARS - 3)  # no later move can be confirmed
MIN_FOUND_SHARE = 0.9
RISK_TOLERANCE = 0.1
MIN_ACCURATE_SHARE = 0.95


class PlantedError(NamedTuple):
    """The `factor` of one close, or of all earlier ones, and the change that corrects it."""

    factor: float
    expected_change: str


class Trial(NamedTuple):
    """Whether an error was found, and the relative error of the value at risk in either case."""

    is_found: bool
    raw_risk_error: float
    cleaned_risk_error: float


ERRORS = {
    "One close times 0.6": PlantedError(0.6, "price_spike_removed"),
    "One close times 1.3": PlantedError(1.3, "price_spike_removed"),
    "One close times 1.7": PlantedError(1.7, "price_spike_removed"),
    "One close times 100": PlantedError(100, "price_spike_removed"),
    "A change of unit by 100": PlantedError(100, "unit_change_rescaled"),
    "A 2-for-1 split": PlantedError(2, "split_adjusted"),
}


def compute_value_at_risk(prices, context):
    """Return the next day's 99% value at risk, from a GARCH fit to `prices`."""
    log_returns = np.diff(np.log(prices["close"].to_numpy()))
    model = MODELS["garch"]
    method = model.methods["mle"]
    # The appended return is held out, so its value has no effect on its predicted quantile.
    series = ReturnSeries(np.append(log_returns, 0.001), 252)
    problem = CalibrationProblem(series=series, options=method.options_schema(), parameters={})
    backtest = RollingBacktest(model=model, method=method, problem=problem, holdout_count=1)
    predictions = backtest.predict_holdout((0.99,), context)
    return predictions.risk.long.value_at_risk[0, 0]


def run_trial(prices, expected_risk, error, row, context):
    """Plant `error` at `row` of `prices`, and clean the result."""
    closes = prices["close"].to_numpy().copy()
    closes[row if error.expected_change == "price_spike_removed" else slice(row)] *= error.factor
    faulty_prices = prices.with_columns(close=pl.Series(closes))
    splits = list_suspected_splits(faulty_prices, {})
    answers = {split.date: split.ratio for split in splits if split.blocks_jobs}
    cleaned = clean_stored_prices(faulty_prices, answers)
    corrections = cleaned.changes.filter(date=prices["date"][row], change=error.expected_change)
    return Trial(
        is_found=len(corrections) > 0,
        raw_risk_error=abs(compute_value_at_risk(faulty_prices, context) / expected_risk - 1),
        cleaned_risk_error=abs(compute_value_at_risk(cleaned.prices, context) / expected_risk - 1),
    )


def run_trials(context):
    """Return the trials of each of `ERRORS`, by its name."""
    rng = np.random.default_rng(0)
    trials = defaultdict(list)
    for name in REFERENCE_FILES:
        for vendor_prices in load_asset_prices(name).values():
            prices = clean_stored_prices(vendor_prices, {}).prices
            for start in rng.integers(len(prices) - WINDOW_BARS, size=WINDOWS_PER_ASSET):
                window = prices.slice(start, WINDOW_BARS)
                expected_risk = compute_value_at_risk(window, context)
                for label, error in ERRORS.items():
                    row = int(rng.choice(ERROR_ROWS))
                    trials[label].append(run_trial(window, expected_risk, error, row, context))
    return trials


def main():
    with ExecutionContext(1) as context:
        trials = run_trials(context)
    trials["All"] = [trial for group in trials.values() for trial in group]
    missed_targets = []
    print_header(
        "Error",
        "Trials",
        "Found",
        "Within 10%, uncleaned",
        "Within 10%, cleaned",
        "Within 10%, if found",
        "Error if found: median / 99% / largest",
    )
    for label, group in trials.items():
        is_found, raw_errors, cleaned_errors = map(np.array, zip(*group, strict=True))
        is_accurate = cleaned_errors <= RISK_TOLERANCE
        shares = (is_found, raw_errors <= RISK_TOLERANCE, is_accurate, is_accurate[is_found])
        quantiles = np.quantile(cleaned_errors[is_found], [0.5, 0.99, 1])
        print_row(
            label,
            len(group),
            *(f"{share.mean():.1%}" for share in shares),
            " / ".join(f"{quantile:.1%}" for quantile in quantiles),
        )
        if is_found.mean() < MIN_FOUND_SHARE or is_accurate[is_found].mean() < MIN_ACCURATE_SHARE:
            missed_targets.append(label)
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
