"""The parts of a report on risk, which forecasts and the risk reports of portfolios share."""

from collections.abc import Sequence

from volvane.app.web.formatting import (
    MISSING,
    ReportSection,
    ReportTable,
    SummaryMetric,
    build_estimate_metric,
    format_p_value,
    format_percent,
)
from volvane.core.analysis.forecast import Horizon, Risk
from volvane.core.analysis.var_backtest import Coverage, HorizonBacktest, RiskBacktest

_SMALL_LOSS = 0.1
_LARGE_AMOUNT = 1000
_BAR_NAMES = ((240, 370, "day"), (50, 54, "week"), (11.5, 12.5, "month"))  # by bars per year


def format_level(level: float) -> str:
    """Format the confidence `level` as a percentage, such as 97.5%."""
    return f"{100 * level:g}%"


def format_loss(loss: float | None) -> str:
    """Format the fraction `loss` as a percentage, with two decimals if it is small."""
    return f"{loss:z.2%}" if loss and abs(loss) < _SMALL_LOSS else format_percent(loss)


def format_amount(amount: float | None) -> str:
    """Format an `amount` of money, without decimals if it is large."""
    if amount is None:
        return MISSING
    return f"{amount:,.0f}" if abs(amount) >= _LARGE_AMOUNT else f"{amount:z,.2f}"


def format_horizon(horizon: Horizon) -> str:
    """Format the length of `horizon`, such as "10 days", in bars if their length has no name."""
    bars_per_year = horizon.horizon / horizon.years
    names = (name for lower, upper, name in _BAR_NAMES if lower <= bars_per_year <= upper)
    return f"{horizon.horizon:,} {next(names, 'bar')}{'s' if horizon.horizon > 1 else ''}"


def build_risk_headline(horizon: Horizon, subject: str = "a long position") -> str:
    """State the value at risk of `subject` at the highest level of `horizon`, as one sentence."""
    risk = horizon.risk[-1]
    period = format_horizon(horizon).removeprefix("1 ")
    outcome = "gaining less" if risk.value_at_risk.estimate < 0 else "losing more"
    return (
        f"Over the next {period}, {subject} has a {format_level(round(1 - risk.level, 10))} "
        f"chance of {outcome} than {_format_size(risk, 'value_at_risk')}."
    )


def describe_shortfall(risk: Risk) -> str:
    """State the expected shortfall of `risk`, as the sentence after `build_risk_headline`."""
    verb = "gain" if risk.expected_shortfall.estimate < 0 else "lose"
    return f"If it does, expect to {verb} {_format_size(risk, 'expected_shortfall')}."


def _format_size(risk: Risk, measure: str) -> str:
    """Format the size of the field `measure` of `risk` as a percentage, after any amount."""
    percentage = format_loss(abs(getattr(risk, measure).estimate))
    if risk.money is None:
        return percentage
    return f"{format_amount(abs(getattr(risk.money, measure).estimate))} ({percentage})"


def describe_backtest(backtest: RiskBacktest) -> str:
    """State how the one-bar forecasts fared at the highest level, with any test that they fail."""
    coverage = backtest.levels[-1]
    sample = "returns that the fit had seen" if backtest.in_sample else "past returns"
    outcome = "which fails the backtest"
    if not backtest.is_rejected(coverage):
        outcome = "which passes the backtest"
    elif coverage.independence.p_value < coverage.kupiec.p_value:
        outcome = "and the breaches came in clusters, which fails the backtest"
    sentences = [
        f"On {backtest.observations:,} {sample}, the one-bar {format_level(coverage.level)} value "
        f"at risk was breached {coverage.breaches:,} time{'' if coverage.breaches == 1 else 's'} "
        f"against {coverage.expected:,.1f} expected, {outcome}."
    ]
    if coverage.acerbi_szekely and coverage.acerbi_szekely.p_value < backtest.test_threshold:
        sentences.append("The expected shortfall understated those losses.")
    if backtest.short_levels and backtest.is_rejected(backtest.short_levels[-1]):
        sentences.append("The value at risk of a short position fails the backtest.")
    if backtest.build_horizon_warnings():
        sentences.append("Over the longest horizon, the value at risk was breached too often.")
    return " ".join(sentences)


def build_risk_metrics(horizon: Horizon) -> list[SummaryMetric]:
    """Return the volatility of `horizon`, and its losses at the highest level, with intervals."""
    risk = horizon.risk[-1]
    period = format_horizon(horizon)
    scope = f"{format_level(risk.level)}, {period}"
    losses = risk.money or risk
    formatter = format_amount if risk.money else format_loss
    return [
        build_estimate_metric(f"Volatility, {period}", horizon.volatility, format_percent),
        build_estimate_metric(f"Value at risk, {scope}", losses.value_at_risk, formatter),
        build_estimate_metric(f"Expected shortfall, {scope}", losses.expected_shortfall, formatter),
    ]


def build_horizon_table(horizons: Sequence[Horizon], *, is_short: bool = False) -> ReportTable:
    """Tabulate the losses of the long or the short position, in money if `horizons` have it."""
    prefix = "short_" if is_short else ""
    measures = {"VaR": f"{prefix}value_at_risk", "ES": f"{prefix}expected_shortfall"}
    has_money = horizons[0].risk[0].money is not None
    formatter = format_amount if has_money else format_loss
    return ReportTable(
        title="Risk of a short position" if is_short else "Risk by horizon",
        header=(
            "Horizon",
            "Volatility",
            *(
                f"{label} {format_level(risk.level)}"
                for label in measures
                for risk in horizons[0].risk
            ),
        ),
        rows=[
            (
                format_horizon(horizon),
                format_percent(horizon.volatility.estimate),
                *(
                    formatter(getattr(risk.money or risk, measure).estimate)
                    for measure in measures.values()
                    for risk in horizon.risk
                ),
            )
            for horizon in horizons
        ],
        note=f"Losses are {'in money, on' if has_money else 'shares of'} a "
        f"{'short' if is_short else 'long'} position.",
    )


def build_backtest_section(backtest: RiskBacktest) -> ReportSection:
    """Return the tests of `backtest` at one bar and at the longest horizon, with its charts."""
    if backtest.in_sample:
        method = "In sample: the parameters were fitted to these very returns, which flatters them."
    elif backtest.refit_bars:
        method = (
            "Each forecast used only the prices before it. The model was refitted every "
            f"{backtest.refit_bars:,} bars: {backtest.fits:,} fits in all."
        )
    else:
        method = "Each forecast used only the prices before it, with one set of parameters."
    tables = [_build_coverage_table(backtest, "one bar")]
    if longest := backtest.longest_horizon:
        tables.append(_build_coverage_table(longest, f"{longest.horizon:,} bars"))
    return ReportSection(
        title="Backtest", text=method, tables=tables, charts=["value_at_risk", "breaches"]
    )


def _build_coverage_table(backtest: RiskBacktest | HorizonBacktest, period: str) -> ReportTable:
    return ReportTable(
        title=f"Backtest over {period}",
        header=(
            "Position",
            "Breaches",
            "Expected",
            "Kupiec's p",
            "Christoffersen's p",
            "ES test's p",
            "Basel zone",
            "Quantile loss",
        ),
        rows=[
            _format_coverage(position, coverage)
            for position, coverages in (("Long", backtest.levels), ("Short", backtest.short_levels))
            for coverage in coverages
        ],
        note=f"On {backtest.observations:,} returns that do not overlap.",
    )


def _format_coverage(position: str, coverage: Coverage) -> tuple[str, ...]:
    quantile_loss = coverage.quantile_loss
    return (
        f"{position}, {format_level(coverage.level)}",
        f"{coverage.breaches:,}",
        f"{coverage.expected:,.1f}",
        format_p_value(coverage.kupiec.p_value),
        format_p_value(coverage.christoffersen.p_value),
        format_p_value(coverage.acerbi_szekely.p_value if coverage.acerbi_szekely else None),
        coverage.basel.zone if coverage.basel else MISSING,
        f"{1e4 * quantile_loss.estimate:,.2f} bp" if quantile_loss else MISSING,
    )
