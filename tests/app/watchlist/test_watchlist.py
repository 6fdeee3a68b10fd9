"""The watchlist's JSON, CSV and page, on stored summaries."""

import csv
import re

import pytest

from tests.support.samples import simulate_index_prices
from volvane.app.db import jobs, leases
from volvane.app.errors import build_problem
from volvane.app.prices.fit_schemas import Fit
from volvane.app.web.formatting import format_price
from volvane.core.base_model import Record
from volvane.core.estimates import Estimate

PRICES = simulate_index_prices(60)

sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def upload_prices(http, symbol, row_count=61, last_close=None):
    prices = {name: values[:row_count] for name, values in PRICES.items()}
    prices["closes"][-1] = last_close or prices["closes"][-1]
    return http.put(f"/v1/tickers/{symbol}/prices", json=prices).raise_for_status().json()


def start_job(database, symbol, kind="recommendation"):
    submission = jobs.JobSubmission(Record(), cpu_seconds=0, warnings=[], ticker=symbol)
    job, _ = jobs.create_job(database, kind, submission, ("short", 0))
    return leases.claim_job(database, job["id"], leases.Lease("worker", duration_seconds=30))


def store_fit(database, ticker, volatility=0.2, **fields):
    fit = Fit(
        ticker=ticker["symbol"],
        model="garch",
        method="mle",
        parameters={},
        volatility=Estimate.from_normal(volatility, 0.01),
        **{name: ticker[name] for name in ("snapshot", "first_date", "last_date")},
        **fields,
    )
    leases.store_job_result(database, start_job(database, fit.ticker), {}, {}, [], [fit])


def store_verdict(database, ticker, verdict, p_value):
    store_fit(database, ticker, verdict=verdict, verdict_rule="alpha", p_value=p_value)


def store_forecast(database, ticker, volatility):
    value_at_risk = Estimate.from_normal(volatility / 7, 0.001)
    store_fit(database, ticker, volatility, value_at_risk=value_at_risk, is_copy=True)


def get_page_rows(http, **query):
    """Return the text of each row of the page, by symbol."""
    page = http.get("/", params=query).raise_for_status().text
    rows = re.findall(r'<tr data-symbol="(.*?)">(.*?)</tr>', page, re.DOTALL)
    return {symbol: " ".join(re.sub("<.*?>", " ", cells).split()) for symbol, cells in rows}


def get_csv_rows(http, **query):
    response = http.get("/v1/watchlist", params=query | {"format": "csv"}).raise_for_status()
    return {row["symbol"]: row for row in csv.DictReader(response.text.splitlines())}


@pytest.fixture
def tickers(database, http):
    tickers = {symbol: upload_prices(http, symbol) for symbol in ("DAX", "GLD", "NEW", "SPY")}
    store_verdict(database, tickers["DAX"], "passive", 0.5)
    store_verdict(database, tickers["GLD"], "active", 0.04)
    store_forecast(database, tickers["DAX"], 0.3)
    store_forecast(database, tickers["SPY"], 0.1)
    return tickers


def test_an_active_verdict_must_survive_the_number_of_tickers(database, http, tickers):
    assert get_csv_rows(http)["GLD"]["verdict"] == "active"
    store_verdict(database, tickers["SPY"], "passive", 0.9)
    row = get_csv_rows(http)["GLD"]
    assert (row["verdict"], row["verdict_alone"]) == ("passive", "active")
    assert float(row["adjusted_p_value"]) == pytest.approx(3 * 0.04)
    assert "passive active alone" in get_page_rows(http)["GLD"]


@pytest.mark.parametrize(
    ("query", "expected_symbols"),
    [
        ({"search": "dax "}, ["DAX"]),
        ({"search": "s, g"}, ["GLD", "SPY"]),
        ({"search": "none"}, []),
        ({"show": "no_verdict", "reverse": True}, ["SPY", "NEW"]),
        ({"sort": "verdict"}, ["GLD", "DAX", "NEW", "SPY"]),
        ({"sort": "volatility", "reverse": True}, ["SPY", "GLD", "DAX", "NEW"]),
    ],
)
@pytest.mark.usefixtures("tickers")
@sqlite_only
def test_page_csv_and_json_list_the_same_tickers(http, query, expected_symbols):
    assert list(get_page_rows(http, **query)) == expected_symbols
    assert list(get_csv_rows(http, **query)) == expected_symbols
    items = http.get("/v1/watchlist", params=query).json()["items"]
    assert [item["symbol"] for item in items] == expected_symbols


@pytest.mark.usefixtures("tickers")
@sqlite_only
def test_corrected_prices_and_split_answers_make_results_out_of_date(http):
    assert get_page_rows(http, show="stale") == {}
    upload_prices(http, "DAX", last_close=PRICES["closes"][-1] * 1.01)
    http.patch("/v1/tickers/GLD", json={"splits": {PRICES["dates"][9]: 1}}).raise_for_status()
    rows = get_page_rows(http, show="stale")
    assert list(rows) == ["DAX", "GLD"]
    assert "passive out of date Renew 30.0% out of date Renew" in rows["DAX"]


def test_page_notes_changed_volatility_and_running_waiting_and_failed_jobs(database, http):
    store_forecast(database, upload_prices(http, "A", row_count=60), 0.2)
    store_forecast(database, upload_prices(http, "A"), 0.3)
    for symbol in "BCD":
        upload_prices(http, symbol)
    for symbol in "BC":
        leases.fail_job(database, start_job(database, symbol), build_problem(422, "No."))
    start_job(database, "C")
    batch = {"kind": "calibration", "tickers": ["D"], "request": {"model": "garch"}}
    http.post("/v1/batches", json=batch).raise_for_status()
    rows = get_page_rows(http)
    assert rows["A"].endswith("volatility +50%")
    assert rows["B"].endswith("recommendation failed")
    assert rows["C"].endswith("recommendation running")
    assert rows["D"].endswith("calibration queued")


@pytest.mark.parametrize(
    ("price", "expected_text"),
    [
        (1.19629, "1.19629"),
        (104231.57, "104,231.57"),
        (412.33999634, "412.34"),
        (7, "7.00"),
        (0.00001234, "0.00001234"),
    ],
)
def test_price_keeps_its_digits(price, expected_text):
    assert format_price(price) == expected_text
