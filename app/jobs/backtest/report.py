"""The report of a backtest."""

from collections.abc import Callable

from volvane.app.jobs.backtest.labels import define_strategies, format_strategy_titles
from volvane.app.jobs.backtest.schemas import (
    BacktestResult,
    CurvePerformance,
    Drawdown,
    Performance,
    StrategyPerformance,
    TearSheet,
    WalkForward,
)
from volvane.app.jobs.backtest.tear_sheet_charts import TEAR_SHEET_CHARTS
from volvane.app.web.formatting import (
    MISSING,
    Report,
    ReportSection,
    ReportTable,
    SummaryMetric,
    build_estimate_metric,
    format_date_range,
    format_decimal,
    format_estimate,
    format_p_value,
    format_percent,
    format_whole_percent,
)
from volvane.core.analysis.verdict import SIGNIFICANCE_LEVEL

_MAX_STRATEGY_ROWS = 20
_CURVE_HEADER = ("Return", "Volatility", "Sharpe", "Sortino", "Calmar", "Drawdown", "Exposure")


def build_backtest_report(result: BacktestResult) -> Report:
    """Report whether any strategy beat holding, then the evidence and the details."""
    titles = format_strategy_titles(result.strategies)
    best = max(result.strategies, key=lambda strategy: strategy.total_return)
    holding = result.benchmarks.fully_invested
    metrics = [
        SummaryMetric("Best return", format_percent(best.total_return), titles[best.label]),
        SummaryMetric("Holding's return", format_percent(holding.total_return)),
        *_build_evidence_metrics(result),
        SummaryMetric(
            "Years", f"{result.years:.1f}", format_date_range(result.first_date, result.last_date)
        ),
    ]
    tables = [_build_evidence_table(result), build_performance_table(result)]
    if result.walk_forward:
        tables.append(_build_walk_forward_table(result, result.walk_forward))
    sections = []
    if sheet := result.tear_sheet:
        section = ReportSection(
            title=f"The highest return in detail: {titles[sheet.label]}",
            tables=_build_tear_sheet_tables(sheet),
            charts=[chart.name for chart in TEAR_SHEET_CHARTS],
        )
        sections.append(section)
    return Report(
        headline=_format_headline(result),
        reason=f"The highest return, {format_percent(best.total_return)} over "
        f"{result.years:.1f} years, is that of {titles[best.label]}, with a deepest drawdown of "
        f"{format_percent(best.max_drawdown)}. Holding returned "
        f"{format_percent(holding.total_return)}, with one of "
        f"{format_percent(holding.max_drawdown)}.",
        metrics=metrics,
        tables=tables,
        sections=sections,
    )


def _format_headline(result: BacktestResult) -> str:
    strongest = _sort_by_evidence(result.strategies)[0]
    title = format_strategy_titles(result.strategies)[strongest.label]
    count = len(result.strategies)
    if strongest.alpha is None or strongest.alpha_p_value is None:
        skilled_count = sum(strategy.timing_skill for strategy in result.strategies)
        return f"Strategies that timed the market beyond luck: {skilled_count:,} of {count:,}."
    p_value = f"p-value {format_p_value(strongest.alpha_p_value)}"
    if strongest.alpha_p_value <= SIGNIFICANCE_LEVEL and strongest.alpha.estimate > 0:
        allowance = f", allowing for {count:,} tried" if count > 1 else ""
        return (
            f"The strategy {title} earned {format_percent(strongest.alpha.estimate)} a year beyond "
            f"its exposure to holding, which is more than luck explains ({p_value}{allowance})."
        )
    if count == 1:
        return f"The strategy {title} did not beat holding by more than luck explains ({p_value})."
    return (
        f"None of the {count:,} strategies beat holding by more than luck explains. "
        f"The strongest is {title} ({p_value})."
    )


def build_performance_table(result: BacktestResult) -> ReportTable:
    """List the strategies of `result` with the highest returns, then the benchmarks."""
    titles = format_strategy_titles(result.strategies)
    strategies = sorted(result.strategies, key=lambda strategy: -strategy.total_return)
    idle_cash = result.benchmarks.idle_cash
    portfolios: list[tuple[str, Performance]] = [
        *((titles[strategy.label], strategy) for strategy in strategies[:_MAX_STRATEGY_ROWS]),
        ("Holding, fully invested", result.benchmarks.fully_invested),
        ("Starting mix, never traded" if idle_cash.mean_exposure else "Cash", idle_cash),
    ]
    return ReportTable(
        title=f"Backtest {format_date_range(result.first_date, result.last_date)}".strip(),
        header=("", *_CURVE_HEADER, "Trades"),
        rows=[
            (title, *_format_curve(performance), str(performance.trades))
            for title, performance in portfolios
        ],
        note="Strategies are net of costs." + _format_row_limit(result, "returns"),
    )


def _build_evidence_metrics(result: BacktestResult) -> list[SummaryMetric]:
    strongest = _sort_by_evidence(result.strategies)[0]
    if strongest.alpha is None:
        return []
    return [
        build_estimate_metric("Strongest alpha, a year", strongest.alpha, format_percent),
        SummaryMetric(
            label="Its p-value",
            value=format_p_value(strongest.alpha_p_value),
            detail=f"allowing for {len(result.strategies):,} tried",
        ),
    ]


def _build_evidence_table(result: BacktestResult) -> ReportTable:
    titles = format_strategy_titles(result.strategies)
    has_alphas = any(strategy.alpha for strategy in result.strategies)
    strategies = _sort_by_evidence(result.strategies)[:_MAX_STRATEGY_ROWS]
    columns: dict[str, Callable[[StrategyPerformance], str]] = {
        "Strategy": lambda strategy: titles[strategy.label]
    }
    if any(title != label for label, title in titles.items()):
        columns["In charts and files"] = lambda strategy: strategy.label
    if has_alphas:
        columns |= {
            "Alpha a year": lambda strategy: format_estimate(strategy.alpha, format_percent),
            "p-value": lambda strategy: format_p_value(strategy.alpha_p_value),
            "Beta": lambda strategy: format_decimal(strategy.beta),
        }
    else:
        columns["Timing t"] = lambda strategy: format_decimal(strategy.timing_t)
        columns["Its p-value"] = lambda strategy: format_p_value(strategy.timing_p)
    columns |= {
        "Return": lambda strategy: format_percent(strategy.total_return),
        "Same risk": lambda strategy: format_percent(
            strategy.same_risk.total_return if strategy.same_risk else None
        ),
        "Same exposure": lambda strategy: format_percent(strategy.same_exposure.total_return),
    }
    threshold = SIGNIFICANCE_LEVEL / (1 if has_alphas else len(result.strategies))
    return ReportTable(
        title="Against holding",
        header=[*columns],
        rows=[[format_cell(row) for format_cell in columns.values()] for row in strategies],
        note=f"Allowing for all the strategies tried, a p-value of {threshold:.2g} or less is "
        "evidence." + _format_row_limit(result, "evidence"),
        terms=define_strategies(strategies),
    )


def _build_walk_forward_table(result: BacktestResult, test: WalkForward) -> ReportTable:
    titles = format_strategy_titles(result.strategies)
    curves = {
        "Chosen from the past": test.selected,
        "Holding": test.fully_invested,
        f"Best in hindsight: {titles[test.hindsight_label]}": test.best_in_hindsight,
    }
    return ReportTable(
        title=f"Walk-forward {format_date_range(test.first_date, result.last_date)}".strip(),
        header=("", *_CURVE_HEADER),
        rows=[(title, *_format_curve(curve)) for title, curve in curves.items()],
        note=f"Choices: {test.choices:,}. Switches: {test.switches:,}, which cost "
        f"{format_percent(test.switch_costs)} of wealth. Alpha a year: "
        f"{format_estimate(test.alpha, format_percent)}. "
        f"The latest choice is {titles[test.latest_label]}.",
    )


def _build_tear_sheet_tables(sheet: TearSheet) -> list[ReportTable]:
    drawdown_table = ReportTable(
        title="Worst drawdowns",
        header=("Peak", "Trough", "Recovery", "Depth", "Bars down", "Bars to recover"),
        rows=[_format_drawdown(drawdown) for drawdown in sheet.drawdowns],
    )
    yearly_table = ReportTable(
        title="Returns by year",
        header=("Year", "Strategy", "Holding"),
        rows=[
            (str(row.year), format_percent(row.strategy), format_percent(row.fully_invested))
            for row in sheet.yearly_returns
        ],
        note="The first and the last year may be partial.",
    )
    return [table for table in (drawdown_table, yearly_table) if table.rows]


def _sort_by_evidence(strategies: list[StrategyPerformance]) -> list[StrategyPerformance]:
    """Sort by p-value and then by t statistic, with untestable strategies last."""
    return sorted(
        strategies,
        key=lambda strategy: (
            strategy.alpha_p_value is None,
            strategy.alpha_p_value or 0,
            -(strategy.alpha_t or strategy.timing_t or 0),
        ),
    )


def _format_row_limit(result: BacktestResult, criterion: str) -> str:
    if len(result.strategies) <= _MAX_STRATEGY_ROWS:
        return ""
    return (
        f" These are the {_MAX_STRATEGY_ROWS} of {len(result.strategies):,} strategies with the "
        f"best {criterion}."
    )


def _format_curve(performance: CurvePerformance) -> tuple[str, ...]:
    return (
        format_percent(performance.total_return),
        format_percent(performance.volatility),
        format_decimal(performance.sharpe),
        format_decimal(performance.sortino),
        format_decimal(performance.calmar),
        format_percent(performance.max_drawdown),
        format_whole_percent(performance.mean_exposure),
    )


def _format_drawdown(drawdown: Drawdown) -> tuple[str, ...]:
    recovery_bar = drawdown.recovery_bar
    return (
        str(drawdown.peak_date or drawdown.peak_bar),
        str(drawdown.trough_date or drawdown.trough_bar),
        str(drawdown.recovery_date or recovery_bar or "not yet"),
        format_percent(drawdown.depth),
        f"{drawdown.trough_bar - drawdown.peak_bar:,}",
        MISSING if recovery_bar is None else f"{recovery_bar - drawdown.trough_bar:,}",
    )
