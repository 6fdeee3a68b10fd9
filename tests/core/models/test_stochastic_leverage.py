import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.oracles.leverage import compute_lattice_log_likelihood, run_bootstrap_filter
from tests.support.calibration_helpers import fit_model, get_point_estimates, simulate_model
from tests.support.reference_data import load_demeaned_returns
from volvane.core.models import MODELS
from volvane.core.models.stochastic_leverage import lattice
from volvane.core.models.stochastic_leverage.iterated_filtering import (
    CoolingSchedule,
    run_iterated_filtering,
)
from volvane.core.models.stochastic_leverage.parameters import PARAMETER_NAMES, SIGMA_NU
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.particles import resample_systematic
from volvane.core.numerics.random import derive_key

MODEL = "stochastic_leverage"
VARYING_LEVERAGE = MODELS[MODEL].example_parameters | {"sigma_nu": 0.08, "phi": 0.93, "mu": 0}
CONSTANT_LEVERAGE = VARYING_LEVERAGE | {"sigma_nu": 0}
SMALL_SEARCH_OPTIONS = {"particles": 200, "iterations": 5, "starts": 3, "replicates": 2}


def simulate_returns(step_count, seed=0, **parameters):
    """Return one path of log returns at `parameters`, by default the model's example."""
    returns, _ = simulate_model(MODEL, step_count, seed=seed, **parameters)
    return returns[0]


@kernel
def draw_ancestors(weights, offset):
    ancestors = np.empty(len(weights) + 2, np.uint32)
    resample_systematic(weights, offset, ancestors)
    return ancestors[: len(weights)]


@given(
    weights=st.lists(st.sampled_from([0, 1e-9, 0.1, 0.7, 1]), min_size=15, max_size=15),
    offset=st.floats(1e-6, 0.999),
)
def test_systematic_resampling_is_within_one_of_the_expected_counts(weights, offset):
    weights = np.array([*weights[:7], 1, *weights[7:]], np.float32)
    offspring_counts = np.bincount(draw_ancestors(weights, offset), minlength=16)
    expected_counts = 16 * weights / weights.sum()
    assert np.abs(offspring_counts - expected_counts).max() < 1 + 1e-5


def test_filter_matches_the_reference_sp500_likelihood(shared):
    parameters = {
        "sigma_nu": 2.435e-5,
        "mu_h": -0.01092,
        "phi": 0.987056,
        "sigma_eta": 0.94155,
        "g0": -0.97799,
        "h0": -0.5061,
        "mu": 0,
    }
    returns = load_demeaned_returns("sp500_2002_2012")
    calibration = fit_model(MODEL, "fixed", returns, parameters=parameters)
    assert calibration.log_likelihood == pytest.approx(-3940.8, abs=0.3)
    assert 0 < calibration.diagnostics["log_likelihood_se"] < 0.1


@pytest.mark.parametrize("jump", [0, -0.25])
def test_lattice_and_filter_match_a_dense_lattice(jump):
    returns = simulate_returns(200, **CONSTANT_LEVERAGE)
    returns[120] += jump
    expected = compute_lattice_log_likelihood(returns, **CONSTANT_LEVERAGE)

    row = np.array([CONSTANT_LEVERAGE[name] for name in PARAMETER_NAMES], float)
    log_densities = lattice.compute_log_densities(returns, row, stop_flag=np.zeros(1, np.uint8))
    assert log_densities.sum() == pytest.approx(expected, abs=0.01)

    calibration = fit_model(MODEL, "fixed", returns, parameters=CONSTANT_LEVERAGE, replicates=20)
    standard_error = calibration.diagnostics["log_likelihood_se"]
    assert standard_error < 0.1
    assert calibration.log_likelihood == pytest.approx(expected, abs=4 * standard_error)


def test_filter_matches_a_bootstrap_filter_under_varying_leverage():
    returns = simulate_returns(250, **VARYING_LEVERAGE)
    expected_log_likelihood, expected_sds, expected_leverages = run_bootstrap_filter(
        returns, np.random.default_rng(0), particle_count=40_000, **VARYING_LEVERAGE
    )
    calibration = fit_model(MODEL, "fixed", returns, parameters=VARYING_LEVERAGE)
    # The Monte Carlo sd of `expected_log_likelihood` is 0.07.
    assert calibration.log_likelihood == pytest.approx(expected_log_likelihood, abs=0.3)
    states = calibration.states
    assert states["filtered_volatility"] == pytest.approx(expected_sds * np.sqrt(252), rel=0.05)
    assert states["filtered_leverage"] == pytest.approx(expected_leverages, abs=0.1)


@pytest.mark.parametrize(
    ("name", "exact_maximum"), [("baba_weekly", 489.19), ("aapl_monthly", 301.29)]
)
def test_default_if2_reaches_the_exact_maximum(shared, name, exact_maximum):
    calibration = fit_model(MODEL, "if2", load_demeaned_returns(name))
    diagnostics = calibration.diagnostics
    assert diagnostics["constant_leverage_log_likelihood"] == pytest.approx(exact_maximum, abs=0.02)
    assert calibration.log_likelihood > exact_maximum - 0.5
    assert diagnostics["if2_log_likelihood"] > exact_maximum - 0.5
    assert diagnostics["converged"]
    starts = calibration.tables["starts"]
    global_start_log_likelihoods = starts["log_likelihood"][~starts["local"]]
    assert global_start_log_likelihoods.max() > exact_maximum - 1


def test_if2_recovers_a_varying_leverage():
    true_parameters = VARYING_LEVERAGE | {"sigma_nu": 0.1, "phi": 0.9, "sigma_eta": 1.2}
    returns = simulate_returns(1500, seed=1, **true_parameters)
    calibration = fit_model(MODEL, "if2", returns, starts=4, iterations=20)
    diagnostics = calibration.diagnostics
    assert diagnostics["source"] == "if2"
    assert calibration.log_likelihood > diagnostics["constant_leverage_log_likelihood"] + 3
    assert calibration.parameters["sigma_nu"].lower > 0
    for name, parameter in calibration.parameters.items():
        expected = pytest.approx(true_parameters[name], abs=4 * parameter.sd)
        assert parameter.estimate == expected, name


def test_if2_iterates_stay_valid_under_large_perturbations_near_a_bound():
    calibration = fit_model(
        MODEL,
        "if2",
        simulate_returns(300),
        start={"phi": 0.999},
        step=3,
        initial_step=5,
        **SMALL_SEARCH_OPTIONS,
    )
    traces = calibration.tables["traces"]
    assert traces["phi"][0] == pytest.approx(0.999)
    for index in range(len(traces["phi"])):
        iterate = {name: float(traces[name][index]) for name in PARAMETER_NAMES}
        MODELS[MODEL].parameter_schema.model_validate(iterate)
    assert np.isfinite(calibration.log_likelihood)


@pytest.mark.parametrize("step", [0.02, 0.01, 0.001])  # merged over 1, 4 and 8 bars
def test_if2_perturbation_variance_is_proportional_to_the_bar_count(step):
    bar_count = 11
    key_count = 1000
    schedule = CoolingSchedule(
        particles=16, iterations=1, step=step, initial_step=0.0, halving_passes=1e6
    )
    # H is almost constant from this start, so the weights stay equal and select no particle.
    start = np.array([-10.0, 0, 6, -3.5, 0, 0])
    stop_flag = np.zeros(1, np.uint8)
    traces = [
        run_iterated_filtering(np.ones(bar_count), start, schedule, derive_key(seed), stop_flag)
        for seed in range(key_count)
    ]
    expected_variance = bar_count * step**2 / schedule.particles
    assert np.var([trace[0, SIGMA_NU] for trace in traces]) == pytest.approx(
        expected_variance, rel=4 * np.sqrt(2 / key_count)
    )


def test_if2_is_independent_of_the_thread_count():
    returns = simulate_returns(300)
    serial = fit_model(MODEL, "if2", returns, thread_count=1, **SMALL_SEARCH_OPTIONS)
    parallel = fit_model(MODEL, "if2", returns, thread_count=3, **SMALL_SEARCH_OPTIONS)
    assert parallel.parameters == serial.parameters


def test_if2_is_equivariant_to_the_return_unit():
    returns = simulate_returns(300)
    fraction_fit = fit_model(MODEL, "if2", returns, thread_count=1, **SMALL_SEARCH_OPTIONS)
    percent_fit = fit_model(MODEL, "if2", 100 * returns, thread_count=3, **SMALL_SEARCH_OPTIONS)
    assert fraction_fit.log_likelihood - percent_fit.log_likelihood == pytest.approx(
        300 * np.log(100), abs=0.01
    )
    expected = get_point_estimates(fraction_fit)
    expected["mu_h"] += np.log(1e4)
    expected["h0"] += np.log(1e4)
    expected["mu"] *= 100
    assert get_point_estimates(percent_fit) == pytest.approx(expected, abs=1e-3)
