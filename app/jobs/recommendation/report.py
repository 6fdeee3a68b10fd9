"""The report of a recommendation."""

from volvane.app.jobs.aspi_map.charts import ASPI_CHART
from volvane.app.jobs.backtest.labels import define_strategies, format_strategy_titles
from volvane.app.jobs.backtest.report import build_performance_table
from volvane.app.jobs.calibration.charts import DIAGNOSTIC_CHARTS, STATES_CHART
from volvane.app.jobs.calibration.report import build_parameter_table, build_rate_metrics
from volvane.app.jobs.recommendation.schemas import Evidence, RecommendationResult
from volvane.app.schemas.trading import PAPER_INVESTED_FRACTION
from volvane.app.web.formatting import (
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
from volvane.core.analysis.alpha_verdict import HIGH_CASH_RATE, MIN_ALPHA
from volvane.core.analysis.verdict import SIGNIFICANCE_LEVEL

_TIMING_RULE_METRIC = SummaryMetric(
    label="Judged by", value="The earlier timing rule", detail="Run it again for the alpha rule"
)


# A stored reason may end with sentences about the paper's experiment, which start with this.
_PAPER_REASON_START = "The paper's answer,"


def build_recommendation_report(result: RecommendationResult) -> Report:
    """Report the verdict and its evidence, then the paper's experiment and the fitted model."""
    if result.verdict_rule == "alpha":
        metrics = _build_alpha_metrics(result.evidence)
        evidence_table = _build_alpha_table(result)
    else:
        metrics = [_TIMING_RULE_METRIC]
        evidence_table = _build_timing_table(result.evidence)
    backtest = result.backtest
    date_range = format_date_range(backtest.first_date, backtest.last_date)
    return Report(
        headline=_format_headline(result),
        verdict=result.verdict,
        reason=result.reason.partition(_PAPER_REASON_START)[0].strip(),
        metrics=[*metrics, SummaryMetric("Years tested", f"{backtest.years:.1f}", date_range)],
        tables=[evidence_table, build_performance_table(backtest)],
        sections=[_build_model_section(result), _build_paper_section(result)],
    )


def _format_headline(result: RecommendationResult) -> str:
    best_label = result.evidence.best_strategy
    if result.verdict == "active" and best_label:
        title = format_strategy_titles(result.backtest.strategies)[best_label]
        return f"Trading paid: the strategy {title} beat holding by more than luck explains."
    return "Hold: this history gives no good evidence that trading beats holding."


def _build_model_section(result: RecommendationResult) -> ReportSection:
    drift = result.evidence.moving_drift
    return ReportSection(
        title="The fitted model",
        text="The verdict rests on the history alone. This model describes the asset's risk, and "
        "simulates the prices of the experiment below.",
        metrics=[
            *build_rate_metrics(result.calibration),
            SummaryMetric(
                label="Moving drift",
                value="Detected" if drift.detected else "Not detected",
                detail=f"p-value {format_p_value(drift.p_value)}",
            ),
        ],
        tables=[build_parameter_table(result.calibration)],
        charts=[STATES_CHART.name, "drift", *(chart.name for chart in DIAGNOSTIC_CHARTS)],
    )


def _build_paper_section(result: RecommendationResult) -> ReportSection:
    invested = f"{PAPER_INVESTED_FRACTION:.0%}"
    benchmarks = {
        f"Wins against {invested} invested": result.aspi.idle_cash,
        "Wins against holding": result.aspi.fully_invested,
        "Wins against the same exposure": result.aspi.same_exposure,
    }
    return ReportSection(
        title="The paper's experiment",
        text="This repeats the experiment of the paper that Volvane builds on, and is no part of "
        "the verdict. It trades the paper's own variant of MACD, not the one above, at no cost on "
        f"simulated prices. Its benchmark invests {invested} and leaves the rest as idle cash. The "
        f"paper calls an asset active if ASPI is above 50%, so it would say "
        f"{result.paper_answer.answer}. That mostly reflects how much is invested: the comparison "
        "at the same exposure shows what timing adds.",
        metrics=[
            build_estimate_metric(label, aspi, format_whole_percent)
            for label, aspi in benchmarks.items()
        ],
        charts=[ASPI_CHART.name],
    )


def _build_alpha_metrics(evidence: Evidence) -> list[SummaryMetric]:
    best = next(
        (
            candidate
            for candidate in evidence.strategies
            if candidate.label == evidence.best_strategy
        ),
        None,
    )
    if best is None or best.alpha is None:
        return []
    return [
        build_estimate_metric("Strongest alpha, a year", best.alpha, format_percent),
        SummaryMetric(
            label="Its p-value",
            value=format_p_value(best.alpha_p_value),
            detail=f"allowing for {evidence.strategies_tried} tried",
        ),
    ]


def _build_alpha_table(result: RecommendationResult) -> ReportTable:
    performances = result.backtest.strategies
    titles = format_strategy_titles(performances)
    holding_sharpe = format_decimal(result.backtest.benchmarks.fully_invested.sharpe)
    return ReportTable(
        title="Evidence against holding",
        header=("Strategy", "Alpha a year", "p-value", "Beta", "Sharpe", "Passes"),
        rows=[
            (
                titles[candidate.label],
                format_estimate(candidate.alpha, format_percent),
                format_p_value(candidate.alpha_p_value),
                format_decimal(candidate.beta),
                format_decimal(performance.sharpe),
                "yes" if candidate.beats_holding else "no",
            )
            for candidate, performance in zip(result.evidence.strategies, performances, strict=True)
        ],
        note=f"The alpha rule passes a strategy with a p-value of at most {SIGNIFICANCE_LEVEL}, an "
        f"alpha of at least {MIN_ALPHA:.1%} a year and a Sharpe ratio above holding's "
        f"{holding_sharpe}, all after costs. With no cash rate, that is with cash at 0% and at "
        f"{HIGH_CASH_RATE:.0%}.",
        terms=define_strategies(performances),
    )


def _build_timing_table(evidence: Evidence) -> ReportTable:
    return ReportTable(
        title="Evidence of timing",
        header=("Strategy", "Timing t", "Extra growth a year", "Simulated wins", "Skill"),
        rows=[
            (
                candidate.label,
                format_decimal(candidate.timing_t),
                format_estimate(candidate.extra_growth, format_percent),
                format_whole_percent(
                    candidate.aspi.same_exposure.estimate if candidate.aspi else None
                ),
                "yes" if candidate.timing_skill else "no",
            )
            for candidate in evidence.strategies
        ],
        note="The earlier timing rule judged this result, and it ignores risk. It compares each "
        "strategy with a constant mix at its mean exposure, and needs a t above "
        f"{evidence.critical_t:.2f} and extra growth above zero after costs.",
    )
