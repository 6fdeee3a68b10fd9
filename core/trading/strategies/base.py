"""The strategy interface: a signal computed from past prices, and a rule for trading on it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from volvane.core.base_model import Count, Record
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.simulation.path_batch import PathBatch, to_lanes
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.universe import Universe

Period = Annotated[Count, Field(ge=1, le=10_000)]

# Without a band, every sleeve of a portfolio would be rebalanced on every bar.
SLEEVE_BAND = 0.05

# Typical values on daily prices.
_SIGNAL_CHANGE_FRACTION = 0.1
_BARS_TO_CROSS_UNIT_BAND = 150


class SignalKernel(Protocol):
    """The compiled function that computes a strategy's signals."""

    def __call__(
        self,
        path_batch: PathBatch,
        settings: FloatArray,
        signals: FloatArray,
        stop_flag: StopFlag,
        /,
    ) -> None:
        """Fill `signals`, with NaN where a signal is undefined.

        The groups of `path_batch` and of `settings` are reused cyclically: a parameter sweep has
        one price group per asset, and a map has one settings group.

        Args:
            path_batch: Prices, with one group for each (group, asset) pair of `signals`.
            settings: (settings groups, fields, SIMD_WIDTH), from `build_signal_settings`.
            signals: (groups, assets, bars, SIMD_WIDTH) output array.
            stop_flag: Once it is set, the kernel returns soon, and leaves `signals` incomplete.
        """


class TradingRule(NamedTuple):
    """How the ledger converts a signal to orders.

    Attributes:
        buy_level: The level above which a `CROSSING` or `STATE` signal buys.
        sell_level: The level below which such a signal sells.
        band: Trade only when a weight differs from its target by more than this.
        impact_coefficient: With leverage, a trade costs this * per-bar variance * (traded
            weight)², as a fraction of wealth.
    """

    buy_level: float = 0.0
    sell_level: float = 0.0
    band: float = 0.0
    impact_coefficient: float = 0.0


_DEFAULT_RULE = TradingRule()


class Strategy(Record, ABC):
    """A strategy with its settings.

    Attributes:
        signal_type: How the ledger converts the signal to target weights.
        compute_signals: The kernel. Unless the type is `PORTFOLIO_WEIGHT`, it treats each asset
            alone, and receives only the bars of that asset's lifetime.
        supports_resampling: Whether it can be rerun on simulated or resampled prices.
        array_settings: The settings whose value is a list, with the number of its dimensions. A
            sweep over one of them has one more.
    """

    name: str = ""
    signal_type: ClassVar[SignalType] = SignalType.CROSSING
    compute_signals: ClassVar[SignalKernel]
    supports_resampling: ClassVar[bool] = True
    array_settings: ClassVar[Mapping[str, int]] = {}

    @property
    @abstractmethod
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""

    @property
    def trading_rule(self) -> TradingRule:
        """The rule that converts the signal to orders."""
        return _DEFAULT_RULE

    @property
    def allows_leverage(self) -> bool:
        """Whether its targets may need short sales or debt."""
        return False

    @property
    def fit_key(self) -> Hashable:
        """What strategies of this type must have in common to share their fits of a model."""
        return None

    def dump_settings(self) -> dict[str, Any]:
        """Return the settings that identify the strategy in a result, as JSON values."""
        return self.model_dump(mode="json", exclude={"name"})

    def validate_universe(self, _universe: Universe, _field: str, /) -> None:
        """Raise `InputError` for a request field if the settings do not suit the universe."""

    def find_first_signal_bar(self, _universe: Universe, /) -> int:
        """Return the index of the first bar with a signal, if there were no warm-up."""
        return 0

    def compute_signal_series(self, closes: FloatArray, periods_per_year: float) -> FloatArray:
        """Return the (bars,) signal for the (bars,) `closes` of one asset."""
        settings = to_lanes(np.array([self.build_signal_settings(periods_per_year)]))
        signals = np.empty((1, 1, len(closes), SIMD_WIDTH))
        self.compute_signals(
            PathBatch.from_closes(closes[None]), settings, signals, np.zeros(1, np.uint8)
        )
        return signals[0, 0, :, 0].copy()

    def bind_true_parameters(self, _true_parameters: Mapping[str, float], /) -> Self:
        """Return the strategy to trade on paths simulated from the given model parameters."""
        return self

    def estimate_fit_seconds(self, _bar_count: int, /) -> float:
        """Estimate the CPU time of any model fitting on one path with the given number of bars."""
        return 0.0

    def estimate_history_fit_seconds(self, universe: Universe, _start_bar: int, /) -> float:
        """Estimate the CPU time of any model fitting on one history of all assets of a universe."""
        lifetimes = universe.stop_bars - universe.first_bars
        return sum(map(self.estimate_fit_seconds, lifetimes.tolist()))

    def estimate_trade_fraction(self, _universe: Universe, _start_bar: int, /) -> float:
        """Estimate the fraction of the closes at which it trades, to size the table of trades."""
        if self.signal_type is SignalType.SLEEVE_WEIGHT:
            return 1 / (1 + _BARS_TO_CROSS_UNIT_BAND * self.trading_rule.band)
        return _SIGNAL_CHANGE_FRACTION

    @abstractmethod
    def build_signal_settings(self, periods_per_year: float, /) -> tuple[float, ...]:
        """Return one lane of the `settings` argument of `compute_signals`."""

    def build_lane_settings(self, universe: Universe, _start_bar: int, /) -> ArrayLike:
        """Return `build_signal_settings`, then any settings that vary by asset or by bar."""
        return self.build_signal_settings(universe.periods_per_year)


class DualMovingAverageStrategy(Strategy, ABC):
    """A strategy that compares a fast moving average with a slow one."""

    fast: Period = 12
    slow: Period = 26

    @model_validator(mode="after")
    def _validate_periods(self) -> Self:
        if self.fast >= self.slow:
            raise ValueError("fast must be less than slow")
        return self
