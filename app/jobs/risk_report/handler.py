"""Running a risk report."""

from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import polars as pl

from volvane.app.jobs.outputs import ChunkedComputation, JobOutput, TableLoader
from volvane.app.jobs.risk_report.changes import compute_risk_change
from volvane.app.jobs.risk_report.inputs import RiskReportInputs, estimate_stage_costs
from volvane.app.jobs.risk_report.margins import (
    FINAL_FIT,
    ROLLING_FIT,
    fit_margin_chunks,
    has_any_moving_mean,
    unpack_margins,
)
from volvane.app.jobs.risk_report.output import (
    build_contribution_table,
    build_correlation_table,
    measure_diversification,
    summarize_assets,
    summarize_holdings,
)
from volvane.app.jobs.risk_report.results import (
    CorrelationModel,
    HoldingSummary,
    RiskChange,
    RiskReportResult,
    ScenarioResult,
    TradeResult,
)
from volvane.app.jobs.risk_report.scenarios import run_scenarios
from volvane.app.jobs.risk_report.trades import compute_trade_weights, get_trade_name
from volvane.app.portfolios.limits import check_limits
from volvane.app.portfolios.report_summary import ReportSummary
from volvane.app.prices.series_loader import build_price_change_tables
from volvane.core.analysis.forecast import Horizon
from volvane.core.analysis.portfolio_risk.backtest import backtest_portfolio
from volvane.core.analysis.portfolio_risk.joint_model import JointModel, fit_joint_model
from volvane.core.analysis.portfolio_risk.margins import Margin
from volvane.core.analysis.portfolio_risk.measures import (
    PortfolioHorizon,
    allocate_risk,
    measure_risk,
)
from volvane.core.analysis.portfolio_risk.scenarios import StressTest
from volvane.core.analysis.portfolio_risk.simulation import RiskSimulation
from volvane.core.analysis.var_backtest import RiskBacktest
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.interruptible import call_interruptibly
from volvane.core.numerics.map_reduce import PartialResult, compute_chunks

# `correlations` stays stored, because simulations and maps of the report load it.
_RECOMPUTABLE_TABLES = {"backtest", "contributions", "scenarios"}
_MAX_ARCHIVED_TABLE_BYTES = 10_000


def run_risk_report(
    inputs: RiskReportInputs, context: ExecutionContext
) -> ChunkedComputation[RiskReportResult]:
    """Fit the margins as chunks. The joint model and the report follow from their merged result."""
    costs = estimate_stage_costs(inputs)
    estimator = inputs.request.build_margin_estimator()
    return ChunkedComputation(
        chunk_count=inputs.panel.returns.asset_count,
        compute_chunks=partial(fit_margin_chunks, inputs, estimator, context),
        build_output=partial(_build_output, inputs, context),
        chunk_progress_fraction=costs.margins / costs.total,
    )


def recompute_risk_tables(
    inputs: RiskReportInputs, result: RiskReportResult, _: TableLoader, context: ExecutionContext
) -> dict[str, pl.DataFrame]:
    """Return the `_RECOMPUTABLE_TABLES` of an archived report, none of which needs a simulation."""
    panel = inputs.panel
    estimator = inputs.request.build_margin_estimator()
    estimator = replace(estimator, allows_moving_mean=result.moving_mean)
    fit_chunks = partial(fit_margin_chunks, inputs, estimator, context)
    margin_rows = compute_chunks(fit_chunks, range(panel.returns.asset_count), context)
    tables = {"contributions": build_contribution_table(result.horizons)}
    if inputs.scenarios:
        model = fit_joint_model(panel.returns, unpack_margins(margin_rows, FINAL_FIT), context)
        tables["scenarios"] = _run_scenarios(inputs, model, context)[1]
    return tables | _run_backtest(inputs, margin_rows, context)[1]


def _build_output(
    inputs: RiskReportInputs, context: ExecutionContext, margin_rows: PartialResult
) -> JobOutput[RiskReportResult]:
    request = inputs.request
    panel = inputs.panel
    periods_per_year = panel.returns.periods_per_year
    labels = [holding.label for holding in inputs.holdings]
    costs = estimate_stage_costs(inputs)

    with context.enter_stage(costs.backtest / costs.total):
        backtest, tables = _run_backtest(inputs, margin_rows, context)
    margins = unpack_margins(margin_rows, FINAL_FIT)
    with context.enter_stage(costs.joint_model / costs.total):
        model = fit_joint_model(panel.returns, margins, context)
        simulation = _build_simulation(inputs, model, margins, context)
    with context.enter_stage(costs.simulation / costs.total):
        horizons = allocate_risk(simulation, request.levels, periods_per_year, labels, context)
    horizons = _add_money(horizons, request.value)
    holdings = summarize_holdings(inputs, model)
    with context.enter_stage(costs.change / costs.total):
        change = _explain_change(inputs, simulation, horizons, holdings, context)
    with context.enter_stage(costs.trades / costs.total):
        trades = _evaluate_trades(inputs, simulation, context)
    scenarios, scenario_table = _run_scenarios(inputs, model, context)

    last_time = panel.time_index[-1]
    result = RiskReportResult(
        portfolio=request.portfolio,
        value=request.value,
        last_date=last_time if isinstance(last_time, date) else None,
        horizons=horizons,
        holdings=holdings,
        diversification=measure_diversification(
            holdings, horizons[-1], simulation.history, periods_per_year
        ),
        limits=check_limits(request.limits, horizons, request.value),
        change=change,
        scenarios=scenarios,
        trades=trades,
        backtest=backtest,
        assets=summarize_assets(inputs, margins),
        moving_mean=has_any_moving_mean(margin_rows),
        correlation=CorrelationModel(
            **model.estimates, lag_autocorrelation=simulation.lag_autocorrelation
        ),
        observations=len(simulation.history.shocks),
        periods_per_year=periods_per_year,
        paths=inputs.path_count,
        seed=request.seed,
    )
    tables |= build_price_change_tables(dict(zip(panel.labels, panel.series, strict=True)))
    tables["contributions"] = build_contribution_table(horizons)
    tables["correlations"] = build_correlation_table(panel.labels, model)
    if scenarios:
        tables["scenarios"] = scenario_table
    return JobOutput(
        result=result,
        tables=tables,
        recomputable_tables=frozenset(
            name
            for name in tables.keys() & _RECOMPUTABLE_TABLES
            if tables[name].estimated_size() > _MAX_ARCHIVED_TABLE_BYTES
        ),
        warnings=backtest.build_warnings() if backtest else [],
        portfolio_summary=ReportSummary.from_horizons(
            result.horizons, last_date=result.last_date, value=result.value, limits=result.limits
        ),
    )


def _run_backtest(
    inputs: RiskReportInputs, margin_rows: PartialResult, context: ExecutionContext
) -> tuple[RiskBacktest | None, dict[str, pl.DataFrame]]:
    """Return the backtest and its table by name, or neither if too few bars can be tested."""
    if not inputs.origins:
        return None, {}
    panel = inputs.panel
    bars, history = backtest_portfolio(
        panel.returns,
        unpack_margins(margin_rows, ROLLING_FIT),
        inputs.origins,
        panel.positions,
        inputs.request.levels,
        context,
    )
    if len(bars) < 2:
        return None, {}
    tests = history.run_tests()
    times = panel.time_index[bars]
    backtest = RiskBacktest(
        in_sample=False,
        observations=tests.observations,
        first_date=times[0] if isinstance(times[0], date) else None,
        levels=tests.levels,
        short_levels=tests.short_levels,
        refit_bars=inputs.request.refit_bars,
        fits=len(inputs.origins),
    )
    return backtest, {"backtest": pl.DataFrame({times.name: times} | history.build_columns())}


def _run_scenarios(
    inputs: RiskReportInputs, model: JointModel, context: ExecutionContext
) -> tuple[list[ScenarioResult], pl.DataFrame]:
    return run_scenarios(
        inputs.scenarios,
        StressTest(model, inputs.panel.positions),
        [holding.label for holding in inputs.holdings],
        inputs.request.value,
        inputs.panel.returns.periods_per_year,
        context,
    )


def _build_simulation(
    inputs: RiskReportInputs, model: JointModel, margins: list[Margin], context: ExecutionContext
) -> RiskSimulation:
    request = inputs.request
    estimator = request.build_margin_estimator()
    return RiskSimulation.from_model(
        model,
        inputs.panel.positions,
        [estimator.build_innovation_filter(margin) for margin in margins],
        context,
        horizons=request.horizon,
        path_count=inputs.path_count,
        seed=request.seed,
    )


def _explain_change(
    inputs: RiskReportInputs,
    simulation: RiskSimulation,
    horizons: list[PortfolioHorizon],
    holdings: list[HoldingSummary],
    context: ExecutionContext,
) -> RiskChange | None:
    """Compare the report with its baseline, by way of the earlier weights under today's model."""
    if (baseline := inputs.request.baseline) is None:
        return None
    untraded_horizons = horizons
    if (weights := inputs.changed_baseline_weights) is not None:
        untraded_horizons = allocate_risk(
            simulation.replace_weights(weights, context),
            [baseline.level],
            inputs.panel.returns.periods_per_year,
            [holding.label for holding in holdings],
            context,
        )
    return compute_risk_change(baseline, holdings, horizons, untraded_horizons)


def _evaluate_trades(
    inputs: RiskReportInputs, simulation: RiskSimulation, context: ExecutionContext
) -> list[TradeResult]:
    """Measure the risk after each proposed trade, with the random numbers of `simulation`."""
    request = inputs.request
    model = simulation.history.model
    labels = [holding.label for holding in inputs.holdings]
    results = []
    for index, trade in enumerate(request.trades):
        covariance = simulation.positions.combine_covariance(model.next_covariance)
        weights = call_interruptibly(
            partial(compute_trade_weights, trade, inputs.holdings, covariance), context
        )
        with context.enter_stage(1 / len(request.trades)):
            horizons = measure_risk(
                simulation.replace_weights(weights, context),
                request.levels,
                inputs.panel.returns.periods_per_year,
                context,
            )
        results.append(
            TradeResult(
                name=get_trade_name(trade, index),
                weights=dict(zip(labels, weights.tolist(), strict=True)),
                turnover=np.abs(weights - simulation.positions.weights).sum(),
                horizons=_add_money(horizons, request.value),
            )
        )
    return results


def _add_money[Figures: Horizon](horizons: list[Figures], value: float | None) -> list[Figures]:
    return [horizon.add_money(value) for horizon in horizons] if value else horizons
