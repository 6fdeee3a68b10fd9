"""The figures of a risk report that a stored portfolio keeps as its history."""

from collections.abc import Sequence
from datetime import date
from typing import Self

from volvane.app.portfolios.limits import LimitCheck
from volvane.core.analysis.forecast import Horizon
from volvane.core.base_model import Record
from volvane.core.estimates import Estimate

_PREFERRED_LEVEL = 0.99


class ReportSummary(Record):
    """A report at its shortest horizon, and at 99% or else its highest level, in fractions."""

    last_date: date | None
    value: float | None
    horizon: int
    level: float
    volatility: Estimate
    value_at_risk: Estimate
    expected_shortfall: Estimate
    limits: list[LimitCheck]

    @classmethod
    def from_horizons(
        cls,
        horizons: Sequence[Horizon],
        *,
        last_date: date | None,
        value: float | None,
        limits: list[LimitCheck],
    ) -> Self:
        """Summarise a report that has `horizons`, in ascending order, and the other fields."""
        horizon = horizons[0]
        risk = max(horizon.risk, key=lambda risk: (risk.level == _PREFERRED_LEVEL, risk.level))
        return cls(
            last_date=last_date,
            value=value,
            horizon=horizon.horizon,
            level=risk.level,
            volatility=horizon.volatility,
            value_at_risk=risk.value_at_risk,
            expected_shortfall=risk.expected_shortfall,
            limits=limits,
        )
