"""Minimum-variance and equal-risk weights, against closed forms and optimality conditions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from volvane.core.analysis.allocation import (
    compute_equal_risk_weights,
    compute_minimum_variance_weights,
)

SOLVERS = [compute_minimum_variance_weights, compute_equal_risk_weights]


def sample_covariance(seed, asset_count, date_count):
    """Return a sample covariance with one factor, and volatilities from 0.2% to 100%."""
    rng = np.random.default_rng(seed)
    loadings = rng.uniform(-0.3, 1.5, asset_count)
    returns = (
        rng.normal(size=(date_count, asset_count)) + rng.normal(size=(date_count, 1)) * loadings
    )
    returns *= np.exp(rng.uniform(-6, 0, asset_count))
    return returns.T @ returns / date_count


def assert_minimum_variance(covariance, weights):
    """Check the Karush-Kuhn-Tucker conditions."""
    marginal_ratios = covariance @ weights / (weights @ covariance @ weights)
    assert weights.sum() == pytest.approx(1)
    assert weights.min() >= 0
    assert marginal_ratios.min() > 1 - 1e-3
    assert marginal_ratios[weights > 0] == pytest.approx(1, abs=1e-3)


def assert_equal_risk(covariance, weights):
    contributions = weights * (covariance @ weights)
    assert weights.sum() == pytest.approx(1)
    assert weights.min() > 0
    assert contributions == pytest.approx(contributions.mean(), rel=1e-4, abs=0)


@given(seed=st.integers(0, 2**32), asset_count=st.integers(1, 30))
def test_weights_satisfy_the_optimality_conditions(seed, asset_count):
    covariance = sample_covariance(seed, asset_count, date_count=100)
    assert_minimum_variance(covariance, compute_minimum_variance_weights(covariance))
    assert_equal_risk(covariance, compute_equal_risk_weights(covariance))


def test_500_assets_with_fewer_dates_are_solved():
    covariance = sample_covariance(0, asset_count=500, date_count=400)
    assert_minimum_variance(covariance, compute_minimum_variance_weights(covariance))
    assert_equal_risk(covariance, compute_equal_risk_weights(covariance))


def test_two_assets_match_the_closed_forms():
    covariance = np.array([[0.04, 0.018], [0.018, 0.01]])
    unconstrained = compute_minimum_variance_weights(covariance, is_long_only=False)
    assert unconstrained == pytest.approx([-4 / 7, 11 / 7])
    assert compute_minimum_variance_weights(covariance) == pytest.approx([0, 1])
    assert compute_equal_risk_weights(covariance) == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize("compute_weights", SOLVERS)
def test_duplicate_assets_get_equal_weights(compute_weights):
    covariance = np.array([[0.04, 0.0], [0.0, 0.01]])[np.ix_([0, 1, 1], [0, 1, 1])]
    weights = compute_weights(covariance)
    assert weights[1] == pytest.approx(weights[2], rel=1e-5)


@pytest.mark.parametrize("compute_weights", SOLVERS)
def test_perfect_hedge_is_found(compute_weights):
    covariance = np.array([[0.04, -0.02, 0], [-0.02, 0.01, 0], [0, 0, 0.09]])
    assert compute_weights(covariance) == pytest.approx([1 / 3, 2 / 3, 0], abs=1e-4)


@pytest.mark.parametrize("compute_weights", SOLVERS)
def test_asset_without_variance_takes_all_the_weight(compute_weights):
    assert compute_weights(np.diag([0.04, 0.0])) == pytest.approx([0, 1], abs=1e-5)
