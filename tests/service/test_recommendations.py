import re

import numpy as np
import pytest
from scipy.stats import norm

from tests.support.calibration_helpers import simulate_model
from tests.support.reference_data import PAPER_WINDOW, REFERENCE_DIRECTORY
from tests.support.samples import BATES, format_csv, simulate_index_prices, simulate_index_returns
from tests.support.verdict_helpers import (
    build_backtest,
    compound_returns,
    simulate_efficient_markets,
    summarize_verdict,
)
from volvane.app.jobs.recommendation.report import build_recommendation_report
from volvane.app.jobs.recommendation.schemas import RecommendationResult


def get_watchlist_entry(service, symbol):
    entries = service.http.get("/v1/watchlist").json()["items"]
    return next(entry for entry in entries if entry["symbol"] == symbol)


def get_warning_codes(job):
    return [warning["code"] for warning in job["warnings"]]


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("ticker", ["sp500", "dax", "wig20"])
def test_verdict_is_passive_for_the_papers_indices(embedded, ticker):
    embedded.upload_prices(ticker, (REFERENCE_DIRECTORY / f"{ticker}.csv").read_bytes())
    request = {"series": {"ticker": ticker, **PAPER_WINDOW}}
    result = embedded.run_job("recommendation", request)["result"]
    assert result["verdict"] == "passive"
    assert re.search(r"reflects exposure: its strategy holds [67]\d% .* 20%", result["reason"])
    if ticker != "dax":  # its return was near zero, so its ASPI is near the threshold of one half
        assert result["paper_answer"]["answer"] == ("active" if ticker == "sp500" else "passive")
    aspi = result["aspi"]
    assert aspi["same_exposure"]["estimate"] == pytest.approx(0.48, abs=0.08)
    assert aspi["idle_cash"]["upper"] - aspi["idle_cash"]["lower"] > 0.6
    assert not result["evidence"]["moving_drift"]["detected"]


def test_time_varying_drift_gives_an_active_verdict_from_the_reported_backtest(embedded):
    log_returns = simulate_model("latent_drift", 2520, seed=1)[0][0]
    series = {"log_returns": log_returns.tolist()}
    calibration = embedded.run_job("calibration", {"series": series, "model": "latent_drift"})
    job = embedded.run_job("recommendation", {"calibration": calibration["id"]})
    result = job["result"]
    evidence = result["evidence"]
    assert result["verdict"] == "active"
    assert result["verdict_rule"] == "alpha"
    closes = compound_returns(np.expm1(log_returns))
    assert result["reason"] == summarize_verdict(build_backtest(closes), is_extended=True).reason
    assert evidence["best_strategy"] in result["reason"]
    assert evidence["moving_drift"]["detected"]
    assert evidence["critical_t"] == pytest.approx(norm.ppf(1 - 0.05 / 6))
    assert result["map"] is None

    backtest_request = {"series": series, "strategies": job["request"]["strategies"]}
    assert embedded.run_job("backtest", backtest_request)["result"] == result["backtest"]
    high_cost_request = {"calibration": calibration["id"], "portfolio": {"cost_bps": 1000}}
    assert embedded.run_job("recommendation", high_cost_request)["result"]["verdict"] == "passive"


def test_supplied_weights_are_judged_beside_other_strategies_and_filled_late(embedded):
    closes = simulate_efficient_markets(300, 1)[0]
    series = {"closes": closes.tolist()}
    calibration = embedded.run_job("calibration", {"series": series, "model": "latent_drift"})
    foresight = {"name": "target_weights", "weights": [*np.sign(np.diff(closes)).tolist(), 0]}
    request = {"calibration": calibration["id"], "strategies": ["macd", foresight]}
    assert embedded.run_job("recommendation", request)["result"]["verdict"] == "passive"

    result = embedded.run_job("recommendation", request | {"portfolio": {"fill_lag": 0}})["result"]
    macd, supplied = result["evidence"]["strategies"]
    assert result["verdict"] == "active"
    assert result["evidence"]["best_strategy"] == "target_weights"
    assert (macd["beats_holding"], supplied["beats_holding"]) == (False, True)
    assert macd["aspi"] is not None
    assert supplied["aspi"] is None


def test_list_of_series_is_fitted_as_an_index_that_later_jobs_can_use(embedded):
    prices = [simulate_index_prices(200, seed=seed) for seed in (1, 2)]
    embedded.upload_prices("FIRST", format_csv(prices[0]))
    embedded.upload_prices("SECOND", format_csv(prices[1]))
    series = [{"ticker": "FIRST"}, {"ticker": "SECOND"}]
    job = embedded.run_job("recommendation", {"series": series})
    result = job["result"]
    assert result["backtest"]["assets"] == ["FIRST", "SECOND"]
    assert all(candidate["aspi"] is None for candidate in result["evidence"]["strategies"])
    assert all(asset["snapshot"] for asset in job["request"]["series"])
    assert get_watchlist_entry(embedded, "FIRST")["recommendation"] is None

    closes = np.array([asset["closes"] for asset in prices])
    index = np.array(result["calibration_request"]["series"]["closes"])
    assert index[1:] / index[:-1] == pytest.approx((closes[:, 1:] / closes[:, :-1]).mean(axis=0))
    forecast = embedded.run_job("forecast", {"calibration": job["id"], "paths": 2000})
    assert forecast["result"]["horizons"]


def test_cash_ticker_gives_the_same_alpha_as_its_rate(embedded):
    prices = simulate_index_prices(200)
    embedded.upload_prices("RISKY", format_csv(prices))
    days = np.array(prices["dates"], "datetime64[D]").astype(float)
    bill_closes = 100 * 1.2 ** ((days - days[0]) / 365.25)
    embedded.upload_prices("BILLS", format_csv(prices | {"closes": bill_closes.tolist()}))
    request = {"series": {"ticker": "RISKY"}, "model": "latent_drift"}
    calibration = embedded.run_job("calibration", request)
    jobs = [
        embedded.run_job(
            "recommendation", {"calibration": calibration["id"], "portfolio": {"cash_rate": rate}}
        )
        for rate in ({"ticker": "BILLS"}, 0.2)
    ]
    from_ticker, from_rate = (job["result"]["evidence"]["strategies"][0] for job in jobs)
    assert jobs[0]["request"]["portfolio"]["cash_rate"]["snapshot"]
    assert from_ticker["alpha"]["estimate"] == pytest.approx(
        from_rate["alpha"]["estimate"], abs=0.01
    )
    assert from_ticker["aspi"] == from_rate["aspi"]


def test_price_warnings_appear_once_with_or_without_a_calibration(embedded):
    closes = simulate_efficient_markets(200, 1)[0]
    closes[100:120] = closes[100]
    series = {"closes": closes.tolist()}
    calibration = embedded.run_job("calibration", {"series": series})
    expected_codes = get_warning_codes(calibration)
    assert any("stale" in code for code in expected_codes)
    for request in ({"series": series}, {"calibration": calibration["id"]}):
        assert get_warning_codes(embedded.run_job("recommendation", request)) == expected_codes


def test_report_names_the_rule_that_judged_the_result(embedded):
    series = {"log_returns": simulate_index_returns(200).tolist()}
    calibration = embedded.run_job("calibration", {"series": series, "model": "latent_drift"})
    result = embedded.run_job("recommendation", {"calibration": calibration["id"]})["result"]
    report = build_recommendation_report(RecommendationResult.model_validate(result))
    assert "alpha rule" in report.tables[0].note

    del result["verdict_rule"]
    earlier_report = build_recommendation_report(RecommendationResult.model_validate(result))
    assert earlier_report.metrics[0].value == "The earlier timing rule"


def test_predictive_aspi_matches_a_map_over_quantiles_of_the_drift(embedded):
    series = {"log_returns": simulate_index_returns(750).tolist()}
    job = embedded.run_job("recommendation", {"series": series})
    drift = job["result"]["calibration"]["parameters"]["mu"]
    drift_quantiles = norm.ppf((np.arange(41) + 0.5) / 41, drift["estimate"], drift["sd"])
    map_request = {
        "calibration": job["id"],
        "x": {"parameter": "mu", "values": drift_quantiles.tolist()},
        "preset": "paper",
    }
    (cell_aspi,) = embedded.run_job("aspi-map", map_request)["result"]["aspi"]["idle_cash"]
    aspi = job["result"]["aspi"]["idle_cash"]
    assert aspi["estimate"] == pytest.approx(np.mean(cell_aspi), abs=0.05)
    assert aspi["lower"] == pytest.approx(np.quantile(cell_aspi, 0.025), abs=0.1)
    assert aspi["upper"] == pytest.approx(np.quantile(cell_aspi, 0.975), abs=0.1)


def test_recommendation_is_reproducible_and_updates_the_watchlist(service):
    service.upload_prices("JUDGED", format_csv(simulate_index_prices(300)))
    job = service.run_job("recommendation", {"series": {"ticker": "JUDGED"}})
    repeated_job = service.run_job("recommendation", job["request"])
    assert repeated_job["result"] == job["result"]
    calibration = service.run_job("calibration", {"series": {"ticker": "JUDGED"}})
    assert calibration["result"] == job["result"]["calibration"]
    assert job["result"]["map"]["marks"][0]["inside"]

    entry = get_watchlist_entry(service, "JUDGED")
    assert entry["fit"]["job"] == calibration["id"]
    assert entry["recommendation"]["job"] == repeated_job["id"]

    service.http.delete(repeated_job["links"]["self"])
    entry = get_watchlist_entry(service, "JUDGED")
    assert entry["fit"]["job"] == calibration["id"]
    assert entry["recommendation"]["job"] == job["id"]
    history = service.http.get("/v1/tickers/JUDGED/parameters?model=bates").json()["items"]
    assert [fit["parameters"] for fit in history] == [calibration["result"]["parameters"]] * 2


def test_recommendation_from_fixed_parameters_is_uncertain_and_outlives_its_calibration(embedded):
    embedded.upload_prices("GIVEN", format_csv(simulate_index_prices(200)))
    request = {"series": {"ticker": "GIVEN"}, "method": "fixed", "parameters": BATES}
    calibration = embedded.run_job("calibration", request)
    job = embedded.run_job("recommendation", {"calibration": calibration["id"]})
    assert calibration["warnings"] != []
    assert job["warnings"] == calibration["warnings"]
    assert job["result"]["aspi"]["idle_cash"]["sd"] > 0.2
    assert embedded.http.get("/v1/tickers/GIVEN/parameters").json()["items"] == []

    embedded.http.delete(calibration["links"]["self"])
    forecast = embedded.run_job("forecast", {"calibration": job["id"], "paths": 2000})
    assert forecast["result"]["backtest"]


def test_watchlist_ignores_a_fit_to_later_prices_that_were_replaced(embedded):
    request = {"series": {"ticker": "REPLACED"}, "model": "latent_drift"}
    for bar_count in (300, 200):
        embedded.upload_prices("REPLACED", format_csv(simulate_index_prices(bar_count)))
        job = embedded.run_job("calibration", request)
    fit = get_watchlist_entry(embedded, "REPLACED")["fit"]
    assert fit["job"] == job["id"]
    assert fit["volatility"] == job["result"]["parameters"]["sigma"]


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ({}, "a series or a calibration"),
        ({"calibration": "nothing"}, "no job nothing"),
        ({"series": {"closes": [1, 2, 3]}}, "minimum is 30"),
        ({"series": {"log_returns": [1.5, -1.2] * 50}}, "percent"),
        ({"series": []}, "at least 1 item"),
        ({"series": {"ticker": "A", "cost": 1}}, "series.cost: Unknown field"),
        ({"series": [{"ticker": "A"}, {"cost": 1}]}, "series.1.cost: Unknown field"),
    ],
)
def test_invalid_request_is_rejected_with_its_cause(embedded, body, expected_message):
    response = embedded.http.post("/v1/recommendations", json=body)
    assert response.status_code == 422
    assert expected_message in response.text
