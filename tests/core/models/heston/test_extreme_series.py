"""Cash funds, pegged currencies and crashes: the fit is right, and costs what any other does."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.calibration_helpers import fit_model, predict_returns, simulate_model
from tests.support.reference_data import load_reference_prices
from tests.support.samples import BATES, HESTON, simulate_index_returns
from volvane.core.models.heston import likelihood as likelihood_module
from volvane.core.models.heston.dynamics import Dynamics
from volvane.core.models.heston.filtering import create_filter
from volvane.core.models.heston.likelihood import LEVELS, Likelihood
from volvane.core.models.heston.parameter_space import DIFFUSION_NAMES, JUMP_NAMES, ParameterSpace
from volvane.core.models.heston.pruning import prepare_filter_data
from volvane.core.models.heston.return_scales import estimate_return_tick, find_crashes
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries

# An ordinary fit takes about 4,000 evaluations, and a float64 one costs 5 to 500 times as much.
MAX_EVALUATION_COUNT = 12_000
MAX_FLOAT64_EVALUATION_COUNT = 100


def simulate_rounded_returns(*, drift, sd, tick, bar_count=500, seed=0):
    """Return the log returns of a random walk from 1, whose prices are rounded to `tick`."""
    log_prices = np.random.default_rng(seed).normal(drift, sd, bar_count + 1).cumsum()
    return np.diff(np.log(np.round(np.exp(log_prices) / tick)))


def simulate_pegged_returns():
    """Return 500 log returns of a rate that reverts to 7.8, quoted to four decimals."""
    deviations = [0.0]
    for shock in 1.5e-4 * np.random.default_rng(0).standard_t(3, 500):
        deviations.append(0.99 * deviations[-1] + shock)
    return np.diff(np.log(np.round(7.8 * np.exp(deviations), 4)))


def simulate_crash_returns():
    """Return 500 normal log returns with a standard deviation of 1%, and a fall of 90% at 250."""
    returns = np.random.default_rng(0).normal(0, 0.01, 500)
    returns[250] = np.log(0.1)
    return returns


@pytest.fixture
def evaluation_counts(monkeypatch):
    """Count the likelihood evaluations by the name of their dtype."""
    counts = Counter()
    compute_log_likelihoods = likelihood_module.compute_log_likelihoods

    def count_and_compute(rows, data, resolution, dtype_template, stop_flag):
        counts[dtype_template.dtype.name] += len(rows)
        return compute_log_likelihoods(rows, data, resolution, dtype_template, stop_flag)

    monkeypatch.setattr(likelihood_module, "compute_log_likelihoods", count_and_compute)
    return counts


@pytest.fixture
def fit_within_budget(evaluation_counts):
    """Return a function that fits the default posterior, and asserts its ESS and its cost."""

    def fit_posterior(returns, model="bates"):
        result = fit_model(model, "bayes", returns, thread_count=1)
        assert result.diagnostics["ess"] >= 1000
        assert evaluation_counts.total() < MAX_EVALUATION_COUNT
        assert evaluation_counts["float64"] < MAX_FLOAT64_EVALUATION_COUNT
        return result

    return fit_posterior


def sample_single_jump_posterior(priors, *, jump_size, years):
    """Return prior draws of the jump parameters, and their weights given one observed jump.

    The observed jump may be the sum of several in one bar. The drift between jumps is taken as 0.
    """
    normals = np.random.default_rng(0).standard_normal((3, 200_000))
    intensity = priors["jump_intensity"].median * np.exp(
        priors["jump_intensity"].log_sd * normals[0]
    )
    mean = priors["jump_mean"].sd * normals[1]
    sd = priors["jump_sd"].median * np.exp(priors["jump_sd"].log_sd * normals[2])
    draws = {"jump_intensity": intensity, "jump_mean": mean, "jump_sd": sd}
    weights = np.exp(-intensity * (years - 1 / 252)) * sum(
        stats.poisson.pmf(count, intensity / 252)
        * stats.norm.pdf(jump_size, count * mean, np.sqrt(count) * sd)
        for count in (1, 2, 3)
    )
    net_drift = intensity * np.expm1(mean + sd**2 / 2)
    weights *= stats.norm.pdf(net_drift, scale=priors["net_drift"].sd)
    for name, values in draws.items():
        weights *= (priors[name].lower < values) & (values < priors[name].upper)
    return draws, weights / weights.sum()


def test_crash_is_a_jump_and_leaves_the_volatility_unchanged(fit_within_budget):
    result = fit_within_budget(simulate_crash_returns())
    assert result.states["jump_probability"][250] > 0.999
    assert result.derived["long_run_volatility"].estimate == pytest.approx(0.16, rel=0.1)
    draws, weights = sample_single_jump_posterior(
        result.priors, jump_size=np.log(0.1), years=500 / 252
    )
    for name, values in draws.items():
        fitted = result.parameters[name]
        for level, quantile in (
            (0.025, fitted.lower),
            (0.5, fitted.estimate),
            (0.975, fitted.upper),
        ):
            standard_error = np.sqrt(level * (1 - level) / 1000)
            fraction_below = weights @ (values < quantile)
            assert fraction_below == pytest.approx(level, abs=3 * standard_error), name


def test_ten_crashes_a_year_can_be_simulated():
    jumps = {"jump_intensity": 10, "jump_mean": np.log(0.1), "jump_sd": 0.25}
    log_returns, _ = simulate_model("bates", step_count=1134, path_count=64, **HESTON | jumps)
    assert log_returns.sum(axis=1).mean() == pytest.approx(45 * np.log(0.1), rel=0.06)


@pytest.mark.parametrize("model", ["bates", "heston"])
def test_cash_fund_fit_recovers_the_unrounded_volatility(fit_within_budget, model):
    returns = simulate_rounded_returns(drift=2e-4, sd=5e-5, tick=1e-4)
    result = fit_within_budget(returns, model)
    assert result.diagnostics["return_tick"] == pytest.approx(1e-4, rel=0.1)
    volatility = result.derived["long_run_volatility"].estimate
    assert volatility == pytest.approx(5e-5 * np.sqrt(252), rel=0.15)
    assert result.diagnostics["joint_mu"]["estimate"] == pytest.approx(2e-4 * 252, rel=0.05)


def test_pegged_currency_fits_within_budget(fit_within_budget):
    result = fit_within_budget(simulate_pegged_returns())
    assert result.derived["long_run_volatility"].upper < 0.01


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(("name", "column"), [("funds", "BIL"), ("us_market_1926", "bills")])
def test_treasury_bills_fit_within_budget(fit_within_budget, name, column):
    closes = load_reference_prices(name)[column].to_numpy()[-500:]
    result = fit_within_budget(np.diff(np.log(closes)))
    joint_drift = result.diagnostics["joint_mu"]["estimate"]
    assert joint_drift == pytest.approx(result.net_drift.estimate, rel=0.2)


@pytest.mark.long
@pytest.mark.usefixtures("shared")
def test_cash_fund_fit_finds_the_mode_with_a_nonzero_jump_mean():
    """A search from a jump_mean of zero ends at a local mode that is 260 log points lower."""
    closes = load_reference_prices("funds")["BIL"].drop_nulls().to_numpy()
    result = fit_model("bates", "bayes", np.diff(np.log(closes)), seed=1)
    assert result.parameters["jump_mean"].upper < -0.5 * result.diagnostics["return_tick"]


@given(
    drift_ticks=st.floats(0, 3),
    sd_ticks=st.floats(0.5, 5),
    bar_count=st.integers(100, 1000),
    seed=st.integers(0, 1000),
)
def test_tick_of_rounded_prices_is_recovered(drift_ticks, sd_ticks, bar_count, seed):
    tick = 1e-5
    returns = simulate_rounded_returns(
        drift=drift_ticks * tick, sd=sd_ticks * tick, tick=tick, bar_count=bar_count, seed=seed
    )
    assert estimate_return_tick(returns[returns != 0]) == pytest.approx(tick, rel=0.1)


@pytest.mark.parametrize("bar_count", [30, 250, 5000])
def test_continuous_returns_have_no_tick(bar_count):
    samples = 0.01 * np.random.default_rng(0).standard_t(3, (50, bar_count))
    assert [estimate_return_tick(returns) for returns in samples] == [0] * 50


def test_only_returns_that_dominate_the_variance_are_crashes():
    returns = np.random.default_rng(0).normal(0, 0.01, 5000)
    returns[100] = -0.2
    assert not find_crashes(returns).any()
    returns[200] = 1.0
    np.testing.assert_array_equal(np.flatnonzero(find_crashes(returns)), [100, 200])


def test_rounding_adds_its_variance_to_the_likelihood_and_the_predictions():
    returns = simulate_rounded_returns(drift=4e-4, sd=5e-5, tick=1e-4, bar_count=100)
    parameters = {"mu": 0.1, "kappa": 5, "theta": 252 * 5e-5**2, "sigma": 1e-6, "rho": 0}
    result = fit_model("heston", "fixed", returns, parameters=parameters)
    sd = np.sqrt(5e-5**2 + result.diagnostics["return_tick"] ** 2 / 6)
    expected = stats.norm.logpdf(returns, (0.1 - parameters["theta"] / 2) / 252, sd)
    assert result.log_likelihood == pytest.approx(expected.sum(), abs=0.02)
    predictions = predict_returns("heston", returns, parameters)
    np.testing.assert_allclose(predictions.log_densities, expected, atol=0.01)


def test_lattice_size_does_not_depend_on_the_drift():
    returns = simulate_index_returns()

    def count_blocks(extra_drift):
        model = Dynamics(**BATES | {"mu": BATES["mu"] + extra_drift}, dt=1 / 252)
        data = prepare_filter_data(returns + extra_drift / 252, return_tick=0.0)
        return create_filter(model, data, *LEVELS[0]).blocks.group_offsets[-1]

    assert count_blocks(extra_drift=50) == count_blocks(extra_drift=0)


def test_underflow_is_retried_only_if_the_row_may_matter(evaluation_counts):
    series = ReturnSeries(simulate_crash_returns(), 252)
    with ExecutionContext(thread_count=1) as context:
        likelihood = Likelihood(series, context)
        rows = likelihood.build_parameter_rows(
            HESTON | {"jump_intensity": 1, "jump_mean": np.array([-2.3, 0]), "jump_sd": 0.1}
        )
        best_value, skipped_value = likelihood(rows)
        assert skipped_value == -np.inf
        assert evaluation_counts.total() == 2
        [retried_value] = likelihood(rows[1:])
    assert -np.inf < retried_value < best_value - 25


def test_sheared_coordinates_keep_mu_fixed_and_preserve_the_prior():
    series = ReturnSeries(simulate_crash_returns(), 252)
    space = ParameterSpace.from_user_priors(series, DIFFUSION_NAMES + JUMP_NAMES, {})
    points = np.random.default_rng(0).normal(0, 0.5, (20, 8))
    points[:, 0] = 0.1
    values = space.to_parameters(points)
    np.testing.assert_allclose(values["mu"], 0.1 * space.priors["net_drift"].sd)
    drift_scores = values["net_drift"] / space.priors["net_drift"].sd
    expected = stats.norm.logpdf(drift_scores) + stats.norm.logpdf(points[:, 1:]).sum(axis=1)
    np.testing.assert_allclose(space.compute_log_prior(points), expected)
    first_values = {name: column[0] for name, column in values.items()}
    np.testing.assert_allclose(space.to_point(first_values), points[0], atol=1e-9)
