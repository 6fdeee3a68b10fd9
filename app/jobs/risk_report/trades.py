"""The weights after a proposed trade."""

from collections.abc import Sequence

import numpy as np

from volvane.app.jobs.risk_report.schemas import ProposedTrade
from volvane.app.portfolios.loader import ResolvedHolding
from volvane.core.analysis.allocation import (
    compute_equal_risk_weights,
    compute_minimum_variance_weights,
)
from volvane.core.errors import InputError
from volvane.core.numerics.arrays import FloatArray

_SOLVERS = {
    "minimum_variance": compute_minimum_variance_weights,
    "equal_risk": compute_equal_risk_weights,
}
_MIN_GROSS_WEIGHT_FOR_PERCENT = 4
_MAX_GROSS_WEIGHT_GROWTH = 10
_MIN_NET_TO_GROSS_RATIO = 0.2


def validate_trades(trades: Sequence[ProposedTrade], holdings: Sequence[ResolvedHolding]) -> None:
    """Raise `InputError` if a trade names no holding, or if its weights look like percentages."""
    weights = {holding.label: holding.weight for holding in holdings}
    gross_weight = sum(map(abs, weights.values()))
    max_gross_weight = max(_MAX_GROSS_WEIGHT_GROWTH * gross_weight, _MIN_GROSS_WEIGHT_FOR_PERCENT)
    for index, trade in enumerate(trades):
        field = f"trades.{index}.weights"
        new_weights = weights | (trade.weights or {})
        if unknown_labels := [label for label in new_weights if label not in weights]:
            raise InputError(
                f"{unknown_labels[0][:100]} is not a holding. To buy a new asset, add it as a "
                "holding with weight 0.",
                field=field,
            )
        if (new_gross_weight := sum(map(abs, new_weights.values()))) > max_gross_weight:
            raise InputError(
                f"The sizes of the weights would add up to {new_gross_weight:g}. A trade's weights "
                "are fractions: write 25% as 0.25.",
                field=field,
            )


def get_trade_name(trade: ProposedTrade, index: int) -> str:
    """Return the title of `trade`, which is at `index` in the request."""
    default_name = trade.method.replace("_", " ").capitalize() if trade.method else None
    return trade.name or default_name or f"Trade {index + 1}"


def compute_trade_weights(
    trade: ProposedTrade, holdings: Sequence[ResolvedHolding], covariance: FloatArray
) -> FloatArray:
    """Return the weight of each of `holdings` after `trade`, given their `covariance`.

    A method invests the net weight of the risky holdings, or their gross weight if longs and
    shorts nearly cancel.
    """
    new_weights = trade.weights or {}
    weights = np.array([new_weights.get(row.label, row.weight) for row in holdings], np.float64)
    is_risky = np.array([row.prices is not None for row in holdings]) & (covariance.diagonal() > 0)
    if trade.method and is_risky.any():
        net_weight = weights[is_risky].sum()
        gross_weight = np.abs(weights[is_risky]).sum()
        budget = net_weight if net_weight > _MIN_NET_TO_GROSS_RATIO * gross_weight else gross_weight
        weights[is_risky] = (budget or 1) * _SOLVERS[trade.method](
            covariance[is_risky][:, is_risky]
        )
    return weights
