"""Weights from the covariance of the risk report's joint model, refitted walk-forward.

On each bar of rebalancing, the model forecasts the next bar's covariance from the returns up to
that close. An asset gets no weight until a fit has seen enough of its returns.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, StrictBool

from volvane.core.analysis.allocation import (
    compute_equal_risk_weights,
    compute_minimum_variance_weights,
)
from volvane.core.analysis.portfolio_risk.joint_model import (
    estimate_covariance_cpu_seconds,
    predict_covariances,
)
from volvane.core.analysis.portfolio_risk.margins import ReturnPanel
from volvane.core.base_model import Count
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.trading.rebalancing_calendar import RebalancingInterval, select_rebalancing_bars
from volvane.core.trading.strategies.predetermined import JointlyFittedStrategy
from volvane.core.trading.universe import Universe


class _RiskBasedStrategy(JointlyFittedStrategy, ABC):
    """A fully invested strategy whose weights depend on the assets' covariance alone.

    Attributes:
        solver_seconds: The CPU time of `compute_weights`: a constant, and a multiple of the cube
            of the number of assets.
    """

    every: RebalancingInterval = "month"
    """How often to rebalance: a calendar period, or a number of bars."""
    training_bars: Count = Field(default=252, ge=60, le=100_000)
    """Returns before the first fit."""
    refit_bars: Count = Field(default=126, ge=1, le=100_000)
    """The bars between fits. Volatilities and correlations are updated on every bar."""

    solver_seconds: ClassVar[tuple[float, float]]

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return self.training_bars

    @property
    def fit_key(self) -> Hashable:
        """The settings but `band`, which the targets do not depend on."""
        return self.model_copy(update={"band": 0})

    @abstractmethod
    def compute_weights(self, covariance: FloatArray) -> FloatArray:
        """Return the weights, which sum to one, of assets with `covariance`."""

    def fit_targets(
        self, closes: FloatArray, universe: Universe, start_bar: int, context: ExecutionContext
    ) -> FloatArray:
        """Return the weights on each bar of rebalancing, and NaN on the others."""
        bars = np.flatnonzero(select_rebalancing_bars(self.every, universe, start_bar)).tolist()
        panel = ReturnPanel(
            log_returns=np.diff(np.log(closes)).T.copy(), periods_per_year=universe.periods_per_year
        )
        targets = np.full(closes.shape, np.nan)
        covariances = predict_covariances(panel, bars, self.refit_bars, context)
        for bar, covariance in zip(bars, covariances, strict=True):
            is_held = universe.is_tradable[:, bar] & (np.diag(covariance) > 0)
            targets[:, bar] = 0
            if is_held.any():
                targets[is_held, bar] = self.compute_weights(covariance[np.ix_(is_held, is_held)])
            context.advance_progress_to(bar / universe.bar_count)
        return targets

    def estimate_trade_fraction(self, universe: Universe, start_bar: int) -> float:
        """Return the fraction of the bars that have a rebalancing."""
        return float(select_rebalancing_bars(self.every, universe, start_bar).mean())

    def estimate_history_fit_seconds(self, universe: Universe, start_bar: int) -> float:
        """Estimate the CPU time of `fit_targets`."""
        asset_count = universe.asset_count
        solve_count = int(select_rebalancing_bars(self.every, universe, start_bar).sum())
        fit_count = min(math.ceil((universe.bar_count - start_bar) / self.refit_bars), solve_count)
        mean_window_bars = (universe.bar_count + start_bar) // 2
        constant_seconds, cubic_seconds = self.solver_seconds
        return estimate_covariance_cpu_seconds(
            mean_window_bars, asset_count, fit_count
        ) + solve_count * (constant_seconds + cubic_seconds * asset_count**3)


class MinimumVariance(_RiskBasedStrategy):
    """Hold the mix of the assets with the least forecast variance."""

    name: Literal["minimum_variance"] = "minimum_variance"
    allow_short: StrictBool = False

    solver_seconds: ClassVar[tuple[float, float]] = (2e-4, 5e-10)

    @property
    def allows_leverage(self) -> bool:
        """Whether a weight may be negative."""
        return self.allow_short

    def compute_weights(self, covariance: FloatArray) -> FloatArray:
        """Return the weights with the least variance."""
        return compute_minimum_variance_weights(covariance, is_long_only=not self.allow_short)


class EqualRisk(_RiskBasedStrategy):
    """Hold the mix in which every asset contributes equally to the forecast variance."""

    name: Literal["equal_risk"] = "equal_risk"

    solver_seconds: ClassVar[tuple[float, float]] = (1.5e-3, 1.5e-9)

    def compute_weights(self, covariance: FloatArray) -> FloatArray:
        """Return the weights with equal contributions."""
        return compute_equal_risk_weights(covariance)
