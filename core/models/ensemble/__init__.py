"""The score-driven model, and the ensemble that mixes it with two-component TARCH and GJR."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from volvane.core.models.base import (
    CalibrationMethod,
    CalibrationProblem,
    NoOptions,
    validate_return_magnitudes,
)
from volvane.core.models.ensemble import estimation, mixture, results, simulation
from volvane.core.models.ensemble.parameters import (
    ENSEMBLE_MEMBERS,
    SCORE_DRIVEN_MEMBERS,
    Members,
    build_schemas,
)
from volvane.core.models.model import Model
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.series import ReturnSeries
from volvane.core.simulation.simulator import Simulator

_SCORE_DRIVEN_EXAMPLE = {
    "mu": 0.0003,
    "omega": -4.7,
    "phi_slow": 0.992,
    "phi_fast": 0.88,
    "a_slow": 0.02,
    "a_fast": 0.03,
    "b_slow": 0.012,
    "b_fast": 0.05,
    "nu": 7.0,
    "lambda": -0.1,
}
_THRESHOLD_EXAMPLE = {
    "omega": -4.6,
    "phi_slow": 0.994,
    "phi_fast": 0.88,
    "a_slow": 0.026,
    "a_fast": 0.045,
    "b_slow": 0.013,
    "b_fast": 0.045,
    "nu": 7.0,
    "lambda": -0.09,
}


def _compile_kernels(members: Members, example_parameters: Mapping[str, float]) -> None:
    """Compile the kernels by fitting a short synthetic series, and filtering one bar."""
    series = ReturnSeries(np.sin(np.arange(30.0) ** 2), periods_per_year=252)
    with ExecutionContext(thread_count=1) as context:
        results.calibrate_posterior_mode(members, CalibrationProblem(series, NoOptions()), context)
    filter_innovations = simulation.build_innovation_filter(members, example_parameters)
    filter_innovations(np.zeros((1, SIMD_WIDTH), np.float32))


def _build_model(
    title: str, description: str, members: Members, example_parameters: Mapping[str, float]
) -> Model:
    parameter_schema, start_schema = build_schemas(title, members)
    return Model(
        description=description,
        parameter_schema=parameter_schema,
        methods={
            "posterior_mode": CalibrationMethod(
                description="The most probable parameters, under priors learned from other assets.",
                options_schema=NoOptions,
                validate_inputs=validate_return_magnitudes,
                calibrate=partial(results.calibrate_posterior_mode, members),
                estimate_cpu_seconds=partial(estimation.estimate_cpu_seconds, members),
                maximizes_likelihood=True,
                calibrate_windows=partial(estimation.calibrate_windows, members),
            ),
            "fixed": CalibrationMethod(
                description="The likelihood and the volatilities at given parameters.",
                options_schema=NoOptions,
                validate_inputs=partial(results.validate_fixed_inputs, members),
                calibrate=partial(results.calibrate_fixed, members),
                estimate_cpu_seconds=lambda problem: len(problem.series.log_returns) * 1e-6,
                takes_parameters=True,
            ),
        },
        predict=partial(mixture.predict_returns, members),
        simulator=Simulator(
            parameter_schema=start_schema,
            schemes=("exact",),
            build_path_generator=partial(simulation.build_path_generator, members),
            sample_final_state=simulation.sample_final_state,
            hidden_state_name="volatility",
            set_initial_volatility=simulation.set_initial_volatility,
            has_per_bar_parameters=True,
        ),
        example_parameters=example_parameters,
        warm_up=partial(_compile_kernels, members, example_parameters),
        build_innovation_filter=partial(simulation.build_innovation_filter, members),
    )


SCORE_DRIVEN = _build_model(
    title="ScoreDriven",
    description="A volatility with a slow and a fast component, which outliers hardly move. "
    "It uses each bar's range where there is one.",
    members=SCORE_DRIVEN_MEMBERS,
    example_parameters=_SCORE_DRIVEN_EXAMPLE,
)
ENSEMBLE = _build_model(
    title="Ensemble",
    description="The score-driven model, TARCH and GJR, weighted by their recent forecasts. "
    "The best forecaster of risk.",
    members=ENSEMBLE_MEMBERS,
    example_parameters=_SCORE_DRIVEN_EXAMPLE
    | {
        member.prefix + name: value
        for member in ENSEMBLE_MEMBERS[1:]
        for name, value in _THRESHOLD_EXAMPLE.items()
    },
)
