"""A walk-forward choice among a backtest's strategies, and its out-of-sample wealth.

At each choice, the strategy with the highest Sharpe ratio so far, net of costs, is selected.
`fill_lag` bars later, the portfolio trades from its own weights u to that strategy's weights w,
and pays `cost_bps` and any impact cost on the difference. It then follows that strategy until the
next switch. A strategy that is ruined is selected only if all are.

All indices of bars in this module are offsets from `Backtest.start_bar`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volvane.core.analysis.alpha_regression import Regression, include_loss_beyond_ruin
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import FloatArray, IntArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.simulation.path_batch import from_lanes
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.ledger_types import ACTIVE, LedgerArrays, ReturnSums
from volvane.core.trading.leveraged_fills import RUINED_WEALTH
from volvane.core.trading.metrics import ROUNDING_TOLERANCE
from volvane.core.trading.performance import Metrics, compute_curve_metrics
from volvane.core.trading.strategies.base import Strategy

PORTFOLIO_NAMES = ("selected", "fully_invested", "best_in_hindsight")

_MIN_FINAL_RETURN_COUNT = 2  # after the last choice is filled
_COST_ITERATION_COUNT = 9  # each multiplies the error by at most cost_rate * gross exposure


class _SplicedCurve(NamedTuple):
    """A portfolio that starts in cash, and follows one strategy after another.

    Attributes:
        wealth: (out-of-sample bars,) after each bar's trades, for an initial wealth of one.
        weights: (assets, out-of-sample bars) fractions of wealth.
        switch_costs: (choices,) fraction of wealth paid to fill each choice.
    """

    wealth: FloatArray
    weights: FloatArray
    switch_costs: FloatArray

    @property
    def mean_exposure(self) -> float:
        """The mean invested fraction of wealth."""
        return float(self.weights[:, :-1].sum(axis=0).mean())


class WalkForwardTest(NamedTuple):
    """The result of `run_walk_forward`.

    Attributes:
        fill_offsets: (choices,) the bar at which each choice is filled. The first one starts the
            out-of-sample window.
        strategy_indices: (choices,) the selected strategy.
        past_sharpes: (choices,) its annual Sharpe ratio when it was selected.
        switch_costs: (choices,) fraction of wealth paid to fill each choice.
        hindsight_index: The strategy with the highest Sharpe ratio in the out-of-sample window.
        years: The length of that window.
        wealth: (`PORTFOLIO_NAMES`, out-of-sample bars) for an initial wealth of one.
        metrics: One value for each of `PORTFOLIO_NAMES`.
        alpha: Of the selected portfolio over the fully invested one, a year.
        beta: The slope of that regression.
    """

    fill_offsets: IntArray
    strategy_indices: IntArray
    past_sharpes: FloatArray
    switch_costs: FloatArray
    hindsight_index: int
    years: float
    wealth: FloatArray
    metrics: Metrics
    alpha: Estimate
    beta: float


def list_choice_offsets(backtest: Backtest, *, training_bars: int, refit_bars: int) -> IntArray:
    """Return the bars of the choices, which are none if `training_bars` leaves too few returns."""
    window_bar_count = backtest.closes.shape[1] - backtest.start_bar
    stop = window_bar_count - backtest.portfolio.fill_lag - _MIN_FINAL_RETURN_COUNT
    return np.arange(training_bars, stop, refit_bars)


def run_walk_forward(
    backtest: Backtest, choice_offsets: IntArray, context: ExecutionContext
) -> WalkForwardTest:
    """Choose a strategy of `backtest` at each of `choice_offsets`, from the returns up to it."""
    fill_offsets = choice_offsets + backtest.portfolio.fill_lag
    return_count = backtest.closes.shape[1] - 1 - backtest.start_bar
    # The last range is the out-of-sample window, for the choice in hindsight.
    starts = np.append(np.zeros_like(choice_offsets), fill_offsets[0])
    stops = np.append(choice_offsets, return_count)
    best_indices, best_sharpes = _select_by_sharpe(backtest, starts, stops, context)
    selected = _splice_strategies(backtest, best_indices[:-1], fill_offsets, context)
    hindsight = _splice_strategies(backtest, best_indices[-1:], fill_offsets[:1], context)

    first_bar = backtest.start_bar + int(fill_offsets[0])
    passive_ratios = backtest.passive_ratios[first_bar + 1 :]
    wealth = np.array([selected.wealth, np.append(1, passive_ratios.cumprod()), hindsight.wealth])
    exposures = np.array([selected.mean_exposure, 1, hindsight.mean_exposure])
    years = backtest.compute_years(first_bar)
    cash_ratios = backtest.universe.cash_ratios[first_bar:]
    metrics = compute_curve_metrics(wealth, cash_ratios, backtest.periods_per_year, years)
    regression = _regress_on_passive(backtest, selected, first_bar + 1)
    return WalkForwardTest(
        fill_offsets=fill_offsets,
        strategy_indices=best_indices[:-1],
        past_sharpes=best_sharpes[:-1],
        switch_costs=selected.switch_costs,
        hindsight_index=int(best_indices[-1]),
        years=years,
        wealth=wealth,
        metrics=metrics | {"mean_exposure": exposures},
        alpha=Estimate.from_normal(
            float(regression.residual_sum) / years, float(regression.residual_norm) / years
        ),
        beta=float(regression.beta),
    )


def _regress_on_passive(backtest: Backtest, curve: _SplicedCurve, first_bar: int) -> Regression:
    """Regress the returns of `curve`, from that of `first_bar`, on holding's, both over cash."""
    cash_ratios = backtest.universe.cash_ratios[first_bar:]
    wealth = curve.wealth[1:]
    # From an initial wealth of one, so that the first return includes the first purchase.
    net = wealth / np.append(1, wealth[:-1]) - cash_ratios
    gross = np.sum(curve.weights[:, :-1] * (backtest.ratios[:, first_bar:] - cash_ratios), axis=0)
    active = include_loss_beyond_ruin(net, gross, wealth)
    passive = backtest.passive_ratios[first_bar:] - cash_ratios
    sums = ReturnSums(
        active=np.asarray(active.sum()),
        active_squared=np.asarray(np.sum(active**2)),
        passive=np.asarray(passive.sum()),
        passive_squared=np.asarray(np.sum(passive**2)),
        cross=np.asarray(np.sum(active * passive)),
    )
    return Regression.from_sums(sums, sums.active)


def _select_by_sharpe(
    backtest: Backtest, starts: IntArray, stops: IntArray, context: ExecutionContext
) -> tuple[IntArray, FloatArray]:
    """Find the best strategy from each bar of `starts` to that of `stops`. The first wins a tie.

    Each batch is reduced to its best strategy in each range, so no sweep keeps all its curves.

    Returns:
        indices: (ranges,) indices in `backtest.strategies`.
        sharpes: (ranges,) their annual Sharpe ratios; zero for a portfolio that held only cash,
            and minus infinity for one that is ruined.
    """
    cash_ratios = backtest.universe.cash_ratios[backtest.start_bar + 1 :, None]
    counts = stops - starts

    def select_in_batch(
        batch: Sequence[Strategy], outputs: LedgerArrays
    ) -> tuple[int, IntArray, FloatArray]:
        wealth = outputs.wealth[:, ACTIVE]
        returns = np.zeros_like(wealth)
        returns[:, 1:] = wealth[:, 1:] / wealth[:, :-1] - cash_ratios
        sums, squared_sums = (
            from_lanes(cumulative[:, stops] - cumulative[:, starts], len(batch))
            for cumulative in (returns.cumsum(axis=1), np.square(returns).cumsum(axis=1))
        )
        sds = np.sqrt(np.maximum(squared_sums - sums**2 / counts, 0) / (counts - 1))
        sharpes = sums / counts / np.where(sds > ROUNDING_TOLERANCE, sds, np.inf)
        sharpes[from_lanes(wealth[:, stops], len(batch)) <= RUINED_WEALTH] = -np.inf
        return len(batch), sharpes.argmax(axis=0), sharpes.max(axis=0)

    sizes, indices, sharpes = map(
        np.array, zip(*backtest.map_batches(select_in_batch, context), strict=True)
    )
    best_batches = sharpes.argmax(axis=0)
    first_indices = sizes.cumsum() - sizes
    best_indices = first_indices[best_batches] + indices[best_batches, np.arange(len(starts))]
    return best_indices, sharpes.max(axis=0) * np.sqrt(backtest.periods_per_year)


def _splice_strategies(
    backtest: Backtest,
    strategy_indices: IntArray,
    fill_offsets: IntArray,
    context: ExecutionContext,
) -> _SplicedCurve:
    """Follow each of `strategy_indices` from the corresponding one of `fill_offsets`."""
    asset_count, bar_count = backtest.closes.shape
    offsets = np.arange(fill_offsets[0], bar_count - backtest.start_bar)
    followed = strategy_indices[np.searchsorted(fill_offsets, offsets, side="right") - 1]
    previous = np.append(-1, followed[:-1])
    is_switch = followed != previous
    ratios = np.ones(len(offsets))
    is_ruined = np.zeros(len(offsets), bool)
    weights = np.empty((asset_count, len(offsets)))
    weights_before_switch = np.zeros_like(weights)

    ruined_wealth = backtest.initial_wealth * RUINED_WEALTH
    unique_indices = np.unique(strategy_indices).tolist()
    histories = backtest.iter_histories(
        [backtest.strategies[index] for index in unique_indices], context
    )
    for index, history in zip(unique_indices, histories, strict=True):
        context.raise_if_stopped()
        wealth = history.wealth["active"]
        is_followed = followed == index
        weights[:, is_followed] = history.weights[:, offsets[is_followed]]
        is_ruined[is_followed] = wealth[offsets[is_followed]] <= ruined_wealth
        is_continued = is_followed & ~is_switch
        ratios[is_continued] = wealth[offsets[is_continued]] / wealth[offsets[is_continued] - 1]
        # The switch replaces the trades of the strategy that is left, so those are undone.
        is_left = is_switch & (previous == index)
        exits = offsets[is_left]
        wealth_before_trades = wealth[exits] + history.costs[:, exits].sum(axis=0)
        positions = history.weights[:, exits] * wealth[exits] - history.traded_values[:, exits]
        weights_before_switch[:, is_left] = positions / wealth_before_trades
        ratios[is_left] = wealth_before_trades / wealth[exits - 1]

    costs = np.zeros(len(offsets))
    old_weights = weights_before_switch[:, is_switch]
    new_weights = weights[:, is_switch]
    impact_costs = _compute_impact_costs(
        backtest, followed[is_switch], offsets[is_switch], new_weights - old_weights
    )
    costs[is_switch] = _compute_switch_costs(
        old_weights, new_weights, backtest.portfolio.cost_bps / 1e4, impact_costs
    )
    is_solvent = ~np.logical_or.accumulate(is_ruined)
    return _SplicedCurve(
        wealth=np.maximum(np.cumprod(ratios * (1 - costs)) * is_solvent, RUINED_WEALTH),
        weights=weights * is_solvent,
        switch_costs=costs[fill_offsets - fill_offsets[0]],
    )


def _compute_impact_costs(
    backtest: Backtest, strategy_indices: IntArray, offsets: IntArray, weight_changes: FloatArray
) -> FloatArray:
    """Return the fraction of wealth that `fill_orders_with_leverage` charges for each switch.

    A switch has the larger impact coefficient of the two strategies.

    Args:
        backtest: The backtest.
        strategy_indices: (switches,) the strategy that each switch enters.
        offsets: (switches,) the bar of each switch.
        weight_changes: (assets, switches) traded fractions of wealth.
    """
    coefficients = np.array(
        [backtest.strategies[index].trading_rule.impact_coefficient for index in strategy_indices]
    )
    coefficients = np.maximum(coefficients, np.append(0, coefficients[:-1]))
    bars = backtest.start_bar + offsets
    return_counts = np.maximum(bars - backtest.universe.first_bars[:, None], 1)
    variances = np.square(backtest.ratios - 1).cumsum(axis=1)[:, bars] / return_counts
    sleeves = backtest.universe.sleeve_weights[:, bars]
    impacts = variances * weight_changes**2 / np.where(sleeves > 0, sleeves, np.inf)
    return np.asarray(coefficients * impacts.sum(axis=0))


def _compute_switch_costs(
    old_weights: FloatArray, new_weights: FloatArray, cost_rate: float, impact_costs: FloatArray
) -> FloatArray:
    """Solve c = `impact_costs` + `cost_rate` * sum(|(1 - c) w - u|) for each switch."""
    costs = np.zeros(old_weights.shape[1])
    for _ in range(_COST_ITERATION_COUNT):
        traded_fractions = np.abs((1 - costs) * new_weights - old_weights).sum(axis=0)
        costs = np.minimum(impact_costs + cost_rate * traded_fractions, 1)
    return costs
