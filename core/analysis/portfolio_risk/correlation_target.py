"""The long-run correlation matrix of assets whose histories differ in length.

Each pair's sample correlation r uses the bars that both assets have. It is shrunk toward the mean
correlation, the target of Ledoit and Wolf (2004), with an intensity of its own:

    intensity = noise / (noise + spread)        noise = (1 - r²)² k / overlap

`spread` is the variance of the true correlations across pairs, and k allows for heavy tails. So a
short overlap is shrunk strongly, and a close hedge hardly at all.
"""

import numpy as np

from volvane.core.numerics.arrays import BoolArray, FloatArray, IntArray
from volvane.core.numerics.jit import kernel

_MIN_OVERLAP = 10
_MIN_EIGENVALUE = 1e-8


def estimate_correlation_target(residuals: FloatArray, is_observed: BoolArray) -> FloatArray:
    """Return the shrunk correlation matrix, which is positive definite.

    Args:
        residuals: (bar_count, asset_count) standardised returns, zero where not observed.
        is_observed: Of the same shape.
    """
    is_estimated, correlations, overlaps, noise = _estimate_pairs(residuals, is_observed)
    if not len(correlations):
        return np.eye(residuals.shape[1])
    mean_correlation = np.average(correlations, weights=overlaps)
    correlations -= mean_correlation
    spread = max(np.average(correlations**2 - noise, weights=overlaps), 1e-12)
    correlations *= spread / (noise + spread)

    # An asset whose price never moves is uncorrelated with the others.
    has_variance = residuals.any(axis=0)
    target = mean_correlation * np.outer(has_variance, has_variance)
    target[is_estimated] += correlations
    target.T[is_estimated] += correlations
    np.fill_diagonal(target, 1.0)
    return repair_definiteness(target)


def _estimate_pairs(
    residuals: FloatArray, is_observed: BoolArray
) -> tuple[BoolArray, FloatArray, FloatArray, FloatArray]:
    """Return the mask of the pairs i < j that overlap enough, and their r, overlap and noise."""
    squares = residuals**2
    indicators = is_observed.astype(np.float64)
    overlaps = indicators.T @ indicators
    norms = squares.T @ indicators
    norms *= norms.T
    is_estimated = np.triu((overlaps >= _MIN_OVERLAP) & (norms > 0), 1)
    overlaps = overlaps[is_estimated]
    norms = norms[is_estimated]
    correlations = (residuals.T @ residuals)[is_estimated] / np.sqrt(norms)
    # E[x² y²] / (1 + 2 r²) is 1 for normal pairs, and a third of the kurtosis for elliptical ones.
    fourth_moments = (squares.T @ squares)[is_estimated] * overlaps / norms
    tail_factor = np.sum(fourth_moments / (1 + 2 * correlations**2)) / max(len(correlations), 1)
    noise = (1 - correlations**2) ** 2 * tail_factor / overlaps
    return is_estimated, correlations, overlaps, noise


def scale_to_unit_diagonal(matrix: FloatArray) -> FloatArray:
    """Return the correlation matrix of the covariance `matrix`."""
    scales = np.sqrt(matrix.diagonal())
    correlations = matrix / np.outer(scales, scales)
    correlations.clip(-1, 1, out=correlations)
    np.fill_diagonal(correlations, 1.0)
    return np.asarray(correlations)


def repair_definiteness(correlations: FloatArray) -> FloatArray:
    """Return `correlations` with negative eigenvalues, as from unequal overlaps, reflected."""
    try:
        np.linalg.cholesky(correlations - _MIN_EIGENVALUE * np.eye(len(correlations)))
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        eigenvectors *= np.sqrt(np.maximum(np.abs(eigenvalues), _MIN_EIGENVALUE))
        return scale_to_unit_diagonal(eigenvectors @ eigenvectors.T)
    return correlations


def impute_residuals(residuals: FloatArray, is_observed: BoolArray, target: FloatArray) -> None:
    """Predict each missing value of `residuals`, in place, from the most correlated observed asset.

    Zeros would make the dynamic correlations of a young asset start near zero.
    """
    assets = np.flatnonzero(is_observed.any(axis=0) & ~is_observed.all(axis=0))
    proxies = np.argsort(-np.abs(target[assets]), axis=1, kind="stable")
    _fill_from_proxies(residuals, np.ascontiguousarray(is_observed), target, assets, proxies)


@kernel
def _fill_from_proxies(
    residuals: FloatArray,
    is_observed: BoolArray,
    target: FloatArray,
    assets: IntArray,
    proxies: IntArray,
) -> None:
    """Fill the gaps of each of `assets` from the first observed asset in its row of `proxies`."""
    for bar in range(len(residuals)):
        for row, asset in enumerate(assets):
            if is_observed[bar, asset]:
                continue
            for proxy in proxies[row]:
                if is_observed[bar, proxy]:
                    residuals[bar, asset] = target[asset, proxy] * residuals[bar, proxy]
                    break
