"""The correlation of shocks that gives returns the correlation that was requested.

Volatilities and jumps that differ between two assets make their returns less correlated than their
shocks: by about a fifth, for a stock index. By the Hermite expansion of the returns, shocks with
the correlation c give them a correlation that is a power series in c, here cut to

    g(c) = linear c + quadratic c² + cubic c³

A pilot simulation gives three values that determine it. `linear` is the product of each return's
correlation with its own price shock, and g(1) and g(-1) come from equal and opposite shocks.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from volvane.core.numerics.arrays import BoolArray, FloatArray, RealArray
from volvane.core.numerics.random import derive_key
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.simulation.simulator import PathGenerator, SimulationWorkspace

_PILOT_PATH_STEPS = 2**17
_MAX_PILOT_STEP_COUNT = 128  # by then, volatilities have dispersed nearly as far as they will
_MAX_PILOT_VALUES = 2**22  # over all models, or over all shocks of a bar
_BISECTION_COUNT = 16
# Rounding lets the cells of a map that differ only in their drift share their shocks.
_DECIMALS = 4


def match_shock_correlations(
    generators: Sequence[PathGenerator], target: FloatArray, step_count: int
) -> FloatArray:
    """Return the correlations of shocks under which the log returns come nearest to `target`.

    Args:
        generators: One for each asset. Repeats of one object are simulated once.
        target: (asset_count, asset_count) correlations. Those of 0, 1 and -1 are kept.
        step_count: The number of steps over which they should hold.
    """
    if _is_kept(target).all():
        return target
    return _solve_shock_correlations(generators, target, step_count)[0]


def predict_correlations(
    generators: Sequence[PathGenerator], target: FloatArray, step_count: int
) -> FloatArray:
    """Return the correlations of the log returns under `match_shock_correlations`."""
    return _solve_shock_correlations(generators, target, step_count)[1]


def _is_kept(target: FloatArray) -> BoolArray:
    return np.isin(np.abs(target).round(2 * _DECIMALS), (0, 1))


def _solve_shock_correlations(
    generators: Sequence[PathGenerator], target: FloatArray, step_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the c for which g(c) is nearest to `target`, and that g(c)."""
    distinct = {id(generator): generator for generator in generators}
    indices = [[*distinct].index(id(generator)) for generator in generators]
    linear, quadratic, cubic = (
        coefficients[np.ix_(indices, indices)]
        for coefficients in _measure_coefficients([*distinct.values()], step_count)
    )

    def evaluate_series(c: FloatArray) -> FloatArray:
        return np.asarray(((cubic * c + quadratic) * c + linear) * c)

    solution = np.zeros_like(target)
    for step in 0.5 ** np.arange(1, _BISECTION_COUNT + 1):
        solution += np.where(evaluate_series(solution) < target, step, -step)
    solution = np.where(_is_kept(target), target, solution.round(_DECIMALS))
    return solution, evaluate_series(solution)


def _measure_coefficients(generators: Sequence[PathGenerator], step_count: int) -> FloatArray:
    """Return the three coefficients of g for each pair of `generators`, from a fixed pilot."""
    step_count = min(step_count, _MAX_PILOT_STEP_COUNT)
    shock_count = max(generator.shock_count for generator in generators)
    path_steps = min(_PILOT_PATH_STEPS, _MAX_PILOT_VALUES // max(shock_count, len(generators)))
    group_count = max(path_steps // (step_count * SIMD_WIDTH), 1)
    shocks = _draw_pilot_shocks((shock_count, step_count, group_count, SIMD_WIDTH))
    workspace = SimulationWorkspace(derive_key(0), group_count, step_count, initial_price=1.0)

    def simulate_returns(signed_shocks: RealArray) -> FloatArray:
        supplied = workspace.supply_shocks(signed_shocks, drift_shocks=np.zeros_like(shocks[0, 0]))
        returns = np.empty((len(generators), shocks[0].size))
        for row, generator in zip(returns, generators, strict=True):
            ratios = supplied.generate_batch(generator, first_group=0).ratios
            row[:] = _standardize(np.log(ratios[:, 1:]).ravel())
        return returns

    returns = simulate_returns(shocks)
    loadings = returns @ _standardize(shocks[0].swapaxes(0, 1).ravel().astype(np.float64))
    linear = np.outer(loadings, loadings)
    equal = returns @ returns.T
    opposite = returns @ simulate_returns(-shocks).T
    opposite = (opposite + opposite.T) / 2
    return np.array([linear, (equal + opposite) / 2, (equal - opposite) / 2 - linear])


def _standardize(values: FloatArray) -> FloatArray:
    """Return `values` with a mean of zero and a norm of one, or zeros if they are constant."""
    deviations = values - values.mean()
    return np.asarray(deviations / (np.linalg.norm(deviations) or 1))


@lru_cache(maxsize=2)
def _draw_pilot_shocks(shape: tuple[int, ...]) -> RealArray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)
