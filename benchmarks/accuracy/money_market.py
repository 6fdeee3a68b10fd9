"""Breaches of the value at risk that a risk report gives for one money-market holding."""

import tempfile

import numpy as np
import polars as pl

from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.in_process_jobs import JobRunner
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.app.jobs.stored_results import parse_job_result

HOLDINGS = {  # the file and the column of each
    "BIL": ("funds", "BIL"),
    "MINT": ("funds", "MINT"),
    "Treasury bill index": ("us_market_1926", "bills"),
}
MAX_CLOSE_COUNT = 7500
MIN_CLOSE_COUNT = 600
REPORT_COUNT = 100
HORIZON = 10
BREACH_RATE_RANGE = (0.005, 0.015)  # over one day, at 99%


def load_prices(file_name, column):
    table = pl.read_csv(REFERENCE_DIRECTORY / f"{file_name}.csv", infer_schema_length=None)
    return table.select("date", close=column).drop_nulls().tail(MAX_CLOSE_COUNT)


def run_report(runner, prices, **fields):
    series = {"closes": prices["close"].to_list(), "dates": prices["date"].to_list()}
    holdings = [{"label": "holding", "weight": 1, "series": series}]
    settings = {"levels": [0.95, 0.99], "horizon": [HORIZON], "paths": 4000, "scenarios": []}
    return runner.run("risk-report", holdings=holdings, **settings, **fields)


def measure_horizon_breach_rates(runner, prices):
    """Return the breach rate of each level, over reports from evenly spaced earlier closes."""
    stops = np.linspace(MIN_CLOSE_COUNT, len(prices) - HORIZON - 1, REPORT_COUNT).astype(int)
    breaches = []
    for stop in stops.tolist():
        (horizon,) = parse_job_result(run_report(runner, prices[:stop], holdout=0)).horizons
        loss = 1 - prices["close"][stop - 1 + HORIZON] / prices["close"][stop - 1]
        breaches.append([loss > risk.value_at_risk.estimate for risk in horizon.risk])
    return np.mean(breaches, axis=0)


def main():
    missed_targets = []
    print_header("Holding", "One-day breaches at 99%", "Ten-day breaches at 95%", "At 99%")
    with tempfile.TemporaryDirectory() as directory:
        runner = JobRunner(directory)
        for label, source in HOLDINGS.items():
            prices = load_prices(*source)
            backtest = runner.load_table(run_report(runner, prices, holdout=0.7), "backtest")
            breach_rate = (-backtest["return"] > backtest["value_at_risk_0.99"]).mean()
            horizon_rates = measure_horizon_breach_rates(runner, prices)
            print_row(label, f"{breach_rate:.1%}", *(f"{rate:.0%}" for rate in horizon_rates))
            if not BREACH_RATE_RANGE[0] <= breach_rate <= BREACH_RATE_RANGE[1]:
                missed_targets.append(label)
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
