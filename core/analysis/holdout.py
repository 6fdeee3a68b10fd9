"""Out-of-sample prediction of the last bars of a series, from fits that exclude them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from volvane.core.analysis.var_backtest import RiskHistory, TailForecasts
from volvane.core.models.base import CalibrationMethod, CalibrationProblem, to_fixed_estimates
from volvane.core.models.model import Model
from volvane.core.models.predictions import PredictionOptions
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import MIN_RETURN_COUNT, ReturnSeries

_DEFAULT_REFIT_BARS = 21
_MAX_DEFAULT_FIT_COUNT = 128  # windows expand, so an unbounded count would cost quadratic time
_SECONDS_PER_WINDOW = 1e-3

# With tail probability p and loss quantile q, ES = ∫ q(p exp(-t)) exp(-t) dt over t > 0. Three
# Gauss-Laguerre nodes give that to 0.1% for Student's t with three or more degrees of freedom.
_LAGUERRE_NODES, _LAGUERRE_WEIGHTS = np.polynomial.laguerre.laggauss(3)


class FittedWindow(NamedTuple):
    """Point estimates, and the indices of the traded bars that they predict."""

    parameters: Mapping[str, float]
    bars: range


@dataclass(frozen=True, kw_only=True)
class HoldoutPredictions:
    """One-step-ahead predictions of the last traded bars.

    Attributes:
        log_returns: (bars,) observed log returns.
        log_densities: (bars,) predictive log density of each observed return.
        risk: The value at risk and expected shortfall of each bar.
        windows: The parameter sets that made the predictions, in order.
    """

    log_returns: FloatArray
    log_densities: FloatArray
    risk: RiskHistory
    windows: Sequence[FittedWindow]


@dataclass(frozen=True, kw_only=True)
class RollingBacktest:
    """Fits to expanding windows, each of which predicts the bars until the next fit.

    Attributes:
        model: The model that predicts.
        method: Its estimator.
        problem: The whole series, with the method's options and seed.
        holdout_count: The number of trailing traded bars to predict.
        refit_bars: The number of bars between fits, or 0 for one fit.
    """

    model: Model
    method: CalibrationMethod[Any]
    problem: CalibrationProblem[Any]
    holdout_count: int
    refit_bars: int = 0

    @property
    def window_starts(self) -> range:
        """The index of the first bar that each fit predicts, which is its training length."""
        bar_count = int(self.problem.series.is_traded.sum())
        step = self.refit_bars or max(self.holdout_count, 1)
        return range(bar_count - self.holdout_count, bar_count, step)

    def estimate_cpu_seconds(self) -> float:
        """Estimate the CPU time of `predict_holdout`."""
        window_count = len(self.window_starts)
        if not window_count:
            return 0.0
        fit_seconds = self.method.estimate_window_cpu_seconds(self.problem, window_count)
        filter_seconds = estimate_filter_seconds(self.model, self.problem.series)
        return fit_seconds + window_count * (filter_seconds + _SECONDS_PER_WINDOW)

    def predict_holdout(
        self, levels: tuple[float, ...], context: ExecutionContext
    ) -> HoldoutPredictions:
        """Refit, and predict each held-out bar from the bars before it, at confidence `levels`.

        Raises:
            InputError: If `method` rejects a window, or `model` the fitted parameters.
        """
        starts = self.window_starts
        with context.enter_stage(0.8):
            estimates = self.method.fit_windows(self.problem, starts, context)
        windows = [
            FittedWindow(parameters, range(start, min(start + starts.step, starts.stop)))
            for parameters, start in zip(estimates, starts, strict=True)
        ]
        return predict_windows(self.model, self.problem, windows, levels, context)


def count_holdout_bars(series: ReturnSeries, fraction: float) -> int:
    """Count the bars to hold out: `fraction` of the traded bars of `series`.

    The count is capped to leave `MIN_RETURN_COUNT` bars for training, and is zero if below two.
    """
    traded_count = int(series.is_traded.sum())
    holdout_count = min(round(fraction * traded_count), traded_count - MIN_RETURN_COUNT)
    return holdout_count if holdout_count > 1 else 0


def get_default_refit_bars(methods: Iterable[CalibrationMethod[Any]], holdout_count: int) -> int:
    """Return the bars between the refits of all `methods`, so that they are scored alike.

    It is 0, for one fit, unless each has fast rolling fits or fixed parameters. Then it is the
    first multiple of `_DEFAULT_REFIT_BARS` that needs at most `_MAX_DEFAULT_FIT_COUNT` fits.
    """
    if not all(method.calibrate_windows or method.takes_parameters for method in methods):
        return 0
    multiple = math.ceil(holdout_count / (_DEFAULT_REFIT_BARS * _MAX_DEFAULT_FIT_COUNT))
    return _DEFAULT_REFIT_BARS * max(multiple, 1)


def estimate_filter_seconds(model: Model, series: ReturnSeries) -> float:
    """Estimate the CPU time of one pass of the filter of `model` over `series`."""
    method = model.methods["fixed"]
    return method.estimate_cpu_seconds(
        CalibrationProblem(series, method.options_schema(), model.example_parameters)
    )


def predict_windows(
    model: Model,
    problem: CalibrationProblem[Any],
    windows: Sequence[FittedWindow],
    levels: tuple[float, ...],
    context: ExecutionContext,
) -> HoldoutPredictions:
    """Predict consecutive ranges of traded bars one step ahead, each at its own parameters.

    Args:
        model: The model that predicts.
        problem: Supplies the series and the seed.
        windows: Each parameter set with the bars that it predicts. The filter's initial state
            uses the bars before them, or all of them if there is none.
        levels: Confidence levels of the value at risk.
        context: The threads and the stop flag.

    Raises:
        InputError: If a parameter set is invalid for the model or for the series.
    """
    series = problem.series.select_traded_bars()
    tail_probabilities = np.outer(1 - np.array(levels), np.exp(-np.append(0, _LAGUERRE_NODES)))
    quantile_levels = np.stack([tail_probabilities, 1 - tail_probabilities])
    fixed_method = model.methods["fixed"]

    def predict_window(window: FittedWindow) -> tuple[FittedWindow, FloatArray, FloatArray]:
        estimates, bars = window
        parameters = model.validate_point_estimates(
            to_fixed_estimates(estimates), model.parameter_schema
        )
        history = series.take_first_bars(bars.stop)
        fixed_method.validate_inputs(
            CalibrationProblem(history, fixed_method.options_schema(), parameters)
        )
        options = PredictionOptions(
            in_sample_count=bars.start or bars.stop,
            quantile_levels=quantile_levels.ravel(),
            seed=problem.seed,
            first_bar=bars.start,
        )
        window_context = context.create_single_threaded() if len(windows) > 1 else context
        predictions = model.predict(history, parameters, options, window_context)
        # Copies, so that the predictions of the earlier bars can be freed.
        return (
            FittedWindow(parameters, bars),
            predictions.log_densities[bars.start :].copy(),
            predictions.quantiles[:, bars.start :].copy(),
        )

    fitted_windows, log_densities, quantiles = zip(
        *context.map(predict_window, windows), strict=True
    )
    log_returns = series.log_returns[fitted_windows[0].bars.start : fitted_windows[-1].bars.stop]
    return_quantiles = np.expm1(series.return_unit * np.hstack(quantiles))
    lower_tail, upper_tail = return_quantiles.reshape(*quantile_levels.shape, -1)
    long, short = (
        TailForecasts(losses[:, 0], _LAGUERRE_WEIGHTS @ losses[:, 1:])
        for losses in (-lower_tail, upper_tail)
    )
    returns = np.expm1(series.return_unit * log_returns)
    return HoldoutPredictions(
        log_returns=log_returns,
        log_densities=np.concatenate(log_densities),
        risk=RiskHistory(levels=levels, returns=returns, long=long, short=short),
        windows=fitted_windows,
    )
