"""Running a recommendation: a calibration, a backtest with its verdict, ASPI and a map."""

import polars as pl

from volvane.app.jobs.aspi_map.output import build_cell_table
from volvane.app.jobs.backtest.output import build_backtest_output, build_curve_tables
from volvane.app.jobs.calibration.estimation import Estimation
from volvane.app.jobs.calibration.output import build_calibration_output
from volvane.app.jobs.calibration.recomputation import recompute_fit_tables
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.outputs import JobOutput, TableLoader
from volvane.app.jobs.recommendation.evidence import build_evidence
from volvane.app.jobs.recommendation.inputs import RecommendationInputs
from volvane.app.jobs.recommendation.schemas import (
    MovingDrift,
    PaperAnswer,
    RecommendationResult,
)
from volvane.app.jobs.recommendation.simulations import run_simulations
from volvane.app.prices.fit_schemas import Fit
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.app.schemas.trading import PAPER_INVESTED_FRACTION
from volvane.core.analysis.alpha_reason import format_reason
from volvane.core.analysis.alpha_test import run_alpha_test
from volvane.core.analysis.alpha_verdict import compute_verdict
from volvane.core.analysis.verdict import compute_paper_verdict, format_exposure_explanation
from volvane.core.numerics.execution_context import ExecutionContext


def run_recommendation(
    inputs: RecommendationInputs, context: ExecutionContext
) -> JobOutput[RecommendationResult]:
    """Compute the evidence against holding, the verdict that follows, and the paper's answer."""
    seed = inputs.request.seed
    engine = inputs.backtest.engine
    with context.enter_stage(0.65):
        calibration = inputs.calibration_output or _fit_default_model(inputs, context)
    fit = calibration.add_table_row_counts()
    with context.enter_stage(0.01):
        metrics = engine.compute_metrics(context)
    with context.enter_stage(0.04):
        alpha_test = run_alpha_test(engine, context, seed=seed, is_extended=True)
    with context.enter_stage(0.04):
        decision = compute_verdict(engine, metrics, alpha_test, context)
    with context.enter_stage(0.02):
        backtest = build_backtest_output(inputs.backtest, metrics, alpha_test, context)
        moving_drift, drift_states = _test_for_moving_drift(inputs, context)
    with context.enter_stage(0.24):
        simulations = run_simulations(inputs, calibration, context)

    labels = [strategy.label for strategy in backtest.result.strategies]
    reason = format_reason(
        decision, metrics, alpha_test, labels=labels, asset_names=backtest.result.assets
    )
    paper_verdict, paper_reason = compute_paper_verdict(
        simulations.paper_aspi.idle_cash, simulations.basis.mean_exposure, PAPER_INVESTED_FRACTION
    )
    if decision.verdict == "passive":
        reason += " " + format_exposure_explanation(
            paper_verdict,
            simulations.basis.mean_exposure,
            PAPER_INVESTED_FRACTION,
            simulations.paper_aspi.same_exposure,
        )
    result = RecommendationResult(
        verdict=decision.verdict,
        verdict_rule="alpha",
        reason=reason,
        paper_answer=PaperAnswer(answer=paper_verdict, reason=paper_reason),
        aspi=simulations.paper_aspi,
        evidence=build_evidence(
            backtest, alpha_test, decision, simulations.candidate_aspi, moving_drift
        ),
        calibration=fit,
        calibration_request=inputs.calibration_request,
        backtest=backtest.add_table_row_counts(),
        map=simulations.paper_map,
        simulation_basis=simulations.basis,
        seed=seed,
    )
    tables = calibration.tables | backtest.tables
    if result.map:
        tables["cells"] = build_cell_table(result.map)
    tables["drift"] = drift_states
    history_fits = []
    if ticker := inputs.data.request.ticker:
        history_fits.append(
            Fit.from_calibration(
                ticker,
                fit,
                verdict=result.verdict,
                verdict_rule=result.verdict_rule,
                p_value=result.evidence.get_p_value(),
                is_copy=inputs.calibration is not None,
            )
        )
    recomputable_tables = calibration.recomputable_tables | backtest.recomputable_tables
    return JobOutput(
        result=result,
        tables=tables,
        warnings=calibration.warnings,
        fits=history_fits,
        recomputable_tables=recomputable_tables | {"drift", "cells"},
    )


def recompute_recommendation_tables(
    inputs: RecommendationInputs,
    result: RecommendationResult,
    load_table: TableLoader,
    context: ExecutionContext,
) -> dict[str, pl.DataFrame]:
    """Return the states, curves and cells of `result`, without fitting or simulating again."""
    metrics = inputs.backtest.engine.compute_metrics(context)
    tables = build_curve_tables(inputs.backtest, metrics, context)
    _, tables["drift"] = _test_for_moving_drift(inputs, context)
    if result.map:
        tables["cells"] = build_cell_table(result.map)
    if inputs.calibration is None:
        estimation = inputs.build_default_estimation()
        tables |= recompute_fit_tables(estimation, result.calibration, load_table, context)
    return tables


def _fit_default_model(
    inputs: RecommendationInputs, context: ExecutionContext
) -> JobOutput[CalibrationResult]:
    estimation = inputs.build_default_estimation()
    return build_calibration_output(estimation, estimation.fit_model(context), context)


def _test_for_moving_drift(
    inputs: RecommendationInputs, context: ExecutionContext
) -> tuple[MovingDrift, pl.DataFrame]:
    """Fit the latent drift model, and return its likelihood ratio test and its states."""
    selection = EstimatorSelection(model="latent_drift", method="mle")
    fit = Estimation(selection=selection, data=inputs.data, seed=inputs.request.seed).fit_model(
        context
    )
    moving_drift = MovingDrift(
        detected=fit.diagnostics["moving_drift"],
        likelihood_ratio=fit.diagnostics["likelihood_ratio"],
        p_value=fit.diagnostics["p_value"],
        **{name: value for name, value in fit.derived.items() if name in MovingDrift.model_fields},
    )
    time_index = inputs.data.time_index
    return moving_drift, pl.DataFrame({time_index.name: time_index, **fit.states}, nan_to_null=True)
