"""Stress tests: some assets move as given, and the others by their conditional expectation."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from volvane.core.analysis.portfolio_risk.joint_model import JointModel
from volvane.core.analysis.portfolio_risk.lags import compute_synchronous_correlations
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import FloatArray

# Added to the diagonal of the given assets' correlations. Without it, a small difference between
# two nearly equal assets would imply a huge move of the others.
_RIDGE = 1e-3
_MAX_LOG_MOVE = 20.0


class ScenarioOutcome(NamedTuple):
    """A portfolio under one scenario.

    Attributes:
        holding_returns: (holding_count,) simple returns, in the portfolio's currency.
        loss: A fraction of the portfolio's value. It has no error if every move was given.
    """

    holding_returns: FloatArray
    loss: Estimate


@dataclass(frozen=True)
class StressTest:
    """Scenarios for `positions`, under the latest volatilities and correlations of `model`."""

    model: JointModel
    positions: Positions

    def apply_moves(self, log_moves: FloatArray, bar_count: int) -> ScenarioOutcome:
        """Value the portfolio after `log_moves`.

        Args:
            log_moves: (asset_count,) log returns, NaN for the assets to estimate.
            bar_count: The length of the scenario, over which those assets deviate from their
                expectation.
        """
        is_unknown = np.isnan(log_moves)
        if not is_unknown.any():
            returns = np.expm1(self.positions.combine_assets(log_moves))
            return ScenarioOutcome(returns, Estimate(estimate=0 - returns @ self.positions.weights))

        volatilities = self.model.volatilities[-1]
        given = np.flatnonzero(~is_unknown & (volatilities > 0))
        given_rows = self._correlations[given]
        ridge = _RIDGE * (len(given) > 1)
        factor = cho_factor(given_rows[:, given] + ridge * np.eye(len(given)))
        standardized_moves = log_moves[given] / volatilities[given]
        coefficients = cho_solve(factor, standardized_moves)
        expected_moves = np.clip(
            volatilities * (coefficients @ given_rows), -_MAX_LOG_MOVE, _MAX_LOG_MOVE
        )
        returns = np.expm1(
            self.positions.combine_assets(np.where(is_unknown, expected_moves, log_moves))
        )

        final_positions = self.positions._replace(weights=self.positions.weights * (1 + returns))
        vector = final_positions.compute_exposures(len(log_moves)) * volatilities * is_unknown
        covariances = given_rows @ vector
        variance = vector @ self._correlations @ vector - covariances @ cho_solve(
            factor, covariances
        )
        # The second term is the error of the regression coefficients.
        variance *= bar_count + standardized_moves @ coefficients / self.model.effective_sample_size
        loss = 0 - float(returns @ self.positions.weights)
        return ScenarioOutcome(returns, Estimate.from_normal(loss, math.sqrt(max(variance, 0))))

    @cached_property
    def _correlations(self) -> FloatArray:
        return compute_synchronous_correlations(self.model)
