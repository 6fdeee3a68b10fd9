"""Heston's stochastic volatility model, and Bates' extension of it with jumps in the price."""

from functools import partial
from typing import Any

import numpy as np

from volvane.core.base_model import Record
from volvane.core.models.base import (
    CalibrationMethod,
    CalibrationProblem,
    NoOptions,
    validate_fractional_returns,
)
from volvane.core.models.heston import bayes, fixed, mle, observed, particle_regression, simulation
from volvane.core.models.heston.likelihood import REFERENCE_LEVEL, Likelihood
from volvane.core.models.heston.parameter_space import DIFFUSION_NAMES, JUMP_NAMES
from volvane.core.models.heston.parameters import (
    BatesParameters,
    BatesSimulationParameters,
    HestonParameters,
    HestonSimulationParameters,
)
from volvane.core.models.heston.prediction import predict_returns
from volvane.core.models.heston.results import DriftOptions
from volvane.core.models.model import Model
from volvane.core.models.predictions import PredictionOptions
from volvane.core.numerics import newton
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.mixture import StudentMixture
from volvane.core.series import ReturnSeries
from volvane.core.simulation.simulator import Simulator

_TABLE_COST_IN_BARS = 400  # each likelihood first tabulates its transition densities
_EXAMPLE_PARAMETERS = {
    "mu": 0.1,
    "kappa": 5.0,
    "theta": 0.04,
    "sigma": 0.5,
    "rho": -0.7,
    "jump_intensity": 2.0,
    "jump_mean": -0.05,
    "jump_sd": 0.01,
}


def _build_warm_up_series() -> ReturnSeries:
    return ReturnSeries(0.01 * np.sin(np.arange(30.0)), 252)


def warm_up_posterior_kernels() -> None:
    """Compile the kernels of a default fit and its predictions, by running a short series."""
    with ExecutionContext(thread_count=1) as context:
        series = _build_warm_up_series()
        likelihood = Likelihood(series, context)
        rows = likelihood.build_parameter_rows(_EXAMPLE_PARAMETERS)
        likelihood.evaluate_with_error(rows[0])
        likelihood.compute_states(rows, min_level=0)
        predict_returns(series, _EXAMPLE_PARAMETERS, PredictionOptions(in_sample_count=30), context)
        newton.maximize(lambda points: -(points[:, 0] ** 2), np.ones(1), tolerance=0.1)
        StudentMixture.fit(np.eye(4, 2), np.full(4, 0.25), 1, 1.0).compute_log_density(np.eye(2))


def _warm_up_kernels() -> None:
    """Compile every calibration and prediction kernel."""
    warm_up_posterior_kernels()
    with ExecutionContext(thread_count=1) as context:
        series = _build_warm_up_series()
        likelihood = Likelihood(series, context)
        rows = likelihood.build_parameter_rows(_EXAMPLE_PARAMETERS)
        likelihood.compute_states(rows, min_level=REFERENCE_LEVEL)  # float64
        particle_regression.warm_up_filter(series, context)


def _build_model(
    *,
    description: str,
    parameter_schema: type[Record],
    simulation_schema: type[Record],
    fitted_names: tuple[str, ...],
) -> Model:
    """Build Bates if `fitted_names` includes the jump parameters, and otherwise Heston."""
    has_jumps = JUMP_NAMES[0] in fitted_names
    seconds_per_bar = 6e-7 if has_jumps else 2.2e-7

    def estimate_cpu_seconds(problem: CalibrationProblem[Any], evaluation_count: int) -> float:
        bar_count = len(problem.series.log_returns) + _TABLE_COST_IN_BARS
        return bar_count * evaluation_count * seconds_per_bar

    return Model(
        description=description,
        parameter_schema=parameter_schema,
        methods={
            "bayes": CalibrationMethod(
                description="The posterior under weak priors that scale with the data.",
                options_schema=bayes.BayesOptions,
                validate_inputs=partial(bayes.validate_inputs, fitted_names),
                calibrate=partial(bayes.calibrate_model, fitted_names),
                estimate_cpu_seconds=lambda problem: estimate_cpu_seconds(
                    problem, evaluation_count=bayes.estimate_evaluation_count(problem)
                ),
                is_stochastic=True,
                expand_sample=bayes.expand_sample,
            ),
            "mle": CalibrationMethod(
                description="Maximum likelihood, with standard errors.",
                options_schema=DriftOptions,
                validate_inputs=validate_fractional_returns,
                calibrate=partial(mle.calibrate_model, fitted_names),
                estimate_cpu_seconds=partial(
                    estimate_cpu_seconds, evaluation_count=2200 if has_jumps else 300
                ),
                maximizes_likelihood=True,
            ),
            "particle_regression": CalibrationMethod(
                description=(
                    "The source paper's estimator, for replication. It mostly returns its priors."
                ),
                options_schema=particle_regression.RegressionOptions,
                validate_inputs=particle_regression.validate_inputs,
                calibrate=partial(particle_regression.calibrate_model, has_jumps=has_jumps),
                estimate_cpu_seconds=particle_regression.estimate_cpu_seconds,
                is_stochastic=True,
            ),
            **({} if has_jumps else observed.METHODS),
            "fixed": CalibrationMethod(
                description="The likelihood and the hidden states at given parameters.",
                options_schema=NoOptions,
                validate_inputs=fixed.validate_inputs,
                calibrate=fixed.calibrate_model,
                estimate_cpu_seconds=partial(estimate_cpu_seconds, evaluation_count=50),
                takes_parameters=True,
            ),
        },
        predict=predict_returns,
        simulator=Simulator(
            parameter_schema=simulation_schema,
            schemes=("qe", "euler"),
            build_path_generator=simulation.build_path_generator,
            sample_final_state=simulation.sample_final_state,
            hidden_state_name="volatility",
            set_initial_volatility=simulation.set_initial_volatility,
            cache_key_parameters=simulation.VARIANCE_PARAMETER_NAMES,
        ),
        example_parameters={
            name: _EXAMPLE_PARAMETERS[name] for name in parameter_schema.model_fields
        },
        warm_up=_warm_up_kernels,
    )


HESTON = _build_model(
    description="Stochastic volatility with leverage.",
    parameter_schema=HestonParameters,
    simulation_schema=HestonSimulationParameters,
    fitted_names=DIFFUSION_NAMES,
)
BATES = _build_model(
    description="Heston with normal jumps in the log price.",
    parameter_schema=BatesParameters,
    simulation_schema=BatesSimulationParameters,
    fitted_names=DIFFUSION_NAMES + JUMP_NAMES,
)
