"""The events of scheduled recommendations: those of their fits, and flipped verdicts."""

from collections.abc import Mapping

from volvane.app.db import fits
from volvane.app.db.database import Database
from volvane.app.jobs.calibration.monitor import FitState, observe_fit
from volvane.app.jobs.recommendation.schemas import RecommendationRequest, RecommendationResult
from volvane.app.schedules.event_schemas import Change
from volvane.app.schedules.monitor import Monitor, Observation
from volvane.core.analysis.false_discovery import AdjustedVerdict, adjust_verdicts


def review_verdicts(
    database: Database, states: Mapping[str, FitState]
) -> dict[str, Observation[FitState]]:
    """Adjust the verdicts in `states`, by ticker, and return those that have changed.

    The family of tests is the watchlist's: every ticker with a standing verdict.
    """
    own_verdicts = {
        ticker: (state.verdict, state.p_value) for ticker, state in states.items() if state.verdict
    }
    adjusted_verdicts = adjust_verdicts(fits.get_standing_verdicts(database) | own_verdicts)
    observations = {}
    for ticker in own_verdicts:
        state = states[ticker]
        adjusted = adjusted_verdicts[ticker]
        if adjusted.verdict != state.adjusted_verdict:
            has_flipped = state.adjusted_verdict is not None
            observations[ticker] = Observation(
                state=state.model_copy(update={"adjusted_verdict": adjusted.verdict}),
                changes=[_describe_flip(state, adjusted, len(adjusted_verdicts))]
                if has_flipped
                else [],
            )
    return observations


def _describe_flip(state: FitState, adjusted: AdjustedVerdict, ticker_count: int) -> Change:
    message = f"The verdict went from {state.adjusted_verdict} to {adjusted.verdict}."
    if adjusted.verdict != state.verdict:
        message += f" It is active alone, but among {ticker_count:,} tickers luck can explain it."
    return Change(
        kind="verdict_flipped",
        message=message,
        details={
            "before": state.adjusted_verdict,
            "after": adjusted.verdict,
            "p_value": state.p_value,
            "adjusted_p_value": adjusted.adjusted_p_value,
            "ticker_count": ticker_count,
        },
    )


RECOMMENDATION_MONITOR = Monitor[RecommendationRequest, RecommendationResult, FitState](
    state_schema=FitState, observe_job=observe_fit, review_run=review_verdicts
)
