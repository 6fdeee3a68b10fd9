"""Contract tests for the models whose state follows from the returns: rolling fits and filters."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.calibration_helpers import get_point_estimates, predict_returns, simulate_model
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationProblem
from volvane.core.numerics.execution_context import ExecutionContext, StoppedError
from volvane.core.series import ReturnSeries

pytestmark = pytest.mark.parametrize(
    "model_name", [name for name, model in MODELS.items() if model.build_innovation_filter]
)

WINDOW_STOPS = range(700, 1000, 10)


def build_problem(model_name):
    """Return the model's default method, and a problem of 1,000 bars with ranges."""
    model = MODELS[model_name]
    method = model.methods[model.default_method]
    [returns], [volatilities] = simulate_model(model_name, 1000)
    ranges = volatilities[1:] / np.sqrt(252) * np.random.default_rng(0).lognormal(0, 0.4, 1000)
    series = ReturnSeries(returns, 252, range_volatilities=ranges)
    return method, CalibrationProblem(series, method.options_schema())


def test_no_window_changes_with_later_bars_later_windows_or_threads(model_name):
    method, problem = build_problem(model_name)
    factors = np.where(np.arange(1000) < WINDOW_STOPS[25], 1, 3)
    modified_series = replace(
        problem.series,
        log_returns=problem.series.log_returns * factors,
        range_volatilities=problem.series.range_volatilities * factors,
    )
    original = method.fit_windows(problem, WINDOW_STOPS, ExecutionContext(1))
    with ExecutionContext(2) as context:
        modified = method.fit_windows(
            replace(problem, series=modified_series), WINDOW_STOPS[:27], context
        )
    assert modified[:26] == original[:26]
    assert modified[26] != original[26]


def test_a_window_has_the_likelihood_of_a_fit_on_its_own(model_name):
    method, problem = build_problem(model_name)
    context = ExecutionContext(1)
    parameters = method.fit_windows(problem, WINDOW_STOPS[:20], context)[-1]
    window = replace(problem, series=problem.series.take_first_bars(WINDOW_STOPS[19]))
    expected = method.fit(window, context)
    fixed_method = MODELS[model_name].methods["fixed"]
    actual = fixed_method.fit(replace(window, parameters=parameters), context)
    assert parameters.keys() == get_point_estimates(expected).keys()
    # A posterior mode is not a peak of the likelihood, which therefore varies to the first order.
    tolerance = 1e-4 if MODELS[model_name].default_method == "mle" else 0.2
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=tolerance)


def test_rolling_fits_stop_on_request(model_name):
    method, problem = build_problem(model_name)
    context = ExecutionContext(1)
    context.request_stop()
    with pytest.raises(StoppedError):
        method.fit_windows(problem, WINDOW_STOPS, context)


def test_the_innovation_filter_inverts_the_predictions(model_name):
    model = MODELS[model_name]
    parameters = model.example_parameters
    [returns], _ = simulate_model(model_name, 120)
    predictions = predict_returns(model_name, returns, parameters)
    errors = (returns - predictions.means) / predictions.volatilities
    start = {name: values[100] for name, values in predictions.initial_states.items()}
    innovations = np.repeat(errors[100:, None], 32, axis=1).astype(np.float32)
    model.build_innovation_filter(parameters | start)(innovations)
    assert innovations[:, -1] == pytest.approx(returns[100:] - parameters["mu"], rel=1e-4)


def test_paths_cycle_through_parameter_sets(model_name):
    parameters = MODELS[model_name].example_parameters | {"v0": 1e-4}
    second_set = parameters | {"mu": 0.002, "nu": 4, "v0": 9e-4}
    first_set = parameters | {"nu": 9}
    both_sets = {name: np.array([first_set[name], second_set[name]]) for name in first_set}
    paths, _ = simulate_model(model_name, 20, path_count=32, **both_sets)
    expected, _ = simulate_model(model_name, 20, path_count=32, **second_set)
    assert paths[1::2] == pytest.approx(expected[1::2], abs=1e-12)
