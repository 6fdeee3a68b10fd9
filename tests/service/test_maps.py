import numpy as np
import pytest

from tests.support.samples import BATES, HESTON, format_csv, simulate_index_prices
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.ledger_types import PORTFOLIOS
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies import STRATEGIES

# ASPI in percent, from an independent implementation. Rows are a jump_intensity of 0, 2, 5 and 10;
# columns are a mu of -0.1, 0, 0.1, 0.2, 0.3 and 0.5.
REFERENCE_MAP = {
    "idle_cash": [
        [12, 47, 81, 96, 100, 100],
        [1, 12, 46, 80, 94, 100],
        [0, 0, 6, 30, 66, 97],
        [0, 0, 0, 0, 3, 49],
    ],
    "fully_invested": [
        [86, 57, 30, 10, 3, 0],
        [97, 86, 58, 31, 12, 1],
        [100, 99, 91, 71, 44, 8],
        [100, 100, 100, 99, 94, 59],
    ],
    "same_exposure": [
        [48, 47, 50, 49, 47, 48],
        [46, 50, 48, 48, 48, 47],
        [47, 48, 47, 48, 49, 48],
        [50, 48, 48, 49, 48, 48],
    ],
}


def build_axis(parameter, *values):
    return {"parameter": parameter, "values": list(values)}


def compute_backtest_growth(closes, strategy, portfolio):
    """Return the growth of the active portfolio, then that of each benchmark."""
    backtest = Backtest(
        closes=closes, periods_per_year=252, strategies=[strategy], portfolio=portfolio
    )
    metrics = backtest.compute_metrics(ExecutionContext(thread_count=1))
    return [
        *metrics.active["growth"],
        *metrics.buy_and_hold["growth"],
        *metrics.same_exposure["growth"],
        *metrics.same_risk["growth"],
    ]


def test_map_matches_the_reference_implementation(service):
    request = {
        "parameters": {
            "kappa": 5,
            "theta": 0.04,
            "sigma": 0.5,
            "rho": -0.7,
            "jump_mean": -0.05,
            "jump_sd": 0.01,
        },
        "x": build_axis("mu", -0.1, 0, 0.1, 0.2, 0.3, 0.5),
        "y": build_axis("jump_intensity", 0, 2, 5, 10),
        "preset": "paper",
        "invested_share": 0.2,
        "paths": 10_000,
    }
    result = service.run_job("aspi-map", request)["result"]
    for benchmark, percents in REFERENCE_MAP.items():
        np.testing.assert_allclose(result["aspi"][benchmark], np.array(percents) / 100, atol=0.04)
    np.testing.assert_allclose(result["standard_error"]["same_exposure"], 0.005, rtol=0.01)

    drifts = np.array(request["x"]["values"])
    jump_intensities = np.array(request["y"]["values"])
    expected_growth = drifts - 0.02 - 0.05 * jump_intensities[:, None]
    errors = np.abs(result["growth"]["fully_invested"] - expected_growth)
    assert np.max(errors / result["growth_standard_error"]["fully_invested"]) < 4


@pytest.mark.parametrize(
    ("strategy_name", "asset_count", "x_axis", "y_axis"),
    [
        ("macd", 1, build_axis("sigma", 0.2, 0.9), build_axis("mu", -0.1, 0, 0.3)),
        ("rsi", 1, build_axis("cost_bps", 0, 30), build_axis("period", 5, 14.0)),
        ("crossover", 3, build_axis("jump_intensity", 0, 9), build_axis("slow", 20, 50)),
        ("volatility_target", 2, build_axis("target", 0.05, 0.1, 0.3), None),
        ("trend_volatility_managed", 1, build_axis("window", 20, 50), None),
        ("rotation", 3, build_axis("window", 30), build_axis("every", 5, 20)),
        ("rebalanced", 2, build_axis("band", 0, 0.02), None),
    ],
)
def test_cells_match_backtests_on_the_same_simulated_paths(
    embedded, strategy_name, asset_count, x_axis, y_axis
):
    path_count = 21
    common_fields = {"steps": 200, "seed": 3}
    portfolio_fields = {"invested_share": 0.3, "cash_rate": 0.03}
    request = common_fields | {
        "parameters": BATES,
        "x": x_axis,
        "y": y_axis,
        "strategy": strategy_name,
        "portfolio": portfolio_fields,
        "assets": asset_count,
        "paths": path_count,
    }
    job = embedded.run_job("aspi-map", request)
    cells = embedded.get_table(job, "cells")
    assert cells["growth_active"] == np.ravel(job["result"]["growth"]["active"]).tolist()

    axis_names = [axis["parameter"] for axis in (x_axis, y_axis) if axis]
    for index in range(len(cells["growth_active"])):
        cell = {name: column[index] for name, column in cells.items()}
        parameters = BATES | {name: cell[name] for name in axis_names if name in BATES}
        portfolio = Portfolio(**portfolio_fields, cost_bps=cell.get("cost_bps", 5))
        strategy_settings = {
            name: int(cell[name]) if cell[name] > 1 else cell[name]
            for name in axis_names
            if name not in {*BATES, "cost_bps"}
        }
        strategy = STRATEGIES[strategy_name](**strategy_settings)

        simulation_request = common_fields | {
            "parameters": parameters,
            "paths": 2 * SIMD_WIDTH * asset_count,
            "keep_paths": True,
        }
        simulation = embedded.run_job("simulation", simulation_request)
        paths = np.array(list(embedded.get_table(simulation, "paths").values())[1:])
        # A portfolio's assets are the same lane of consecutive groups.
        grouped_paths = paths.reshape(2, asset_count, SIMD_WIDTH, -1).swapaxes(1, 2)
        growth_by_path = [
            compute_backtest_growth(closes.copy(), strategy, portfolio)
            for closes in np.concatenate(grouped_paths)[:path_count]
        ]
        active_growth, *benchmark_growths = np.transpose(growth_by_path)

        standard_error = active_growth.std(ddof=1) / np.sqrt(path_count)
        assert cell["growth_active"] == pytest.approx(active_growth.mean())
        assert cell["growth_active_se"] == pytest.approx(standard_error)
        for benchmark, growth in zip(PORTFOLIOS[1:], benchmark_growths, strict=True):
            expected_aspi = np.mean(active_growth > growth + 1e-8)
            assert cell[f"growth_{benchmark}"] == pytest.approx(growth.mean())
            assert cell[f"aspi_{benchmark}"] == pytest.approx(expected_aspi)


def test_managing_volatility_pays_where_volatility_is_volatile_and_persistent(embedded):
    request = {
        "parameters": {"mu": 0.08, "theta": 0.04, "rho": -0.7},
        "x": build_axis("sigma", 0.1, 0.9),
        "y": build_axis("kappa", 1, 20),
        "strategy": "volatility_managed",
        "steps": 2520,
        "seed": 1,
    }
    aspi = embedded.run_job("aspi-map", request)["result"]["aspi"]
    (calm_persistent, volatile_persistent), short_lived = aspi["same_risk"]
    assert volatile_persistent > 0.9
    assert max(calm_persistent, *short_lived) < 0.55
    assert np.max(aspi["same_exposure"]) < 0.55


def test_cash_ticker_gives_its_latest_rate(embedded):
    dates = np.datetime64("2020-01-01") + np.arange(730)
    rates = np.where(np.arange(730) < 365, 0.01, 0.04)
    closes = np.cumprod((1 + rates) ** (1 / 365.25))
    prices = {"dates": dates.astype(str).tolist(), "closes": closes.tolist()}
    embedded.upload_prices("MAP-CASH", format_csv(prices))
    request = {
        "parameters": HESTON,
        "x": build_axis("mu", 0),
        "portfolio": {"cash_rate": {"ticker": "MAP-CASH"}},
        "paths": 2,
    }
    job = embedded.run_job("aspi-map", request)
    assert job["request"]["portfolio"]["cash_rate"]["snapshot"]
    assert job["result"]["growth"]["idle_cash"] == [[pytest.approx(np.log(1.04), rel=1e-3)]]


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ({"name": "target_weights", "weights": [1]}, "cannot run on simulated paths"),
        ({"name": "rebalanced", "weights": [0.6, 0.4]}, "the number of assets is 1"),
        ({"name": "rotation", "top": 2}, "the number of assets is 1"),
    ],
)
def test_strategy_that_does_not_suit_the_paths_is_rejected(embedded, strategy, message):
    request = {"parameters": HESTON, "x": build_axis("mu", 0), "strategy": strategy}
    response = embedded.http.post("/v1/aspi-maps", json=request)
    assert response.status_code == 422
    assert message in response.text


def test_calibration_can_be_mapped_marked_and_simulated(embedded):
    prices = simulate_index_prices()
    last_close = prices["closes"][-1]
    embedded.upload_prices("MARKED", format_csv(prices))
    calibration = embedded.run_job("calibration", {"series": {"ticker": "MARKED"}})
    map_request = {
        "calibration": calibration["id"],
        "x": build_axis("mu", -2, 2),
        "y": build_axis("cost_bps", 0),
        "marks": [calibration["id"]],
        "paths": 10,
    }
    expected_mark = {
        "calibration": calibration["id"],
        "ticker": "MARKED",
        "x": calibration["result"]["parameters"]["mu"],
        "y": None,
        "inside": True,
    }
    assert embedded.run_job("aspi-map", map_request)["result"]["marks"] == [expected_mark]

    simulation_request = {"calibration": calibration["id"], "paths": 100_000}
    point_job = embedded.run_job("simulation", simulation_request | {"drift": "fitted"})
    terminal = point_job["result"]["terminal"]
    expected_mean = last_close * np.exp(calibration["result"]["net_drift"]["estimate"])
    assert point_job["request"]["initial_price"] == last_close
    assert terminal["mean"] == pytest.approx(expected_mean, abs=4 * terminal["mean_standard_error"])
    current_volatility = calibration["result"]["derived"]["current_volatility"]
    initial_volatility = point_job["result"]["parameters"]["v0"] ** 0.5
    assert current_volatility["estimate"] < initial_volatility < current_volatility["upper"]

    default_terminal = embedded.run_job("simulation", simulation_request)["result"]["terminal"]
    expected_mean *= np.exp(calibration["result"]["net_drift"]["sd"] ** 2 / 2)
    tolerance = 4 * default_terminal["mean_standard_error"]
    assert default_terminal["mean"] == pytest.approx(expected_mean, abs=tolerance)

    posterior_job = embedded.run_job("simulation", simulation_request | {"posterior": True})
    assert posterior_job["result"]["terminal"]["sd"] > 1.1 * terminal["sd"]
    repeated_job = embedded.run_job("simulation", posterior_job["request"])
    assert repeated_job["result"] == posterior_job["result"]


def test_simulation_tables_are_consistent_with_the_result(service):
    request = {"parameters": HESTON, "paths": 500, "steps": 1000, "keep_paths": 3}
    job = service.run_job("simulation", request)
    fan = service.get_table(job, "fan")
    terminal_prices = service.get_table(job, "terminal")["price"]
    paths = service.get_table(job, "paths")
    median = job["result"]["terminal"]["quantiles"]["0.5"]
    assert job["request"]["model"] == "heston"
    assert job["result"]["model"] == "heston"
    assert fan["step"][0] == 0
    assert fan["step"][-1] == 1000
    assert fan["q05"][0] == 100
    assert fan["q50"][-1] == median
    assert median == pytest.approx(np.median(terminal_prices), rel=1e-14)
    assert [paths[f"path_{index}"][-1] for index in range(3)] == terminal_prices[:3]
    assert len(paths) == 4


def test_map_succeeds_when_prices_fall_to_zero(embedded):
    request = {
        "parameters": {"mu": 0.05, "kappa": 0.1, "theta": 1, "sigma": 20, "rho": 0},
        "x": build_axis("mu", 0),
        "paths": 500,
        "steps": 5000,
        "portfolio": None,
    }
    assert 0 < embedded.run_job("aspi-map", request)["result"]["mean_exposure"][0][0] < 1
