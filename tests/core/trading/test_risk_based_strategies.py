"""Minimum-variance and equal-risk strategies, on assets whose covariance is known."""

from dataclasses import replace

import numpy as np
import pytest

from volvane.core.numerics.execution_context import ExecutionContext, StoppedError
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.risk_based import EqualRisk, MinimumVariance

VOLATILITIES = np.array([0.005, 0.01, 0.02])
STRATEGIES = [MinimumVariance(every=10, refit_bars=200), EqualRisk(every=10, refit_bars=200)]


def simulate_closes(bar_count=900):
    """Return the closes of three independent assets with `VOLATILITIES`."""
    shocks = np.random.default_rng(0).normal(size=(3, bar_count))
    return 100 * np.exp(np.cumsum(VOLATILITIES[:, None] * shocks, axis=1))


def compute_histories(closes, strategies=STRATEGIES, thread_count=1):
    backtest = Backtest(closes, 252, strategies, Portfolio(cash_rate=0))
    with ExecutionContext(thread_count) as context:
        return list(backtest.iter_histories(strategies, context))


def test_weights_are_near_those_of_the_true_covariance():
    minimum_variance, equal_risk = compute_histories(simulate_closes())

    for history, exponent in ((minimum_variance, -2), (equal_risk, -1)):
        expected = VOLATILITIES**exponent / np.sum(VOLATILITIES**exponent)
        assert history.weights[:, 1:].mean(axis=1) == pytest.approx(expected, abs=0.03)
        assert history.exposure[1:] == pytest.approx(1)


@pytest.mark.parametrize("change", ["crash", "stale"])
def test_targets_do_not_change_when_later_prices_do(change):
    closes = simulate_closes()
    closes[1, 100:104] = closes[1, 100]
    changed_closes = closes.copy()
    if change == "crash":
        changed_closes[0, 503:] *= np.linspace(0.5, 0.01, 397)
    else:
        changed_closes[1, 503:] = closes[1, 502]

    for original, changed in zip(*map(compute_histories, (closes, changed_closes)), strict=True):
        assert np.isfinite(original.signals[:, 502]).all()
        np.testing.assert_allclose(changed.signals[:, :503], original.signals[:, :503], atol=1e-9)
        assert not np.allclose(changed.signals[:, 892], original.signals[:, 892], atol=0.01)


def test_an_asset_is_held_from_its_warm_up_to_its_last_close():
    closes = simulate_closes()
    closes[0, :300] = np.nan
    closes[2, 800:] = np.nan

    for history in compute_histories(closes):
        is_rebalanced = np.isfinite(history.signals[0])
        is_held = history.signals > 0
        assert np.flatnonzero(is_held[0])[0] == 300 + 252
        assert np.flatnonzero(is_held[2])[-1] == 792
        assert history.signals[:, is_rebalanced].sum(axis=0) == pytest.approx(1)


def test_one_asset_is_simply_held():
    for history in compute_histories(simulate_closes(400)[:1]):
        assert history.exposure[1:] == pytest.approx(1)


def test_histories_do_not_depend_on_the_threads():
    closes = simulate_closes(500)
    np.testing.assert_equal(compute_histories(closes, thread_count=3), compute_histories(closes))


def test_a_stopped_fit_leaves_nothing_in_the_cache():
    backtest = Backtest(simulate_closes(400), 252, STRATEGIES, Portfolio())
    with ExecutionContext(thread_count=1) as context:
        expected = replace(backtest).compute_metrics(context).active
        context.request_stop()
        with pytest.raises(StoppedError):
            backtest.compute_metrics(context)
        context.reset()
        np.testing.assert_equal(backtest.compute_metrics(context).active, expected)
