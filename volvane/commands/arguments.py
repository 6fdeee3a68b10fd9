"""The arguments and options that several commands share, and their conversion to a request."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from volvane import Prices
from volvane.client.fields import FileOptions
from volvane.client.series import is_file_path
from volvane.commands.connection_options import CommandContext
from volvane.commands.injection import Depends

StartDate = Annotated[str | None, typer.Option(help="The first date to use, like 2024-01-31.")]
EndDate = Annotated[str | None, typer.Option(help="The last date to use.")]
ModelName = Annotated[str | None, typer.Option(help="Such as bates, garch or latent_drift.")]
MethodName = Annotated[str | None, typer.Option(help="By default the model's first.")]
CalibrationId = Annotated[
    str | None, typer.Option(help="A calibration's or a recommendation's id.")
]
Parameters = Annotated[
    list[str] | None,
    typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="One of the model's parameters."),
]
Strategies = Annotated[
    list[str] | None,
    typer.Option("--strategy", "-s", help="Such as macd, or macd:fast=8:slow=20. May be repeated."),
]
WeightFiles = Annotated[
    list[str] | None,
    typer.Option("--weights", metavar="FILE", help="Your own dated weights. May be repeated."),
]
CostBps = Annotated[float | None, typer.Option(help="The cost of a trade, in basis points.")]
CashRate = Annotated[
    str | None, typer.Option("--cash", help="The annual rate on cash, like 0.03, or a ticker.")
]
PaperFlag = Annotated[bool, typer.Option("--paper", help="Use the source paper's rules.")]
PathCount = Annotated[int | None, typer.Option("--paths", help="How many paths to simulate.")]
StepCount = Annotated[int | None, typer.Option("--steps", help="The bars in each path.")]
InitialVolatility = Annotated[
    float | None, typer.Option(help="Start from this annual volatility, like 0.6.")
]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same result.")]
Limit = Annotated[int, typer.Option(min=1, help="How many to list.")]
WindowYears = Annotated[
    float | None, typer.Option(help="A rolling window's length. By default the window grows.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="Any other field, like options.draws=2000."),
]


def parse_value(text: str) -> Any:
    """Parse `text` as JSON, as a number or as a comma-separated list, or else return it."""
    for parse in (json.loads, float):
        with suppress(ValueError):
            return parse(text)
    return [parse_value(element) for element in text.split(",")] if "," in text else text


def build_request(fields: dict[str, Any], assignments: list[str] | None = None) -> dict[str, Any]:
    """Return the `fields` that are not None or empty, updated by `assignments` like `a.b=1`."""
    request = {name: value for name, value in fields.items() if value not in (None, {}, [])}
    for assignment in assignments or ():
        path, separator, text = assignment.partition("=")
        if not separator:
            raise typer.BadParameter(f"Write {assignment!r} as NAME=VALUE.")
        *parent_names, name = path.split(".")
        parent = request
        for parent_name in parent_names:
            parent = parent.setdefault(parent_name, {})
            if not isinstance(parent, dict):
                raise typer.BadParameter(f"Cannot set {path}: {parent_name} is not an object.")
        parent[name] = parse_value(text)
    return request


def parse_parameters(assignments: list[str] | None) -> dict[str, Any]:
    """Parse `assignments`, each like `kappa=5`, as a model's parameters."""
    return build_request({}, assignments)


def parse_strategy(text: str) -> dict[str, Any]:
    """Parse `text`, like `macd:fast=8:slow=20`, as a strategy's name and settings."""
    name, *assignments = text.split(":")
    return build_request({"name": name}, assignments)


def parse_cash_rate(text: str | None) -> float | str | dict[str, str] | None:
    """Parse `text` as an annual rate, like `0.03` or `3%`, as `unknown`, or as a ticker."""
    if text is None or text == "unknown":
        return text
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return {"ticker": text}


def _declare_file_option(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Reading a file")


def _build_file_options(
    _: CommandContext,
    column: Annotated[str | None, _declare_file_option("The price column.")] = None,
    date_column: Annotated[str | None, _declare_file_option("The date column.")] = None,
    sheet: Annotated[str | None, _declare_file_option("The workbook's sheet.")] = None,
    ticker: Annotated[str | None, _declare_file_option("Which of the file's tickers.")] = None,
    date_format: Annotated[str | None, _declare_file_option("Such as %d/%m/%Y.")] = None,
    decimal: Annotated[str | None, _declare_file_option("The decimal mark.")] = None,
    values: Annotated[
        Literal["prices", "returns", "percent_returns"] | None,
        _declare_file_option("What the column holds."),
    ] = None,
    periods_per_year: Annotated[float | None, _declare_file_option("Bars a year.")] = None,
) -> FileOptions:
    return FileOptions(
        column=column,
        date_column=date_column,
        sheet=sheet,
        ticker=ticker,
        date_format=date_format,
        decimal=decimal,
        values=values,
        periods_per_year=periods_per_year,
    )


FileOptionGroup = Annotated[FileOptions, Depends(_build_file_options)]


def load_series(
    context: CommandContext,
    prices: Annotated[str, typer.Argument(help="A price file, or a stored ticker's symbol.")],
    file_options: FileOptionGroup,
    start: StartDate = None,
    end: EndDate = None,
) -> Prices | dict[str, Any]:
    """Return the series `prices`, a file or a stored ticker, from `start` to `end`."""
    if not is_file_path(prices):
        periods_per_year = file_options["periods_per_year"]
        return build_request(
            {"ticker": prices, "start": start, "end": end, "periods_per_year": periods_per_year}
        )
    parsed_file = replace(
        context.client.read(prices, **file_options),
        name=file_options["ticker"] or Path(prices).stem,
    )
    try:
        return parsed_file.between(start, end)
    except ValueError as error:
        raise typer.BadParameter("Write --start and --end like 2024-01-31.") from error


def _load_series_list(
    context: CommandContext,
    prices: Annotated[list[str], typer.Argument(help="Price files, or stored tickers' symbols.")],
    file_options: FileOptionGroup,
    start: StartDate = None,
    end: EndDate = None,
) -> list[Prices | dict[str, Any]]:
    return [load_series(context, source, file_options, start, end) for source in prices]


def _build_model_fields(
    _: CommandContext,
    calibration: CalibrationId = None,
    model: ModelName = None,
    parameters: Parameters = None,
) -> dict[str, Any]:
    return {"calibration": calibration, "model": model, "parameters": parse_parameters(parameters)}


def _build_asset_fields(
    _: CommandContext,
    assets: Annotated[int | None, typer.Option(help="How many assets share the model.")] = None,
    correlation: Annotated[
        str | None, typer.Option(help="One for all pairs, or a matrix like [[1,0.5],[0.5,1]].")
    ] = None,
    risk_report: Annotated[
        str | None, typer.Option(help="A risk report's id, whose holdings are the assets.")
    ] = None,
    initial_volatility: InitialVolatility = None,
) -> dict[str, Any]:
    return {
        "assets": assets,
        "correlation": correlation and parse_value(correlation),
        "risk_report": risk_report,
        "initial_volatility": initial_volatility,
    }


def _build_trading_fields(
    _: CommandContext,
    strategies: Strategies = None,
    weight_files: WeightFiles = None,
    cost_bps: CostBps = None,
    cash_rate: CashRate = None,
) -> dict[str, Any]:
    return {
        "strategies": [
            *map(parse_strategy, strategies or ()),
            *({"name": "target_weights", "weights": path} for path in weight_files or ()),
        ],
        "portfolio": build_request({"cost_bps": cost_bps, "cash_rate": parse_cash_rate(cash_rate)}),
    }


SeriesList = Annotated[list[Any], Depends(_load_series_list)]
ModelFields = Annotated[dict[str, Any], Depends(_build_model_fields)]
AssetFields = Annotated[dict[str, Any], Depends(_build_asset_fields)]
TradingFields = Annotated[dict[str, Any], Depends(_build_trading_fields)]
