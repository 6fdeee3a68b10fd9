"""Correlated returns with known parameters, from a plain implementation of the joint model."""

import numpy as np


def build_equal_correlations(asset_count, correlation):
    return correlation + (1 - correlation) * np.eye(asset_count)


def simulate_dcc_residuals(target, a, b, step_count, rng, path_count=1, state=None):
    """Return normal z of shape (step_count, path_count, asset_count), starting from Q = `state`."""
    states = np.tile(target if state is None else state, (path_count, 1, 1))
    residuals = rng.normal(size=(step_count, path_count, len(target)))
    for z in residuals:
        scales = np.sqrt(states.diagonal(axis1=1, axis2=2))
        z[:] = np.matvec(np.linalg.cholesky(states), z) / scales
        states = (1 - a - b) * target + a * z[:, :, None] * z[:, None, :] + b * states
    return residuals


def apply_gjr(residuals, variances, omega=2e-6, alpha=0.03, gamma=0.1, beta=0.9):
    """Return the log returns that `residuals` (steps, ...) cause, and the next variances."""
    returns = np.empty_like(residuals)
    for step, z in enumerate(residuals):
        returns[step] = z * np.sqrt(variances)
        variances = omega + (alpha + gamma * (z < 0)) * returns[step] ** 2 + beta * variances
    return returns, variances
