"""The headline figures of a backtest."""

from volvane.app.jobs.backtest.schemas import BacktestResult
from volvane.app.jobs.figures import Figure


def list_backtest_figures(result: BacktestResult) -> list[Figure]:
    """List the strategy with the strongest evidence of alpha, beside holding."""
    best = min(
        result.strategies,
        key=lambda strategy: (strategy.alpha_p_value or 1, -(strategy.alpha_t or 0)),
    )
    holding = result.benchmarks.fully_invested
    return [
        Figure("strategy", "Best strategy", best.label),
        Figure("alpha", "Alpha a year", best.alpha, "percent"),
        Figure("alpha_p_value", "p-value alone", best.alpha_p_value, "p_value"),
        Figure("total_return", "Return", best.total_return, "percent"),
        Figure("sharpe", "Sharpe", best.sharpe, "decimal"),
        Figure("max_drawdown", "Drawdown", best.max_drawdown, "percent"),
        Figure("holding_total_return", "Holding's return", holding.total_return, "percent"),
        Figure("holding_sharpe", "Holding's Sharpe", holding.sharpe, "decimal"),
    ]
