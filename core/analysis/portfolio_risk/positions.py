"""Holdings as exposures to the joint model's assets, which are prices and exchange rates."""

from typing import NamedTuple

import numpy as np

from volvane.core.numerics.arrays import FloatArray, IntArray


class Positions(NamedTuple):
    """A holding's log return is the signed sum of two assets': its price and its exchange rate.

    Attributes:
        weights: (holding_count,) fractions of the portfolio's value.
        assets: (holding_count, 2) indices of assets.
        signs: (holding_count, 2) 1, -1 for an inverse, or 0 if the holding has no such asset.
    """

    weights: FloatArray
    assets: IntArray
    signs: FloatArray

    @classmethod
    def from_weights(cls, weights: FloatArray) -> Positions:
        """Hold `weights[i]` of asset i, in the portfolio's currency."""
        return cls(
            weights=np.asarray(weights, np.float64),
            assets=np.outer(np.arange(len(weights)), [1, 0]),
            signs=np.outer(np.ones(len(weights)), [1, 0]),
        )

    def merge_duplicates(self) -> Positions:
        """Return the same portfolio, with one holding for those that have the same assets."""
        _, first_rows, groups = np.unique(
            np.hstack([self.assets, self.signs]), axis=0, return_index=True, return_inverse=True
        )
        weights = np.bincount(groups, self.weights).astype(np.float64)
        return Positions(weights, self.assets[first_rows], self.signs[first_rows])

    def compute_exposures(self, asset_count: int) -> FloatArray:
        """Return the derivative of the portfolio's return by each asset's log return."""
        signed_weights = (self.weights[:, None] * self.signs).ravel()
        exposures = np.bincount(self.assets.ravel(), signed_weights, asset_count)
        # Weights such as 0.1 + 0.2 - 0.3 cancel only up to rounding.
        is_hedged = np.abs(exposures) < 1e-12 * np.abs(self.weights).max()
        return np.where(is_hedged, 0.0, exposures)

    def combine_assets(self, log_returns: FloatArray) -> FloatArray:
        """Map `log_returns` (..., asset_count) to those of the holdings (..., holding_count)."""
        prices, rates = (
            log_returns[..., self.assets[:, leg]] * self.signs[:, leg] for leg in (0, 1)
        )
        return np.asarray(prices + rates)

    def combine_covariance(self, covariance: FloatArray) -> FloatArray:
        """Map the `covariance` of the assets to that of the holdings."""
        return self.combine_assets(self.combine_assets(covariance).T)
