"""Indicators: signals that follow from each new price and a few vectors of state.

The ledger can compute such signals itself, one group at a time, while the prices are in cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import kernel, no_alloc_kernel, register_tuple_method
from volvane.core.numerics.simd import SimdVector, load_half_row, store_half_row
from volvane.core.numerics.unrolling import prevent_unrolling
from volvane.core.simulation.path_batch import PathBatch


class Indicator[State = Any](Protocol):
    """A `NamedTuple` of the `settings` of `SignalKernel`, with methods that kernels call.

    Rescaling the prices must not change where its signal crosses the levels, since a map passes
    its drift as `discount`.

    Their vectors are one half of a group, whose state then fits in the AVX2 registers.
    """

    def trades_at_zero(self) -> bool:
        """Return whether `buy_level` and `sell_level` are zero, whatever the settings."""

    def start(self, group: int, half: int, first_price: SimdVector) -> tuple[State, int]:
        """Return the state before bar 0, and the first bar at which every lane is seeded."""

    def update(
        self,
        state: State,
        price: SimdVector,
        discount: float,
        bar: int,
        is_seeded: bool,  # noqa: FBT001 - numba cannot bind keyword-only parameters
    ) -> tuple[State, SimdVector]:
        """Return the next state and the signal. The arguments are as in `update_weighted_sum`."""


register_tuple_method(Indicator.trades_at_zero)
register_tuple_method(Indicator.start)
register_tuple_method(Indicator.update)


@dataclass(frozen=True)
class IndicatorKernel:
    """The `SignalKernel` of an `Indicator`, which `build_indicator` makes from the settings."""

    build_indicator: Callable[[FloatArray], Indicator]

    def __call__(
        self, path_batch: PathBatch, settings: FloatArray, signals: FloatArray, stop_flag: StopFlag
    ) -> None:
        """Fill `signals` as `SignalKernel` does."""
        _fill_all_signals(self.build_indicator(settings), path_batch.prices, signals, stop_flag)


@kernel
def _fill_all_signals(
    indicator: Indicator, prices: FloatArray, signals: FloatArray, stop_flag: StopFlag
) -> None:
    group_count, asset_count, _, _ = signals.shape
    for row in range(group_count * asset_count):
        if should_stop(stop_flag):
            return
        group, asset = divmod(row, asset_count)
        fill_signals(indicator, group, prices[row % len(prices)], 1.0, signals[group, asset])


@no_alloc_kernel
def fill_signals(
    indicator: Indicator,
    group: int,
    prices: FloatArray,
    discount: float,
    signals: FloatArray,
) -> None:
    """Fill the `signals` of one group and one asset.

    Args:
        indicator: The strategies' settings.
        group: Index of the group in the settings, which are reused cyclically.
        prices: (bars, SIMD_WIDTH).
        discount: Each past price is multiplied by this for every bar of its age. The signals
            then cross their levels as if every price ratio were divided by it.
        signals: (bars, SIMD_WIDTH) output array.
    """
    for half in range(2):
        state, seed_end_bar = indicator.start(group, half, load_half_row(prices, 0, half))
        for bar in range(min(seed_end_bar, len(prices))):
            price = load_half_row(prices, bar, half)
            state, signal = indicator.update(state, price, discount, bar, is_seeded=False)
            store_half_row(signals, bar, half, signal)
        for bar in range(seed_end_bar, len(prices)):
            prevent_unrolling()
            price = load_half_row(prices, bar, half)
            state, signal = indicator.update(state, price, discount, bar, is_seeded=True)
            store_half_row(signals, bar, half, signal)
