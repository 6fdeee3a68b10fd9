"""The four benchmarks of a portfolio, none of which pays costs.

`idle_cash` holds the initial positions and cash. `fully_invested` buys the tradable assets in equal
weights, and restores those weights only when an asset joins or stops. The other two are constant
mixes, rebalanced on every bar: `same_exposure` holds the active portfolio's mean weights, and
`same_risk` holds the fraction of `fully_invested` that gives the active portfolio's volatility.
"""

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    allocate_aligned,
    any_greater,
    full_half,
    full_like,
    load,
    load_half_row,
    load_scalar,
    maximum,
    sqrt,
    store,
    store_half_row,
    where_less,
)
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.ledger_types import (
    FULLY_INVESTED,
    IDLE_CASH,
    MIN_DIVISOR,
    SAME_EXPOSURE,
    SAME_RISK,
    LedgerArrays,
    LedgerConfig,
    PassivePortfolio,
    store_wealth,
)
from volvane.core.trading.leveraged_fills import RUINED_WEALTH
from volvane.core.trading.metrics import compute_centered_sum

type BenchmarkInputs = tuple[PathBatch, PassivePortfolio, LedgerConfig, LedgerArrays]


def simulate_passive_portfolio(path_batch: PathBatch, config: LedgerConfig) -> PassivePortfolio:
    """Simulate `fully_invested`, which all the strategies on `path_batch` share."""
    ratios = path_batch.ratios
    if len(config.initial_weights) > 1:
        ratios = _compute_buy_and_hold_ratios(ratios, config)
    return PassivePortfolio(ratios=ratios, return_sums=_sum_passive_returns(ratios, config))


@kernel
def _sum_passive_returns(ratios: FloatArray, config: LedgerConfig) -> FloatArray:
    """Compute `PassivePortfolio.return_sums` from its `ratios`."""
    group_count, bar_count, _ = ratios.shape
    sums = np.empty((group_count, 2, SIMD_WIDTH))
    for group in range(group_count):
        return_sum = square_sum = full_like(ratios, 0)
        for bar in range(config.start_bar + 1, bar_count):
            if load_scalar(config.bar_mask, bar):
                ratio = load(ratios, (group * bar_count + bar) * SIMD_WIDTH)
                excess_return = ratio - load_scalar(config.cash_ratios, bar)
                return_sum = return_sum + excess_return
                square_sum = square_sum + excess_return * excess_return
        store(sums[group], 0, return_sum)
        store(sums[group], SIMD_WIDTH, square_sum)
    return sums


@kernel
def _compute_buy_and_hold_ratios(ratios: FloatArray, config: LedgerConfig) -> FloatArray:
    """Compute `PassivePortfolio.ratios` for several assets, from `PathBatch.ratios`."""
    asset_count, bar_count = config.sleeve_weights.shape
    passive_ratios: FloatArray = allocate_aligned(
        (len(ratios) // asset_count, bar_count, SIMD_WIDTH)
    )
    passive_ratios[:, : config.start_bar + 1] = 1
    values = allocate_aligned((asset_count, SIMD_WIDTH))
    for group in range(len(passive_ratios)):
        wealth = full_like(ratios, 1)
        for bar in range(config.start_bar + 1, bar_count):
            if bar - 1 == config.start_bar or config.membership_changes[bar - 1]:
                wealth = full_like(ratios, 0)
                for asset in range(asset_count):
                    values[asset] = config.sleeve_weights[asset, bar - 1]
                    wealth = wealth + config.sleeve_weights[asset, bar - 1]
            next_wealth = full_like(ratios, 0)
            for asset in range(asset_count):
                offset = ((group * asset_count + asset) * bar_count + bar) * SIMD_WIDTH
                value = load(values, asset * SIMD_WIDTH) * load(ratios, offset)
                store(values, asset * SIMD_WIDTH, value)
                next_wealth = next_wealth + value
            ratio = where_less(0, wealth, next_wealth / wealth, config.cash_ratios[bar])
            store(passive_ratios, (group * bar_count + bar) * SIMD_WIDTH, ratio)
            wealth = next_wealth
    return passive_ratios


@no_alloc_kernel
def simulate_benchmarks(inputs: BenchmarkInputs, group: int, half: int) -> None:
    """Write the benchmarks of one `half` of `group`, whose active portfolio is in the outputs.

    `IDLE_CASH` and `FULLY_INVESTED` do not depend on the strategy, so they are written only if the
    group does not reuse the prices of an earlier one.
    """
    _, passive, _, outputs = inputs
    _, asset_count, row_count, _ = outputs.weights.shape
    # Literal arguments let LLVM specialise the loop over the bars.
    if prepare_mixes(inputs, group, half):
        _simulate_constant_mixes(inputs, group, half, asset_count, row_count, can_be_ruined=True)
    elif row_count > 1:
        _simulate_constant_mixes(inputs, group, half, 1, row_count, can_be_ruined=False)
    else:
        _simulate_constant_mixes(inputs, group, half, 1, row_count=1, can_be_ruined=False)
    if group < len(passive.ratios):
        simulate_buy_and_hold(inputs, group, half)


@no_alloc_kernel
def prepare_mixes(inputs: BenchmarkInputs, group: int, half: int) -> bool:
    """Write `outputs.risk_weights`, and return whether a mix can lose all its wealth."""
    _, passive, config, outputs = inputs
    return_count = passive.ratios.shape[1] - 1 - config.start_bar
    active_variation = _load_centered_sum(outputs.return_sums[group], half, return_count)
    passive_sums = passive.return_sums[group % len(passive.ratios)]
    passive_variation = _load_centered_sum(passive_sums, half, return_count)
    volatility_ratio = sqrt(active_variation / passive_variation)
    risk_weight = where_less(MIN_DIVISOR, passive_variation, volatility_ratio, 0)
    store_half_row(outputs.risk_weights, group, half, risk_weight)
    is_leveraged: bool = config.allows_leverage or any_greater(risk_weight, 1)
    return is_leveraged or len(config.initial_weights) > 1


@no_alloc_kernel
def _load_centered_sum(return_sums: FloatArray, half: int, return_count: int) -> SimdVector:
    """Return the sum of squared deviations, from the first two rows of `return_sums`."""
    return compute_centered_sum(
        load_half_row(return_sums, 0, half), load_half_row(return_sums, 1, half), return_count
    )


@no_alloc_kernel
def compute_mix_ratios(
    inputs: BenchmarkInputs, group: int, half: int, bar: int, asset_count: int
) -> tuple[SimdVector, SimdVector]:
    """Return the growth factors of `SAME_EXPOSURE` and `SAME_RISK` over `bar`."""
    path_batch, passive, config, outputs = inputs
    bar_count = passive.ratios.shape[1]
    price_group = group % len(passive.ratios)
    cash_ratio = load_scalar(config.cash_ratios, bar)
    exposure_ratio = excess_return = full_half(cash_ratio)
    for asset in range(asset_count):
        price_row = (price_group * asset_count + asset) * bar_count + bar
        excess_return = load_half_row(path_batch.ratios, price_row, half) - cash_ratio
        mean_weight = load_half_row(outputs.mean_weights, group * asset_count + asset, half)
        exposure_ratio = exposure_ratio + excess_return * mean_weight
    if asset_count > 1:
        passive_ratio = load_half_row(passive.ratios, price_group * bar_count + bar, half)
        excess_return = passive_ratio - cash_ratio
    risk_weight = load_half_row(outputs.risk_weights, group, half)
    return exposure_ratio, cash_ratio + excess_return * risk_weight


@no_alloc_kernel
def _simulate_constant_mixes(
    inputs: BenchmarkInputs,
    group: int,
    half: int,
    asset_count: int,
    row_count: int,
    can_be_ruined: bool,  # noqa: FBT001 - numba cannot bind keyword-only parameters
) -> None:
    """Write the wealth of `SAME_EXPOSURE` and `SAME_RISK` for one `half` of `group`."""
    _, passive, config, outputs = inputs
    exposure_wealth = risk_wealth = full_half(1)
    for bar in range(config.start_bar + 1, passive.ratios.shape[1]):
        if row_count > 1:
            row = bar - 1 - config.start_bar
            _record_mixes(outputs, group, half, row, exposure_wealth, risk_wealth)
        exposure_ratio, risk_ratio = compute_mix_ratios(inputs, group, half, bar, asset_count)
        if can_be_ruined:
            exposure_ratio = limit_mix_loss(exposure_ratio, exposure_wealth)
            risk_ratio = limit_mix_loss(risk_ratio, risk_wealth)
        exposure_wealth = exposure_wealth * exposure_ratio
        risk_wealth = risk_wealth * risk_ratio
    _record_mixes(outputs, group, half, row_count - 1, exposure_wealth, risk_wealth)


@no_alloc_kernel
def limit_mix_loss(ratio: SimdVector, wealth: SimdVector) -> SimdVector:
    """Return the growth factor of a mix: it loses at most its `wealth`, and then stays at zero."""
    limited_ratio: SimdVector = where_less(0, wealth, maximum(ratio, 0), 1)
    return limited_ratio


@no_alloc_kernel
def floor_ruined_wealth(wealth: SimdVector) -> SimdVector:
    """Return the `wealth` of a mix, with `RUINED_WEALTH` in place of zero."""
    floored_wealth: SimdVector = where_less(0, wealth, wealth, RUINED_WEALTH)
    return floored_wealth


@no_alloc_kernel
def _record_mixes(
    outputs: LedgerArrays,
    group: int,
    half: int,
    row: int,
    exposure_wealth: SimdVector,
    risk_wealth: SimdVector,
) -> None:
    """Write the wealth of the constant mixes."""
    store_wealth(outputs, group, half, SAME_EXPOSURE, row, floor_ruined_wealth(exposure_wealth))
    store_wealth(outputs, group, half, SAME_RISK, row, floor_ruined_wealth(risk_wealth))


@no_alloc_kernel
def simulate_buy_and_hold(inputs: BenchmarkInputs, group: int, half: int) -> None:
    """Write `IDLE_CASH` and `FULLY_INVESTED` for one `half` of `group`."""
    path_batch, passive, config, outputs = inputs
    asset_count, bar_count = config.sleeve_weights.shape
    first_recorded_bar = bar_count - outputs.wealth.shape[2]
    compounded_wealth = full_half(1)
    for bar in range(first_recorded_bar, bar_count):
        cash = config.initial_cash * config.cash_levels[bar] / config.cash_levels[config.start_bar]
        idle_wealth = full_half(cash)
        invested_wealth = full_half(0)
        for asset in range(asset_count):
            prices = path_batch.prices[group * asset_count + asset]
            initial_price = load_half_row(prices, config.start_bar, half)
            growth = load_half_row(prices, bar, half) / initial_price
            idle_wealth = idle_wealth + config.initial_weights[asset] * growth
            invested_wealth = invested_wealth + growth * (1 / asset_count)
        if not config.has_complete_prices:
            first_new_bar = bar if bar > first_recorded_bar else config.start_bar + 1
            for new_bar in range(first_new_bar, bar + 1):
                passive_ratio = load_half_row(passive.ratios, group * bar_count + new_bar, half)
                compounded_wealth = compounded_wealth * passive_ratio
            invested_wealth = compounded_wealth
        row = bar - first_recorded_bar
        store_wealth(outputs, group, half, IDLE_CASH, row, idle_wealth)
        store_wealth(outputs, group, half, FULLY_INVESTED, row, invested_wealth)
