"""Commands on existing jobs."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from volvane.app.web.formatting import MISSING, ReportTable, format_age
from volvane.commands.arguments import Limit
from volvane.commands.connection_options import CommandContext, connect_to_service
from volvane.commands.output import print_job, print_table

commands = typer.Typer()
_job_commands = typer.Typer()
commands.add_typer(_job_commands, name="jobs")

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]


@_job_commands.callback(invoke_without_command=True)
@connect_to_service
def list_jobs(
    context: CommandContext,
    kind: str | None = None,
    status: str | None = None,
    ticker: str | None = None,
    limit: Limit = 20,
) -> None:
    """List jobs, or show, save, cancel or delete one."""
    jobs = list(islice(context.client.jobs(kind=kind, status=status, ticker=ticker), limit))
    columns = ("id", "kind", "ticker", "model", "status")
    rows = [
        (*(job[name] or MISSING for name in columns), format_age(job["created_at"])) for job in jobs
    ]
    header = [name.capitalize() for name in (*columns, "submitted")]
    table = ReportTable(title="", header=header, rows=rows)
    context.print_result({"items": jobs}, lambda: print_table(table, is_numeric=False))


@_job_commands.command("show")
@connect_to_service
def show_job(
    context: CommandContext,
    job_id: JobId,
    *,
    should_wait: Annotated[bool, typer.Option("--wait", help="Wait for it to succeed.")] = False,
) -> None:
    """Show a job, and its result if it has one."""
    job = context.client.job(job_id)
    if should_wait:
        job.wait()
    context.print_result(job.raw, lambda: print_job(context, job))


@_job_commands.command("save")
@connect_to_service
def save_job_output(
    context: CommandContext,
    job_id: JobId,
    name: Annotated[str, typer.Argument(help="One of its tables or charts, or report.")],
    file: Annotated[
        Path, typer.Argument(help="Ends in .csv, .parquet, .svg, .png, .json or .html.")
    ],
) -> None:
    """Save a job's table, chart or report."""
    context.client.job(job_id).save(name, file)
    context.print_result({"file": str(file)}, lambda: typer.echo(f"Saved {file}."))


@_job_commands.command("cancel")
@connect_to_service
def cancel_job(context: CommandContext, job_id: JobId) -> None:
    """Stop a job."""
    job = context.client.job(job_id).cancel()
    context.print_result(job.raw, lambda: print_job(context, job))


@_job_commands.command("delete")
@connect_to_service
def delete_job(context: CommandContext, job_id: JobId) -> None:
    """Delete a job, with its result and its tables."""
    context.client.job(job_id).delete()
    context.print_result({"deleted": job_id}, lambda: typer.echo(f"Deleted job {job_id}."))
