"""The returns by year and by month and the worst drawdowns of a backtest's curves."""

import numpy as np
import polars as pl

from volvane.app.jobs.backtest.historical_backtest import HistoricalBacktest
from volvane.app.jobs.backtest.schemas import Drawdown, TearSheet, YearlyReturn
from volvane.core.analysis.tear_sheet import compute_period_returns, find_worst_drawdowns
from volvane.core.numerics.arrays import FloatArray

_DRAWDOWNS_PER_CURVE = 5
_DRAWDOWN_EVENTS = ("peak", "trough", "recovery")


def build_tear_sheet_tables(
    backtest: HistoricalBacktest, equity: pl.DataFrame, labels: list[str]
) -> dict[str, pl.DataFrame]:
    """Return `drawdowns` for the columns `labels` of `equity`, and with dates their returns."""
    curves = np.array([equity[label].to_numpy() for label in labels])
    curves /= backtest.engine.initial_wealth
    tables = {"drawdowns": _build_drawdown_table(backtest, curves, labels)}
    if backtest.prices.dates is None:
        return tables
    dates = equity["date"].to_numpy()
    years, yearly_returns = compute_period_returns(curves, dates, "Y")
    months, monthly_returns = compute_period_returns(curves, dates, "M")
    year_starts = pl.Series(years.astype("datetime64[D]")).dt
    month_starts = pl.Series(months.astype("datetime64[D]")).dt
    tables["yearly_returns"] = pl.DataFrame(
        {"year": year_starts.year(), **dict(zip(labels, yearly_returns, strict=True))}
    )
    tables["monthly_returns"] = pl.DataFrame(
        {
            "year": month_starts.year(),
            "month": month_starts.month(),
            **dict(zip(labels, monthly_returns, strict=True)),
        }
    )
    return tables


def build_tear_sheet(tables: dict[str, pl.DataFrame], label: str) -> TearSheet:
    """Copy the figures of strategy `label` from the `tables` of `build_tear_sheet_tables`."""
    yearly_returns = []
    if "yearly_returns" in tables:
        years = tables["yearly_returns"].select("year", "fully_invested", strategy=label)
        yearly_returns = [YearlyReturn(**row) for row in years.to_dicts()]
    drawdowns = tables["drawdowns"].filter(strategy=label).drop("strategy")
    return TearSheet(
        label=label,
        yearly_returns=yearly_returns,
        drawdowns=[Drawdown(**row) for row in drawdowns.to_dicts()],
    )


def _build_drawdown_table(
    backtest: HistoricalBacktest, curves: FloatArray, labels: list[str]
) -> pl.DataFrame:
    """Return the worst drawdowns of each of the (labels, window bars) `curves`."""
    rows = [
        (label, *drawdown)
        for label, curve in zip(labels, curves, strict=True)
        for drawdown in find_worst_drawdowns(curve, _DRAWDOWNS_PER_CURVE)
    ]
    bar_columns = [f"{event}_bar" for event in _DRAWDOWN_EVENTS]
    schema = {"strategy": pl.String, "depth": pl.Float64} | dict.fromkeys(bar_columns, pl.Int64)
    table = pl.DataFrame(rows, schema, orient="row")
    table = table.with_columns(pl.col(bar_columns) + backtest.engine.start_bar)
    dates = backtest.prices.dates
    return table.with_columns(
        pl.lit(None if dates is None else dates.gather(table[bar_column]), pl.Date).alias(
            f"{event}_date"
        )
        for event, bar_column in zip(_DRAWDOWN_EVENTS, bar_columns, strict=True)
    )
