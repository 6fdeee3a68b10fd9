"""The simulation of a portfolio, its tails and its contributions."""

import numpy as np
import pytest
from scipy import stats

from tests.support.joint_returns import apply_gjr, build_equal_correlations, simulate_dcc_residuals
from volvane.core.analysis.portfolio_risk.joint_model import fit_joint_model
from volvane.core.analysis.portfolio_risk.margins import Margin, MarginEstimator, ReturnPanel
from volvane.core.analysis.portfolio_risk.measures import allocate_risk, measure_risk
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.analysis.portfolio_risk.simulation import RiskSimulation
from volvane.core.analysis.portfolio_risk.tails import build_quantile_table, measure_tail
from volvane.core.numerics.execution_context import ExecutionContext

CONTEXT = ExecutionContext(thread_count=1)
LEVELS = np.array([0.95, 0.99])
LABELS = ["A", "B", "C", "D"]
VOLATILITIES = np.array([0.001, 0.002, 0.0015, 0.003])
WEIGHTS = np.array([0.7, 0.4, -0.3, 0.2])
GJR = {"omega": 2e-6, "alpha_1": 0.03, "gamma_1": 0.1, "beta_1": 0.9}


def build_simulation(log_returns, margins, weights, horizons=(1, 10), path_count=50_000):
    """Return a simulation with the known `margins`."""
    panel = ReturnPanel(log_returns=log_returns, periods_per_year=252)
    model = fit_joint_model(panel, margins, CONTEXT)
    estimator = MarginEstimator.from_name("garch")
    return RiskSimulation.from_model(
        model,
        Positions.from_weights(weights),
        [estimator.build_innovation_filter(margin) for margin in margins],
        CONTEXT,
        horizons=horizons,
        path_count=path_count,
        seed=0,
    )


def build_constant_simulation(log_returns, weights, **settings):
    margin = Margin.allocate(len(log_returns))
    margins = [
        margin._replace(volatilities=margin.volatilities + sd) for sd in log_returns.std(axis=0)
    ]
    return build_simulation(log_returns, margins, weights, **settings)


@pytest.fixture(scope="module")
def covariance():
    return build_equal_correlations(4, 0.4) * np.outer(VOLATILITIES, VOLATILITIES)


@pytest.fixture(scope="module")
def normal_simulation(covariance):
    log_returns = np.random.default_rng(0).multivariate_normal(np.zeros(4), covariance, 20_000)
    return build_constant_simulation(log_returns - log_returns.mean(axis=0), WEIGHTS)


@pytest.fixture(scope="module")
def normal_horizons(normal_simulation):
    return allocate_risk(normal_simulation, LEVELS, 252, LABELS, CONTEXT)


def test_normal_returns_give_the_closed_form(normal_horizons, covariance):
    bar_sd = np.sqrt(WEIGHTS @ covariance @ WEIGHTS)

    for horizon in normal_horizons:
        expected = {horizon.volatility: bar_sd * np.sqrt(252)}
        for risk in horizon.risk:
            quantile = stats.norm.ppf(risk.level)
            sd = bar_sd * np.sqrt(horizon.horizon)
            expected[risk.value_at_risk] = sd * quantile
            expected[risk.expected_shortfall] = sd * stats.norm.pdf(quantile) / (1 - risk.level)
        for figure, closed_form in expected.items():
            assert figure.sd < 0.02 * closed_form
            assert figure.estimate == pytest.approx(closed_form, abs=3 * figure.sd)


@pytest.mark.parametrize("measure", ["value_at_risk", "expected_shortfall"])
def test_contributions_add_up_and_follow_eulers_rule(normal_horizons, covariance, measure):
    expected_fractions = WEIGHTS * (covariance @ WEIGHTS) / (WEIGHTS @ covariance @ WEIGHTS)

    for risk in (risk for horizon in normal_horizons for risk in horizon.risk):
        contributions = np.array([getattr(row, measure) for row in risk.contributions])
        total = getattr(risk, measure).estimate
        assert contributions.sum() == pytest.approx(total, rel=1e-12)
        np.testing.assert_allclose(contributions / total, expected_fractions, atol=0.025)


def test_result_does_not_depend_on_the_threads(normal_simulation, normal_horizons):
    with ExecutionContext(thread_count=3) as context:
        assert allocate_risk(normal_simulation, LEVELS, 252, LABELS, context) == normal_horizons


@pytest.mark.parametrize("weights", [np.full(4, 0.25), np.array([1, -1, 0.5, -0.5])])
def test_paths_agree_with_a_simulation_of_the_whole_correlation_matrix(weights):
    rng = np.random.default_rng(1)
    target = build_equal_correlations(4, 0.4)
    residuals = simulate_dcc_residuals(target, 0.05, 0.92, 6000, rng)[:, 0]
    log_returns, next_variances = apply_gjr(residuals, np.full(4, 1e-4))
    next_variances *= [4, 1, 1, 0.5]
    volatilities = np.vstack([log_returns / residuals, np.sqrt(next_variances)])
    margin = Margin.allocate(len(log_returns))
    margins = [
        margin._replace(volatilities=path, values=GJR | {"v0": path[-1] ** 2})
        for path in volatilities.T
    ]
    simulation = build_simulation(log_returns, margins, weights, horizons=(15,))
    model = simulation.history.model

    [horizon] = measure_risk(simulation, LEVELS, 252, CONTEXT)

    a, b, fitted_target = model.dynamics
    future = simulate_dcc_residuals(fitted_target, a, b, 15, rng, 30_000, model.next_state)
    total_returns = (apply_gjr(future, next_variances)[0] + model.drifts).sum(axis=0)
    losses = -np.expm1(total_returns) @ weights
    for risk, quantile in zip(horizon.risk, np.quantile(losses, LEVELS), strict=True):
        shortfall = losses[losses > quantile].mean()
        for figure, expected in (
            (risk.value_at_risk, quantile),
            (risk.expected_shortfall, shortfall),
        ):
            assert figure.sd < 0.03 * expected
            assert figure.estimate == pytest.approx(expected, abs=3 * figure.sd)


def test_joint_crashes_reach_the_tail_and_the_contributions():
    rng = np.random.default_rng(2)
    log_returns = rng.normal(0, 0.01, (5000, 3))
    log_returns[::50, :2] -= 0.05
    simulation = build_constant_simulation(log_returns, np.full(3, 1 / 3), horizons=(1,))

    [horizon] = allocate_risk(simulation, [0.99], 252, LABELS[:3], CONTEXT)

    holding_losses = -np.expm1(log_returns) / 3
    tail = holding_losses[np.argsort(holding_losses.sum(axis=1))[-50:]]
    [risk] = horizon.risk
    assert risk.expected_shortfall.estimate == pytest.approx(tail.sum(axis=1).mean(), rel=0.1)
    contributions = [row.expected_shortfall for row in risk.contributions]
    np.testing.assert_allclose(contributions, tail.mean(axis=0), atol=0.0025)


@pytest.mark.parametrize("weights", [np.array([0.5, 0.5]), np.array([1.0, -1.0])])
def test_longer_horizons_allow_for_different_closing_hours(weights):
    rng = np.random.default_rng(3)
    half_days = rng.normal(0, 0.005, 2 * 5000 + 1)
    common_returns = [half_days[offset:][:10_000].reshape(-1, 2).sum(axis=1) for offset in (0, 1)]
    log_returns = np.transpose(common_returns) + rng.normal(0, 0.005, (5000, 2))
    simulation = build_constant_simulation(log_returns, weights, horizons=(1, 20), path_count=5000)

    horizons = measure_risk(simulation, [0.95], 252, CONTEXT)

    for horizon in horizons:
        sums = np.convolve(log_returns @ weights, np.ones(horizon.horizon), "valid")
        expected = sums.std() * np.sqrt(252 / horizon.horizon)
        assert horizon.volatility.estimate == pytest.approx(expected, rel=0.06)
    assert abs(np.log(horizons[1].volatility.estimate / horizons[0].volatility.estimate)) > 0.08


def test_single_asset_has_no_lag_term():
    shocks = np.random.default_rng(4).normal(0, 0.01, 1001)
    log_returns = (shocks[1:] + 0.5 * shocks[:-1])[:, None]

    simulation = build_constant_simulation(log_returns, np.ones(1))

    assert simulation.lag_autocorrelation == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("distribution", [stats.norm(), stats.t(4), stats.skewnorm(-4)])
def test_tail_estimates_are_unbiased_and_their_errors_are_realistic(distribution):
    rng = np.random.default_rng(5)
    quantile = distribution.ppf(0.99)
    expected = np.array([quantile, distribution.expect(lb=quantile, conditional=True)])
    samples = distribution.rvs((40, 2000), random_state=rng)

    tails = [measure_tail(build_quantile_table(sample), LEVELS[1:]) for sample in samples]

    estimates, unit_errors = np.array(tails)[..., 0].swapaxes(0, 1)
    np.testing.assert_allclose(estimates.mean(axis=0), expected - distribution.mean(), rtol=0.04)
    error_ratios = estimates.std(axis=0) / (unit_errors.mean(axis=0) / np.sqrt(2000))
    assert ((error_ratios > 0.6) & (error_ratios < 1.3)).all()
