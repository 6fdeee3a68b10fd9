"""A likelihood-ratio test for a time-varying drift, robust to fat tails and volatility clustering.

The null distribution of the ratio comes from the returns themselves, with random signs. That
preserves the magnitude of the return at each bar, and removes any drift.
"""

from collections.abc import Iterator
from itertools import batched, chain

import numpy as np

from volvane.core.models.latent_drift.kalman import StandardizedSample, standardize_returns
from volvane.core.models.latent_drift.optimization import SEARCH_GRID, compute_log_likelihood_gains
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.random import RandomKey, RandomStreams, create_streams, draw_uniform
from volvane.core.numerics.simd import SIMD_WIDTH, load, store, to_float64, where_less

MIN_LIKELIHOOD_RATIO = 4.0
# Random signs also remove the leverage effect. With leverage, this gives about 5% false positives.
SIGNIFICANCE_LEVEL = 0.03
_MAX_DRAW_COUNT = 399
_MAX_EXCEEDANCE_COUNT = 20
_DRAWS_PER_THREAD = 10  # in each round. Those after the deciding draw are wasted.


def compute_p_value(sample: StandardizedSample, key: RandomKey, context: ExecutionContext) -> float:
    """Return the Monte Carlo p-value of the likelihood ratio of `sample` against a constant drift.

    This is the sequential test of Besag and Clifford: it stops once `_MAX_EXCEEDANCE_COUNT` draws
    have reached the observed ratio, since the p-value is then large.

    Args:
        sample: The returns.
        key: The key of the random signs.
        context: The threads, whose number does not change the result, and the stop flag.
    """

    def compute_gain(returns: FloatArray) -> float:
        null_sample = standardize_returns(returns, sample.dt, sample.is_stationary)
        return float(compute_log_likelihood_gains(null_sample, SEARCH_GRID).max())

    observed_gain = compute_log_likelihood_gains(sample, SEARCH_GRID).max()
    round_size = _DRAWS_PER_THREAD * context.thread_count
    rounds = batched(_iterate_null_returns(sample.y, key), round_size, strict=False)
    null_gains = chain.from_iterable(context.map(compute_gain, draws) for draws in rounds)
    exceedance_count = 0
    for draw_count, null_gain in enumerate(null_gains, start=1):
        exceedance_count += int(null_gain >= observed_gain)
        if exceedance_count == _MAX_EXCEEDANCE_COUNT:
            return exceedance_count / draw_count
    return (exceedance_count + 1) / (_MAX_DRAW_COUNT + 1)


def _iterate_null_returns(returns: FloatArray, key: RandomKey) -> Iterator[FloatArray]:
    """Yield `_MAX_DRAW_COUNT` copies of `returns` with random signs."""
    streams = _create_sign_streams(key)
    padded_returns = np.append(returns, np.zeros(SIMD_WIDTH))
    for _ in range(_MAX_DRAW_COUNT):
        padded_returns = _flip_signs(padded_returns, streams)
        yield padded_returns[: len(returns)]


@kernel
def _create_sign_streams(key: RandomKey) -> RandomStreams:
    return create_streams(key, 0, 0, 1)


@kernel
def _flip_signs(returns: FloatArray, streams: RandomStreams) -> FloatArray:
    """Return `returns` with random signs. Its last `SIMD_WIDTH` values are padding."""
    flipped_returns = returns.copy()
    for offset in range(0, len(returns) - SIMD_WIDTH, SIMD_WIDTH):
        signs = to_float64(where_less(draw_uniform(streams, 0), 0.5, 1, -1))
        store(flipped_returns, offset, signs * load(returns, offset))
    return flipped_returns
