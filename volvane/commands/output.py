"""Printing jobs, reports and tables. Text from the service is never interpreted as markup."""

from collections.abc import Iterable, Mapping

lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table

from volvane import Job
from volvane.app.web.formatting import Report, ReportSection, ReportTable
from volvane.commands.connection_options import CommandContext

_MAX_WIDTH = 110
_VERDICT_STYLES = {"active": "bold green", "passive": "bold blue"}


def create_console() -> Console:
    """Return a console that ignores markup. Piped output gets `_MAX_WIDTH` columns, not 80."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _MAX_WIDTH) if console.is_terminal else _MAX_WIDTH
    return console


def print_table(table: ReportTable, *, is_numeric: bool) -> None:
    """Print `table`. If `is_numeric`, the columns after the first are right-aligned."""
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(table.header):
        rich_table.add_column(
            name,
            justify="right" if is_numeric and index > 0 else "left",
            overflow="fold",
            no_wrap=index == 0,
        )
    for row in table.rows:
        rich_table.add_row(*row)
    console = create_console()
    if table.title:
        console.print(f"\n{table.title}", style="bold")
    console.print(rich_table if table.rows else "None.")
    if table.note:
        console.print(table.note, style="dim")


def print_warnings(warnings: Iterable[Mapping[str, str]]) -> None:
    """Print the code and the message of each of `warnings`."""
    console = create_console()
    for warning in warnings:
        console.print(f"Warning ({warning['code']}): {warning['message']}", style="yellow")


def print_report(report: Report) -> None:
    """Print the answer, the summary metrics, the tables and the sections of `report`."""
    console = create_console()
    if report.verdict:
        console.print(f"Verdict: {report.verdict}", style=_VERDICT_STYLES[report.verdict])
    if report.headline:
        console.print(report.headline, style="bold")
    if text := " ".join([report.reason, *report.assumptions]).strip():
        console.print(f"{text}\n")
    _print_figures(report)
    for section in report.sections:
        console.print(f"\n{section.title}", style="bold underline")
        if section.text:
            console.print(section.text)
        _print_figures(section)


def _print_figures(block: Report | ReportSection) -> None:
    console = create_console()
    label_width = max((len(metric.label) for metric in block.metrics), default=0)
    for metric in block.metrics:
        detail = f"  ({metric.detail})" if metric.detail else ""
        console.print(f"{metric.label:<{label_width}}  {metric.value}{detail}")
    for table in block.tables:
        print_table(table, is_numeric=not table.is_prose)


def print_job(context: CommandContext, job: Job) -> None:
    """Print the report of `job` if it succeeded, then its warnings, its status and its links."""
    console = create_console()
    if job.status == "succeeded":
        print_report(Report.from_json(job.report()))
        console.print()
    print_warnings(job.warnings)
    progress = f" at {job.progress:.0%}" if job.status == "running" else ""
    console.print(f"Job {job.id}: {job.kind}, {job.status}{progress}.")
    if job.error:
        console.print(job.error["detail"], style="red")
    links = job.raw["links"]
    for collection in ("tables", "charts"):
        if links[collection]:
            console.print(f"{collection.capitalize()}: {', '.join(links[collection])}", style="dim")
    if context.is_service_persistent:
        console.print(context.client.connection.url + links["page"], soft_wrap=True)
