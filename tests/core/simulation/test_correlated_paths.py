"""Correlated assets, for every model in the registry."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.calibration_helpers import simulate_model
from volvane.core.errors import InputError
from volvane.core.models import MODELS
from volvane.core.numerics.random import derive_key
from volvane.core.simulation.correlated_paths import CorrelatedGenerator
from volvane.core.simulation.correlation import build_correlation_matrix, factor_correlation_matrix
from volvane.core.simulation.path_batch import count_groups, from_lanes
from volvane.core.simulation.projection import Projection
from volvane.core.simulation.simulator import SimulationWorkspace, TimeGrid

MATRIX = np.array([[1, 0.8, -0.4], [0.8, 1, 0], [-0.4, 0, 1]])
BATES = MODELS["bates"].example_parameters
CONSTANT_VOLATILITY = {
    "heston": {"mu": 0.05, "kappa": 5, "theta": 0.04, "sigma": 0, "rho": -0.7},
    "garch": {"mu": 0, "omega": 1e-4, "alpha_1": 0},
    "latent_drift": {"sigma": 0.3, "mu_bar": 0.05, "sigma_mu": 0},
}


def build_generator(name, values=None, *, step_count, dt=1 / 252, scheme=None, drift_sd=0.0):
    simulator = MODELS[name].simulator
    return Projection(drift_sd=drift_sd).build_path_generator(
        simulator,
        values or MODELS[name].example_parameters,
        TimeGrid(step_count, dt, scheme or simulator.schemes[0]),
    )


def simulate_assets(generators, correlation, step_count, path_count):
    """Return the log returns, shape (asset_count, path_count, step_count)."""
    asset_count = len(correlation)
    group_count = count_groups(path_count) * asset_count
    workspace = SimulationWorkspace(derive_key(1), group_count, step_count, initial_price=1.0)
    generators = generators * (asset_count // len(generators))
    generator = CorrelatedGenerator(generators, correlation, step_count)
    prices = workspace.generate_batch(generator, first_group=0).prices
    paths = [from_lanes(prices[asset::asset_count], path_count) for asset in range(asset_count)]
    return np.diff(np.log(paths))


@pytest.mark.parametrize("dt", [1 / 252, 1 / 4])
def test_normal_returns_of_different_models_have_the_matrix(dt):
    """At the longer step, Heston takes 13 substeps and the other models none."""
    generators = [
        build_generator(name, values, step_count=9, dt=dt)
        for name, values in CONSTANT_VOLATILITY.items()
    ]
    returns = simulate_assets(generators, MATRIX, step_count=9, path_count=8192)

    standard_error = 1 / np.sqrt(returns[0].size)
    assert np.corrcoef(returns.reshape(3, -1)) == pytest.approx(MATRIX, abs=4 * standard_error)
    for neighbours in ((returns[0, 1:], returns[1, :-1]), (returns[0, :, 1:], returns[1, :, :-1])):
        assert abs(np.corrcoef(*map(np.ravel, neighbours))[0, 1]) < 4 * standard_error


@pytest.mark.parametrize("model_name", MODELS)
def test_returns_have_the_matrix_despite_their_own_volatilities_and_jumps(model_name):
    generator = build_generator(model_name, step_count=63)
    returns = simulate_assets([generator], MATRIX, step_count=63, path_count=4096)

    assert np.corrcoef(returns.reshape(3, -1)) == pytest.approx(MATRIX, abs=0.03)


@pytest.mark.parametrize("model_name", MODELS)
def test_a_correlation_of_one_gives_equal_paths(model_name):
    generators = [build_generator(model_name, step_count=300, drift_sd=0.1) for _ in range(5)]
    returns = simulate_assets(generators, np.ones((5, 5)), step_count=300, path_count=32)

    assert returns[4] == pytest.approx(returns[0], abs=1e-9)
    assert returns[0].std() > 0.002


@pytest.mark.parametrize(
    ("scheme", "periods_per_year", "values"),
    [
        ("qe", 252, BATES | {"jump_intensity": 30}),
        ("qe", 4, BATES | {"jump_intensity": 30, "jump_sd": 0.05}),
        ("qe", 52, BATES | {"kappa": 0.5, "sigma": 1.5, "jump_intensity": 0}),
        ("euler", 252, BATES | {"jump_intensity": 60}),
    ],
)
def test_bates_has_one_distribution_with_its_own_shocks_and_supplied_ones(
    scheme, periods_per_year, values
):
    generator = build_generator(
        "bates", values, step_count=12, dt=1 / periods_per_year, scheme=scheme
    )
    supplied = simulate_assets([generator], MATRIX, step_count=12, path_count=30_000)[2]
    own, _ = simulate_model(
        "bates", 12, 30_000, periods_per_year=periods_per_year, scheme=scheme, **values
    )

    assert stats.ks_2samp(supplied.sum(axis=1), own.sum(axis=1)).pvalue > 0.001
    assert stats.ks_2samp(supplied.std(axis=1), own.std(axis=1)).pvalue > 0.001


@given(seed=st.integers(0, 2**32), asset_count=st.integers(2, 40), rank=st.integers(1, 40))
def test_factor_reproduces_a_matrix_of_any_rank(seed, asset_count, rank):
    matrix = np.corrcoef(np.random.default_rng(seed).normal(size=(asset_count, rank + 1)))
    factor = factor_correlation_matrix(build_correlation_matrix(matrix, asset_count))

    assert not np.triu(factor, 1).any()
    assert (factor @ factor.T)[:asset_count, :asset_count] == pytest.approx(matrix, abs=1e-5)


def test_singular_matrix_that_was_rounded_is_accepted():
    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(20, 6))).round(2)
    factor = factor_correlation_matrix(build_correlation_matrix(matrix, 20))

    assert np.linalg.eigvalsh(matrix)[0] < -0.01
    assert factor @ factor.T == pytest.approx(matrix, abs=0.01)


@pytest.mark.parametrize(
    ("correlation", "message"),
    [
        (-0.6, "between -0.5 and 1"),
        (50, "between -0.5 and 1, and it is 50"),
        ([[1, 0], [0, 1]], "2 rows, for 3 assets"),
        ([[1, 0, 0], [0, 1], [0, 0, 1]], "row 2 has length 2"),
        (0.04 * MATRIX, "diagonal must be 1"),
        ([[1, 0, 0], [0, 1, 30], [0, 30, 1]], "row 2, column 3 is 30"),
        (np.tril(MATRIX), "symmetric"),
        ([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], "eigenvalue of -0.8"),
    ],
)
def test_invalid_correlation_is_rejected_with_its_cause(correlation, message):
    with pytest.raises(InputError, match=message):
        build_correlation_matrix(correlation, 3)
