"""Daily updates of Bates posteriors on real prices, beside a fresh fit of the last window."""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationProblem, PreviousFit
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries

SERIES_COUNT = 20
WINDOW_BARS = 1260
UPDATE_COUNT = 60
MAX_SHIFT = 0.25
METHOD = MODELS["bates"].methods["bayes"]


class Outcome(NamedTuple):
    """The largest distance of an estimate from the fresh fit's, in that fit's sd."""

    symbol: str
    is_rolling: bool
    refit_count: int
    shift: float
    parameter: str


def fit_returns(returns, previous=None, seed=0):
    series = ReturnSeries(returns, 252)
    problem = CalibrationProblem(series, METHOD.options_schema(), seed=seed, previous=previous)
    with ExecutionContext(1) as context:
        fit = METHOD.fit(problem, context)
    return fit, PreviousFit.from_calibration(series, fit)


def run_updates(case):
    (symbol, returns), is_rolling = case
    previous = None
    refit_count = -1
    for day in range(UPDATE_COUNT + 1):
        window = returns[day if is_rolling else 0 : WINDOW_BARS + day]
        fit, previous = fit_returns(window, previous)
        refit_count += not fit.diagnostics["updated"]
    fresh_fit, _ = fit_returns(window, seed=1)
    shifts = {
        name: abs(fit.parameters[name].estimate - expected.estimate) / expected.sd
        for name, expected in fresh_fit.parameters.items()
    }
    parameter = max(shifts, key=shifts.get)
    return Outcome(symbol, is_rolling, refit_count, shifts[parameter], parameter)


def load_returns():
    """Return the last returns of the first funds in `etfs`, by symbol."""
    closes = pl.read_csv(REFERENCE_DIRECTORY / "etfs.csv", infer_schema_length=None).drop("date")
    return {
        column.name: np.diff(np.log(column.drop_nulls().to_numpy()))[-WINDOW_BARS - UPDATE_COUNT :]
        for column in closes.get_columns()[:SERIES_COUNT]
    }


def main():
    with ProcessPoolExecutor() as pool:
        outcomes = list(pool.map(run_updates, product(load_returns().items(), (False, True))))
    print_header("Window", "Fresh fits", "Median shift", "Largest shift")
    for is_rolling, label in ((False, "Growing"), (True, "Rolling")):
        selected = [outcome for outcome in outcomes if outcome.is_rolling == is_rolling]
        worst = max(selected, key=lambda outcome: outcome.shift)
        print_row(
            label,
            f"{sum(outcome.refit_count for outcome in selected)} of {UPDATE_COUNT * len(selected)}",
            f"{np.median([outcome.shift for outcome in selected]):.2f}",
            f"{worst.shift:.2f} ({worst.parameter} of {worst.symbol})",
        )
    report_missed_targets([str(outcome) for outcome in outcomes if outcome.shift > MAX_SHIFT])


if __name__ == "__main__":
    main()
