"""Comparisons, forecasts, and simulations of the models whose parameters are per bar."""

import numpy as np
import pytest

from tests.support.calibration_helpers import simulate_model
from tests.support.samples import format_csv, simulate_index_prices, simulate_index_returns
from volvane.core.models import MODELS

FAST_IF2_OPTIONS = {"particles": 200, "iterations": 5, "starts": 4, "replicates": 2}


def simulate_series(model_name, scale=1):
    log_returns = simulate_model(model_name, 800)[0][0]
    return {"log_returns": (scale * log_returns).tolist()}


def run_calibration(service, model_name, series):
    options = FAST_IF2_OPTIONS if model_name == "stochastic_leverage" else {}
    request = {"series": series, "model": model_name, "options": options}
    return service.run_job("calibration", request)


def post_invalid_request(service, collection, request):
    """Assert that `request` gets status 422, and return the error's detail."""
    response = service.http.post(f"/v1/{collection}", json=request)
    assert response.status_code == 422, response.text
    return response.json()["detail"]


def test_comparison_ranks_the_true_model_first_without_look_ahead(service):
    true_parameters = {"omega": 5e-6, "alpha_1": 0.15, "beta_1": 0.8, "nu": 4}
    log_returns = simulate_model("garch", 1200, **true_parameters)[0][0]
    models = ["latent_drift", "garch", {"model": "garch", "options": {"errors": "student_t"}}]
    request = {"series": {"log_returns": log_returns.tolist()}, "models": models}
    job = service.run_job("comparison", request)
    ranking = job["result"]["models"]
    assert [score["label"] for score in ranking] == ["garch_2", "garch_1", "latent_drift"]
    best, _, worst = ranking
    assert best["bic"] == pytest.approx(5 * np.log(1200) - 2 * best["log_likelihood"])
    assert best["held_out"]["behind_best"]["estimate"] == 0
    assert worst["held_out"]["behind_best"]["lower"] > 0
    scores = service.get_table(job, "held_out")
    assert scores["bar"] == list(range(901, 1201))
    assert sum(scores["garch_2"]) == pytest.approx(best["held_out"]["log_score"]["estimate"])

    log_returns[1000:] *= 3
    modified_request = job["request"] | {"series": {"log_returns": log_returns.tolist()}}
    modified_scores = service.get_table(service.run_job("comparison", modified_request), "held_out")
    for label in ("garch_2", "latent_drift"):
        assert modified_scores[label][:100] == scores[label][:100]


@pytest.mark.parametrize("model_name", MODELS)
def test_every_model_forecasts_from_its_calibration(embedded, model_name):
    calibration = run_calibration(embedded, model_name, simulate_series(model_name))
    fit = calibration["result"]
    request = {"calibration": calibration["id"], "horizon": 10, "levels": [0.99, 0.95]}
    job = embedded.run_job("forecast", request)
    result = job["result"]
    assert [horizon["horizon"] for horizon in result["horizons"]] == [1, 5, 10]
    assert result["parameter_uncertainty"] == (fit["method"] == "bayes")
    assert result["interval_sources"] == ["monte_carlo", "parameters"]
    current_volatility = fit["derived"].get("current_volatility") or fit["parameters"]["sigma"]
    next_volatility = result["horizons"][0]["volatility"]
    assert next_volatility["estimate"] == pytest.approx(current_volatility["estimate"], rel=0.3)
    for horizon in result["horizons"]:
        risk_95, risk_99 = horizon["risk"]
        for bound in ("lower", "estimate", "upper"):
            assert 0 < risk_95["value_at_risk"][bound] < risk_99["value_at_risk"][bound]
        assert risk_99["value_at_risk"]["estimate"] < risk_99["expected_shortfall"]["estimate"]
    fan = embedded.get_table(job, "fan")
    assert fan["q01"][-1] == pytest.approx(-risk_99["value_at_risk"]["estimate"])

    backtest = result["backtest"]
    assert backtest["in_sample"] is False
    assert backtest["observations"] == 200
    table = embedded.get_table(job, "backtest")
    breach_count = np.sum(np.array(table["return"]) < -np.array(table["value_at_risk_0.95"]))
    assert backtest["levels"][0]["breaches"] == breach_count
    assert 0 < breach_count < 25


def test_forecast_warns_when_the_backtest_rejects_the_value_at_risk(embedded):
    embedded.upload_prices("CALM-MODEL", format_csv(simulate_index_prices()))
    request = {
        "series": {"ticker": "CALM-MODEL"},
        "method": "fixed",
        "parameters": {"sigma": 0.05, "mu_bar": 0, "sigma_mu": 0},
    }
    calibration = embedded.run_job("calibration", request)
    job = embedded.run_job("forecast", {"calibration": calibration["id"]})
    assert job["result"]["backtest"]["first_date"] == "2015-01-05"
    assert {warning["code"] for warning in job["warnings"]} == {"value_at_risk_rejected"} | {
        warning["code"] for warning in calibration["warnings"]
    }


@pytest.mark.parametrize("model_name", ["garch", "stochastic_leverage"])
def test_simulated_volatility_accounts_for_percent_units_and_stale_bars(embedded, model_name):
    returns = np.random.default_rng(0).normal(0, 0.01, 1000)
    stale_returns = np.where(np.arange(1000) % 5 < 2, 0, returns)
    for log_returns, return_unit in ((returns, 1), (100 * returns, 0.01), (stale_returns, 1)):
        calibration = run_calibration(embedded, model_name, {"log_returns": log_returns.tolist()})
        assert calibration["result"]["return_unit"] == return_unit
        request = {"calibration": calibration["id"], "paths": 4000, "drift": "fitted"}
        job = embedded.run_job("simulation", request)
        terminal_log_prices = np.log(embedded.get_table(job, "terminal")["price"])
        volatility = terminal_log_prices.std() / np.sqrt(job["result"]["years"])
        assert volatility == pytest.approx(return_unit * log_returns.std() * np.sqrt(252), rel=0.1)
    request = {"calibration": calibration["id"], "periods_per_year": 12}
    assert "own bars" in post_invalid_request(embedded, "simulations", request)


@pytest.mark.parametrize(
    ("model_name", "parameter"), [("garch", "alpha_1"), ("stochastic_leverage", "g0")]
)
def test_per_bar_models_support_aspi_maps(embedded, model_name, parameter):
    request = {
        "parameters": MODELS[model_name].example_parameters,
        "x": {"parameter": "mu", "values": [-0.001, 0.001]},
        "y": {"parameter": parameter, "values": [0.01, 0.05]},
        "preset": "paper",
    }
    aspi = embedded.run_job("aspi-map", request)["result"]["aspi"]
    for negative_drift_aspi, positive_drift_aspi in aspi["idle_cash"]:
        assert negative_drift_aspi < 0.1
        assert positive_drift_aspi > 0.9
    assert np.array(aspi["same_exposure"]) == pytest.approx(0.5, abs=0.08)


def test_invalid_requests_are_rejected_with_their_cause(embedded):
    series = {"log_returns": simulate_index_returns(100).tolist()}
    garch = MODELS["garch"].example_parameters
    for collection, request, expected_message in (
        ("comparisons", {"series": series, "models": ["arima"]}, "models.0.model"),
        (
            "comparisons",
            {"series": series, "models": [{"model": "heston", "method": "direct"}]},
            "cannot be compared",
        ),
        (
            "comparisons",
            {"series": simulate_series("garch", scale=100)},
            "bates: The returns imply",
        ),
        (
            "comparisons",
            {"series": series, "holdout": 0, "rank_by": "held_out"},
            "No returns are held out",
        ),
        (
            "calibrations",
            {"series": series, "model": "garch", "options": {"p": 30}},
            "need at least 165",
        ),
        ("forecasts", {"parameters": garch, "levels": [0.01]}, "levels.0"),
        ("forecasts", {"parameters": garch, "levels": [0.9999]}, "200,000 paths"),
        ("forecasts", {"parameters": garch | {"omega": 0.05}, "horizon": 1000}, "return_unit"),
    ):
        assert expected_message in post_invalid_request(embedded, collection, request)
