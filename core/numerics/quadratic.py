"""The local quadratic model of a function: finite differences, and its maximum within bounds."""

import numpy as np

from volvane.core.numerics.arrays import BoolArray, FloatArray, RealArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel

_MIN_DIFFERENCE = -1e4  # keeps the derivatives finite where a stencil value is -inf


@kernel
def build_stencil(
    point: FloatArray,
    steps: FloatArray,
    is_central: bool,  # noqa: FBT001 (numba cannot bind keyword-only parameters inside a kernel)
) -> FloatArray:
    """Build the finite-difference stencil that `estimate_derivatives` expects.

    Args:
        point: The centre, shape (dimension,). It is not part of the stencil.
        steps: The step along each axis, shape (dimension,).
        is_central: Whether to add the points that make mixed derivatives second-order accurate.

    Returns:
        One point in each row: a forward step along each axis, a backward step along each axis, a
        forward step along each pair of axes and, if `is_central`, a backward step along each pair.
    """
    dimension = len(point)
    pair_count = dimension * (dimension - 1) // 2
    points = np.empty((2 * dimension + pair_count * (1 + is_central), dimension))
    for row in range(len(points)):
        for axis in range(dimension):
            points[row, axis] = point[axis]
    pair_row = 2 * dimension
    for axis in range(dimension):
        points[axis, axis] += steps[axis]
        points[dimension + axis, axis] -= steps[axis]
        for second_axis in range(axis + 1, dimension):
            for side in range(1 + is_central):
                sign = 1 - 2 * side
                points[pair_row + side * pair_count, axis] += sign * steps[axis]
                points[pair_row + side * pair_count, second_axis] += sign * steps[second_axis]
            pair_row += 1
    return points


@kernel
def estimate_derivatives(
    stencil_values: FloatArray, centre_value: float, steps: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Estimate the first and second derivatives of a function by finite differences.

    Args:
        stencil_values: The function at each point from `build_stencil`.
        centre_value: The function at the centre of the stencil.
        steps: The steps that `build_stencil` was given.

    Returns:
        gradient: Shape (dimension,).
        negative_hessian: Shape (dimension, dimension).
    """
    dimension = len(steps)
    pair_count = dimension * (dimension - 1) // 2
    is_central = len(stencil_values) > 2 * dimension + pair_count
    differences = np.empty(len(stencil_values))
    gradient = np.empty(dimension)
    negative_hessian = np.empty((dimension, dimension))
    for row in range(len(stencil_values)):
        differences[row] = max(_MIN_DIFFERENCE, stencil_values[row] - centre_value)
    pair_row = 2 * dimension
    for axis in range(dimension):
        forward = differences[axis]
        backward = differences[dimension + axis]
        gradient[axis] = (forward - backward) / (2 * steps[axis])
        negative_hessian[axis, axis] = -(forward + backward) / steps[axis] ** 2
        for second_axis in range(axis + 1, dimension):
            mixed_difference = forward + differences[second_axis] - differences[pair_row]
            if is_central:
                mixed_difference = (
                    mixed_difference
                    + backward
                    + differences[dimension + second_axis]
                    - differences[pair_row + pair_count]
                ) / 2
            mixed_derivative = mixed_difference / (steps[axis] * steps[second_axis])
            negative_hessian[axis, second_axis] = mixed_derivative
            negative_hessian[second_axis, axis] = mixed_derivative
            pair_row += 1
    return gradient, negative_hessian


@kernel
def make_positive_definite(matrix: FloatArray, min_eigenvalue: float) -> FloatArray:
    """Return the symmetric `matrix` with each eigenvalue x set to max(|x|, `min_eigenvalue`)."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    clipped_matrix = np.zeros(matrix.shape)
    for index in range(len(eigenvalues)):
        eigenvalue = max(abs(eigenvalues[index]), min_eigenvalue)
        for row in range(len(eigenvalues)):
            for column in range(len(eigenvalues)):
                clipped_matrix[row, column] += (
                    eigenvalue * eigenvectors[row, index] * eigenvectors[column, index]
                )
    return clipped_matrix


@kernel
def solve_bounded_step(
    gradient: FloatArray,
    negative_hessian: FloatArray,
    min_eigenvalue: float,
    lower_bounds: FloatArray,
    upper_bounds: FloatArray,
) -> FloatArray:
    """Maximise g's - s'Hs / 2 over steps s within bounds, by the active-set method.

    Args:
        gradient: g, shape (dimension,).
        negative_hessian: H, shape (dimension, dimension). It is made positive definite first.
        min_eigenvalue: The lower bound on the eigenvalues of H.
        lower_bounds: The minimum of each coordinate of s, at most zero.
        upper_bounds: The maximum of each coordinate of s, at least zero.

    Returns:
        The step s, shape (dimension,).
    """
    # A coordinate whose bound is already active must not affect the regularisation of the rest.
    is_fixed = _find_active_bounds(gradient, lower_bounds, upper_bounds)
    regularized_hessian = make_positive_definite(
        _mask_fixed_coordinates(negative_hessian, is_fixed), min_eigenvalue
    )
    return solve_active_set_step(gradient, regularized_hessian, lower_bounds, upper_bounds)


@kernel
def solve_active_set_step(
    gradient: FloatArray,
    negative_hessian: FloatArray,
    lower_bounds: FloatArray,
    upper_bounds: FloatArray,
) -> FloatArray:
    """Return the step of `solve_bounded_step` for a positive definite `negative_hessian`."""
    dimension = len(gradient)
    is_fixed = _find_active_bounds(gradient, lower_bounds, upper_bounds)
    step = np.zeros(dimension)
    model_gradient = gradient.copy()  # of the quadratic model, at `step`
    for _ in range(4 * dimension):
        free_hessian = _mask_fixed_coordinates(negative_hessian, is_fixed)
        direction = model_gradient.copy()
        _solve_in_place(free_hessian, direction)
        step_length = 1.0
        blocking_axis = -1
        for axis in range(dimension):
            direction[axis] *= not is_fixed[axis]
            slack = _select_bound(direction, lower_bounds, upper_bounds, axis) - step[axis]
            if abs(slack) < step_length * abs(direction[axis]):
                step_length = abs(slack / direction[axis])
                blocking_axis = axis
        for axis in range(dimension):
            step[axis] += step_length * direction[axis]
            for row in range(dimension):
                model_gradient[row] -= negative_hessian[row, axis] * step_length * direction[axis]
        if blocking_axis >= 0:
            is_fixed[blocking_axis] = True
            step[blocking_axis] = _select_bound(
                direction, lower_bounds, upper_bounds, blocking_axis
            )
        elif not _try_release_coordinate(
            model_gradient, is_fixed, step, lower_bounds, upper_bounds
        ):
            break
    return step


@no_alloc_kernel
def _solve_in_place(matrix: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` with the solution x of `matrix` x = `vector`, by Gaussian elimination.

    A positive definite `matrix` needs no pivoting. Unlike LAPACK's wrapper, this cannot raise.
    """
    for pivot in range(len(vector)):
        for row in range(pivot + 1, len(vector)):
            factor = matrix[row, pivot] / matrix[pivot, pivot]
            vector[row] -= factor * vector[pivot]
            for column in range(pivot + 1, len(vector)):
                matrix[row, column] -= factor * matrix[pivot, column]
    for row in range(len(vector) - 1, -1, -1):
        for column in range(row + 1, len(vector)):
            vector[row] -= matrix[row, column] * vector[column]
        vector[row] /= matrix[row, row]


@kernel
def _find_active_bounds(
    gradient: FloatArray, lower_bounds: FloatArray, upper_bounds: FloatArray
) -> BoolArray:
    """Return whether the bound towards which `gradient` points allows no step, for each axis."""
    is_active = np.zeros(len(gradient), np.bool_)
    for axis in range(len(gradient)):
        is_active[axis] = _select_bound(gradient, lower_bounds, upper_bounds, axis) == 0
    return is_active


@no_alloc_kernel
def _select_bound(
    direction: RealArray, lower_bounds: FloatArray, upper_bounds: FloatArray, axis: int
) -> float:
    """Return the bound of coordinate `axis` towards which `direction` points."""
    bound: float = lower_bounds[axis] if direction[axis] < 0 else upper_bounds[axis]
    return bound


@no_alloc_kernel
def _try_release_coordinate(
    gradient: FloatArray,
    is_fixed: BoolArray,
    step: FloatArray,
    lower_bounds: FloatArray,
    upper_bounds: FloatArray,
) -> bool:
    """Clear `is_fixed` for the first coordinate whose `gradient` points away from its bound.

    Returns:
        Whether there was such a coordinate.
    """
    for axis in range(len(gradient)):
        if is_fixed[axis] and step[axis] != _select_bound(
            gradient, lower_bounds, upper_bounds, axis
        ):
            is_fixed[axis] = False
            return True
    return False


@kernel
def _mask_fixed_coordinates(matrix: FloatArray, is_fixed: BoolArray) -> FloatArray:
    """Return a copy of `matrix` with the identity's rows and columns where `is_fixed`."""
    masked_matrix = matrix.copy()
    for row, column in np.ndindex(matrix.shape):
        if is_fixed[row] or is_fixed[column]:
            masked_matrix[row, column] = row == column
    return masked_matrix
