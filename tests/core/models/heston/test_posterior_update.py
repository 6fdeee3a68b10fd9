"""Updating a posterior from an earlier fit."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from tests.support.samples import simulate_index_returns
from volvane.core.models import MODELS
from volvane.core.models.base import SAMPLE_TABLE, CalibrationProblem, PreviousFit
from volvane.core.models.heston.likelihood import REFERENCE_LEVEL, Likelihood
from volvane.core.models.heston.posterior_sample import PosteriorSample
from volvane.core.models.heston.posterior_update import count_dropped_bars
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries

METHOD = MODELS["heston"].methods["bayes"]
RETURNS = simulate_index_returns()
OLD_SERIES = ReturnSeries(RETURNS[:480], 252)


def fit_series(series, previous=None):
    problem = CalibrationProblem(series, METHOD.options_schema(), previous=previous)
    with ExecutionContext(1) as context:
        return METHOD.fit(problem, context)


@cache
def fit_old_series():
    return fit_series(OLD_SERIES)


def update_old_fit(returns):
    previous = PreviousFit.from_calibration(OLD_SERIES, fit_old_series())
    return fit_series(ReturnSeries(returns, 252), previous)


def compute_log_posterior(fit, returns, parameters):
    """Evaluate the whole series at the reference level, with SciPy's densities of the priors."""
    likelihood = Likelihood(ReturnSeries(returns, 252), ExecutionContext(1))
    likelihood.working_level = REFERENCE_LEVEL
    log_posterior = likelihood(likelihood.build_parameter_rows(parameters))
    for name, prior in fit.priors.items():
        if prior.distribution == "normal":
            log_posterior += stats.norm.logpdf(parameters[name], prior.mean, prior.sd)
        elif prior.distribution == "lognormal":
            log_posterior += stats.lognorm.logpdf(
                parameters[name], prior.log_sd, scale=prior.median
            )
    return log_posterior


@pytest.mark.parametrize("start", [0, 5], ids=["growing", "rolling"])
def test_weights_are_the_ratio_of_the_two_posteriors(start):
    returns = RETURNS[start:485]
    fit = update_old_fit(returns)
    sample = PosteriorSample(fit.tables[SAMPLE_TABLE])
    parameters = {name: column[:100] for name, column in sample.parameters.items()}

    log_ratios = compute_log_posterior(fit, returns, parameters)
    log_ratios -= compute_log_posterior(fit_old_series(), OLD_SERIES.log_returns, parameters)

    assert fit.diagnostics["updated"]
    assert log_ratios.std() > 0.05
    np.testing.assert_allclose(softmax(sample.log_weights[:100]), softmax(log_ratios), rtol=0.02)


def test_update_agrees_with_a_fresh_fit():
    updated_fit = update_old_fit(RETURNS[3:490])
    fresh_fit = fit_series(ReturnSeries(RETURNS[3:490], 252))

    assert updated_fit.diagnostics["updated"]
    assert not fresh_fit.diagnostics["updated"]
    for name, expected in fresh_fit.parameters.items():
        estimate = updated_fit.parameters[name].estimate
        assert estimate == pytest.approx(expected.estimate, abs=0.25 * expected.sd)


@pytest.mark.parametrize(
    "returns",
    [
        np.append(RETURNS[:480], [-0.09, 0.08, -0.1]),
        np.concatenate(
            [RETURNS[:100], np.add(RETURNS[100:102], [0.001, -0.001]), RETURNS[102:481]]
        ),
    ],
    ids=["uneven weights", "corrected close"],
)
def test_fit_is_fresh_when_an_update_would_be_wrong(returns):
    fit = update_old_fit(returns)

    assert not fit.diagnostics["updated"]
    assert fit.parameters == fit_series(ReturnSeries(returns, 252)).parameters


@given(start=st.integers(0, 20), stop=st.integers(470, 500))
def test_window_matches_only_if_it_keeps_the_last_old_return(start, stop):
    new_series = replace(OLD_SERIES, log_returns=RETURNS[start:stop])
    assert count_dropped_bars(OLD_SERIES, new_series) == (start if stop >= 480 else None)
