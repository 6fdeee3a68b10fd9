"""The walk-forward choice, against a plain loop over every strategy's history."""

from dataclasses import replace

import numpy as np
import pytest

from volvane.core.analysis.walk_forward import list_choice_offsets, run_walk_forward
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.garleanu_pedersen import GarleanuPedersen
from volvane.core.trading.strategies.momentum import Momentum
from volvane.core.trading.strategies.rebalanced import Rebalanced
from volvane.core.trading.strategies.trend import Trend

SWEEP = [
    *(Trend(window=window) for window in range(2, 40)),
    *(Momentum(window=window) for window in range(5, 25)),
]


def build_backtest(strategies=SWEEP, asset_count=2, **portfolio):
    log_returns = np.random.default_rng(3).normal(0.0003, 0.01, (asset_count, 700))
    closes = 100 * np.exp(log_returns.cumsum(axis=1))
    return Backtest(closes, 252, strategies, Portfolio(**{"cash_rate": 0.02} | portfolio))


def run_test(backtest, thread_count=1):
    offsets = list_choice_offsets(backtest, training_bars=100, refit_bars=40)
    with ExecutionContext(thread_count) as context:
        return run_walk_forward(backtest, offsets, context)


def compute_sharpes(backtest, bars):
    """Return each strategy's annual Sharpe ratio over the slice `bars` of the window."""
    histories = backtest.iter_histories(backtest.strategies)
    wealth = np.array([history.wealth["active"][bars] for history in histories])
    returns = wealth[:, 1:] / wealth[:, :-1] - 1.02 ** (1 / 252)
    return returns.mean(axis=1) / returns.std(axis=1, ddof=1) * np.sqrt(252)


@pytest.mark.parametrize("fill_lag", [0, 1, 3])
def test_each_choice_has_the_highest_past_sharpe_ratio(fill_lag):
    backtest = build_backtest(fill_lag=fill_lag)
    test = run_test(backtest)

    assert test.fill_offsets[:2].tolist() == [100 + fill_lag, 140 + fill_lag]
    past_sharpes = np.array(
        [compute_sharpes(backtest, slice(offset - fill_lag + 1)) for offset in test.fill_offsets]
    )
    assert test.strategy_indices.tolist() == past_sharpes.argmax(axis=1).tolist()
    assert test.past_sharpes == pytest.approx(past_sharpes.max(axis=1))
    assert test.hindsight_index == compute_sharpes(backtest, slice(100 + fill_lag, None)).argmax()


@pytest.mark.parametrize("cost_bps", [0, 30])
def test_wealth_matches_a_ledger_that_trades_to_the_chosen_weights(cost_bps):
    backtest = build_backtest(cost_bps=cost_bps)
    test = run_test(backtest)
    weights = [history.weights for history in backtest.iter_histories(backtest.strategies)]
    ratios = backtest.ratios[:, backtest.start_bar :]
    choices = dict(zip(test.fill_offsets, test.strategy_indices, strict=True))

    cash = 1.0
    positions = np.zeros(2)
    index = test.strategy_indices[0]
    expected_wealth = []
    for offset in range(test.fill_offsets[0], ratios.shape[1]):
        index = choices.get(offset, index)
        wealth_before_trades = wealth = cash + positions.sum()
        for _ in range(5):  # the weights are fractions of the wealth after costs
            traded_value = np.abs(weights[index][:, offset] * wealth - positions).sum()
            wealth = wealth_before_trades - traded_value * cost_bps / 1e4
        expected_wealth.append(wealth)
        positions = weights[index][:, offset] * wealth
        cash = (wealth - positions.sum()) * 1.02 ** (1 / 252)
        positions *= ratios[:, min(offset + 1, ratios.shape[1] - 1)]

    assert len(set(test.strategy_indices)) > 2
    assert test.wealth[0] == pytest.approx(expected_wealth, rel=1e-9)
    assert test.metrics["total_return"][0] == pytest.approx(expected_wealth[-1] - 1)


def test_switch_between_two_assets_pays_for_the_sale_and_the_purchase():
    strategies = [Rebalanced(weights=[1.0, 0.0]), Rebalanced(weights=[0.0, 1.0])]
    backtest = build_backtest(strategies, cost_bps=10)
    drifts = np.where(np.arange(700) < 150, [[0.003], [-0.003]], [[-0.003], [0.003]])
    test = run_test(replace(backtest, closes=backtest.closes * np.exp(drifts.cumsum(axis=1))))

    assert test.strategy_indices[[0, -1]].tolist() == [0, 1]
    costs = test.switch_costs[test.switch_costs > 0]
    assert costs == pytest.approx([1 - 1 / 1.001, 1 - 0.999 / 1.001])


def test_later_prices_change_no_earlier_choice_or_wealth():
    backtest = build_backtest()
    changed_closes = backtest.closes.copy()
    changed_closes[:, 400:] *= np.random.default_rng(0).lognormal(0, 0.05, (2, 300))
    test = run_test(backtest)
    changed_test = run_test(replace(backtest, closes=changed_closes))

    is_earlier = backtest.start_bar + test.fill_offsets <= 400
    assert np.array_equal(
        test.strategy_indices[is_earlier], changed_test.strategy_indices[is_earlier]
    )
    earlier_bars = slice(400 - backtest.start_bar - test.fill_offsets[0])
    assert np.array_equal(test.wealth[0, earlier_bars], changed_test.wealth[0, earlier_bars])
    assert test.wealth[0, -1] != changed_test.wealth[0, -1]


def test_alpha_and_beta_match_least_squares():
    test = run_test(build_backtest(cost_bps=0))
    active, passive = test.wealth[:2, 1:] / test.wealth[:2, :-1] - 1.02 ** (1 / 252)
    [beta] = np.linalg.lstsq(passive[:, None], active)[0]
    assert test.beta == pytest.approx(beta)
    assert test.alpha.estimate == pytest.approx(252 * np.mean(active - beta * passive))


def test_result_is_independent_of_the_thread_count():
    backtest = build_backtest()
    assert np.array_equal(run_test(backtest).wealth, run_test(backtest, thread_count=3).wealth)


def test_first_purchase_pays_the_impact_cost():
    strategies = [GarleanuPedersen(trading_cost=cost, training_bars=30) for cost in (200, 300)]
    backtest = build_backtest(strategies, asset_count=1, cost_bps=0)
    test = run_test(backtest)

    strategy = strategies[test.strategy_indices[0]]
    (history,) = backtest.iter_histories([strategy])
    closes = backtest.closes[0, : backtest.start_bar + test.fill_offsets[0] + 1]
    variance = np.mean((closes[1:] / closes[:-1] - 1) ** 2)
    weight = history.weights[0, test.fill_offsets[0]]
    assert abs(weight) > 0.01
    assert test.switch_costs[0] == pytest.approx(strategy.trading_cost / 2 * variance * weight**2)


def test_ruin_is_final_and_gives_no_alpha():
    """Five times an asset that halves loses 250%, although wealth falls by only 100%."""
    strategies = [Rebalanced(weights=[weight], every=1) for weight in (5.0, -1.0)]
    backtest = build_backtest(strategies, asset_count=1, cost_bps=0, cash_rate=0)
    closes = backtest.closes * np.exp(0.005 * np.arange(700))
    closes[0, -1] = closes[0, -2] / 2
    late_ruin = run_test(replace(backtest, closes=closes))
    closes = closes.copy()
    closes[0, 350:] /= 2
    early_ruin = run_test(replace(backtest, closes=closes))

    assert late_ruin.beta == pytest.approx(5)
    assert late_ruin.alpha.estimate == pytest.approx(0, abs=1e-9)
    assert early_ruin.strategy_indices[-1] == 1
    assert early_ruin.wealth[0, -1] < 1e-9
