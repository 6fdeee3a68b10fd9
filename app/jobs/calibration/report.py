"""The report of a calibration."""

from functools import partial

from volvane.app.jobs.calibration.charts import DIAGNOSTIC_CHARTS
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.web.formatting import (
    Report,
    ReportSection,
    ReportTable,
    SummaryMetric,
    build_estimate_metric,
    format_date_range,
    format_decimal,
    format_estimate,
    format_interval,
    format_number,
    format_p_value,
    format_percent,
)
from volvane.core.analysis.residuals import ResidualTests
from volvane.core.estimates import Unknown

_INITIAL_STATE_PREFIXES = ("last_", "carry_", "next_")  # derived for simulations, not for readers


def build_calibration_report(result: CalibrationResult) -> Report:
    """Report today's volatility and the parameters, then the checks of the fit."""
    criteria = f"AIC {format_decimal(result.aic)}, BIC {format_decimal(result.bic)}"
    date_range = format_date_range(result.first_date, result.last_date)
    drift = format_estimate(result.net_drift, partial(_format_rate, result))
    tests = result.residual_tests
    checks = ReportSection(
        title="Checks of the fit",
        tables=[_build_residual_table(tests)] if tests else [],
        charts=[chart.name for chart in DIAGNOSTIC_CHARTS],
    )
    return Report(
        headline=_format_headline(result),
        reason=f"The expected return is {drift} a year. Ranges are 95% intervals.",
        metrics=[
            *build_rate_metrics(result),
            SummaryMetric("Log-likelihood", format_decimal(result.log_likelihood), criteria),
            SummaryMetric("Returns", f"{result.observations:,}", date_range),
        ],
        tables=[build_parameter_table(result)],
        sections=[checks] if tests else [],
    )


def _format_rate(result: CalibrationResult, value: float | None) -> str:
    return format_percent(value and value * result.return_unit)


def _format_headline(result: CalibrationResult) -> str:
    volatility = result.derived.get("current_volatility")
    if volatility is None or volatility.estimate is None:
        return f"The model {result.model} was fitted to {result.observations:,} returns."
    time = f"on {result.last_date}" if result.last_date else "at the last close"
    rate = format_estimate(volatility, partial(_format_rate, result))
    return f"By the model {result.model}, volatility {time} is {rate} a year."


def build_rate_metrics(result: CalibrationResult) -> list[SummaryMetric]:
    """Return the annual volatility at the last close, if the model has one, and the drift."""
    estimates = {
        "Volatility now": result.derived.get("current_volatility"),
        "Expected return": result.net_drift,
    }
    return [
        build_estimate_metric(label, estimate, partial(_format_rate, result))
        for label, estimate in estimates.items()
        if estimate
    ]


def build_parameter_table(result: CalibrationResult) -> ReportTable:
    """List the estimates of `result`, with the reason for each that is unknown."""
    estimates = result.parameters | {
        name: value
        for name, value in result.derived.items()
        if not name.startswith(_INITIAL_STATE_PREFIXES)
    }
    names_by_reason: dict[str, list[str]] = {}
    for name, value in estimates.items():
        if isinstance(value, Unknown):
            names_by_reason.setdefault(value.reason, []).append(name)
    return ReportTable(
        title=f"Parameters of {result.model}, by {result.method}",
        header=("Parameter", "Estimate", "SD", "95% interval"),
        rows=[
            (
                name,
                format_number(value.estimate),
                format_number(value.sd),
                format_interval(value.lower, value.upper),
            )
            for name, value in estimates.items()
        ],
        note=" ".join(f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items()),
    )


def _build_residual_table(tests: ResidualTests) -> ReportTable:
    tests_by_label = {
        "Jarque-Bera": tests.jarque_bera,
        "Shapiro-Wilk": tests.shapiro_wilk,
        **{f"Ljung-Box, {lags} lags": test for lags, test in tests.ljung_box.items()},
        **{
            f"The same, squares, {lags} lags": test
            for lags, test in tests.ljung_box_squares.items()
        },
        "ARCH-LM": tests.arch_lm,
    }
    return ReportTable(
        title="Residual tests",
        header=("Test", "Statistic", "p-value"),
        rows=[
            (label, format_number(test.statistic), format_p_value(test.p_value))
            for label, test in tests_by_label.items()
        ],
        note="Small p-values count against the model. Jarque-Bera and Shapiro-Wilk test the shape "
        "of the errors, Ljung-Box their dependence, and ARCH-LM any clustering of volatility.",
    )
