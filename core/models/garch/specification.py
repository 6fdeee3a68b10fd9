"""The terms of a GARCH model, and the conversions between its parameters and a parameter row.

A row holds APARCH's term alpha (|e| - gamma e)^delta as the weight of a rise, and the extra weight
of a fall, so that it shares the recursion of GJR.
"""

import math
from typing import NamedTuple

import numpy as np

from volvane.core.models.error_distributions import ErrorDistribution
from volvane.core.models.garch.dynamics import (
    ALPHA_1,
    APARCH,
    BETA_1,
    COLUMNS_PER_LAG,
    EGARCH,
    GAMMA_1,
    GARCH,
    GED,
    MU,
    NORMAL,
    NORMAL_MEAN_MAGNITUDE,
    OMEGA,
    POWER,
    SHAPE,
    SKEW,
    SKEW_T,
    STUDENT_T,
    TARCH,
    Dynamics,
)
from volvane.core.models.garch.parameters import LAGGED_FAMILIES
from volvane.core.numerics.arrays import FloatArray
from volvane.core.simulation.simulator import ParameterValues

_ALPHAS = slice(ALPHA_1, None, COLUMNS_PER_LAG)
_GAMMAS = slice(GAMMA_1, None, COLUMNS_PER_LAG)
_BETAS = slice(BETA_1, None, COLUMNS_PER_LAG)
_ERROR_PARAMETERS = {NORMAL: (), STUDENT_T: ("nu",), SKEW_T: ("nu", "lambda"), GED: ("ged_shape",)}
_UNLAGGED_COLUMNS = {
    "mu": MU,
    "omega": OMEGA,
    "log_omega": OMEGA,
    "nu": SHAPE,
    "ged_shape": SHAPE,
    "lambda": SKEW,
    "delta": POWER,
}


class Specification(NamedTuple):
    """The terms of a GARCH model.

    Attributes:
        p: The number of alphas.
        q: The number of betas.
        has_gammas: Whether each alpha has a gamma.
        variant: `GARCH`, `TARCH`, `APARCH` or `EGARCH`.
        errors: `NORMAL`, `STUDENT_T`, `SKEW_T` or `GED`.
        has_mean: Whether mu is estimated. Otherwise it is zero.
        fixed_power: delta, or zero if it is estimated.
    """

    p: int
    q: int
    has_gammas: bool
    variant: int
    errors: int
    has_mean: bool
    fixed_power: float

    @property
    def dynamics(self) -> Dynamics:
        """The form of the recursion."""
        return Dynamics(
            variant=self.variant,
            errors=self.errors,
            lag_count=max(self.p, self.q),
            has_gammas=self.has_gammas,
        )

    @property
    def has_kinks(self) -> bool:
        """Whether the likelihood involves |e|, and so has a kink wherever mu equals a return."""
        return self.variant != GARCH or self.errors == GED

    @property
    def parameter_names(self) -> list[str]:
        """The names of the parameters, including a fixed mu or delta."""
        names = ["mu", "log_omega" if self.variant == EGARCH else "omega"]
        orders = (self.p, self.p * self.has_gammas, self.q)
        for family, order in zip(LAGGED_FAMILIES, orders, strict=True):
            names += [f"{family}_{lag}" for lag in range(1, order + 1)]
        if self.variant in (TARCH, APARCH):
            names.append("delta")
        return [*names, *_ERROR_PARAMETERS[self.errors]]

    @property
    def fixed_names(self) -> list[str]:
        """The names of the parameters that are not estimated."""
        has_fixed_delta = self.variant in (TARCH, APARCH) and self.fixed_power > 0
        return ["mu"] * (not self.has_mean) + ["delta"] * has_fixed_delta

    def to_parameters(self, rows: FloatArray) -> dict[str, FloatArray]:
        """Return the value of each parameter in `rows` (row_count, column_count), by name."""
        if self.variant in (TARCH, APARCH):
            powers = rows[:, [POWER]]
            rise_roots = rows[:, _ALPHAS] ** (1 / powers)
            fall_roots = np.maximum(rows[:, _ALPHAS] + rows[:, _GAMMAS], 0) ** (1 / powers)
            rows = rows.copy()
            rows[:, _ALPHAS] = ((fall_roots + rise_roots) / 2) ** powers
            rows[:, _GAMMAS] = (fall_roots - rise_roots) / np.maximum(
                fall_roots + rise_roots, 1e-300
            )
        return {name: rows[:, _get_column(name)] for name in self.parameter_names}


def _get_column(name: str) -> int | None:
    """Return the column of the parameter `name` in a row, or None if it is an initial state."""
    family, _, lag = name.partition("_")
    if family in LAGGED_FAMILIES:
        return ALPHA_1 + COLUMNS_PER_LAG * (int(lag) - 1) + LAGGED_FAMILIES.index(family)
    return _UNLAGGED_COLUMNS.get(name)


def build_parameter_rows(values: ParameterValues) -> tuple[Dynamics, FloatArray]:
    """Return the form that the names of `values` select, and a row for each of their sets."""
    columns = {name: column for name in values if (column := _get_column(name)) is not None}
    lag_count = (max(columns.values()) - ALPHA_1) // COLUMNS_PER_LAG + 1
    set_count = max(np.size(value) for value in values.values())
    rows = np.zeros((set_count, ALPHA_1 + COLUMNS_PER_LAG * lag_count))
    rows[:, POWER] = 2
    for name, column in columns.items():
        rows[:, column] = values[name]

    variant = EGARCH if "log_omega" in values else GARCH
    if "delta" in values:
        powers = rows[:, [POWER]]
        variant = TARCH if (powers == 1).all() else APARCH
        rise_weights = rows[:, _ALPHAS] * (1 - rows[:, _GAMMAS]) ** powers
        rows[:, _GAMMAS] = rows[:, _ALPHAS] * (1 + rows[:, _GAMMAS]) ** powers - rise_weights
        rows[:, _ALPHAS] = rise_weights
    errors = max(code for code, names in _ERROR_PARAMETERS.items() if values.keys() >= set(names))
    has_gammas = bool(rows[:, _GAMMAS].any())
    return Dynamics(
        variant=variant, errors=errors, lag_count=lag_count, has_gammas=has_gammas
    ), rows


def rescale_rows(variant: int, rows: FloatArray, factor: float | FloatArray) -> FloatArray:
    """Convert `rows` to those for returns that are multiplied by `factor`."""
    scaled_rows = rows.copy()
    scaled_rows[:, MU] *= factor
    if variant == EGARCH:
        scaled_rows[:, OMEGA] += 2 * np.log(factor) * (1 - rows[:, _BETAS].sum(axis=1))
    else:
        scaled_rows[:, OMEGA] *= factor ** rows[:, POWER]
    return scaled_rows


def get_error_distributions(errors: int, rows: FloatArray) -> list[ErrorDistribution]:
    """Return the distribution of z under each of `rows`."""
    if errors == GED:
        return [ErrorDistribution(ged_shape=shape) for shape in rows[:, SHAPE].tolist()]
    return [ErrorDistribution(*shapes) for shapes in rows[:, [SHAPE, SKEW]].tolist()]


class MeanRecursion(NamedTuple):
    """The recursion of E[X]: omega plus, for each lag, a constant and a weight times E[X].

    Attributes:
        omegas: (row_count,)
        constants: (row_count, lag_count)
        weights: (row_count, lag_count)
    """

    omegas: FloatArray
    constants: FloatArray
    weights: FloatArray

    @classmethod
    def from_rows(cls, dynamics: Dynamics, rows: FloatArray) -> MeanRecursion:
        """Take the expectation of the recursion of each of `rows`."""
        moments = np.full((len(rows), 2), 0.5)
        if dynamics.variant != GARCH or dynamics.errors == SKEW_T:
            powers = np.ones(len(rows)) if dynamics.variant == EGARCH else rows[:, POWER]
            distributions = get_error_distributions(dynamics.errors, rows)
            for index, distribution in enumerate(distributions):
                moments[index] = distribution.compute_partial_moments(powers[index])
        mean_magnitudes = moments.sum(axis=1, keepdims=True)
        if dynamics.variant == EGARCH:
            constants = rows[:, _ALPHAS] * (mean_magnitudes - NORMAL_MEAN_MAGNITUDE)
            return cls(omegas=rows[:, OMEGA], constants=constants, weights=rows[:, _BETAS])
        weights = rows[:, _ALPHAS] * mean_magnitudes + rows[:, _GAMMAS] * moments[:, :1]
        weights += rows[:, _BETAS]
        return cls(omegas=rows[:, OMEGA], constants=np.zeros_like(weights), weights=weights)

    @property
    def persistence(self) -> FloatArray:
        """(row_count,) The sum of the weights."""
        return np.asarray(self.weights.sum(axis=1))

    def compute_long_run_states(self) -> FloatArray:
        """Return the stationary mean of X, shape (row_count,), if each persistence is below one."""
        return np.asarray((self.omegas + self.constants.sum(axis=1)) / (1 - self.persistence))

    def compute_steady_carry(self, states: FloatArray) -> FloatArray:
        """Return the mean carry (row_count, lag_count) if every earlier bar had X = `states`."""
        terms = self.constants + self.weights * states[:, None]
        return np.asarray(
            self.omegas[:, None] + terms.sum(axis=1, keepdims=True) - terms.cumsum(axis=1)
        )


def to_states(variant: int, rows: FloatArray, variances: float | FloatArray) -> FloatArray:
    """Return X under each of `rows` for V = `variances`."""
    if variant == EGARCH:
        return np.full(len(rows), np.log(variances))
    return np.asarray(variances ** (rows[:, POWER] / 2))


def to_variances(variant: int, rows: FloatArray, states: FloatArray) -> FloatArray:
    """Invert `to_states`. The results are between 1e-100 and 1e100."""
    log_variances = states if variant == EGARCH else np.log(states) * 2 / rows[:, POWER]
    max_log_variance = 100 * math.log(10)
    return np.asarray(np.exp(np.clip(log_variances, -max_log_variance, max_log_variance)))
