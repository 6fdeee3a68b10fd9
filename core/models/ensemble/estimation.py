"""Method `posterior_mode`: each member is fitted on its own, the score-driven one first."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volvane.core.estimates import Estimate
from volvane.core.models.base import CalibrationProblem, NoOptions
from volvane.core.models.ensemble.filtering import Observations, run_filter
from volvane.core.models.ensemble.mixture import (
    build_score_observations,
    build_threshold_observations,
)
from volvane.core.models.ensemble.parameters import Member, Members
from volvane.core.models.ensemble.priors import (
    Coordinates,
    SeriesType,
    build_search_space,
    to_parameter_rows,
)
from volvane.core.models.windows import fit_window_chains
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext, StopFlag, should_stop
from volvane.core.numerics.jit import inline_kernel, kernel
from volvane.core.numerics.newton import OptimizeResult
from volvane.core.numerics.quasi_newton import SearchSpace, make_quasi_newton_optimizer
from volvane.core.series import ReturnSeries

_TOLERANCE = 2e-3  # of the log posterior: 0.06 standard deviations
_BACKCAST_WEIGHTS = 0.94 ** np.arange(75)
_MEAN_ERROR_MAGNITUDE = 0.76
_SECONDS_PER_MEMBER_BAR = 7e-7
_OVERHEAD_SECONDS = 1e-3


class _Objective(NamedTuple):
    observations: Observations
    power: int
    coordinates: Coordinates
    stop_flag: StopFlag


class MemberFit(NamedTuple):
    """The posterior mode of one member.

    Attributes:
        member: The member.
        coordinates: The map from `optimum.point` to its parameter row.
        space: The bounds and priors of the coordinates.
        optimum: The mode.
        h0: The log volatility from which all members' filters start.
    """

    member: Member
    coordinates: Coordinates
    space: SearchSpace
    optimum: OptimizeResult
    h0: Estimate

    def to_parameters(self, points: FloatArray) -> dict[str, FloatArray]:
        """Return the estimated parameters at `points` (point_count, dimension), by name."""
        points = np.clip(points, self.space.lower_bounds, self.space.upper_bounds)
        rows = to_parameter_rows(self.coordinates, np.ascontiguousarray(points))
        names = self.member.parameter_names
        return {names[column]: rows[:, column] for column in self.coordinates.columns}


@kernel
def _evaluate_blocks(objective: _Objective, points: FloatArray) -> FloatArray:
    if should_stop(objective.stop_flag):
        return np.empty((0, 0))
    rows = to_parameter_rows(objective.coordinates, points)
    records_history = bool(0)  # numba would compile `run_filter` again for a literal False
    return run_filter(objective.observations, objective.power, rows, records_history).log_densities


_find_mode = inline_kernel(make_quasi_newton_optimizer(_evaluate_blocks))


@kernel
def _fit_member(objective: _Objective, start: FloatArray, space: SearchSpace) -> OptimizeResult:
    return _find_mode(objective, start, space, _TOLERANCE)


def _estimate_initial_log_volatility(log_returns: FloatArray, return_sd: float) -> Estimate:
    """Estimate h0 from the first absolute returns. Otherwise omega would have to fit them."""
    weights = _BACKCAST_WEIGHTS[: len(log_returns)] / _BACKCAST_WEIGHTS[: len(log_returns)].sum()
    magnitude = float(weights @ np.abs(log_returns[: len(weights)]))
    volatility = max(magnitude / _MEAN_ERROR_MAGNITUDE, 1e-2 * return_sd)
    relative_sd = math.sqrt(weights @ weights * (_MEAN_ERROR_MAGNITUDE**-2 - 1))
    return Estimate.from_normal(math.log(volatility), relative_sd)


def fit_members(
    members: Members,
    series: ReturnSeries,
    context: ExecutionContext,
    previous_fits: Sequence[MemberFit] | None = None,
) -> list[MemberFit]:
    """Find each member's posterior mode, from `previous_fits` or else from the prior's centre."""
    series_type = SeriesType.from_series(series)
    return_sd = float(series.log_returns.std())
    h0 = _estimate_initial_log_volatility(series.log_returns, return_sd)
    observations = build_score_observations(series, h0.estimate, uses_ranges=series_type.has_ranges)
    fits = []
    for index, member in enumerate(members):
        columns, space = build_search_space(member.power, series_type)
        coordinates = Coordinates(columns=columns, return_sd=return_sd)
        start = space.prior_means
        if previous_fits and previous_fits[index].space is space:
            start = previous_fits[index].optimum.point
        objective = _Objective(observations, member.power, coordinates, context.stop_flag)
        optimum = _fit_member(objective, start, space)
        context.raise_if_stopped()
        fits.append(MemberFit(member, coordinates, space, optimum, h0))
        if index == 0 and len(members) > 1:
            rows = to_parameter_rows(coordinates, optimum.point[None])
            output = run_filter(observations, member.power, rows, records_history=True)
            observations = build_threshold_observations(observations, output)
    return fits


def get_modal_parameters(fits: Sequence[MemberFit]) -> dict[str, float]:
    """Return the parameters of all members at the modes of `fits`."""
    modes = {
        name: float(values[0])
        for fit in fits
        for name, values in fit.to_parameters(fit.optimum.point[None]).items()
    }
    return modes | {"h0": fits[0].h0.estimate}


def calibrate_windows(
    members: Members,
    problem: CalibrationProblem[NoOptions],
    window_stops: Sequence[int],
    context: ExecutionContext,
) -> list[dict[str, float]]:
    """Return the posterior mode of each expanding window of `problem.series`."""

    def fit_window(stop: int, previous_fits: list[MemberFit] | None) -> list[MemberFit]:
        return fit_members(members, problem.series.take_first_bars(stop), context, previous_fits)

    window_fits = fit_window_chains(fit_window, window_stops, context)
    return [get_modal_parameters(fits) for fits in window_fits]


def estimate_cpu_seconds(members: Members, problem: CalibrationProblem[NoOptions]) -> float:
    """Return a rough estimate of the CPU time of a fit of `members` to `problem`."""
    bar_count = len(problem.series.log_returns)
    return len(members) * (_OVERHEAD_SECONDS + bar_count * _SECONDS_PER_MEMBER_BAR)
