"""The `volvane` command."""

from importlib.metadata import version
from typing import Annotated

import typer

from volvane.commands import analyses, database, jobs, portfolios, risk, schedules, service, tickers

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _add_help_panel(title: str, *command_sets: typer.Typer) -> None:
    """Add each of `command_sets` to `cli`, listed under `title` in `--help`."""
    for commands in command_sets:
        for command in commands.registered_commands:
            command.rich_help_panel = title
        for group in commands.registered_groups:
            group.rich_help_panel = title
        cli.add_typer(commands)


_add_help_panel("Analyses", analyses.commands, risk.commands)
_add_help_panel("Data", tickers.commands, portfolios.commands, jobs.commands, schedules.commands)
_add_help_panel("Running the service", service.commands, database.commands)


def _print_version(*, is_requested: bool) -> None:
    if is_requested:
        typer.echo(version("volvane"))
        raise typer.Exit


@cli.callback()
def main(
    *,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Measure an asset's investment climate from its prices alone."""
