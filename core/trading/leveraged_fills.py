"""Fills and financing costs for a portfolio that may sell short and borrow."""

from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.simd import (
    SimdVector,
    absolute,
    full_like,
    load_half,
    maximum,
    store,
    where_less,
)
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.ledger_types import (
    ACCOUNT_SIZE,
    IMPACT_COST,
    MIN_DIVISOR,
    ORDER,
    POSITION_VALUE,
    SQUARED_RETURN_SUM,
    TRADED_VALUE,
    LedgerConfig,
    LedgerContext,
    load_ratio,
)

_RUIN_THRESHOLD = 1e-9  # a portfolio with no more wealth than this stops trading
RUINED_WEALTH = 1e-12  # positive, so that a ruined portfolio's log growth is finite


@no_alloc_kernel
def _apply_ruin_floor(wealth: SimdVector) -> SimdVector:
    """Return `wealth` where it exceeds `_RUIN_THRESHOLD`, and `RUINED_WEALTH` elsewhere."""
    floored_wealth: SimdVector = where_less(_RUIN_THRESHOLD, wealth, wealth, RUINED_WEALTH)
    return floored_wealth


@no_alloc_kernel
def accumulate_squared_returns(path_batch: PathBatch, context: LedgerContext, bar: int) -> None:
    """Add each asset's squared simple return at `bar` to its `SQUARED_RETURN_SUM`."""
    accounts = context.accounts
    for asset in range(context.mode.asset_count):
        simple_return = load_ratio(path_batch, context, asset, bar) - 1
        sum_offset = asset * ACCOUNT_SIZE + SQUARED_RETURN_SUM
        store(accounts, sum_offset, load_half(accounts, sum_offset) + simple_return * simple_return)


@no_alloc_kernel
def compute_financing_cost(
    config: LedgerConfig, context: LedgerContext, cash: SimdVector
) -> SimdVector:
    """Return the spread on negative `cash` and the fees on short positions, over the next bar."""
    cost = config.borrow_rate * maximum(0 - cash, 0)
    for offset in range(POSITION_VALUE, context.mode.asset_count * ACCOUNT_SIZE, ACCOUNT_SIZE):
        cost = cost + config.short_fee_rate * maximum(0 - load_half(context.accounts, offset), 0)
    return cost


@no_alloc_kernel
def fill_orders_with_leverage(
    bar: int,
    impact_coefficient: SimdVector,
    config: LedgerConfig,
    context: LedgerContext,
    wealth: SimdVector,
) -> tuple[SimdVector, SimdVector]:
    """Fill each asset's `ORDER` in full, borrowing as required.

    With sleeve = wealth * the asset's sleeve weight, an order costs

        cost_rate |order| + impact_coefficient s² order² / sleeve

    where s² is the asset's mean squared return so far, whatever variance the strategy assumes.

    Args:
        bar: The bar at whose close the orders are filled.
        impact_coefficient: As in `TradingRule`.
        config: The portfolio's settings.
        context: The group, whose accounts are updated in place.
        wealth: The wealth before trading.

    Returns:
        cash: The cash after trading; negative if the portfolio is in debt.
        wealth: The wealth after costs. A ruined portfolio's positions are closed.
    """
    accounts = context.accounts
    total_cost = full_like(wealth, 0)
    for asset in range(context.mode.asset_count):
        account = asset * ACCOUNT_SIZE
        order = where_less(_RUIN_THRESHOLD, wealth, load_half(accounts, account + ORDER), 0)
        impact_cost = full_like(wealth, 0)
        if config.sleeve_weights[asset, bar] > 0:
            sleeve = maximum(wealth * config.sleeve_weights[asset, bar], MIN_DIVISOR)
            return_count = max(bar - config.first_bars[asset], 1)
            impact_scale = impact_coefficient * load_half(accounts, account + SQUARED_RETURN_SUM)
            impact_cost = impact_scale * order * order / (sleeve * return_count)
        store(accounts, account + TRADED_VALUE, order)
        store(accounts, account + IMPACT_COST, impact_cost)
        total_cost = total_cost + config.cost_rate * absolute(order) + impact_cost
    wealth = _apply_ruin_floor(wealth - total_cost)

    cash = wealth
    for account in range(0, context.mode.asset_count * ACCOUNT_SIZE, ACCOUNT_SIZE):
        position_value = load_half(accounts, account + POSITION_VALUE)
        position_value = position_value + load_half(accounts, account + TRADED_VALUE)
        position_value = where_less(RUINED_WEALTH, wealth, position_value, 0)
        store(accounts, account + POSITION_VALUE, position_value)
        cash = cash - position_value
    return cash, wealth
