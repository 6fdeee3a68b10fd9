"""A constant volatility, and a latent mean-reverting drift."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from volvane.core.models.base import (
    CalibrationMethod,
    CalibrationProblem,
    validate_fractional_returns,
)
from volvane.core.models.latent_drift import methods, simulation, states
from volvane.core.models.latent_drift.parameters import DriftParameters, DriftStart, StartOptions
from volvane.core.models.model import Model
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries
from volvane.core.simulation.simulator import Simulator

_STATISTIC_NAMES = ("likelihood_ratio", "likelihood_ratio_above_4")


def _compile_kernels() -> None:
    """Compile the calibration kernels by fitting a short synthetic series."""
    series = ReturnSeries(0.01 * np.sin(np.arange(30.0) ** 2), periods_per_year=252)
    with ExecutionContext(thread_count=1) as context:
        methods.calibrate_mle(CalibrationProblem(series, StartOptions()), context)
        methods.calibrate_em(CalibrationProblem(series, methods.EmOptions()), context)


def _estimate_cpu_seconds(problem: CalibrationProblem[Any], seconds_per_bar: float) -> float:
    """Return the rough CPU time of a fit of `problem` whose search takes `seconds_per_bar`."""
    return 1e-4 + len(problem.series.log_returns) * (seconds_per_bar + 1e-5 * problem.needs_details)


def _estimate_em_cpu_seconds(problem: CalibrationProblem[methods.EmOptions]) -> float:
    """Return the rough CPU time of EM on `problem`. A tight tolerance may use every iteration."""
    iteration_count = 100 if problem.options.tolerance > 1e-4 else problem.options.iterations
    return _estimate_cpu_seconds(problem, seconds_per_bar=5e-9 * iteration_count)


def _get_study_options(true_parameters: Mapping[str, float]) -> dict[str, Any]:
    """Return the option `start` that matches paths simulated from `true_parameters`."""
    return {"start": "stationary" if "mu0" in true_parameters else "mean"}


LATENT_DRIFT = Model(
    description="A hidden drift that returns to its mean, under a constant volatility.",
    parameter_schema=DriftParameters,
    methods={
        "mle": CalibrationMethod(
            description=(
                "Maximum likelihood of the Kalman filter's innovations, with profile intervals."
            ),
            options_schema=StartOptions,
            validate_inputs=validate_fractional_returns,
            calibrate=methods.calibrate_mle,
            estimate_cpu_seconds=lambda problem: _estimate_cpu_seconds(
                problem, seconds_per_bar=2e-7
            ),
            maximizes_likelihood=True,
            statistic_names=_STATISTIC_NAMES,
            get_study_options=_get_study_options,
        ),
        "em": CalibrationMethod(
            description="The EM algorithm, with sigma fixed at the returns' volatility.",
            options_schema=methods.EmOptions,
            validate_inputs=validate_fractional_returns,
            calibrate=methods.calibrate_em,
            estimate_cpu_seconds=_estimate_em_cpu_seconds,
            statistic_names=(*_STATISTIC_NAMES, "iterations"),
            get_study_options=_get_study_options,
        ),
        "fixed": CalibrationMethod(
            description="The likelihood and the hidden drift at given parameters.",
            options_schema=StartOptions,
            validate_inputs=methods.validate_fixed_inputs,
            calibrate=methods.calibrate_fixed,
            estimate_cpu_seconds=lambda problem: len(problem.series.log_returns) * 1e-7,
            takes_parameters=True,
            get_study_options=_get_study_options,
        ),
    },
    predict=states.predict_returns,
    simulator=Simulator(
        parameter_schema=DriftStart,
        schemes=("exact",),
        build_path_generator=simulation.build_path_generator,
        sample_final_state=simulation.sample_final_state,
        hidden_state_name="drift",
    ),
    example_parameters={"sigma": 0.1, "reversion": 1.386, "mu_bar": 0.05, "sigma_mu": 0.5},
    warm_up=_compile_kernels,
    drift_parameter="mu_bar",
)
