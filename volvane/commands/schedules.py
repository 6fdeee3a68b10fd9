"""Commands on schedules, and on the change events that they record."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Any

import typer

from volvane.app.web.formatting import MISSING, ReportTable, format_age
from volvane.client.connection import Json
from volvane.commands.arguments import Limit, Overrides, WindowYears, build_request
from volvane.commands.connection_options import CommandContext, ExitCode, connect_to_service
from volvane.commands.injection import Depends
from volvane.commands.output import print_table, print_warnings

commands = typer.Typer()
_schedule_commands = typer.Typer()
commands.add_typer(_schedule_commands, name="schedules")

ScheduleId = Annotated[str, typer.Argument(metavar="SCHEDULE", help="A schedule's id.")]


def _build_schedule_fields(
    _: CommandContext,
    timezone: Annotated[str | None, typer.Option(help="By default UTC.")] = None,
    kind: Annotated[
        str | None,
        typer.Option(help="Such as forecast. By default a recommendation, or a risk report."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="Without --kind, it is calibrated.")] = None,
    portfolios: Annotated[
        list[str] | None, typer.Option("--portfolio", help="A stored one, in place of tickers.")
    ] = None,
    provider: Annotated[str | None, typer.Option(help="yahoo, tiingo or folder.")] = None,
    window_years: WindowYears = None,
    name: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    fields = {
        "timezone": timezone,
        "kind": kind,
        "model": model,
        "portfolios": portfolios,
        "provider": provider,
        "window_years": window_years,
        "name": name,
    }
    return build_request(fields, overrides)


ScheduleFields = Annotated[dict[str, Any], Depends(_build_schedule_fields)]


def _format_status_counts(run: Json | None) -> str:
    """Format the number of items that have each status in `run`, like `2 succeeded, 1 failed`."""
    counts = run["counts"] if run else {}
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count) or MISSING


def _describe_job(schedule: Json) -> str:
    """Describe what `schedule` runs, like `calibration (garch) of 2`."""
    model = schedule["request"].get("model") or schedule["model"]
    suffix = "" if model in (None, schedule["kind"]) else f" ({model})"
    subjects = ", ".join(schedule["portfolios"]) or len(schedule["tickers"])
    return f"{schedule['kind']}{suffix} of {subjects}"


def _print_schedules(schedules: Sequence[Json]) -> None:
    rows = [
        (
            schedule["id"],
            schedule["name"] or MISSING,
            _describe_job(schedule),
            f"{schedule['cron']} {schedule['timezone']}",
            "paused" if schedule["paused"] else format_age(schedule["next_run_at"]),
            _format_status_counts(schedule["last_run"]),
        )
        for schedule in schedules
    ]
    header = ("Id", "Name", "Job", "When", "Next run", "Last run")
    print_table(ReportTable(title="", header=header, rows=rows), is_numeric=False)
    print_warnings([warning for schedule in schedules for warning in schedule["warnings"]])


def _update_schedule(context: CommandContext, schedule_id: str, changes: dict[str, Any]) -> None:
    """Apply `changes` to the schedule `schedule_id`, and print it."""
    schedule = context.client.schedules.change(schedule_id, **changes)
    context.print_result(schedule, lambda: _print_schedules([schedule]))


@_schedule_commands.callback(invoke_without_command=True)
@connect_to_service
def list_schedules(context: CommandContext) -> None:
    """List schedules, or create, change, run or delete one."""
    schedules = list(context.client.schedules)
    context.print_result({"items": schedules}, lambda: _print_schedules(schedules))


@_schedule_commands.command("create")
@connect_to_service
def create_schedule(
    context: CommandContext,
    cron: Annotated[str, typer.Option(help="Like '30 6 * * MON-FRI'.")],
    fields: ScheduleFields,
    tickers: Annotated[list[str] | None, typer.Argument()] = None,
) -> None:
    """Create a schedule. It ticks while a service is running."""
    schedule = context.client.schedules.create(tickers or [], cron, **fields)
    context.print_result(schedule, lambda: _print_schedules([schedule]))


@_schedule_commands.command("change")
@connect_to_service
def change_schedule(
    context: CommandContext,
    schedule_id: ScheduleId,
    fields: ScheduleFields,
    cron: str | None = None,
    tickers: Annotated[list[str] | None, typer.Option("--ticker", help="The new list.")] = None,
) -> None:
    """Change a schedule."""
    changes = build_request({"cron": cron, "tickers": tickers}) | fields
    _update_schedule(context, schedule_id, changes)


@_schedule_commands.command("pause")
@connect_to_service
def pause_schedule(context: CommandContext, schedule_id: ScheduleId) -> None:
    """Stop a schedule's ticks."""
    _update_schedule(context, schedule_id, {"paused": True})


@_schedule_commands.command("resume")
@connect_to_service
def resume_schedule(context: CommandContext, schedule_id: ScheduleId) -> None:
    """Let a schedule tick again. It does not catch up on its pause."""
    _update_schedule(context, schedule_id, {"paused": False})


@_schedule_commands.command("delete")
@connect_to_service
def delete_schedule(context: CommandContext, schedule_id: ScheduleId) -> None:
    """Delete a schedule and its runs."""
    context.client.schedules.delete(schedule_id)
    context.print_result(
        {"deleted": schedule_id}, lambda: typer.echo(f"Deleted schedule {schedule_id}.")
    )


@_schedule_commands.command("run")
@connect_to_service
def run_schedule(
    context: CommandContext,
    schedule_id: ScheduleId,
    *,
    force: Annotated[bool, typer.Option("--force", help="Run unchanged items too.")] = False,
) -> None:
    """Run a schedule now, and wait for it. The exit code is 1 if any item fails."""
    run = context.client.schedules.run(schedule_id, force=force)
    rows = [
        (item["ticker"] or item["portfolio"], item["status"], item["message"] or item["job"])
        for item in run["items"]
    ]
    header = ("Item", "Status", "Job or note")
    table = ReportTable(title="", header=header, rows=rows, note=_format_status_counts(run))
    context.print_result(run, lambda: print_table(table, is_numeric=False))
    if run["counts"]["failed"]:
        raise typer.Exit(ExitCode.JOB_FAILED)


@_schedule_commands.command("runs")
@connect_to_service
def list_runs(context: CommandContext, schedule_id: ScheduleId, limit: Limit = 20) -> None:
    """List a schedule's runs."""
    runs = list(islice(context.client.schedules.runs(schedule_id), limit))
    rows = [
        (run["id"], run["trigger"], format_age(run["created_at"]), _format_status_counts(run))
        for run in runs
    ]
    table = ReportTable(title="", header=("Id", "Trigger", "Started", "Outcome"), rows=rows)
    context.print_result({"items": runs}, lambda: print_table(table, is_numeric=False))


@commands.command("events")
@connect_to_service
def list_events(
    context: CommandContext,
    ticker: str | None = None,
    portfolio: str | None = None,
    kind: str | None = None,
    limit: Limit = 20,
) -> None:
    """List the changes that schedules found."""
    events = list(
        islice(context.client.events(ticker=ticker, portfolio=portfolio, kind=kind), limit)
    )
    rows = [
        (
            event["ticker"] or event["portfolio"],
            event["kind"],
            format_age(event["created_at"]),
            event["message"],
        )
        for event in events
    ]
    table = ReportTable(title="", header=("Subject", "Change", "When", "What happened"), rows=rows)
    context.print_result({"items": events}, lambda: print_table(table, is_numeric=False))
