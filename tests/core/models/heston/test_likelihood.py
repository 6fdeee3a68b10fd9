import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from tests.oracles.continuous_bates import run_particle_filter, simulate_bates
from tests.oracles.dense_lattice import compute_dense_log_likelihood
from tests.support.calibration_helpers import fit_model
from tests.support.regimes import REGIMES
from tests.support.samples import BATES, HESTON, simulate_index_returns
from volvane.core.errors import InputError
from volvane.core.models.heston.dynamics import (
    Dynamics,
    compute_transition_parameters,
    evaluate_variance_transition,
)
from volvane.core.models.heston.likelihood import LEVEL_TOLERANCE, REFERENCE_LEVEL, Likelihood
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH, load, store
from volvane.core.series import ReturnSeries

DT = 1 / 252
NO_JUMPS = {"jump_intensity": 0.0, "jump_mean": 0.0, "jump_sd": 0.0}


def run_lattice_filter(returns, parameters, periods_per_year=252):
    """Return the result of method `fixed`, under Bates if `parameters` has jumps."""
    model = "bates" if "jump_sd" in parameters else "heston"
    return fit_model(model, "fixed", returns, periods_per_year, parameters=parameters)


@numba.njit
def evaluate_transitions(model, opening_volatility, closing_volatilities):
    """Return the three outputs of `evaluate_variance_transition` as rows of an array."""
    column_count = len(closing_volatilities)
    outputs = np.empty((3, column_count))
    transition = compute_transition_parameters(model)
    opening_volatilities = np.full(SIMD_WIDTH, opening_volatility)
    for offset in range(0, column_count, SIMD_WIDTH):
        vectors = evaluate_variance_transition(
            transition, load(opening_volatilities, 0), load(closing_volatilities, offset)
        )
        for row, vector in enumerate(vectors):
            store(outputs, row * column_count + offset, vector)
    return outputs


@pytest.mark.parametrize(
    ("kappa", "sigma", "dt"), [(5.0, 0.5, DT), (2.0, 0.9, DT), (8.0, 0.6, 1 / 12)]
)
@pytest.mark.parametrize("opening_volatility", [0.02, 0.2])
def test_transition_matches_the_density_and_moments_of_the_square_root_process(
    kappa, sigma, dt, opening_volatility
):
    theta = 0.04
    v0 = opening_volatility**2
    decay = np.exp(-kappa * dt)
    scale = sigma**2 * (1 - decay) / (4 * kappa)
    distribution = stats.ncx2(4 * kappa * theta / sigma**2, v0 * decay / scale, scale=scale)
    closing = np.sqrt(distribution.ppf((np.arange(4000) + 0.5) / 4000))  # equiprobable
    model = Dynamics(mu=0.0, kappa=kappa, theta=theta, sigma=sigma, rho=0.0, dt=dt, **NO_JUMPS)
    log_densities, integral_means, integral_variances = evaluate_transitions(
        model, opening_volatility, closing
    )
    expected_log_densities = distribution.logpdf(closing**2) + np.log(2 * closing)
    np.testing.assert_allclose(log_densities, expected_log_densities, atol=5e-5)

    times = (np.arange(2000) + 0.5) * dt / 2000
    mean_variance_path = theta + (v0 - theta) * np.exp(-kappa * times)
    assert integral_means.mean() == pytest.approx(mean_variance_path.mean() * dt, rel=1e-3)
    # A shock at time t moves the integral by sigma sqrt(v) (1 - exp(-kappa (dt - t))) / kappa.
    sensitivities = sigma * -np.expm1(-kappa * (dt - times)) / kappa
    expected_variance = (mean_variance_path * sensitivities**2).mean() * dt
    total_variance = integral_variances.mean() + integral_means.var()
    assert total_variance == pytest.approx(expected_variance, rel=5e-3)


@pytest.mark.parametrize("regime_name", REGIMES)
def test_filter_agrees_with_a_particle_filter_of_the_continuous_model(regime_name):
    regime = REGIMES[regime_name]
    rng = np.random.default_rng(3)
    dt = 1 / regime.periods_per_year
    returns, _, _ = simulate_bates(regime.bates, bar_count=100, dt=dt, rng=rng)
    result = run_lattice_filter(returns, regime.get_parameters("bates"), regime.periods_per_year)
    oracle_runs = [
        run_particle_filter(regime.bates, returns, dt, rng, particle_count=2000, substep_count=12)
        for _ in range(5)
    ]
    log_likelihoods, volatilities, jump_probabilities = map(
        np.array, zip(*oracle_runs, strict=True)
    )
    tolerance = 0.3 + 3 * log_likelihoods.std(ddof=1) / np.sqrt(5)
    assert result.log_likelihood == pytest.approx(log_likelihoods.mean(), abs=tolerance)
    volatility_errors = result.states["filtered_volatility"] - volatilities.mean(axis=0)
    assert np.abs(volatility_errors).mean() < 0.01 * np.sqrt(regime.bates.theta)
    jump_errors = result.states["filtered_jump_probability"] - jump_probabilities.mean(axis=0)
    assert np.abs(jump_errors).max() < 0.04


@pytest.mark.parametrize("parameters", [HESTON, BATES], ids=["heston", "bates"])
def test_likelihood_tends_to_mertons_as_sigma_tends_to_zero(parameters):
    returns = simulate_index_returns()
    jump_counts = np.arange(8)[:, None]
    values = NO_JUMPS | parameters
    means = (values["mu"] - values["theta"] / 2) * DT + jump_counts * values["jump_mean"]
    sds = np.sqrt(values["theta"] * DT + jump_counts * values["jump_sd"] ** 2)
    log_weights = stats.poisson.logpmf(jump_counts, values["jump_intensity"] * DT)
    expected = logsumexp(stats.norm.logpdf(returns, means, sds) + log_weights, axis=0).sum()
    result = run_lattice_filter(returns, parameters | {"sigma": 1e-5})
    assert result.log_likelihood == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("sigma", [1e-6, 1e-3, 0.5])
@pytest.mark.parametrize(("kappa", "rho"), [(5.0, -0.7), (50.0, -0.95)])
def test_float32_level_agrees_with_float64_at_any_sigma(sigma, kappa, rho):
    series = ReturnSeries(simulate_index_returns(), 252)
    likelihood = Likelihood(series, ExecutionContext(1))
    rows = likelihood.build_parameter_rows(BATES | {"kappa": kappa, "sigma": sigma, "rho": rho})
    likelihood.working_level = REFERENCE_LEVEL - 1
    actual = likelihood(rows)
    likelihood.working_level = REFERENCE_LEVEL
    assert actual == pytest.approx(likelihood(rows), abs=LEVEL_TOLERANCE)


@pytest.mark.parametrize("overrides", [{"jump_intensity": 0.0}, {"jump_mean": 0.0, "jump_sd": 0.0}])
def test_bates_without_jumps_equals_heston(overrides):
    heston = run_lattice_filter(simulate_index_returns(), HESTON)
    bates = run_lattice_filter(simulate_index_returns(), BATES | overrides)
    assert bates.log_likelihood == pytest.approx(heston.log_likelihood, abs=0.005)


@pytest.mark.parametrize("parameters", [HESTON, BATES], ids=["heston", "bates"])
def test_likelihood_of_a_crash_agrees_with_a_dense_lattice(parameters):
    returns = np.random.default_rng(0).normal(0, 0.01, 120)
    returns[60] = np.log(0.75)
    parameters = parameters | {"theta": 0.03, "sigma": 0.3}
    result = run_lattice_filter(returns, parameters)
    expected = compute_dense_log_likelihood(returns, DT, **parameters)
    assert result.log_likelihood == pytest.approx(expected, abs=0.3)
    for name, column in result.states.items():
        assert column[~np.isfinite(column)].tolist() == [], name


def test_likelihood_underflow_raises_input_error():
    with pytest.raises(InputError, match="theta is an annual variance"):
        run_lattice_filter(simulate_index_returns(), HESTON | {"theta": 1e-8, "sigma": 1e-5})


@given(
    kappa=st.floats(0.05, 100),
    volatility=st.floats(0.1, 1),
    sigma=st.floats(0.01, 4),
    rho=st.floats(-0.99, 0.99),
    jump_intensity=st.floats(0, 60),
)
def test_state_invariants_hold_at_any_parameters(volatility, **overrides):
    parameters = BATES | overrides | {"theta": volatility**2}
    result = run_lattice_filter(simulate_index_returns(40), parameters)
    assert np.isfinite(result.log_likelihood)
    states = result.states
    for name in ("filtered_volatility", "smoothed_volatility"):
        assert states[f"{name}_lower"].min() >= 0, name
        assert (states[name] - states[f"{name}_lower"]).min() >= 0, name
        assert (states[f"{name}_upper"] - states[name]).min() >= 0, name
    assert states["jump_probability"].min() >= 0
    assert states["jump_probability"].max() <= 1
    assert states["smoothed_volatility"][-1] == pytest.approx(states["filtered_volatility"][-1])


def test_filtered_states_do_not_depend_on_later_returns():
    returns = simulate_index_returns(500)
    full_states = run_lattice_filter(returns, BATES).states
    prefix_states = run_lattice_filter(returns[:300], BATES).states
    for name in ("filtered_volatility", "filtered_jump_probability"):
        np.testing.assert_allclose(full_states[name][:300], prefix_states[name], atol=1e-5)


def test_bands_and_jump_probabilities_are_calibrated():
    returns, true_volatility, jump_counts = simulate_bates(
        REGIMES["index"].bates,
        bar_count=30_000,
        dt=DT,
        rng=np.random.default_rng(1),
        substep_count=20,
    )
    states = run_lattice_filter(returns, BATES).states
    mean_squared_errors = {}
    for name in ("filtered_volatility", "smoothed_volatility"):
        lower = states[f"{name}_lower"]
        upper = states[f"{name}_upper"]
        is_covered = (lower < true_volatility) & (true_volatility < upper)
        standard_error = is_covered.reshape(30, -1).mean(axis=1).std(ddof=1) / np.sqrt(30)
        assert is_covered.mean() == pytest.approx(0.95, abs=0.005 + 3 * standard_error), name
        mean_squared_errors[name] = np.mean((states[name] - true_volatility) ** 2)
    assert (
        mean_squared_errors["smoothed_volatility"]
        < 0.8 * mean_squared_errors["filtered_volatility"]
    )
    probabilities = states["jump_probability"]
    has_jump = jump_counts > 0
    for is_in_bin in (probabilities < 0.1, probabilities >= 0.1):
        expected_count = probabilities[is_in_bin].sum()
        standard_error = np.sqrt((probabilities * (1 - probabilities))[is_in_bin].sum())
        assert has_jump[is_in_bin].sum() == pytest.approx(expected_count, abs=3 * standard_error)
