"""The realised drift and the stressed start, for every model in the registry."""

import numpy as np
import pytest

from tests.support.calibration_helpers import fit_model
from tests.support.reference_data import load_reference_returns
from volvane.core.errors import InputError
from volvane.core.estimates import get_point_estimates
from volvane.core.models import MODELS
from volvane.core.numerics.random import derive_key
from volvane.core.series import ReturnSeries
from volvane.core.simulation.path_batch import count_groups, from_lanes
from volvane.core.simulation.projection import Projection
from volvane.core.simulation.simulator import SimulationWorkspace, TimeGrid

QUICK_FITS = {
    "bates": ("mle", {"drift": "joint"}),
    "heston": ("mle", {"drift": "joint"}),
    "stochastic_leverage": (
        "if2",
        {"particles": 64, "iterations": 10, "starts": 1, "replicates": 1},
    ),
}


def simulate_ratios(model_name, values, projection, step_count, path_count):
    """Return the price ratios, shape (path_count, step_count)."""
    simulator = MODELS[model_name].simulator
    time_grid = TimeGrid(step_count=step_count, dt=1 / 252, scheme=simulator.schemes[0])
    generator = projection.build_path_generator(simulator, values, time_grid)
    workspace = SimulationWorkspace(derive_key(0), count_groups(path_count), step_count, 1.0)
    path_batch = workspace.generate_batch(generator, first_group=0)
    np.testing.assert_allclose(path_batch.prices[:, -1], path_batch.ratios.prod(axis=1))
    return from_lanes(path_batch.ratios, path_count)[:, 1:]


@pytest.mark.parametrize("model_name", MODELS)
def test_paths_earn_the_realised_drift_of_real_prices(shared, model_name):
    returns = load_reference_returns("sp500")[-1500:]
    model = MODELS[model_name]
    method, options = QUICK_FITS.get(model_name, (model.default_method, {}))
    fit = fit_model(model_name, method, returns, **options)
    derived = {name: value for name, value in fit.derived.items() if value.estimate is not None}
    state = model.simulator.sample_final_state(derived, 1, np.random.default_rng(0))
    values = get_point_estimates(fit.parameters) | {name: state[name][0] for name in state}
    projection = Projection.from_realized_drift(ReturnSeries(returns, 252), fit.net_drift)

    ratios = simulate_ratios(model_name, values, projection, step_count=504, path_count=8192)

    # The standard error is 0.2% a year. A model's variance may differ a little from history's.
    assert 252 * np.log(ratios).mean() == pytest.approx(252 * returns.mean(), abs=0.012)


def test_each_path_draws_the_sampling_error_of_the_drift_once():
    returns = np.random.default_rng(0).normal(0, 1.0, 504)
    series = ReturnSeries(returns, 252, return_unit=0.01)
    projection = Projection.from_realized_drift(series, series.estimate_realized_drift())
    values = MODELS["heston"].example_parameters

    plain, uncertain = (
        simulate_ratios("heston", values, choice, step_count=5, path_count=8192)
        for choice in (Projection(), projection)
    )

    drift_errors = 252 * np.log(uncertain / plain)
    expected_sd = 0.01 * returns.std() * 252 / np.sqrt(504)
    assert np.ptp(drift_errors, axis=1).max() < 1e-9
    assert drift_errors.mean() == pytest.approx(0, abs=4 * expected_sd / np.sqrt(8192))
    assert drift_errors.std() == pytest.approx(expected_sd, rel=0.03)


@pytest.mark.parametrize(
    "model_name",
    [name for name, model in MODELS.items() if model.simulator.hidden_state_name == "volatility"],
)
@pytest.mark.parametrize("volatility", [0.15, 0.8])
def test_first_bar_has_the_initial_volatility(model_name, volatility):
    values = MODELS[model_name].example_parameters
    projection = Projection(initial_volatility=volatility)

    ratios = simulate_ratios(model_name, values, projection, step_count=1, path_count=200_000)

    assert np.log(ratios).std() * np.sqrt(252) == pytest.approx(volatility, rel=0.025)


def test_initial_volatility_is_rejected_without_a_volatility_state():
    values = MODELS["latent_drift"].example_parameters
    with pytest.raises(InputError, match="volatility is constant"):
        simulate_ratios("latent_drift", values, Projection(initial_volatility=0.5), 1, 16)
