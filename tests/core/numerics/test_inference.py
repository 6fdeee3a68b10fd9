import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from volvane.core.estimates import apply_delta_method
from volvane.core.numerics import newton
from volvane.core.numerics.importance import compute_standard_normal_log_density, sample_posterior
from volvane.core.numerics.mixture import StudentMixture
from volvane.core.numerics.priors import LogNormal, Normal, Uniform
from volvane.core.numerics.proposal import CoordinateBlock

COVARIANCE = np.array([[0.04, 0.018, 0.0], [0.018, 0.01, 0.0], [0.0, 0.0, 0.5]])
MEAN = np.array([1.0, -0.5, 2.0])


def compute_gaussian_log_density(points):
    return np.atleast_1d(stats.multivariate_normal(MEAN, COVARIANCE).logpdf(points))


def compute_noisy_log_density(points):
    return compute_gaussian_log_density(points) + 1e-4 * np.sin(1e6 * points.sum(axis=1))


def test_search_stops_early_only_at_a_known_maximum():
    evaluation_counts = []

    def compute_two_mode_density(points):
        evaluation_counts[-1] += len(points)
        return -((points[:, 0] ** 2 - 4) ** 2) - np.cosh(points[:, 1] - points[:, 0])

    def find_maximum(initial_point, *known_optima):
        evaluation_counts.append(0)
        return newton.maximize(
            compute_two_mode_density, np.array(initial_point), 1e-6, known_optima=known_optima
        )

    first = find_maximum([3.0, -1.0])
    repeated = find_maximum([3.0, -1.0], first)
    opposite = find_maximum([-3.0, 1.0], first)
    assert evaluation_counts[1] < evaluation_counts[0] == evaluation_counts[2]
    assert repeated.objective_value < first.objective_value
    assert opposite.point == pytest.approx([-2, -2], abs=0.01)


def compute_funnel_log_density(points):
    """X ~ N(0, 1), y ~ N(0, 0.16 exp(-x)) and z ~ N(0.3 x², 0.04)."""
    x, y, z = points.T
    return (
        compute_standard_normal_log_density(x[:, None])
        + stats.norm.logpdf(y, 0, 0.4 * np.exp(-x / 2))
        + stats.norm.logpdf(z, 0.3 * x**2, 0.2)
    )


@pytest.mark.parametrize(
    ("prior", "compute_quantile"),
    [
        (Uniform(lower=-1, upper=3), stats.uniform(-1, 4).ppf),
        (Normal(mean=1, sd=2), stats.norm(1, 2).ppf),
        (Normal(mean=1, sd=2, lower=0, upper=4), stats.truncnorm(-0.5, 1.5, 1, 2).ppf),
        (Normal(mean=0, sd=1, lower=2), stats.truncnorm(2, np.inf).ppf),
        (LogNormal(median=3, log_sd=0.5), stats.lognorm(0.5, scale=3).ppf),
    ],
)
@given(score=st.floats(-4, 4))
def test_prior_maps_normal_scores_to_quantiles_and_back(prior, compute_quantile, score):
    value = float(prior.from_normal_score(np.array(score)))
    assert value == pytest.approx(compute_quantile(stats.norm.cdf(score)), abs=1e-8)
    assert prior.to_normal_score(value) == pytest.approx(score, abs=1e-6)


def test_newton_finds_the_maximum_and_hessian_of_a_noisy_objective():
    optimum = newton.maximize(compute_noisy_log_density, np.zeros(3), tolerance=1e-3)
    assert optimum.has_converged
    np.testing.assert_allclose(optimum.point, MEAN, atol=0.01)
    covariance = np.linalg.inv(newton.compute_negative_hessian(compute_noisy_log_density, optimum))
    np.testing.assert_allclose(np.diag(covariance), np.diag(COVARIANCE), rtol=0.02)
    log_integral = newton.estimate_log_integral(compute_noisy_log_density, optimum)
    assert log_integral == pytest.approx(0, abs=0.02)


def test_newton_finds_the_conditional_maximum_at_an_active_bound():
    bounds = (np.full(3, -5.0), np.array([0.5, 5, 5]))
    optimum = newton.maximize(
        compute_gaussian_log_density, np.zeros(3), tolerance=1e-6, bounds=bounds
    )
    np.testing.assert_allclose(optimum.point, [0.5, -0.5 - 0.5 * 0.018 / 0.04, 2], atol=1e-3)


def test_mixture_density_matches_scipy():
    mixture = StudentMixture(
        weights=np.array([0.3, 0.7]),
        locations=np.array([MEAN, -MEAN]),
        scales=np.array([COVARIANCE, np.eye(3)]),
        degrees_of_freedom=np.array([5.0, 9.0]),
    )
    points = mixture.sample(50, np.random.default_rng(0))
    expected = 0.3 * stats.multivariate_t(MEAN, COVARIANCE, 5).pdf(points)
    expected += 0.7 * stats.multivariate_t(-MEAN, np.eye(3), 9).pdf(points)
    np.testing.assert_allclose(mixture.compute_log_density(points), np.log(expected))


def test_importance_sampler_errors_match_its_ess_on_a_curved_funnel():
    mode = newton.maximize(compute_funnel_log_density, np.full(3, 0.1), tolerance=0.01)
    expected_mean = np.array([0, 0, 0.3])
    expected_sd = np.sqrt([1, 0.16 * np.exp(0.5), 0.18 + 0.04])
    z_scores = []
    for rng in np.random.default_rng(0).spawn(20):
        sample = sample_posterior(
            compute_funnel_log_density,
            modes=[mode],
            blocks=[CoordinateBlock([0, 1]), CoordinateBlock([2])],
            target_ess=1000,
            rng=rng,
            on_progress=lambda _fraction: None,
        )
        assert sample.ess >= 1000
        assert sample.log_evidence == pytest.approx(0, abs=0.1)
        errors = sample.weights @ sample.points - expected_mean
        z_scores.append(errors / expected_sd * np.sqrt(sample.ess))
    # Unless the ESS is overstated, these 60 z-scores have an expected square of at most one.
    assert np.mean(np.square(z_scores)) < 1 + 3 * np.sqrt(2 / 60)


def test_delta_method_interval_of_an_exponential_is_lognormal():
    estimates = apply_delta_method(
        lambda points: {"scale": np.exp(points[:, 0])},
        point=np.zeros(1),
        covariance=np.eye(1),
        bounds=(np.full(1, -np.inf), np.full(1, np.inf)),
    )
    scale = estimates["scale"]
    expected_lower, expected_upper = stats.lognorm(1).interval(0.95)
    assert scale.estimate == pytest.approx(1, rel=1e-5)
    assert scale.sd == pytest.approx(1, rel=1e-5)
    assert scale.lower == pytest.approx(expected_lower, rel=1e-5)
    assert scale.upper == pytest.approx(expected_upper, rel=1e-5)
