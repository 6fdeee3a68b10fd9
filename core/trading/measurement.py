"""The statistics of many portfolios and their constant mixes on one history, without their curves.

The ledger sums what it can as it trades. The rest needs the mean weights or the volatility of the
whole window, so it follows at once, while the group's weights are in the CPU cache.
"""

from typing import NamedTuple

import numpy as np
from numba import carray

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    allocate_aligned,
    allocate_on_stack,
    full_half,
    load_half_row,
    load_scalar,
    store_half_row,
)
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.benchmarks import (
    BenchmarkInputs,
    compute_mix_ratios,
    floor_ruined_wealth,
    limit_mix_loss,
    prepare_mixes,
    simulate_buy_and_hold,
)
from volvane.core.trading.ledger_loop import (
    build_general_mode,
    build_simple_mode,
    is_simple,
    simulate_half,
)
from volvane.core.trading.ledger_types import (
    ACCOUNT_SIZE,
    RECORD_WEIGHTS,
    LedgerArrays,
    LedgerConfig,
    PassivePortfolio,
)
from volvane.core.trading.metrics import (
    SUMMARY_FIELD_COUNT,
    CurveSums,
    extend_curve,
    start_curve,
    store_curve_summary,
)

_TRADING_FIELD_COUNT = 8


class LaneStatistics(NamedTuple):
    """The statistics of the portfolio in each lane, for an initial wealth of one.

    A bar's timing gain is d = (weight - mean weight) * (return - interest), summed over assets.

    Attributes:
        summaries: (groups, 3, 5, SIMD_WIDTH) what `summarize_wealth` gives for `ACTIVE`,
            `SAME_EXPOSURE` and `SAME_RISK`.
        trading: (groups, 8, SIMD_WIDTH) the fields of `TradeSums`, the sums of d and of d², the
            mean exposure, and the exposure of `SAME_RISK`.
    """

    summaries: FloatArray
    trading: FloatArray


@kernel
def measure_portfolios(
    path_batch: PathBatch,
    passive: PassivePortfolio,
    signals: FloatArray,
    rules: FloatArray,
    config: LedgerConfig,
    scratch: LedgerArrays,
) -> LaneStatistics:
    """Trade each group of `signals` and `rules` on the one set of assets in `path_batch`.

    The arguments are those of `simulate_portfolio`. `scratch` has one group and every bar of the
    window; it receives the curves of `IDLE_CASH` and `FULLY_INVESTED`.
    """
    group_count, asset_count = signals.shape[:2]
    summaries = np.empty((group_count, 3, SUMMARY_FIELD_COUNT, SIMD_WIDTH))
    trading = np.empty((group_count, _TRADING_FIELD_COUNT, SIMD_WIDTH))
    accounts = allocate_aligned((asset_count * ACCOUNT_SIZE,))
    single_account = carray(allocate_on_stack(ACCOUNT_SIZE), ACCOUNT_SIZE)
    shared = (path_batch, passive, config, scratch)
    return_count = scratch.wealth.shape[2] - 1
    passive_curve = start_curve(full_half(0))
    for bar in range(config.start_bar + 1, passive.ratios.shape[1]):
        ratio = load_half_row(passive.ratios, bar, 0)
        passive_curve = extend_curve(passive_curve, ratio, config.cash_ratios[bar])
    for group in range(group_count):
        group_rules = rules[group % len(rules) :]
        inputs = (path_batch, passive, signals[group:], group_rules, config, scratch)
        for half in range(2):
            # Literal arguments let LLVM specialise the loops and remove unused branches.
            if not is_simple(config):
                mode = build_general_mode(config, RECORD_WEIGHTS)
                wealth, curve, trades = simulate_half(inputs, mode, accounts, 0, half)
            elif config.uses_fractions:
                mode = build_simple_mode(RECORD_WEIGHTS, uses_fractions=True)
                wealth, curve, trades = simulate_half(inputs, mode, single_account, 0, half)
            else:
                mode = build_simple_mode(RECORD_WEIGHTS, uses_fractions=False)
                wealth, curve, trades = simulate_half(inputs, mode, single_account, 0, half)
            store_curve_summary(summaries[group, 0], half, curve, wealth, return_count)
            _summarize_mixes(shared, half, passive_curve, summaries[group, 1:])
            if asset_count == 1:
                timing = _sum_timing_gains(shared, half, asset_count=1)
            else:
                timing = _sum_timing_gains(shared, half, asset_count)
            mean_exposure = full_half(0)
            for asset in range(asset_count):
                mean_exposure = mean_exposure + load_half_row(scratch.mean_weights, asset, half)
            risk_weight = load_half_row(scratch.risk_weights, 0, half)
            for row, vector in enumerate((*trades[:], *timing, mean_exposure, risk_weight)):
                store_half_row(trading[group], row, half, vector)
    simulate_buy_and_hold(shared, 0, 0)
    return LaneStatistics(summaries, trading)


@no_alloc_kernel
def _summarize_mixes(
    inputs: BenchmarkInputs, half: int, passive_curve: CurveSums, summaries: FloatArray
) -> None:
    """Write one `half` of the `summaries` of `SAME_EXPOSURE` and of `SAME_RISK`."""
    scratch = inputs[3]
    _, asset_count, row_count, _ = scratch.weights.shape
    can_be_ruined = prepare_mixes(inputs, 0, half)
    for mix in range(2):
        if can_be_ruined:
            wealth, curve = _run_mix(inputs, half, mix, asset_count, can_be_ruined=True)
        else:
            wealth, curve = _run_mix(inputs, half, mix, asset_count=1, can_be_ruined=False)
            weights = scratch.risk_weights if mix else scratch.mean_weights[0]
            curve = _replace_return_sums(curve, passive_curve, load_half_row(weights, 0, half))
        store_curve_summary(summaries[mix], half, curve, wealth, row_count - 1)


@no_alloc_kernel
def _run_mix(
    inputs: BenchmarkInputs,
    half: int,
    mix: int,
    asset_count: int,
    can_be_ruined: bool,  # noqa: FBT001 - numba cannot bind keyword-only parameters
) -> tuple[SimdVector, CurveSums]:
    """Return the final wealth and the sums of `SAME_EXPOSURE` if `mix` is 0, or of `SAME_RISK`."""
    _, passive, config, _ = inputs
    wealth = full_half(1)
    curve = start_curve(full_half(0))
    for bar in range(config.start_bar + 1, passive.ratios.shape[1]):
        exposure_ratio, risk_ratio = compute_mix_ratios(inputs, 0, half, bar, asset_count)
        ratio = risk_ratio if mix else exposure_ratio
        if can_be_ruined:
            ratio = limit_mix_loss(ratio, wealth)
        wealth = wealth * ratio
        curve = extend_curve(curve, ratio, load_scalar(config.cash_ratios, bar))
    return floor_ruined_wealth(wealth), curve


@no_alloc_kernel
def _replace_return_sums(curve: CurveSums, asset_curve: CurveSums, weight: SimdVector) -> CurveSums:
    """Return the `curve` of a mix whose excess return is `weight` times that of `asset_curve`.

    Its sums of returns follow from the asset's, so LLVM omits them from the mix's loop.
    """
    return CurveSums(
        return_sum=weight * asset_curve.return_sum,
        square_sum=weight * weight * asset_curve.square_sum,
        downside_sum=weight * weight * asset_curve.downside_sum,
        peak_fraction=curve.peak_fraction,
        min_peak_fraction=curve.min_peak_fraction,
    )


@no_alloc_kernel
def _sum_timing_gains(
    inputs: BenchmarkInputs, half: int, asset_count: int
) -> tuple[SimdVector, SimdVector]:
    """Return the sums of d and of d², as `LaneStatistics` defines it."""
    path_batch, _, config, scratch = inputs
    row_count = scratch.weights.shape[2]
    bar_count = path_batch.ratios.shape[1]
    gain_sum = squared_gain_sum = full_half(0)
    for row in range(row_count - 1):
        bar = config.start_bar + row + 1
        gain = full_half(0)
        for asset in range(asset_count):
            weight = load_half_row(scratch.weights, asset * row_count + row, half)
            mean_weight = load_half_row(scratch.mean_weights, asset, half)
            ratio = load_half_row(path_batch.ratios, asset * bar_count + bar, half)
            gain = gain + (weight - mean_weight) * (ratio - load_scalar(config.cash_ratios, bar))
        gain_sum = gain_sum + gain
        squared_gain_sum = squared_gain_sum + gain * gain
    return gain_sum, squared_gain_sum
