"""The report of a backfill."""

from volvane.app.jobs.backfill.schemas import BackfillResult
from volvane.app.prices.fit_schemas import Fit
from volvane.app.web.formatting import (
    Report,
    ReportTable,
    SummaryMetric,
    format_number,
    format_percent,
)

_MAX_WINDOW_ROWS = 12


def build_backfill_report(result: BackfillResult) -> Report:
    """Report the estimates of the latest windows."""
    names = [*result.windows[0].parameters] if result.windows else []
    table = ReportTable(
        title="Latest windows",
        header=("Window's end", *names),
        rows=[
            (str(fit.last_date), *(format_number(fit.parameters[name].estimate) for name in names))
            for fit in result.windows[-_MAX_WINDOW_ROWS:]
        ],
        note="The table “parameters” has every window, with intervals.",
    )
    return Report(
        headline=_format_headline(result.windows),
        reason="No fit saw a price after the end of its window. The fits are now part of the "
        "ticker's history.",
        metrics=[SummaryMetric("Windows fitted", f"{len(result.windows):,}")],
        tables=[table],
    )


def _format_headline(windows: list[Fit]) -> str:
    if not windows:
        return "No window could be fitted."
    period = f"{windows[0].last_date} to {windows[-1].last_date}"
    volatilities = [fit.volatility.estimate for fit in windows if fit.volatility]
    if len(volatilities) < 2:
        return f"The model {windows[0].model} was fitted to windows up to {windows[-1].last_date}."
    return (
        f"From {period}, volatility at the end of a window ranged from "
        f"{format_percent(min(volatilities))} to {format_percent(max(volatilities))} a year, and "
        f"was last {format_percent(volatilities[-1])}."
    )
