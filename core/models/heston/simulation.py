"""The path generator of Heston and Bates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from volvane.core.errors import InputError
from volvane.core.estimates import Estimate
from volvane.core.models.base import Columns
from volvane.core.models.heston.jumps import add_drift_and_jumps
from volvane.core.models.heston.schemes import simulate_euler_ratios, simulate_qe_ratios
from volvane.core.models.heston.supplied_shocks import simulate_ratios_from_shocks
from volvane.core.numerics.arrays import FloatArray
from volvane.core.simulation.log_return_generator import (
    ANNUAL_ADVICE,
    stack_parameter_sets,
    validate_log_price_range,
)
from volvane.core.simulation.path_batch import PathBatch, compound_prices, to_lanes
from volvane.core.simulation.simulator import (
    DriftSplit,
    ParameterValues,
    SimulationWorkspace,
    TimeGrid,
)

VARIANCE_PARAMETER_NAMES = ("v0", "kappa", "theta", "sigma", "rho")
_PRICE_PARAMETER_NAMES = ("mu", "jump_intensity", "jump_mean", "jump_sd")
_MAX_SUBSTEPS_PER_PATH = 1_000_000
_MAX_SEPARATED_LOG_DRIFT = 10  # over a path; either part of a larger one could overflow alone


@dataclass(frozen=True)
class BatesPathGenerator:
    """Generates paths from one parameter set, or from many that the paths use cyclically.

    Attributes:
        time_grid: The bars to simulate, and the scheme.
        variance_parameters: (set_count, 5, SIMD_WIDTH) The `VARIANCE_PARAMETER_NAMES`.
        price_parameters: (set_count, 4, SIMD_WIDTH) The `_PRICE_PARAMETER_NAMES`.
        substep_count: The number of discretisation steps per bar.
    """

    time_grid: TimeGrid
    variance_parameters: FloatArray
    price_parameters: FloatArray
    substep_count: int

    @property
    def relative_cost(self) -> float:
        """Return the cost of one bar, relative to one discretisation step without jumps."""
        mean_jump_intensity = float(self.price_parameters[:, 1].mean())
        return self.substep_count + 4 * mean_jump_intensity * self.time_grid.dt

    @property
    def shock_count(self) -> int:
        """Return two for each substep, and two more if there are jumps."""
        return 2 * self.substep_count + 2 * bool(self.price_parameters[:, 1].any())

    def split_drift(self) -> DriftSplit | None:
        """Separate mu, unless it differs between paths or the Euler scheme adds it to a ratio."""
        drifts = self.price_parameters[:, 0]
        log_drift = float(drifts[0, 0]) * self.time_grid.dt
        is_in_range = abs(log_drift) * self.time_grid.step_count <= _MAX_SEPARATED_LOG_DRIFT
        if self.time_grid.scheme == "euler" or not is_in_range or (drifts != drifts[0, 0]).any():
            return None
        price_parameters = self.price_parameters.copy()
        price_parameters[:, 0] = 0
        return DriftSplit(
            generator=replace(self, price_parameters=price_parameters),
            key=(self.variance_parameters.tobytes(), price_parameters.tobytes()),
            log_drift=log_drift,
        )

    def fill_batch(
        self, workspace: SimulationWorkspace, first_group: int, path_batch: PathBatch
    ) -> None:
        """Fill `path_batch` with the groups of paths from `first_group` on.

        Without supplied shocks it draws its own: one jump at a time, which is much faster.
        """
        dt = self.time_grid.dt
        is_euler = self.time_grid.scheme == "euler"
        if shocks := workspace.supplied_shocks:
            simulate_ratios_from_shocks(
                self.variance_parameters,
                self.price_parameters,
                dt=dt,
                substep_count=self.substep_count,
                first_group=first_group,
                shocks=shocks,
                ratios=path_batch.ratios,
                is_euler=is_euler,
                has_jumps=self.shock_count > 2 * self.substep_count,
            )
            compound_prices(path_batch, workspace.initial_price)
            return
        key = workspace.key
        parameters = self.variance_parameters
        ratios, is_cache_stale = workspace.select_diffusion_buffer(
            path_batch, parameters.tobytes(), first_group
        )
        if is_cache_stale and is_euler:
            simulate_euler_ratios(parameters, dt, key, first_group, ratios, workspace.states)
        elif is_cache_stale:
            simulate_qe_ratios(
                parameters, dt, self.substep_count, key, first_group, ratios, workspace.states
            )
        add_drift_and_jumps(
            self.price_parameters,
            dt=dt,
            initial_price=float(workspace.initial_price),
            key=key,
            first_group=first_group,
            diffusion_ratios=ratios,
            jump_factors=workspace.scratch,
            path_batch=path_batch,
            is_euler=is_euler,
        )


def build_path_generator(values: ParameterValues, time_grid: TimeGrid) -> BatesPathGenerator:
    """Validate the parameters `values`, and pack them for the kernels. v0 defaults to theta.

    Raises:
        InputError: Prices would overflow, `time_grid` is too coarse for the Euler scheme, or a
            path would take more than `_MAX_SUBSTEPS_PER_PATH` steps.
    """
    values = {"v0": values["theta"]} | dict.fromkeys(_PRICE_PARAMETER_NAMES, 0.0) | dict(values)
    rows = stack_parameter_sets(values, VARIANCE_PARAMETER_NAMES + _PRICE_PARAMETER_NAMES)
    v0, kappa, theta, sigma, _, mu, jump_intensity, jump_mean, jump_sd = rows.T

    years = time_grid.step_count * time_grid.dt
    total_drift = (mu + jump_intensity * jump_mean) * years
    # Jumps are given in the log price, so their variance needs no Ito correction.
    total_jump_sd = np.sqrt(jump_intensity * (jump_mean**2 + jump_sd**2) * years)
    validate_log_price_range(
        np.abs(total_drift) + 6 * total_jump_sd, np.maximum(v0, theta) * years, ANNUAL_ADVICE
    )
    substep_count = 1
    if time_grid.scheme == "euler":
        if max(jump_intensity.max(), kappa.max()) * time_grid.dt >= 1:
            raise InputError(
                "Euler steps need kappa and jump_intensity below periods_per_year.", field="scheme"
            )
    else:
        # Enough steps that the bias of QE is below the Monte Carlo error of millions of paths.
        steps_per_year = max(50, 5 * kappa.max(), min(2 * (sigma**2 / theta).mean(), 5000))
        substep_count = math.ceil(steps_per_year * time_grid.dt)
    substeps_per_path = substep_count * time_grid.step_count
    if substeps_per_path > _MAX_SUBSTEPS_PER_PATH:
        raise InputError(
            f"An accurate path would take {substeps_per_path:,} substeps ({substep_count:,} for "
            f"each of {time_grid.step_count:,} steps); the limit is {_MAX_SUBSTEPS_PER_PATH:,}.",
            field="steps",
        )
    first_price_column = len(VARIANCE_PARAMETER_NAMES)
    return BatesPathGenerator(
        time_grid=time_grid,
        variance_parameters=to_lanes(rows[:, :first_price_column]),
        price_parameters=to_lanes(rows[:, first_price_column:]),
        substep_count=substep_count,
    )


def set_initial_volatility(
    values: ParameterValues, volatility: float, _dt: float
) -> ParameterValues:
    """Return `values` with the v0 that, together with any jumps, gives the annual `volatility`."""
    jump_second_moment = values.get("jump_mean", 0.0) ** 2 + values.get("jump_sd", 0.0) ** 2
    jump_variance = values.get("jump_intensity", 0.0) * jump_second_moment
    return {**values, "v0": np.maximum(volatility**2 - jump_variance, 0.0)}


def sample_final_state(
    derived: Mapping[str, Estimate], draw_count: int, rng: np.random.Generator
) -> Columns:
    """Return `draw_count` values of v0, from the estimate `derived["current_volatility"]`.

    A single value is the filtered mean of the variance. Several are the squares of log-normal
    draws with the volatility's mean and standard deviation.
    """
    volatility = derived["current_volatility"]
    mean = volatility.estimate
    sd = volatility.sd or 0.0
    if draw_count == 1:
        return {"v0": np.array([mean**2 + sd**2])}
    log_sd = math.sqrt(math.log1p((sd / mean) ** 2))
    return {"v0": rng.lognormal(math.log(mean) - log_sd**2 / 2, log_sd, draw_count) ** 2}
