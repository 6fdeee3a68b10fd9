"""Tests of which of several forecasts scores best, from their scores bar by bar."""

import math

import numpy as np
from scipy.special import ndtr
lazy from scipy.ndimage import uniform_filter1d  # only comparisons use it

from volvane.core.analysis.residuals import Test
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import FloatArray

_RESAMPLE_COUNT = 2000
_MIN_STANDARD_ERROR = 1e-12  # two identical models differ by nothing, with no error


def estimate_total_score(scores: FloatArray) -> Estimate:
    """Sum the per-bar `scores`, with a Newey-West standard error for their autocorrelation."""
    lag_count = _count_lags(len(scores))
    window_sums = np.convolve(scores - scores.mean(), np.ones(lag_count + 1))
    standard_error = math.sqrt(window_sums @ window_sums / (lag_count + 1))
    return Estimate.from_normal(float(scores.sum()), standard_error)


def estimate_mean_score(scores: FloatArray) -> Estimate:
    """Average the per-bar `scores`, with the standard error of `estimate_total_score`."""
    return estimate_total_score(scores / len(scores))


def run_diebold_mariano_test(score_differences: FloatArray) -> Test:
    """Test, against both sides, that the mean of the per-bar `score_differences` is zero."""
    total = estimate_total_score(score_differences)
    statistic = total.estimate / total.sd if total.sd else 0.0
    return Test(statistic=statistic, p_value=float(2 * ndtr(-abs(statistic))))


def compute_confidence_set_p_values(scores: FloatArray, seed: int) -> FloatArray:
    """Return each model's p-value in the model confidence set of Hansen, Lunde and Nason (2011).

    The statistic is the largest t-statistic between two remaining models. The worse of that pair is
    eliminated, and a model's p-value is the largest of the tests until its elimination.

    Args:
        scores: Shape (model_count, bar_count). Higher is better.
        seed: The seed of the bootstrap.
    """
    mean_scores = scores.mean(axis=1)
    errors = _bootstrap_means(scores - mean_scores[:, None], np.random.default_rng(seed))
    pair_errors = errors[:, None] - errors
    standard_errors = np.sqrt((pair_errors**2).mean(axis=2)) + _MIN_STANDARD_ERROR
    shortfalls = (mean_scores - mean_scores[:, None]) / standard_errors
    pair_errors /= standard_errors[..., None]
    p_values = np.ones(len(scores))
    remaining_models = list(range(len(scores)))
    p_value = 0.0
    while len(remaining_models) > 1:
        pairs = np.ix_(remaining_models, remaining_models)
        largest_shortfalls = shortfalls[pairs].max(axis=1)
        null_statistics = pair_errors[pairs].max(axis=(0, 1))
        p_value = max(p_value, float((null_statistics >= largest_shortfalls.max()).mean()))
        p_values[remaining_models.pop(largest_shortfalls.argmax())] = p_value
    return p_values


def _count_lags(bar_count: int) -> int:
    return math.ceil(math.pow(bar_count, 1 / 3))


def _bootstrap_means(scores: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return circular block bootstrap means of `scores`, shape (model_count, _RESAMPLE_COUNT)."""
    bar_count = scores.shape[1]
    block_length = _count_lags(bar_count)
    starts = rng.integers(bar_count, size=(_RESAMPLE_COUNT, max(bar_count // block_length, 1)))
    block_means = uniform_filter1d(scores, block_length, mode="wrap")
    return np.array([row[starts].mean(axis=1) for row in block_means])
