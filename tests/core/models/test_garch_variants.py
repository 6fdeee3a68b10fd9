import numpy as np
import pytest
from arch import arch_model
from arch.univariate import GeneralizedError, SkewStudent
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.special import ndtr

from tests.support.calibration_helpers import (
    fit_model,
    get_point_estimates,
    predict_returns,
    simulate_model,
)
from tests.support.reference_data import load_reference_returns
from volvane.core.models import MODELS
from volvane.core.models.error_distributions import ErrorDistribution
from volvane.core.models.garch.options import GarchOptions, get_study_options

GARCH = MODELS["garch"]
# Our options, and arch's.
VARIANTS = {
    "gjr": ({"gjr": True}, {}),
    "egarch": ({"variant": "egarch"}, {"vol": "EGARCH"}),
    "egarch(2, 1)": ({"variant": "egarch", "p": 2}, {"vol": "EGARCH", "p": 2, "o": 2}),
    "aparch": ({"variant": "aparch"}, {"vol": "APARCH"}),
    "tarch": ({"variant": "aparch", "delta": 1}, {"power": 1.0}),
}
ARCH_DISTRIBUTIONS = {"skew_t": "skewt", "ged": "ged"}
SECOND_ORDER_TERMS = {"mu": 0.0003, "alpha_1": 0.05, "alpha_2": 0.03, "beta_1": 0.6, "beta_2": 0.3}
SECOND_ORDER_MODELS = {
    "egarch": {"log_omega": -0.9, "gamma_1": -0.08, "ged_shape": 1.3},
    "aparch": {"omega": 2e-5, "gamma_1": 0.5, "delta": 1.5, "nu": 6, "lambda": -0.2},
    "tarch": {"omega": 4e-4, "gamma_1": 0.5, "delta": 1},
}


def to_arch_vector(variant, parameters):
    """Return `parameters` in arch's order. Its TARCH has the weight of a rise, and an excess."""
    values = dict(parameters)
    if variant == "tarch":
        del values["delta"]
        values["gamma_1"] = 2 * parameters["alpha_1"] * parameters["gamma_1"]
        values["alpha_1"] -= values["gamma_1"] / 2
    return np.array(list(values.values()))


def compute_arch_log_likelihood(model, vector, backcast):
    _, volatility_vector, shape = np.split(vector, [1, 1 + model.volatility.num_params])
    shocks = np.asarray(model.y) - vector[0]
    variances = model.volatility.compute_variance(
        volatility_vector,
        shocks,
        np.empty_like(shocks),
        model.volatility.backcast_transform(backcast),
        model.volatility.variance_bounds(shocks),
    )
    return model.distribution.loglikelihood(shape, shocks, variances)


def compute_equivalent_backcast(variant, parameters, returns):
    """Return the backcast that gives arch our first variance.

    Before the first bar, arch's APARCH has a shock with no sign, and ours has each sign by half.
    """
    backcast = np.mean((returns - parameters["mu"]) ** 2)
    if variant != "aparch":
        return backcast
    alpha, gamma, beta, delta = map(parameters.get, ("alpha_1", "gamma_1", "beta_1", "delta"))
    sign_factor = ((1 - gamma) ** delta + (1 + gamma) ** delta) / 2
    return backcast * ((alpha * sign_factor + beta) / (alpha + beta)) ** (2 / delta)


@pytest.mark.parametrize(("errors", "series_name"), [("skew_t", "dax"), ("ged", "brent_futures")])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_fit_has_the_likelihood_of_arch_and_is_no_worse(shared, variant, errors, series_name):
    returns = 100 * load_reference_returns(series_name)[-1500:]
    options, arch_options = VARIANTS[variant]
    calibration = fit_model("garch", "mle", returns, errors=errors, **options)
    parameters = get_point_estimates(calibration)
    model = arch_model(returns, dist=ARCH_DISTRIBUTIONS[errors], **{"o": 1} | arch_options)
    backcast = compute_equivalent_backcast(variant, parameters, returns)
    arch_fit = model.fit(disp="off", backcast=backcast)

    expected = compute_arch_log_likelihood(model, to_arch_vector(variant, parameters), backcast)
    assert calibration.log_likelihood == pytest.approx(expected, abs=1e-7)
    # arch's backcast does not follow the parameters, which gives its search a little more freedom.
    assert calibration.log_likelihood > arch_fit.loglikelihood - 1e-3


def test_egarch_standard_errors_match_arch(shared):
    returns = 100 * load_reference_returns("dax")
    calibration = fit_model("garch", "mle", returns, variant="egarch", errors="skew_t")
    arch_fit = arch_model(returns, vol="EGARCH", o=1, dist="skewt").fit(disp="off")
    standard_errors = [estimate.sd for estimate in calibration.parameters.values()]
    assert standard_errors[1:] == pytest.approx(arch_fit.std_err.to_numpy()[1:], rel=0.1)


@given(
    shape=st.floats(2.2, 50),
    skew=st.floats(-0.9, 0.9),
    is_ged=st.booleans(),
    score=st.floats(-4.5, 4.5),
)
def test_error_quantiles_match_arch_and_invert_the_scores(shape, skew, is_ged, score):
    ours = ErrorDistribution(ged_shape=shape / 2) if is_ged else ErrorDistribution(shape, skew)
    theirs, shapes = (GeneralizedError(), [shape / 2]) if is_ged else (SkewStudent(), [shape, skew])
    quantiles = ours.compute_quantiles(np.array([score]))
    assert quantiles == pytest.approx(theirs.ppf(ndtr([score]), shapes), rel=1e-6, abs=1e-6)
    assert ours.compute_normal_scores(quantiles) == pytest.approx([score], abs=1e-6)


@pytest.mark.parametrize("variant", SECOND_ORDER_MODELS)
def test_a_simulation_continues_from_the_state_before_any_bar(variant):
    parameters = SECOND_ORDER_TERMS | SECOND_ORDER_MODELS[variant]
    [returns], _ = simulate_model("garch", 101, **parameters)
    states = predict_returns("garch", returns, parameters, training_bar_count=100).initial_states
    start = {name: values[100] for name, values in states.items()}
    [later_returns], [volatilities] = simulate_model("garch", 30, seed=1, **parameters, **start)
    all_returns = np.append(returns[:100], later_returns)
    expected = predict_returns("garch", all_returns, parameters, training_bar_count=100)
    assert volatilities[1:] == pytest.approx(expected.volatilities[100:] * np.sqrt(252), rel=1e-9)


@pytest.mark.parametrize("variant", SECOND_ORDER_MODELS)
def test_mle_recovers_the_parameters_of_a_long_path(variant):
    true_parameters = SECOND_ORDER_TERMS | SECOND_ORDER_MODELS[variant]
    del true_parameters["alpha_2"], true_parameters["beta_2"]
    true_parameters |= {"alpha_1": 0.08, "beta_1": 0.9}
    [returns], _ = simulate_model("garch", 20_000, **true_parameters)
    options = get_study_options(true_parameters)
    estimates = fit_model("garch", "mle", returns, starts=1, **options).parameters
    assert estimates.keys() == true_parameters.keys()
    z_scores = [
        (value.estimate - true_parameters[name]) / value.sd for name, value in estimates.items()
    ]
    assert np.abs(z_scores).max() < 4


@pytest.mark.parametrize("variant", SECOND_ORDER_MODELS)
def test_the_long_run_variance_is_that_of_the_mean_state(variant):
    parameters = SECOND_ORDER_TERMS | SECOND_ORDER_MODELS[variant]
    returns, volatilities = simulate_model("garch", 2000, path_count=64, **parameters)
    derived = fit_model("garch", "fixed", returns[0], parameters=parameters).derived
    power = parameters.get("delta", 1e-6)  # EGARCH's logarithm is the limit of a small power
    expected = np.mean(volatilities[:, 1:] ** power) ** (1 / power)
    assert derived["long_run_volatility"].estimate == pytest.approx(expected, rel=0.02)


def test_draws_of_the_parameters_have_their_standard_errors():
    [returns], _ = simulate_model("garch", 5000)
    calibration = fit_model("garch", "mle", returns)
    draws = calibration.sample_parameters(2000, np.random.default_rng(0))
    sds = {name: np.std([draw[name] for draw in draws]) for name in calibration.parameters}
    assert sds == pytest.approx(
        {name: value.sd for name, value in calibration.parameters.items()}, rel=0.08
    )


def test_a_fixed_delta_is_not_counted_as_a_parameter():
    [returns], _ = simulate_model("garch", 1000)
    calibration = fit_model("garch", "mle", returns, variant="aparch", delta=1)
    assert calibration.free_parameter_count == 5
    assert "delta" not in calibration.diagnostics["at_bound"]


def test_delta_is_rejected_for_another_variant():
    with pytest.raises(ValidationError, match="delta applies to the variant aparch"):
        GarchOptions(delta=1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"log_omega": -0.1}, "omega and log_omega"),
        ({"omega": None}, "omega is required"),
        ({"lambda": 0.1}, "needs nu"),
        ({"nu": 5, "ged_shape": 1.5}, "nu and ged_shape"),
        ({"delta": 1, "gamma_1": 1.5}, "gamma_1 is 1.5"),
        ({"alpha_1": -0.1}, "alpha_1 is -0.1"),
    ],
)
def test_inconsistent_parameters_are_rejected(overrides, message):
    with pytest.raises(ValidationError, match=message):
        GARCH.parameter_schema.model_validate(GARCH.example_parameters | overrides)
