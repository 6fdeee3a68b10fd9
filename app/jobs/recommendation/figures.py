"""The headline figures of a recommendation."""

from volvane.app.jobs.figures import P_VALUE, VERDICT, Figure
from volvane.app.jobs.recommendation.schemas import RecommendationResult


def list_recommendation_figures(result: RecommendationResult) -> list[Figure]:
    """List the verdict, with the strategy that it rests on."""
    best = result.evidence.get_best_candidate()
    return [
        Figure(VERDICT, "Verdict", result.verdict),
        Figure(P_VALUE, "p-value", result.evidence.get_p_value(), "p_value"),
        Figure("strategy", "Best strategy", result.evidence.best_strategy),
        Figure("alpha", "Alpha a year", best.alpha if best else None, "percent"),
        Figure("years", "Years", result.evidence.years, "number"),
    ]
