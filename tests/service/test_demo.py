from contextlib import closing

from tests.support.processes import Deployment, wait_until


def test_demo_stores_a_portfolio_and_results_for_each_simulated_ticker(tmp_path):
    with closing(Deployment("embedded", tmp_path, {})) as service:
        service.start_process("serve", "--demo")
        wait_until(lambda: "Ctrl-C stops it" in service.read_log("serve"), timeout_seconds=300)
        watchlist = service.http.get("/v1/watchlist").json()["items"]
        (portfolio,) = service.http.get("/v1/portfolios").json()["items"]
        changed = service.http.get("/v1/watchlist?show=changed").json()["items"]

    assert {entry["symbol"]: entry["verdict"] for entry in watchlist} == {
        "SIMULATED-BOND": "passive",
        "SIMULATED-GOLD": "passive",
        "SIMULATED-INDEX": "passive",
        "SIMULATED-STOCK": "passive",
        "SIMULATED-TECH": "passive",
        "SIMULATED-TREND": "active",
    }
    assert all(entry["forecast"] and not entry["is_forecast_stale"] for entry in watchlist)
    assert [entry["symbol"] for entry in changed] == ["SIMULATED-TECH"]
    assert portfolio["report"]["value_at_risk"]["estimate"] > 0
    output = service.read_log("serve")
    assert "Verdict: passive" in output
    assert f"http://127.0.0.1:{service.port}" in output
