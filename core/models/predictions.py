"""One-step-ahead predictions: the distribution of each return, given only the bars before it."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_expit, logit, ndtri_exp

from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import no_alloc_kernel

_GRID_POINT_COUNT = 512
_MIN_PROBABILITY = 1e-300


class PredictionOptions(NamedTuple):
    """The settings of a model's `predict`.

    Attributes:
        in_sample_count: The number of leading returns that the filter's initial state may use.
        quantile_levels: The probabilities at which to compute quantiles, shape (level_count,).
        seed: The seed of a filter that makes random draws.
        first_bar: The index of the first bar that the caller reads. The predictions still have an
            entry for every bar, but those before it may be NaN.
    """

    in_sample_count: int
    quantile_levels: FloatArray = np.empty(0)
    seed: int = 0
    first_bar: int = 0


class Predictions(NamedTuple):
    """Summaries of the predictive distribution of each bar.

    Attributes:
        log_densities: The log density at the observed return, shape (bar_count,).
        residuals: The normal quantile of P(return <= observed return), shape (bar_count,). These
            are N(0, 1) if the model is correct.
        quantiles: Shape (level_count, bar_count).
        means: Shape (bar_count,). None, like the next two, if the model's state is hidden.
        volatilities: The standard deviations, for one bar and in the unit of the returns.
        initial_states: The simulator's initial state just before each bar, by name, each of shape
            (bar_count,). A simulation from there forecasts that bar and the later ones.
    """

    log_densities: FloatArray
    residuals: FloatArray
    quantiles: FloatArray
    means: FloatArray | None = None
    volatilities: FloatArray | None = None
    initial_states: Mapping[str, FloatArray] | None = None


class MixtureTable(NamedTuple):
    """The distribution of the return at each node, for filters that predict a mixture over nodes.

    Attributes:
        return_grid: Ascending log returns, shape (point_count,).
        cdf: P(return < grid point | node), shape (point_count, node_count).
        survival: The complement of `cdf`, which keeps the precision that 1 - `cdf` would lose.
        level_log_odds: The logit of each requested quantile level.
    """

    return_grid: FloatArray
    cdf: FloatArray
    survival: FloatArray
    level_log_odds: FloatArray

    @classmethod
    def from_probabilities(
        cls,
        return_grid: FloatArray,
        cdf: FloatArray,
        survival: FloatArray,
        options: PredictionOptions,
    ) -> Self:
        """Build a table with contiguous `cdf` and `survival`, for `options.quantile_levels`."""
        return cls(
            return_grid=return_grid,
            cdf=np.ascontiguousarray(cdf),
            survival=np.ascontiguousarray(survival),
            level_log_odds=logit(options.quantile_levels),
        )


def build_return_grid(centre: float, sd: float) -> FloatArray:
    """Return a sinh-spaced grid over `centre` ± 81 `sd`, equally precise at any volatility."""
    return np.asarray(centre + 0.02 * sd * np.sinh(np.linspace(-9, 9, _GRID_POINT_COUNT)))


def build_mixture_predictions(log_densities: FloatArray, summaries: FloatArray) -> Predictions:
    """Convert `summaries`, one row from `write_mixture_summary` for each bar, to predictions."""
    log_odds = summaries[:, 0]
    residuals = -np.sign(log_odds) * ndtri_exp(log_expit(-np.abs(log_odds)))
    return Predictions(
        log_densities=log_densities, residuals=residuals, quantiles=summaries[:, 1:].T
    )


@no_alloc_kernel
def write_mixture_summary(
    table: MixtureTable,
    weights: RealArray,
    start_node: int,
    stop_node: int,
    log_return: float,
    out: FloatArray,
) -> None:
    """Summarise one bar's predictive mixture.

    The log odds of its CDF are nearly linear between grid points, so they are interpolated.

    Args:
        table: The distribution of the return at each node.
        weights: The unnormalised probability of each node, shape (node_count,).
        start_node: The first node with weight.
        stop_node: One past the last node with weight.
        log_return: The observed return.
        out: Receives the log odds of a return below `log_return`, and then the quantile at each
            level. Shape (1 + level_count,).
    """
    grid = table.return_grid
    left = 0
    right = len(grid) - 1
    while right - left > 1:
        middle = (left + right) // 2
        if grid[middle] <= log_return:
            left = middle
        else:
            right = middle
    fraction = min(max((log_return - grid[left]) / (grid[right] - grid[left]), 0.0), 1.0)
    out[0] = (1 - fraction) * _compute_log_odds(table, weights, start_node, stop_node, left)
    out[0] += fraction * _compute_log_odds(table, weights, start_node, stop_node, right)
    for level_index, target_log_odds in enumerate(table.level_log_odds):
        left = 0
        right = len(grid) - 1
        left_log_odds = -1e3
        right_log_odds = 1e3
        while right - left > 1:
            middle = (left + right) // 2
            log_odds = _compute_log_odds(table, weights, start_node, stop_node, middle)
            if log_odds <= target_log_odds:
                left = middle
                left_log_odds = log_odds
            else:
                right = middle
                right_log_odds = log_odds
        fraction = (target_log_odds - left_log_odds) / (right_log_odds - left_log_odds)
        out[1 + level_index] = grid[left] + fraction * (grid[right] - grid[left])


@no_alloc_kernel
def _compute_log_odds(
    table: MixtureTable, weights: RealArray, start_node: int, stop_node: int, grid_index: int
) -> float:
    """Return the mixture's log odds of a return below `table.return_grid[grid_index]`."""
    mass_below = _MIN_PROBABILITY
    mass_above = _MIN_PROBABILITY
    for node in range(np.uint64(start_node), np.uint64(stop_node)):
        mass_below += weights[node] * table.cdf[grid_index, node]
        mass_above += weights[node] * table.survival[grid_index, node]
    return math.log(mass_below / mass_above)
