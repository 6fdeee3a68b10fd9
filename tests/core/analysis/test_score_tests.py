import numpy as np
import pytest
from arch.bootstrap import MCS
from statsmodels.regression.linear_model import OLS

from volvane.core.analysis.score_tests import (
    compute_confidence_set_p_values,
    estimate_total_score,
    run_diebold_mariano_test,
)


def test_total_score_has_the_newey_west_standard_error():
    scores = np.convolve(np.random.default_rng(0).normal(size=400), [1, 0.6, 0.3], "same")
    regression = OLS(scores, np.ones(400)).fit(cov_type="HAC", cov_kwds={"maxlags": 8})
    assert estimate_total_score(scores).sd == pytest.approx(400 * regression.bse[0])


def test_diebold_mariano_matches_a_regression_with_newey_west_errors():
    differences = np.convolve(np.random.default_rng(1).normal(0.05, 1, 400), [1, 0.5], "same")
    regression = OLS(differences, np.ones(400)).fit(cov_type="HAC", cov_kwds={"maxlags": 8})
    test = run_diebold_mariano_test(differences)
    assert test.statistic == pytest.approx(regression.tvalues[0])
    assert test.p_value == pytest.approx(regression.pvalues[0])


def test_confidence_set_matches_arch():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=500) + rng.normal(size=(5, 500)) * np.linspace(0.5, 1, 5)[:, None]
    noise[:, 1:] += 0.4 * noise[:, :-1]
    mean_scores = np.array([0, -0.05, -0.1, -0.17, -0.4])
    scores = noise - noise.mean(axis=1, keepdims=True) + mean_scores[:, None]
    oracle = MCS(-scores.T, size=0.1, reps=4000, block_size=8, bootstrap="circular", seed=0)
    oracle.compute()
    expected = oracle.pvalues.sort_index()["Pvalue"].to_numpy()
    standard_errors = np.sqrt(expected * (1 - expected) * (1 / 4000 + 1 / 2000))
    p_values = compute_confidence_set_p_values(scores, seed=0)
    assert 0.01 < expected[3] < expected[2] < expected[1] < 0.9
    assert np.all(np.abs(p_values - expected) <= 4 * standard_errors + 1e-3)


def test_identical_models_are_both_in_the_confidence_set():
    scores = np.random.default_rng(0).normal(size=100)
    assert compute_confidence_set_p_values(np.array([scores, scores]), seed=0).tolist() == [1, 1]
