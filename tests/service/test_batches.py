"""Batches through the client, the commands and the watchlist's page."""

import csv

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support.samples import format_csv, simulate_index_prices
from volvane import Client

SYMBOLS = ["BATCH-A", "BATCH-B", "BATCH-C"]


def upload_tickers(service, symbols):
    for seed, symbol in enumerate(symbols):
        service.upload_prices(symbol, format_csv(simulate_index_prices(300, seed)))


def test_batch_is_a_data_frame_of_real_jobs(service):
    upload_tickers(service, SYMBOLS)
    with Client(str(service.http.base_url)) as client:
        summary = client.batch("attribution", pd.Index(SYMBOLS[1:]), benchmarks=SYMBOLS[0])
        expected_alpha = client.attribute(SYMBOLS[2], SYMBOLS[0]).result["alpha"]["estimate"]
        jobs = client.jobs(batch=summary.attrs["job"]).to_frame()
    assert summary["ticker"].tolist() == SYMBOLS[1:]
    assert summary["alpha"].iloc[1] == expected_alpha
    assert set(jobs["id"]) == set(summary["job"])
    assert (jobs["finished_at"] >= jobs["created_at"]).all()


def test_command_with_several_tickers_runs_a_batch(embedded):
    upload_tickers(embedded, SYMBOLS)
    arguments = ["calibrate", *SYMBOLS, "BATCH-UNKNOWN", "--model", "garch", "--end", "2015-12-31"]
    output = embedded.run_command(*arguments, expected_exit_code=1).stdout
    assert "The calibration succeeded for 3 of 4 tickers." in output
    (job,) = embedded.http.get("/v1/jobs?ticker=BATCH-C&limit=1").json()["items"]
    assert embedded.get_job(job)["result"]["last_date"] == "2015-12-31"


def test_watchlist_runs_the_selected_tickers_and_downloads_what_is_shown(page, embedded):
    upload_tickers(embedded, ["PICK-A", "PICK-B", "PICK-C", "UNPICKED"])
    page.goto("/")
    page.get_by_label("Filter by symbol").fill("pick-")
    rows = page.locator("[data-symbol]")
    expect(rows).to_have_count(3)
    page.get_by_label("Select PICK-B").click()
    page.get_by_label("Select PICK-C").click(modifiers=["Shift"])
    expect(page.get_by_text("2 selected")).to_be_visible()
    page.locator("[data-batch=forecast]").click()
    expect(rows.locator("td:nth-child(5) > a")).to_have_count(2)

    page.get_by_role("link", name="Value at risk").click()
    expect(rows.last).to_have_attribute("data-symbol", "PICK-A")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    csv_rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["symbol"] for row in csv_rows] == rows.locator("th").all_inner_texts()
    with Client(str(embedded.http.base_url)) as client:
        frame = client.watchlist(search="pick-", sort="value_at_risk").to_frame()
    expected_risks = [float(row["value_at_risk"] or "nan") for row in csv_rows]
    assert frame["value_at_risk"].tolist() == pytest.approx(expected_risks, nan_ok=True)
