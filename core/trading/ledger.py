"""The ledger: a portfolio of cash and assets that trades to a strategy's target weights.

The source paper's buy and sell fractions are the one other rule.
"""

from numba import carray

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import allocate_aligned, allocate_on_stack
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.benchmarks import simulate_benchmarks
from volvane.core.trading.indicators import Indicator, fill_signals
from volvane.core.trading.ledger_loop import (
    LedgerInputs,
    build_general_mode,
    build_simple_mode,
    is_simple,
    simulate_half,
)
from volvane.core.trading.ledger_types import (
    ACCOUNT_SIZE,
    RECORD_ALL,
    RECORD_NOTHING,
    LedgerArrays,
    LedgerConfig,
    PassivePortfolio,
)


@kernel
def simulate_portfolio(
    path_batch: PathBatch,
    passive: PassivePortfolio,
    signals: FloatArray,
    rules: FloatArray,
    config: LedgerConfig,
    outputs: LedgerArrays,
) -> None:
    """Simulate one portfolio and its benchmarks in each lane of each group of `signals`.

    Args:
        path_batch: Prices, with one group per asset. Groups are reused cyclically.
        passive: From `simulate_passive_portfolio`, also reused cyclically.
        signals: (groups, assets, bars, SIMD_WIDTH), from the strategy's `compute_signals`.
        rules: (rule groups, `TradingRule` fields, SIMD_WIDTH), also reused cyclically.
        config: The settings that all the portfolios share.
        outputs: The arrays to fill. Their bar axis selects the full history or the last bar.
    """
    group_count, asset_count = signals.shape[:2]
    recording = RECORD_ALL if outputs.wealth.shape[2] > 1 else RECORD_NOTHING
    includes_benchmarks = config.includes_benchmarks
    accounts = allocate_aligned((asset_count * ACCOUNT_SIZE,))
    single_account = carray(allocate_on_stack(ACCOUNT_SIZE), ACCOUNT_SIZE)
    inputs = (path_batch, passive, signals, rules, config, outputs)
    for group in range(group_count):
        for half in range(2):
            # Literal modes let LLVM specialise `simulate_half` and remove unused branches.
            if not is_simple(config):
                simulate_half(inputs, build_general_mode(config, recording), accounts, group, half)
            elif recording == RECORD_ALL:
                mode = build_simple_mode(RECORD_ALL, includes_benchmarks, config.uses_fractions)
                simulate_half(inputs, mode, single_account, group, half)
            elif config.uses_fractions:
                mode = build_simple_mode(RECORD_NOTHING, includes_benchmarks, uses_fractions=True)
                simulate_half(inputs, mode, single_account, group, half)
            else:
                mode = build_simple_mode(RECORD_NOTHING, includes_benchmarks, uses_fractions=False)
                simulate_half(inputs, mode, single_account, group, half)
            if includes_benchmarks:
                simulate_benchmarks((path_batch, passive, config, outputs), group, half)


@kernel
def simulate_indicator_portfolio(
    indicator: Indicator,
    discount: float,
    path_batch: PathBatch,
    passive: PassivePortfolio,
    rules: FloatArray,
    config: LedgerConfig,
    outputs: LedgerArrays,
) -> None:
    """Run `simulate_portfolio` on the signals of `indicator`, in one pass through memory.

    Each group's signals, trades and benchmarks follow one another while its prices are in the CPU
    cache. The signals keep a loop of their own, since one loop for all spills registers.

    Args:
        indicator: From `StrategyBatch.build_indicator`, which checks that `config` suits it.
        discount: As in `fill_signals`.
        path_batch: As in `simulate_portfolio`, as are the next three.
        passive: The passive portfolio.
        rules: The trading rules.
        config: The portfolios' settings.
        outputs: The arrays to fill, for the last bar only.
    """
    account = carray(allocate_on_stack(ACCOUNT_SIZE), ACCOUNT_SIZE)
    signals = allocate_aligned((1, 1, *path_batch.prices.shape[1:]))
    inputs = (path_batch, passive, signals, rules, config, outputs)
    for group in range(len(outputs.wealth)):
        prices = path_batch.prices[group % len(path_batch.prices)]
        fill_signals(indicator, group, prices, discount, signals[0, 0])
        for half in range(2):
            if config.includes_benchmarks:
                _trade_crossings(inputs, indicator, account, group, half, includes_benchmarks=True)
                simulate_benchmarks((path_batch, passive, config, outputs), group, half)
            else:
                _trade_crossings(inputs, indicator, account, group, half, includes_benchmarks=False)


@no_alloc_kernel
def _trade_crossings(
    inputs: LedgerInputs,
    indicator: Indicator,
    account: FloatArray,
    group: int,
    half: int,
    includes_benchmarks: bool,  # noqa: FBT001 - numba cannot bind keyword-only parameters
) -> None:
    """Run `simulate_half` on the signals of `indicator`, specialised for the default fractions."""
    config = inputs[4]
    has_zero_levels = indicator.trades_at_zero()
    if config.buy_fraction == config.sell_fraction == 1:
        mode = build_simple_mode(
            RECORD_NOTHING,
            includes_benchmarks,
            has_unit_fractions=True,
            has_zero_levels=has_zero_levels,
        )
        simulate_half(inputs, mode, account, group, half)
    else:
        mode = build_simple_mode(
            RECORD_NOTHING, includes_benchmarks, has_zero_levels=has_zero_levels
        )
        simulate_half(inputs, mode, account, group, half)
