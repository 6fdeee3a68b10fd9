"""Updating a posterior for a later window, by reweighting its sample.

With the old returns split into those that leave (A) and those that stay (S), and new returns N:

    weight' / weight = p(N | S) p(S) / p(A, S) * prior' / prior

The filter forgets its start, so each factor needs only `_MEMORY_BARS` returns of S.
"""

from collections.abc import Mapping

import numpy as np

from volvane.core.models.heston.likelihood import Likelihood
from volvane.core.models.heston.posterior_sample import PosteriorSample
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.priors import Prior
from volvane.core.series import ReturnSeries

_MEMORY_BARS = 126
# With more of the bars changed, the weights are almost always too uneven to be worth computing.
_MAX_CHANGED_FRACTION = 0.1
# In standard deviations of a return. Readjusting closes for a dividend rounds them differently.
_RETURN_TOLERANCE = 1e-3
_BAR_LENGTH_TOLERANCE = 0.01


def count_dropped_bars(old_series: ReturnSeries, new_series: ReturnSeries) -> int | None:
    """Return k such that `new_series` starts with the returns of `old_series` from index k on.

    Returns:
        None if there is no such k, as when an old price has changed, or if too many bars differ.
    """
    old_returns = old_series.log_returns
    new_returns = new_series.log_returns
    if abs(new_series.dt / old_series.dt - 1) > _BAR_LENGTH_TOLERANCE:
        return None
    tolerance = _RETURN_TOLERANCE * old_returns.std()
    for dropped_count in np.flatnonzero(np.abs(old_returns - new_returns[0]) <= tolerance):
        shared_returns = old_returns[dropped_count:]
        added_count = len(new_returns) - len(shared_returns)
        if (
            added_count >= 0
            and dropped_count + added_count <= _MAX_CHANGED_FRACTION * len(new_returns)
            and np.abs(shared_returns - new_returns[: len(shared_returns)]).max() <= tolerance
        ):
            return int(dropped_count)
    return None


def reweight_sample(
    sample: PosteriorSample,
    old_returns: FloatArray,
    dropped_count: int,
    likelihood: Likelihood,
    log_prior_ratios: FloatArray,
) -> PosteriorSample | None:
    """Convert `sample`, a posterior given `old_returns`, to one given the returns of `likelihood`.

    Args:
        sample: The old posterior.
        old_returns: The returns that it was fitted to.
        dropped_count: The result of `count_dropped_bars`.
        likelihood: The likelihood of the new returns.
        log_prior_ratios: ln(prior' / prior) of each parameter set, up to a constant.

    Returns:
        None if the filter cannot compute some weight that could be large.
    """
    parameters = sample.parameters
    rows = likelihood.build_parameter_rows(parameters)
    new_returns = likelihood.log_returns
    shared_count = len(old_returns) - dropped_count
    memory_count = min(_MEMORY_BARS, shared_count)
    log_weights = sample.log_weights + log_prior_ratios
    if shared_count < len(new_returns):
        last_returns = new_returns[shared_count - memory_count :]
        log_weights += likelihood.replace_returns(last_returns, memory_count)(rows)
    if dropped_count:
        old_start = likelihood.replace_returns(old_returns[: dropped_count + memory_count])(rows)
        if not np.isfinite(old_start).all():
            return None
        log_weights += likelihood.replace_returns(new_returns[:memory_count])(rows) - old_start
    if not np.isfinite(log_weights.max()):
        return None
    return PosteriorSample.from_parameters(parameters, log_weights)


def compute_log_prior_ratios(
    sample: PosteriorSample, old_priors: Mapping[str, Prior], new_priors: Mapping[str, Prior]
) -> FloatArray:
    """Return ln(prior' / prior) at each parameter set. The default priors scale with the data."""
    parameters = sample.parameters
    log_ratios = np.zeros(len(sample.log_weights))
    for name, prior in new_priors.items():
        values = parameters[name]
        log_ratios += prior.compute_log_kernel(values) - old_priors[name].compute_log_kernel(values)
        # Only a bound that has moved excludes a draw: rounding may put one just outside either.
        for bound, old_bound, sign in (
            (prior.lower, old_priors[name].lower, 1),
            (prior.upper, old_priors[name].upper, -1),
        ):
            if bound is not None and bound != old_bound:
                log_ratios[sign * (values - bound) < 0] = -np.inf
    return log_ratios
