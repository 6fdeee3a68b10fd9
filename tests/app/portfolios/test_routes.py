"""Storing, changing and deleting portfolios through the API."""

import pytest

from tests.support.samples import simulate_index_prices
from volvane.app.db import backups, portfolios
from volvane.app.db.database import Database, build_sqlite_url
from volvane.app.portfolios.loader import load_portfolio, resolve_holdings

HOLDINGS = [{"ticker": "SPY", "weight": 0.6}, {"ticker": "SAP", "weight": -0.2}]
LIMITS = [{"measure": "volatility", "maximum": 0.2}]
LAST_CLOSES = {"SPY": 500, "SAP": 200, "USDEUR": 0.8}
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def upload_tickers(http):
    prices = simulate_index_prices(30)
    for symbol, last_close in LAST_CLOSES.items():
        closes = [last_close * (close / prices["closes"][-1]) for close in prices["closes"]]
        http.put(
            f"/v1/tickers/{symbol}/prices", json=prices | {"closes": closes}
        ).raise_for_status()


def create_portfolio(http, name="Desk", holdings=HOLDINGS, **fields):
    response = http.post("/v1/portfolios", json={"name": name, "holdings": holdings, **fields})
    return response.raise_for_status().json()


def create_schedule(http, names):
    response = http.post("/v1/schedules", json={"portfolios": names, "cron": "0 6 * * *"})
    return response.raise_for_status().json()["links"]["self"]


def test_a_portfolio_is_stored_once_under_its_name(http):
    portfolio = create_portfolio(http, "Müller & Co: 60% #1?")
    assert portfolio["holdings"] == HOLDINGS
    assert http.get(portfolio["links"]["self"]).json() == portfolio
    assert http.get("/v1/portfolios").json() == {"items": [portfolio]}
    duplicate = {"name": portfolio["name"], "holdings": HOLDINGS[:1]}
    assert http.post("/v1/portfolios", json=duplicate).status_code == 409
    assert http.put(portfolio["links"]["self"], json=duplicate).json()["holdings"] == HOLDINGS[:1]


@only_sqlite
def test_units_are_valued_in_the_currency_of_the_portfolio(http, database):
    euro = {"exchange_rate": {"ticker": "USDEUR"}, "invert_exchange_rate": True}
    holdings = [
        {"ticker": "SPY", "units": 20},
        {"ticker": "SAP", "units": -10, **euro},
        {"cash": True, "units": 2000, **euro},
    ]
    create_portfolio(http, holdings=holdings)
    resolved = resolve_holdings(database, load_portfolio(database, "Desk").holdings)
    assert resolved.value == pytest.approx(10_000 - 2500 + 2500)
    assert [holding.weight for holding in resolved.holdings] == pytest.approx([1, -0.25, 0.25])
    assert "-2,500" in http.get("/portfolios/Desk").text


@only_sqlite
def test_weights_in_percent_are_stored_as_fractions(http):
    portfolio = create_portfolio(http, holdings=[{"ticker": "SPY", "weight": 7.1}], percent=True)
    assert portfolio["holdings"] == [{"ticker": "SPY", "weight": 0.071}]
    assert (
        http.patch("/v1/portfolios/Desk", json={"value": 5}).json()["holdings"][0]["weight"]
        == 0.071
    )


@only_sqlite
def test_invalid_portfolios_get_a_message_with_the_cause(http):
    for fields, expected_message in [
        ({"holdings": [{"ticker": "spy", "weight": 1}]}, "no ticker spy (there is SPY)"),
        ({"holdings": [{"ticker": "SPY", "weight": 60}]}, "may be in percent"),
        ({"holdings": [*HOLDINGS, {"cash": True, "units": 5}]}, "not some of each"),
        ({"holdings": [{"ticker": "SPY", "units": -1}]}, "Give `value`"),
        ({"limits": [{"maximum": 2}]}, "Write 2% as 0.02"),
        ({"limits": [{"maximum": 2, "unit": "money"}]}, "needs the portfolio's value"),
        ({"name": "a/b"}, "name"),
    ]:
        response = http.post("/v1/portfolios", json={"name": "Desk", "holdings": HOLDINGS} | fields)
        assert response.status_code == 422
        assert expected_message in response.json()["detail"]
    assert http.get("/v1/portfolios").json() == {"items": []}


@only_sqlite
def test_a_new_file_keeps_the_limits_the_exchange_rates_and_the_value(http):
    rate = {"exchange_rate": {"ticker": "USDEUR", "clean": True}, "invert_exchange_rate": True}
    stored = create_portfolio(http, holdings=[HOLDINGS[1] | rate], limits=LIMITS, value=1000)
    response = http.put("/v1/portfolios/Desk", content="Symbol;Weight\nsap;12,5%\nSPY;50%\n")
    portfolio = response.raise_for_status().json()
    assert portfolio["holdings"] == [
        {"ticker": "SAP", "weight": 0.125, **rate},
        {"ticker": "SPY", "weight": 0.5},
    ]
    assert (portfolio["limits"], portfolio["value"]) == (stored["limits"], 1000)
    assert [warning["code"] for warning in portfolio["warnings"]] == ["symbol_matched"]


def test_holdings_and_exchange_rates_follow_a_renamed_ticker(http):
    holding = {"series": {"ticker": "SAP"}, "weight": 1, "exchange_rate": {"ticker": "USDEUR"}}
    create_portfolio(http, holdings=[holding])
    for symbol in ("SAP", "USDEUR"):
        http.patch(f"/v1/tickers/{symbol}", json={"symbol": f"{symbol}.X"}).raise_for_status()
    [renamed] = http.get("/v1/portfolios/Desk").json()["holdings"]
    assert renamed["series"]["ticker"] == "SAP.X"
    assert renamed["exchange_rate"]["ticker"] == "USDEUR.X"


@only_sqlite
def test_a_held_ticker_is_deleted_only_by_force_and_its_holding_stays(http):
    create_portfolio(http)
    assert "held in 1 portfolio: Desk" in http.delete("/v1/tickers/SAP").json()["detail"]
    snapshot_id = http.delete("/v1/tickers/SAP?force=true").json()["snapshot"]
    portfolio = http.get("/v1/portfolios/Desk").json()
    assert portfolio["holdings"] == HOLDINGS
    assert "no ticker SAP" in portfolio["warnings"][0]["message"]
    assert "no ticker SAP" in http.post("/v1/risk-reports", json={"portfolio": "Desk"}).text

    http.post(f"/v1/tickers/SAP/snapshots/{snapshot_id}/restore").raise_for_status()
    assert http.get("/v1/portfolios/Desk").json()["warnings"] == []


def test_schedules_follow_a_rename_and_a_forced_deletion(http):
    for name in ("Desk", "Other"):
        create_portfolio(http, name)
    paths = [create_schedule(http, names) for names in (["Desk"], ["Desk", "Other"])]
    assert http.patch("/v1/portfolios/Desk", json={"name": "Other"}).status_code == 409
    http.patch("/v1/portfolios/Desk", json={"name": "Book"}).raise_for_status()
    assert http.delete("/v1/portfolios/Book").status_code == 409

    http.delete("/v1/portfolios/Book?force=true").raise_for_status()
    schedules = [http.get(path).json() for path in paths]
    assert [(schedule["portfolios"], schedule["paused"]) for schedule in schedules] == [
        (["Book"], True),
        (["Other"], False),
    ]


def test_a_backup_restores_portfolios(http, database, tmp_path):
    create_portfolio(http, limits=LIMITS)
    backups.create_backup(database, tmp_path / "backup.db")
    restored = Database(build_sqlite_url(tmp_path / "restored.db"))
    backups.restore_backup(tmp_path / "backup.db", restored)
    assert portfolios.list_portfolios(restored) == portfolios.list_portfolios(database)
    restored.engine.dispose()
