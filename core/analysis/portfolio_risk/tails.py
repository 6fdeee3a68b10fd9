"""The distribution of a portfolio's standardised returns, as a table of its quantiles.

The body is the sample's. Each outer tenth is a generalised Pareto distribution (McNeil and Frey,
2000), which is less noisy than the sample's extremes and extends beyond them.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import boxcox, stdtrit

from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.simulation.quantile_histogram import estimate_quantiles_and_errors

QUANTILE_COUNT = 2**16
_PROBABILITIES = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
_TAIL_FRACTION = 0.1
# The priors, each with its weight as a number of observations: of the tail's shape parameter, and
# of the whole distribution, which is Student's t. They decide the tails of a short history.
_PRIOR_SHAPE = 0.0
_PRIOR_SHAPE_WEIGHT = 50
_PRIOR_DEGREES_OF_FREEDOM = 5
_PRIOR_DISTRIBUTION_WEIGHT = 50
_SHAPE_BOUNDS = (-0.3, 0.3)


class TailMeasures(NamedTuple):
    """The upper tail of a distribution of losses.

    Attributes:
        losses: (2, level_count) the value at risk, then the expected shortfall.
        unit_errors: Of the same shape: their standard errors, times the root of the sample size.
    """

    losses: FloatArray
    unit_errors: FloatArray


def build_quantile_table(sample: FloatArray) -> FloatArray:
    """Return `QUANTILE_COUNT` ascending quantiles of `sample`, shifted to a mean of zero."""
    values = np.sort(sample)
    sample_size = len(values)
    quantiles = np.interp(_PROBABILITIES, (np.arange(sample_size) + 0.5) / sample_size, values)
    upper_tail = _fit_upper_tail(values)
    lower_tail = -_fit_upper_tail(-values[::-1])[::-1]
    quantiles[-len(upper_tail) :] = upper_tail
    quantiles[: len(lower_tail)] = lower_tail
    quantiles -= quantiles.mean()
    prior_weight = _PRIOR_DISTRIBUTION_WEIGHT / (_PRIOR_DISTRIBUTION_WEIGHT + sample_size)
    prior_quantiles = quantiles.std() * _build_prior_quantiles()
    return np.asarray(quantiles + prior_weight * (prior_quantiles - quantiles))


def measure_tail(sorted_losses: RealArray, levels: FloatArray) -> TailMeasures:
    """Measure the tail beyond each of `levels` of the ascending, equally likely `sorted_losses`."""
    count = len(sorted_losses)
    # A reference sample with 25 losses in the tail sets the bandwidth of the density estimate.
    reference_size = np.ceil(25 / (1 - levels.max()))
    probabilities = (np.arange(count) + 0.5) / count
    quantiles, quantile_errors = estimate_quantiles_and_errors(
        lambda points: np.interp(points, probabilities, sorted_losses), levels, int(reference_size)
    )
    excess_losses = [
        (sorted_losses[int(level * count) :] - quantile).clip(0) / (1 - level)
        for level, quantile in zip(levels, quantiles, strict=True)
    ]
    means = np.array([excess.sum() / count for excess in excess_losses])
    second_moments = np.array([excess @ excess / count for excess in excess_losses])
    return TailMeasures(
        losses=np.array([quantiles, quantiles + means]),
        unit_errors=np.array(
            [quantile_errors * np.sqrt(reference_size), np.sqrt(second_moments - means**2)]
        ),
    )


def _fit_upper_tail(values: FloatArray) -> FloatArray:
    """Return the last quantiles of the table, from the L-moments of the sorted `values`."""
    tail_count = round(_TAIL_FRACTION * len(values))
    tail_probability = tail_count / len(values)
    threshold = (values[-tail_count - 1] + values[-tail_count]) / 2
    excesses = values[-tail_count:] - threshold
    mean_excess = excesses.mean()
    survivals = np.arange(tail_count)[::-1] / (tail_count - 1)
    l_scale = mean_excess - 2 * (survivals * excesses).mean()
    sample_shape = 2 - mean_excess / l_scale if l_scale > 0 else _PRIOR_SHAPE
    shape = np.average([sample_shape, _PRIOR_SHAPE], weights=[tail_count, _PRIOR_SHAPE_WEIGHT])
    shape = np.clip(shape, *_SHAPE_BOUNDS)
    exceedances = 1 - _PROBABILITIES[_PROBABILITIES.searchsorted(1 - tail_probability) :]
    scale = mean_excess * (1 - shape)
    return np.asarray(threshold + scale * boxcox(tail_probability / exceedances, shape))


@cache
def _build_prior_quantiles() -> FloatArray:
    quantiles = stdtrit(_PRIOR_DEGREES_OF_FREEDOM, _PROBABILITIES)
    return np.asarray(quantiles / quantiles.std())
