"""The bases of the strategies whose target weights are computed before trading starts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from volvane.core.base_model import Number
from volvane.core.errors import InputError
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext, StopFlag
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.strategies.base import SignalKernel, Strategy, TradingRule
from volvane.core.trading.universe import Universe

Weight = Annotated[Number, Field(ge=-1000, le=1000)]
MAX_WEIGHT_COLUMNS = 1000

_WEIGHT_SUM_TOLERANCE = 1e-9
_TYPICAL_WEIGHT_CHANGE = 0.005  # in one bar


def _copy_settings(
    _path_batch: PathBatch, settings: FloatArray, signals: FloatArray, _stop_flag: StopFlag
) -> None:
    """Fill `signals` with `settings`, which are the target weights. See `SignalKernel`."""
    signals[:] = settings.reshape(-1, *signals.shape[1:])


class _TargetStrategy(Strategy, ABC):
    """A strategy whose signal is a target weight for each asset."""

    band: Number = Field(default=0, ge=0, le=1)
    """Rebalance only when some weight differs from its target by more than this."""

    signal_type: ClassVar[SignalType] = SignalType.PORTFOLIO_WEIGHT

    @property
    def trading_rule(self) -> TradingRule:
        """Rebalance when a weight differs from its target by more than `band`."""
        return TradingRule(band=self.band)

    def build_signal_settings(self, _periods_per_year: float) -> tuple[float, ...]:
        """Return no settings, because all of them vary by asset and by bar."""
        return ()


class JointlyFittedStrategy(_TargetStrategy, ABC):
    """A strategy that fits one model to all assets. It has no kernel, and needs a real history."""

    supports_resampling: ClassVar[bool] = False

    @abstractmethod
    def fit_targets(
        self, closes: FloatArray, universe: Universe, start_bar: int, context: ExecutionContext
    ) -> FloatArray:
        """Return the (assets, bars) fractions of wealth, with NaN on bars without rebalancing.

        Those of a bar may depend only on the (assets, bars) `closes` up to that bar.
        """


class PredeterminedStrategy(_TargetStrategy, ABC):
    """A strategy whose target weights do not depend on prices."""

    compute_signals: ClassVar[SignalKernel] = staticmethod(_copy_settings)

    @property
    def warm_up_bars(self) -> int:
        """Zero, because the targets need no past prices."""
        return 0

    @abstractmethod
    def build_targets(self, universe: Universe, start_bar: int) -> FloatArray:
        """Return the (assets, bars) fractions of wealth, with NaN on bars without rebalancing."""

    def estimate_trade_fraction(self, universe: Universe, start_bar: int) -> float:
        """Return the fraction of the closes that have a target, or less if there is a band."""
        target_fraction = float(np.isfinite(self.build_targets(universe, start_bar)).mean())
        return min(target_fraction, 1 / (1 + (self.band / _TYPICAL_WEIGHT_CHANGE) ** 2))

    def build_lane_settings(self, universe: Universe, start_bar: int) -> FloatArray:
        """Return the flattened targets."""
        return self.build_targets(universe, start_bar).ravel()

    def _validate_column_count(self, column_count: int, universe: Universe, field: str) -> None:
        if column_count != universe.asset_count:
            raise InputError(
                f"{self.name} needs one weight for each asset. The number of weights is "
                f"{column_count}, and the number of assets is {universe.asset_count}.",
                field=field,
            )


def needs_leverage(weights: FloatArray | Sequence[float]) -> bool:
    """Return whether any row of the (..., assets) `weights` is short or sums to more than one."""
    return bool(np.min(weights) < 0 or np.sum(weights, axis=-1).max() > 1 + _WEIGHT_SUM_TOLERANCE)
