"""Loading a comparison's series, and estimating its cost."""

from dataclasses import dataclass

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission
from volvane.app.jobs.calibration.estimation import Estimation
from volvane.app.jobs.comparison.schemas import ComparisonRequest
from volvane.app.prices.series_loader import ResolvedSeries, resolve_series
from volvane.core.analysis.comparison import estimate_candidate_seconds
from volvane.core.analysis.holdout import (
    RollingBacktest,
    count_holdout_bars,
    get_default_refit_bars,
)
from volvane.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ComparisonInputs:
    """A resolved request, its series, a candidate for each model, and the held-out bar count."""

    request: ComparisonRequest
    data: ResolvedSeries
    candidates: list[RollingBacktest]
    holdout_count: int


def load_comparison_inputs(database: Database, request: ComparisonRequest) -> ComparisonInputs:
    """Load the series of `request`, and build the calibration problem of each model."""
    data = resolve_series(database, request.series)
    holdout_count = count_holdout_bars(data.series, request.holdout)
    estimations = [
        Estimation(selection=selection, data=data, seed=request.seed)
        for selection in request.models
    ]
    refit_bars = request.refit_bars
    if refit_bars is None:
        methods = (estimation.method for estimation in estimations)
        refit_bars = get_default_refit_bars(methods, holdout_count)
    return ComparisonInputs(
        request=request.model_copy(update={"series": data.request, "refit_bars": refit_bars}),
        data=data,
        candidates=[
            RollingBacktest(
                model=estimation.model,
                method=estimation.method,
                problem=estimation.problem,
                holdout_count=holdout_count,
                refit_bars=0 if estimation.method.takes_parameters else refit_bars,
            )
            for estimation in estimations
        ],
        holdout_count=holdout_count,
    )


def estimate_comparison_cost(inputs: ComparisonInputs) -> JobSubmission:
    """Validate `inputs`, and return the resolved request with its cost."""
    request = inputs.request
    inputs.data.series.validate_variation()
    for index, candidate in enumerate(inputs.candidates):
        try:
            candidate.method.validate_problem(candidate.problem)
        except InputError as error:
            message = f"{request.models[index].model}: {error}"
            raise InputError(message, field=f"models.{index}") from error
    if request.rank_by == "held_out" and not inputs.holdout_count:
        raise InputError("No returns are held out, so none can rank the models.", field="rank_by")
    return JobSubmission(
        request=request,
        cpu_seconds=sum(
            sum(estimate_candidate_seconds(candidate)) for candidate in inputs.candidates
        ),
        warnings=inputs.data.warnings,
        ticker=inputs.data.request.ticker,
    )
