"""The command for a portfolio's risk report."""

from typing import Annotated, Any

import typer

from volvane.client.holdings import convert_holdings
from volvane.commands import arguments
from volvane.commands.connection_options import CommandContext, connect_to_service
from volvane.commands.output import print_job
from volvane.commands.portfolios import HoldingsOptionGroup, parse_holdings, parse_sizes

commands = typer.Typer()

_SCENARIO_HELP = (
    "An episode like covid_2020, a period like 2020-02-19:2020-03-23, or shocks like "
    "SPY=-20%,TLT=5%. May be repeated."
)
_TRADE_HELP = "minimum_variance, equal_risk, or new weights like SPY=50%,IEF=50%. May be repeated."


def _parse_scenario(text: str) -> dict[str, Any]:
    if "=" in text:
        return {"shocks": parse_sizes(text.split(","))}
    start, separator, end = text.partition(":")
    return {"start": start, "end": end} if separator else {"episode": text}


def _parse_trade(text: str) -> dict[str, Any]:
    return {"weights": parse_sizes(text.split(","))} if "=" in text else {"method": text}


@commands.command("risk")
@connect_to_service
def run_risk_report(
    context: CommandContext,
    holdings: Annotated[
        list[str] | None,
        typer.Argument(help="A file of holdings, or weights like SPY=60% IEF=40%."),
    ] = None,
    *,
    portfolio: Annotated[str | None, typer.Option(help="A stored portfolio's name.")] = None,
    holdings_options: HoldingsOptionGroup,
    horizon: Annotated[int | None, typer.Option(help="Bars ahead.")] = None,
    scenarios: Annotated[list[str] | None, typer.Option("--scenario", help=_SCENARIO_HELP)] = None,
    trades: Annotated[list[str] | None, typer.Option("--trade", help=_TRADE_HELP)] = None,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Report how much a portfolio can lose, and because of which holdings."""
    if bool(holdings) == bool(portfolio):
        raise typer.BadParameter("Give either holdings or --portfolio.")
    fields: dict[str, Any] = {
        "portfolio": portfolio,
        "value": holdings_options.get("value"),
        "horizon": horizon,
        "scenarios": [*map(_parse_scenario, scenarios or ())] or None,
        "trades": [*map(_parse_trade, trades or ())],
        "seed": seed,
    }
    if holdings:
        connection = context.client.connection
        fields |= convert_holdings(connection, parse_holdings(holdings), **holdings_options)
    file_warnings = fields.pop("warnings", [])
    job = context.client.run("risk-reports", arguments.build_request(fields, overrides))
    job.file_warnings += file_warnings
    context.print_result(job.raw | {"warnings": job.warnings}, lambda: print_job(context, job))
