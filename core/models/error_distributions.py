"""The distributions of a volatility model's errors z, each with mean 0 and variance 1.

The skewed t is that of Hansen (1994). With w = (b z + a) / (1 ± lambda), where the sign is that of
b z + a, its density is b c (1 + w² / (nu - 2))^(-(nu + 1) / 2). At lambda = 0 it is Student's t.
The generalised error distribution (GED) has a density proportional to exp(-|z / s|^shape).
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc, gammainccinv, ndtr, ndtri, stdtr, stdtrit

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel, no_alloc_kernel
from volvane.core.numerics.simd import SIMD_WIDTH, SimdVector, load, maximum, minimum, store

MIN_NU = 2.05
MIN_PROBABILITY = 1e-300

_MAX_SHOCK = 6.75
_POINTS_PER_UNIT_SHOCK = 16
_TABLE_SHOCKS = np.linspace(
    -_MAX_SHOCK, _MAX_SHOCK, int(2 * _MAX_SHOCK * _POINTS_PER_UNIT_SHOCK) + 1
)


class SkewedTConstants(NamedTuple):
    """The constants of the skewed t density.

    Attributes:
        shift: a.
        scale: b.
        log_normalizer: ln(b c).
        mean_magnitude: E|z| at lambda = 0.
    """

    shift: float
    scale: float
    log_normalizer: float
    mean_magnitude: float


@kernel
def compute_skewed_t_constants(nu: float, skew: float) -> SkewedTConstants:
    """Return the constants for `nu` degrees of freedom and lambda = `skew`."""
    log_c = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(math.pi * (nu - 2))
    mean_magnitude = 2 * math.exp(log_c) * (nu - 2) / (nu - 1)
    shift = 2 * skew * mean_magnitude
    scale = math.sqrt(1 + 3 * skew * skew - shift * shift)
    return SkewedTConstants(shift, scale, log_c + math.log(scale), mean_magnitude)


@kernel
def compute_ged_scale(shape: float) -> float:
    """Return the s that gives the GED of `shape` a variance of one."""
    return math.exp(0.5 * (math.lgamma(1 / shape) - math.lgamma(3 / shape)))


class ErrorDistribution(NamedTuple):
    """The skewed t if `nu` is set, the GED if `ged_shape` is, and otherwise the normal.

    Attributes:
        nu: The degrees of freedom, above 2.
        skew: lambda, between -1 and 1.
        ged_shape: 2 gives the normal distribution, and 1 Laplace's.
    """

    nu: float = 0.0
    skew: float = 0.0
    ged_shape: float = 0.0

    def compute_tails(self, errors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return P(z < `errors`) and P(z > `errors`), each with full relative precision."""
        centred = errors
        if self.nu:
            constants = compute_skewed_t_constants(self.nu, self.skew)
            centred = constants.scale * errors + constants.shift
            width = 1 + np.sign(centred) * self.skew
            t_scale = math.sqrt(1 - 2 / self.nu)
            outer_tail = width * stdtr(self.nu, -np.abs(centred) / (width * t_scale))
        elif self.ged_shape:
            magnitudes = np.abs(errors) / compute_ged_scale(self.ged_shape)
            outer_tail = gammaincc(1 / self.ged_shape, magnitudes**self.ged_shape) / 2
        else:
            outer_tail = ndtr(-np.abs(errors))
        lower_tail = np.where(centred < 0, outer_tail, 1 - outer_tail)
        upper_tail = np.where(centred < 0, 1 - outer_tail, outer_tail)
        if self.skew:  # at the mode itself, `width` is that of neither side
            lower_tail = np.where(centred == 0, (1 - self.skew) / 2, lower_tail)
            upper_tail = np.where(centred == 0, (1 + self.skew) / 2, upper_tail)
        return lower_tail, upper_tail

    def compute_normal_scores(self, errors: FloatArray) -> FloatArray:
        """Return the normal quantile of P(z < `errors`)."""
        if not (self.nu or self.ged_shape):
            return errors
        return to_normal_scores(*self.compute_tails(errors))

    def compute_quantiles(self, normal_scores: FloatArray) -> FloatArray:
        """Invert `compute_normal_scores`."""
        if self.nu:
            signs = np.where(ndtr(normal_scores) < (1 - self.skew) / 2, -1.0, 1.0)
            width = 1 + signs * self.skew
            t_quantiles = stdtrit(self.nu, ndtr(-signs * normal_scores) / width)
            centred = -signs * width * math.sqrt(1 - 2 / self.nu) * t_quantiles
            constants = compute_skewed_t_constants(self.nu, self.skew)
            return np.asarray((centred - constants.shift) / constants.scale)
        if self.ged_shape:
            powers = gammainccinv(1 / self.ged_shape, 2 * ndtr(-np.abs(normal_scores)))
            magnitudes = compute_ged_scale(self.ged_shape) * powers ** (1 / self.ged_shape)
            return np.asarray(np.sign(normal_scores) * magnitudes)
        return normal_scores

    def compute_partial_moments(self, power: float) -> tuple[float, float]:
        """Return E[|z|^`power`; z < 0] and E[|z|^`power`; z > 0], to about three digits."""
        quantiles = _tabulate_quantiles(self)
        weights = np.exp(-0.5 * _TABLE_SHOCKS**2)
        weights /= weights.sum()
        terms = weights * np.abs(quantiles) ** power
        # With nu near 2, part of the variance is beyond the table.
        terms /= (weights @ quantiles**2) ** max(power - 1, 0)
        return float(terms[quantiles < 0].sum()), float(terms[quantiles > 0].sum())


def to_normal_scores(lower_tails: FloatArray, upper_tails: FloatArray) -> FloatArray:
    """Return the normal quantile of `lower_tails`, computed from the smaller of the two tails."""
    smaller_tails = np.maximum(np.minimum(lower_tails, upper_tails), MIN_PROBABILITY)
    return np.asarray(np.sign(upper_tails - lower_tails) * ndtri(smaller_tails))


@lru_cache(maxsize=1024)
def _tabulate_quantiles(distribution: ErrorDistribution) -> FloatArray:
    return distribution.compute_quantiles(_TABLE_SHOCKS)


def build_quantile_tables(
    distributions: Sequence[ErrorDistribution],
) -> tuple[FloatArray, FloatArray]:
    """Tabulate `distributions` for `transform_shock`.

    Returns:
        tables: The quantiles of each distinct distribution, concatenated.
        table_offsets: The index in `tables` of the median of each of `distributions`.
    """
    table_indices = {key: index for index, key in enumerate(dict.fromkeys(distributions))}
    tables = np.concatenate([_tabulate_quantiles(key) for key in table_indices])
    indices = np.array([table_indices[key] for key in distributions], float)
    return tables, indices * len(_TABLE_SHOCKS) + len(_TABLE_SHOCKS) // 2


@no_alloc_kernel
def transform_shock(
    shock: SimdVector, tables: FloatArray, table_offset: SimdVector, scratch: FloatArray
) -> SimdVector:
    """Return the errors whose normal scores are `shock`, by linear interpolation.

    Args:
        shock: Standard normal, float64.
        tables: From `build_quantile_tables`.
        table_offset: Each lane's entry of `table_offsets`.
        scratch: Shape (SIMD_WIDTH,).
    """
    clipped_shock = minimum(maximum(shock, -_MAX_SHOCK), _MAX_SHOCK - 1e-6)
    store(scratch, 0, table_offset + _POINTS_PER_UNIT_SHOCK * clipped_shock)
    for lane in range(SIMD_WIDTH):
        index = np.uint32(scratch[lane])
        slope = tables[index + np.uint32(1)] - tables[index]
        scratch[lane] = tables[index] + (scratch[lane] - index) * slope
    errors: SimdVector = load(scratch, 0)
    return errors
