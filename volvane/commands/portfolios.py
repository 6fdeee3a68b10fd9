"""Commands on stored portfolios."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer

from volvane.app.web.formatting import MISSING, ReportTable
from volvane.client.connection import Json
from volvane.client.fields import HoldingsFileOptions
from volvane.commands.arguments import Limit, build_request
from volvane.commands.connection_options import CommandContext, connect_to_service
from volvane.commands.injection import Depends
from volvane.commands.output import print_table, print_warnings

commands = typer.Typer()
_portfolio_commands = typer.Typer()
commands.add_typer(_portfolio_commands, name="portfolios")

PortfolioName = Annotated[str, typer.Argument(metavar="NAME", help="A portfolio's name.")]
RiskLimits = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        help="Like value_at_risk=2%, or expected_shortfall=50000:unit=money:horizon=10:level=0.975."
        " May be repeated. `none` removes them all.",
    ),
]
PortfolioValue = Annotated[float | None, typer.Option(help="The portfolio's value in money.")]

_REPORT_HEADER = ("Prices to", "Volatility", "Value at risk", "Limits")


def _declare_file_option(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Reading the holdings")


def _build_holdings_options(
    _: CommandContext,
    *,
    value: PortfolioValue = None,
    size: Annotated[
        Literal["weight", "units", "market_value"] | None,
        _declare_file_option("What measures each holding."),
    ] = None,
    column: Annotated[str | None, _declare_file_option("The column of those sizes.")] = None,
    percent: Annotated[bool | None, _declare_file_option("Whether weights are percent.")] = None,
    currency: Annotated[str | None, _declare_file_option("The portfolio's own currency.")] = None,
    decimal: Annotated[str | None, _declare_file_option("The decimal mark.")] = None,
    sheet: Annotated[str | None, _declare_file_option("The workbook's sheet.")] = None,
) -> HoldingsFileOptions:
    return HoldingsFileOptions(
        value=value,
        size=size,
        column=column,
        percent=percent,
        currency=currency,
        decimal=decimal,
        sheet=sheet,
    )


HoldingsOptionGroup = Annotated[HoldingsFileOptions, Depends(_build_holdings_options)]


def parse_holdings(arguments: Sequence[str]) -> Path | dict[str, float]:
    """Parse `arguments` as one file's path, or as sizes like `SPY=0.6` or `BZ=F=-5%`."""
    if len(arguments) == 1 and ("=" not in arguments[0] or Path(arguments[0]).is_file()):
        return Path(arguments[0])
    return parse_sizes(arguments)


def parse_sizes(arguments: Sequence[str]) -> dict[str, float]:
    """Parse each of `arguments`, like `SPY=0.6`. The sizes of a repeated symbol add up."""
    sizes: dict[str, float] = {}
    for argument in arguments:
        symbol, _, text = argument.rpartition("=")
        if not symbol:
            raise typer.BadParameter(f"Write {argument!r} as TICKER=WEIGHT, or give one file.")
        sizes[symbol] = sizes.get(symbol, 0) + _parse_number(text, argument)
    return sizes


def _parse_number(text: str, argument: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError as error:
        raise typer.BadParameter(f"{argument!r} needs a number like 0.6 or 60%.") from error


def _parse_limits(texts: list[str] | None) -> list[dict[str, Any]] | None:
    """Parse each of `texts`, like `value_at_risk=2%:level=0.975`, as a limit."""
    if not texts:
        return None
    limits = []
    for text in texts:
        figure, *assignments = text.split(":")
        measure, _, maximum = figure.partition("=")
        if text != "none":
            fields = {"measure": measure, "maximum": _parse_number(maximum, text)}
            limits.append(build_request(fields, assignments))
    return limits


def _format_report_cells(report: Json | None) -> tuple[str, ...]:
    """Format `report` as the columns of `_REPORT_HEADER`."""
    if report is None:
        return (MISSING,) * len(_REPORT_HEADER)
    exceeded_count = sum(limit["is_exceeded"] for limit in report["limits"])
    limit_state = f"{exceeded_count} exceeded" if exceeded_count else "within"
    return (
        report["last_date"] or MISSING,
        f"{report['volatility']['estimate']:.1%}",
        f"{report['value_at_risk']['estimate']:.2%} ({report['horizon']}-bar, "
        f"{100 * report['level']:g}%)",
        limit_state if report["limits"] else MISSING,
    )


def _print_portfolio(portfolio: Json) -> None:
    size_field = "weight" if "weight" in portfolio["holdings"][0] else "units"
    rows = [
        (
            holding.get("label")
            or holding.get("series", holding).get("ticker")
            or ("Cash" if holding.get("cash") else "Series"),
            format(holding[size_field], ".2%" if size_field == "weight" else ",.10g"),
            holding.get("exchange_rate", {}).get("ticker", ""),
        )
        for holding in portfolio["holdings"]
    ]
    header = ("Holding", size_field.capitalize(), "Exchange rate")
    note = f"Value: {portfolio['value']:,.2f}" if portfolio["value"] else ""
    print_table(ReportTable(portfolio["name"], header, rows, note), is_numeric=True)
    if limits := portfolio["limits"]:
        names = ("measure", "maximum", "unit", "level", "horizon")
        limit_rows = [[str(limit[name]) for name in names] for limit in limits]
        limit_header = [name.capitalize() for name in names]
        print_table(ReportTable("Limits", limit_header, limit_rows), is_numeric=True)
    print_warnings(portfolio["warnings"])


@_portfolio_commands.callback(invoke_without_command=True)
@connect_to_service
def list_portfolios(context: CommandContext) -> None:
    """List stored portfolios, or store, show, change or delete one."""
    portfolios = list(context.client.portfolios)
    rows = [
        (
            portfolio["name"],
            str(len(portfolio["holdings"])),
            *_format_report_cells(portfolio["report"]),
        )
        for portfolio in portfolios
    ]
    table = ReportTable(title="", header=("Name", "Holdings", *_REPORT_HEADER), rows=rows)
    context.print_result({"items": portfolios}, lambda: print_table(table, is_numeric=False))


@_portfolio_commands.command("store")
@connect_to_service
def store_portfolio(
    context: CommandContext,
    name: PortfolioName,
    holdings: Annotated[list[str], typer.Argument(help="A file, or weights like SPY=60% IEF=40%.")],
    options: HoldingsOptionGroup,
    limits: RiskLimits = None,
) -> None:
    """Create a portfolio, or replace its holdings."""
    portfolio = context.client.portfolios.store(
        name, parse_holdings(holdings), limits=_parse_limits(limits), **options
    )
    context.print_result(portfolio, lambda: _print_portfolio(portfolio))


@_portfolio_commands.command("show")
@connect_to_service
def show_portfolio(context: CommandContext, name: PortfolioName) -> None:
    """Show a portfolio's holdings and limits."""
    portfolio = context.client.portfolios.get(name)
    context.print_result(portfolio, lambda: _print_portfolio(portfolio))


@_portfolio_commands.command("change")
@connect_to_service
def change_portfolio(
    context: CommandContext,
    name: PortfolioName,
    new_name: Annotated[str | None, typer.Option("--name", help="The new name.")] = None,
    value: PortfolioValue = None,
    limits: RiskLimits = None,
) -> None:
    """Change a portfolio's name, value or limits."""
    fields: dict[str, Any] = {"name": new_name, "value": value, "limits": _parse_limits(limits)}
    changes = {field: setting for field, setting in fields.items() if setting is not None}
    portfolio = context.client.portfolios.change(name, **changes)
    context.print_result(portfolio, lambda: _print_portfolio(portfolio))


@_portfolio_commands.command("reports")
@connect_to_service
def list_reports(context: CommandContext, name: PortfolioName, limit: Limit = 20) -> None:
    """List a portfolio's risk reports."""
    path = f"/v1/portfolios/{quote(name, safe='')}/reports"
    reports = list(islice(context.client.connection.iterate_items(path), limit))
    rows = [(report["job"], *_format_report_cells(report)) for report in reports]
    table = ReportTable(title="", header=("Job", *_REPORT_HEADER), rows=rows)
    context.print_result({"items": reports}, lambda: print_table(table, is_numeric=False))


@_portfolio_commands.command("delete")
@connect_to_service
def delete_portfolio(
    context: CommandContext,
    name: PortfolioName,
    *,
    force: Annotated[bool, typer.Option("--force", help="Even if it is scheduled.")] = False,
) -> None:
    """Delete a portfolio. Its jobs stay."""
    context.client.portfolios.delete(name, force=force)
    context.print_result({"deleted": name}, lambda: typer.echo(f"Deleted portfolio {name}."))
