"""The ledger's first step on each bar: from signals to target weights, and from those to orders."""

import math

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.simd import (
    SimdVector,
    absolute,
    full_like,
    load_half,
    load_half_row,
    maximum,
    store,
    where_less,
)
from volvane.core.trading.ledger_types import (
    ACCOUNT_SIZE,
    MIN_DIVISOR,
    MIN_VALUE,
    ORDER,
    POSITION_VALUE,
    LedgerConfig,
    LedgerContext,
    SignalType,
    SimdTradingRule,
)


@no_alloc_kernel
def place_orders(
    signals: FloatArray,
    bar: int,
    rule: SimdTradingRule,
    config: LedgerConfig,
    context: LedgerContext,
    wealth: SimdVector,
) -> None:
    """Store each asset's `ORDER` at `bar`: the value to buy, or to sell if negative.

    An order moves a position to its target if it is outside the band. A target of zero has no
    band, and an asset that cannot be traded has a target of zero.
    """
    accounts = context.accounts
    is_joint = config.signal_type == SignalType.PORTFOLIO_WEIGHT
    zero = full_like(wealth, 0)
    any_trigger = zero
    for asset in range(context.mode.asset_count):
        account = asset * ACCOUNT_SIZE
        sleeve_weight = config.sleeve_weights[asset, bar]
        target = zero
        if sleeve_weight > 0:
            target = _compute_target_weight(signals, asset, bar, rule, config, context)
        wealth_fraction = 1.0 if is_joint else sleeve_weight
        order = (target * wealth_fraction) * wealth - load_half(accounts, account + POSITION_VALUE)
        band = where_less(absolute(target), MIN_DIVISOR, 0, rule.band * wealth_fraction)
        tolerance = band * wealth
        if is_joint:
            any_trigger = maximum(where_less(tolerance, absolute(order), 1, 0), any_trigger)
            tolerance = zero
        store(accounts, account + ORDER, where_less(tolerance, absolute(order), order, 0))
    if is_joint:
        for offset in range(ORDER, context.mode.asset_count * ACCOUNT_SIZE, ACCOUNT_SIZE):
            store(accounts, offset, load_half(accounts, offset) * any_trigger)


@no_alloc_kernel
def _compute_target_weight(
    signals: FloatArray,
    asset: int,
    bar: int,
    rule: SimdTradingRule,
    config: LedgerConfig,
    context: LedgerContext,
) -> SimdVector:
    """Return the target of `asset` that is filled at `bar`, or NaN to keep its position."""
    target: SimdVector = full_like(rule.band, math.nan)
    signal_bar = bar - config.fill_lag
    if signal_bar < config.start_bar:
        return target
    if config.signal_type == SignalType.CROSSING:
        if config.membership_changes[bar]:  # the sleeves have a new size
            position_value = load_half(context.accounts, asset * ACCOUNT_SIZE + POSITION_VALUE)
            target = where_less(MIN_VALUE, position_value, 1, target)
        if signal_bar > 0:
            is_buy, is_sell = detect_crossings(
                signals, asset, signal_bar, rule, context, buy_value=1.0, sell_value=1.0
            )
            target = where_less(0, is_buy + is_sell, is_buy, target)
        return target
    signal = _load_signal(signals, asset, signal_bar, context)
    if config.signal_type == SignalType.STATE:
        target = where_less(signal, rule.sell_level, 0, target)
        signal = where_less(rule.buy_level, signal, 1, target)
    return signal


@no_alloc_kernel
def detect_crossings(
    signals: FloatArray,
    asset: int,
    signal_bar: int,
    rule: SimdTradingRule,
    context: LedgerContext,
    buy_value: SimdVector | float,
    sell_value: SimdVector | float,
) -> tuple[SimdVector, SimdVector]:
    """Detect strict crossings from the bar before `signal_bar`. NaN crosses no level.

    Returns:
        buy: `buy_value` where the signal crosses above `buy_level`, and zero elsewhere.
        sell: `sell_value` where it crosses below `sell_level`, and zero elsewhere.
    """
    previous = _load_signal(signals, asset, signal_bar - 1, context)
    signal = _load_signal(signals, asset, signal_bar, context)
    is_above = where_less(rule.buy_level, signal, buy_value, 0)
    is_below = where_less(signal, rule.sell_level, sell_value, 0)
    return (
        where_less(previous, rule.buy_level, is_above, 0),
        where_less(rule.sell_level, previous, is_below, 0),
    )


@no_alloc_kernel
def _load_signal(signals: FloatArray, asset: int, bar: int, context: LedgerContext) -> SimdVector:
    row = context.first_signal_row + asset * context.bar_count + bar
    return load_half_row(signals, row, context.half)
