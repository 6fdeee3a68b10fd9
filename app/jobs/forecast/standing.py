"""The summary of a forecast that the watchlist shows."""

from volvane.app.db.database import Database
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.forecast.schemas import DEFAULT_FORECAST_MODEL, ForecastRequest
from volvane.app.jobs.model_resolution import get_default_drift
from volvane.app.prices.fit_schemas import STANDING_RISK_LEVEL, Fit
from volvane.app.prices.standing import is_whole_history
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.core.analysis.forecast import Horizon


def is_standing_forecast(
    database: Database, request: ForecastRequest, selection: EstimatorSelection
) -> bool:
    """Return whether `request` forecasts the whole of a ticker with the default `selection`."""
    default = EstimatorSelection(model=DEFAULT_FORECAST_MODEL)
    options = default.options.model_dump(mode="json")
    return (
        request.series is not None
        and (selection.model, selection.method) == (default.model, default.method)
        and selection.options == default.options
        and request.drift in (None, get_default_drift(default.model, default.method, options))
        and is_whole_history(database, request.series)
    )


def summarize_forecast(
    request: ForecastRequest, fit: CalibrationResult | None, first_horizon: Horizon
) -> list[Fit]:
    """Return the next bar's risk as a fit, if `request` gives it for a ticker as it is today."""
    ticker = request.series.ticker if request.series else None
    risk = next((risk for risk in first_horizon.risk if risk.level == STANDING_RISK_LEVEL), None)
    if not (ticker and fit and risk) or first_horizon.horizon > 1 or request.initial_volatility:
        return []
    forecast_fields = {
        "parameters": {},
        "volatility": first_horizon.volatility,
        "value_at_risk": risk.value_at_risk,
    }
    return [Fit.from_calibration(ticker, fit, is_copy=True).model_copy(update=forecast_fields)]
