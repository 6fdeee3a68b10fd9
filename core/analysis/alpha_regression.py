"""The regression of a strategy's return on that of the passive portfolio.

With x the passive portfolio's return over cash, g the strategy's before costs, and n the
strategy's after costs:

    beta = sum(g x) / sum(x²)
    t = sum(n - beta x) / sqrt(sum((g - beta x)²))

For one asset, g = w x, where w is the weight held during the bar.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from volvane.core.analysis.return_quality import find_stale_bars
from volvane.core.numerics.arrays import BoolArray, FloatArray
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.ledger_types import ReturnSums
from volvane.core.trading.leveraged_fills import RUINED_WEALTH

# Of the sums of squares of g and x. Smaller residuals are rounding error.
_MIN_RESIDUAL_FRACTION = 1e-12


@dataclass(frozen=True, kw_only=True)
class RegressionSample:
    """The returns of a backtest's trading window. Those over cash are zero where not included.

    Attributes:
        asset_returns: (assets, returns) simple returns, NaN where an asset has no price.
        asset_excess_returns: (assets, returns) returns over cash, zero where there is no price.
        passive_excess_returns: (returns,) x.
        cash_ratios: (returns,) growth factors of cash.
        is_included: (returns,) False in a stretch of stale closes.
    """

    asset_returns: FloatArray
    asset_excess_returns: FloatArray
    passive_excess_returns: FloatArray
    cash_ratios: FloatArray
    is_included: BoolArray

    @classmethod
    def from_backtest(cls, backtest: Backtest) -> Self:
        """Select the returns of `backtest` that follow its `start_bar`."""
        window = slice(backtest.start_bar + 1, None)
        asset_returns = backtest.closes[:, window] / backtest.closes[:, backtest.start_bar : -1] - 1
        is_included = ~find_stale_bars(asset_returns, backtest.periods_per_year)
        cash_ratios = backtest.universe.cash_ratios[window]
        return cls(
            asset_returns=asset_returns,
            asset_excess_returns=(backtest.ratios[:, window] - cash_ratios) * is_included,
            passive_excess_returns=(backtest.passive_ratios[window] - cash_ratios) * is_included,
            cash_ratios=cash_ratios,
            is_included=is_included,
        )

    def compute_excess_returns(self, wealth: FloatArray) -> FloatArray:
        """Convert (..., window bars, columns) `wealth` to returns over cash.

        `wealth` is in units of initial wealth, so the first return includes the first bar's costs.
        """
        excess_returns = wealth[..., 1:, :] / wealth[..., :-1, :]
        excess_returns[..., 0, :] = wealth[..., 1, :]
        excess_returns -= self.cash_ratios[:, None]
        excess_returns[..., ~self.is_included, :] = 0
        return excess_returns

    def compute_gross_returns(self, weights: FloatArray) -> FloatArray:
        """Return the returns before costs of (groups, assets, window bars, lanes) `weights`."""
        return np.asarray(np.einsum("gatl,at->gtl", weights[:, :, :-1], self.asset_excess_returns))

    def compute_gross_sums(self, gross: FloatArray) -> ReturnSums:
        """Sum `gross`, the (groups, returns, lanes) result of `compute_gross_returns`."""
        passive = self.passive_excess_returns
        return ReturnSums(
            active=gross.sum(axis=1),
            active_squared=np.einsum("gtl,gtl->gl", gross, gross),
            passive=passive.sum(keepdims=True),
            passive_squared=np.sum(passive**2, keepdims=True),
            cross=np.einsum("gtl,t->gl", gross, passive),
        )


def include_loss_beyond_ruin(net: FloatArray, gross: FloatArray, wealth: FloatArray) -> FloatArray:
    """Return `net` with the whole loss, that of `gross`, on a bar that ends in ruin.

    Wealth stops at zero, so the rest of a leveraged loss would otherwise count as alpha.

    Args:
        net: Returns after costs, from the wealth.
        gross: Returns before costs, from the weights.
        wealth: At the end of each return, for an initial wealth of one.
    """
    is_ruined = wealth <= RUINED_WEALTH
    return np.where(is_ruined, np.minimum(net, gross), net) if is_ruined.any() else net


class Regression(NamedTuple):
    """The regressions of many strategies or paths, in arrays of one shape.

    Attributes:
        beta: The slope; zero if the passive portfolio never moves.
        residual_sum: The sum of n - beta x.
        residual_norm: The root of the sum of (g - beta x)², or zero if that is rounding error.
    """

    beta: FloatArray
    residual_sum: FloatArray
    residual_norm: FloatArray

    @property
    def t_statistic(self) -> FloatArray:
        """The t statistic of alpha; NaN for a strategy that is a multiple of the passive one."""
        return self.residual_sum / np.where(self.residual_norm > 0, self.residual_norm, np.nan)

    @classmethod
    def from_sums(cls, gross: ReturnSums, net_return_sum: FloatArray) -> Self:
        """Solve the regressions from the sums before costs, `gross`, and the sum of n."""
        beta = gross.cross / np.where(gross.passive_squared > 0, gross.passive_squared, np.inf)
        residual_squares = gross.active_squared - beta * gross.cross
        tolerance = _MIN_RESIDUAL_FRACTION * (gross.active_squared + gross.passive_squared)
        return cls(
            beta=beta,
            residual_sum=net_return_sum - beta * gross.passive,
            residual_norm=np.sqrt(np.where(residual_squares > tolerance, residual_squares, 0)),
        )
