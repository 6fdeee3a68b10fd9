"""The registry of strategies."""

from volvane.core.trading.strategies.base import Strategy
from volvane.core.trading.strategies.crossover import Crossover
from volvane.core.trading.strategies.filtered_drift import FilteredDrift
from volvane.core.trading.strategies.garleanu_pedersen import GarleanuPedersen
from volvane.core.trading.strategies.macd import Macd
from volvane.core.trading.strategies.momentum import Momentum
from volvane.core.trading.strategies.rebalanced import Rebalanced
from volvane.core.trading.strategies.risk_based import EqualRisk, MinimumVariance
from volvane.core.trading.strategies.rotation import Rotation
from volvane.core.trading.strategies.rsi import Rsi
from volvane.core.trading.strategies.target_weights import TargetWeights
from volvane.core.trading.strategies.trend import Trend
from volvane.core.trading.strategies.volatility_managed import (
    MomentumVolatilityManaged,
    TrendVolatilityManaged,
    VolatilityManaged,
)
from volvane.core.trading.strategies.volatility_target import VolatilityTarget

STRATEGIES: dict[str, type[Strategy]] = {
    strategy.model_fields["name"].default: strategy
    for strategy in (
        Macd,
        Rsi,
        Crossover,
        VolatilityTarget,
        FilteredDrift,
        GarleanuPedersen,
        Trend,
        Momentum,
        VolatilityManaged,
        TrendVolatilityManaged,
        MomentumVolatilityManaged,
        Rotation,
        Rebalanced,
        MinimumVariance,
        EqualRisk,
        TargetWeights,
    )
}
