"""The kernels that skip the per-bar history must agree with the history."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.trading.test_backtest import (
    CLOSES,
    PORTFOLIOS,
    SINGLE_THREADED,
    TRADING_STRATEGIES,
    build_backtest,
    simulate_closes,
)
from tests.support.samples import BATES
from volvane.core.errors import InputError
from volvane.core.models import MODELS
from volvane.core.numerics.map_reduce import compute_chunks
from volvane.core.numerics.random import derive_key
from volvane.core.simulation.path_batch import from_lanes
from volvane.core.simulation.simulator import SimulationWorkspace, TimeGrid
from volvane.core.trading import ledger_types
from volvane.core.trading.aspi import AspiMap
from volvane.core.trading.cell_trading import Cell
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.macd import Macd
from volvane.core.trading.strategies.rebalanced import Rebalanced
from volvane.core.trading.strategies.rsi import Rsi


def assert_metrics_match_history(backtest):
    metrics = backtest.compute_metrics(SINGLE_THREADED)
    (history,) = backtest.iter_histories(backtest.strategies)
    cash_ratios = backtest.universe.cash_ratios[backtest.start_bar + 1 :]
    for name in ("active", "same_exposure", "same_risk"):
        wealth = history.wealth[name]
        excess_returns = wealth[1:] / wealth[:-1] - cash_ratios
        expected = {
            "total_return": wealth[-1] / backtest.initial_wealth - 1,
            "max_drawdown": (1 - wealth / np.maximum.accumulate(wealth)).max(),
            "volatility": excess_returns.std(ddof=1) * 252**0.5,
        }
        actual = {field: getattr(metrics, name)[field][0] for field in expected}
        assert actual == pytest.approx(expected, abs=1e-9), name
    assert metrics.active["trades"][0] == np.count_nonzero(history.traded_values)
    total_cost = history.costs.sum() + history.financing_costs.sum()
    assert metrics.active["costs"][0] == pytest.approx(total_cost / backtest.initial_wealth)


@given(CLOSES, TRADING_STRATEGIES, PORTFOLIOS)
def test_metrics_match_the_history(closes, strategy, portfolio):
    assert_metrics_match_history(build_backtest(closes, [strategy], portfolio))


@pytest.mark.parametrize("weight", [-1, 2, 40])
def test_metrics_match_the_history_with_leverage_and_ruin(weight):
    portfolio = Portfolio(cash_rate=0.03, borrow_spread_bps=100, short_fee_bps=200)
    strategies = [Rebalanced(weights=[weight])]
    assert_metrics_match_history(build_backtest(simulate_closes(1, 1), strategies, portfolio))


def test_underflowing_wealth_is_rejected():
    closes = np.tile([[100.0, 101.0]], 1000)
    backtest = build_backtest(closes, [Macd()], Portfolio(cost_bps=5000))
    with pytest.raises(InputError, match="underflows"):
        backtest.compute_metrics(SINGLE_THREADED)


def test_drift_that_jumps_offset_does_not_overflow():
    time_grid = TimeGrid(step_count=2016, dt=1 / 252, scheme="qe")
    parameters = BATES | {"mu": 100, "jump_intensity": 1000, "jump_mean": -0.1}
    assert (
        MODELS["bates"].simulator.build_path_generator(parameters, time_grid).split_drift() is None
    )


@given(st.sampled_from([Macd(), Rsi(period=5)]), PORTFOLIOS, st.sampled_from(["qe", "euler"]))
def test_cells_that_share_paths_match_backtests_at_their_own_drift(strategy, portfolio, scheme):
    time_grid = TimeGrid(step_count=90, dt=1 / 252, scheme=scheme)
    simulator = MODELS["bates"].simulator
    generators = [simulator.build_path_generator(BATES | {"mu": mu}, time_grid) for mu in (-2, 3)]
    aspi_map = AspiMap(
        get_cell=lambda index: Cell(generators[index], strategy, portfolio),
        cell_count=2,
        time_grid=time_grid,
        asset_count=1,
        path_count=2,
        seed=0,
    )
    compute_map_chunks = aspi_map.build_chunk_function(SINGLE_THREADED)
    results = aspi_map.summarize_cells(
        compute_chunks(compute_map_chunks, range(1), SINGLE_THREADED)
    )

    workspace = SimulationWorkspace(derive_key(0), group_count=1, step_count=90, initial_price=100)
    log_wealth = []
    for closes in from_lanes(workspace.generate_batch(generators[1], 0).prices, row_count=2):
        backtest = build_backtest(closes[None], [strategy], portfolio)
        (history,) = backtest.iter_histories([strategy])
        final_wealth = [history.wealth[name][-1] for name in ledger_types.PORTFOLIOS]
        log_wealth.append(np.log(final_wealth) - np.log(backtest.initial_wealth))
    expected_growth = np.mean(log_wealth, axis=0) / backtest.years
    np.testing.assert_allclose(results.growth[1], expected_growth, atol=1e-9)
