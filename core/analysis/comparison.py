"""Comparison of models on the same returns, by likelihood and by holdout predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volvane.core.analysis.holdout import HoldoutPredictions, RollingBacktest
from volvane.core.errors import InputError, Notice
from volvane.core.models.base import Calibration
from volvane.core.numerics.execution_context import ExecutionContext

VALUE_AT_RISK_LEVELS = (0.95, 0.99)


class ComparisonScore(NamedTuple):
    """The results of one candidate.

    Attributes:
        fit: The calibration to the whole series.
        held_out: Predictions of the holdout bars; None if there are none or a refit failed.
        warnings: The warnings of `fit`, and one for a failed refit.
    """

    fit: Calibration
    held_out: HoldoutPredictions | None
    warnings: list[Notice]


def estimate_candidate_seconds(candidate: RollingBacktest) -> tuple[float, float]:
    """Estimate the CPU time of the full fit of `candidate`, and that of its refits."""
    fit_seconds = candidate.method.estimate_cpu_seconds(candidate.problem)
    return fit_seconds, candidate.estimate_cpu_seconds()


def score_candidates(
    candidates: Sequence[RollingBacktest], context: ExecutionContext
) -> list[ComparisonScore]:
    """Fit each of `candidates` to all bars, then refit it to predict its held-out bars."""
    costs = np.array([estimate_candidate_seconds(candidate) for candidate in candidates]) + 1e-9
    scores = []
    for candidate, (fit_fraction, refit_fraction) in zip(
        candidates, costs / costs.sum(), strict=True
    ):
        with context.enter_stage(fit_fraction):
            fit = candidate.method.fit(candidate.problem, context)
        predictions = None
        warnings = list(fit.warnings)
        if candidate.holdout_count:
            with context.enter_stage(refit_fraction):
                try:
                    predictions = candidate.predict_holdout(VALUE_AT_RISK_LEVELS, context)
                except InputError as error:
                    message = f"It has no score on the held-out returns. {error}"
                    warnings.append(Notice(code="no_held_out_score", message=message))
        scores.append(ComparisonScore(fit=fit, held_out=predictions, warnings=warnings))
    return scores
