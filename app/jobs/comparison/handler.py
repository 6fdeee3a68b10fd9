"""Running a comparison."""

import math

import numpy as np

from volvane.app.jobs.comparison.inputs import ComparisonInputs
from volvane.app.jobs.comparison.schemas import (
    CONFIDENCE_SET_LEVEL,
    ComparisonResult,
    HeldOutScore,
    ModelScore,
)
from volvane.app.jobs.outputs import JobOutput, build_data_frames, make_unique_labels
from volvane.core.analysis.comparison import score_candidates
from volvane.core.analysis.holdout import HoldoutPredictions
from volvane.core.analysis.score_tests import (
    compute_confidence_set_p_values,
    estimate_total_score,
    run_diebold_mariano_test,
)
from volvane.core.numerics.execution_context import ExecutionContext


def run_comparison(
    inputs: ComparisonInputs, context: ExecutionContext
) -> JobOutput[ComparisonResult]:
    """Fit and score each model, and rank them by `request.rank_by`."""
    request = inputs.request
    data = inputs.data
    labels = make_unique_labels([selection.model for selection in request.models])
    scores = dict(zip(labels, score_candidates(inputs.candidates, context), strict=True))
    predictions = {label: score.held_out for label, score in scores.items() if score.held_out}
    holdout_scores = _score_holdout_predictions(predictions, request.seed)
    best_aic = min(score.fit.aic for score in scores.values())
    best_bic = min(score.fit.bic for score in scores.values())
    model_scores = [
        ModelScore(
            model=selection.model,
            label=label,
            method=selection.method,
            options=selection.options.model_dump(mode="json"),
            log_likelihood=score.fit.log_likelihood,
            log_likelihood_standard_error=score.fit.diagnostics.get("log_likelihood_se"),
            free_parameters=score.fit.free_parameter_count,
            aic=score.fit.aic,
            bic=score.fit.bic,
            delta_aic=score.fit.aic - best_aic,
            delta_bic=score.fit.bic - best_bic,
            held_out=holdout_scores.get(label),
            parameters=score.fit.parameters,
        )
        for selection, (label, score) in zip(request.models, scores.items(), strict=True)
    ]
    time_index = data.get_last_traded_time_index(inputs.holdout_count)
    result = ComparisonResult(
        models=sorted(model_scores, key=lambda score: _get_sort_key(score, request.rank_by)),
        rank_by=request.rank_by,
        observations=scores[labels[0]].fit.observation_count,
        held_out_observations=inputs.holdout_count,
        refit_bars=request.refit_bars or 0,
        first_held_out_date=time_index[0]
        if inputs.holdout_count and data.dates is not None
        else None,
        snapshot=data.request.snapshot,
        seed=request.seed,
    )
    tables = {}
    if predictions:
        tables["held_out"] = {
            time_index.name: time_index,
            "log_return": next(iter(predictions.values())).log_returns,
            **{label: prediction.log_densities for label, prediction in predictions.items()},
        }
        tables["value_at_risk"] = {
            time_index.name: time_index,
            "return": next(iter(predictions.values())).risk.returns,
            **{
                label: prediction.risk.long.value_at_risk[-1]
                for label, prediction in predictions.items()
            },
        }
    series_warnings = data.series.collect_warnings()
    model_warnings = [
        warning.add_subject(label)
        for label, score in scores.items()
        for warning in score.warnings
        if warning not in series_warnings
    ]
    return JobOutput(
        result=result,
        tables=build_data_frames(tables) | data.tables,
        warnings=series_warnings + model_warnings,
    )


def _score_holdout_predictions(
    predictions: dict[str, HoldoutPredictions], seed: int
) -> dict[str, HeldOutScore]:
    """Test each model's `predictions` alone, against the best, and as a member of the set."""
    if not predictions:
        return {}
    log_densities = np.array([prediction.log_densities for prediction in predictions.values()])
    best_index = log_densities.sum(axis=1).argmax()
    p_values = compute_confidence_set_p_values(log_densities, seed).tolist()
    scores = {}
    for index, (label, prediction) in enumerate(predictions.items()):
        gaps = log_densities[best_index] - prediction.log_densities
        coverage = prediction.risk.run_tests()
        scores[label] = HeldOutScore(
            log_score=estimate_total_score(prediction.log_densities),
            behind_best=estimate_total_score(gaps),
            value_at_risk=coverage.levels,
            short_value_at_risk=coverage.short_levels,
            diebold_mariano=None if index == best_index else run_diebold_mariano_test(gaps),
            confidence_set_p_value=p_values[index],
            in_confidence_set=p_values[index] >= 1 - CONFIDENCE_SET_LEVEL,
        )
    return scores


def _get_sort_key(score: ModelScore, rank_by: str) -> float:
    """Return the criterion `rank_by` of `score`, signed so that lower is better."""
    return {
        "bic": score.bic,
        "aic": score.aic,
        "log_likelihood": -score.log_likelihood,
        "held_out": score.held_out.behind_best.estimate if score.held_out else math.inf,
    }[rank_by]
