"""The joint model: the assets' own volatilities, joined by a dynamic correlation.

log return = mean + volatility z        covariance = D R D, with D = diag(volatilities)
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from volvane.core.analysis.portfolio_risk.correlation_filter import (
    MAX_RESIDUAL,
    CorrelationDynamics,
)
from volvane.core.analysis.portfolio_risk.correlation_fit import fit_correlation_dynamics
from volvane.core.analysis.portfolio_risk.correlation_target import (
    estimate_correlation_target,
    impute_residuals,
    scale_to_unit_diagonal,
)
from volvane.core.analysis.portfolio_risk.margins import (
    Margin,
    MarginEstimator,
    ReturnPanel,
    fit_margins,
)
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import BoolArray, FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.interruptible import call_interruptibly
from volvane.core.series import MIN_RETURN_COUNT


@dataclass(frozen=True, kw_only=True)
class JointModel:
    """Parameters from the first `training_count` bars, and the filter's inputs for all bars.

    Attributes:
        training_count: The number of leading bars that the estimates use.
        is_observed: (bar_count, asset_count) whether the asset has a return. It is false throughout
            for an asset with under `MIN_RETURN_COUNT` returns in the training bars.
        drifts: (asset_count,) the long-run expected log return of a bar, or the next bar's if a
            moving mean predicts it.
        later_means: The expected log returns of the bars after training, zero where not observed.
        volatilities: (bar_count + 1, asset_count) zero where unknown. The last is the next bar's.
        residuals: (bar_count, asset_count) z, zero where not observed.
        filter_residuals: The z that drives the correlations: clipped, and with its gaps imputed.
        dynamics: The parameters of the correlations.
        estimates: Their a and b, with standard errors.
    """

    training_count: int
    is_observed: BoolArray
    drifts: FloatArray
    later_means: FloatArray
    volatilities: FloatArray
    residuals: FloatArray
    filter_residuals: FloatArray
    dynamics: CorrelationDynamics
    estimates: dict[str, Estimate]

    @property
    def effective_sample_size(self) -> float:
        """The number of equally weighted bars that would give correlations as precise as R."""
        a, b, _ = self.dynamics
        target_weight = (1 - a - b) / (1 - b)
        return 1 / (a**2 / (1 - b**2) + target_weight**2 / self.training_count)

    @cached_property
    def next_state(self) -> FloatArray:
        """The matrix Q of the bar after the last."""
        return self.dynamics.advance_state(self.dynamics.target, self.filter_residuals)

    @cached_property
    def next_correlations(self) -> FloatArray:
        """The correlation matrix of the bar after the last."""
        return scale_to_unit_diagonal(self.next_state)

    @property
    def next_covariance(self) -> FloatArray:
        """The covariance matrix of the log returns of the bar after the last."""
        scales = self.volatilities[-1]
        return np.asarray(self.next_correlations * np.outer(scales, scales))


def fit_joint_model(
    panel: ReturnPanel,
    margins: Sequence[Margin],
    context: ExecutionContext,
    bars: range | None = None,
) -> JointModel:
    """Estimate the drifts and the correlation dynamics, given the margins.

    Args:
        panel: The returns.
        margins: One for each asset.
        context: The threads and the stop flag.
        bars: The estimates use the bars before its start, and the model extends to the
            bars before its stop. By default both are `panel.bar_count`.
    """
    if bars is None:
        bars = range(panel.bar_count, panel.bar_count)
    training_count = bars.start
    log_returns = panel.log_returns[: bars.stop]
    has_return = ~np.isnan(log_returns)
    return_counts = has_return[:training_count].sum(axis=0)
    is_fitted = return_counts >= MIN_RETURN_COUNT
    is_observed = has_return & is_fitted
    rows = slice(bars.stop + 1)
    volatilities = np.stack([margin.volatilities[rows] for margin in margins], axis=1)
    volatilities *= is_fitted
    # The posterior mean of the drift, if the annual Sharpe ratio has the prior N(0, 1).
    drifts = np.nansum(log_returns[:training_count], axis=0) * is_fitted
    drifts /= return_counts + panel.periods_per_year
    has_moving_mean = np.stack([margin.has_moving_mean[rows] for margin in margins], axis=1)
    means = np.stack([margin.mean_offsets[rows] for margin in margins], axis=1, dtype=np.float64)
    np.add(means, drifts, out=means, where=~has_moving_mean)
    drifts = np.where(has_moving_mean[-1], means[-1], drifts)
    means = means[:-1]
    residuals = np.divide(
        log_returns - means,
        volatilities[:-1],
        out=np.zeros(log_returns.shape),
        where=is_observed & (volatilities[:-1] > 0),
    )
    means = means[training_count:] * is_observed[training_count:]

    filter_residuals = np.clip(residuals, -MAX_RESIDUAL, MAX_RESIDUAL)
    training_sample = (filter_residuals[:training_count], is_observed[:training_count])
    target = call_interruptibly(partial(estimate_correlation_target, *training_sample), context)
    impute_residuals(filter_residuals, is_observed, target)
    estimates = fit_correlation_dynamics(*training_sample, target, context)
    return JointModel(
        training_count=training_count,
        is_observed=is_observed,
        drifts=drifts,
        later_means=means,
        volatilities=volatilities,
        residuals=residuals,
        filter_residuals=filter_residuals,
        dynamics=CorrelationDynamics(estimates["a"].estimate, estimates["b"].estimate, target),
        estimates=estimates,
    )


def estimate_joint_cpu_seconds(bar_count: int, asset_count: int) -> float:
    """Estimate the CPU time of `fit_joint_model` and of one pass of its filter."""
    cell_count = bar_count * asset_count
    return (
        3e-3 + 2e-6 * bar_count + cell_count * (2e-7 + 4e-10 * asset_count) + 1e-10 * asset_count**3
    )


def predict_covariances(
    panel: ReturnPanel, bars: Sequence[int], refit_bars: int, context: ExecutionContext
) -> Iterator[FloatArray]:
    """Yield the covariance of the log returns of each of `bars`, from the returns before it.

    Args:
        panel: The returns.
        bars: Ascending indices, from `MIN_RETURN_COUNT` to `panel.bar_count`.
        refit_bars: The number of bars between fits, the first of which is at `bars[0]`.
        context: The threads and the stop flag.

    Yields:
        (asset_count, asset_count) for one bar. The row and column of an asset are zero if it had
        under `MIN_RETURN_COUNT` returns at the last fit.
    """
    if not len(bars):
        return
    bars_by_origin: dict[int, list[int]] = {}
    for bar in bars:
        bars_by_origin.setdefault(bar - (bar - bars[0]) % refit_bars, []).append(bar)
    # The one-bar variance around a moving mean omits the risk of the rate over a holding period.
    estimator = replace(MarginEstimator.from_name(), allows_moving_mean=False)
    margins = fit_margins(panel, estimator, list(bars_by_origin), context)
    for origin, block_bars in bars_by_origin.items():
        model = fit_joint_model(panel, margins, context, range(origin, block_bars[-1]))
        state = model.dynamics.target
        for start, bar in zip([0, *block_bars], block_bars, strict=False):
            context.raise_if_stopped()
            state = model.dynamics.advance_state(state, model.filter_residuals[start:bar])
            scales = model.volatilities[bar]
            yield scale_to_unit_diagonal(state) * np.outer(scales, scales)


def estimate_covariance_cpu_seconds(bar_count: int, asset_count: int, fit_count: int) -> float:
    """Estimate the CPU time of `predict_covariances` with `fit_count` fits."""
    margin_seconds = MarginEstimator.from_name().estimate_cpu_seconds(bar_count, fit_count)
    joint_seconds = estimate_joint_cpu_seconds(bar_count, asset_count)
    return asset_count * margin_seconds + fit_count * joint_seconds
