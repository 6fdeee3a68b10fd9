"""The rolling backtest of a portfolio's one-bar value at risk, at constant weights."""

from collections.abc import Sequence

import numpy as np

from volvane.core.analysis.portfolio_risk.history import PortfolioHistory
from volvane.core.analysis.portfolio_risk.joint_model import fit_joint_model
from volvane.core.analysis.portfolio_risk.margins import Margin, ReturnPanel
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.analysis.portfolio_risk.tails import measure_tail
from volvane.core.analysis.var_backtest import RiskHistory, TailForecasts
from volvane.core.numerics.arrays import FloatArray, IntArray
from volvane.core.numerics.execution_context import ExecutionContext

_MAX_CONCURRENT_CELLS = 3_000_000  # a fit holds about ten arrays of the panel's size


def backtest_portfolio(
    panel: ReturnPanel,
    margins: Sequence[Margin],
    origins: Sequence[int],
    positions: Positions,
    levels: Sequence[float],
    context: ExecutionContext,
) -> tuple[IntArray, RiskHistory]:
    """Forecast each bar from `origins[0]` on, from the bars before it.

    An asset counts in the forecasts and in the returns from the first fit that includes it.

    Args:
        panel: The returns.
        margins: One for each asset, fitted at `origins`.
        origins: The ascending bars at which the model is fitted again.
        positions: The holdings.
        levels: The confidence levels.
        context: The threads and the stop flag.

    Returns:
        The tested bars, which are those on which the portfolio had any risk, and their forecasts.
    """
    exposures = positions.compute_exposures(panel.asset_count)
    positions = positions.merge_duplicates()
    blocks = [*map(range, origins, [*origins[1:], panel.bar_count], strict=True)]

    def forecast_block(bars: range) -> tuple[FloatArray, FloatArray, FloatArray]:
        block_context = context.create_single_threaded()
        model = fit_joint_model(panel, margins, block_context, bars)
        history = PortfolioHistory.from_exposures(model, exposures, block_context)
        log_returns = np.where(model.is_observed[bars], panel.log_returns[bars], 0)
        returns = np.expm1(positions.combine_assets(log_returns)) @ positions.weights
        context.advance_progress_to((bars.stop - origins[0]) / (panel.bar_count - origins[0]))
        losses = _forecast_losses(history, bars, positions, np.array(levels))
        return history.volatilities[bars], returns, losses

    cell_count = panel.asset_count * (panel.bar_count + panel.asset_count)
    forecasts = context.map(forecast_block, blocks, max(_MAX_CONCURRENT_CELLS // cell_count, 1))
    volatilities, returns, losses = (
        np.concatenate(arrays, axis=-1) for arrays in zip(*forecasts, strict=True)
    )
    rows = np.flatnonzero(volatilities)
    return origins[0] + rows, RiskHistory(
        levels=tuple(levels),
        returns=returns[rows],
        long=TailForecasts(*losses[0][..., rows]),
        short=TailForecasts(*losses[1][..., rows]),
    )


def _forecast_losses(
    history: PortfolioHistory, bars: range, positions: Positions, levels: FloatArray
) -> FloatArray:
    """Return the expected loss given each tail value of the portfolio's shock.

    Returns:
        (2, 2, level_count, len(bars)): long and short, value at risk and expected shortfall.
    """
    model = history.model
    volatilities = model.volatilities[bars] * model.is_observed[bars]
    loadings = history.loadings[bars]
    slopes = positions.combine_assets(volatilities * loadings)
    specific_variances = positions._replace(signs=np.abs(positions.signs)).combine_assets(
        volatilities**2 * (1 - loadings**2)
    )
    intercepts = positions.combine_assets(model.later_means) + specific_variances / 2
    losses = np.empty((2, 2, len(levels), len(bars)))
    for side, sign in enumerate((-1, 1)):
        shocks = sign * measure_tail(np.sort(sign * history.shock_quantiles), levels).losses
        for index, shock in np.ndenumerate(shocks):
            losses[side][index] = sign * np.expm1(intercepts + slopes * shock) @ positions.weights
    return losses
