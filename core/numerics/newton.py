"""Newton's method with bound constraints, for log densities that are evaluated in batches.

Derivatives come from a stencil a fraction of a standard error wide, whose points are evaluated in
parallel: on all cores, or in the lanes of a SIMD vector. A wide stencil also suppresses the noise
of a pruned float32 filter. SciPy's optimisers evaluate one point at a time, and cannot run inside a
kernel.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from volvane.core.numerics.arrays import BoolArray, FloatArray
from volvane.core.numerics.jit import inline_kernel, kernel
from volvane.core.numerics.quadratic import (
    build_stencil,
    estimate_derivatives,
    make_positive_definite,
    solve_bounded_step,
)

type LogDensity = Callable[[FloatArray], FloatArray]  # (point_count, dimension) -> (point_count,)
type Bounds = tuple[FloatArray, FloatArray]  # the lower and upper bound of each coordinate

# In conditional standard errors, for objectives with and without numerical noise.
NOISY_STENCIL_WIDTH = 0.4
SMOOTH_STENCIL_WIDTH = 0.003

# Multiples of the Newton step. The line search evaluates one row at a time.
_STEP_LENGTHS = np.array([[2.0, 1.0, 0.5, 0.2], [0.08, 0.03, 0.01, 0.003]])
_MAX_ITERATIONS = 60
_MAX_COORDINATE_STEP = 1.5
_MIN_EIGENVALUE_PER_STENCIL_WIDTH = 0.125  # a smaller measured curvature is unreliable
_MIN_NOISY_EIGENVALUE = _MIN_EIGENVALUE_PER_STENCIL_WIDTH * NOISY_STENCIL_WIDTH
_BOUND_TOLERANCE = 1e-6
# A search has joined a known maximum once it is this near, in each coordinate and in the objective.
_MAX_JOINED_DISTANCE = 0.5
_MAX_JOINED_DEFICIT = 0.5


class OptimizeResult(NamedTuple):
    """A local maximum.

    Attributes:
        point: Its coordinates, shape (dimension,).
        objective_value: The log density at `point`.
        negative_hessian: An approximation from the last iteration, shape (dimension, dimension).
        has_converged: Whether the iterations stopped with a predicted gain below one.
    """

    point: FloatArray
    objective_value: float
    negative_hessian: FloatArray
    has_converged: bool


@kernel
def compute_stencil_steps(negative_hessian: FloatArray, stencil_width: float) -> FloatArray:
    """Return steps of `stencil_width` conditional standard errors, each error capped at 1/1.6."""
    steps = np.empty(len(negative_hessian))
    for axis in range(len(steps)):
        steps[axis] = stencil_width / max(math.sqrt(abs(negative_hessian[axis, axis])), 1.6)
    return steps


@kernel
def _build_line_search_points(
    point: FloatArray,
    gradient: FloatArray,
    negative_hessian: FloatArray,
    bounds: Bounds,
    stencil_width: float,
) -> tuple[FloatArray, float]:
    """Compute the Newton step from `point` within `bounds`, and the trial points along it.

    Returns:
        trial_points: One for each of `_STEP_LENGTHS`, shape (batch_count, trial_count, dimension).
        predicted_gain: The first-order increase of the objective over the full step.
    """
    lower_bounds, upper_bounds = bounds
    min_step = np.empty(len(point))
    max_step = np.empty(len(point))
    for axis in range(len(point)):
        min_step[axis] = max(lower_bounds[axis] - point[axis], -_MAX_COORDINATE_STEP)
        max_step[axis] = min(upper_bounds[axis] - point[axis], _MAX_COORDINATE_STEP)
    min_eigenvalue = _MIN_EIGENVALUE_PER_STENCIL_WIDTH * stencil_width
    step = solve_bounded_step(gradient, negative_hessian, min_eigenvalue, min_step, max_step)
    trial_points = np.empty((*_STEP_LENGTHS.shape, len(point)))
    predicted_gain = 0.0
    for axis in range(len(point)):
        predicted_gain += gradient[axis] * step[axis]
        for batch, trial in np.ndindex(_STEP_LENGTHS.shape):
            coordinate = point[axis] + _STEP_LENGTHS[batch, trial] * step[axis]
            trial_points[batch, trial, axis] = min(
                max(coordinate, lower_bounds[axis]), upper_bounds[axis]
            )
    return trial_points, predicted_gain


@inline_kernel
def _never_stop(_point: FloatArray, _value: float) -> bool:
    return False


def make_newton_optimizer(
    log_density: Callable[[Any, FloatArray], FloatArray],
    stencil_width: float,
    should_stop: Callable[[FloatArray, float], bool] = _never_stop,
) -> Callable[[Any, FloatArray, Bounds, float], OptimizeResult]:
    """Build a maximiser of `log_density`, which numba can compile if `log_density` is compiled.

    Args:
        log_density: Maps `data` and points (point_count, dimension) to values (point_count,).
            Coordinates should be of order one, and valid slightly outside the bounds.
        stencil_width: The finite-difference step, in conditional standard errors.
        should_stop: Gets the point and its value after each iteration, and can end the search.

    Returns:
        A function of `(data, initial_point, bounds, tolerance)`. It stops once an iteration
        increases the objective by less than `tolerance`.
    """

    def find_maximum(
        data: Any, initial_point: FloatArray, bounds: Bounds, tolerance: float
    ) -> OptimizeResult:
        point = initial_point
        value = float(log_density(data, point.reshape(1, -1))[0])
        steps = np.full(len(point), stencil_width / 8)
        negative_hessian = np.eye(len(point))
        has_converged = False
        max_iterations = _MAX_ITERATIONS if math.isfinite(value) else 0
        for _ in range(max_iterations):
            stencil_values = log_density(data, build_stencil(point, steps, is_central=False))
            gradient, negative_hessian = estimate_derivatives(stencil_values, value, steps)
            steps = compute_stencil_steps(negative_hessian, stencil_width)
            trial_points, predicted_gain = _build_line_search_points(
                point, gradient, negative_hessian, bounds, stencil_width
            )
            previous_value = value
            for batch in range(len(trial_points)):
                for trial, trial_value in enumerate(log_density(data, trial_points[batch])):
                    if trial_value > value:
                        point = trial_points[batch, trial]
                        value = float(trial_value)
                if value > previous_value or predicted_gain < 2 * tolerance:
                    break
            if value - previous_value < tolerance:
                has_converged = predicted_gain < 1
                break
            if should_stop(point, value):
                break
        return OptimizeResult(
            point=point,
            objective_value=value,
            negative_hessian=negative_hessian,
            has_converged=has_converged,
        )

    return find_maximum


def maximize(
    log_density: LogDensity,
    initial_point: FloatArray,
    tolerance: float,
    bounds: Bounds | None = None,
    stencil_width: float = NOISY_STENCIL_WIDTH,
    known_optima: Sequence[OptimizeResult] = (),
) -> OptimizeResult:
    """Find a local maximum of a `log_density` that is called from Python.

    Args:
        log_density: The objective.
        initial_point: Shape (dimension,). It is clipped to `bounds`.
        tolerance: The increase of the objective below which the iterations stop.
        bounds: The default is unbounded.
        stencil_width: The finite-difference step, in conditional standard errors.
        known_optima: Earlier results. A search that joins one stops just below it, unconverged.
    """
    dimension = len(initial_point)
    bounds = bounds or (np.full(dimension, -np.inf), np.full(dimension, np.inf))
    find_maximum = make_newton_optimizer(
        lambda _, points: log_density(points), stencil_width, partial(_has_joined, known_optima)
    )
    return find_maximum(None, np.clip(initial_point, *bounds), bounds, tolerance)


def _has_joined(optima: Sequence[OptimizeResult], point: FloatArray, value: float) -> bool:
    """Return whether `point` is within a standard error of one of `optima`, and below it."""
    for optimum in optima:
        offset = point - optimum.point
        deficit = optimum.objective_value - value
        if 0 < deficit < _MAX_JOINED_DEFICIT and np.abs(offset).max() < _MAX_JOINED_DISTANCE:
            precision = make_positive_definite(optimum.negative_hessian, _MIN_NOISY_EIGENVALUE)
            if offset @ precision @ offset < 1:
                return True
    return False


def compute_negative_hessian(
    log_density: LogDensity, optimum: OptimizeResult, stencil_width: float = NOISY_STENCIL_WIDTH
) -> FloatArray:
    """Return minus the Hessian of `log_density` at `optimum.point`, by central differences.

    `optimum.negative_hessian` is one iteration old, and its mixed terms are only first-order.
    """
    steps = compute_stencil_steps(optimum.negative_hessian, stencil_width)
    stencil_values = log_density(build_stencil(optimum.point, steps, is_central=True))
    _, negative_hessian = estimate_derivatives(stencil_values, optimum.objective_value, steps)
    return negative_hessian


def is_at_bound(point: FloatArray, bounds: Bounds) -> BoolArray:
    """Return whether each coordinate of `point` is at one of its `bounds`."""
    lower_bounds, upper_bounds = bounds
    return (point < lower_bounds + _BOUND_TOLERANCE) | (point > upper_bounds - _BOUND_TOLERANCE)


def compute_covariance(negative_hessian: FloatArray, is_fixed: BoolArray) -> FloatArray:
    """Invert `negative_hessian`, with zero variance for the coordinates where `is_fixed`.

    A direction that the data do not identify gets a standard error of ten.
    """
    is_free = np.outer(~is_fixed, ~is_fixed)
    precision = make_positive_definite(negative_hessian * is_free, min_eigenvalue=0.01)
    return np.asarray(np.linalg.inv(precision) * is_free)


def estimate_log_integral(log_density: LogDensity, optimum: OptimizeResult) -> float:
    """Return ln of the integral of exp(`log_density`) around `optimum`, by Laplace's method."""
    negative_hessian = compute_negative_hessian(log_density, optimum)
    precision = make_positive_definite(negative_hessian, _MIN_NOISY_EIGENVALUE)
    log_determinant = float(np.linalg.slogdet(precision / (2 * np.pi)).logabsdet)
    return optimum.objective_value - 0.5 * log_determinant
