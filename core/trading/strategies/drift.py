"""The base of the strategies that trade on a filtered drift. Their signal is the target weight x.

    aim = (mu_bar + (forecast drift - mu_bar) / (1 + decay decay_weight)) / (risk_aversion sigma²)
    x_t = (1 - trading_rate) x_{t-1} + trading_rate aim_t,    clipped to [min_weight, max_weight]

Parameters that are not assumed are fitted walk-forward: each fit uses only earlier returns.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

from volvane.core.base_model import Count, Number
from volvane.core.models.latent_drift.kalman import (
    advance_mean,
    advance_variance,
    compute_transition_parameters,
    standardize_returns,
)
from volvane.core.models.latent_drift.optimization import maximize_likelihood
from volvane.core.models.latent_drift.parameters import PARAMETER_NAMES
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import inline_kernel, kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    full_like,
    load,
    maximum,
    minimum,
    store,
    where_less,
)
from volvane.core.numerics.simd_math import LN_2, log2
from volvane.core.series import MIN_RETURN_COUNT
from volvane.core.simulation.path_batch import PathBatch
from volvane.core.trading.ledger_types import SignalType
from volvane.core.trading.strategies.base import SignalKernel, Strategy

# Fields of a lane's settings: the refit schedule, the assumed parameters, dt, and the `Policy`.
_TRAINING_BARS, _REFIT_BARS, _WINDOW_BARS = range(3)
_FIRST_ASSUMED = 3  # one field for each of `PARAMETER_NAMES`; NaN if the parameter is fitted
_DT = 7
_RISK_AVERSION, _TRADING_RATE, _DECAY_WEIGHT, _POLICY_REVERSION = range(8, 12)
_MIN_WEIGHT, _MAX_WEIGHT = range(12, 14)

# Rows of the coefficients that each fit produces, with one column per lane.
_A, _Q, _INITIAL_VARIANCE = range(3)  # the Kalman filter's `TransitionParameters`
_MEAN_LOG_RETURN = 3  # per bar
_AIM_INTERCEPT = 4
_AIM_SLOPE = 5  # on the filter's forecast of the next demeaned log return
_COEFFICIENT_COUNT = 6

_UNBOUNDED_BARS = 2**40  # longer than any series


class Policy(NamedTuple):
    """The coefficients that convert a drift forecast to a target weight, as in the equations above.

    Attributes:
        risk_aversion: Divides the aim.
        trading_rate: Fraction of the distance to the aim that is traded on each bar.
        decay_weight: How strongly the drift's per-bar decay discounts the forecast.
        reversion: Annual rate in decay = 1 - exp(-reversion dt); NaN to use the filter's rate.
        min_weight: Lower bound of the target weight.
        max_weight: Upper bound of the target weight.
    """

    risk_aversion: float
    trading_rate: float
    decay_weight: float
    reversion: float
    min_weight: float
    max_weight: float


@kernel
def _compute_target_weights(
    path_batch: PathBatch, settings: FloatArray, signals: FloatArray, stop_flag: StopFlag
) -> None:
    """Fill `signals` with the target weights. See `SignalKernel`."""
    group_count, asset_count, bar_count, _ = signals.shape
    row_size = bar_count * SIMD_WIDTH
    log_returns = np.empty((bar_count, SIMD_WIDTH))
    coefficients = np.empty((_COEFFICIENT_COUNT, SIMD_WIDTH))
    pending_mask = np.empty(SIMD_WIDTH)
    lane_mask = np.empty(SIMD_WIDTH)
    for row in range(group_count * asset_count):
        if should_stop(stop_flag):
            return
        group, asset = divmod(row, asset_count)
        group_settings = settings[group % len(settings)]
        price_group = row % len(path_batch.ratios)
        for offset in range(0, row_size, SIMD_WIDTH):
            ratio = load(path_batch.ratios, price_group * row_size + offset)
            store(log_returns, offset, LN_2 * log2(ratio))
            store(signals, row * row_size + offset, full_like(signals, math.nan))
        # One pass computes all the lanes that share a refit schedule.
        pending_mask[:] = 1
        for lane in range(SIMD_WIDTH):
            if pending_mask[lane]:
                for other_lane in range(SIMD_WIDTH):
                    lane_mask[other_lane] = _has_same_schedule(group_settings, lane, other_lane)
                    pending_mask[other_lane] *= 1 - lane_mask[other_lane]
                weights = signals[group, asset]
                _run_walk_forward(
                    log_returns, group_settings, lane, lane_mask, coefficients, weights, stop_flag
                )


@no_alloc_kernel
def _has_same_schedule(settings: FloatArray, lane: int, other_lane: int) -> bool:
    """Return whether `lane` and `other_lane` refit on the same bars and the same windows."""
    is_same = True
    for field in range(_FIRST_ASSUMED):
        is_same &= settings[field, lane] == settings[field, other_lane]
    return is_same


@inline_kernel
def _run_walk_forward(
    log_returns: FloatArray,
    settings: FloatArray,
    schedule_lane: int,
    lane_mask: FloatArray,
    coefficients: FloatArray,
    weights: FloatArray,
    stop_flag: StopFlag,
) -> None:
    """Alternate between fitting on a trailing window and writing weights until the next refit.

    Args:
        log_returns: (bars, SIMD_WIDTH) of one asset. Bar 0 has no return.
        settings: (fields, SIMD_WIDTH) of one group.
        schedule_lane: The lane whose refit schedule applies.
        lane_mask: (SIMD_WIDTH,) one in the lanes to write, and zero in the others.
        coefficients: (_COEFFICIENT_COUNT, SIMD_WIDTH) scratch buffer.
        weights: (bars, SIMD_WIDTH) output array.
        stop_flag: Polled before each fit.
    """
    training_bars = int(settings[_TRAINING_BARS, schedule_lane])
    refit_bars = int(settings[_REFIT_BARS, schedule_lane])
    window_bars = int(settings[_WINDOW_BARS, schedule_lane])
    weight = full_like(weights, 0)
    for fit_bar in range(training_bars, len(log_returns), refit_bars):
        if should_stop(stop_flag):
            return
        window_start = max(fit_bar + 1 - window_bars, 1)
        stop_bar = min(fit_bar + refit_bars, len(log_returns))
        window = log_returns[window_start : fit_bar + 1]
        _fit_coefficients(window, settings, lane_mask, coefficients)
        weight = _filter_and_write_weights(
            log_returns=log_returns,
            window_start=window_start,
            fit_bar=fit_bar,
            stop_bar=stop_bar,
            settings=settings,
            lane_mask=lane_mask,
            coefficients=coefficients,
            weight=weight,
            weights=weights,
        )


@inline_kernel
def _fit_coefficients(
    log_returns: FloatArray, settings: FloatArray, lane_mask: FloatArray, coefficients: FloatArray
) -> None:
    """Fill `coefficients`, fitting to `log_returns` the parameters that `settings` leaves NaN.

    A lane reuses the previous fit if its returns are equal, as all lanes' are in a backtest.
    The coefficients of lanes outside `lane_mask` are arbitrary.
    """
    fitted_returns = np.full(len(log_returns), math.nan)
    fitted_parameters = (1.0, 1.0, 0.0, 0.0)  # placeholders until the first fit
    parameters = np.empty(len(PARAMETER_NAMES))
    for lane in range(SIMD_WIDTH):
        dt = settings[_DT, lane]
        needs_fit = False
        if lane_mask[lane] and math.isnan(settings[_FIRST_ASSUMED:_DT, lane].sum()):
            for bar in range(len(log_returns)):
                needs_fit = needs_fit or fitted_returns[bar] != log_returns[bar, lane]
                fitted_returns[bar] = log_returns[bar, lane]
        if needs_fit:
            fit = maximize_likelihood(standardize_returns(fitted_returns, dt, is_stationary=True))
            fitted_parameters = (fit.sigma, fit.reversion, fit.mu_bar, fit.sigma_mu)
        for index in range(len(parameters)):
            assumed_value = settings[_FIRST_ASSUMED + index, lane]
            parameters[index] = _replace_nan(assumed_value, fitted_parameters[index])

        sigma, reversion, mu_bar, sigma_mu = parameters
        a, q, initial_variance = compute_transition_parameters(
            reversion, sigma_mu / sigma, dt, is_stationary=True
        )
        decay = -math.expm1(-_replace_nan(settings[_POLICY_REVERSION, lane], reversion) * dt)
        scale = 1 / (settings[_RISK_AVERSION, lane] * sigma * sigma)
        coefficients[_A, lane] = a
        coefficients[_Q, lane] = q
        coefficients[_INITIAL_VARIANCE, lane] = initial_variance
        coefficients[_MEAN_LOG_RETURN, lane] = (mu_bar - sigma**2 / 2) * dt
        coefficients[_AIM_INTERCEPT, lane] = scale * mu_bar
        coefficients[_AIM_SLOPE, lane] = scale / (dt * (1 + decay * settings[_DECAY_WEIGHT, lane]))


@no_alloc_kernel
def _replace_nan(value: float, default: float) -> float:
    return default if math.isnan(value) else value


@no_alloc_kernel
def _filter_and_write_weights(
    log_returns: FloatArray,
    window_start: int,
    fit_bar: int,
    stop_bar: int,
    settings: FloatArray,
    lane_mask: FloatArray,
    coefficients: FloatArray,
    weight: SimdVector,
    weights: FloatArray,
) -> SimdVector:
    """Run the Kalman filter from `window_start`, and write `weights[fit_bar:stop_bar]`.

    `weight` is the target weight before `fit_bar`. The arrays are as in `_run_walk_forward`.

    Returns:
        The target weight at `stop_bar - 1`.
    """
    a = load(coefficients, _A * SIMD_WIDTH)
    q = load(coefficients, _Q * SIMD_WIDTH)
    variance = load(coefficients, _INITIAL_VARIANCE * SIMD_WIDTH)
    forecast = full_like(a, 0)
    unit_denominator = full_like(a, 1)
    trading_rate = load(settings, _TRADING_RATE * SIMD_WIDTH)
    for bar in range(window_start, stop_bar):
        offset = bar * SIMD_WIDTH
        precision, variance_numerator, _ = advance_variance(a, q, variance, unit_denominator)
        variance = variance_numerator * precision
        mean_log_return = load(coefficients, _MEAN_LOG_RETURN * SIMD_WIDTH)
        forecast = advance_mean(a, precision, forecast, load(log_returns, offset) - mean_log_return)
        if bar >= fit_bar:
            aim_intercept = load(coefficients, _AIM_INTERCEPT * SIMD_WIDTH)
            aim = aim_intercept + load(coefficients, _AIM_SLOPE * SIMD_WIDTH) * forecast
            weight = (1 - trading_rate) * weight + trading_rate * aim
            weight = maximum(weight, load(settings, _MIN_WEIGHT * SIMD_WIDTH))
            weight = minimum(weight, load(settings, _MAX_WEIGHT * SIMD_WIDTH))
            store(weights, offset, where_less(0, load(lane_mask, 0), weight, load(weights, offset)))
    return weight


class DriftStrategy(Strategy, ABC):
    """A strategy on the Kalman filter's forecast of the coming bar's drift."""

    training_bars: Count = Field(default=252, ge=MIN_RETURN_COUNT, le=100_000)
    """Returns before the first fit."""
    refit_bars: Count = Field(default=63, ge=1, le=100_000)
    window_bars: Count = Field(default=5040, ge=MIN_RETURN_COUNT, le=100_000)
    """The most returns that a fit sees."""
    walk_forward: StrictBool = False
    """Fit even in a simulated latent-drift market, whose true parameters are used otherwise."""
    assumed_sigma: Number | None = Field(default=None, ge=1e-6, le=100)
    assumed_reversion: Number | None = Field(default=None, ge=1e-6, le=1e4)
    assumed_mu_bar: Number | None = Field(default=None, ge=-100, le=100)
    assumed_sigma_mu: Number | None = Field(default=None, ge=0, le=1e4)

    signal_type: ClassVar[SignalType] = SignalType.SLEEVE_WEIGHT
    compute_signals: ClassVar[SignalKernel] = staticmethod(_compute_target_weights)

    @model_validator(mode="after")
    def _validate_window_bars(self) -> Self:
        if self.window_bars < self.training_bars:
            raise ValueError("window_bars must be at least training_bars")
        return self

    @property
    @abstractmethod
    def policy(self) -> Policy:
        """The coefficients that convert the drift forecast to a target weight."""

    @property
    def _assumed_parameters(self) -> dict[str, float | None]:
        return {name: getattr(self, f"assumed_{name}") for name in PARAMETER_NAMES}

    @property
    def _needs_fit(self) -> bool:
        return None in self._assumed_parameters.values()

    @property
    def warm_up_bars(self) -> int:
        """The index of the first bar at which the signal is defined."""
        return self.training_bars if self._needs_fit else 1

    @property
    def fit_key(self) -> Hashable:
        """The refit schedule."""
        return self.training_bars, self.refit_bars, self.window_bars

    def bind_true_parameters(self, true_parameters: Mapping[str, float]) -> Self:
        """Fill the unset `assumed_*` fields from a latent-drift model's `true_parameters`.

        With `walk_forward`, or for any other model, return the strategy unchanged.
        """
        if self.walk_forward or "sigma_mu" not in true_parameters:
            return self
        assumptions = {
            f"assumed_{name}": true_parameters.get(name, 1.0)
            for name, value in self._assumed_parameters.items()
            if value is None
        }
        return self.model_copy(update=assumptions)

    def estimate_fit_seconds(self, bar_count: int) -> float:
        """Estimate the CPU time of all walk-forward fits on one path of `bar_count` bars."""
        if not self._needs_fit:
            return 0.0
        fit_count = math.ceil(max(bar_count - self.warm_up_bars, 0) / self.refit_bars)
        mean_window_bars = min(self.window_bars, (bar_count + self.warm_up_bars) / 2)
        return fit_count * (1e-4 + 1.6e-7 * mean_window_bars)

    def build_signal_settings(self, periods_per_year: float) -> tuple[float, ...]:
        """Return the refit schedule, the assumed parameters, dt and the policy."""
        if self._needs_fit:
            schedule = (self.warm_up_bars, self.refit_bars, self.window_bars)
        else:
            schedule = (self.warm_up_bars, _UNBOUNDED_BARS, _UNBOUNDED_BARS)
        assumed_values = (
            math.nan if value is None else value for value in self._assumed_parameters.values()
        )
        return (*schedule, *assumed_values, 1 / periods_per_year, *self.policy)
