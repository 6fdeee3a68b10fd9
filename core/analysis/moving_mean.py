"""The model of a money-market series, whose return is mostly a slowly moving interest rate.

The realised drift of such a series is a past rate, and its error dwarfs the volatility. So a
local-level model replaces both the drift and the fitted model:

    y = level + reversal e_1 + e        level' = level + gain e
    e = sqrt(v) z                       v' = 0.98 v + 0.02 e²

e_1 is e of the previous bar, which a price that is rounded to a tick partly reverses. An observed
e_1 is clipped, because an outlier such as an unadjusted dividend does not reverse. z has Student's
t distribution. Each error moves all later means, so the uncertainty of the rate grows with the
horizon.

The variance is not fitted by likelihood. An index that accrues one rate for a month has e = 0 on
most bars, so a fitted variance would collapse between the changes of the rate.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from volvane.core.estimates import Estimate
from volvane.core.models.error_distributions import ErrorDistribution, compute_skewed_t_constants
from volvane.core.models.garch import simulation as garch_simulation
from volvane.core.models.model import InnovationFilter, Model, PredictFunction
from volvane.core.models.predictions import PredictionOptions, Predictions
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.jit import kernel
from volvane.core.series import MIN_RETURN_COUNT, ReturnSeries
from volvane.core.simulation.shocks import Shocks
from volvane.core.simulation.simulator import PathGenerator, TimeGrid

MOVING_MEAN_NAME = "moving_mean"

_GAINS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.0)
_REVERSALS = (0.0, -0.2, -0.4, -0.6)
_VARIANCE_WEIGHT = 0.02
_NU = 6.0
_MAX_REVERSED_ERROR = 4.0  # in standard deviations
_MIN_VARIANCE = 1e-16  # for a rate that has never changed
_FIT_BAR_COUNT = 500
_BURN_IN_BAR_COUNT = 500

# The last bars of a money-market series have little noise. Either the moving mean predicts them
# well, or, where a price tick hides that, the mean of a recent year is far from the history's.
_MIN_BAR_COUNT = 100
_TEST_BAR_COUNT = 250
_MAX_NOISE_VOLATILITY = 0.01
_MAX_ERROR_RATIO = 0.8  # of mean absolute errors; a fund of short bonds stays above 0.9
_MIN_MEAN_SHIFT = 4.0  # in standard errors


class MovingMean(NamedTuple):
    """The parameters of the module's equations."""

    gain: float
    reversal: float

    def filter_errors(self, log_returns: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return e of each of `log_returns`, which are fractions, and v of each and of the next.

        The first `MIN_RETURN_COUNT` returns give the initial level and variance.
        """
        errors, variances, _, _ = _run_filter(log_returns, self.gain, self.reversal)
        return errors, variances

    def filter_state(self, series: ReturnSeries) -> MovingMeanState:
        """Return the state after the last bar of `series`."""
        log_returns = series.return_unit * series.log_returns
        _, variances, level, last_error = _run_filter(log_returns, self.gain, self.reversal)
        return MovingMeanState(
            gain=self.gain,
            reversal=self.reversal,
            level=level,
            last_error=last_error,
            variance=float(variances[-1]),
            periods_per_year=series.periods_per_year,
        )


@kernel
def _run_filter(
    log_returns: FloatArray, gain: float, reversal: float
) -> tuple[FloatArray, FloatArray, float, float]:
    """Return the arrays of `MovingMean.filter_errors`, and then the final level and e_1."""
    errors = np.empty(len(log_returns))
    variances = np.empty(len(log_returns) + 1)
    level = float(log_returns[:MIN_RETURN_COUNT].mean())
    variances[0] = max(log_returns[:MIN_RETURN_COUNT].var(), _MIN_VARIANCE)
    last_error = 0.0
    for bar in range(len(log_returns)):
        error = log_returns[bar] - level - reversal * last_error
        max_error = _MAX_REVERSED_ERROR * math.sqrt(variances[bar])
        last_error = min(max(error, -max_error), max_error)
        level += gain * error
        errors[bar] = error
        variance = variances[bar] + _VARIANCE_WEIGHT * (error**2 - variances[bar])
        variances[bar + 1] = max(variance, _MIN_VARIANCE)
    return errors, variances, level, last_error


class MovingMeanState(NamedTuple):
    """A `MovingMean` with the next bar's level, e_1 and v, for log returns as fractions."""

    gain: float
    reversal: float
    level: float
    last_error: float
    variance: float
    periods_per_year: float

    @property
    def next_mean(self) -> float:
        """The expected log return of the next bar."""
        return self.level + self.reversal * self.last_error

    def estimate_drift(self, years: float = 0) -> Estimate:
        """Return the mean level of the next `years`, per year.

        The level has the error of a steady-state Kalman filter, and then follows a random walk.
        """
        walk_variance = self.gain**2 * years * self.periods_per_year / 3
        sd = math.sqrt((self.gain + walk_variance) * self.variance)
        return Estimate.from_normal(self.level * self.periods_per_year, sd * self.periods_per_year)

    def build_path_generator(
        self, step_count: int, dt: float, initial_volatility: float | None = None
    ) -> PathGenerator:
        """Simulate `step_count` steps of `dt` years.

        An annual `initial_volatility` replaces v. The moves of the level keep their size.
        """
        state = self._aggregate_bars(dt * self.periods_per_year)
        if initial_volatility:
            variance = initial_volatility**2 * dt
            gain = state.gain * math.sqrt(state.variance / variance)
            state = state._replace(gain=gain, variance=variance)
        error_generator = garch_simulation.build_path_generator(
            state._error_parameters | {"nu": _NU}, TimeGrid(step_count, dt, scheme="exact")
        )

        def simulate_log_returns(
            coefficients: FloatArray,
            shocks: Shocks,
            first_group: int,
            log_returns: FloatArray,
            states: FloatArray,
        ) -> None:
            error_generator.simulate_log_returns(
                coefficients, shocks, first_group, log_returns, states
            )
            errors = log_returns[:, 1:]  # index 0 is the initial close
            state._add_mean_changes(errors.swapaxes(0, 1))
            errors += state.next_mean

        return replace(error_generator, simulate_log_returns=simulate_log_returns)

    def build_innovation_filter(self) -> InnovationFilter:
        """Return the function that turns future z into log returns less `next_mean`, in place."""
        filter_errors = garch_simulation.build_innovation_filter(self._error_parameters)

        def filter_bars(residuals: NDArray[np.float32]) -> None:
            filter_errors(residuals)
            self._add_mean_changes(residuals)

        return filter_bars

    @property
    def _error_parameters(self) -> dict[str, float]:
        """The recursion of v, as parameters of GARCH."""
        return {
            "omega": _VARIANCE_WEIGHT * _MIN_VARIANCE,
            "alpha_1": _VARIANCE_WEIGHT,
            "beta_1": 1 - _VARIANCE_WEIGHT,
            "v0": self.variance,
        }

    def _add_mean_changes(self, errors: RealArray) -> None:
        """Add to `errors` (bar_count, ...) the change of each bar's mean since `next_mean`."""
        earlier_errors = errors[:-1]
        errors[1:] += self.gain * earlier_errors.cumsum(axis=0) + self.reversal * (
            earlier_errors - self.last_error
        )

    def _aggregate_bars(self, bar_count: float) -> Self:
        """Return the state whose one bar has the mean, error and level change of `bar_count`."""
        if math.isclose(bar_count, 1):
            return self
        # The sum over j < bar_count of (1 + gain j)², as each error moves the step's later bars.
        later_gain = self.gain * (bar_count - 1)
        variance_ratio = bar_count * (
            1 + later_gain + later_gain * self.gain * (2 * bar_count - 1) / 6
        )
        return self._replace(
            gain=self.gain * math.sqrt(bar_count**3 / variance_ratio),
            reversal=self.reversal / max(bar_count, 1),
            level=self.level * bar_count,
            variance=self.variance * variance_ratio,
            periods_per_year=self.periods_per_year / bar_count,
        )


def _estimate_noise_sd(log_returns: FloatArray) -> float:
    """Return the sd of the last `log_returns` around their rate, or infinity if they are few."""
    if len(log_returns) < _MIN_BAR_COUNT:
        return math.inf
    return float(np.diff(log_returns[-_TEST_BAR_COUNT:]).std()) / math.sqrt(2)


def fit_moving_mean(series: ReturnSeries) -> MovingMean | None:
    """Fit the last bars of `series`, or return None if it is not a money-market series."""
    max_noise_sd = _MAX_NOISE_VOLATILITY * math.sqrt(series.dt)
    log_returns = series.return_unit * series.log_returns[-_BURN_IN_BAR_COUNT - _FIT_BAR_COUNT :]
    if _estimate_noise_sd(log_returns) > max_noise_sd:
        return None
    # A suspended share has no noise either, so the price changes alone must be quiet too.
    changes = series.return_unit * series.log_returns[series.log_returns != 0]
    if _estimate_noise_sd(changes) > max_noise_sd:
        return None

    def compute_loss(candidate: MovingMean) -> float:
        """Sum the log variances, so that one turbulent month does not decide the fit."""
        return float(np.log(candidate.filter_errors(log_returns)[1][-_FIT_BAR_COUNT:]).sum())

    candidates = itertools.starmap(MovingMean, itertools.product(_GAINS, _REVERSALS))
    moving_mean = min(candidates, key=compute_loss)
    errors, _ = moving_mean.filter_errors(log_returns)
    deviations = log_returns - series.return_unit * series.log_returns.mean()
    moving_error, constant_error = np.abs([errors, deviations])[:, -_TEST_BAR_COUNT:].mean(axis=1)
    predicts_well = moving_error < _MAX_ERROR_RATIO * constant_error
    return moving_mean if predicts_well or _has_mean_shift(deviations) else None


def _has_mean_shift(deviations: FloatArray) -> bool:
    """Return whether the mean of a block of `deviations` is too far from zero to be its noise."""
    for stop in range(len(deviations), 0, -_TEST_BAR_COUNT):
        block = deviations[:stop][-_TEST_BAR_COUNT:]
        error_variance = max(_estimate_noise_sd(block) ** 2 / len(block), _MIN_VARIANCE)
        if abs(block.mean()) > _MIN_MEAN_SHIFT * math.sqrt(error_variance):
            return True
    return False


def fit_latest_state(series: ReturnSeries) -> MovingMeanState | None:
    """Return the moving mean after the last bar of `series`, if it is a money-market series.

    Repeated closes count, since they are those of a rate near zero. Returns across gaps do not.
    """
    if series.is_gap is not None:
        log_returns = series.log_returns[~series.is_gap]
        series = ReturnSeries(log_returns, series.periods_per_year, return_unit=series.return_unit)
    moving_mean = fit_moving_mean(series)
    return moving_mean.filter_state(series) if moving_mean else None


def add_moving_mean(model: Model) -> Model:
    """Return `model`, predicting by a moving mean after the bars of a money-market series."""
    return replace(model, predict=partial(_predict_returns, model.predict))


def _predict_returns(
    predict_by_model: PredictFunction,
    series: ReturnSeries,
    parameters: Mapping[str, float],
    options: PredictionOptions,
    context: ExecutionContext,
) -> Predictions:
    moving_mean = fit_moving_mean(series.take_first_bars(options.in_sample_count))
    if moving_mean is None:
        return predict_by_model(series, parameters, options, context)
    errors, variances = moving_mean.filter_errors(series.return_unit * series.log_returns)
    standardized_errors = errors / np.sqrt(variances[:-1])
    means = series.log_returns - errors / series.return_unit
    volatilities = np.sqrt(variances[:-1]) / series.return_unit
    distribution = ErrorDistribution(nu=_NU)
    error_quantiles = distribution.compute_quantiles(ndtri(options.quantile_levels))
    log_densities = compute_skewed_t_constants(_NU, 0.0).log_normalizer - np.log(volatilities)
    log_densities -= (_NU + 1) / 2 * np.log1p(standardized_errors**2 / (_NU - 2))
    return Predictions(
        log_densities=log_densities,
        residuals=distribution.compute_normal_scores(standardized_errors),
        quantiles=means + np.outer(error_quantiles, volatilities),
    )
