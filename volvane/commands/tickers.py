"""Commands on stored tickers."""

import shlex
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal

import typer

from volvane.app.web.formatting import (
    MISSING,
    ReportTable,
    format_age,
    format_estimate,
    format_percent,
    format_price,
)
from volvane.client.connection import Json
from volvane.commands.arguments import FileOptionGroup
from volvane.commands.connection_options import CommandContext, connect_to_service
from volvane.commands.output import create_console, print_table, print_warnings

commands = typer.Typer()
_ticker_commands = typer.Typer()
commands.add_typer(_ticker_commands, name="tickers")

Symbol = Annotated[str, typer.Argument(help="The ticker's symbol, such as SPY.")]
PriceFile = Annotated[Path, typer.Argument(help="A price file.")]
OnConflict = Annotated[
    Literal["replace", "append", "reject"] | None,
    typer.Option(help="What to do if stored prices would be lost. By default, replace them."),
]


def _print_ticker(ticker: Json) -> None:
    """Print the size and the date range of `ticker`, how its file was parsed, and its warnings."""
    console = create_console()
    console.print(
        f"{ticker['symbol']} has {ticker['rows']:,} closes, from {ticker['first_date']} to "
        f"{ticker['last_date']}."
    )
    if parse_report := ticker.get("reading"):
        console.print(parse_report["summary"], style="dim")
    print_warnings(ticker["warnings"])


def _print_import_result(import_result: Json) -> None:
    for ticker in import_result["tickers"]:
        _print_ticker(ticker)
    print_warnings(import_result["warnings"])


def _format_watchlist_row(entry: Json) -> tuple[str, ...]:
    fit = entry["forecast"] or entry["fit"] or {}
    volatility = SimpleNamespace(**fit["volatility"]) if fit.get("volatility") else None
    return (
        entry["symbol"],
        entry["last_date"],
        format_price(entry["last_close"]),
        format_estimate(volatility, format_percent),
        format_percent(fit["value_at_risk"]["estimate"]) if entry["forecast"] else MISSING,
        (entry["verdict"] or MISSING) + (", out of date" if entry["is_verdict_stale"] else ""),
        format_age(fit.get("created_at")),
    )


def _format_snapshot_row(snapshot: Json) -> tuple[str, ...]:
    return (
        snapshot["snapshot"],
        f"{snapshot['rows']:,}",
        snapshot["first_date"],
        snapshot["last_date"],
        format_price(snapshot["last_close"]),
        "current" if snapshot["current"] else format_age(snapshot["replaced_at"]),
    )


def _parse_split(answer: str) -> tuple[str, float | None]:
    """Parse `answer`, like `2024-06-10=10`, as a date and a ratio. An empty ratio is None."""
    try:
        day, ratio = answer.split("=")
        return day, float(ratio) if ratio else None
    except ValueError as error:
        raise typer.BadParameter(f"Write each answer like 2024-06-10=10, not {answer}.") from error


@commands.command("upload")
@connect_to_service
def upload_prices(
    context: CommandContext,
    *,
    symbol: Symbol,
    file: PriceFile,
    file_options: FileOptionGroup,
    append: Annotated[bool, typer.Option("--append", help="Add to the stored prices.")] = False,
    overlap: Annotated[str | None, typer.Option(help="Appending: rescale or replace.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Appending: accept a jump.")] = False,
    on_conflict: OnConflict = None,
) -> None:
    """Store a price file as a ticker."""
    if append or overlap:
        ticker = context.client.append(symbol, file, overlap, force=force, **file_options)
    else:
        ticker = context.client.upload(symbol, file, on_conflict=on_conflict, **file_options)
    context.print_result(ticker, lambda: _print_ticker(ticker))


@commands.command("import")
@connect_to_service
def import_file(
    context: CommandContext,
    file: PriceFile,
    file_options: FileOptionGroup,
    on_conflict: OnConflict = None,
) -> None:
    """Store each ticker of a wide or long file."""
    import_result = context.client.import_file(file, on_conflict=on_conflict, **file_options)
    context.print_result(import_result, lambda: _print_import_result(import_result))


@commands.command("refresh")
@connect_to_service
def refresh_ticker(
    context: CommandContext,
    symbol: Symbol,
    provider: Annotated[str, typer.Argument(help="Such as tiingo.")],
) -> None:
    """Fetch a ticker's whole history from a provider."""
    ticker = context.client.refresh(symbol, provider)
    context.print_result(ticker, lambda: _print_ticker(ticker))


@_ticker_commands.callback(invoke_without_command=True)
@connect_to_service
def list_tickers(context: CommandContext) -> None:
    """List the tickers, or rename, delete, save or restore one."""
    entries = context.client.watchlist()
    table = ReportTable(
        title="",
        header=("Ticker", "Last date", "Close", "Volatility", "VaR 99%", "Verdict", "Fitted"),
        rows=[_format_watchlist_row(entry) for entry in entries],
    )
    context.print_result({"items": entries}, lambda: print_table(table, is_numeric=True))


@_ticker_commands.command("rename")
@connect_to_service
def rename_ticker(
    context: CommandContext,
    symbol: Symbol,
    new_symbol: Annotated[str, typer.Argument(help="Its new symbol.")],
) -> None:
    """Rename a ticker. Its snapshots, fits, jobs, events and schedules follow."""
    ticker = context.client.rename_ticker(symbol, new_symbol)
    context.print_result(ticker, lambda: _print_ticker(ticker))


@_ticker_commands.command("delete")
@connect_to_service
def delete_ticker(
    context: CommandContext,
    symbol: Symbol,
    *,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it is scheduled, or the default cash ticker.")
    ] = False,
) -> None:
    """Delete a ticker. Its results stay, and the deletion can be reverted."""
    deleted = context.client.delete_ticker(symbol, force=force)
    restore_command = shlex.join(["volvane", "tickers", "restore", symbol, deleted["snapshot"]])
    message = (
        f"Deleted {symbol}. {deleted['dependents']['summary']}\nTo undo this: {restore_command}"
    )
    context.print_result(deleted, lambda: typer.echo(message))


@_ticker_commands.command("snapshots")
@connect_to_service
def list_snapshots(
    context: CommandContext,
    symbol: Symbol,
    *,
    deleted: Annotated[bool, typer.Option("--deleted", help="Of a deleted ticker.")] = False,
) -> None:
    """List the versions of a ticker's prices."""
    snapshots = context.client.list_snapshots(symbol, deleted=deleted)
    table = ReportTable(
        title="",
        header=("Snapshot", "Closes", "First date", "Last date", "Last close", "Replaced"),
        rows=[_format_snapshot_row(snapshot) for snapshot in snapshots],
    )
    context.print_result({"items": snapshots}, lambda: print_table(table, is_numeric=True))


@_ticker_commands.command("restore")
@connect_to_service
def restore_snapshot(
    context: CommandContext,
    symbol: Symbol,
    snapshot: Annotated[str, typer.Argument(help="The id of one of its snapshots.")],
) -> None:
    """Make a snapshot current again, or revert a deletion."""
    ticker = context.client.restore_snapshot(symbol, snapshot)
    context.print_result(ticker, lambda: _print_ticker(ticker))


@_ticker_commands.command("save")
@connect_to_service
def save_prices(
    context: CommandContext,
    symbol: Symbol,
    file: Annotated[Path, typer.Argument(help="The CSV file to write.")],
    snapshot: Annotated[str | None, typer.Option(help="By default the current one.")] = None,
) -> None:
    """Save a ticker's prices as CSV."""
    context.client.save_prices(symbol, file, snapshot)
    context.print_result({"file": str(file)}, lambda: typer.echo(f"Saved {file}."))


@_ticker_commands.command("splits")
@connect_to_service
def update_splits(
    context: CommandContext,
    symbol: Symbol,
    answers: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DATE=RATIO]...",
            help="2 for a 2-for-1 split, 1 for a real move, or nothing to remove the answer.",
        ),
    ] = None,
) -> None:
    """Answer questions about a ticker's unadjusted splits, and list its answers."""
    ticker = context.client.update_splits(symbol, dict(map(_parse_split, answers or ())))
    rows = [(day, f"{ratio:g}") for day, ratio in ticker["splits"].items()]
    table = ReportTable(title="", header=("Date", "Ratio"), rows=rows)
    context.print_result(ticker, lambda: print_table(table, is_numeric=True))
