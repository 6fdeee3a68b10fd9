"""The report of a study."""

from volvane.app.jobs.study.schemas import StudyResult
from volvane.app.web.formatting import (
    MISSING,
    Report,
    ReportTable,
    SummaryMetric,
    format_interval,
    format_number,
    format_whole_percent,
)
from volvane.core.analysis.parameter_recovery import Recovery


def build_study_report(result: StudyResult) -> Report:
    """Report each method's time per fit, and its recovery of each parameter."""
    metrics = [SummaryMetric("Paths", f"{result.paths:,}", f"over {result.years:.2f} years")]
    for method, record in result.fits.items():
        duration = (
            f"{format_number(1000 * record.seconds_a_fit)} ms" if record.seconds_a_fit else MISSING
        )
        metrics.append(SummaryMetric(f"A fit by {method}", duration, f"{record.failed} failed"))
        if record.path_error:
            metrics.append(
                SummaryMetric(f"Path error of {method}", format_number(record.path_error.mean))
            )
    tables = [
        _build_recovery_table(method, recoveries) for method, recoveries in result.methods.items()
    ]
    return Report(
        headline=_format_headline(result),
        reason=f"Each method fitted {result.paths:,} simulated histories of {result.years:.1f} "
        "years, whose true parameters are known.",
        metrics=metrics,
        tables=tables,
    )


def _format_headline(result: StudyResult) -> str:
    """Name the parameters with the least and the most error, relative to their true values."""
    errors = sorted(
        (recovery.rmse / abs(recovery.true), name, method)
        for method, recoveries in result.methods.items()
        for name, recovery in recoveries.items()
        if recovery.rmse is not None and recovery.true
    )
    if not errors:
        return "No method recovered a parameter whose true value is other than zero."
    best, worst = (
        f"{format_whole_percent(error)} for {name} (by {method})"
        for error, name, method in (errors[0], errors[-1])
    )
    return f"The typical error of an estimate, relative to the truth, runs from {best} to {worst}."


def _build_recovery_table(method: str, recoveries: dict[str, Recovery]) -> ReportTable:
    return ReportTable(
        title=f"Recovery by {method}",
        header=(
            "Parameter",
            "True",
            "Median",
            "Central 95%",
            "Bias",
            "RMSE",
            "Coverage",
            "At bound",
        ),
        rows=[
            (
                name,
                format_number(recovery.true),
                format_number(recovery.median),
                format_interval(recovery.lower, recovery.upper),
                format_number(recovery.bias),
                format_number(recovery.rmse),
                format_whole_percent(recovery.coverage.estimate if recovery.coverage else None),
                format_whole_percent(recovery.at_bound.estimate if recovery.at_bound else None),
            )
            for name, recovery in recoveries.items()
        ],
    )
