import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

from tests.support.calibration_helpers import (
    fit_model,
    get_point_estimates,
    get_warning_codes,
    simulate_model,
)
from tests.support.reference_data import PAPER_WINDOW, load_reference_returns
from volvane.core.models import MODELS

MODEL = "latent_drift"
DT = 1 / 252
PAPER_PARAMETERS = MODELS[MODEL].example_parameters
START_OPTIONS = ["stationary", "mean"]


def simulate_returns(step_count, seed=0, **overrides):
    """Return one path of log returns at `PAPER_PARAMETERS` with `overrides`."""
    returns, _ = simulate_model(MODEL, step_count, seed=seed, **PAPER_PARAMETERS | overrides)
    return returns[0]


def compute_dense_log_likelihood(returns, sigma, reversion, mu_bar, sigma_mu, start="stationary"):
    """Return the log density of `returns` as one multivariate normal vector."""
    times = np.arange(len(returns)) * DT
    drift_kernel = np.exp(-reversion * np.abs(times[:, None] - times))
    if start == "mean":
        drift_kernel -= np.exp(-reversion * (times[:, None] + times))
    noise_covariance = sigma**2 * DT * np.eye(len(times))
    drift_covariance = DT**2 * sigma_mu**2 / (2 * reversion) * drift_kernel
    mean = np.full(len(times), (mu_bar - sigma**2 / 2) * DT)
    return stats.multivariate_normal.logpdf(returns, mean, noise_covariance + drift_covariance)


@given(
    reversion=st.floats(0.01, 50),
    sigma_mu=st.floats(0, 5),
    sigma=st.floats(0.05, 0.5),
    start=st.sampled_from(START_OPTIONS),
)
def test_likelihood_equals_the_dense_gaussian_density(reversion, sigma_mu, sigma, start):
    returns = simulate_returns(150)
    parameters = {"sigma": sigma, "reversion": reversion, "mu_bar": 0.03, "sigma_mu": sigma_mu}
    calibration = fit_model(MODEL, "fixed", returns, parameters=parameters, start=start)
    expected = compute_dense_log_likelihood(returns, **parameters, start=start)
    assert calibration.log_likelihood == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("prefix", ["filtered", "smoothed"])
def test_drift_estimates_match_statsmodels(prefix):
    returns = simulate_returns(1000)
    a = np.exp(-1.386 * DT)
    reference_model = UnobservedComponents(
        returns / DT - (0.05 - 0.1**2 / 2), irregular=True, autoregressive=1
    )
    reference_model.ssm.tolerance = 0
    reference = reference_model.smooth([0.1**2 / DT, 0.5**2 * (1 - a * a) / (2 * 1.386), a])
    expected_drift = 0.05 + getattr(reference, f"{prefix}_state")[0]
    expected_variance = getattr(reference, f"{prefix}_state_cov")[0, 0]

    states = fit_model(MODEL, "fixed", returns, parameters=PAPER_PARAMETERS).states
    drift = states[f"{prefix}_drift"]
    drift_sd = (states[f"{prefix}_drift_upper"] - drift) / stats.norm.ppf(0.975)
    assert drift == pytest.approx(expected_drift, abs=1e-9)
    assert drift_sd**2 == pytest.approx(expected_variance, rel=1e-8)


def test_mle_is_a_local_maximum_of_the_dense_likelihood():
    returns = simulate_returns(300, sigma_mu=2, reversion=8)
    calibration = fit_model(MODEL, "mle", returns)
    estimates = get_point_estimates(calibration)
    assert calibration.log_likelihood == pytest.approx(
        compute_dense_log_likelihood(returns, **estimates), abs=1e-8
    )
    reference = optimize.minimize(
        lambda values: -compute_dense_log_likelihood(returns, *values),
        list(estimates.values()),
        bounds=[(0.01, 1), (0.01, 50), (-5, 5), (0.01, 10)],
    )
    assert -reference.fun < calibration.log_likelihood + 1e-4


@given(
    seed=st.integers(0, 30),
    sigma_mu=st.sampled_from([0, 0.1, 0.5, 3]),
    initial_reversion=st.floats(0.01, 50),
    start=st.sampled_from(START_OPTIONS),
)
def test_em_never_decreases_the_likelihood(seed, sigma_mu, initial_reversion, start):
    returns = simulate_returns(400, seed=seed, sigma_mu=sigma_mu)
    calibration = fit_model(MODEL, "em", returns, start=start, initial_reversion=initial_reversion)
    trace = calibration.tables["iterations"]
    assert np.diff(trace["log_likelihood"]).min() > -1e-9

    last_iterate = {name: trace[name][-1] for name in ("reversion", "mu_bar", "sigma_mu")}
    last_iterate["sigma"] = calibration.parameters["sigma"].estimate
    expected = fit_model(MODEL, "fixed", returns, parameters=last_iterate, start=start)
    assert trace["log_likelihood"][-1] == pytest.approx(expected.log_likelihood, abs=1e-8)


@pytest.mark.parametrize("start", START_OPTIONS)
def test_em_converges_to_the_maximum_at_fixed_sigma(start):
    returns = simulate_returns(5000)
    calibration = fit_model(MODEL, "em", returns, start=start)
    sigma = calibration.parameters["sigma"].estimate

    def compute_negative_log_likelihood(values):
        parameters = dict(zip(("reversion", "mu_bar", "sigma_mu"), values, strict=True))
        parameters["sigma"] = sigma
        fixed = fit_model(MODEL, "fixed", returns, parameters=parameters, start=start)
        return -fixed.log_likelihood

    reference = optimize.minimize(
        compute_negative_log_likelihood, [1, 0, 0.3], bounds=[(0.01, 50), (-1, 1), (0.01, 5)]
    )
    assert calibration.log_likelihood == pytest.approx(-reference.fun, abs=0.01)


def test_white_noise_has_no_moving_drift_and_no_half_life():
    calibration = fit_model(MODEL, "mle", np.random.default_rng(0).normal(0, 0.01, 2520))
    assert "No moving drift detected" in calibration.warnings[0].message
    assert calibration.derived["half_life_years"].estimate is None
    assert calibration.parameters["sigma_mu"].lower == 0


@pytest.mark.long
def test_drift_detection_controls_false_positives_under_volatility_clustering():
    heston_parameters = {"mu": 0.05, "kappa": 2, "theta": 0.04, "sigma": 0.9, "rho": -0.7}
    paths, _ = simulate_model("heston", 1260, path_count=1000, **heston_parameters)
    diagnostics = [fit_model(MODEL, "mle", returns).diagnostics for returns in paths]
    threshold_only_rate = np.mean([entry["likelihood_ratio_above_4"] for entry in diagnostics])
    false_positive_rate = np.mean([entry["moving_drift"] for entry in diagnostics])
    assert threshold_only_rate > 0.1
    assert false_positive_rate <= 0.07


def test_drift_detection_finds_a_simulated_moving_drift():
    paths, _ = simulate_model(MODEL, 5000, path_count=8)
    detections = [fit_model(MODEL, "mle", returns).diagnostics["moving_drift"] for returns in paths]
    assert detections == [True] * 8


@pytest.mark.parametrize(("name", "expected_ratio"), [("sp500", 0), ("dax", 1.0), ("wig20", 0.4)])
def test_likelihood_ratio_of_an_index_matches_the_reference(shared, name, expected_ratio):
    calibration = fit_model(MODEL, "mle", load_reference_returns(name, **PAPER_WINDOW))
    assert calibration.diagnostics["likelihood_ratio"] == pytest.approx(expected_ratio, abs=0.05)


def test_em_detects_no_moving_drift_in_brent(shared):
    returns = load_reference_returns("brent_futures", start="2014-11-01", end="2024-11-30")
    calibration = fit_model(MODEL, "em", returns)
    assert calibration.parameters["sigma"].estimate == pytest.approx(0.406, abs=0.003)
    assert "no_moving_drift" in get_warning_codes(calibration)
