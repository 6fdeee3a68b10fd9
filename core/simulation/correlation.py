"""Correlation matrices, and normal shocks that have them."""

from collections.abc import Sequence
from typing import Never

import numpy as np

from volvane.core.errors import InputError
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.random import RandomKey, create_streams, fill_normals
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned, full_like, load, store

_ENTRY_TOLERANCE = 1e-6
# Rounding to two decimals can leave negative eigenvalues. Removing them may move an entry so far.
_MAX_ROUNDING_ERROR = 0.01
_MIN_EIGENVALUE = 1e-10  # a smaller one is zero, but for rounding error
_ROWS_PER_BLOCK = 4  # of the factor, so that each loaded vector serves several sums


def build_correlation_matrix(
    correlation: float | Sequence[Sequence[float]] | FloatArray, asset_count: int
) -> FloatArray:
    """Return `correlation`, a matrix or one number for every pair, as a square array.

    Raises:
        InputError: It is no correlation matrix of `asset_count` assets, even allowing for rounding.
    """
    if isinstance(correlation, int | float):
        min_correlation = -1 / max(asset_count - 1, 1)
        if not min_correlation - _ENTRY_TOLERANCE <= correlation <= 1:
            _reject_correlation(
                f"A correlation that every pair of {asset_count} assets shares must be between "
                f"{min_correlation:.4g} and 1, and it is {correlation:g}."
            )
        return np.where(np.eye(asset_count, dtype=bool), 1.0, correlation)
    if len(correlation) != asset_count:
        _reject_correlation(f"The matrix has {len(correlation)} rows, for {asset_count} assets.")
    for index, row in enumerate(correlation):
        if len(row) != asset_count:
            _reject_correlation(
                f"The matrix must be square: it has {asset_count} rows, and row {index + 1} has "
                f"length {len(row)}."
            )
    matrix = np.array(correlation, np.float64)
    for errors, requirement in (
        (np.diag(np.abs(np.diag(matrix) - 1)), "The diagonal must be 1, unlike a covariance's"),
        (np.abs(matrix) - 1, "A correlation must be between -1 and 1"),
        (np.abs(matrix - matrix.T), "The matrix must be symmetric"),
    ):
        row_index, column_index = divmod(int(errors.argmax()), asset_count)
        if errors.max() > _ENTRY_TOLERANCE:
            _reject_correlation(
                f"{requirement}, but row {row_index + 1}, column {column_index + 1} is "
                f"{matrix[row_index, column_index]:g}."
            )
    eigenvalues, eigenvectors, root = _compute_root(matrix)
    if np.abs(root @ root.T - matrix).max() > _MAX_ROUNDING_ERROR:
        involved = sorted(np.argsort(-np.abs(eigenvectors[:, 0]))[:3] + 1)
        _reject_correlation(
            "No assets can have these correlations: the matrix is not positive semi-definite, as "
            f"it has an eigenvalue of {eigenvalues[0]:.3g}. Check those among assets "
            f"{', '.join(map(str, involved))} first."
        )
    return matrix


def factor_correlation_matrix(matrix: FloatArray) -> RealArray:
    """Return a lower triangular L with L L' = `matrix`, less any negative eigenvalues.

    Returns:
        float32, with rows and columns of zeros up to a multiple of `_ROWS_PER_BLOCK`.
    """
    *_, root = _compute_root(matrix)
    # Unlike a Cholesky factorisation, this cannot fail on a singular matrix.
    factor = np.linalg.qr(root.T, mode="r").T
    factor *= np.where(np.diag(factor) < 0, -1, 1)
    return np.ascontiguousarray(np.pad(factor, (0, -len(matrix) % _ROWS_PER_BLOCK)), np.float32)


def _compute_root(matrix: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the eigenvalues and eigenvectors of `matrix`, and a root of it with unit rows."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    root = eigenvectors * np.sqrt(np.where(eigenvalues > _MIN_EIGENVALUE, eigenvalues, 0))
    return eigenvalues, eigenvectors, root / np.linalg.norm(root, axis=1, keepdims=True)


def _reject_correlation(message: str) -> Never:
    raise InputError(message, field="correlation")


@kernel
def fill_correlated_shocks(
    factor: RealArray,
    asset_count: int,
    key: RandomKey,
    first_stream_id: int,
    first_group: int,
    shocks: RealArray,
) -> None:
    """Fill `shocks` with standard normals, correlated between the assets of each path only.

    Args:
        factor: From `factor_correlation_matrix`.
        asset_count: The number of consecutive groups that hold the assets of one group of paths.
        key: The random key.
        first_stream_id: Shock k uses the streams of this plus k, so it does not depend on the
            number of shocks.
        first_group: The global index of the first group, a multiple of `asset_count`.
        shocks: Output, float32, shape (shock_count, step_count, group_count, SIMD_WIDTH).
    """
    shock_count, step_count, group_count, _ = shocks.shape
    normals = allocate_aligned((group_count, 2, SIMD_WIDTH), np.float32)
    for shock_index in range(shock_count):
        streams = create_streams(key, first_stream_id + shock_index, first_group, group_count)
        for step in range(step_count):
            if step % 2 == 0:
                fill_normals(streams, normals)
            output_row = (shock_index * step_count + step) * group_count
            for group in range(0, group_count, asset_count):
                _multiply_by_factor(
                    factor, asset_count, normals, 2 * group + step % 2, shocks, output_row + group
                )


@no_alloc_kernel
def _multiply_by_factor(
    factor: RealArray,
    asset_count: int,
    normals: RealArray,
    input_row: int,
    shocks: RealArray,
    output_row: int,
) -> None:
    """Multiply every second vector of `normals` from `input_row` by `factor`, into `shocks`."""
    for asset in range(0, asset_count, _ROWS_PER_BLOCK):
        sum_0 = sum_1 = sum_2 = sum_3 = full_like(normals, 0)
        for column in range(np.uint64(min(asset + _ROWS_PER_BLOCK, asset_count))):
            normal = load(normals, (input_row + 2 * np.int64(column)) * SIMD_WIDTH)
            sum_0 += factor[asset, column] * normal
            sum_1 += factor[asset + 1, column] * normal
            sum_2 += factor[asset + 2, column] * normal
            sum_3 += factor[asset + 3, column] * normal
        for offset, total in enumerate((sum_0, sum_1, sum_2, sum_3)):
            if asset + offset < asset_count:
                store(shocks, (output_row + asset + offset) * SIMD_WIDTH, total)
