"""The headline figures of a comparison."""

from volvane.app.jobs.comparison.schemas import ComparisonResult
from volvane.app.jobs.figures import Figure


def list_comparison_figures(result: ComparisonResult) -> list[Figure]:
    """List the best model, and each model's distance from the best BIC."""
    return [
        Figure("best_model", "Best model", result.models[0].label),
        *(
            Figure(
                f"delta_bic_{score.label}", f"BIC gap of {score.label}", score.delta_bic, "decimal"
            )
            for score in sorted(result.models, key=lambda score: score.label)
        ),
    ]
