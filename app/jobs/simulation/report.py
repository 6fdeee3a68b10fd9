"""The report of a simulation."""

from volvane.app.jobs.simulation.schemas import SimulatedAsset, SimulationResult
from volvane.app.web.formatting import (
    Report,
    ReportTable,
    SummaryMetric,
    build_estimate_metric,
    format_number,
    format_percent,
)

_LEVELS = ("0.05", "0.5", "0.95")
_MAX_ASSET_ROWS = 30


def build_simulation_report(result: SimulationResult) -> Report:
    """Report the distributions of the terminal price and the maximum drawdown."""
    terminal = result.terminal
    quantity = "value" if result.assets else "price"
    drawdown_quantiles = result.max_drawdown.quantiles
    metrics = [
        SummaryMetric(
            f"Mean last {quantity}",
            format_number(terminal.mean),
            f"± {format_number(terminal.mean_standard_error)}",
        ),
        SummaryMetric(f"First {quantity}", format_number(result.initial_price)),
        SummaryMetric("Median deepest fall", format_percent(drawdown_quantiles["0.5"])),
        SummaryMetric("Paths", f"{result.paths:,}", f"over {result.years:.2f} years"),
    ]
    if result.drift:
        metrics.append(build_estimate_metric("Expected return", result.drift, format_percent))
    table = ReportTable(
        title="Outcomes",
        header=("Quantile", f"Last {quantity}", "Its standard error", "Deepest fall"),
        rows=[
            (
                f"{float(level):.0%}",
                format_number(price),
                format_number(terminal.quantile_standard_errors[level]),
                format_percent(drawdown_quantiles[level]),
            )
            for level, price in terminal.quantiles.items()
        ],
    )
    lower, median, upper = (format_number(terminal.quantiles[level]) for level in _LEVELS)
    subject = f"A portfolio of {len(result.assets)} assets" if result.assets else "The price"
    return Report(
        headline=(
            f"{subject} goes from {format_number(result.initial_price)} to a median of {median} in "
            f"{result.years:.2f} years, and 90% of the paths end between {lower} and {upper}."
        ),
        assumptions=_list_assumptions(result),
        metrics=metrics,
        tables=[table, _build_asset_table(result)] if result.assets else [table],
    )


def select_largest_assets(result: SimulationResult) -> list[SimulatedAsset]:
    """Return as many assets of `result` as a table or a chart shows, by descending weight."""
    return sorted(result.assets, key=lambda asset: -abs(asset.weight))[:_MAX_ASSET_ROWS]


def _list_assumptions(result: SimulationResult) -> list[str]:
    assumptions = []
    sources: list[SimulationResult | SimulatedAsset] = [result, *result.assets]
    if any(source.drift and not source.moving_mean for source in sources):
        assumptions.append(
            "The expected return is that of the history, and varies between paths by its sampling "
            "error."
        )
    if any(source.moving_mean for source in sources):
        assumptions.append(
            "A money-market series follows a moving mean, which starts at its latest rate."
        )
    if result.assets:
        assumptions.append("The portfolio is never rebalanced, and any cash earns nothing.")
    return assumptions


def _build_asset_table(result: SimulationResult) -> ReportTable:
    assets = select_largest_assets(result)
    note = "Returns over the whole simulation."
    if len(assets) < len(result.assets):
        note += f" These are the {len(assets)} largest weights; the result has every asset."
    return ReportTable(
        title="Assets",
        header=("Asset", "Model", "Weight", "5% return", "Median", "95%", "Median deepest fall"),
        rows=[
            (
                asset.label,
                "moving mean" if asset.moving_mean else asset.model,
                format_percent(asset.weight),
                *(
                    format_percent(asset.terminal.quantiles[level] / asset.initial_price - 1)
                    for level in _LEVELS
                ),
                format_percent(asset.max_drawdown.quantiles["0.5"]),
            )
            for asset in assets
        ],
        note=note,
    )
