"""One strategy's per-bar history, copied out of the ledger's arrays."""

from typing import NamedTuple, Self

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.trading.ledger_types import (
    ACTIVE,
    BUY_AND_HOLD,
    PORTFOLIOS,
    LedgerArrays,
)
from volvane.core.trading.metrics import ROUNDING_TOLERANCE


class StrategyHistory(NamedTuple):
    """One strategy's per-bar history. Amounts are in the currency of the prices.

    Attributes:
        signals: (assets, bars) over all bars. The other fields cover only the trading window.
        wealth: (window bars,) for each name in `PORTFOLIOS`.
        exposure: (window bars,) invested fraction of wealth after each bar's trades.
        weights: (assets, window bars) each asset's part of `exposure`; negative if it is short.
        traded_values: (assets, window bars) value bought, or sold if negative.
        costs: (assets, window bars) proportional and impact costs.
        financing_costs: (window bars,) spread on debt and fees on short positions.
    """

    signals: FloatArray
    wealth: dict[str, FloatArray]
    exposure: FloatArray
    weights: FloatArray
    traded_values: FloatArray
    costs: FloatArray
    financing_costs: FloatArray

    @classmethod
    def from_batch(
        cls,
        signals: FloatArray,
        outputs: LedgerArrays,
        index: int,
        *,
        initial_wealth: float,
        cost_bps: float,
        allows_leverage: bool,
    ) -> Self:
        """Copy the strategy at `index` of a batch, whose `outputs` include the benchmarks."""
        group, lane = divmod(index, SIMD_WIDTH)
        wealth = np.array(
            [
                outputs.wealth[0 if portfolio in BUY_AND_HOLD else group, portfolio, :, lane]
                for portfolio in range(len(PORTFOLIOS))
            ]
        )
        weights = outputs.weights[group, ..., lane].copy()
        traded_values = outputs.traded_values[group, ..., lane]
        trade_sizes = np.abs(traded_values)
        is_trade = trade_sizes > ROUNDING_TOLERANCE * wealth[ACTIVE]
        costs = trade_sizes * cost_bps / 1e4
        financing_costs = np.zeros_like(wealth[ACTIVE])
        if allows_leverage:
            costs += outputs.impact_costs[group, ..., lane]
            financing_costs = outputs.financing_costs[group, :, lane]
        return cls(
            signals=signals[group, ..., lane].copy(),
            wealth=dict(zip(PORTFOLIOS, initial_wealth * wealth, strict=True)),
            exposure=weights.sum(axis=0),
            weights=weights,
            traded_values=np.where(is_trade, initial_wealth * traded_values, 0),
            costs=initial_wealth * costs,
            financing_costs=initial_wealth * financing_costs,
        )
