"""The report of a forecast."""

from volvane.app.jobs.forecast.report_blocks import (
    build_backtest_section,
    build_horizon_table,
    build_risk_headline,
    build_risk_metrics,
    describe_backtest,
    describe_shortfall,
)
from volvane.app.jobs.forecast.schemas import ForecastResult
from volvane.app.web.formatting import Report, format_estimate, format_percent


def build_forecast_report(result: ForecastResult) -> Report:
    """Report the risk at the last horizon and highest level, then at each, then the backtest."""
    last_horizon = result.horizons[-1]
    tail_risk = last_horizon.risk[-1]
    reasons = [describe_shortfall(tail_risk)]
    tables = [build_horizon_table(result.horizons)]
    if tail_risk.short_value_at_risk:
        tables.append(build_horizon_table(result.horizons, is_short=True))
    if result.backtest:
        reasons.append(describe_backtest(result.backtest))
    return Report(
        headline=build_risk_headline(last_horizon),
        reason=" ".join(reasons),
        assumptions=_list_assumptions(result),
        metrics=build_risk_metrics(last_horizon),
        tables=tables,
        sections=[build_backtest_section(result.backtest)] if result.backtest else [],
    )


def _list_assumptions(result: ForecastResult) -> list[str]:
    origin = f", from the close of {result.last_date}" if result.last_date else ""
    errors = "Monte Carlo error alone"
    if "parameters" in result.interval_sources:
        errors = "the error of the parameters and of Monte Carlo"
    model = result.model
    drift_source = "that of the history"
    if result.moving_mean:
        model = f"a moving mean in place of {model} for this money-market series"
        drift_source = "the latest value of that mean"
    assumptions = [f"The model is {model}{origin}."]
    tested_count = result.backtest.observations if result.backtest else 0
    if result.moving_mean_bars != (tested_count if result.moving_mean else 0):
        assumptions.append(
            f"In the backtest, a moving mean predicted {result.moving_mean_bars:,} of the "
            f"{tested_count:,} returns, and {result.model} the others."
        )
    if result.initial_volatility:
        volatility = format_percent(result.initial_volatility)
        assumptions.append(f"As a stress test, the paths start at a volatility of {volatility}.")
    if result.drift:
        drift = format_estimate(result.drift, format_percent)
        assumptions.append(f"The expected return a year is {drift_source}: {drift}.")
    return [*assumptions, f"Intervals are 95%, and allow for {errors}."]
