"""The headline figures of a forecast."""

from volvane.app.jobs.figures import Figure
from volvane.app.jobs.forecast.schemas import ForecastResult


def list_forecast_figures(result: ForecastResult) -> list[Figure]:
    """List the volatility and the risk at the longest horizon and the highest level."""
    horizon = result.horizons[-1]
    risk = horizon.risk[-1]
    return [
        Figure("horizon", "Bars ahead", horizon.horizon, "count"),
        Figure("level", "Level", risk.level, "percent"),
        Figure("value_at_risk", "Value at risk", risk.value_at_risk, "percent"),
        Figure("expected_shortfall", "Expected shortfall", risk.expected_shortfall, "percent"),
        Figure("volatility", "Volatility", horizon.volatility, "percent"),
    ]
