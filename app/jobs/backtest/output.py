"""Converting a backtest from `core` to its result and tables."""

import math
from typing import Any

import numpy as np
import polars as pl

from volvane.app.jobs.backtest.historical_backtest import HistoricalBacktest
from volvane.app.jobs.backtest.history_tables import build_history_tables
from volvane.app.jobs.backtest.labels import find_swept_settings
from volvane.app.jobs.backtest.schemas import BacktestResult, Benchmarks, Gap, StrategyPerformance
from volvane.app.jobs.backtest.tear_sheet import build_tear_sheet, build_tear_sheet_tables
from volvane.app.jobs.outputs import JobOutput
from volvane.app.prices.series_loader import build_price_change_tables
from volvane.core.analysis.alpha_test import AlphaTest
from volvane.core.analysis.verdict import TimingEvidence, has_timing_skill
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.trading.backtest import BacktestMetrics
from volvane.core.trading.performance import Metrics

_ALPHA_BOUNDS = {"alpha": "estimate", "alpha_lower": "lower", "alpha_upper": "upper"}
_SUMMARY_COLUMNS = (
    *("beta", "alpha_t", "alpha_p_value", "total_return", "growth", "volatility", "sharpe"),
    *("sortino", "calmar", "max_drawdown", "mean_exposure", "turnover", "costs"),
)


def build_backtest_output(
    backtest: HistoricalBacktest,
    metrics: BacktestMetrics,
    alpha_test: AlphaTest,
    context: ExecutionContext,
) -> JobOutput[BacktestResult]:
    """Label `metrics`, and record the history of the strategies with the highest returns."""
    engine = backtest.engine
    prices = backtest.prices
    idle_cash, fully_invested = to_metric_rows(metrics.buy_and_hold)
    performances = _build_performances(backtest, metrics, alpha_test, idle_cash["total_return"])
    tables = build_curve_tables(backtest, metrics, context)
    curve_table_names = frozenset(tables)
    tables["performance"] = _build_performance_table(performances)
    tables |= build_price_change_tables(dict(zip(prices.names, backtest.assets, strict=True)))
    if len(prices.dropped_dates):
        tables["dropped_dates"] = prices.dropped_dates
    best_label = backtest.labels[_rank_strategies(metrics)[0]]
    result = BacktestResult(
        strategies=performances,
        benchmarks=Benchmarks(idle_cash=idle_cash, fully_invested=fully_invested),
        assets=prices.names,
        snapshots=[asset.request.snapshot for asset in backtest.assets],
        initial_wealth=engine.initial_wealth,
        warm_up_bars=engine.start_bar,
        first_date=None if prices.dates is None else prices.dates[engine.start_bar],
        last_date=None if prices.dates is None else prices.dates[-1],
        years=engine.years,
        periods_per_year=prices.periods_per_year,
        tear_sheet=build_tear_sheet(tables, best_label) if backtest.curve_count else None,
    )
    return JobOutput(result=result, tables=tables, recomputable_tables=curve_table_names)


def build_curve_tables(
    backtest: HistoricalBacktest, metrics: BacktestMetrics, context: ExecutionContext
) -> dict[str, pl.DataFrame]:
    """Return the histories and the tear sheet of the strategies with the highest returns."""
    kept_indices = sorted(_rank_strategies(metrics)[: backtest.curve_count])
    tables = build_history_tables(backtest, metrics.buy_and_hold_wealth, kept_indices, context)
    if kept_indices:
        labels = [*(backtest.labels[index] for index in kept_indices), "fully_invested"]
        tables |= build_tear_sheet_tables(backtest, tables["equity"], labels)
    return tables


def _rank_strategies(metrics: BacktestMetrics) -> list[int]:
    """Return the indices of the strategies, in descending order of total return."""
    return list(map(int, np.argsort(-metrics.active["total_return"], kind="stable")))


def to_metric_rows(metrics: Metrics) -> list[dict[str, Any]]:
    """Transpose arrays of metrics into one mapping for each portfolio, with None if not finite."""
    columns = (
        [value if math.isfinite(value) else None for value in column.tolist()]
        for column in metrics.values()
    )
    return [dict(zip(metrics, row, strict=True)) for row in zip(*columns, strict=True)]


def _build_performances(
    backtest: HistoricalBacktest,
    metrics: BacktestMetrics,
    alpha_test: AlphaTest,
    idle_cash_return: float,
) -> list[StrategyPerformance]:
    return [
        StrategyPerformance(
            **active,
            **evidence._asdict(),
            name=strategy.name,
            label=label,
            settings=strategy.dump_settings(),
            same_exposure=same_exposure,
            same_risk=same_risk,
            gap=Gap(
                exposure=same_exposure["total_return"] - idle_cash_return,
                timing=active["total_return"] - same_exposure["total_return"],
            ),
            timing_skill=has_timing_skill(
                TimingEvidence(
                    label, active["timing_t"], active["growth"] - same_exposure["growth"]
                ),
                strategy_count=len(backtest.labels),
            ),
        )
        for strategy, label, evidence, active, same_exposure, same_risk in zip(
            backtest.strategies,
            backtest.labels,
            alpha_test.strategies,
            to_metric_rows(metrics.active),
            to_metric_rows(metrics.same_exposure),
            to_metric_rows(metrics.same_risk),
            strict=True,
        )
    ]


def _build_performance_table(performances: list[StrategyPerformance]) -> pl.DataFrame:
    """Return a row for each strategy, with the settings that vary and its main metrics."""
    swept_settings = find_swept_settings(performances).values()
    setting_names = dict.fromkeys(name for names in swept_settings for name in names)
    columns = [pl.Series("strategy", [performance.label for performance in performances])]
    for name in setting_names:
        values = [performance.settings.get(name) for performance in performances]
        scalars = [str(value) if isinstance(value, list | dict) else value for value in values]
        columns.append(pl.Series(name, scalars, strict=False))
    for name, bound in _ALPHA_BOUNDS.items():
        alphas = [getattr(performance.alpha, bound, None) for performance in performances]
        columns.append(pl.Series(name, alphas, pl.Float64))
    columns += [
        pl.Series(name, [getattr(performance, name) for performance in performances], pl.Float64)
        for name in _SUMMARY_COLUMNS
    ]
    return pl.DataFrame(columns)
