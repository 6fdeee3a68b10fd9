"""The inputs, outputs and working state of the ledger kernel."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from volvane.core.numerics.arrays import BoolArray, FloatArray, IntArray
from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.simd import (
    HALF_SIMD_WIDTH,
    SIMD_WIDTH,
    SimdVector,
    allocate_aligned,
    load_half_row,
    store_half_row,
)
from volvane.core.simulation.path_batch import PathBatch

PORTFOLIOS = ("active", "idle_cash", "fully_invested", "same_exposure", "same_risk")
ACTIVE, IDLE_CASH, FULLY_INVESTED, SAME_EXPOSURE, SAME_RISK = range(len(PORTFOLIOS))
BUY_AND_HOLD = (IDLE_CASH, FULLY_INVESTED)  # the benchmarks that all strategies share

MIN_DIVISOR = 1e-300
MIN_VALUE = 1e-280  # a smaller value is zero, apart from the `MIN_DIVISOR` that cash gains each bar

# Which arrays with a bar axis the ledger writes on every bar.
RECORD_NOTHING, RECORD_WEIGHTS, RECORD_ALL = range(3)

# Offsets of the half-width vectors in one asset's account, within `LedgerContext.accounts`.
POSITION_VALUE = 0
WEIGHT_SUM = 1 * HALF_SIMD_WIDTH  # position value / wealth, summed over the bars so far
ORDER = 2 * HALF_SIMD_WIDTH  # this bar's signed value, or a relative size if it uses fractions
TRADED_VALUE = 3 * HALF_SIMD_WIDTH  # on this bar; negative for a sale
SQUARED_RETURN_SUM = 4 * HALF_SIMD_WIDTH  # over the bars so far, including the warm-up
IMPACT_COST = 5 * HALF_SIMD_WIDTH  # on this bar
ACCOUNT_SIZE = 6 * HALF_SIMD_WIDTH


class SignalType(IntEnum):
    """How a strategy's signal gives target weights. A NaN signal never places an order.

    An asset's sleeve is an equal fraction of wealth for each asset that can be traded.

    Attributes:
        CROSSING: Fill the sleeve on crossing above `buy_level`; empty it below `sell_level`.
        STATE: The same while the signal is beyond those levels, from the first bar.
        SLEEVE_WEIGHT: The signal is the target, as a fraction of the sleeve.
        PORTFOLIO_WEIGHT: The signal is the target, as a fraction of wealth. If one asset is
            outside the band, all are rebalanced.
    """

    CROSSING = 0
    STATE = 1
    SLEEVE_WEIGHT = 2
    PORTFOLIO_WEIGHT = 3


class LedgerConfig(NamedTuple):
    """A portfolio's settings in per-bar units, for an initial wealth of one.

    Attributes:
        start_bar: Index of the first bar of the trading window.
        initial_weights: (assets,) fraction of wealth in each asset at `start_bar`.
        initial_cash: Fraction of wealth in cash at `start_bar`.
        fill_lag: Number of bars between a signal and its fill.
        signal_type: The value of the strategy's `SignalType`.
        uses_fractions: Whether crossings trade the next two fractions, not target weights.
        buy_fraction: Fraction of the cash spent when a signal crosses its buy level.
        sell_fraction: Fraction of a position sold when its signal crosses its sell level.
        allows_leverage: Whether the portfolio may sell short and borrow.
        cost_rate: Transaction cost per unit of traded value.
        borrow_rate: Interest on debt over one bar, in excess of the return on cash.
        short_fee_rate: Fee over one bar, per unit of value sold short.
        includes_benchmarks: Whether to simulate the benchmarks too. If not, the ledger computes
            the sums of a regression: `ReturnSums.cross` too, and only over `bar_mask`.
        cash_ratios: As in `Universe`.
        cash_levels: As in `Universe`.
        has_complete_prices: As in `Universe`.
        first_bars: As in `Universe`.
        sleeve_weights: As in `Universe`. An asset cannot be held where its weight is zero.
        membership_changes: As in `Universe`.
        bar_mask: (bars,) the bars whose returns enter the sums. With benchmarks, it must be all.
    """

    start_bar: int
    initial_weights: FloatArray
    initial_cash: float
    fill_lag: int
    signal_type: int
    uses_fractions: bool
    buy_fraction: float
    sell_fraction: float
    allows_leverage: bool
    cost_rate: float
    borrow_rate: float
    short_fee_rate: float
    includes_benchmarks: bool
    cash_ratios: FloatArray
    cash_levels: FloatArray
    has_complete_prices: bool
    first_bars: IntArray
    sleeve_weights: FloatArray
    membership_changes: BoolArray
    bar_mask: BoolArray


class SimdTradingRule(NamedTuple):
    """One `TradingRule` in each lane."""

    buy_level: SimdVector
    sell_level: SimdVector
    band: SimdVector
    impact_coefficient: SimdVector


class ReturnSums(NamedTuple):
    """Sums over the trading window of two simple returns in excess of the return on cash.

    n is the return of the active portfolio, and x that of `fully_invested`.

    Attributes:
        active: The sum of n.
        active_squared: The sum of n².
        passive: The sum of x.
        passive_squared: The sum of x².
        cross: The sum of n x.
    """

    active: FloatArray
    active_squared: FloatArray
    passive: FloatArray
    passive_squared: FloatArray
    cross: FloatArray


class TradeSums(NamedTuple):
    """Sums over the trading window, for one half of a group.

    Attributes:
        trade_count: Of the trades that exceed rounding error.
        traded_value: Of their absolute values.
        turnover: Of their absolute values over the wealth.
        leverage_cost: Of the impact and financing costs.
    """

    trade_count: SimdVector
    traded_value: SimdVector
    turnover: SimdVector
    leverage_cost: SimdVector


class PassivePortfolio(NamedTuple):
    """`FULLY_INVESTED` on a `PathBatch`, with one group for each set of assets.

    Attributes:
        ratios: (groups, bars, SIMD_WIDTH) growth factor over each bar after `start_bar`.
        return_sums: (groups, 2, SIMD_WIDTH) `passive` and `passive_squared` of `ReturnSums`.
    """

    ratios: FloatArray
    return_sums: FloatArray


class LedgerArrays(NamedTuple):
    """The ledger's outputs, in units of initial wealth.

    The bar axis covers the whole trading window or, if its length is one, only the last bar. In
    that case `wealth` is the only array with a bar axis that is written.

    Attributes:
        wealth: (groups, PORTFOLIOS, bars, SIMD_WIDTH). Without benchmarks, only `ACTIVE`.
        weights: (groups, assets, bars, SIMD_WIDTH) position value / wealth, after the bar's trades.
        traded_values: Shaped like `weights`. Value bought, or sold if negative, before costs.
        impact_costs: Shaped like `weights`. The quadratic cost; written only with leverage.
        financing_costs: (groups, bars, SIMD_WIDTH) spread on debt and fees on short positions,
            since the previous close; written only with leverage.
        mean_weights: (groups, assets, SIMD_WIDTH) mean of the weights held between closes. Written
            only with benchmarks.
        return_sums: (groups, 3, SIMD_WIDTH) `active`, `active_squared` and `cross` of `ReturnSums`.
            With benchmarks, `cross` is zero.
        risk_weights: (groups, SIMD_WIDTH) exposure of `SAME_RISK`.
    """

    wealth: FloatArray
    weights: FloatArray
    traded_values: FloatArray
    impact_costs: FloatArray
    financing_costs: FloatArray
    mean_weights: FloatArray
    return_sums: FloatArray
    risk_weights: FloatArray

    @classmethod
    def allocate(cls, group_count: int, asset_count: int, bar_count: int = 1) -> LedgerArrays:
        """Allocate uninitialised arrays that record the last `bar_count` bars."""
        weights, traded_values, impact_costs = allocate_aligned(
            (3, group_count, asset_count, bar_count, SIMD_WIDTH)
        )
        return cls(
            wealth=allocate_aligned((group_count, len(PORTFOLIOS), bar_count, SIMD_WIDTH)),
            weights=weights,
            traded_values=traded_values,
            impact_costs=impact_costs,
            financing_costs=np.empty((group_count, bar_count, SIMD_WIDTH)),
            mean_weights=np.empty((group_count, asset_count, SIMD_WIDTH)),
            return_sums=np.empty((group_count, 3, SIMD_WIDTH)),
            risk_weights=np.empty((group_count, SIMD_WIDTH)),
        )

    def slice_groups(self, start: int, stop: int) -> LedgerArrays:
        """Return views of the groups in [`start`, `stop`)."""
        return LedgerArrays(*(array[start:stop] for array in self))


@no_alloc_kernel
def store_wealth(
    outputs: LedgerArrays, group: int, half: int, portfolio: int, row: int, wealth: SimdVector
) -> None:
    """Write `wealth` to one `half` of `outputs.wealth[group, portfolio, row]`."""
    first_row = (group * len(PORTFOLIOS) + portfolio) * outputs.wealth.shape[2]
    store_half_row(outputs.wealth, first_row + row, half, wealth)


class LedgerMode(NamedTuple):
    """The values on which the ledger's loop is specialised.

    Attributes:
        asset_count: Number of assets in each portfolio.
        uses_fractions: As in `LedgerConfig`.
        allows_leverage: As in `LedgerConfig`.
        has_complete_prices: As in `LedgerConfig`.
        recording: One of the `RECORD_` constants.
        includes_benchmarks: As in `LedgerConfig`.
        has_unit_fractions: If true, `buy_fraction` and `sell_fraction` are one.
        has_zero_levels: If true, every `buy_level` and `sell_level` is zero.
    """

    asset_count: int
    uses_fractions: bool
    allows_leverage: bool
    has_complete_prices: bool
    recording: int
    includes_benchmarks: bool
    has_unit_fractions: bool
    has_zero_levels: bool


class LedgerContext(NamedTuple):
    """The working state of one half of a group, and the location of its inputs.

    Attributes:
        mode: What the loop computes.
        group_index: Index of the group in `LedgerArrays`.
        half: Zero or one.
        bar_count: Number of bars, including the warm-up.
        first_price_row: The row of the first asset's first bar in the `PathBatch`.
        first_signal_row: Likewise in the signals.
        accounts: (asset_count * ACCOUNT_SIZE,) scratch buffer with one account per asset.
    """

    mode: LedgerMode
    group_index: int
    half: int
    bar_count: int
    first_price_row: int
    first_signal_row: int
    accounts: FloatArray


@no_alloc_kernel
def load_ratio(path_batch: PathBatch, context: LedgerContext, asset: int, bar: int) -> SimdVector:
    """Return the price of `asset` at `bar` over its previous price, in the lanes of `context`."""
    row = context.first_price_row + asset * context.bar_count + bar
    return load_half_row(path_batch.ratios, row, context.half)
