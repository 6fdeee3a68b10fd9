"""The headline figures of a backfill."""

from volvane.app.jobs.backfill.schemas import BackfillResult
from volvane.app.jobs.figures import Figure


def list_backfill_figures(result: BackfillResult) -> list[Figure]:
    """List the number of windows, and the volatility at the end of the last."""
    volatility = result.windows[-1].volatility if result.windows else None
    return [
        Figure("windows", "Windows", len(result.windows), "count"),
        Figure("volatility", "Last volatility", volatility, "percent"),
    ]
