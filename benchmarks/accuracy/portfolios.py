"""The one-day 99% value at risk of real portfolios, beside arch on each portfolio's own returns.

Both methods forecast the last 2,500 days at constant weights, and are refitted every 500 days.
"""

import tempfile

import numpy as np
import polars as pl
from arch import arch_model

from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.in_process_jobs import JobRunner
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.app.jobs.risk_report.job_type import RISK_REPORT
from volvane.core.analysis.score_tests import estimate_mean_score
from volvane.core.analysis.var_backtest import compute_quantile_losses

LEVEL = 0.99
TEST_BAR_COUNT = 2500
REFIT_BARS = 500
MIN_TRAINING_BAR_COUNT = 1000
RANDOM_PORTFOLIO_COUNT = 20
BREACH_RATE_RANGE = (0.008, 0.0125)
TEN_FUNDS = ("SPY", "EFA", "EEM", "TLT", "IEF", "GLD", "DBC", "VNQ", "HYG", "LQD")


def load_universe(name):
    """Return the series of each asset in `name`.csv that has enough closes, by symbol."""
    prices = pl.read_csv(REFERENCE_DIRECTORY / f"{name}.csv", infer_schema_length=None)
    frames = {symbol: prices.select("date", symbol).drop_nulls() for symbol in prices.columns[1:]}
    return {
        symbol: {"dates": frame["date"].to_list(), "closes": frame[symbol].to_list()}
        for symbol, frame in frames.items()
        if len(frame) > TEST_BAR_COUNT + MIN_TRAINING_BAR_COUNT
    }


def list_named_portfolios(stocks):
    """Return the weights by symbol of four typical portfolios, by title."""
    first_stocks = list(stocks)[:20]
    return {
        "SPY 60%, IEF 40%": {"SPY": 0.6, "IEF": 0.4},
        "Ten funds, 10% each": dict.fromkeys(TEN_FUNDS, 0.1),
        "Twenty UK stocks, 5% each": dict.fromkeys(first_stocks, 0.05),
        "The same, +10% and -10% in turn": dict(zip(first_stocks, [0.1, -0.1] * 10, strict=True)),
    }


def draw_portfolio(index, funds, stocks, rng):
    """Draw 2 to 20 funds, stocks or both. Every other portfolio has short positions."""
    symbols = [*(funds, stocks, funds | stocks)[index % 3]]
    asset_count = rng.integers(2, 21)
    weights = rng.dirichlet(np.ones(asset_count))
    if index % 2:
        weights *= rng.choice([-2, 2], asset_count)
    selected_symbols = rng.choice(symbols, asset_count, replace=False).tolist()
    return dict(zip(selected_symbols, weights.tolist(), strict=True))


def forecast_with_arch(returns):
    """Return the value at risk of the last returns, from TARCH with skewed t errors."""
    scale = 1 / returns[:-TEST_BAR_COUNT].std()
    model = arch_model(scale * returns, p=1, o=1, q=1, power=1, dist="skewt")
    forecasts = []
    for origin in range(len(returns) - TEST_BAR_COUNT, len(returns), REFIT_BARS):
        fit = model.fit(last_obs=origin, disp="off")
        variances = fit.forecast(start=origin - 1).variance.to_numpy()[:REFIT_BARS, 0]
        quantile = model.distribution.ppf(1 - LEVEL, fit.params.to_numpy()[-2:])
        forecasts.append(-(fit.params["mu"] + quantile * np.sqrt(variances)) / scale)
    return np.concatenate(forecasts)


def backtest_both_methods(runner, weights, universe):
    """Return the portfolio's losses, and the (2, bars) value at risk of Volvane and of arch."""
    request = {
        "holdings": [
            {"series": universe[symbol], "weight": weight} for symbol, weight in weights.items()
        ],
        "horizon": [1],
        "levels": [LEVEL],
        "paths": 2000,
        "refit_bars": REFIT_BARS,
    }
    panel = RISK_REPORT.load_inputs(runner.database, RISK_REPORT.request_schema(**request)).panel
    job = runner.run("risk-report", **request, holdout=TEST_BAR_COUNT / panel.returns.bar_count)
    table = runner.load_table(job, "backtest")
    log_returns = panel.returns.log_returns
    # arch starts where every asset has prices. An asset whose prices stop counts as cash.
    first_bar = np.isfinite(log_returns).argmax(axis=0).max()
    returns = np.expm1(np.nan_to_num(log_returns[first_bar:])) @ panel.positions.weights
    np.testing.assert_allclose(table["return"], returns[-TEST_BAR_COUNT:], atol=1e-12)
    forecasts = [table[f"value_at_risk_{LEVEL}"].to_numpy(), forecast_with_arch(returns)]
    return -returns[-TEST_BAR_COUNT:], np.array(forecasts)


def summarize_backtests(backtests):
    """Return both methods' breach rates, and their (2, portfolios, bars) quantile losses in bp."""
    losses, forecasts = (np.stack(arrays, axis=-2) for arrays in zip(*backtests, strict=True))
    quantile_losses = 1e4 * compute_quantile_losses(losses, forecasts, LEVEL)
    return (losses > forecasts).mean(axis=(1, 2)), quantile_losses


def print_backtests(title, backtests):
    rates, quantile_losses = summarize_backtests(backtests)
    mean_losses = quantile_losses.mean(axis=(1, 2))
    print_row(title, *(f"{rate:.2%}" for rate in rates), *(f"{loss:.3f}" for loss in mean_losses))


def main():
    funds = load_universe("etfs")
    stocks = load_universe("uk_stocks")
    rng = np.random.default_rng(0)
    print_header("Portfolio", "Breaches", "arch's", "Quantile loss, bp", "arch's")
    with tempfile.TemporaryDirectory() as directory:
        runner = JobRunner(directory)
        backtests = []
        for title, weights in list_named_portfolios(stocks).items():
            backtests.append(backtest_both_methods(runner, weights, funds | stocks))
            print_backtests(title, backtests[-1:])
        for index in range(RANDOM_PORTFOLIO_COUNT):
            weights = draw_portfolio(index, funds, stocks, rng)
            backtests.append(backtest_both_methods(runner, weights, funds | stocks))
    print_backtests("Twenty random portfolios", backtests[-RANDOM_PORTFOLIO_COUNT:])
    print_backtests("All", backtests)

    (breach_rate, _), (own_losses, peer_losses) = summarize_backtests(backtests)
    difference = estimate_mean_score((own_losses - peer_losses).mean(axis=0))
    win_count = (own_losses.mean(axis=1) < peer_losses.mean(axis=1)).sum()
    print(
        f"\nThe quantile loss less arch's is {difference.estimate:.3f} bp, with a standard error "
        f"of {difference.sd:.3f}. It is lower on {win_count} of {len(backtests)} portfolios."
    )
    missed_targets = [] if difference.estimate < 0 else ["quantile loss"]
    if not BREACH_RATE_RANGE[0] <= breach_rate <= BREACH_RATE_RANGE[1]:
        missed_targets.append("breach rate")
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
