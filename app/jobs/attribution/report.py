"""The report of an attribution."""

from volvane.app.jobs.attribution.schemas import AttributionResult
from volvane.app.web.formatting import (
    NumberFormatter,
    Report,
    ReportTable,
    SummaryMetric,
    build_estimate_metric,
    format_date_range,
    format_decimal,
    format_interval,
    format_percent,
)
from volvane.core.estimates import Estimate


def build_attribution_report(result: AttributionResult) -> Report:
    """Report the verdict, the headline estimates, and the whole regression."""
    metrics = [
        build_estimate_metric("Alpha a year", result.alpha, format_percent),
        build_estimate_metric("Tracking error", result.tracking_error, format_percent),
    ]
    if result.information_ratio:
        metrics.append(
            build_estimate_metric("Information ratio", result.information_ratio, format_decimal)
        )
    if result.years_to_know:
        detail = f"the history has {result.years:.1f}"
        metrics.append(
            SummaryMetric("Years to know", f"{result.years_to_know.estimate:,.0f}", detail)
        )
    rows = [
        _format_row("Alpha a year", result.alpha, format_percent),
        *(
            _format_row(f"Beta to {name}", beta, format_decimal)
            for name, beta in result.betas.items()
        ),
        _format_row("Residual volatility", result.residual_volatility, format_percent),
    ]
    if result.appraisal_ratio:
        rows.append(_format_row("Appraisal ratio", result.appraisal_ratio, format_decimal))
    note = (
        f"The benchmarks explain {result.r_squared:.0%} of the fund's variance, over "
        f"{result.observations:,} returns. Errors are Newey-West."
    )
    if result.lags:
        note += (
            f" The betas include {result.lags} lagged returns of each benchmark, for stale prices."
        )
    table = ReportTable(
        title=f"Regression {format_date_range(result.first_date, result.last_date)}".strip(),
        header=("", "Estimate", "SD", "95% interval"),
        rows=rows,
        note=note,
    )
    headline = (
        f"The fund beat its benchmarks by {format_percent(result.alpha.estimate)} a year, which is "
        "more than luck explains."
        if result.verdict == "active"
        else "This history gives no good evidence that the fund beats its benchmarks."
    )
    return Report(
        headline=headline,
        verdict=result.verdict,
        reason=result.reason,
        metrics=metrics,
        tables=[table],
    )


def _format_row(label: str, estimate: Estimate, formatter: NumberFormatter) -> tuple[str, ...]:
    interval = format_interval(estimate.lower, estimate.upper, formatter)
    return label, formatter(estimate.estimate), formatter(estimate.sd), interval
