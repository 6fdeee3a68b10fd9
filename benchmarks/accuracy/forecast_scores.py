"""Out-of-sample log scores of the ensemble, relative to arch's GJR-GARCH with skewed t errors.

Each model is fitted once, to all but the last 1,000 of a series' last 3,000 returns, and scored on
those 1,000. The priors were chosen without the scored bars of the first four groups.
"""

import warnings
from typing import NamedTuple

import numpy as np
import polars as pl
from arch import arch_model

from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.reference_data import REFERENCE_DIRECTORY, load_reference_bars
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationProblem, NoOptions
from volvane.core.models.predictions import PredictionOptions
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries

RETURN_COUNT = 3000
SCORED_COUNT = 1000
MIN_SCORE = -3.0
FUNDS = "SPY EFA EEM TLT IEF GLD DBC VNQ HYG LQD EWJ IWM"
STOCKS = "AAL.L AV.L BA.L BATS.L CRDA.L KGF.L NG.L NXT.L TSCO.L ULVR.L VOD.L WPP.L"
ARCH_MODELS = {"GJR": {}, "EGARCH": {"vol": "EGARCH"}, "TARCH": {"power": 1.0}}


class SeriesGroup(NamedTuple):
    """Series by name, and the minimum of the ensemble's mean score over them."""

    label: str
    series: dict
    min_mean_score: float = 0.0


def load_columns(name):
    """Return the last nonzero returns of each column of `name`.csv that has enough of them."""
    prices = pl.read_csv(REFERENCE_DIRECTORY / f"{name}.csv", infer_schema_length=None)
    series = {}
    for column in prices.drop("date"):
        returns = np.diff(np.log(column.drop_nulls().to_numpy()))
        if np.count_nonzero(returns) >= RETURN_COUNT:
            label = name if column.name == "close" else column.name
            series[label] = ReturnSeries(returns[returns != 0][-RETURN_COUNT:], 252)
    return series


def load_groups():
    funds = load_columns("etfs")
    stocks = load_columns("uk_stocks")
    paths = sorted((REFERENCE_DIRECTORY / "ohlc").glob("*.csv"))
    bars = {path.stem: load_reference_bars(path.stem) for path in paths}
    closes = {
        name: ReturnSeries(series.log_returns, series.periods_per_year)
        for name, series in bars.items()
    }
    indices = load_columns("dax") | load_columns("wig20") | load_columns("brent_futures")
    return [
        SeriesGroup("Funds", {name: funds.pop(name) for name in FUNDS.split()}, 8.6),
        SeriesGroup("UK stocks", {name: stocks.pop(name) for name in STOCKS.split()}, 6.7),
        SeriesGroup("Assets with ranges", bars, 9.6),
        SeriesGroup("The same, closes alone", closes, 4.2),
        SeriesGroup("Used for the priors", funds | stocks | indices),
    ]


def score_arch(series, options):
    returns = 100 * series.log_returns
    model = arch_model(returns, o=1, dist="skewt", rescale=False, **options)
    parameters = model.fit(last_obs=len(returns) - SCORED_COUNT, disp="off").params.to_numpy()
    fixed = arch_model(returns, o=1, dist="skewt", rescale=False, **options).fix(parameters)
    log_densities = model.distribution.loglikelihood(
        parameters[-2:], fixed.resid, fixed.conditional_volatility**2, individual=True
    )
    return (log_densities[-SCORED_COUNT:] + np.log(100)).sum()


def score_model(series, model_name, context):
    model = MODELS[model_name]
    bar_count = len(series.log_returns)
    training_count = bar_count - SCORED_COUNT
    problem = CalibrationProblem(series.take_first_bars(training_count), NoOptions())
    [parameters] = model.methods["posterior_mode"].fit_windows(problem, [training_count], context)
    options = PredictionOptions(in_sample_count=training_count, first_bar=bar_count)
    return model.predict(series, parameters, options, context).log_densities[training_count:].sum()


def score_series(series, context):
    """Return the scores of arch's TARCH, its best model, and our two, less that of its GJR."""
    arch_scores = {name: score_arch(series, options) for name, options in ARCH_MODELS.items()}
    scores = [
        arch_scores["TARCH"],
        np.nanmax(list(arch_scores.values())),
        score_model(series, "score_driven", context),
        score_model(series, "ensemble", context),
    ]
    return np.array(scores) - arch_scores["GJR"]


def main():
    warnings.filterwarnings("ignore", module="arch")
    missed_targets = []
    print_header(
        "Series",
        "Count",
        "arch's TARCH",
        "Best of arch",
        "`score_driven`",
        "`ensemble`",
        "Its worst",
    )
    with ExecutionContext() as context:
        for label, series, min_mean_score in load_groups():
            scores = np.array([score_series(values, context) for values in series.values()])
            *means, mean = scores.mean(axis=0)
            ensemble_scores = scores[:, -1]
            standard_error = ensemble_scores.std(ddof=1) / len(series) ** 0.5
            worst_name = list(series)[ensemble_scores.argmin()]
            print_row(
                label,
                len(series),
                *(f"{value:.1f}" for value in means),
                f"{mean:.1f} ± {standard_error:.1f}",
                f"{ensemble_scores.min():.1f} ({worst_name})",
            )
            if mean < min_mean_score or ensemble_scores.min() < MIN_SCORE:
                missed_targets.append(label)
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
