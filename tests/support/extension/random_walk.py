"""A complete model in plain NumPy: geometric Brownian motion."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy.stats import norm

from volvane.core.base_model import Number, Record
from volvane.core.estimates import Estimate
from volvane.core.models.base import (
    Calibration,
    CalibrationMethod,
    NoOptions,
    to_fixed_estimates,
    validate_fractional_returns,
)
from volvane.core.models.model import Model
from volvane.core.models.predictions import Predictions
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.simulation.path_batch import compound_prices
from volvane.core.simulation.simulator import ParameterValues, Simulator, TimeGrid


class WalkParameters(Record):
    mu: Number
    """The expected annual return."""
    volatility: Number = Field(gt=0)


def compute_return_moments(values, dt):
    """Return the mean and the standard deviation of one bar's log return."""
    return (values["mu"] - values["volatility"] ** 2 / 2) * dt, values["volatility"] * dt**0.5


def fit_by_moments(problem, context):
    series = problem.series
    standard_error = series.volatility / np.sqrt(2 * len(series.log_returns))
    volatility = Estimate.from_normal(series.volatility, standard_error)
    return build_calibration(series, series.estimate_realized_drift(), volatility)


def evaluate_fixed_parameters(problem, context):
    return build_calibration(problem.series, **to_fixed_estimates(problem.parameters))


def build_calibration(series, mu, volatility):
    return_count = len(series.log_returns)
    mean, sd = compute_return_moments(
        {"mu": mu.estimate, "volatility": volatility.estimate}, series.dt
    )
    return Calibration(
        parameters={"mu": mu, "volatility": volatility},
        net_drift=mu,
        derived={"current_volatility": volatility},
        log_likelihood=norm.logpdf(series.log_returns, mean, sd).sum(),
        observation_count=return_count,
        diagnostics={},
        states={"filtered_volatility": np.full(return_count, volatility.estimate)},
    )


def estimate_cpu_seconds(problem):
    return 1e-7 * len(problem.series.log_returns)


def predict_returns(series, values, options, context):
    returns = series.log_returns
    mean, sd = compute_return_moments(values, series.dt)
    quantiles = np.outer(norm.ppf(options.quantile_levels, mean, sd), np.ones(len(returns)))
    return Predictions(norm.logpdf(returns, mean, sd), (returns - mean) / sd, quantiles)


@dataclass(frozen=True)
class WalkGenerator:
    values: ParameterValues  # scalars, or arrays that are indexed by path, cyclically
    time_grid: TimeGrid
    relative_cost = 5.0
    shock_count = 1

    def fill_batch(self, workspace, first_group, path_batch):
        # A group's shocks depend only on the key and its index, so sharding changes no result.
        for offset in range(len(path_batch.ratios)):
            group_index = first_group + offset
            path_indices = group_index * SIMD_WIDTH + np.arange(SIMD_WIDTH)
            values = {
                name: np.take(value, path_indices, mode="wrap")
                for name, value in self.values.items()
            }
            rng = np.random.default_rng([*workspace.key, group_index])
            shocks = rng.normal(size=(self.time_grid.step_count, SIMD_WIDTH))
            if workspace.supplied_shocks:  # those of correlated assets
                shocks = workspace.supplied_shocks.values[0, :, offset]
            mean, sd = compute_return_moments(values, self.time_grid.dt)
            path_batch.ratios[offset, 0] = 1
            path_batch.ratios[offset, 1:] = np.exp(mean + sd * shocks)
            workspace.states[offset : offset + 1] = values["volatility"]
        compound_prices(path_batch, workspace.initial_price)


RANDOM_WALK = Model(
    description="Geometric Brownian motion.",
    parameter_schema=WalkParameters,
    methods={
        "moments": CalibrationMethod(
            description="The sample moments.",
            options_schema=NoOptions,
            validate_inputs=validate_fractional_returns,
            calibrate=fit_by_moments,
            estimate_cpu_seconds=estimate_cpu_seconds,
        ),
        "fixed": CalibrationMethod(
            description="At given parameters.",
            options_schema=NoOptions,
            validate_inputs=validate_fractional_returns,
            calibrate=evaluate_fixed_parameters,
            estimate_cpu_seconds=estimate_cpu_seconds,
            takes_parameters=True,
        ),
    },
    predict=predict_returns,
    simulator=Simulator(
        parameter_schema=WalkParameters,
        schemes=("exact",),
        build_path_generator=WalkGenerator,
        sample_final_state=lambda *_: {},
        hidden_state_name="volatility",
    ),
    example_parameters={"mu": 0.05, "volatility": 0.2},
    warm_up=lambda: None,
)
