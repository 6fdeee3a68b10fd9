"""Real prices, sent over HTTP, against values computed by a separate implementation."""

import pytest

from tests.support.reference_data import PAPER_WINDOW, REFERENCE_DIRECTORY

pytestmark = pytest.mark.usefixtures("shared")

HESTON = {"mu": 0.05, "kappa": 8, "theta": 0.045, "sigma": 0.8, "rho": -0.7}
JUMPS = {"jump_intensity": 2, "jump_mean": -0.03, "jump_sd": 0.02}
# Heston at HESTON, Bates at HESTON | JUMPS, and Heston at its maximum likelihood.
LOG_LIKELIHOODS = {
    "sp500": (3686.35, 3684.95, 3692.8),
    "dax": (3558.85, 3557.75, 3562.7),
    "wig20": (3300.44, 3299.20, 3306.7),
}
# Heston's maximum-likelihood estimates and their standard errors.
PARAMETER_NAMES = ("kappa", "theta", "sigma", "rho", "mu", "joint_mu")
ESTIMATES = {
    "sp500": (10.6, 0.0458, 0.97, -0.83, 0.1055, -0.006),
    "dax": (12.4, 0.0480, 0.96, -0.76, 0.0258, -0.080),
    "wig20": (11.7, 0.0563, 0.85, -0.61, -0.0490, -0.170),
}
STANDARD_ERRORS = {
    "sp500": (2.2, 0.008, 0.09, 0.04, 0.10, 0.055),
    "dax": (3.2, 0.008, 0.13, 0.06, 0.10, 0.07),
    "wig20": (4.2, 0.009, 0.16, 0.08, 0.11, 0.09),
}


def calibrate_reference_series(service, name, window, **request):
    """Upload the reference prices `name`, and return their calibration job over `window`."""
    service.upload_prices(name, (REFERENCE_DIRECTORY / f"{name}.csv").read_bytes())
    return service.run_job("calibration", {"series": {"ticker": name, **window}, **request})


@pytest.mark.parametrize("index_name", LOG_LIKELIHOODS)
def test_likelihoods_and_estimates_match_the_reference_values(service, index_name):
    requests = (
        {"model": "heston", "method": "fixed", "parameters": HESTON},
        {"model": "bates", "method": "fixed", "parameters": HESTON | JUMPS},
        {"model": "heston", "method": "mle"},
    )
    results = [
        calibrate_reference_series(service, index_name, PAPER_WINDOW, **request)["result"]
        for request in requests
    ]
    log_likelihoods = [result["log_likelihood"] for result in results]
    assert log_likelihoods == pytest.approx(LOG_LIKELIHOODS[index_name], abs=0.3)

    mle_result = results[-1]
    parameters = mle_result["parameters"] | {"joint_mu": mle_result["diagnostics"]["joint_mu"]}
    for name, expected_estimate, expected_sd in zip(
        PARAMETER_NAMES, ESTIMATES[index_name], STANDARD_ERRORS[index_name], strict=True
    ):
        parameter = parameters[name]
        assert parameter["estimate"] == pytest.approx(expected_estimate, abs=expected_sd / 2), name
        assert parameter["sd"] == pytest.approx(expected_sd, rel=0.15), name


@pytest.mark.parametrize("index_name", ["sp500", "dax"])
def test_posterior_warns_that_jumps_are_barely_identified(embedded, index_name):
    job = calibrate_reference_series(embedded, index_name, PAPER_WINDOW)
    assert [warning["code"] for warning in job["warnings"]] == ["jumps_barely_identified"]
    intensity = job["result"]["parameters"]["jump_intensity"]
    assert intensity["upper"] > 10 * intensity["lower"]


@pytest.mark.parametrize(
    ("name", "periods_per_year"),
    [
        ("brent_futures", 252),
        pytest.param("sp500", 252, marks=pytest.mark.long),
        ("aapl_monthly", 12),
    ],
)
def test_default_options_calibrate_a_full_history(embedded, name, periods_per_year):
    result = calibrate_reference_series(embedded, name, window={})["result"]
    assert result["periods_per_year"] == periods_per_year
    assert result["diagnostics"]["ess"] >= 400
    assert result["diagnostics"]["lattice_error"] <= 0.3
