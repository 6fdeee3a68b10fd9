"""The text of a risk report."""

from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote

from volvane.app.jobs.forecast.report_blocks import (
    build_backtest_section,
    build_horizon_table,
    build_risk_headline,
    build_risk_metrics,
    describe_backtest,
    describe_shortfall,
    format_amount,
    format_horizon,
    format_level,
    format_loss,
)
from volvane.app.jobs.risk_report.results import RiskChange, RiskReportResult
from volvane.app.portfolios.limits import build_limit_table, format_limit_subject
from volvane.app.web.formatting import (
    MISSING,
    Report,
    ReportLink,
    ReportSection,
    ReportTable,
    SummaryMetric,
    build_estimate_metric,
    format_date_range,
    format_decimal,
    format_interval,
    format_percent,
    format_whole_percent,
)
from volvane.core.analysis.moving_mean import MOVING_MEAN_NAME

MAX_LISTED_HOLDINGS = 20
_MIN_REPORTED_AUTOCORRELATION = 0.02
_MIN_VALUE_WITHOUT_DECIMALS = 100_000

type _LossFormatter = Callable[[float | None], str]


def build_risk_report(result: RiskReportResult) -> Report:
    """Report the risk at the last horizon and highest level, then where it comes from."""
    horizon = result.horizons[-1]
    has_risk = horizon.volatility.estimate > 0
    headline = "The portfolio has no risk: its positions cancel, or their prices never move."
    if has_risk:
        headline = build_risk_headline(horizon, result.portfolio or "the portfolio")
    unit_note = f"Losses are {'in money' if result.value else 'shares of the portfolio'}."
    tables = [replace(build_horizon_table(result.horizons), note=unit_note)]
    if result.limits:
        tables.append(build_limit_table(result.limits))
    sections = [
        _build_contribution_section(result),
        result.change and _build_change_section(result, result.change),
        _build_scenario_section(result) if result.scenarios else None,
        _build_trade_section(result) if result.trades else None,
        _build_diversification_section(result),
        build_backtest_section(result.backtest) if result.backtest else None,
    ]
    links = []
    if result.portfolio:
        links.append(
            ReportLink(result.portfolio, f"/portfolios/{quote(result.portfolio, safe='')}")
        )
    return Report(
        headline=headline,
        reason=" ".join(_list_reasons(result)) if has_risk else "",
        assumptions=_list_assumptions(result),
        links=links,
        metrics=build_risk_metrics(horizon),
        tables=tables,
        sections=[section for section in sections if section],
    )


def _list_reasons(result: RiskReportResult) -> list[str]:
    risk = result.horizons[-1].risk[-1]
    reasons = [describe_shortfall(risk)]
    shortfall = risk.expected_shortfall.estimate
    if len(risk.contributions) > 1 and shortfall > 0:
        largest = max(risk.contributions, key=lambda row: row.expected_shortfall)
        fraction = format_whole_percent(largest.expected_shortfall / shortfall)
        reasons.append(f"The largest source is {largest.label}, with {fraction} of that loss.")
    reasons += [
        f"The {format_limit_subject(check)} exceeds its limit."
        for check in result.limits
        if check.is_exceeded
    ]
    if result.backtest:
        reasons.append(describe_backtest(result.backtest))
    return reasons


def _list_assumptions(result: RiskReportResult) -> list[str]:
    origin = f" at the close of {result.last_date}" if result.last_date else ""
    assumptions = [
        f"The positions are those{origin or ' given'}, and are not rebalanced. Cash earns nothing.",
        f"{_describe_models(result)} The tails come from {result.observations:,} past bars.",
        "Intervals are 95%, and allow for the length of the history and for Monte Carlo error.",
    ]
    if abs(result.correlation.lag_autocorrelation) > _MIN_REPORTED_AUTOCORRELATION:
        assumptions.append(
            "Some prices follow others a bar late, as when markets close at different hours. "
            "Horizons over one bar allow for that."
        )
    return assumptions


def _describe_models(result: RiskReportResult) -> str:
    names = {asset.model for asset in result.assets}
    sentences = [f"Each asset has its own {name} model." for name in names - {MOVING_MEAN_NAME}]
    if MOVING_MEAN_NAME in names:
        sentences.append("Money-market assets follow a moving mean, from their latest rate.")
    return " ".join(sentences)


def _select_loss_formatter(result: RiskReportResult, *, is_signed: bool = False) -> _LossFormatter:
    """Return a formatter of fractions of the portfolio, which shows money if its value is known."""

    def format_fraction(loss: float | None) -> str:
        if loss is None:
            return MISSING
        if result.value is None:
            text = format_loss(loss)
        elif result.value < _MIN_VALUE_WITHOUT_DECIMALS:
            text = format_amount(loss * result.value)
        else:
            text = f"{loss * result.value:z,.0f}"
        return f"+{text}" if is_signed and loss > 0 else text

    return format_fraction


def _format_scope(result: RiskReportResult, bar_count: int, level: float) -> str:
    horizon = next(horizon for horizon in result.horizons if horizon.horizon == bar_count)
    return f"{format_level(level)}, {format_horizon(horizon)}"


def _describe_omissions(row_count: int, location: str) -> str:
    if row_count <= MAX_LISTED_HOLDINGS:
        return ""
    return f" These are the {MAX_LISTED_HOLDINGS} largest of {row_count:,}; {location} has all."


def _build_contribution_section(result: RiskReportResult) -> ReportSection:
    horizon = result.horizons[-1]
    risk = horizon.risk[-1]
    format_part = _select_loss_formatter(result)
    shortfall = risk.expected_shortfall.estimate
    pairs = sorted(
        zip(result.holdings, risk.contributions, strict=True),
        key=lambda pair: -abs(pair[1].expected_shortfall),
    )
    table = ReportTable(
        title=f"Contributions, {_format_scope(result, horizon.horizon, risk.level)}",
        header=("Holding", "Weight", "Own volatility", "VaR", "ES", "Share of ES"),
        rows=[
            (
                holding.label,
                format_percent(holding.weight),
                format_percent(holding.volatility),
                format_part(part.value_at_risk),
                format_part(part.expected_shortfall),
                format_percent(part.expected_shortfall / shortfall if shortfall > 0 else None),
            )
            for holding, part in pairs[:MAX_LISTED_HOLDINGS]
        ],
        note="A holding's contribution is its mean loss when the portfolio loses that much. A "
        "negative one is a hedge." + _describe_omissions(len(pairs), "the table contributions"),
    )
    return ReportSection(
        title="Where the risk comes from", tables=[table], charts=["contributions"]
    )


def _build_change_section(result: RiskReportResult, change: RiskChange) -> ReportSection:
    format_change = _select_loss_formatter(result, is_signed=True)
    scope = _format_scope(result, change.horizon, change.level)
    rows = sorted(change.holdings, key=lambda row: -abs(row.from_weights + row.from_market))
    from_weights = sum(row.from_weights for row in rows)
    table = ReportTable(
        title=f"Change in expected shortfall, {scope}",
        header=("Holding", "Weight before", "Weight now", "From the weights", "From the market"),
        rows=[
            (
                row.label,
                format_percent(row.previous_weight),
                format_percent(row.weight),
                format_change(row.from_weights),
                format_change(row.from_market),
            )
            for row in rows[:MAX_LISTED_HOLDINGS]
        ],
        note="The market's part is the change that there would have been at the earlier weights."
        + _describe_omissions(len(rows), "the result"),
    )
    return ReportSection(
        title="What changed",
        text=f"Since the report of {change.previous_date}." if change.previous_date else "",
        metrics=[
            SummaryMetric("Change in volatility", f"{100 * change.volatility:+z.1f} points"),
            SummaryMetric("Change in value at risk", format_change(change.value_at_risk), scope),
            SummaryMetric(
                "Change in expected shortfall",
                format_change(change.expected_shortfall),
                f"{format_change(from_weights)} from the weights",
            ),
        ],
        tables=[table],
    )


def _build_scenario_section(result: RiskReportResult) -> ReportSection:
    format_part = _select_loss_formatter(result)
    table = ReportTable(
        title="Loss in each scenario",
        header=("Scenario", "Dates", "Loss", "Interval", "Weight estimated"),
        rows=[
            (
                scenario.name,
                format_date_range(scenario.start, scenario.end) or MISSING,
                format_part(scenario.loss.estimate),
                format_interval(scenario.loss.lower, scenario.loss.upper, format_part),
                format_whole_percent(scenario.estimated_weight),
            )
            for scenario in sorted(result.scenarios, key=lambda row: -row.loss.estimate)
        ],
        note="A negative loss is a gain. An asset with no given or recorded move is estimated from "
        "the others, at today's volatilities and correlations.",
    )
    return ReportSection(title="Scenarios", tables=[table], charts=["scenarios"])


def _build_trade_section(result: RiskReportResult) -> ReportSection:
    format_part = _select_loss_formatter(result)
    format_change = _select_loss_formatter(result, is_signed=True)
    horizon = result.horizons[-1]
    shortfall = horizon.risk[-1].expected_shortfall.estimate
    outcomes = [("Now", 0.0, horizon)]
    trade_outcomes = [(trade.name, trade.turnover, trade.horizons[-1]) for trade in result.trades]
    scope = _format_scope(result, horizon.horizon, horizon.risk[-1].level)
    risk_table = ReportTable(
        title=f"Risk after each trade, {scope}",
        header=("Trade", "Turnover", "Volatility", "VaR", "ES", "Change in ES"),
        rows=[
            (
                name,
                format_percent(turnover),
                format_percent(figures.volatility.estimate),
                format_part(figures.risk[-1].value_at_risk.estimate),
                format_part(figures.risk[-1].expected_shortfall.estimate),
                format_change(figures.risk[-1].expected_shortfall.estimate - shortfall),
            )
            for name, turnover, figures in (*outcomes, *trade_outcomes)
        ],
    )
    holdings = sorted(
        result.holdings,
        key=lambda row: -max(abs(trade.weights[row.label] - row.weight) for trade in result.trades),
    )
    weight_table = ReportTable(
        title="Weights after each trade",
        header=("Holding", "Now", *(trade.name for trade in result.trades)),
        rows=[
            (
                row.label,
                format_percent(row.weight),
                *(format_percent(trade.weights[row.label]) for trade in result.trades),
            )
            for row in holdings[:MAX_LISTED_HOLDINGS]
        ],
        note="In order of the size of the change."
        + _describe_omissions(len(holdings), "the result"),
    )
    return ReportSection(title="Proposed trades", tables=[risk_table, weight_table])


def _build_diversification_section(result: RiskReportResult) -> ReportSection:
    diversification = result.diversification
    metrics = [
        SummaryMetric(
            "Undiversified volatility",
            format_percent(diversification.undiversified_volatility),
            "if all holdings lost together",
        )
    ]
    if diversification.ratio:
        metrics.append(
            build_estimate_metric("Diversification ratio", diversification.ratio, format_decimal)
        )
    if diversification.effective_holdings:
        metrics.append(
            SummaryMetric(
                "Effective holdings",
                f"{diversification.effective_holdings:,.1f}",
                f"of {len(result.holdings):,}",
            )
        )
    return ReportSection(title="Diversification", metrics=metrics, charts=["correlations"])
