"""Method `if2`: multi-start iterated filtering.

The exact maximum at constant leverage is a lower bound of the maximum of the full model. It
initialises the local starts, and is the result unless a search exceeds it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from volvane.core.errors import Notice
from volvane.core.estimates import Estimate
from volvane.core.models.base import Calibration, CalibrationProblem, Columns, to_fixed_estimates
from volvane.core.models.stochastic_leverage import lattice
from volvane.core.models.stochastic_leverage.filtering import estimate_log_likelihood
from volvane.core.models.stochastic_leverage.intervals import compute_profile_intervals
from volvane.core.models.stochastic_leverage.iterated_filtering import run_iterated_filtering
from volvane.core.models.stochastic_leverage.options import If2Options
from volvane.core.models.stochastic_leverage.parameters import (
    PARAMETER_NAMES,
    StandardizedSample,
    from_coordinates,
    to_coordinates,
)
from volvane.core.models.stochastic_leverage.results import SeedBranch, build_calibration
from volvane.core.numerics import newton
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import ChunkFunction, PartialResult
from volvane.core.numerics.random import derive_key

# sigma_nu sqrt(bar_count), the sd of G over the whole series, at the first and last local start.
_LOCAL_G_SD_RANGE = (0.03, 1.0)
_NEAR_BEST_TOLERANCE = 1.0  # in log-likelihood


def estimate_cpu_seconds(problem: CalibrationProblem[If2Options]) -> float:
    """Return a rough estimate of the CPU time that the search and `calibrate_if2` take."""
    options = problem.options
    filter_count = (options.starts + 4) * options.replicates  # two final runs of twice the size
    seconds_per_particle_bar = 5e-9 * options.starts * options.iterations + 4e-9 * filter_count
    return len(problem.series.log_returns) * (options.particles * seconds_per_particle_bar + 1e-3)


def build_chunk_function(
    problem: CalibrationProblem[If2Options], context: ExecutionContext
) -> ChunkFunction:
    """Maximise `problem` at constant leverage, and return a function that runs IF2 starts."""
    lattice_optimum = lattice.maximize_likelihood(_build_sample(problem).returns, context)
    return partial(_run_starts, problem, lattice_optimum, context.create_single_threaded())


def _build_sample(problem: CalibrationProblem[If2Options]) -> StandardizedSample:
    """Standardise the returns of `problem`, with mu at their sample mean."""
    series = problem.series
    return StandardizedSample.from_series(series, mu=float(series.log_returns.mean()))


def _run_starts(
    problem: CalibrationProblem[If2Options],
    lattice_optimum: newton.OptimizeResult,
    context: ExecutionContext,
    start_indices: range,
    report_start_done: Callable[[], None],
) -> PartialResult:
    """Run IF2 from each of `start_indices`, and estimate the likelihood at its end point.

    Returns:
        These rows, and the fields of `lattice_optimum` if `start_indices` begins at 0.
        traces: (start_count, iterations + 1, 7) The initial point, then the trace of the search.
        end_log_likelihoods: (start_count, 2) The estimate at the end point, and its standard error.
    """
    options = problem.options
    sample = _build_sample(problem)
    schedule = options.build_cooling_schedule(bar_count=len(sample.returns))
    traces = []
    end_log_likelihoods = []
    for start_index in start_indices:
        point = to_coordinates(_build_initial_row(problem, sample, lattice_optimum, start_index))
        key = derive_key(problem.seed, SeedBranch.SEARCH, start_index)
        trace = run_iterated_filtering(sample.returns, point, schedule, key, context.stop_flag)
        traces.append(np.vstack([np.append(point, np.nan), trace]))
        end_log_likelihoods.append(
            estimate_log_likelihood(
                sample.returns,
                from_coordinates(trace[-1, :-1]),
                particle_count=options.particles,
                replicate_count=options.replicates,
                seeds=(problem.seed, SeedBranch.END_POINT, start_index),
                context=context,
            )
        )
        report_start_done()
    rows = {"traces": np.array(traces), "end_log_likelihoods": np.array(end_log_likelihoods)}
    if start_indices.start == 0:
        for name, value in lattice_optimum._asdict().items():
            rows[name] = np.array([value], float)
    return PartialResult(rows=rows)


def _build_initial_row(
    problem: CalibrationProblem[If2Options],
    sample: StandardizedSample,
    lattice_optimum: newton.OptimizeResult,
    start_index: int,
) -> FloatArray:
    """Return the parameter row of `start_index`: at `lattice_optimum` if local, or else random."""
    options = problem.options
    if start_index >= options.local_start_count:
        rng = np.random.default_rng(derive_key(problem.seed, SeedBranch.GLOBAL_START, start_index))
        lower_row, upper_row = options.compute_start_bounds(sample)
        return rng.uniform(lower_row, upper_row, size=len(PARAMETER_NAMES))
    cumulative_g_sds = np.geomspace(*_LOCAL_G_SD_RANGE, options.local_start_count)
    lattice_row = lattice.to_parameter_rows(lattice_optimum.point)
    parameters: dict[str, Any] = sample.to_named_parameters(lattice_row)
    parameters["sigma_nu"] = cumulative_g_sds[start_index] / np.sqrt(len(sample.returns))
    return sample.to_parameter_row(parameters | dict(options.start.items()))


def calibrate_if2(
    problem: CalibrationProblem[If2Options], context: ExecutionContext
) -> Calibration:
    """Select the best end point in `problem.search_result`, or else constant leverage.

    The end point is selected if new filters confirm that its log-likelihood exceeds the exact
    maximum at constant leverage by at least one standard error.
    """
    options = problem.options
    sample = _build_sample(problem)
    bar_count = len(sample.returns)
    search_rows = problem.search_result.rows
    lattice_optimum = newton.OptimizeResult(
        **{name: search_rows[name][0] for name in newton.OptimizeResult._fields}
    )
    lattice_log_likelihood = lattice_optimum.objective_value
    end_rows = from_coordinates(search_rows["traces"][:, -1, :-1])
    end_log_likelihoods = search_rows["end_log_likelihoods"][:, 0]

    # The maximum of several noisy estimates is biased upward, so it is estimated again.
    row = end_rows[end_log_likelihoods.argmax()]
    if2_log_likelihood, standard_error = estimate_log_likelihood(
        sample.returns,
        row,
        particle_count=2 * options.particles,
        replicate_count=options.replicates,
        seeds=(problem.seed, SeedBranch.CONFIRMATION),
        context=context,
    )
    is_constant = if2_log_likelihood - np.nan_to_num(standard_error) < lattice_log_likelihood
    if is_constant:
        row = lattice.to_parameter_rows(lattice_optimum.point)

    if problem.needs_intervals:
        parameters = compute_profile_intervals(
            sample,
            row,
            lattice_optimum,
            particle_count=options.particles,
            seed=problem.seed,
            context=context,
        )
    else:
        values = sample.to_named_parameters(row)
        parameters = to_fixed_estimates({name: float(value) for name, value in values.items()})
    mean_return = float(problem.series.log_returns.mean())
    parameters["mu"] = Estimate.from_normal(mean_return, sample.sd / np.sqrt(bar_count))
    calibration = build_calibration(
        problem,
        parameters,
        particle_count=2 * options.particles,
        replicate_count=options.replicates,
        context=context,
    )

    best_log_likelihood = max(if2_log_likelihood, lattice_log_likelihood)
    is_near_best = end_log_likelihoods > best_log_likelihood - _NEAR_BEST_TOLERANCE
    near_best_count = int(is_near_best.sum())
    near_best_points = sample.to_named_parameters(end_rows[is_near_best])
    unconverged_names = _find_unconverged_parameters(near_best_points, parameters)
    calibration.diagnostics.update(
        source="constant_leverage" if is_constant else "if2",
        if2_log_likelihood=float(sample.unscale_log_likelihood(if2_log_likelihood)),
        constant_leverage_log_likelihood=float(
            sample.unscale_log_likelihood(lattice_log_likelihood)
        ),
        starts_near_best=near_best_count,
        converged=near_best_count > 1,
        unsettled_parameters=[*unconverged_names],
        schedule=options.build_cooling_schedule(bar_count)._asdict(),
    )
    return replace(
        calibration,
        tables=_build_tables(sample, search_rows, options),
        warnings=_build_convergence_warnings(near_best_count, options.starts, unconverged_names),
    )


def _find_unconverged_parameters(end_points: Columns, parameters: dict[str, Estimate]) -> list[str]:
    """Return the names whose sd over `end_points` exceeds their standard error in `parameters`."""
    return [
        name
        for name, values in end_points.items()
        if len(values) > 1 and values.std(ddof=1) > (parameters[name].sd or np.inf)
    ]


def _build_convergence_warnings(
    near_best_count: int, start_count: int, unconverged_names: list[str]
) -> list[Notice]:
    """Return a warning if `near_best_count` is below 2, or if there are `unconverged_names`."""
    if near_best_count < 2:
        message = (
            f"{near_best_count} of {start_count} starts ended within {_NEAR_BEST_TOLERANCE:g} of "
            "the best log-likelihood, so no second search confirms it. More particles, iterations "
            "or starts may find more."
        )
    elif unconverged_names:
        message = (
            f"The likelihood has converged, but {', '.join(unconverged_names)} have not: the "
            f"{near_best_count} best searches differ there by over a standard error. Trust the "
            "intervals, not the points."
        )
    else:
        return []
    return [Notice(code="not_converged", message=message)]


def _build_tables(
    sample: StandardizedSample, search_rows: Columns, options: If2Options
) -> dict[str, Columns]:
    """Tabulate the end point and the trace of each start in `search_rows`, in original units."""
    traces = search_rows["traces"]
    end_log_likelihoods, standard_errors = search_rows["end_log_likelihoods"].T
    start_indices, iterations = np.mgrid[: len(traces), : options.iterations + 1]
    rows = from_coordinates(traces[..., :-1])
    return {
        "starts": {
            "start": start_indices[:, 0],
            "local": start_indices[:, 0] < options.local_start_count,
            "log_likelihood": sample.unscale_log_likelihood(end_log_likelihoods),
            "log_likelihood_se": standard_errors,
            **sample.to_named_parameters(rows[:, -1]),
        },
        "traces": {
            "start": start_indices.ravel(),
            "iteration": iterations.ravel(),
            "perturbed_log_likelihood": sample.unscale_log_likelihood(traces[..., -1].ravel()),
            **sample.to_named_parameters(rows.reshape(-1, len(PARAMETER_NAMES))),
        },
    }
