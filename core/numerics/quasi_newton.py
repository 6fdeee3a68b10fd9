"""A bounded quasi-Newton search for the mode of a time series model's posterior.

One pass over the bars gives the value and the gradient: a point and its forward differences are
the lanes of a SIMD vector, and a recursion is bound by its latency, so they cost little more than
the point alone. The same pass gives the score of each block of bars, and the outer product of those
estimates the curvature (Berndt, Hall, Hall and Hausman, 1974). BFGS refines it near the mode.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import inline_kernel, kernel
from volvane.core.numerics.newton import OptimizeResult
from volvane.core.numerics.quadratic import solve_active_set_step

DIFFERENCE_STEP = 1e-7
_PRIOR_DEGREES = 4.0
_MAX_EVALUATIONS = 200
_MAX_COORDINATE_STEP = 1.5
_MIN_OUTER_PRODUCT_GAIN = 4.0  # a step that gains this much invalidates the previous curvature
_MIN_STEP_LENGTH = 1e-4
_RIDGE = 0.5  # the blocks of a short series are fewer than the coordinates


class SearchSpace(NamedTuple):
    """Bounds, and independent t priors with four degrees of freedom. Shapes are (dimension,).

    Attributes:
        lower_bounds: The minimum of each coordinate.
        upper_bounds: The maximum of each coordinate.
        prior_means: Any finite value where there is no prior.
        prior_precisions: The inverse squared scales, or zeros to maximise the likelihood.
    """

    lower_bounds: FloatArray
    upper_bounds: FloatArray
    prior_means: FloatArray
    prior_precisions: FloatArray


class _Search(NamedTuple):
    """The mutable state of a search.

    Attributes:
        points: (1 + dimension, dimension) The trial point, then a step from it along each axis.
        best_point: (dimension,) The best point so far.
        gradient: (dimension,) At `best_point`.
        curvature: (dimension, dimension) The estimate of the negative Hessian there.
        step: (dimension,) The full Newton step from there.
        scalars: Indexed by `_BEST_VALUE`, `_PREDICTED_GAIN` and `_STEP_LENGTH`.
    """

    points: FloatArray
    best_point: FloatArray
    gradient: FloatArray
    curvature: FloatArray
    step: FloatArray
    scalars: FloatArray


_BEST_VALUE, _PREDICTED_GAIN, _STEP_LENGTH = range(3)


def make_quasi_newton_optimizer(
    evaluate_blocks: Callable[[Any, FloatArray], FloatArray],
) -> Callable[[Any, FloatArray, SearchSpace, float], OptimizeResult]:
    """Build a maximiser of a log posterior, which numba can compile.

    Args:
        evaluate_blocks: A kernel that maps `data` and points (point_count, dimension) to the
            log-likelihood of consecutive blocks of bars, shape (block_count, >= point_count). It
            returns no blocks to stop the search. Coordinates should be of order one at most.

    Returns:
        A function of `(data, initial_point, space, tolerance)`. It stops once the Newton step would
        gain less than `tolerance`. The objective value omits the prior's normalising constant.
    """

    def find_mode(
        data: Any, initial_point: FloatArray, space: SearchSpace, tolerance: float
    ) -> OptimizeResult:
        search = _start_search(initial_point, space)
        for _ in range(_MAX_EVALUATIONS):
            if not _advance_search(search, space, evaluate_blocks(data, search.points), tolerance):
                break
        return OptimizeResult(
            point=search.best_point,
            objective_value=search.scalars[_BEST_VALUE],
            negative_hessian=search.curvature,
            has_converged=search.scalars[_PREDICTED_GAIN] < 1,
        )

    return find_mode


@kernel
def compute_prior_precisions(space: SearchSpace, point: FloatArray) -> FloatArray:
    """Return the precisions of the normal priors that have the t priors' gradient at `point`."""
    precisions = np.empty(len(point))
    for axis in range(len(point)):
        precision = space.prior_precisions[axis]
        squared_distance = precision * (point[axis] - space.prior_means[axis]) ** 2
        precisions[axis] = precision * (_PRIOR_DEGREES + 1) / (_PRIOR_DEGREES + squared_distance)
    return precisions


@kernel
def _start_search(initial_point: FloatArray, space: SearchSpace) -> _Search:
    dimension = len(initial_point)
    search = _Search(
        points=np.empty((1 + dimension, dimension)),
        best_point=initial_point.copy(),
        gradient=np.zeros(dimension),
        curvature=np.zeros((dimension, dimension)),
        step=np.zeros(dimension),
        scalars=np.zeros(3),
    )
    search.scalars[_BEST_VALUE] = -np.inf
    search.scalars[_PREDICTED_GAIN] = np.inf
    _write_trial_points(search, space, 1.0)
    return search


@inline_kernel
def _write_trial_points(search: _Search, space: SearchSpace, step_length: float) -> None:
    """Set `search.points` to the stencil at `step_length` times `search.step` from the best."""
    search.scalars[_STEP_LENGTH] = step_length
    for axis in range(len(search.step)):
        coordinate = search.best_point[axis] + step_length * search.step[axis]
        coordinate = min(max(coordinate, space.lower_bounds[axis]), space.upper_bounds[axis])
        for row in range(len(search.points)):
            search.points[row, axis] = coordinate
        is_at_upper_bound = coordinate + DIFFERENCE_STEP > space.upper_bounds[axis]
        search.points[1 + axis, axis] += -DIFFERENCE_STEP if is_at_upper_bound else DIFFERENCE_STEP


@kernel
def _advance_search(
    search: _Search, space: SearchSpace, block_values: FloatArray, tolerance: float
) -> bool:
    """Use the `block_values` at `search.points`, and return whether there is a further trial."""
    if not len(block_values):
        return False
    dimension = len(search.step)
    point = search.points[0]
    value = 0.0
    gradient = np.zeros(dimension)
    precisions = compute_prior_precisions(space, point)
    scores = np.empty((dimension, len(block_values)))
    for block in range(len(block_values)):
        value += block_values[block, 0]
    for axis in range(dimension):
        deviation = point[axis] - space.prior_means[axis]
        squared_distance = space.prior_precisions[axis] * deviation * deviation
        value -= (_PRIOR_DEGREES + 1) / 2 * math.log1p(squared_distance / _PRIOR_DEGREES)
        slope = -precisions[axis] * deviation
        inverse_step = 1 / (search.points[1 + axis, axis] - point[axis])
        for block in range(len(block_values)):
            score = (block_values[block, 1 + axis] - block_values[block, 0]) * inverse_step
            scores[axis, block] = score
            slope += score
        gradient[axis] = slope
        value += 0 * slope  # a trial with a gradient that is not finite is rejected

    gain = value - search.scalars[_BEST_VALUE]
    if not gain > 0:
        step_length = search.scalars[_STEP_LENGTH] / 4
        _write_trial_points(search, space, step_length)
        return bool(step_length > _MIN_STEP_LENGTH and math.isfinite(search.scalars[_BEST_VALUE]))

    if gain > _MIN_OUTER_PRODUCT_GAIN:
        _write_outer_product(scores, precisions, search.curvature)
    else:
        _update_curvature(search, point, gradient)
    min_step = np.empty(dimension)
    max_step = np.empty(dimension)
    for axis in range(dimension):
        search.best_point[axis] = point[axis]
        search.gradient[axis] = gradient[axis]
        min_step[axis] = max(space.lower_bounds[axis] - point[axis], -_MAX_COORDINATE_STEP)
        max_step[axis] = min(space.upper_bounds[axis] - point[axis], _MAX_COORDINATE_STEP)
    step = solve_active_set_step(gradient, search.curvature, min_step, max_step)
    predicted_gain = 0.0
    for axis in range(dimension):
        search.step[axis] = step[axis]
        predicted_gain += 0.5 * gradient[axis] * step[axis]
    search.scalars[_BEST_VALUE] = value
    search.scalars[_PREDICTED_GAIN] = predicted_gain
    _write_trial_points(search, space, 1.0)
    return predicted_gain > tolerance


@inline_kernel
def _write_outer_product(scores: FloatArray, prior_precisions: FloatArray, out: FloatArray) -> None:
    """Set `out` to the prior's precision plus `scores` (dimension, block_count) times itself."""
    for row in range(len(scores)):
        for column in range(row + 1):
            total = 0.0
            for block in range(scores.shape[1]):
                total += scores[row, block] * scores[column, block]
            out[row, column] = total
            out[column, row] = total
        out[row, row] = out[row, row] * (1 + 1e-9) + max(prior_precisions[row], _RIDGE)


@inline_kernel
def _update_curvature(search: _Search, point: FloatArray, gradient: FloatArray) -> None:
    """Apply the BFGS update for the move to `point`, with Powell's damping to stay definite."""
    dimension = len(point)
    predicted_change = np.zeros(dimension)
    change = np.empty(dimension)
    predicted_curvature = 0.0
    curvature = 0.0
    for row in range(dimension):
        for column in range(dimension):
            move = point[column] - search.best_point[column]
            predicted_change[row] += search.curvature[row, column] * move
        change[row] = search.gradient[row] - gradient[row]
        predicted_curvature += predicted_change[row] * (point[row] - search.best_point[row])
        curvature += change[row] * (point[row] - search.best_point[row])
    if not predicted_curvature > 1e-12:
        return
    if curvature < 0.2 * predicted_curvature:
        weight = 0.8 * predicted_curvature / (predicted_curvature - curvature)
        curvature = 0.2 * predicted_curvature
        for row in range(dimension):
            change[row] = weight * change[row] + (1 - weight) * predicted_change[row]
    for row in range(dimension):
        for column in range(dimension):
            search.curvature[row, column] += (
                change[row] * change[column] / curvature
                - predicted_change[row] * predicted_change[column] / predicted_curvature
            )
