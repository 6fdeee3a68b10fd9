"""The headline figures of a calibration."""

from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.figures import Figure
from volvane.core.estimates import Estimate, Unknown


def list_calibration_figures(result: CalibrationResult) -> list[Figure]:
    """List the current volatility, the parameters and the likelihood."""
    volatility = _get_estimate(result.derived.get("current_volatility"))
    return [
        Figure("volatility", "Volatility now", volatility, "percent"),
        *(
            Figure(name, name, _get_estimate(value), "number")
            for name, value in result.parameters.items()
        ),
        Figure("log_likelihood", "Log-likelihood", result.log_likelihood, "decimal"),
    ]


def _get_estimate(value: Estimate | Unknown | None) -> Estimate | None:
    return value if isinstance(value, Estimate) else None
