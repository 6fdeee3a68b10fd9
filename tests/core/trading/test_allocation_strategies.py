"""Strategies that set target weights, on assets that may start late or stop."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.core.errors import InputError
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.rerun import compute_return_sums
from volvane.core.trading.strategies.crossover import Crossover
from volvane.core.trading.strategies.macd import Macd
from volvane.core.trading.strategies.momentum import Momentum
from volvane.core.trading.strategies.rebalanced import Rebalanced
from volvane.core.trading.strategies.rotation import Rotation
from volvane.core.trading.strategies.target_weights import TargetWeights
from volvane.core.trading.strategies.trend import Trend
from volvane.core.trading.strategies.volatility_managed import (
    MomentumVolatilityManaged,
    TrendVolatilityManaged,
    VolatilityManaged,
)

SINGLE_THREADED = ExecutionContext(thread_count=1)
BAR_COUNT = 150
CASH_RATIOS = 1 + np.linspace(0, 5e-4, BAR_COUNT)
SUPPLIED_WEIGHTS = np.random.default_rng(0).uniform(-0.5, 0.8, (BAR_COUNT, 3)).tolist()
STRATEGIES = [
    Trend(window=20),
    Momentum(window=25),
    VolatilityManaged(),
    VolatilityManaged(scale=1.5, max_exposure=2),
    TrendVolatilityManaged(window=20),
    MomentumVolatilityManaged(window=10),
    Rotation(window=15, top=2, min_return=0, every=5),
    Rebalanced(every="week"),
    Rebalanced(weights=[1, -0.4, 0.6], band=0.03),
    TargetWeights(weights=SUPPLIED_WEIGHTS),
    Crossover(fast=3, slow=8),
    Macd(),
]
PORTFOLIOS = st.builds(
    Portfolio,
    invested_share=st.sampled_from([0, 0.4, 1]),
    buy_fraction=st.sampled_from([None, 0.7]),
    cost_bps=st.floats(0, 100),
    fill_lag=st.integers(0, 2),
    borrow_spread_bps=st.floats(0, 500),
    short_fee_bps=st.floats(0, 500),
)
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda strategy: strategy.name)


def simulate_closes(seed, first_bar=0, stop_bar=BAR_COUNT):
    """Return three assets. The second starts at `first_bar`, and the third ends at `stop_bar`."""
    closes = 50 * np.exp(np.random.default_rng(seed).normal(0, 0.02, (3, BAR_COUNT)).cumsum(axis=1))
    closes[1, :first_bar] = np.nan
    closes[2, stop_bar:] = np.nan
    return closes


CLOSES = st.builds(
    simulate_closes,
    seed=st.integers(0, 10**6),
    first_bar=st.just(0) | st.integers(1, 140),
    stop_bar=st.just(BAR_COUNT) | st.integers(5, 149),
)


def build_backtest(closes, strategies, portfolio):
    return Backtest(closes, 252, strategies, portfolio, cash_ratios=CASH_RATIOS)


def compute_history(closes, strategy, portfolio):
    return next(build_backtest(closes, [strategy], portfolio).iter_histories([strategy]))


def compute_expected_signal(strategy, prices):
    signal = pd.Series(1.0, prices.index)
    if "trend" in strategy.name:
        signal *= np.sign(prices - prices.rolling(strategy.window).mean()).clip(lower=0)
    if "momentum" in strategy.name:
        signal *= np.sign(prices.diff(strategy.window)).clip(lower=0)
    if "managed" in strategy.name:
        squares = prices.pct_change().dropna() ** 2
        seeded_squares = squares[16:].copy()
        seeded_squares.iloc[0] = squares[:17].mean()
        recent_variance = seeded_squares.ewm(alpha=0.06, adjust=False).mean()
        weights = strategy.scale * squares.expanding().mean() / recent_variance
        signal *= weights.clip(upper=strategy.max_exposure)
    return signal


@pytest.mark.parametrize("strategy", STRATEGIES[:6], ids=lambda strategy: strategy.name)
def test_signals_match_pandas_on_each_lifetime(strategy):
    closes = simulate_closes(seed=1, first_bar=40, stop_bar=120)
    signals = compute_history(closes, strategy, Portfolio()).signals
    for signal, prices in zip(signals, closes, strict=True):
        expected = compute_expected_signal(strategy, pd.Series(prices).dropna())
        np.testing.assert_allclose(signal, expected.reindex(range(BAR_COUNT)), rtol=1e-10)
        assert expected.first_valid_index() == np.isnan(prices).argmin() + strategy.warm_up_bars


def test_rotation_matches_pandas_ranks():
    closes = simulate_closes(seed=2, first_bar=40, stop_bar=120)
    strategy = Rotation(window=15, top=2, min_return=-0.02, every=1)
    trailing_returns = pd.DataFrame(closes.T).pct_change(15)
    is_selected = trailing_returns.rank(axis=1, ascending=False) <= 2
    expected = 0.5 * (is_selected & (trailing_returns > -0.02))
    history = compute_history(closes, strategy, Portfolio(cost_bps=0, fill_lag=0))
    np.testing.assert_allclose(history.weights.T, expected[15:], atol=1e-12)


def test_rotation_breaks_ties_by_asset_order():
    history = compute_history(np.ones((3, BAR_COUNT)), Rotation(window=5, top=2), Portfolio())
    assert history.weights[:, -1] == pytest.approx([0.5, 0.5, 0])


@each_strategy
@settings(max_examples=15)
@given(closes=CLOSES, portfolio=PORTFOLIOS)
def test_portfolio_is_self_financing(strategy, closes, portfolio):
    backtest = build_backtest(closes, [strategy], portfolio)
    (history,) = backtest.iter_histories([strategy])
    window = slice(backtest.start_bar, None)
    prices = backtest.prices[:, window]
    is_tradable = backtest.universe.is_tradable[:, window]
    initial_values = (
        10_000 * portfolio.invested_share * is_tradable[:, :1] / is_tradable[:, 0].sum()
    )
    values = prices * (initial_values / prices[:, :1] + (history.traded_values / prices).cumsum(1))
    cash = history.wealth["active"] - values.sum(axis=0)
    financing_costs = (
        portfolio.borrow_spread_bps * np.maximum(-cash, 0)
        + portfolio.short_fee_bps * np.maximum(-values, 0).sum(axis=0)
    ) / (1e4 * 252)
    pre_trade_cash = np.append(
        10_000 * (1 - portfolio.invested_share),
        cash[:-1] * CASH_RATIOS[window][1:] - financing_costs[:-1],
    )
    payments = history.traded_values + np.abs(history.traded_values) * portfolio.cost_bps / 1e4
    np.testing.assert_allclose(cash, pre_trade_cash - payments.sum(axis=0), atol=1e-6)
    np.testing.assert_allclose(values[np.isnan(closes[:, window])], 0, atol=1e-6)
    assert strategy.allows_leverage or min(cash.min(), values.min()) > -1e-6


@each_strategy
@settings(max_examples=15)
@given(closes=CLOSES, portfolio=PORTFOLIOS, split_bar=st.integers(40, 140), other_closes=CLOSES)
def test_history_is_independent_of_later_prices(
    strategy, closes, portfolio, split_bar, other_closes
):
    modified_closes = closes.copy()
    modified_closes[:, split_bar:] *= np.nan_to_num(other_closes[:, split_bar:] / 50, nan=1)
    modified_closes[0, split_bar:] = np.nan  # the future includes which assets stop
    expected = compute_history(closes, strategy, portfolio)
    actual = compute_history(modified_closes, strategy, portfolio)
    row_count = split_bar - strategy.warm_up_bars
    np.testing.assert_array_equal(actual.signals[:, :split_bar], expected.signals[:, :split_bar])
    np.testing.assert_allclose(
        actual.weights[:, :row_count], expected.weights[:, :row_count], atol=1e-12
    )


def test_sweeps_match_separate_backtests():
    sweep = [
        *(Trend(window=window) for window in range(2, 22)),
        *(MomentumVolatilityManaged(window=window) for window in (5, 30)),
        *(VolatilityManaged(recent_weight=0.1 / cap, max_exposure=cap) for cap in (0.5, 1, 2)),
        *(Rotation(window=4 * every, top=every % 3 + 1, every=every) for every in (1, 2, 6)),
        *(Rebalanced(every=every) for every in (3, "month")),
    ]
    backtest = build_backtest(simulate_closes(3, first_bar=30, stop_bar=130), sweep, Portfolio())
    for strategy, history in zip(sweep, backtest.iter_histories(sweep), strict=True):
        np.testing.assert_equal(history, next(backtest.iter_histories([strategy])))


def test_buy_and_hold_restores_equal_weights_when_an_asset_joins_or_stops():
    closes = simulate_closes(seed=4, first_bar=50, stop_bar=100)
    wealth = compute_history(closes, Trend(window=11), Portfolio(invested_share=1)).wealth
    stopped_price = closes[2, 99] * CASH_RATIOS[100]
    expected_invested = (
        np.mean(closes[[0, 2], 60] / closes[[0, 2], 10])
        * np.mean([*closes[:2, 100], stopped_price] / closes[:, 60])
        * np.mean(closes[:2, -1] / closes[:2, 100])
    )
    final_values = [closes[0, -1], stopped_price * CASH_RATIOS[101:].prod()]
    assert wealth["fully_invested"][-1] == pytest.approx(1e4 * expected_invested)
    assert wealth["idle_cash"][-1] == pytest.approx(
        1e4 * np.mean(final_values / closes[[0, 2], 10])
    )


def test_missing_close_within_a_lifetime_is_rejected():
    closes = simulate_closes(seed=0)
    closes[1, 70] = np.nan
    with pytest.raises(InputError, match="only before an asset's first close"):
        build_backtest(closes, [Macd()], Portfolio()).validate_inputs()


@pytest.mark.parametrize("asset_count", [1, 3])
@pytest.mark.parametrize("strategy", STRATEGIES[:4], ids=lambda strategy: strategy.name)
def test_same_risk_is_a_constant_mix_with_the_strategys_volatility(strategy, asset_count):
    history = compute_history(simulate_closes(5)[:asset_count], strategy, Portfolio())
    cash_returns = CASH_RATIOS[strategy.warm_up_bars :] - 1
    returns = pd.DataFrame(history.wealth).pct_change().sub(cash_returns, axis=0).dropna()
    weight = returns["active"].std() / returns["fully_invested"].std()
    np.testing.assert_allclose(returns["same_risk"], weight * returns["fully_invested"], atol=1e-13)


@pytest.mark.parametrize("asset_count", [1, 3])
def test_return_sums_on_other_paths_match_their_backtests_before_costs(asset_count):
    strategies = [*STRATEGIES[:6], Rotation(window=15, every=5), Macd()]
    backtests = [
        build_backtest(
            simulate_closes(seed, first_bar=30, stop_bar=130)[:asset_count],
            strategies,
            Portfolio(cost_bps=0),
        )
        for seed in range(SIMD_WIDTH)
    ]
    path_batch = PathBatch(
        prices=np.stack([backtest.prices for backtest in backtests], axis=-1),
        ratios=np.stack([backtest.ratios for backtest in backtests], axis=-1),
    )
    bar_mask = np.arange(BAR_COUNT) % 7 > 0
    with_costs = replace(backtests[0], portfolio=Portfolio(cost_bps=50, borrow_spread_bps=500))
    sums = compute_return_sums(with_costs, strategies, path_batch, SINGLE_THREADED, bar_mask)
    sums = np.array(np.broadcast_arrays(*sums))
    window = slice(with_costs.start_bar + 1, None)
    for lane in (0, 9):
        for index, history in enumerate(backtests[lane].iter_histories(strategies)):
            active, passive = (
                (wealth[1:] / wealth[:-1] - CASH_RATIOS[window])[bar_mask[window]]
                for wealth in (history.wealth["active"], history.wealth["fully_invested"])
            )
            expected = [
                active.sum(),
                active @ active,
                passive.sum(),
                passive @ passive,
                active @ passive,
            ]
            assert sums[:, index, lane] == pytest.approx(expected)


ABOVE_AVERAGE = [Trend(), Crossover(fast=1, slow=200, average="simple")]
TEN_FUNDS = ["SPY", "EFA", "EEM", "IEF", "TLT", "GLD", "DBC", "VNQ", "HYG", "IWM"]


def compute_fund_metrics(symbols, portfolio, start=None, end=None):
    closes = pd.read_csv(REFERENCE_DIRECTORY / "etfs.csv", index_col="date")[symbols].dropna()[
        start:end
    ]
    backtest = Backtest(closes.to_numpy().T, 252, ABOVE_AVERAGE, portfolio)
    return backtest.compute_metrics(SINGLE_THREADED).active


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(("fill_lag", "expected_return"), [(0, 0.44), (1, 0.43)])
def test_state_rules_hold_spy_from_the_first_bar(fill_lag, expected_return):
    metrics = compute_fund_metrics(
        ["SPY"], Portfolio(fill_lag=fill_lag), "2012-03-01", "2014-09-30"
    )
    assert metrics["total_return"] == pytest.approx(expected_return, abs=0.005)
    assert metrics["trades"].tolist() == [1, 1]


@pytest.mark.usefixtures("shared")
def test_ten_funds_trade_in_equal_sleeves():
    metrics = compute_fund_metrics(TEN_FUNDS, Portfolio())
    assert metrics["sharpe"] == pytest.approx(0.60, abs=0.01)
    assert metrics["max_drawdown"] == pytest.approx(0.096, abs=0.002)


@pytest.mark.usefixtures("shared")
def test_ten_funds_share_their_cash_if_a_fraction_is_set():
    metrics = compute_fund_metrics(TEN_FUNDS, Portfolio(buy_fraction=1))
    assert metrics["sharpe"][1] == pytest.approx(0.30, abs=0.005)
    assert metrics["max_drawdown"][1] == pytest.approx(0.435, abs=0.001)
