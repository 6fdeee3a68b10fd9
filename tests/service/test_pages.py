"""What the dashboard's pages say, read over HTTP with no browser."""

import html
import re

import pytest

from tests.support.sample_jobs import run_sample_jobs
from tests.support.samples import format_csv, simulate_index_prices


def get_page_text(service, path, **parameters):
    response = service.http.get(path, params=parameters, headers={"Accept": "text/html"})
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub("<[^>]+>", "", response.text)).split())


def get_report(service, job):
    return service.http.get(f"{job['links']['self']}/report").json()


@pytest.fixture(scope="module")
def two_asset_job(embedded):
    for seed, symbol in enumerate(("Pair-A", "PAIR-B")):
        embedded.upload_prices(symbol, format_csv(simulate_index_prices(seed=seed)))
    series = [{"ticker": "Pair-A"}, {"ticker": "PAIR-B"}]
    return embedded.run_job("backtest", {"series": series, "strategies": ["macd"]})


def test_every_report_leads_with_a_headline(embedded):
    for name, job in run_sample_jobs(embedded).items():
        assert get_report(embedded, job)["headline"].endswith("."), name


def test_recommendation_leaves_the_papers_experiment_to_its_own_section(embedded):
    report = get_report(embedded, run_sample_jobs(embedded)["recommendation"])
    paper_section = report["sections"].pop()

    assert paper_section["title"] == "The paper's experiment"
    assert "ASPI" in [term["term"] for term in paper_section["terms"]]
    assert not re.search("paper|ASPI", str(report))


def test_sweep_states_its_settings_p_value_and_costs(embedded):
    report = get_report(embedded, run_sample_jobs(embedded)["sweep"])

    assert re.search(r"macd fast=(8|12) .*p-value [01]\.\d{3}", report["headline"])
    assert report["assumptions"][0].startswith("Each trade costs 5 bp")


def test_job_of_two_tickers_has_both_in_its_title_and_download(embedded, two_asset_job):
    links = two_asset_job["links"]
    download = embedded.http.get(links["tables"]["equity"], params={"format": "csv"})

    assert "Backtest of Pair-A, PAIR-B" in get_page_text(embedded, links["page"])
    assert re.search("Pair-A.PAIR-B", download.headers["Content-Disposition"])


@pytest.mark.parametrize("text", ["pair-a", "PAIR-B ", " Pair-A"])
def test_ticker_filter_ignores_case_and_spaces(embedded, two_asset_job, text):
    assert two_asset_job["id"][:8] in get_page_text(embedded, "/jobs", ticker=text)
    assert "Changes" in get_page_text(embedded, "/events", ticker=text)


def test_filter_that_is_no_symbol_matches_nothing(embedded):
    assert "No job matches" in get_page_text(embedded, "/jobs", ticker="<b> ?")


def test_job_of_two_tickers_follows_a_rename(embedded, two_asset_job):
    embedded.http.patch("/v1/tickers/PAIR-B", json={"symbol": "PAIR-C"}).raise_for_status()
    jobs = embedded.http.get("/v1/jobs", params={"ticker": "PAIR-C"}).json()["items"]
    embedded.http.patch("/v1/tickers/PAIR-C", json={"symbol": "PAIR-B"}).raise_for_status()

    assert [job["id"] for job in jobs] == [two_asset_job["id"]]
