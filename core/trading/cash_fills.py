"""Fills for a portfolio that can neither borrow nor sell short: it sells, then spends its cash.

One asset is never bought and sold on one bar, so its purchase does not wait for the sale. That
shortens the chain of dependent instructions from bar to bar, which bounds the ledger's speed.
"""

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.simd import SimdVector, full_like, load_half, maximum, minimum, store
from volvane.core.trading.ledger_types import (
    ACCOUNT_SIZE,
    MIN_DIVISOR,
    ORDER,
    POSITION_VALUE,
    TRADED_VALUE,
    LedgerConfig,
    LedgerContext,
    SimdTradingRule,
)
from volvane.core.trading.orders import detect_crossings

_NEGATIVE_ZERO = -0.0  # LLVM can omit an addition to it, but not one to 0.0


@no_alloc_kernel
def fill_orders_from_cash(
    config: LedgerConfig, context: LedgerContext, cash: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Fill each asset's `ORDER`. If the cash does not cover the purchases, all are scaled down.

    Returns:
        The cash and the wealth after the trades and their costs.
    """
    accounts = context.accounts
    cash_before_sales = cash
    total_order = full_like(cash, _NEGATIVE_ZERO)
    for account in range(0, context.mode.asset_count * ACCOUNT_SIZE, ACCOUNT_SIZE):
        order = load_half(accounts, account + ORDER)
        cash = cash + _sell(config, accounts, account, _NEGATIVE_ZERO - minimum(order, 0))
        total_order = total_order + maximum(order, 0)
    available_cash = cash_before_sales if context.mode.asset_count == 1 else cash
    spent_cash = minimum(available_cash, total_order * (1 + config.cost_rate))
    return _buy(config, context, cash, spent_cash, total_order)


@no_alloc_kernel
def trade_fractions(
    signals: FloatArray,
    bar: int,
    rule: SimdTradingRule,
    config: LedgerConfig,
    context: LedgerContext,
    cash: SimdVector,
) -> tuple[SimdVector, SimdVector]:
    """Apply the source paper's rule, in which all assets share the cash.

    A sell signal sells `sell_fraction` of the position. Then `buy_fraction` of the cash is split
    equally among the assets with a buy signal.

    Returns:
        The cash and the wealth after the trades and their costs.
    """
    accounts = context.accounts
    mode = context.mode
    signal_bar = bar - config.fill_lag
    zero = full_like(cash, 0)
    order_base = cash if mode.asset_count == 1 else zero + 1
    order_fraction = config.buy_fraction if mode.asset_count == 1 else 1.0
    total_order = full_like(cash, _NEGATIVE_ZERO)
    for asset in range(mode.asset_count):
        account = asset * ACCOUNT_SIZE
        position_value = load_half(accounts, account + POSITION_VALUE)
        order = zero
        sold_value = zero
        if not mode.has_complete_prices and config.sleeve_weights[asset, bar] == 0:
            sold_value = position_value
        elif signal_bar >= max(config.start_bar, 1):
            if mode.has_unit_fractions:
                order, sold_value = detect_crossings(
                    signals, asset, signal_bar, rule, context, order_base, position_value
                )
            else:  # selecting the fractions, not their products, shortens the dependency chain
                bought_fraction, sold_fraction = detect_crossings(
                    signals, asset, signal_bar, rule, context, order_fraction, config.sell_fraction
                )
                order = bought_fraction * order_base
                sold_value = sold_fraction * position_value
        cash = cash + _sell(config, accounts, account, sold_value)
        store(accounts, account + ORDER, order)
        total_order = total_order + order
    spent_cash = total_order
    if mode.asset_count > 1:
        spent_cash = cash * (minimum(total_order, 1) * config.buy_fraction)
    return _buy(config, context, cash, spent_cash, total_order)


@no_alloc_kernel
def _sell(
    config: LedgerConfig, accounts: FloatArray, account: int, sold_value: SimdVector
) -> SimdVector:
    """Remove `sold_value` from the account at offset `account`, and return the net proceeds."""
    position_value = load_half(accounts, account + POSITION_VALUE)
    store(accounts, account + POSITION_VALUE, position_value - sold_value)
    store(accounts, account + TRADED_VALUE, 0 - sold_value)
    return sold_value * (1 - config.cost_rate)


@no_alloc_kernel
def _buy(
    config: LedgerConfig,
    context: LedgerContext,
    cash: SimdVector,
    spent_cash: SimdVector,
    total_order: SimdVector,
) -> tuple[SimdVector, SimdVector]:
    """Spend `spent_cash` in proportion to each positive `ORDER`; return cash and wealth."""
    accounts = context.accounts
    cash = cash - spent_cash
    wealth = cash
    purchase_scale = spent_cash * (1 / (1 + config.cost_rate))
    if context.mode.asset_count > 1:
        purchase_scale = purchase_scale / maximum(total_order, MIN_DIVISOR)
    for account in range(0, context.mode.asset_count * ACCOUNT_SIZE, ACCOUNT_SIZE):
        bought_value = purchase_scale
        if context.mode.asset_count > 1:
            bought_value = purchase_scale * maximum(load_half(accounts, account + ORDER), 0)
        position_value = load_half(accounts, account + POSITION_VALUE) + bought_value
        store(accounts, account + POSITION_VALUE, position_value)
        traded_value = load_half(accounts, account + TRADED_VALUE) + bought_value
        store(accounts, account + TRADED_VALUE, traded_value)
        wealth = wealth + position_value
    return cash, wealth
