"""The dynamic correlations, their target and the rolling covariance."""

import multiarch
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from multiarch._kernels import dcc_composite_loglik

from tests.support.joint_returns import apply_gjr, build_equal_correlations, simulate_dcc_residuals
from volvane.core.analysis.portfolio_risk.correlation_filter import CorrelationDynamics
from volvane.core.analysis.portfolio_risk.correlation_fit import PairLikelihood
from volvane.core.analysis.portfolio_risk.correlation_target import (
    estimate_correlation_target,
    scale_to_unit_diagonal,
)
from volvane.core.analysis.portfolio_risk.joint_model import (
    fit_joint_model,
    predict_covariances,
)
from volvane.core.analysis.portfolio_risk.margins import (
    Margin,
    MarginEstimator,
    ReturnPanel,
    fit_margins,
)
from volvane.core.numerics.execution_context import ExecutionContext, StoppedError

CONTEXT = ExecutionContext(thread_count=1)
A = 0.03
B = 0.95
TARGET = 0.6 ** np.abs(np.subtract.outer(np.arange(6), np.arange(6)))


@pytest.fixture(scope="module")
def log_returns():
    residuals = simulate_dcc_residuals(TARGET, A, B, 3000, np.random.default_rng(0))[:, 0]
    return apply_gjr(residuals, np.full(len(TARGET), 1e-4))[0]


@pytest.fixture(scope="module")
def oracle(log_returns):
    """The model of multiarch at the true parameters, on 300 bars."""
    model = multiarch.DCC(log_returns[:300], vol="gjr", estimator="composite", pairs="adjacent")
    return model.fix([0, 2e-6, 0.03, 0.1, 0.9] * len(TARGET) + [A, B])


def fit_model(log_returns):
    panel = ReturnPanel(log_returns=log_returns, periods_per_year=252)
    estimator = MarginEstimator.from_name("garch", {"gjr": True})
    margins = fit_margins(panel, estimator, [panel.bar_count], CONTEXT)
    return fit_joint_model(panel, margins, CONTEXT)


def test_filter_agrees_with_multiarch_at_equal_parameters(oracle):
    residuals = np.asarray(oracle.std_resid)
    dynamics = CorrelationDynamics(A, B, oracle.Qbar)
    vectors = np.random.default_rng(1).normal(size=residuals.shape)

    products = dynamics.multiply_correlations(residuals, vectors, CONTEXT)
    next_correlations = scale_to_unit_diagonal(dynamics.advance_state(oracle.Qbar, residuals))

    expected_products = np.matvec(oracle.conditional_correlation, vectors)
    np.testing.assert_allclose(products, expected_products, atol=1e-12)
    np.testing.assert_allclose(next_correlations, oracle.forecast(1)["correlation"][0], atol=1e-12)


@pytest.mark.parametrize("asset_count", [2, 20])
def test_composite_likelihood_agrees_with_multiarch(asset_count):
    rng = np.random.default_rng(2)
    residuals = rng.normal(size=(200, asset_count)) + rng.normal(size=(200, 1))
    residuals /= np.sqrt((residuals**2).mean(axis=0))
    residuals = residuals[:, np.argsort((residuals.T @ residuals).sum(axis=0))]
    target = residuals.T @ residuals / len(residuals)

    likelihood = PairLikelihood.from_neighbours(residuals, np.ones_like(residuals, bool), target)

    constant = len(residuals) * (asset_count - 1) * np.log(2 * np.pi)
    neighbours = np.array([(index, index + 1) for index in range(asset_count - 1)])
    expected = dcc_composite_loglik(residuals, target, target, neighbours, A, B, 0.0, 0.0, target)
    assert likelihood.compute_bar_terms(A, B).sum() - constant == pytest.approx(expected, abs=1e-8)


def test_fit_recovers_known_parameters(log_returns):
    model = fit_model(log_returns)

    estimates = model.estimates

    for name, true_value, max_sd in (("a", A, 0.004), ("b", B, 0.008)):
        assert estimates[name].sd < max_sd
        assert estimates[name].estimate == pytest.approx(true_value, abs=3 * estimates[name].sd)
    np.testing.assert_allclose(model.dynamics.target, TARGET, atol=0.12)


def test_fit_does_not_depend_on_the_order_of_the_assets(log_returns):
    order = [3, 0, 5, 1, 4, 2]

    covariance = fit_model(log_returns[:500]).next_covariance
    reordered_covariance = fit_model(log_returns[:500, order]).next_covariance

    np.testing.assert_allclose(reordered_covariance, covariance[order][:, order], rtol=1e-5)


def test_late_asset_has_its_correlation_and_leaves_the_others_their_history(log_returns):
    panel = log_returns[:1000, :3].copy()
    panel[:, 2] = 0.95 * panel[:, 0] + np.random.default_rng(3).normal(0, 0.003, 1000)
    panel[:-40, 2] = np.nan

    model = fit_model(panel)

    assert model.next_correlations[0, 2] > 0.85
    np.testing.assert_array_equal(model.volatilities[:, :2], fit_model(panel[:, :2]).volatilities)


def test_volatility_allows_for_stale_prices_only_while_they_last():
    log_returns = np.random.default_rng(7).normal(0, 0.01, (1500, 1))
    log_returns[:1000][np.arange(1000) % 4 > 0] = 0

    volatilities = fit_model(log_returns).volatilities[:, 0]

    assert volatilities[300:1000].mean() == pytest.approx(0.005, rel=0.1)
    assert volatilities[1050:].mean() == pytest.approx(0.01, rel=0.1)


def test_shrinkage_is_accurate_and_well_conditioned_with_more_assets_than_bars():
    rng = np.random.default_rng(4)
    loadings = rng.uniform(0.3, 0.8, 150)
    true_correlations = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    residuals = rng.multivariate_normal(np.zeros(150), true_correlations, 60)

    target = estimate_correlation_target(residuals, np.ones_like(residuals, bool))

    sample_error = np.linalg.norm(np.corrcoef(residuals.T) - true_correlations)
    assert np.linalg.norm(target - true_correlations) < 0.85 * sample_error
    assert np.linalg.cond(target) < 1e4


def test_shrinkage_spares_a_close_hedge():
    rng = np.random.default_rng(5)
    residuals = rng.multivariate_normal(np.zeros(10), build_equal_correlations(10, 0.2), 250)
    residuals[:, 1] = residuals[:, 0] + rng.normal(0, 0.03, 250)

    target = estimate_correlation_target(residuals, np.ones_like(residuals, bool))

    assert 1 - target[0, 1] == pytest.approx(1 - np.corrcoef(residuals.T)[0, 1], rel=0.05)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 79), st.integers(0, 80)), min_size=1, max_size=12))
def test_target_is_a_correlation_matrix_for_any_lifetimes(lifetimes):
    starts, lengths = np.transpose(lifetimes)
    bars = np.arange(80)[:, None]
    is_observed = (bars >= starts) & (bars < starts + lengths)
    rng = np.random.default_rng(6)
    residuals = (rng.normal(size=is_observed.shape) + 3 * rng.normal(size=(80, 1))) * is_observed

    target = estimate_correlation_target(residuals, is_observed)

    np.testing.assert_allclose(target, target.T)
    np.testing.assert_allclose(target.diagonal(), 1)
    assert np.linalg.eigvalsh(target).min() > 0


def test_predicted_covariances_do_not_depend_on_later_returns(log_returns):
    original = log_returns[:400, :3].copy()
    original[:170, 2] = np.nan
    original[100:103, 0] = 0
    changed = original.copy()
    changed[310:] *= -3
    changed[330:, 0] = 0
    bars = [150, 180, 250, 310, 311]

    covariances, changed_covariances = (
        np.array(
            [
                *predict_covariances(
                    ReturnPanel(log_returns=returns, periods_per_year=252), bars, 100, CONTEXT
                )
            ]
        )
        for returns in (original, changed)
    )

    np.testing.assert_allclose(changed_covariances[:-1], covariances[:-1], rtol=1e-9)
    assert not np.allclose(changed_covariances[-1], covariances[-1], rtol=1e-3, atol=0)
    assert (covariances[:, 2, 2] > 0).tolist() == [False, False, True, True, True]


def test_fit_stops_on_request(log_returns):
    context = ExecutionContext(thread_count=1)
    context.request_stop()
    panel = ReturnPanel(log_returns=log_returns, periods_per_year=252)

    margin = Margin.allocate(3000)._replace(volatilities=np.full(3001, 0.01))
    with pytest.raises(StoppedError):
        fit_joint_model(panel, [margin] * 6, context)
