"""Stochastic volatility whose leverage is a random walk."""

import numpy as np

from volvane.core.models.base import (
    CalibrationMethod,
    CalibrationProblem,
    ChunkedSearch,
    validate_return_magnitudes,
)
from volvane.core.models.model import Model
from volvane.core.models.stochastic_leverage import if2, results, simulation
from volvane.core.models.stochastic_leverage.options import FilterOptions, If2Options
from volvane.core.models.stochastic_leverage.parameters import LeverageParameters, LeverageStart
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries
from volvane.core.simulation.simulator import Simulator


def _compile_kernels() -> None:
    """Compile the calibration kernels by fitting a short synthetic series."""
    series = ReturnSeries(np.sin(np.arange(30.0) ** 2), periods_per_year=252)
    options = If2Options(particles=8, iterations=1, starts=1, replicates=1)
    problem = CalibrationProblem(series, options, needs_intervals=False)
    with ExecutionContext(thread_count=1) as context:
        LEVERAGE.methods["if2"].fit(problem, context)


def _estimate_fixed_cpu_seconds(problem: CalibrationProblem[FilterOptions]) -> float:
    """Return a rough estimate of the CPU time that method `fixed` takes on `problem`."""
    particle_count = problem.options.particles * problem.options.replicates + 50_000
    return len(problem.series.log_returns) * particle_count * 2e-9


LEVERAGE = Model(
    description="Stochastic volatility whose leverage wanders.",
    parameter_schema=LeverageParameters,
    methods={
        "if2": CalibrationMethod(
            description=(
                "Maximum likelihood by iterated filtering from several starts, with profile "
                "intervals."
            ),
            options_schema=If2Options,
            validate_inputs=validate_return_magnitudes,
            calibrate=if2.calibrate_if2,
            estimate_cpu_seconds=if2.estimate_cpu_seconds,
            is_stochastic=True,
            maximizes_likelihood=True,
            search=ChunkedSearch(
                count_chunks=lambda problem: problem.options.starts,
                build_chunk_function=if2.build_chunk_function,
            ),
        ),
        "fixed": CalibrationMethod(
            description=(
                "The likelihood, its Monte Carlo error and the hidden states at given parameters."
            ),
            options_schema=FilterOptions,
            validate_inputs=results.validate_fixed_inputs,
            calibrate=results.calibrate_fixed,
            estimate_cpu_seconds=_estimate_fixed_cpu_seconds,
            is_stochastic=True,
            takes_parameters=True,
        ),
    },
    predict=results.predict_returns,
    simulator=Simulator(
        parameter_schema=LeverageStart,
        schemes=("exact",),
        build_path_generator=simulation.build_path_generator,
        sample_final_state=simulation.sample_final_state,
        hidden_state_name="volatility",
        set_initial_volatility=simulation.set_initial_volatility,
        has_per_bar_parameters=True,
    ),
    example_parameters={
        "sigma_nu": 0.01,
        "mu_h": -9.3,
        "phi": 0.98,
        "sigma_eta": 0.9,
        "g0": -0.8,
        "h0": -9.3,
        "mu": 0.0003,
    },
    warm_up=_compile_kernels,
)
