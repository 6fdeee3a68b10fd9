"""Risk reports beyond one bar: ten-day breaches on real prices, and the coverage of intervals."""

import tempfile
from dataclasses import replace

import numpy as np

from benchmarks.accuracy.portfolios import TEST_BAR_COUNT, list_named_portfolios, load_universe
from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.in_process_jobs import JobRunner
from tests.support.joint_returns import apply_gjr, build_equal_correlations
from volvane.app.jobs.risk_report.job_type import RISK_REPORT
from volvane.core.analysis.portfolio_risk.joint_model import fit_joint_model
from volvane.core.analysis.portfolio_risk.margins import MarginEstimator, ReturnPanel, fit_margins
from volvane.core.analysis.portfolio_risk.measures import measure_risk
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.analysis.portfolio_risk.simulation import RiskSimulation
from volvane.core.numerics.execution_context import ExecutionContext

CONTEXT = ExecutionContext()
HORIZONS = (1, 10)
LEVELS = (0.95, 0.99)
HISTORY_BAR_COUNT = 1260
PATH_COUNT = 4000
HISTORY_COUNT = 200
TRUE_PATH_COUNT = 40_000
MIN_COVERAGE = 0.88
BREACH_RATE_RANGE = (0.035, 0.065)  # at the level 0.95
SIMULATED_WEIGHTS = np.array([0.5, 0.3, -0.2, 0.4])


def measure_portfolio(panel, weights):
    """Fit `panel` as a default report does, and return the `HORIZONS` of `weights`."""
    estimator = MarginEstimator.from_name()
    margins = fit_margins(panel, estimator, [panel.bar_count], CONTEXT)
    simulation = RiskSimulation.from_model(
        fit_joint_model(panel, margins, CONTEXT),
        Positions.from_weights(weights),
        [estimator.build_innovation_filter(margin) for margin in margins],
        CONTEXT,
        horizons=HORIZONS,
        path_count=PATH_COUNT,
        seed=0,
    )
    return measure_risk(simulation, LEVELS, panel.periods_per_year, CONTEXT)


def list_ten_day_breaches(panel, weights):
    """Return (periods, levels) flags, each forecast from the five years before its period."""
    breaches = []
    for origin in range(panel.bar_count - TEST_BAR_COUNT, panel.bar_count, HORIZONS[-1]):
        history = replace(panel, log_returns=panel.log_returns[origin - HISTORY_BAR_COUNT : origin])
        risks = measure_portfolio(history, weights)[-1].risk
        loss = -np.expm1(panel.log_returns[origin : origin + HORIZONS[-1]].sum(axis=0)) @ weights
        breaches.append([loss > risk.value_at_risk.estimate for risk in risks])
    return np.array(breaches)


def check_real_portfolios():
    """Print the table of ten-day breaches, and return missed targets."""
    stocks = load_universe("uk_stocks")
    universe = load_universe("etfs") | stocks
    print_header("Portfolio", *(f"Ten-day breaches at {level:.0%}" for level in LEVELS))
    rates = []
    with tempfile.TemporaryDirectory() as directory:
        database = JobRunner(directory).database
        for title, weights in list_named_portfolios(stocks).items():
            holdings = [{"series": universe[name], "weight": weights[name]} for name in weights]
            panel = RISK_REPORT.load_inputs(
                database, RISK_REPORT.request_schema(holdings=holdings)
            ).panel
            rates.append(list_ten_day_breaches(panel.returns, panel.positions.weights).mean(axis=0))
            print_row(title, *(f"{rate:.1%}" for rate in rates[-1]))
    mean_rates = np.mean(rates, axis=0)
    print_row("All", *(f"{rate:.1%}" for rate in mean_rates))
    is_met = BREACH_RATE_RANGE[0] <= mean_rates[0] <= BREACH_RATE_RANGE[1]
    return [] if is_met else ["ten-day breaches"]


def draw_residuals(shape, rng):
    """Draw z of four assets from Student's t with 6 degrees of freedom and correlations of 0.4."""
    normals = rng.multivariate_normal(np.zeros(4), build_equal_correlations(4, 0.4), shape)
    return normals * np.sqrt(4 / rng.chisquare(6, (*shape, 1)))


def compare_with_truth(rng):
    """Return the relative error of each figure of one simulated history, and if it is covered."""
    log_returns, variances = apply_gjr(draw_residuals((HISTORY_BAR_COUNT,), rng), np.full(4, 1e-4))
    future, _ = apply_gjr(draw_residuals((HORIZONS[-1], TRUE_PATH_COUNT), rng), variances)
    panel = ReturnPanel(log_returns=log_returns, periods_per_year=252)
    rows = []
    for horizon in measure_portfolio(panel, SIMULATED_WEIGHTS):
        returns = future[: horizon.horizon]
        losses = -np.expm1(returns.sum(axis=0)) @ SIMULATED_WEIGHTS
        quantile = np.quantile(losses, LEVELS[-1])
        rows += [
            (figure.estimate / true_value - 1, figure.lower <= true_value <= figure.upper)
            for figure, true_value in (
                (horizon.volatility, (returns @ SIMULATED_WEIGHTS).std() * np.sqrt(252)),
                (horizon.risk[-1].value_at_risk, quantile),
                (horizon.risk[-1].expected_shortfall, losses[losses > quantile].mean()),
            )
        ]
    return rows


def check_intervals():
    """Print the table of errors and coverage, and return missed targets."""
    rng = np.random.default_rng(0)
    errors, is_covered = np.transpose([compare_with_truth(rng) for _ in range(HISTORY_COUNT)])
    titles = [
        f"{bar_count}-bar {measure}"
        for bar_count in HORIZONS
        for measure in ("volatility", "value at risk", "expected shortfall")
    ]
    print_header("Figure", "Mean error", "Its standard deviation", "Coverage")
    for title, row, flags in zip(titles, errors, is_covered, strict=True):
        print_row(title, f"{row.mean():+.1%}", f"{row.std():.1%}", f"{flags.mean():.0%}")
    return ["coverage"] if is_covered.mean(axis=1).min() < MIN_COVERAGE else []


if __name__ == "__main__":
    report_missed_targets(check_intervals() + check_real_portfolios())
