"""The stored sample of a posterior, from which its draws and states follow without random draws."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, softmax

from volvane.core.estimates import Estimate
from volvane.core.models.base import Columns
from volvane.core.models.heston.likelihood import Likelihood
from volvane.core.models.heston.parameters import compute_jump_drift
from volvane.core.models.heston.results import compute_mean_states
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.importance import select_systematically

_STATE_DRAW_COUNT = 24  # the posterior draws over which the hidden states are averaged
_LOG_WEIGHT = "log_weight"
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True)
class PosteriorSample:
    """Weighted parameter sets, in random order. Their drift is that of the joint fit.

    Attributes:
        table: A column for each parameter but mu, and `log_weight`. Single precision is far below
            the Monte Carlo error, and halves what a daily schedule stores.
    """

    table: Columns

    @classmethod
    def from_parameters(cls, parameters: dict[str, FloatArray], log_weights: FloatArray) -> Self:
        """Round `parameters` and their unnormalised `log_weights` to the stored precision."""
        columns = parameters | {_LOG_WEIGHT: log_weights - log_weights.max()}
        return cls({name: columns[name].astype(np.float32) for name in columns if name != "mu"})

    @property
    def parameters(self) -> dict[str, FloatArray]:
        """An array for each parameter, mu included."""
        values = {
            name: column.astype(float) for name, column in self.table.items() if name != _LOG_WEIGHT
        }
        return {"mu": values["net_drift"] - compute_jump_drift(values), **values}

    @property
    def log_weights(self) -> FloatArray:
        """The unnormalised log weight of each parameter set."""
        return self.table[_LOG_WEIGHT].astype(float)

    @property
    def weights(self) -> FloatArray:
        """The weights, normalised to sum to one."""
        return np.asarray(softmax(self.log_weights))

    @property
    def efficiency(self) -> float:
        """Kish's effective sample size, as a fraction of the number of parameter sets."""
        weights = self.weights
        return float(1 / (weights @ weights) / len(weights))

    def select_draws(self, draw_count: int, net_drift: Estimate | None = None) -> Columns:
        """Return `draw_count` equally weighted draws. Any `net_drift` replaces the joint fit's."""
        indices = select_systematically(self.weights, draw_count, offset=0.5)
        draws = {name: column[indices] for name, column in self.parameters.items()}
        if net_drift is not None:
            # A low-discrepancy sequence: every run of draws covers the normal distribution.
            scores = ndtri((np.arange(draw_count) + 0.5) * _GOLDEN_RATIO % 1)
            draws["net_drift"] = net_drift.estimate + (net_drift.sd or 0) * scores
            draws["mu"] = draws["net_drift"] - compute_jump_drift(draws)
        return draws

    def average_states(self, likelihood: Likelihood) -> Columns:
        """Average the hidden states of the series of `likelihood` over the posterior."""
        draws = self.select_draws(_STATE_DRAW_COUNT)
        return compute_mean_states(likelihood, draws, likelihood.working_level)
