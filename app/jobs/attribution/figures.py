"""The headline figures of an attribution."""

from volvane.app.jobs.attribution.schemas import AttributionResult
from volvane.app.jobs.figures import P_VALUE, VERDICT, Figure


def list_attribution_figures(result: AttributionResult) -> list[Figure]:
    """List the verdict, the alpha, the betas and the tracking error."""
    return [
        Figure(VERDICT, "Verdict", result.verdict),
        Figure(P_VALUE, "p-value", result.alpha_p_value, "p_value"),
        Figure("alpha", "Alpha a year", result.alpha, "percent"),
        *(
            Figure(f"beta_{name}", f"Beta to {name}", beta, "decimal")
            for name, beta in result.betas.items()
        ),
        Figure("tracking_error", "Tracking error", result.tracking_error, "percent"),
        Figure("years", "Years", result.years, "number"),
    ]
