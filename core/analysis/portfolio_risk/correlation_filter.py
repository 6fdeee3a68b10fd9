"""The dynamic conditional correlation (DCC) of Engle (2002), for standardised returns z.

    Q' = (1 - a - b) target + a z z' + b Q        R = Q scaled to a unit diagonal

Q starts at the target. The recursion is linear, so a block of bars is a few matrix products.
"""

from typing import NamedTuple

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext

MAX_RESIDUAL = 5.0  # z is clipped to this size, so that one outlier cannot dominate Q
_BARS_PER_BLOCK = 128


class CorrelationDynamics(NamedTuple):
    """The parameters of the recursion.

    Attributes:
        a: The weight of the last bar's z z'.
        b: The weight of the last Q.
        target: (asset_count, asset_count) the long-run correlations.
    """

    a: float
    b: float
    target: FloatArray

    def advance_state(self, state: FloatArray, residuals: FloatArray) -> FloatArray:
        """Return Q after the bars of `residuals` (bar_count, asset_count), from Q = `state`."""
        decays, target_weights = self._compute_decays(len(residuals))
        weighted_residuals = residuals * np.sqrt(self.a * decays[-2::-1, None])
        recent_moments = weighted_residuals.T @ weighted_residuals
        return np.asarray(decays[-1] * state + target_weights[-1] * self.target + recent_moments)

    def multiply_correlations(
        self, residuals: FloatArray, vectors: FloatArray, context: ExecutionContext
    ) -> FloatArray:
        """Return R v for each bar, without forming any R.

        Args:
            residuals: (bar_count, asset_count) the z of each bar. R depends on earlier bars only.
            vectors: (bar_count, asset_count) the v of each bar.
            context: The stop flag.
        """
        decays, target_weights = self._compute_decays(_BARS_PER_BLOCK)
        lags = np.subtract.outer(np.arange(_BARS_PER_BLOCK), np.arange(_BARS_PER_BLOCK))
        all_lag_weights = np.where(lags > 0, self.a * decays[np.abs(lags - 1)], 0)
        state = self.target
        products = np.empty(vectors.shape)
        for start in range(0, len(vectors), _BARS_PER_BLOCK):
            context.raise_if_stopped()
            block = slice(start, start + _BARS_PER_BLOCK)
            z = residuals[block]
            state_weight = decays[: len(z), None]
            target_weight = target_weights[: len(z), None]
            lag_weights = all_lag_weights[: len(z), : len(z)]
            scales = np.sqrt(
                state_weight * state.diagonal()
                + target_weight * self.target.diagonal()
                + lag_weights @ z**2
            )
            v = vectors[block] / scales
            products[block] = (
                state_weight * (v @ state)
                + target_weight * (v @ self.target)
                + (lag_weights * (v @ z.T)) @ z
            ) / scales
            state = self.advance_state(state, z)
        return products

    def _compute_decays(self, bar_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the weights in Q of its initial value and of the target, after 0 or more bars."""
        decays = self.b ** np.arange(bar_count + 1.0)
        return decays, (1 - self.a - self.b) * (1 - decays) / (1 - self.b)
