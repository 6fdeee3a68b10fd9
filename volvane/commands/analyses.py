"""A command for each job type."""

from typing import Annotated, Any

import typer

from volvane import Prices
from volvane.commands import arguments
from volvane.commands.arguments import (
    build_request,
    parse_cash_rate,
    parse_parameters,
    parse_strategy,
    parse_value,
)
from volvane.commands.connection_options import CommandContext, ExitCode, connect_to_service
from volvane.commands.output import print_job

commands = typer.Typer()

_AXIS_HELP = "A parameter's values, like mu=0,0.1,0.2, or mu=0:0.5:11 for 11 evenly spaced ones."
_MAX_AXIS_VALUES = 10_000  # only bounds memory here: the service's limit is lower


def _run_job(
    context: CommandContext, collection: str, fields: dict[str, Any], overrides: list[str] | None
) -> None:
    """Post `fields`, updated by `overrides`, to /v1/{collection}, and print the finished job."""
    job = context.client.run(collection, build_request(fields, overrides))
    context.print_result(job.raw | {"warnings": job.warnings}, lambda: print_job(context, job))


def _run_for_each(
    context: CommandContext,
    kind: str,
    series: list[Prices | dict[str, Any]],
    fields: dict[str, Any],
    overrides: list[str] | None,
) -> None:
    """Run the job type `kind` on `series`: as one job, or as a batch if there are several."""
    if len(series) <= 1:
        _run_job(context, f"{kind}s", fields | {"series": next(iter(series), None)}, overrides)
        return
    ticker_series = [dict(source) for source in series if isinstance(source, dict)]
    if len(ticker_series) < len(series):
        raise typer.BadParameter(
            "Several series must be stored tickers. Store each file with `volvane upload`."
        )
    symbols = [source.pop("ticker") for source in ticker_series]
    _run_batch(context, kind, symbols, fields | {"series": ticker_series[0]}, overrides)


def _run_batch(
    context: CommandContext,
    kind: str,
    symbols: list[str],
    fields: dict[str, Any],
    overrides: list[str] | None,
) -> None:
    """Print the finished batch, and exit with `JOB_FAILED` if a ticker has no result."""
    request = {"kind": kind, "tickers": symbols, "request": build_request(fields, overrides)}
    job = context.client.run("batches", request)
    context.print_result(job.raw | {"warnings": job.warnings}, lambda: print_job(context, job))
    if job.result["counts"].keys() - {"succeeded"}:
        raise typer.Exit(ExitCode.JOB_FAILED)


def _parse_axis(text: str) -> dict[str, Any]:
    """Parse `text`, `name=a,b,c` or `name=first:last:count`, as an axis of an ASPI map."""
    name, _, values_text = text.partition("=")
    if ":" not in values_text:
        return {"parameter": name, "values": [*map(parse_value, values_text.split(","))]}
    try:
        first, last, value_count = map(float, values_text.split(":"))
        values = [
            round(first + (last - first) * index / (value_count - 1), 12)
            for index in range(int(min(value_count, _MAX_AXIS_VALUES)))
        ]
    except (ValueError, ZeroDivisionError) as error:
        raise typer.BadParameter(_AXIS_HELP) from error
    return {"parameter": name, "values": values}


@commands.command("recommend")
@connect_to_service
def run_recommendation(
    context: CommandContext,
    *,
    series: arguments.SeriesList,
    trading_fields: arguments.TradingFields,
    is_one_portfolio: Annotated[
        bool, typer.Option("--together", help="Judge the assets as one portfolio.")
    ] = False,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Say whether trading an asset beats holding. Several tickers each get a verdict."""
    fields = {"seed": seed, **trading_fields}
    if is_one_portfolio:
        _run_job(context, "recommendations", fields | {"series": series}, overrides)
    else:
        _run_for_each(context, "recommendation", series, fields, overrides)


@commands.command("calibrate")
@connect_to_service
def run_calibration(
    context: CommandContext,
    *,
    series: arguments.SeriesList,
    model: arguments.ModelName = None,
    method: arguments.MethodName = None,
    parameters: arguments.Parameters = None,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Fit a model to prices."""
    fields = {
        "model": model,
        "method": method,
        "parameters": parse_parameters(parameters),
        "seed": seed,
    }
    _run_for_each(context, "calibration", series, fields, overrides)


@commands.command("backtest")
@connect_to_service
def run_backtest(
    context: CommandContext,
    *,
    series: arguments.SeriesList,
    trading_fields: arguments.TradingFields,
    uses_paper_preset: arguments.PaperFlag = False,
    is_batch: Annotated[
        bool, typer.Option("--each", help="Trade each ticker alone, not as one portfolio.")
    ] = False,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Trade strategies on the history of one asset or several."""
    preset = "paper" if uses_paper_preset else None
    fields = {"preset": preset, "seed": seed, **trading_fields}
    if is_batch:
        _run_for_each(context, "backtest", series, fields, overrides)
    else:
        _run_job(context, "backtests", fields | {"series": series}, overrides)


@commands.command("attribute")
@connect_to_service
def run_attribution(
    context: CommandContext,
    *,
    series: arguments.SeriesList,
    benchmarks: Annotated[
        list[str],
        typer.Option("--benchmark", "-b", help="A price file or a ticker. May be repeated."),
    ],
    cash_rate: arguments.CashRate = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Say whether a fund beats its benchmarks."""
    fields = {"benchmarks": benchmarks, "cash_rate": parse_cash_rate(cash_rate)}
    _run_for_each(context, "attribution", series, fields, overrides)


@commands.command("compare")
@connect_to_service
def run_comparison(
    context: CommandContext,
    *,
    series: arguments.SeriesList,
    models: Annotated[
        list[str] | None, typer.Option("--model", help="May be repeated. By default all.")
    ] = None,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Compare models on prices."""
    _run_for_each(context, "comparison", series, {"models": models, "seed": seed}, overrides)


@commands.command("simulate")
@connect_to_service
def run_simulation(
    context: CommandContext,
    *,
    model_fields: arguments.ModelFields,
    asset_fields: arguments.AssetFields,
    path_count: arguments.PathCount = None,
    step_count: arguments.StepCount = None,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Simulate prices from a calibration, from parameters or from a risk report."""
    fields = {"paths": path_count, "steps": step_count, "seed": seed, **model_fields}
    _run_job(context, "simulations", fields | asset_fields, overrides)


@commands.command("map")
@connect_to_service
def run_aspi_map(
    context: CommandContext,
    *,
    model_fields: arguments.ModelFields,
    asset_fields: arguments.AssetFields,
    x: Annotated[str, typer.Option("--x", "-x", help=_AXIS_HELP)],
    y: Annotated[str | None, typer.Option("--y", "-y", help="The same, for a second axis.")] = None,
    strategy: Annotated[str, typer.Option("--strategy", "-s", help="Like macd:fast=8.")] = "macd",
    uses_paper_preset: arguments.PaperFlag = False,
    path_count: arguments.PathCount = None,
    step_count: arguments.StepCount = None,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Map where a strategy beats holding."""
    fields = {
        "x": _parse_axis(x),
        "y": None if y is None else _parse_axis(y),
        "strategy": parse_strategy(strategy),
        "preset": "paper" if uses_paper_preset else None,
        "paths": path_count,
        "steps": step_count,
        "seed": seed,
        **model_fields,
    }
    _run_job(context, "aspi-maps", fields | asset_fields, overrides)


@commands.command("forecast")
@connect_to_service
def run_forecast(
    context: CommandContext,
    prices: Annotated[
        list[str] | None,
        typer.Argument(help="A price file, or tickers. Omit it for --calibration or --parameter."),
    ] = None,
    *,
    file_options: arguments.FileOptionGroup,
    start: arguments.StartDate = None,
    end: arguments.EndDate = None,
    model_fields: arguments.ModelFields,
    horizon: Annotated[int | None, typer.Option(help="Bars ahead.")] = None,
    value: Annotated[float | None, typer.Option(help="What the position is worth.")] = None,
    initial_volatility: arguments.InitialVolatility = None,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Forecast volatility, value at risk and expected shortfall."""
    fields = {
        "horizon": horizon,
        "value": value,
        "initial_volatility": initial_volatility,
        "seed": seed,
    }
    series = [
        arguments.load_series(context, source, file_options, start, end) for source in prices or ()
    ]
    _run_for_each(context, "forecast", series, fields | model_fields, overrides)


@commands.command("study")
@connect_to_service
def run_study(
    context: CommandContext,
    *,
    model_fields: arguments.ModelFields,
    methods: Annotated[list[str] | None, typer.Option("--method", help="May be repeated.")] = None,
    path_count: arguments.PathCount = None,
    step_count: arguments.StepCount = None,
    seed: arguments.Seed = None,
    overrides: arguments.Overrides = None,
) -> None:
    """See how well methods recover known parameters."""
    fields = {"methods": methods, "paths": path_count, "steps": step_count, "seed": seed}
    _run_job(context, "studies", fields | model_fields, overrides)


@commands.command("backfill")
@connect_to_service
def run_backfill(
    context: CommandContext,
    *,
    series: arguments.SeriesList,
    model: arguments.ModelName = None,
    window_years: arguments.WindowYears = None,
    every: Annotated[str | None, typer.Option(help="week, month, quarter or year.")] = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Fit a stored ticker's past windows, for its parameter history."""
    fields = {"model": model, "window_years": window_years, "every": every}
    _run_for_each(context, "backfill", series, fields, overrides)


@commands.command("batch")
@connect_to_service
def run_batch(
    context: CommandContext,
    kind: Annotated[str, typer.Argument(help="A job type, such as recommendation or forecast.")],
    symbols: Annotated[
        list[str] | None, typer.Argument(metavar="TICKERS", help="By default every ticker.")
    ] = None,
    overrides: arguments.Overrides = None,
) -> None:
    """Run one job type on many stored tickers."""
    symbols = symbols or [entry["symbol"] for entry in context.client.watchlist()]
    _run_batch(context, kind, symbols, {}, overrides)
