"""Priors as maps from a standard normal coordinate to a parameter.

In those coordinates every prior, truncated or not, is N(0, 1) and unbounded, so optimisers
and samplers are independent of the choice of prior.
"""

import math
from abc import ABC, abstractmethod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import ndtr, ndtri

from volvane.core.base_model import Number, Record
from volvane.core.numerics.arrays import FloatArray


class Uniform(Record):
    """Flat between two bounds."""

    distribution: Literal["uniform"] = "uniform"
    lower: Number
    upper: Number

    def compute_mass(self) -> float:
        """Return the probability between the bounds: one, or zero if the interval is empty."""
        return float(self.lower < self.upper)

    def compute_log_kernel(self, values: FloatArray) -> FloatArray:
        """Return the log density at `values` within the bounds, up to a constant."""
        return np.zeros_like(values)

    def from_normal_score(self, score: FloatArray) -> FloatArray:
        """Return the quantile at the level Phi(`score`), elementwise."""
        return self.lower + (self.upper - self.lower) * ndtr(score)

    def to_normal_score(self, value: float) -> float:
        """Invert `from_normal_score`. A `value` at or beyond a bound gives an infinity."""
        return float(ndtri(np.clip((value - self.lower) / (self.upper - self.lower), 0, 1)))


class _TruncatedGaussian(Record, ABC):
    lower: Number | None = None
    upper: Number | None = None

    @abstractmethod
    def _to_z_score(self, value: float) -> float:
        """Map `value` to the scale on which the untruncated distribution is N(0, 1)."""

    @abstractmethod
    def _from_z_score(self, z_score: FloatArray) -> FloatArray:
        """Invert `_to_z_score`, elementwise."""

    def _compute_truncated_masses(self) -> tuple[float, float]:
        """Return the probabilities below `lower` and above `upper`, before truncation."""
        mass_below = 0.0 if self.lower is None else ndtr(self._to_z_score(self.lower))
        mass_above = 0.0 if self.upper is None else ndtr(-self._to_z_score(self.upper))
        return float(mass_below), float(mass_above)

    def compute_mass(self) -> float:
        """Return the probability between the bounds, before truncation."""
        return 1 - sum(self._compute_truncated_masses())

    def from_normal_score(self, score: FloatArray) -> FloatArray:
        """Return the quantile at the level Phi(`score`), elementwise."""
        mass_below, mass_above = self._compute_truncated_masses()
        # Probabilities are measured from the nearer tail, where they keep their precision.
        tail_mass = (1 - mass_below - mass_above) * ndtr(-np.minimum(np.abs(score), 37))
        tail_z_score = ndtri(np.where(score < 0, mass_below, mass_above) + tail_mass)
        return self._from_z_score(np.where(score < 0, tail_z_score, -tail_z_score))

    def to_normal_score(self, value: float) -> float:
        """Invert `from_normal_score`. A `value` at or beyond a bound gives an infinity."""
        mass_below, mass_above = self._compute_truncated_masses()
        z_score = self._to_z_score(value)
        tail_mass = ndtr(z_score) - mass_below if z_score < 0 else ndtr(-z_score) - mass_above
        tail_score = float(ndtri(np.clip(tail_mass / self.compute_mass(), 0, 1)))
        return tail_score if z_score < 0 else -tail_score


class Normal(_TruncatedGaussian):
    """Normal, cut to its bounds."""

    distribution: Literal["normal"] = "normal"
    mean: Number
    sd: Number = Field(gt=0)

    def compute_log_kernel(self, values: FloatArray) -> FloatArray:
        """Return the log density at `values` within the bounds, up to a constant."""
        return -0.5 * ((values - self.mean) / self.sd) ** 2

    def _to_z_score(self, value: float) -> float:
        return (value - self.mean) / self.sd

    def _from_z_score(self, z_score: FloatArray) -> FloatArray:
        return self.mean + self.sd * z_score


class LogNormal(_TruncatedGaussian):
    """Log-normal, cut to its bounds."""

    distribution: Literal["lognormal"] = "lognormal"
    median: Number = Field(gt=0)
    log_sd: Number = Field(gt=0)

    def compute_log_kernel(self, values: FloatArray) -> FloatArray:
        """Return the log density at `values` within the bounds, up to a constant."""
        return np.asarray(-0.5 * (np.log(values / self.median) / self.log_sd) ** 2 - np.log(values))

    def _to_z_score(self, value: float) -> float:
        return math.log(value / self.median) / self.log_sd if value > 0 else -math.inf

    def _from_z_score(self, z_score: FloatArray) -> FloatArray:
        return self.median * np.exp(self.log_sd * z_score)


Prior = Annotated[Normal | LogNormal | Uniform, Field(discriminator="distribution")]
