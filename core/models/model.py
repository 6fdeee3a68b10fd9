"""The record that defines a model: its calibration methods, predictions and simulator."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from volvane.core.base_model import Record
from volvane.core.errors import InputError
from volvane.core.estimates import Estimate, Unknown, get_point_estimates
from volvane.core.models.base import CalibrationMethod
from volvane.core.models.predictions import PredictionOptions, Predictions
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries
from volvane.core.simulation.simulator import Simulator

type PredictFunction = Callable[
    [ReturnSeries, Mapping[str, float], PredictionOptions, ExecutionContext], Predictions
]
"""Computes the one-step-ahead predictions of a series at the given parameters."""

type InnovationFilter = Callable[[NDArray[np.float32]], None]
"""Overwrites errors of mean 0 and variance 1 with the log returns, less mu, that they cause.

The array is C-contiguous, of shape (bar_count, path_count), in whole groups of `SIMD_WIDTH` paths.
"""


@dataclass(frozen=True)
class Model:
    """A stochastic model of prices.

    Attributes:
        description: The text in the catalogue.
        parameter_schema: The schema of the model's parameters.
        methods: The estimators, by public name. The first is the default.
        predict: Computes one-step-ahead predictive densities, residuals and quantiles.
        simulator: Generates price paths.
        example_parameters: Typical parameter values.
        warm_up: Compiles the model's calibration kernels.
        drift_parameter: The name of the parameter that shifts the expected return.
        build_innovation_filter: Binds parameters and an initial state, if returns determine the
            model's state.
    """

    description: str
    parameter_schema: type[Record]
    methods: Mapping[str, CalibrationMethod[Any]]
    predict: PredictFunction
    simulator: Simulator
    example_parameters: Mapping[str, float]
    warm_up: Callable[[], None]
    drift_parameter: str = "mu"
    build_innovation_filter: Callable[[Mapping[str, float]], InnovationFilter] | None = None

    @property
    def default_method(self) -> str:
        """The name of the method for a request that specifies none."""
        return next(iter(self.methods))

    def is_parameter(self, name: str) -> bool:
        """Return whether `name` is a model parameter, rather than a simulation's initial state."""
        initial_state_names = (
            self.simulator.parameter_schema.model_fields.keys()
            - self.parameter_schema.model_fields.keys()
        )
        has_state_prefix = name.startswith(self.simulator.initial_state_prefixes)
        return name not in initial_state_names and not has_state_prefix

    @staticmethod
    def validate_point_estimates(
        estimates: Mapping[str, Estimate | Unknown], schema: type[Record]
    ) -> dict[str, float]:
        """Return the point values of `estimates`, validated against `schema`.

        Raises:
            InputError: A value is `Unknown` or out of range, as some methods allow.
        """
        values = get_point_estimates(estimates)
        try:
            parameters = schema.model_validate(
                {name: _snap_to_bound(values[name]) for name in values}
            )
        except ValidationError as error:
            first_error = error.errors()[0]
            name = str(first_error["loc"][0]) if first_error["loc"] else "parameters"
            estimate = estimates.get(name)
            cause = estimate.reason if isinstance(estimate, Unknown) else f"{first_error['msg']}."
            raise InputError(f"The fit has no usable {name}. {cause}") from error
        return parameters.model_dump(exclude_none=True)


def _snap_to_bound(value: float) -> float:
    """Remove the rounding error that puts an estimate just past a bound: 100.00000000000006."""
    rounded = float(f"{value:.3g}")
    return rounded if math.isclose(value, rounded, rel_tol=1e-13) else value
