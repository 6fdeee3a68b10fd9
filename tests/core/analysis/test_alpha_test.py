from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from tests.support.verdict_helpers import (
    build_backtest,
    compound_returns,
    simulate_drifting_markets,
    simulate_efficient_markets,
)
from volvane.core.analysis import alpha_test
from volvane.core.analysis.alpha_regression import RegressionSample
from volvane.core.analysis.alpha_test import estimate_alpha_test_seconds, run_alpha_test
from volvane.core.analysis.sign_resampling import SignResampler
from volvane.core.numerics.execution_context import ExecutionContext, StoppedError
from volvane.core.simulation.path_batch import from_lanes
from volvane.core.trading.strategies.filtered_drift import FilteredDrift
from volvane.core.trading.strategies.macd import Macd
from volvane.core.trading.strategies.momentum import Momentum
from volvane.core.trading.strategies.rebalanced import Rebalanced
from volvane.core.trading.strategies.target_weights import TargetWeights
from volvane.core.trading.strategies.trend import Trend

EFFICIENT_CLOSES = simulate_efficient_markets(1000, 3)
DRIFTING_CLOSES = simulate_drifting_markets(2520, 1, seed=1)[0]


def run_test(backtest, *, thread_count=1, seed=0):
    with ExecutionContext(thread_count) as context:
        return run_alpha_test(backtest, context, seed=seed)


def get_p_values(result):
    return [evidence.alpha_p_value for evidence in result.strategies]


def generate_copy_ratios(backtest, group_count):
    """Return the (copies, assets, bars) price ratios of `group_count` groups of copies."""
    resampler = SignResampler.from_backtest(backtest, RegressionSample.from_backtest(backtest), 0)
    ratios = resampler.generate_copies(range(group_count)).ratios
    grouped_ratios = ratios.reshape(group_count, -1, *ratios.shape[1:])
    return from_lanes(grouped_ratios, group_count * ratios.shape[-1])


def compute_momentum_t(closes, window):
    """Return the t statistic of momentum, with no lag, costs or interest, in plain NumPy."""
    weights = closes[window:-1] > closes[: -window - 1]
    returns = closes[window + 1 :] / closes[window:-1] - 1
    residuals = (weights - np.sum(weights * returns**2) / np.sum(returns**2)) * returns
    return residuals.sum() / np.linalg.norm(residuals)


@pytest.mark.parametrize("asset_count", [1, 3])
def test_statistic_matches_numpy(asset_count):
    closes = EFFICIENT_CLOSES[:asset_count]
    backtest = build_backtest(closes, cost_bps=20, cash_rate=0.03)
    cash_ratio = 1.03 ** (1 / 252)
    window = closes[:, backtest.start_bar :]
    asset_returns = window[:, 1:] / window[:, :-1] - cash_ratio
    passive_wealth = (window / window[:, :1]).mean(axis=0)
    passive = passive_wealth[1:] / passive_wealth[:-1] - cash_ratio
    histories = backtest.iter_histories(backtest.strategies)
    for evidence, history in zip(run_test(backtest).strategies, histories, strict=True):
        gross = np.sum(history.weights[:, :-1] * asset_returns, axis=0)
        wealth = np.append(backtest.initial_wealth, history.wealth["active"][1:])
        net = wealth[1:] / wealth[:-1] - cash_ratio
        beta = gross @ passive / (passive @ passive)
        expected_t = np.sum(net - beta * passive) / np.linalg.norm(gross - beta * passive)
        assert net.sum() < gross.sum()
        assert evidence.beta == pytest.approx(beta)
        assert evidence.alpha.estimate == pytest.approx(252 * np.mean(net - beta * passive))
        assert evidence.alpha_t == pytest.approx(expected_t)
        assert evidence.alpha.estimate / evidence.alpha.sd == pytest.approx(expected_t)


def test_p_values_match_numpy_on_the_same_copies():
    closes = DRIFTING_CLOSES[:1200]
    windows = (20, 60)
    strategies = [Momentum(window=window) for window in windows]
    backtest = build_backtest(closes, strategies, cost_bps=0, fill_lag=0)
    result = run_test(backtest)
    copies = generate_copy_ratios(backtest, 63)[: result.copy_count, 0].cumprod(axis=1)
    t_statistics = np.array(
        [
            [compute_momentum_t(path[max(windows) - window :], window) for window in windows]
            for path in (closes, *copies)
        ]
    )
    scores = (t_statistics - t_statistics[1:].mean(axis=0)) / t_statistics[1:].std(axis=0)
    expected = [np.mean(scores.max(axis=1) >= score) for score in scores[0]]
    assert get_p_values(result) == pytest.approx(expected)


def test_copies_keep_each_magnitude_and_mean_and_flip_assets_together():
    common, first, second = np.diff(EFFICIENT_CLOSES) / EFFICIENT_CLOSES[:, :-1]
    returns = np.array([common + first / 2, common + second / 2]) + 0.001
    backtest = build_backtest(compound_returns(returns), [Rebalanced()], cash_rate=0.05)
    cash_ratio = 1.05 ** (1 / 252)
    expected = returns + 1 - cash_ratio
    excess_returns = generate_copy_ratios(backtest, 32)[..., 1:] - cash_ratio
    assert np.abs(np.abs(excess_returns) - np.abs(expected)).max() < 1e-12
    means = excess_returns.mean(axis=2)
    standard_errors = means.std(axis=0) / np.sqrt(len(means))
    assert (np.abs(means.mean(axis=0) - expected.mean(axis=1)) < 4 * standard_errors).all()
    gamma = expected.sum(axis=1, keepdims=True) / np.sum(expected**2, axis=1, keepdims=True)
    keep_probabilities = np.clip((1 + gamma * expected) / 2, 0, 1)
    min_disagreement = np.abs(np.diff(keep_probabilities, axis=0)).mean()
    is_kept = excess_returns * expected > 0
    disagreements = is_kept[:, 0] != is_kept[:, 1]
    standard_error = np.sqrt(min_disagreement / disagreements.size)
    assert disagreements.mean() == pytest.approx(min_disagreement, abs=4 * standard_error)


def test_copy_of_a_price_that_triples_stays_positive():
    closes = EFFICIENT_CLOSES[0] * np.where(np.arange(1001) < 500, 1, 3)
    assert generate_copy_ratios(build_backtest(closes), 4).min() > 0


@pytest.mark.parametrize("closes", [EFFICIENT_CLOSES[0], DRIFTING_CLOSES])
def test_result_depends_on_the_seed_and_not_on_threads_or_tasks(closes, monkeypatch):
    backtest = build_backtest(closes)
    expected = run_test(backtest)
    monkeypatch.setattr(alpha_test, "_LANE_BARS_PER_TASK", 1)
    monkeypatch.setattr(alpha_test, "_MAX_TRADED_CLOSES_PER_TASK", 100_000)
    assert run_test(backtest, thread_count=3).strategies == expected.strategies
    assert get_p_values(run_test(backtest, seed=1)) != get_p_values(expected)


def test_sampling_stops_early_only_without_evidence():
    assert run_test(build_backtest(EFFICIENT_CLOSES[0])).copy_count < 999
    assert run_test(build_backtest(DRIFTING_CLOSES)).copy_count == 999


def test_extended_test_resolves_a_p_value_below_one_in_a_thousand():
    with ExecutionContext(1) as context:
        strong = run_alpha_test(build_backtest(DRIFTING_CLOSES), context, is_extended=True)
        weak = run_alpha_test(build_backtest(EFFICIENT_CLOSES[0]), context, is_extended=True)

    assert strong.copy_count == 9999
    assert min(get_p_values(strong)) < 0.001
    assert weak.copy_count < 999


def test_repeating_a_strategy_does_not_raise_its_p_value():
    closes = EFFICIENT_CLOSES[1]
    (expected,) = get_p_values(run_test(build_backtest(closes, [Trend()])))
    assert get_p_values(run_test(build_backtest(closes, [Trend()] * 40))) == [expected] * 40


def test_supplied_weights_match_the_normal_test_in_numpy():
    closes = EFFICIENT_CLOSES[0]
    returns = closes[1:] / closes[:-1] - 1
    weights = np.random.default_rng(0).uniform(-1, 1, len(closes))
    backtest = build_backtest(
        closes, [TargetWeights(weights=weights.tolist())] * 2, cost_bps=0, fill_lag=0
    )
    previous_weights = weights[:-1]
    earlier_betas = np.append(
        previous_weights[0], (np.cumsum(previous_weights * returns**2) / np.cumsum(returns**2))[:-1]
    )
    terms = (previous_weights - earlier_betas) * (
        returns - returns.sum() / np.sum(returns**2) * returns**2
    )
    expected = min(2 * norm.sf(terms.sum() / np.linalg.norm(terms)), 1)
    result = run_test(backtest)
    assert expected < 1
    assert result.copy_count == 0
    assert get_p_values(result) == pytest.approx([expected] * 2)


def test_costs_count_against_supplied_weights():
    closes = EFFICIENT_CLOSES[0]
    foresight = [TargetWeights(weights=[*(np.diff(closes) > 0).astype(float).tolist(), 0])]
    assert get_p_values(run_test(build_backtest(closes, foresight, fill_lag=0)))[0] < 1e-9
    costly_backtest = build_backtest(closes, foresight, fill_lag=0, cost_bps=200)
    assert get_p_values(run_test(costly_backtest))[0] > 0.5


def test_each_kind_of_strategy_raises_the_p_value_of_the_other():
    fitted = FilteredDrift()
    rerun = Momentum(window=fitted.warm_up_bars)
    separate = [
        get_p_values(run_test(build_backtest(DRIFTING_CLOSES, [strategy])))[0]
        for strategy in (fitted, rerun)
    ]
    joint = get_p_values(run_test(build_backtest(DRIFTING_CLOSES, [fitted, rerun])))
    assert joint[0] > separate[0]
    assert joint[1] > separate[1]


def test_constant_exposure_has_no_p_value():
    backtest = build_backtest(EFFICIENT_CLOSES[0], [Macd()], invested_share=1, sell_fraction=0)
    (evidence,) = run_test(backtest).strategies
    assert evidence.beta == pytest.approx(1)
    assert evidence.alpha.estimate == pytest.approx(0, abs=1e-9)
    assert evidence.alpha_t is None
    assert evidence.alpha_p_value is None


def test_assets_may_start_late_and_stop_early():
    closes = EFFICIENT_CLOSES.copy()
    closes[1, :400] = np.nan
    closes[2, 800:] = np.nan
    p_values = get_p_values(run_test(build_backtest(closes)))
    assert all(0 < p_value <= 1 for p_value in p_values)


@pytest.mark.parametrize(("affordable_count", "expected_count"), [(150, 150), (98, 0)])
def test_work_is_limited_by_fewer_copies(affordable_count, expected_count, monkeypatch):
    backtest = build_backtest(DRIFTING_CLOSES)
    full_seconds = estimate_alpha_test_seconds(backtest)
    budget = affordable_count * len(backtest.strategies) * len(DRIFTING_CLOSES)
    monkeypatch.setattr(alpha_test, "_MAX_TRADED_CLOSES", budget)
    result = run_test(backtest)
    assert result.copy_count == expected_count
    assert min(get_p_values(result)) < 0.05
    assert estimate_alpha_test_seconds(backtest) < full_seconds / 2


def test_stop_request_interrupts_the_test():
    backtest = replace(build_backtest(DRIFTING_CLOSES), strategies=[Trend()] * 100)
    with ExecutionContext(thread_count=1) as context:
        context.request_stop()
        with pytest.raises(StoppedError):
            run_alpha_test(backtest, context)


def test_a_loss_beyond_ruin_is_not_alpha():
    """Five times an asset that halves loses 250%, although wealth falls by only 100%."""
    closes = np.exp(np.random.default_rng(0).normal(0, 0.01, 500).cumsum())
    closes[-1] = closes[-2] / 2
    strategies = [Rebalanced(weights=[5.0], every=1)]
    (evidence,) = run_test(build_backtest(closes, strategies, cost_bps=0, cash_rate=0)).strategies

    assert evidence.beta == pytest.approx(5, abs=0.01)
    assert evidence.alpha.estimate == pytest.approx(0, abs=0.05)
