"""The ledger's loop over the bars, which every backtest, map and verdict runs.

On each bar prices move and interest accrues, then orders are placed and filled. It takes half of a
group at a time, since the state of a whole group exceeds the AVX2 registers. Kernels inline it with
a literal `LedgerMode`, so that LLVM removes the branches that the mode rules out.
"""

from numba.extending import register_jitable

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.simd import (
    SimdVector,
    absolute,
    full_half,
    load_half,
    load_half_row,
    load_scalar,
    minimum,
    store,
    store_half_row,
    where_less,
)
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.cash_fills import fill_orders_from_cash, trade_fractions
from volvane.core.trading.ledger_types import (
    ACCOUNT_SIZE,
    ACTIVE,
    IMPACT_COST,
    MIN_DIVISOR,
    POSITION_VALUE,
    RECORD_ALL,
    RECORD_NOTHING,
    SQUARED_RETURN_SUM,
    TRADED_VALUE,
    WEIGHT_SUM,
    LedgerArrays,
    LedgerConfig,
    LedgerContext,
    LedgerMode,
    PassivePortfolio,
    SimdTradingRule,
    TradeSums,
    load_ratio,
    store_wealth,
)
from volvane.core.trading.leveraged_fills import (
    accumulate_squared_returns,
    compute_financing_cost,
    fill_orders_with_leverage,
)
from volvane.core.trading.metrics import ROUNDING_TOLERANCE, CurveSums, extend_curve, start_curve
from volvane.core.trading.orders import place_orders

type LedgerInputs = tuple[
    PathBatch, PassivePortfolio, FloatArray, FloatArray, LedgerConfig, LedgerArrays
]
"""The arguments of `simulate_portfolio`."""


@register_jitable  # type: ignore[untyped-decorator]
def is_simple(config: LedgerConfig) -> bool:
    """Return whether `config` has one asset with a price on every bar, and no leverage."""
    is_single_asset = len(config.initial_weights) == 1
    return is_single_asset and config.has_complete_prices and not config.allows_leverage


@no_alloc_kernel
def build_simple_mode(  # numba cannot bind keyword-only parameters
    recording: int,
    includes_benchmarks: bool = True,  # noqa: FBT001, FBT002
    uses_fractions: bool = True,  # noqa: FBT001, FBT002
    has_unit_fractions: bool = False,  # noqa: FBT001, FBT002
    has_zero_levels: bool = False,  # noqa: FBT001, FBT002
) -> LedgerMode:
    """Return the mode of a configuration that passes `is_simple`."""
    return LedgerMode(
        asset_count=1,
        uses_fractions=uses_fractions,
        allows_leverage=False,
        has_complete_prices=True,
        recording=recording,
        includes_benchmarks=includes_benchmarks,
        has_unit_fractions=has_unit_fractions,
        has_zero_levels=has_zero_levels,
    )


@no_alloc_kernel
def build_general_mode(config: LedgerConfig, recording: int) -> LedgerMode:
    """Return the mode of any `config`."""
    return LedgerMode(
        asset_count=len(config.initial_weights),
        uses_fractions=config.uses_fractions,
        allows_leverage=config.allows_leverage,
        has_complete_prices=config.has_complete_prices,
        recording=recording,
        includes_benchmarks=config.includes_benchmarks,
        has_unit_fractions=False,
        has_zero_levels=False,
    )


@no_alloc_kernel
def simulate_half(
    inputs: LedgerInputs, mode: LedgerMode, accounts: FloatArray, group: int, half: int
) -> tuple[SimdVector, CurveSums, TradeSums]:
    """Run the portfolios in one `half` of `group` over the trading window.

    Returns:
        The final wealth, and sums that LLVM omits from the loop if the caller ignores them.
    """
    path_batch, passive, signals, rules, config, outputs = inputs
    asset_count = mode.asset_count
    bar_count = path_batch.ratios.shape[1]
    first_passive_row = (group % len(passive.ratios)) * bar_count
    context = LedgerContext(
        mode=mode,
        group_index=group,
        half=half,
        bar_count=bar_count,
        first_price_row=(group * asset_count) % len(path_batch.ratios) * bar_count,
        first_signal_row=(group % len(signals)) * asset_count * bar_count,
        accounts=accounts,
    )
    rule = _load_trading_rule(rules[group % len(rules)], half, mode)
    zero = full_half(0)

    _open_accounts(path_batch, config, context)
    cash = zero + config.initial_cash
    wealth = zero + 1
    inverse_wealth = zero  # with `cash_ratio`, it gives the first bar a return of zero
    cash_ratio = 0.0
    financing_cost = zero
    return_sum = square_sum = cross_sum = zero
    curve = start_curve(zero)
    trades = TradeSums(zero, zero, zero, zero)

    for bar in range(config.start_bar, bar_count):
        wealth_before_trades = wealth
        cash, wealth = _trade(signals, bar, rule, config, context, cash, wealth)
        # The return at ruin includes any loss beyond the wealth, which would else count as alpha.
        net_wealth = minimum(wealth, wealth_before_trades) if mode.allows_leverage else wealth
        if mode.includes_benchmarks or load_scalar(config.bar_mask, bar):
            active_return = net_wealth * inverse_wealth - cash_ratio
            return_sum = return_sum + active_return
            square_sum = square_sum + active_return * active_return
            if not mode.includes_benchmarks:
                passive_ratio = load_half_row(passive.ratios, first_passive_row + bar, half)
                cross_sum = cross_sum + active_return * (passive_ratio - cash_ratio)
        if bar > config.start_bar:
            curve = extend_curve(curve, wealth * inverse_wealth, cash_ratio)
        inverse_wealth = 1 / wealth
        trades = _add_trades(trades, context, inverse_wealth, financing_cost)
        if mode.recording != RECORD_NOTHING:
            row = bar - config.start_bar
            _record_bar(outputs, context, row, wealth, inverse_wealth, financing_cost)
        next_bar = bar + 1
        if next_bar == bar_count:
            break

        cash_ratio = load_scalar(config.cash_ratios, next_bar)
        if mode.allows_leverage:
            accumulate_squared_returns(path_batch, context, next_bar)
            financing_cost = compute_financing_cost(config, context, cash)
            cash = cash * cash_ratio - financing_cost
        else:
            cash = cash * cash_ratio + MIN_DIVISOR  # so that wealth is never zero
        wealth = _mark_to_market(path_batch, context, next_bar, cash, inverse_wealth)

    _record_totals(outputs, config, context, wealth, (return_sum, square_sum, cross_sum))
    if not mode.allows_leverage:  # both pairs of sums are equal, so the loop needs only one
        curve = CurveSums(
            return_sum, square_sum, curve.downside_sum, curve.peak_fraction, curve.min_peak_fraction
        )
    return wealth, curve, trades


@no_alloc_kernel
def _load_trading_rule(fields: FloatArray, half: int, mode: LedgerMode) -> SimdTradingRule:
    """Load one `half` of the rules in `fields`, of shape (`TradingRule` fields, SIMD_WIDTH)."""
    return SimdTradingRule(
        buy_level=full_half(0) if mode.has_zero_levels else load_half_row(fields, 0, half),
        sell_level=full_half(0) if mode.has_zero_levels else load_half_row(fields, 1, half),
        band=load_half_row(fields, 2, half),
        impact_coefficient=load_half_row(fields, 3, half),
    )


@no_alloc_kernel
def _open_accounts(path_batch: PathBatch, config: LedgerConfig, context: LedgerContext) -> None:
    """Set each asset's account to its state at `start_bar`, before any trade."""
    for asset in range(context.mode.asset_count):
        account = asset * ACCOUNT_SIZE
        store(context.accounts, account + POSITION_VALUE, full_half(config.initial_weights[asset]))
        store(context.accounts, account + WEIGHT_SUM, full_half(0))
        store(context.accounts, account + SQUARED_RETURN_SUM, full_half(0))
    if context.mode.allows_leverage:
        for bar in range(config.start_bar + 1):
            accumulate_squared_returns(path_batch, context, bar)


@no_alloc_kernel
def _trade(
    signals: FloatArray,
    bar: int,
    rule: SimdTradingRule,
    config: LedgerConfig,
    context: LedgerContext,
    cash: SimdVector,
    wealth: SimdVector,
) -> tuple[SimdVector, SimdVector]:
    """Place and fill the orders of `bar`, and return `cash` and `wealth` after their costs."""
    if context.mode.uses_fractions:
        return trade_fractions(signals, bar, rule, config, context, cash)
    place_orders(signals, bar, rule, config, context, wealth)
    if context.mode.allows_leverage:
        return fill_orders_with_leverage(bar, rule.impact_coefficient, config, context, wealth)
    return fill_orders_from_cash(config, context, cash)


@no_alloc_kernel
def _mark_to_market(
    path_batch: PathBatch,
    context: LedgerContext,
    bar: int,
    cash: SimdVector,
    inverse_wealth: SimdVector,
) -> SimdVector:
    """Value the positions at the close of `bar`, and return the wealth.

    It first adds their weights at the previous close, of `inverse_wealth`, to `WEIGHT_SUM`.
    """
    accounts = context.accounts
    wealth = cash
    for asset in range(context.mode.asset_count):
        account = asset * ACCOUNT_SIZE
        position_value = load_half(accounts, account + POSITION_VALUE)
        weight_sum = load_half(accounts, account + WEIGHT_SUM)
        store(accounts, account + WEIGHT_SUM, weight_sum + position_value * inverse_wealth)
        position_value = position_value * load_ratio(path_batch, context, asset, bar)
        store(accounts, account + POSITION_VALUE, position_value)
        wealth = wealth + position_value
    return wealth


@no_alloc_kernel
def _add_trades(
    sums: TradeSums, context: LedgerContext, inverse_wealth: SimdVector, financing_cost: SimdVector
) -> TradeSums:
    """Return `sums` with the trades and the costs of the current bar."""
    trade_count, traded_value, turnover, leverage_cost = sums
    for account in range(0, context.mode.asset_count * ACCOUNT_SIZE, ACCOUNT_SIZE):
        size = absolute(load_half(context.accounts, account + TRADED_VALUE))
        traded_weight = size * inverse_wealth
        trade_count = trade_count + where_less(ROUNDING_TOLERANCE, traded_weight, 1, 0)
        traded_value = traded_value + size
        turnover = turnover + traded_weight
        if context.mode.allows_leverage:
            leverage_cost = leverage_cost + load_half(context.accounts, account + IMPACT_COST)
    if context.mode.allows_leverage:
        leverage_cost = leverage_cost + financing_cost
    return TradeSums(trade_count, traded_value, turnover, leverage_cost)


@no_alloc_kernel
def _record_bar(
    outputs: LedgerArrays,
    context: LedgerContext,
    row: int,
    wealth: SimdVector,
    inverse_wealth: SimdVector,
    financing_cost: SimdVector,
) -> None:
    """Write the portfolio's wealth, costs and accounts to index `row` of the outputs' bar axis."""
    group = context.group_index
    half = context.half
    accounts = context.accounts
    row_count = outputs.wealth.shape[2]
    records_all = context.mode.recording == RECORD_ALL
    records_costs = records_all and context.mode.allows_leverage
    if records_all:
        store_wealth(outputs, group, half, ACTIVE, row, wealth)
    if records_costs:
        store_half_row(outputs.financing_costs, group * row_count + row, half, financing_cost)
    for asset in range(context.mode.asset_count):
        account = asset * ACCOUNT_SIZE
        asset_row = (group * context.mode.asset_count + asset) * row_count + row
        weight = load_half(accounts, account + POSITION_VALUE) * inverse_wealth
        store_half_row(outputs.weights, asset_row, half, weight)
        if records_all:
            traded_value = load_half(accounts, account + TRADED_VALUE)
            store_half_row(outputs.traded_values, asset_row, half, traded_value)
        if records_costs:
            impact_cost = load_half(accounts, account + IMPACT_COST)
            store_half_row(outputs.impact_costs, asset_row, half, impact_cost)


@no_alloc_kernel
def _record_totals(
    outputs: LedgerArrays,
    config: LedgerConfig,
    context: LedgerContext,
    wealth: SimdVector,
    return_sums: tuple[SimdVector, ...],
) -> None:
    """Write the final `wealth`, the `return_sums` and, for benchmarks, the mean weights."""
    group = context.group_index
    half = context.half
    store_wealth(outputs, group, half, ACTIVE, outputs.wealth.shape[2] - 1, wealth)
    for row, vector in enumerate(return_sums):
        store_half_row(outputs.return_sums[group], row, half, vector)
    if not context.mode.includes_benchmarks:
        return
    asset_count = context.mode.asset_count
    for asset in range(asset_count):
        weight_sum = load_half(context.accounts, asset * ACCOUNT_SIZE + WEIGHT_SUM)
        mean_weight = weight_sum / (context.bar_count - 1 - config.start_bar)
        store_half_row(outputs.mean_weights, group * asset_count + asset, half, mean_weight)
