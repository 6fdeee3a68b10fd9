"""The test of each strategy's alpha over holding, allowing for all the strategies tried.

Each strategy gets a score that is about N(0, 1) if it has no skill:

- One that can be rerun is traded on copies of the history (`sign_resampling`), before costs. Its
  score is its t statistic, net of costs, standardised by the mean and sd of its t on the copies.
- Supplied weights cannot be rerun, and fitted strategies cost too much. Their score is
  sum(e) / sqrt(sum(e²)), where e = (w - beta so far) (x - gamma x²) - costs, summed over assets.

The p-value of a score z is the probability that the best score of the job reaches z by luck. That
is at most the fraction of copies, the history among them, whose best score reaches z, plus
1 - Phi(z) for each strategy that is not rerun. The bound holds for any dependence between the two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from volvane.core.analysis.alpha_regression import (
    Regression,
    RegressionSample,
    include_loss_beyond_ruin,
)
from volvane.core.analysis.sign_resampling import SignResampler, compute_risk_premiums
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import BoolArray, FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.simulation.path_batch import count_groups, from_lanes
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.ledger_types import ACTIVE, LedgerArrays
from volvane.core.trading.metrics import ROUNDING_TOLERANCE
from volvane.core.trading.rerun import compute_return_sums
from volvane.core.trading.strategies.base import Strategy

_MAX_COPY_COUNT = 999
_MIN_COPY_COUNT = 99  # with a budget for fewer, no strategy is rerun
_MAX_TRADED_CLOSES = 3e10  # over all copies and strategies: 10,000 strategies on ten years
# A verdict that is adjusted for hundreds of tickers needs p-values well below 1 / _MAX_COPY_COUNT.
_MAX_EXTENDED_COPY_COUNT = 9999
_MAX_EXTENDED_TRADED_CLOSES = 5e8
_SECONDS_PER_TRADED_CLOSE = 3e-9
_MULTI_ASSET_COST = 2.5  # one asset has a faster ledger
# Sampling stops after 64 to 999 copies, depending on the evidence. Estimates assume this many.
_TYPICAL_COPY_COUNT = 333

# Sampling stops at the first of these counts at which enough copies have beaten the best score
# (Besag and Clifford, 1991). They are fixed, so that the result does not depend on the threads.
_STOPPING_COPY_COUNTS = (64, 128, 256, 512)
_STOPPING_EXCEEDANCE_COUNT = 20
# A strategy that seldom trades has a t of zero on most copies. This keeps its other scores small.
_MIN_T_SD = 0.25

_LANE_BARS_PER_TASK = 2**17  # keeps a task's copies in the CPU cache
_MAX_TRADED_CLOSES_PER_TASK = 2**23  # about 25 ms between polls of the stop flag
_MAX_CONCURRENT_LANE_BARS = 2**24  # over all threads; about 400 MB


class AlphaEvidence(NamedTuple):
    """One strategy against holding. All is None if no return counts as evidence.

    Attributes:
        alpha: The return a year that `beta` times holding does not explain, net of costs.
        beta: The slope of the strategy's returns on holding's.
        alpha_t: The t statistic of `alpha`; None if the exposure never changed.
        alpha_p_value: One-sided, allowing for all the strategies; None if `alpha_t` is.
    """

    alpha: Estimate | None
    beta: float | None
    alpha_t: float | None
    alpha_p_value: float | None


@dataclass(frozen=True, kw_only=True)
class AlphaTest:
    """The result of `run_alpha_test`.

    Attributes:
        strategies: The evidence for each strategy of the backtest, in order.
        sample: The returns that the test used.
        evidence_years: The length of the trading window, less its stale stretches.
        copy_count: The number of copies that were traded; zero if no strategy was rerun.
        seed: The seed of the copies.
    """

    strategies: list[AlphaEvidence]
    sample: RegressionSample
    evidence_years: float
    copy_count: int
    seed: int


class _ResamplingPlan(NamedTuple):
    """Which strategies to rerun, as a (strategies,) mask, and on how many copies at most.

    If no copy among `max_copy_count` beats the best score, sampling continues to any higher
    `extended_copy_count`.
    """

    is_rerun: BoolArray
    max_copy_count: int
    extended_copy_count: int = 0


def estimate_alpha_test_seconds(backtest: Backtest) -> float:
    """Return the approximate processor time of `run_alpha_test`, less that of any fits."""
    plan = _plan_resampling(backtest)
    copy_count = min(plan.max_copy_count, _TYPICAL_COPY_COUNT)
    run_count = plan.is_rerun.sum() * copy_count + len(backtest.strategies)
    relative_cost = 1 if len(backtest.closes) == 1 else _MULTI_ASSET_COST
    return float(_SECONDS_PER_TRADED_CLOSE * relative_cost * run_count * backtest.closes.size)


def run_alpha_test(
    backtest: Backtest, context: ExecutionContext, *, seed: int = 0, is_extended: bool = False
) -> AlphaTest:
    """Test every strategy of `backtest` on the threads of `context`, with copies from `seed`.

    With `is_extended`, a score that no copy beats is tested on up to ten times as many.
    """
    sample = RegressionSample.from_backtest(backtest)
    plan = _plan_resampling(backtest)
    if is_extended:
        traded_closes = max(int(plan.is_rerun.sum()), 1) * backtest.closes.size
        copy_count = min(_MAX_EXTENDED_TRADED_CLOSES // traded_closes, _MAX_EXTENDED_COPY_COUNT)
        plan = plan._replace(extended_copy_count=int(copy_count))
    with context.enter_stage(0.05):
        regression, scores = _regress_history(backtest, sample, plan, context)
    t_statistics = regression.t_statistic
    p_values = np.zeros(len(scores))
    copy_count = 0
    if plan.is_rerun.any() and not np.isnan(t_statistics).all():
        resampler = SignResampler.from_backtest(backtest, sample, seed)
        with context.enter_stage(0.95):
            scores, best_copy_scores = _score_against_copies(
                backtest, sample, resampler, plan, scores, context
            )
        copy_count = len(best_copy_scores)
        exceedance_counts = copy_count - np.searchsorted(np.sort(best_copy_scores), scores)
        p_values += (1 + exceedance_counts) / (1 + copy_count)
    p_values += np.count_nonzero(~plan.is_rerun) * ndtr(-scores)

    years = backtest.years * float(sample.is_included.mean())
    rows = np.column_stack([*regression, t_statistics, np.minimum(p_values, 1)]).tolist()
    return AlphaTest(
        strategies=[_build_evidence(*row, years=years) for row in rows],
        sample=sample,
        evidence_years=years,
        copy_count=copy_count,
        seed=seed,
    )


def _build_evidence(
    beta: float,
    residual_sum: float,
    residual_norm: float,
    t_statistic: float,
    p_value: float,
    *,
    years: float,
) -> AlphaEvidence:
    if years == 0:
        return AlphaEvidence(alpha=None, beta=None, alpha_t=None, alpha_p_value=None)
    is_testable = not math.isnan(t_statistic)
    return AlphaEvidence(
        alpha=Estimate.from_normal(residual_sum / years, residual_norm / years),
        beta=beta,
        alpha_t=t_statistic if is_testable else None,
        alpha_p_value=p_value if is_testable else None,
    )


def _plan_resampling(backtest: Backtest) -> _ResamplingPlan:
    """Rerun every strategy that allows it, on as many copies as `_MAX_TRADED_CLOSES` allows."""
    bar_count = backtest.closes.shape[1]
    is_rerun = np.array([_can_rerun(strategy, bar_count) for strategy in backtest.strategies])
    affordable_count = int(_MAX_TRADED_CLOSES / (max(is_rerun.sum(), 1) * backtest.closes.size))
    if affordable_count < _MIN_COPY_COUNT:
        return _ResamplingPlan(is_rerun=np.zeros_like(is_rerun), max_copy_count=0)
    return _ResamplingPlan(is_rerun=is_rerun, max_copy_count=min(affordable_count, _MAX_COPY_COUNT))


def _regress_history(
    backtest: Backtest, sample: RegressionSample, plan: _ResamplingPlan, context: ExecutionContext
) -> tuple[Regression, FloatArray]:
    """Regress each strategy on the history, net of costs.

    Returns:
        regression: With fields of shape (strategies,).
        scores: (strategies,) the t statistic of a strategy that `plan` reruns, and the normal
            score of any other; NaN where the t statistic is undefined.
    """
    bar_count = backtest.closes.shape[1]

    def regress_batch(batch: Sequence[Strategy], outputs: LedgerArrays) -> FloatArray:
        wealth = outputs.wealth[:, ACTIVE]
        gross_returns = sample.compute_gross_returns(outputs.weights)
        net_returns = include_loss_beyond_ruin(
            sample.compute_excess_returns(wealth), gross_returns, wealth[:, 1:]
        )
        gross_sums = sample.compute_gross_sums(gross_returns)
        regression = Regression.from_sums(gross_sums, net_returns.sum(axis=1))
        normal_scores = np.full_like(regression.beta, np.nan)
        if plan.max_copy_count == 0 or not _can_rerun(batch[0], bar_count):
            normal_scores = _compute_normal_scores(sample, outputs.weights, net_returns)
        return from_lanes(np.stack([*regression, normal_scores], axis=1), len(batch))

    *fields, normal_scores = np.concatenate(backtest.map_batches(regress_batch, context)).T
    regression = Regression(*fields)
    t_statistics = regression.t_statistic
    return regression, np.where(plan.is_rerun | np.isnan(t_statistics), t_statistics, normal_scores)


def _can_rerun(strategy: Strategy, bar_count: int) -> bool:
    return strategy.supports_resampling and strategy.estimate_fit_seconds(bar_count) == 0


def _compute_normal_scores(
    sample: RegressionSample, weights: FloatArray, net_returns: FloatArray
) -> FloatArray:
    """Return the (groups, SIMD_WIDTH) scores of strategies that are not rerun.

    Each term uses only the beta of earlier bars, so without skill the terms are martingale
    differences, and their self-normalised sum is about normal.

    Args:
        sample: The trading window.
        weights: (groups, assets, window bars, SIMD_WIDTH) weights after each bar's trades.
        net_returns: (groups, returns, SIMD_WIDTH) returns over cash, net of costs.
    """
    excess_returns = sample.asset_excess_returns
    innovations = excess_returns - compute_risk_premiums(excess_returns) * excess_returns**2
    terms = net_returns.copy()
    for asset, asset_returns in enumerate(excess_returns[..., None]):
        held_weights = weights[:, asset, :-1]
        squares = asset_returns**2
        earlier_squares = np.cumsum(squares, axis=0) - squares
        earlier_products = np.cumsum(held_weights * squares, axis=1) - held_weights * squares
        earlier_betas = np.divide(
            earlier_products, earlier_squares, out=held_weights.copy(), where=earlier_squares > 0
        )
        terms -= held_weights * asset_returns  # over all assets, this leaves minus the costs
        terms += (held_weights - earlier_betas) * innovations[asset, :, None]
    norms = np.linalg.norm(terms, axis=1)
    return np.asarray(terms.sum(axis=1) / np.where(norms > ROUNDING_TOLERANCE, norms, np.inf))


def _score_against_copies(
    backtest: Backtest,
    sample: RegressionSample,
    resampler: SignResampler,
    plan: _ResamplingPlan,
    raw_scores: FloatArray,
    context: ExecutionContext,
) -> tuple[FloatArray, FloatArray]:
    """Trade more copies until the best score is clearly luck, or `plan` allows no more.

    Returns:
        scores: (strategies,) `raw_scores`, standardised for the strategies that are rerun.
        best_copy_scores: (copies,) the best score on each copy.
    """
    strategies = list(compress(backtest.strategies, plan.is_rerun))
    copy_counts = [count for count in _STOPPING_COPY_COUNTS if count < plan.max_copy_count]
    copy_counts.append(plan.max_copy_count)
    if count_groups(plan.extended_copy_count) > count_groups(plan.max_copy_count):
        copy_counts.append(plan.extended_copy_count)
    total_group_count = count_groups(plan.max_copy_count)
    t_statistics = np.empty(
        (len(strategies), count_groups(copy_counts[-1]) * SIMD_WIDTH), np.float32
    )
    scores = raw_scores.copy()
    groups = range(0)
    for copy_count in copy_counts:
        groups = range(groups.stop, count_groups(copy_count))
        with context.enter_stage(len(groups) / total_group_count):
            t_statistics[:, groups.start * SIMD_WIDTH : groups.stop * SIMD_WIDTH] = _trade_copies(
                backtest, sample, resampler, strategies, groups, context
            )
        copy_scores = t_statistics[:, :copy_count].astype(float)
        means = copy_scores.mean(axis=1)
        sds = np.maximum(copy_scores.std(axis=1), _MIN_T_SD)
        copy_scores -= means[:, None]
        copy_scores /= sds[:, None]
        best_copy_scores = copy_scores.max(axis=0)
        scores[plan.is_rerun] = (raw_scores[plan.is_rerun] - means) / sds
        stopping_count = _STOPPING_EXCEEDANCE_COUNT if copy_count < plan.max_copy_count else 1
        if np.count_nonzero(best_copy_scores >= np.nanmax(scores)) >= stopping_count:
            break
    return scores, best_copy_scores


def _trade_copies(
    backtest: Backtest,
    sample: RegressionSample,
    resampler: SignResampler,
    strategies: Sequence[Strategy],
    groups: range,
    context: ExecutionContext,
) -> FloatArray:
    """Return the (strategies, copies) t statistics before costs; zero where undefined."""
    lane_bars_per_group = SIMD_WIDTH * backtest.closes.size
    groups_per_task = max(1, _LANE_BARS_PER_TASK // lane_bars_per_group)
    lane_bars_per_task = groups_per_task * lane_bars_per_group
    strategies_per_task = max(1, _MAX_TRADED_CLOSES_PER_TASK // lane_bars_per_task)
    tasks = [
        *product(
            range(0, len(groups), groups_per_task), range(0, len(strategies), strategies_per_task)
        )
    ]
    bar_mask = np.pad(sample.is_included, (backtest.start_bar + 1, 0))
    t_statistics = np.empty((len(strategies), len(groups) * SIMD_WIDTH))

    def run_task(task_index: int) -> None:
        first_group, first_strategy = tasks[task_index]
        stop_group = first_group + groups_per_task
        rows = slice(first_strategy, first_strategy + strategies_per_task)
        columns = slice(first_group * SIMD_WIDTH, stop_group * SIMD_WIDTH)
        copies = resampler.generate_copies(groups[first_group:stop_group])
        sums = compute_return_sums(backtest, strategies[rows], copies, context, bar_mask)
        regression = Regression.from_sums(sums, sums.active)
        t_statistics[rows, columns] = np.nan_to_num(regression.t_statistic, posinf=0, neginf=0)
        context.advance_progress_to(task_index / len(tasks))

    context.map(
        run_task, range(len(tasks)), max(1, _MAX_CONCURRENT_LANE_BARS // lane_bars_per_task)
    )
    return t_statistics
