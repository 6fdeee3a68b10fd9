"""Commands that run the service."""

from typing import Annotated

import typer

from volvane.commands.connection_options import DataDir
from volvane.data_directory import resolve_data_directory
from volvane.startup_imports import import_service
lazy from volvane import entry_points
lazy from volvane.admin_helpers import exit_on_operator_error
lazy from volvane.app.db.database import Database
lazy from volvane.app.db.migrations import apply_migrations
lazy from volvane.app.settings import DatabaseSettings
lazy from volvane.commands.demo import run_demo

commands = typer.Typer()

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")]


@commands.command("serve")
def run_embedded_service(
    *,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: DataDir = None,
    runs_demo: Annotated[
        bool, typer.Option("--demo", help="Load simulated tickers and a portfolio.")
    ] = False,
) -> None:
    """Run the whole service in this process. It needs nothing else."""
    with import_service():
        entry_points.run_embedded_service(
            host, port, resolve_data_directory(data_dir), on_start=run_demo if runs_demo else None
        )


@commands.command("api")
def run_api(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run the API on VOLVANE_DATABASE_URL and VOLVANE_BROKER_URL."""
    with import_service():
        entry_points.run_api(host, port)


@commands.command("worker")
def run_worker(
    queue: Annotated[
        str | None, typer.Option(help="Serve only this queue, short, long or bulk.")
    ] = None,
    slot_count: Annotated[
        int | None, typer.Option("--slots", min=1, help="Jobs at a time from each queue.")
    ] = None,
    thread_count: Annotated[
        int | None, typer.Option("--threads", min=1, help="Threads for each job.")
    ] = None,
) -> None:
    """Run jobs from VOLVANE_BROKER_URL."""
    with import_service():
        entry_points.run_worker(queue, slot_count=slot_count, thread_count=thread_count)


@commands.command("scheduler")
def run_scheduler() -> None:
    """Run schedules, send events, and recover jobs whose worker or message was lost."""
    with import_service():
        entry_points.run_scheduler()


@commands.command("migrate")
def migrate_database() -> None:
    """Create or update the tables in VOLVANE_DATABASE_URL."""
    with exit_on_operator_error():
        apply_migrations(Database(DatabaseSettings().database_url))
    typer.echo("The database is up to date.")
