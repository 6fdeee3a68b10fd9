"""Stored portfolios through the client, the commands and the dashboard."""

import json

import pandas as pd
import polars as pl
import pytest
from playwright.sync_api import expect

from tests.support.samples import format_csv, simulate_index_prices
from volvane import Client

EXPECTED_HOLDINGS = [{"ticker": "HELD", "weight": 0.6}, {"cash": True, "weight": 0.4}]


@pytest.fixture
def client(embedded):
    embedded.upload_prices("HELD", format_csv(simulate_index_prices()))
    return Client(str(embedded.http.base_url))


def test_the_client_stores_mappings_and_data_frames_and_keeps_the_limits(client):
    client.portfolios.store("By client", EXPECTED_HOLDINGS, limits=[{"maximum": 0.02}])
    for holdings in (
        {"HELD": 0.6, "cash": 0.4},
        pd.Series({"HELD": 0.6, "Cash": 0.4}),
        pd.DataFrame({"Weight (%)": [60, 40]}, index=["HELD", "Cash"]),
        pl.DataFrame({"symbol": ["HELD", "Cash"], "weight": [0.6, 0.4]}),
    ):
        portfolio = client.portfolios.store("By client", holdings)
        assert portfolio["holdings"] == EXPECTED_HOLDINGS
        assert portfolio["limits"][0]["maximum"] == 0.02


def test_the_history_has_the_reports_of_the_stored_holdings_but_no_what_if(client):
    client.portfolios.store("With history", EXPECTED_HOLDINGS)
    request = {"portfolio": "With history", "model": "garch", "horizon": 1, "holdout": 0}
    job = client.risk_report(**request)
    client.risk_report({"HELD": 1}, **request)
    history = client.portfolios.reports("With history")
    assert history["job"].tolist() == [job.id]
    risk = job.result["horizons"][0]["risk"][-1]
    assert history["value_at_risk"].tolist() == [risk["value_at_risk"]["estimate"]]
    assert not client.portfolios.get("With history")["is_report_stale"]
    assert client.portfolios.store("With history", {"HELD": 0.5})["is_report_stale"]
    chart = client.connection.request_json("GET", "/v1/portfolios/With history/charts/history")
    assert risk["value_at_risk"]["estimate"] == pytest.approx(
        chart["datasets"]["rows_0"][0]["loss"], rel=1e-3
    )


@pytest.mark.usefixtures("client")
def test_a_command_stores_typed_weights_and_limits(embedded):
    arguments = ["HELD=60%", "cash=0.4", "--limit", "expected_shortfall=3%:horizon=10", "--json"]
    portfolio = json.loads(
        embedded.run_command("portfolios", "store", "By command", *arguments).stdout
    )
    assert portfolio["holdings"] == EXPECTED_HOLDINGS
    [limit] = portfolio["limits"]
    assert (limit["measure"], limit["maximum"], limit["horizon"]) == (
        "expected_shortfall",
        0.03,
        10,
    )


def test_the_page_saves_the_holdings_of_a_file_as_it_shows_them(page, client):
    page.goto("/portfolios")
    file = {
        "name": "<b>Book.csv",
        "mimeType": "text/csv",
        "buffer": b"Ticker;Units\nheld;1.200,125",
    }
    page.set_input_files("[name=file]", file)
    expect(page.locator("[name=holdings]")).to_have_value("ticker, units\nHELD, 1200.1250")
    page.get_by_role("button", name="Add a limit").click()
    page.fill("[name=maximum]", "2.5")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_have_text("<b>Book")
    portfolio = client.portfolios.get("<b>Book")
    assert portfolio["holdings"] == [{"ticker": "HELD", "units": 1200.125}]
    assert portfolio["limits"][0]["maximum"] == 0.025
