"""GARCH(p, q), GJR, EGARCH and APARCH, with normal, t, skewed t or generalised errors."""

import numpy as np

from volvane.core.models.base import (
    CalibrationMethod,
    CalibrationProblem,
    NoOptions,
    validate_return_magnitudes,
)
from volvane.core.models.garch import mle, results, simulation
from volvane.core.models.garch.options import GarchOptions, get_study_options
from volvane.core.models.garch.parameters import GarchParameters, GarchStart
from volvane.core.models.model import Model
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.series import ReturnSeries
from volvane.core.simulation.simulator import Simulator

_EXAMPLE_PARAMETERS = {"mu": 0.0003, "omega": 2e-6, "alpha_1": 0.08, "beta_1": 0.9}


def _compile_kernels() -> None:
    """Compile the kernels by fitting a short synthetic series, and filtering one bar."""
    series = ReturnSeries(np.sin(np.arange(30.0) ** 2), periods_per_year=252)
    with ExecutionContext(thread_count=1) as context:
        mle.calibrate_mle(CalibrationProblem(series, GarchOptions()), context)
    simulation.build_innovation_filter(_EXAMPLE_PARAMETERS)(np.zeros((1, SIMD_WIDTH), np.float32))


GARCH = Model(
    description="A variance that follows the sizes of past returns: GARCH, GJR, EGARCH or APARCH.",
    parameter_schema=GarchParameters,
    methods={
        "mle": CalibrationMethod(
            description=(
                "Maximum likelihood from several starts, with Hessian and robust standard errors."
            ),
            options_schema=GarchOptions,
            validate_inputs=mle.validate_inputs,
            calibrate=mle.calibrate_mle,
            estimate_cpu_seconds=mle.estimate_cpu_seconds,
            maximizes_likelihood=True,
            get_study_options=get_study_options,
            calibrate_windows=mle.calibrate_windows,
        ),
        "fixed": CalibrationMethod(
            description="The likelihood and the variances at given parameters.",
            options_schema=NoOptions,
            validate_inputs=validate_return_magnitudes,
            calibrate=results.calibrate_fixed,
            estimate_cpu_seconds=lambda problem: len(problem.series.log_returns) * 1e-6,
            takes_parameters=True,
        ),
    },
    predict=results.predict_returns,
    simulator=Simulator(
        parameter_schema=GarchStart,
        schemes=("exact",),
        build_path_generator=simulation.build_path_generator,
        sample_final_state=simulation.sample_final_state,
        hidden_state_name="volatility",
        set_initial_volatility=simulation.set_initial_volatility,
        initial_state_prefixes=("carry_",),
        has_per_bar_parameters=True,
    ),
    example_parameters=_EXAMPLE_PARAMETERS,
    warm_up=_compile_kernels,
    build_innovation_filter=simulation.build_innovation_filter,
)
