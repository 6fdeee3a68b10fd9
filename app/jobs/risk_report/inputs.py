"""Loading a risk report's holdings, and estimating its cost."""

from collections import defaultdict
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission, OutputSizeEstimate
from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.forecast.schemas import MIN_TAIL_PATHS
from volvane.app.jobs.risk_report.changes import find_last_report, load_baseline
from volvane.app.jobs.risk_report.panel import PortfolioPanel, build_portfolio_panel
from volvane.app.jobs.risk_report.scenarios import ResolvedScenario, resolve_scenarios
from volvane.app.jobs.risk_report.schemas import RiskReportRequest
from volvane.app.jobs.risk_report.trades import validate_trades
from volvane.app.portfolios.limits import validate_limit_units
from volvane.app.portfolios.loader import ResolvedHolding, load_portfolio, resolve_holdings
from volvane.core.analysis.portfolio_risk.joint_model import estimate_joint_cpu_seconds
from volvane.core.analysis.portfolio_risk.simulation import estimate_simulation_cpu_seconds
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import FloatArray
from volvane.core.series import MIN_RETURN_COUNT

MAX_HORIZON = 504
_MAX_HORIZON_COUNT = 20
_MAX_LEVEL_COUNT = 10
_MAX_CONTRIBUTIONS = 120_000
_MAX_FITS = 500
_MAX_WARNINGS_PER_CODE = 3
_MIN_DEFAULT_PATHS = 20_000
_MAX_DEFAULT_PATHS = 100_000
_DEFAULT_ASSET_STEPS = 20_000_000
_MIN_TRAINING_BARS = 2 * MIN_RETURN_COUNT
_CONTRIBUTION_RELATIVE_COST = 0.2
_BYTES_PER_CONTRIBUTION = 100
_LOAD_SECONDS_PER_SERIES = 5e-3


@dataclass(frozen=True, kw_only=True)
class RiskReportInputs:
    """What a risk report runs on.

    Attributes:
        request: The request, with its portfolio, snapshots, scenarios and baseline resolved.
        holdings: The loaded holdings.
        panel: Their returns.
        scenarios: The moves of the assets in each scenario.
        path_count: The number of simulated paths.
        origins: The bars at which the backtest fits the model. Empty if there is no backtest.
        warnings: Those of loading.
        stored_portfolio: The portfolio that supplied the holdings. With its own, a request is a
            what-if, and stays out of that portfolio's history.
    """

    request: RiskReportRequest
    holdings: list[ResolvedHolding]
    panel: PortfolioPanel
    scenarios: list[ResolvedScenario]
    path_count: int
    origins: range
    warnings: list[Notice]
    stored_portfolio: str | None = None

    @property
    def changed_baseline_weights(self) -> FloatArray | None:
        """The weight of each of `holdings` in the baseline, if there is one and any differs."""
        if self.request.baseline is None:
            return None
        weights_by_label = {row.label: row.weight for row in self.request.baseline.holdings}
        weights = np.array([weights_by_label.get(row.label, 0.0) for row in self.holdings])
        return None if np.array_equal(weights, self.panel.positions.weights) else weights


@dataclass(frozen=True, kw_only=True)
class StageCosts:
    """The estimated CPU seconds of each stage of a risk report."""

    margins: float
    joint_model: float
    simulation: float
    change: float
    trades: float
    backtest: float

    @property
    def total(self) -> float:
        """The cost of the whole job."""
        return float(sum(astuple(self)))


def load_risk_report_inputs(database: Database, request: RiskReportRequest) -> RiskReportInputs:
    """Load the holdings of `request`, and resolve everything that could change later."""
    is_previous_implied = request.holdings is None and request.previous is None
    stored_portfolio = request.portfolio if request.holdings is None else None
    if stored_portfolio:
        request = _add_stored_portfolio(database, request, stored_portfolio)
    request = _add_limit_figures(request)
    _validate_figure_counts(request)
    portfolio = resolve_holdings(
        database, request.holdings or (), value=request.value, is_percent=request.percent
    )
    validate_limit_units(request.limits, portfolio.value)
    validate_trades(request.trades, portfolio.holdings)
    panel = build_portfolio_panel(portfolio.holdings)
    scenarios = resolve_scenarios(request.scenarios, panel)
    warnings = _condense_warnings(portfolio.warnings) + panel.warnings
    path_count = _select_path_count(request, panel.returns.asset_count)
    resolved_fields: dict[str, Any] = {
        "paths": path_count,
        "holdings": [holding.request for holding in portfolio.holdings],
        "percent": False,
        "value": portfolio.value,
        "scenarios": [scenario.request for scenario in scenarios],
    }
    if request.previous and not request.baseline:
        baseline = load_baseline(database, request.previous, request)
        if baseline is None and not is_previous_implied:
            raise InputError(
                "That report has no horizon and level in common with this one.", field="previous"
            )
        resolved_fields |= {"baseline": baseline, "previous": baseline and request.previous}
    origins = _select_origins(request, panel)
    if request.holdout and not origins:
        message = "There is no backtest: the history is too short."
        warnings.append(Notice(code="no_backtest", message=message))
    return RiskReportInputs(
        request=request.model_copy(update=resolved_fields),
        holdings=portfolio.holdings,
        panel=panel,
        scenarios=scenarios,
        path_count=path_count,
        origins=origins,
        warnings=warnings,
        stored_portfolio=stored_portfolio,
    )


def estimate_stage_costs(inputs: RiskReportInputs) -> StageCosts:
    """Estimate the CPU time of each stage of the report on `inputs`."""
    request = inputs.request
    returns = inputs.panel.returns
    estimator = request.build_margin_estimator()
    asset_count = returns.asset_count
    mean_length = int(np.count_nonzero(~np.isnan(returns.log_returns))) // asset_count
    fit_counts = (1, len(inputs.origins)) if inputs.origins else (1,)
    joint_seconds = estimate_joint_cpu_seconds(returns.bar_count, asset_count)
    simulation_seconds = estimate_simulation_cpu_seconds(
        max(asset_count, len(inputs.holdings) // 4),
        request.horizon[-1],
        inputs.path_count,
        estimator.relative_step_cost,
    )
    allocation_seconds = simulation_seconds * (1 + _CONTRIBUTION_RELATIVE_COST)
    return StageCosts(
        margins=asset_count
        * sum(estimator.estimate_cpu_seconds(mean_length, count) for count in fit_counts),
        joint_model=joint_seconds,
        simulation=allocation_seconds,
        change=0 if inputs.changed_baseline_weights is None else allocation_seconds,
        trades=len(request.trades) * (simulation_seconds + joint_seconds),
        backtest=len(inputs.origins) * joint_seconds,
    )


def estimate_risk_report_cost(inputs: RiskReportInputs) -> JobSubmission:
    """Return the resolved request with its cost. Each asset's margin is a chunk."""
    request = inputs.request
    asset_count = inputs.panel.returns.asset_count
    byte_count = 4 * asset_count**2 + _BYTES_PER_CONTRIBUTION * _count_contributions(request)
    return JobSubmission(
        request=request,
        cpu_seconds=estimate_stage_costs(inputs).total + _LOAD_SECONDS_PER_SERIES * asset_count,
        warnings=inputs.warnings,
        model=request.model,
        portfolio=inputs.stored_portfolio,
        chunk_count=asset_count,
        output_size=OutputSizeEstimate(byte_count=byte_count, field="holdings"),
    )


def _add_stored_portfolio(
    database: Database, request: RiskReportRequest, name: str
) -> RiskReportRequest:
    """Return `request` with the definition and the last report of the portfolio `name`."""
    definition = load_portfolio(database, name)
    return request.model_copy(
        update={
            "holdings": definition.holdings,
            "percent": definition.percent,
            "value": request.value or definition.value,
            "limits": request.limits or definition.limits,
            "previous": request.previous or find_last_report(database, name),
        }
    )


def _add_limit_figures(request: RiskReportRequest) -> RiskReportRequest:
    """Return `request` with its limits' horizons and levels. Drop a baseline that is outdated."""
    horizons = {*request.horizon, *(limit.horizon for limit in request.limits)}
    levels = {*request.levels}
    levels |= {limit.level for limit in request.limits if limit.measure != "volatility"}
    baseline = request.baseline
    if baseline and not (
        baseline.job == request.previous
        and baseline.horizon in horizons
        and baseline.level in levels
    ):
        request = request.model_copy(update={"baseline": None})
    return request.model_copy(update={"horizon": sorted(horizons), "levels": sorted(levels)})


def _select_path_count(request: RiskReportRequest, asset_count: int) -> int:
    """Return `request.paths` or its default, and at least what the highest level needs."""
    affordable_count = round(_DEFAULT_ASSET_STEPS // (asset_count * request.horizon[-1]), -3)
    default_count = min(max(affordable_count, _MIN_DEFAULT_PATHS), _MAX_DEFAULT_PATHS)
    return max(request.paths or default_count, round(MIN_TAIL_PATHS / (1 - request.levels[-1])))


def _condense_warnings(warnings: list[Notice]) -> list[Notice]:
    """Merge `warnings` that many series share. Each message starts with its series' name."""
    warnings_by_code: dict[str, list[Notice]] = defaultdict(list)
    for warning in warnings:
        warnings_by_code[warning.code].append(warning)
    condensed = []
    for code, group in warnings_by_code.items():
        if len(group) <= _MAX_WARNINGS_PER_CODE:
            condensed += group
            continue
        first_warning, *other_warnings = group
        subjects = ", ".join(warning.message.partition(": ")[0] for warning in other_warnings)
        message = f"{first_warning.message} Warnings of this kind also apply to {subjects}."
        condensed.append(Notice(code=code, message=message))
    return condensed


def _count_contributions(request: RiskReportRequest) -> int:
    return len(request.holdings or ()) * len(request.horizon) * len(request.levels)


def _validate_figure_counts(request: RiskReportRequest) -> None:
    for value, limit, quantity, field in (
        (request.horizon[-1], MAX_HORIZON, "The longest horizon", "horizon"),
        (len(request.horizon), _MAX_HORIZON_COUNT, "The number of horizons, with limits", "limits"),
        (len(request.levels), _MAX_LEVEL_COUNT, "The number of levels, with limits", "limits"),
        (
            _count_contributions(request),
            _MAX_CONTRIBUTIONS,
            "holdings * horizons * levels",
            "horizon",
        ),
    ):
        validate_limit(value, limit=limit, quantity=quantity, field=field)


def _select_origins(request: RiskReportRequest, panel: PortfolioPanel) -> range:
    """Return the bars of the backtest's fits, in the last `request.holdout` of the history."""
    bar_count = panel.returns.bar_count
    first_origin = max(bar_count - round(request.holdout * bar_count), _MIN_TRAINING_BARS)
    if bar_count - first_origin < 2:
        return range(0)
    origins = range(first_origin, bar_count, request.refit_bars or bar_count)
    validate_limit(
        len(origins), limit=_MAX_FITS, quantity="The number of refits", field="refit_bars"
    )
    return origins
