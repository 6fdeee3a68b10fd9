"""Forecasts from other parameters or earlier bars: for intervals, and for multi-bar backtests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from volvane.core.analysis.forecast import Forecast, RiskMeasures
from volvane.core.analysis.holdout import FittedWindow, estimate_filter_seconds
from volvane.core.analysis.moving_mean import MovingMean, fit_moving_mean
from volvane.core.analysis.var_backtest import RiskHistory, TailForecasts
from volvane.core.estimates import Z_95, Estimate, Unknown, get_point_estimates
from volvane.core.models.base import CalibrationProblem, to_fixed_estimates
from volvane.core.models.model import Model
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import MIN_RETURN_COUNT, ReturnSeries
from volvane.core.simulation.projection import Projection
from volvane.core.simulation.simulator import ParameterValues, PathGenerator, TimeGrid

PARAMETER_DRAW_COUNT = 32  # their standard deviation then has an error of 13%
_STATE_DRAW_COUNT = 256
# Paths beyond the highest level. Parameter draws share their random numbers, so they need fewer.
_DRAW_TAIL_PATH_COUNT = 25
_ORIGIN_TAIL_PATH_COUNT = 100
_MIN_PATH_COUNT = 2000
_MIN_ORIGIN_COUNT = 10
_SECONDS_PER_FORECAST = 2e-3
# A filter forgets its start, so it reads only the latest bars. A slow one also gets fewer origins.
_SLOW_FILTER_SECONDS_PER_BAR = 5e-6
_FAST_FILTER_LIMITS = (10_000, 500)
_SLOW_FILTER_LIMITS = (504, 64)


def sample_marginal_parameters(
    estimates: Mapping[str, Estimate | Unknown], rng: np.random.Generator
) -> list[dict[str, float]]:
    """Draw parameter sets for a fit that gives intervals but no covariance. [] if it gives neither.

    The parameters are drawn independently, each within its interval, where it is valid: the normal
    scores -Z_95, 0 and Z_95 map linearly to its lower bound, its estimate and its upper bound. An
    estimate at a bound is taken as known, as it is in the other parameters' intervals.
    """
    point_estimates = get_point_estimates(estimates)
    columns = {
        name: np.interp(
            _draw_normal_scores(PARAMETER_DRAW_COUNT, rng),
            [-Z_95, 0, Z_95],
            [value.lower, value.estimate, value.upper],
        ).tolist()
        for name, value in estimates.items()
        if value.lower is not None
        and value.upper is not None
        and value.lower < value.estimate < value.upper
    }
    return [
        point_estimates | dict(zip(columns, row, strict=True))
        for row in zip(*columns.values(), strict=True)
    ]


def _draw_normal_scores(draw_count: int, rng: np.random.Generator) -> FloatArray:
    """Return a stratified sample of the standard normal distribution, in random order."""
    return rng.permutation(ndtri((np.arange(draw_count) + 0.5) / draw_count))


@dataclass(frozen=True, kw_only=True)
class Forecaster:
    """A model on a series, which can repeat a forecast from any parameters after any bar.

    Attributes:
        model: The model to filter and simulate.
        series: The traded bars.
        horizons: Increasing bar counts.
        levels: Confidence levels of the value at risk and the expected shortfall.
        scheme: One of the simulator's schemes.
        uses_realized_drift: Whether the paths have the realised drift, not the parameters' own.
        allows_moving_mean: Whether a moving mean replaces `model` after money-market bars.
        seed: Determines every random draw.
    """

    model: Model
    series: ReturnSeries
    horizons: tuple[int, ...]
    levels: tuple[float, ...]
    scheme: str
    uses_realized_drift: bool
    allows_moving_mean: bool
    seed: int

    def fit_moving_mean(self, window: FittedWindow) -> MovingMean | None:
        """Return the moving mean that forecasts `window`, if one does."""
        if not self.allows_moving_mean:
            return None
        # A window that starts at the first bar is tested in sample.
        bar_count = window.bars.start or len(self.series.log_returns)
        return fit_moving_mean(self.series.take_first_bars(bar_count))

    def forecast_parameter_draws(
        self,
        parameter_sets: Sequence[Mapping[str, float]],
        dt: float,
        initial_volatility: float | None,
        context: ExecutionContext,
    ) -> list[RiskMeasures]:
        """Forecast from the last bar at each of `parameter_sets`, with common random numbers.

        Each set is filtered again, because the state depends on it, and has one draw of the drift.

        Args:
            parameter_sets: Draws from the distribution of the estimate.
            dt: The length of a simulated bar, in years.
            initial_volatility: See `Projection`.
            context: The threads and the stop flag.

        Raises:
            InputError: The model cannot filter or simulate one of `parameter_sets`.
        """
        draw_count = len(parameter_sets)
        # A separate stream, so that the drift is independent of every sampled parameter.
        drift_shocks = _draw_normal_scores(draw_count, np.random.default_rng([self.seed, 1]))
        time_grid = TimeGrid(step_count=self.horizons[-1], dt=dt, scheme=self.scheme)

        def forecast_draw(index: int) -> RiskMeasures:
            thread_context = context.create_single_threaded()
            values, projection = self._filter_state(
                parameter_sets[index], self.series, thread_context
            )
            projection = Projection(
                drift_shift=projection.drift_shift + projection.drift_sd * drift_shocks[index],
                initial_volatility=initial_volatility,
            )
            generator = projection.build_path_generator(self.model.simulator, values, time_grid)
            forecast = self._build_forecast(generator, dt, _DRAW_TAIL_PATH_COUNT)
            return forecast.compute_measures(thread_context)

        return context.map(forecast_draw, range(draw_count))

    def select_origins(self, bars: range) -> range:
        """Return the first bars of returns over the last horizon that lie in `bars`.

        The returns do not overlap. There is none if the horizon is one bar, or if under
        `_MIN_ORIGIN_COUNT` would fit.
        """
        horizon = self.horizons[-1]
        start = max(bars.start, MIN_RETURN_COUNT)
        _, max_origin_count = self._filter_limits
        stride = max(horizon, math.ceil((bars.stop - start) / max_origin_count))
        origins = range(start, bars.stop - horizon + 1, stride)
        return origins if horizon > 1 and len(origins) >= _MIN_ORIGIN_COUNT else range(0)

    def forecast_origins(
        self, windows: Sequence[FittedWindow], origins: range, context: ExecutionContext
    ) -> RiskHistory:
        """Forecast the last horizon from each of `origins`, using only the bars before it.

        Args:
            windows: The parameters that apply to each bar.
            origins: The result of `select_origins` for the bars of `windows`.
            context: The threads and the stop flag.

        Raises:
            InputError: The model cannot filter or simulate the parameters of a window.
        """
        horizon = self.horizons[-1]
        time_grid = TimeGrid(step_count=horizon, dt=self.series.dt, scheme=self.scheme)
        moving_means = {window.bars: self.fit_moving_mean(window) for window in windows}

        def forecast_origin(origin: int) -> RiskMeasures:
            thread_context = context.create_single_threaded()
            window = next(window for window in windows if origin in window.bars)
            # Each origin has its own seed, so that their Monte Carlo errors average out.
            forecaster = replace(self, horizons=(horizon,), seed=self.seed + origin)
            history = self.series.take_first_bars(origin)
            if moving_mean := moving_means[window.bars]:
                state = moving_mean.filter_state(history)
                generator = state.build_path_generator(horizon, time_grid.dt)
            else:
                values, projection = forecaster._filter_state(
                    window.parameters, history, thread_context
                )
                generator = projection.build_path_generator(self.model.simulator, values, time_grid)
            forecast = forecaster._build_forecast(generator, time_grid.dt, _ORIGIN_TAIL_PATH_COUNT)
            return forecast.compute_measures(thread_context)

        measures = context.map(forecast_origin, origins)
        losses = np.concatenate([measure.losses for measure in measures], axis=-1)
        log_returns = [self.series.log_returns[origin:][:horizon].sum() for origin in origins]
        return RiskHistory(
            levels=self.levels,
            returns=np.expm1(self.series.return_unit * np.array(log_returns)),
            long=TailForecasts(*losses[:2]),
            short=TailForecasts(*losses[2:]),
            horizon=horizon,
        )

    def _build_forecast(
        self, generator: PathGenerator, dt: float, tail_path_count: int
    ) -> Forecast:
        """Return the forecast of `generator`, with `tail_path_count` paths in its last tail."""
        return Forecast(
            path_generator=generator,
            path_count=self._count_paths(tail_path_count),
            horizons=self.horizons,
            levels=self.levels,
            dt=dt,
            seed=self.seed,
        )

    def estimate_cpu_seconds(
        self, draw_count: int, origin_count: int, seconds_per_path: float
    ) -> float:
        """Estimate the CPU time of forecasts at `draw_count` draws and `origin_count` origins."""
        max_bar_count, _ = self._filter_limits
        bar_count = len(self.series.log_returns)
        filter_seconds = estimate_filter_seconds(self.model, self.series)
        setup_seconds = _SECONDS_PER_FORECAST + filter_seconds * min(max_bar_count / bar_count, 1)
        path_count = draw_count * self._count_paths(_DRAW_TAIL_PATH_COUNT)
        path_count += origin_count * self._count_paths(_ORIGIN_TAIL_PATH_COUNT)
        return (draw_count + origin_count) * setup_seconds + path_count * seconds_per_path

    @property
    def _filter_limits(self) -> tuple[int, int]:
        """The maximum number of bars to filter, and the maximum number of origins."""
        filter_seconds = estimate_filter_seconds(self.model, self.series)
        is_slow = filter_seconds > _SLOW_FILTER_SECONDS_PER_BAR * len(self.series.log_returns)
        return _SLOW_FILTER_LIMITS if is_slow else _FAST_FILTER_LIMITS

    def _count_paths(self, tail_path_count: int) -> int:
        return max(round(tail_path_count / (1 - self.levels[-1])), _MIN_PATH_COUNT)

    def _filter_state(
        self, parameters: Mapping[str, float], history: ReturnSeries, context: ExecutionContext
    ) -> tuple[ParameterValues, Projection]:
        """Return `parameters` with draws of the state after `history`, and the drift to apply."""
        parameters = self.model.validate_point_estimates(
            to_fixed_estimates(parameters), self.model.parameter_schema
        )
        method = self.model.methods["fixed"]
        max_bar_count, _ = self._filter_limits
        problem = CalibrationProblem(
            series=history.take_last_bars(max_bar_count),
            options=method.options_schema(),
            parameters=parameters,
            seed=self.seed,
        )
        method.validate_problem(problem)
        fit = method.fit(problem, context)
        simulator = self.model.simulator
        state = simulator.sample_final_state(
            {name: value for name, value in fit.derived.items() if isinstance(value, Estimate)},
            _STATE_DRAW_COUNT,
            np.random.default_rng(self.seed),
        )
        unit = {"return_unit": history.return_unit} if simulator.has_per_bar_parameters else {}
        values: ParameterValues = {**parameters, **state, **unit}
        if self.uses_realized_drift:
            return values, Projection.from_realized_drift(history, fit.net_drift)
        return values, Projection()
