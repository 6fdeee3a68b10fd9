"""The path generator of models whose kernel writes one log return per bar, and its helpers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from volvane.core.base_model import Number
from volvane.core.errors import InputError
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import inline_kernel, kernel
from volvane.core.numerics.simd import SIMD_WIDTH, full_like, load, maximum, minimum, store
from volvane.core.numerics.simd_math import LOG2_E, exp2
from volvane.core.series import ReturnSeries
from volvane.core.simulation.path_batch import PathBatch, compound_prices, to_lanes
from volvane.core.simulation.shocks import Shocks
from volvane.core.simulation.simulator import ParameterValues, SimulationWorkspace

ANNUAL_ADVICE = "They are annual fractions; check them, steps and periods_per_year."
PER_BAR_ADVICE = "They are for one bar; if they are in percent, set return_unit to 0.01."
_MAX_LOG_PRICE_CHANGE = 300  # the square of a price must not overflow float64

ReturnUnit = Annotated[
    Number,
    Field(gt=0, le=1, description="Of the returns that the parameters describe: 0.01 for percent."),
]

type LogReturnKernel = Callable[[FloatArray, Shocks, int, FloatArray, FloatArray], None]
"""A kernel of `(coefficients, shocks, first_group, log_returns, states)`. It fills the last two."""


@dataclass(frozen=True)
class LogReturnGenerator:
    """A `PathGenerator` that compounds the log returns from a model's kernel.

    Attributes:
        simulate_log_returns: The model's kernel.
        coefficients: From `pack_coefficients`, shape (set_count, field_count, SIMD_WIDTH). Group g
            uses the set g % set_count.
        relative_cost: See `PathGenerator.relative_cost`.
        shock_count: The number of shocks that the kernel loads for each bar.
    """

    simulate_log_returns: LogReturnKernel
    coefficients: FloatArray
    relative_cost: float
    shock_count: int

    def fill_batch(
        self, workspace: SimulationWorkspace, first_group: int, path_batch: PathBatch
    ) -> None:
        """Fill `path_batch` with consecutive groups of paths, starting at `first_group`."""
        shocks = workspace.open_shocks(first_group, self.shock_count)
        self.simulate_log_returns(
            self.coefficients, shocks, first_group, path_batch.ratios, workspace.states
        )
        _exponentiate_log_returns(path_batch.ratios)
        compound_prices(path_batch, workspace.initial_price)


def collapse_parameter_sets(values: ParameterValues) -> ParameterValues:
    """Return `values` with a scalar in place of each array whose entries are all equal."""
    return {
        name: float(np.ravel(value)[0]) if np.ndim(value) == 0 or not np.ptp(value) else value
        for name, value in values.items()
    }


def stack_parameter_sets(values: ParameterValues, names: tuple[str, ...]) -> FloatArray:
    """Return the `values` of `names` as columns, shape (set_count, len(names)).

    A scalar is broadcast to every set.
    """
    set_count = max(np.size(values[name]) for name in names)
    parameter_sets = np.empty((set_count, len(names)))
    for column, name in enumerate(names):
        parameter_sets[:, column] = values[name]
    return parameter_sets


def pack_coefficients(*columns: float | FloatArray) -> FloatArray:
    """Broadcast `columns`, and arrange them in lanes: (set_count, len(columns), SIMD_WIDTH)."""
    return to_lanes(np.column_stack(np.broadcast_arrays(*columns)))


@inline_kernel
def gather_group_coefficients(
    coefficients: FloatArray, first_group: int, group_count: int
) -> FloatArray:
    """Return a flat copy of the `coefficients` of `group_count` groups, from `first_group` on."""
    set_size = coefficients[0].size
    gathered = np.empty(group_count * set_size)
    for group in range(group_count):
        set_index = (first_group + group) % len(coefficients)
        for offset in range(0, set_size, SIMD_WIDTH):
            vector = load(coefficients, set_index * set_size + offset)
            store(gathered, group * set_size + offset, vector)
    return gathered


def annualize_drift(series: ReturnSeries, mu: Estimate) -> Estimate:
    """Convert `mu`, the mean log return per bar of `series`, to an expected return per year."""
    drift = (mu.estimate + series.return_unit * float(series.log_returns.var()) / 2) / series.dt
    return Estimate.from_normal(drift, mu.sd / series.dt) if mu.sd else Estimate(estimate=drift)


def validate_log_price_range(
    drift: float | FloatArray, variance: float | FloatArray, advice: str
) -> None:
    """Raise `InputError` if a path six standard deviations from its mean would overflow.

    Args:
        drift: The total drift over all steps, for each parameter set.
        variance: The variance of the final log price, for each parameter set.
        advice: The last sentence of the message, which states the units of the parameters.
    """
    if np.max(np.abs(drift) + variance / 2 + 6 * np.sqrt(variance)) > _MAX_LOG_PRICE_CHANGE:
        raise InputError(
            f"Over these steps the parameters move the price by more than a factor of 10^130. "
            f"{advice}"
        )


@kernel
def _exponentiate_log_returns(values: FloatArray) -> None:
    """Convert `values` (group_count, bar_count, SIMD_WIDTH) from log returns to ratios, in place.

    The cumulative log return is clamped, so that a heavy-tailed model cannot overflow.
    """
    group_count, bar_count, _ = values.shape
    for group in range(group_count):
        start = group * bar_count * SIMD_WIDTH
        log_price = full_like(values, 0)
        store(values, start, full_like(values, 1))
        for offset in range(start + SIMD_WIDTH, start + bar_count * SIMD_WIDTH, SIMD_WIDTH):
            log_return = minimum(load(values, offset), _MAX_LOG_PRICE_CHANGE - log_price)
            log_return = maximum(log_return, -_MAX_LOG_PRICE_CHANGE - log_price)
            log_price += log_return
            store(values, offset, exp2(LOG2_E * log_return))
