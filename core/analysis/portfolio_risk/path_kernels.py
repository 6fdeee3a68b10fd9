"""The kernels that simulate a portfolio. Each lane of a vector holds one path.

A step resamples one whole bar of history, and rebuilds z = g u + sqrt(1 - g²) e from the path's
own correlations. Of the matrix Q these need only its diagonal and Q v, for the portfolio's
direction v, and both follow Q's linear recursion. So a step costs O(assets), not O(assets³).
"""

from typing import NamedTuple

import numpy as np

from volvane.core.analysis.portfolio_risk.correlation_filter import MAX_RESIDUAL
from volvane.core.analysis.portfolio_risk.history import MIN_SPECIFIC_VARIANCE
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.numerics.arrays import FloatArray, IntArray, RealArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.random import RandomStreams, draw_uniform
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    full_like,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    to_float64,
)
from volvane.core.numerics.simd_math import LOG2_E, exp2

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MAX_LOG_RETURN = 30.0  # keeps float32 finite if a margin's variance diverges
# The vectors that `simulate_residuals` keeps for each asset.
_STATE_COUNT = 4
_PRODUCT, _DIAGONAL, _LOADING, _SPECIFIC = (index * SIMD_WIDTH for index in range(_STATE_COUNT))


class ResamplingModel(NamedTuple):
    """The inputs of `simulate_residuals`. Its arrays are float32.

    Attributes:
        a: The weight of z z' in the recursion of Q.
        b: The weight of the last Q.
        direction: (asset_count,) v, with v' Q v = 1 at the first step, or zero without risk.
        initial_diagonal: (asset_count,) the diagonal of Q at the first step.
        initial_products: (asset_count,) Q v at the first step.
        target_products: (asset_count,) the same for the long-run correlations.
        target_variance: v' `target_products`.
        shock_quantiles: Ascending, equally likely values of u.
        specific_shocks: From `PortfolioHistory.build_specific_shocks`.
    """

    a: float
    b: float
    direction: RealArray
    initial_diagonal: RealArray
    initial_products: RealArray
    target_products: RealArray
    target_variance: float
    shock_quantiles: RealArray
    specific_shocks: RealArray


@kernel
def simulate_residuals(
    model: ResamplingModel,
    streams: RandomStreams,
    first_uniforms: RealArray,
    drift_errors: RealArray,
    residuals: RealArray,
) -> None:
    """Simulate the standardised returns z of all assets.

    Args:
        model: The correlations and the sample.
        streams: The random stream of each path, which this advances.
        first_uniforms: (path_count,) the probability of u at the first step.
        drift_errors: (path_count,) added to u at each later step.
        residuals: (asset_count, step_count, path_count) the output.
    """
    asset_count, step_count, path_count = residuals.shape
    states = np.empty((asset_count, _STATE_COUNT * SIMD_WIDTH), np.float32)
    shocks = np.empty(SIMD_WIDTH, np.float32)
    intercept = 1 - model.a - model.b
    for group in range(path_count // SIMD_WIDTH):
        first_path = group * SIMD_WIDTH
        for asset in range(asset_count):
            offset = asset * _STATE_COUNT * SIMD_WIDTH
            store(states, offset + _PRODUCT, full_like(states, model.initial_products[asset]))
            store(states, offset + _DIAGONAL, full_like(states, model.initial_diagonal[asset]))
        variance = full_like(states, 1)
        for step in range(step_count):
            uniforms = draw_uniform(streams, group) if step else load(first_uniforms, first_path)
            store(shocks, 0, uniforms)
            _resample_bars(model, shocks, states)
            shock = load(shocks, 0) + min(step, 1) * load(drift_errors, first_path)
            shock -= _scale_specific_shocks(model, states, 1 / sqrt(variance))

            projection = full_like(states, 0)
            for asset in range(asset_count):
                offset = asset * _STATE_COUNT * SIMD_WIDTH
                z = load(states, offset + _LOADING) * shock + load(states, offset + _SPECIFIC)
                store(residuals, (asset * step_count + step) * path_count + first_path, z)
                clipped_z = minimum(maximum(z, -MAX_RESIDUAL), MAX_RESIDUAL)
                store(states, offset + _SPECIFIC, clipped_z)
                projection += model.direction[asset] * clipped_z
            for asset in range(asset_count):
                offset = asset * _STATE_COUNT * SIMD_WIDTH
                z = load(states, offset + _SPECIFIC)
                product = model.a * z * projection + model.b * load(states, offset + _PRODUCT)
                diagonal = model.a * z * z + model.b * load(states, offset + _DIAGONAL)
                store(states, offset + _PRODUCT, product + intercept * model.target_products[asset])
                store(states, offset + _DIAGONAL, diagonal + intercept)
            variance = model.a * projection * projection + model.b * variance
            variance = maximum(variance + intercept * model.target_variance, 1e-12)


@no_alloc_kernel
def _resample_bars(model: ResamplingModel, shocks: RealArray, states: RealArray) -> None:
    """Replace each probability in `shocks` with its u, and copy the e of the bar of that rank."""
    quantile_count = len(model.shock_quantiles)
    sample_size, _, asset_count = model.specific_shocks.shape
    for lane in range(SIMD_WIDTH):
        rank = min(int(shocks[lane] * quantile_count), quantile_count - 1)
        shocks[lane] = model.shock_quantiles[rank]
        is_reflected = int(rank * _GOLDEN_RATIO * 2) % 2  # evenly spread for any stride of ranks
        row = model.specific_shocks[rank * sample_size // quantile_count, is_reflected]
        column = np.uint64(_SPECIFIC + lane)
        for asset in range(np.uint64(asset_count)):
            states[asset, column] = row[asset]


@no_alloc_kernel
def _scale_specific_shocks(
    model: ResamplingModel, states: RealArray, inverse_sd: SimdVector
) -> SimdVector:
    """Store g, and scale each e by sqrt(1 - g²).

    Returns:
        The portfolio's shock from those terms. It would be zero at their own bar's correlations.
    """
    leakage = full_like(states, 0)
    for asset in range(len(states)):
        offset = asset * _STATE_COUNT * SIMD_WIDTH
        scale = sqrt(load(states, offset + _DIAGONAL))
        loading = load(states, offset + _PRODUCT) * inverse_sd / scale
        specific_sd = sqrt(maximum(1 - loading * loading, MIN_SPECIFIC_VARIANCE))
        specific_shock = specific_sd * load(states, offset + _SPECIFIC)
        store(states, offset + _LOADING, loading)
        store(states, offset + _SPECIFIC, specific_shock)
        leakage += model.direction[asset] * scale * specific_shock
    result: SimdVector = leakage * inverse_sd
    return result


@kernel
def value_holdings(
    innovations: RealArray,
    positions: Positions,
    drifts: FloatArray,
    horizons: IntArray,
    lag_scales: FloatArray,
    holding_returns: RealArray,
    portfolio_returns: FloatArray,
) -> None:
    """Compound each holding, with no rebalancing, to each horizon.

    Args:
        innovations: (asset_count, step_count, path_count) log returns less their drift.
        positions: The holdings.
        drifts: (holding_count,) the expected log return of each holding per step.
        horizons: Ascending step counts.
        lag_scales: (horizon_count,) multiplies the sum of the innovations.
        holding_returns: (horizon_count, holding_count, path_count) receives the simple returns.
        portfolio_returns: (horizon_count, path_count) their weighted sums are added to this.
    """
    _, step_count, path_count = innovations.shape
    holding_count = len(drifts)
    for holding in range(holding_count):
        price_row = positions.assets[holding, 0] * step_count
        rate_row = positions.assets[holding, 1] * step_count
        price_sign = positions.signs[holding, 0]
        rate_sign = positions.signs[holding, 1]
        for first_path in range(0, path_count, SIMD_WIDTH):
            total = full_like(innovations, 0)
            step = 0
            for index, horizon in enumerate(horizons):
                while step < horizon:
                    price_offset = (price_row + step) * path_count + first_path
                    total += price_sign * load(innovations, price_offset)
                    if rate_sign:
                        rate_offset = (rate_row + step) * path_count + first_path
                        total += rate_sign * load(innovations, rate_offset)
                    step += 1
                log_return = lag_scales[index] * total + horizon * drifts[holding]
                simple_return = exp2(LOG2_E * minimum(log_return, _MAX_LOG_RETURN)) - 1
                row = index * holding_count + holding
                store(holding_returns, row * path_count + first_path, simple_return)
                offset = index * path_count + first_path
                gain = positions.weights[holding] * to_float64(simple_return)
                store(portfolio_returns, offset, load(portfolio_returns, offset) + gain)
