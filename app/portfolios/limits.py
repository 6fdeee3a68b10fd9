"""Comparing a risk report's figures with the limits that its user set."""

from collections.abc import Sequence

from volvane.app.portfolios.schemas import RiskLimit
from volvane.app.web.formatting import ReportTable, format_whole_percent
from volvane.core.analysis.forecast import Horizon
from volvane.core.errors import InputError


class LimitCheck(RiskLimit):
    """A limit, and the figure that it applies to."""

    value: float
    """In `unit`."""
    is_exceeded: bool

    def extract_limit(self) -> RiskLimit:
        """Return the limit without its figure."""
        return RiskLimit(**{name: getattr(self, name) for name in RiskLimit.model_fields})


def validate_limit_units(limits: Sequence[RiskLimit], value: float | None) -> None:
    """Raise `InputError` if any of `limits` is in money and the portfolio's `value` is unknown."""
    if value is None and any(limit.unit == "money" for limit in limits):
        raise InputError("A limit in money needs the portfolio's value.", field="value")


def check_limits(
    limits: Sequence[RiskLimit], horizons: Sequence[Horizon], value: float | None
) -> list[LimitCheck]:
    """Compare each of `limits` with its figure in `horizons`, which has all of their levels.

    Args:
        limits: The limits.
        horizons: The portfolio's risk, as fractions of its value.
        value: The portfolio's value in money, or None if it is unknown.
    """
    validate_limit_units(limits, value)
    checks = []
    for limit in limits:
        figure = _get_figure(limit, horizons) * (value if value and limit.unit == "money" else 1)
        checks.append(LimitCheck(**dict(limit), value=figure, is_exceeded=figure > limit.maximum))
    return checks


def format_limit_subject(limit: RiskLimit) -> str:
    """Name the figure that `limit` applies to, as in "1-bar value at risk at 99%"."""
    subject = f"{limit.horizon}-bar {limit.measure.replace('_', ' ')}"
    return subject if limit.measure == "volatility" else f"{subject} at {100 * limit.level:g}%"


def build_limit_table(checks: Sequence[LimitCheck]) -> ReportTable:
    """Return a row for each of `checks`, with the fraction of its limit that is used."""
    rows = [
        (
            format_limit_subject(check),
            check.format_amount(check.value),
            check.format_amount(check.maximum),
            format_whole_percent(check.value / check.maximum),
            "exceeded" if check.is_exceeded else "within",
        )
        for check in checks
    ]
    return ReportTable("Limits", ("Figure", "Now", "Limit", "Used", "State"), rows)


def _get_figure(limit: RiskLimit, horizons: Sequence[Horizon]) -> float:
    horizon = next(horizon for horizon in horizons if horizon.horizon == limit.horizon)
    if limit.measure == "volatility":
        return horizon.volatility.estimate
    risk = next(risk for risk in horizon.risk if risk.level == limit.level)
    return float(getattr(risk, limit.measure).estimate)
