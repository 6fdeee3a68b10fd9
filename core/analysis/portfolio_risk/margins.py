"""The margins of the joint model: each asset's own volatility model, fitted on its own history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from volvane.core.analysis.moving_mean import (
    MovingMean,
    MovingMeanState,
    fit_moving_mean,
)
from volvane.core.base_model import Record
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationMethod, CalibrationProblem
from volvane.core.models.model import InnovationFilter, Model
from volvane.core.models.predictions import PredictionOptions
from volvane.core.numerics.arrays import BoolArray, FloatArray, IntArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import MIN_RETURN_COUNT, ReturnSeries
from volvane.core.simulation.simulator import TimeGrid

DEFAULT_MARGIN_MODEL = "ensemble"
MARGIN_MODELS = tuple(name for name, model in MODELS.items() if model.build_innovation_filter)
# With fewer price changes, or with less variation, an asset's volatility is taken as constant.
MIN_MODELLED_RETURN_COUNT = 60
_MIN_MODELLED_VOLATILITY = 2e-4
_ROUNDING_ERROR = 1e-12
_ACTIVITY_WINDOWS = (20, 250)
_MIN_ACTIVITY = 0.1


@dataclass(frozen=True, kw_only=True)
class ReturnPanel:
    """The log returns of several assets on one time index.

    Attributes:
        log_returns: (bar_count, asset_count) fractions. NaN only before an asset's first return,
            after its last, and across a gap in its dates.
        periods_per_year: The number of bars per year.
        range_volatilities: Of the same shape and NaN where unknown, or None if all are unknown.
    """

    log_returns: FloatArray
    periods_per_year: float
    range_volatilities: FloatArray | None = None

    @property
    def bar_count(self) -> int:
        """The number of returns of an asset that spans the whole time index."""
        return len(self.log_returns)

    @property
    def asset_count(self) -> int:
        """The number of columns."""
        return int(self.log_returns.shape[1])

    def select_asset(self, asset: int) -> tuple[IntArray, ReturnSeries]:
        """Return the bars on which the column `asset` has a return, and those returns."""
        bars = np.flatnonzero(~np.isnan(self.log_returns[:, asset]))
        ranges = None if self.range_volatilities is None else self.range_volatilities[bars, asset]
        series = ReturnSeries(
            log_returns=self.log_returns[bars, asset],
            periods_per_year=self.periods_per_year,
            range_volatilities=None if ranges is None or np.isnan(ranges).all() else ranges,
        )
        return bars, series


class Margin(NamedTuple):
    """One asset's fitted volatility.

    Attributes:
        volatilities: (bar_count + 1,) the standard deviation of each bar's log return, and last of
            the next bar's. Zero before the asset's first return.
        mean_offsets: Of the same shape: each bar's expected log return, less the long-run one.
        has_moving_mean: Of the same shape: whether a moving mean predicts the bar. Its long-run
            expected log return then counts as zero.
        values: The parameters and the final state, as the model's simulator takes them, or the
            fields of `moving_mean`. Empty if the volatility is constant.
        scale: The root of the chance that the price moves at the next bar. The model describes
            only moves, so its predictions are multiplied by this.
    """

    volatilities: FloatArray
    mean_offsets: FloatArray
    has_moving_mean: BoolArray
    values: Mapping[str, float]
    scale: float = 1.0

    @classmethod
    def allocate(cls, bar_count: int) -> Self:
        """Return a margin that predicts zeros for `bar_count` bars and for the next."""
        shape = bar_count + 1
        return cls(np.zeros(shape), np.zeros(shape), np.zeros(shape, bool), values={})

    @property
    def moving_mean(self) -> MovingMeanState | None:
        """The final state, if a moving mean predicts the next bar."""
        return MovingMeanState(**self.values) if self.has_moving_mean[-1] else None


@dataclass(frozen=True)
class MarginEstimator:
    """A volatility model, and the options of its default method.

    If `allows_moving_mean`, a moving mean replaces the model after money-market bars.
    """

    model: Model
    options: Record
    allows_moving_mean: bool = True

    @classmethod
    def from_name(
        cls, model_name: str = DEFAULT_MARGIN_MODEL, options: Mapping[str, Any] | None = None
    ) -> Self:
        """Select `MODELS[model_name]`, and validate `options` for its default method."""
        model = MODELS[model_name]
        return cls(
            model, model.methods[model.default_method].options_schema.model_validate(options or {})
        )

    @property
    def _method(self) -> CalibrationMethod[Any]:
        return self.model.methods[self.model.default_method]

    @property
    def relative_step_cost(self) -> float:
        """The cost of simulating one bar of one asset, as in `PathGenerator.relative_cost`."""
        simulator = self.model.simulator
        time_grid = TimeGrid(step_count=1, dt=1.0, scheme=simulator.schemes[0])
        return simulator.build_path_generator(
            self.model.example_parameters, time_grid
        ).relative_cost

    def estimate_cpu_seconds(self, return_count: int, fit_count: int) -> float:
        """Estimate the CPU time of `fit_margin` on `return_count` returns."""
        series = ReturnSeries(np.ones(return_count), periods_per_year=1)
        problem = CalibrationProblem(series, self.options)
        filter_seconds = fit_count * (3e-4 + 4e-7 * return_count)
        return self._method.estimate_window_cpu_seconds(problem, fit_count) + filter_seconds

    def fit_margin(
        self, panel: ReturnPanel, asset: int, origins: Sequence[int], context: ExecutionContext
    ) -> Margin:
        """Fit the column `asset` of `panel` on the bars before each of `origins`.

        Each fit gives the predictions from its origin to the next. The first also gives those
        before its origin. An origin with under `MIN_RETURN_COUNT` earlier returns has no fit.

        Args:
            panel: The returns.
            asset: The index of a column.
            origins: Ascending bar indices. `[panel.bar_count]` gives one fit of all bars.
            context: The threads and the stop flag.
        """
        observed_bars, series = panel.select_asset(asset)
        return_count = len(series.log_returns)
        stops = np.unique(observed_bars.searchsorted(origins))
        stops = stops[stops >= MIN_RETURN_COUNT]
        if not len(stops):
            return Margin.allocate(panel.bar_count)

        # The model sees only the price changes, and any other bar takes the volatility of the next
        # change. `ReturnSeries.is_traded` would let later bars decide which earlier ones count.
        is_move = series.log_returns != 0
        move_counts = np.append(0, is_move.cumsum())
        ranges = series.range_volatilities
        moves = replace(
            series,
            log_returns=series.log_returns[is_move],
            range_volatilities=None if ranges is None else ranges[is_move],
        )
        moving_means = {
            stop: fit_moving_mean(series.take_first_bars(stop))
            for stop in stops
            if self.allows_moving_mean
        }
        modelled_stops = [move_counts[stop] for stop in stops if not moving_means.get(stop)]
        fits = self._fit_windows(moves, modelled_stops, context)
        margin = Margin.allocate(return_count)
        for stop, block_stop in zip(stops, [*stops[1:], return_count + 1], strict=True):
            context.raise_if_stopped()
            bars = np.arange(0 if stop == stops[0] else stop, block_stop)
            if moving_mean := moving_means.get(stop):
                block = _filter_moving_mean(moving_mean, series, bars)
            elif parameters := fits.get(move_counts[stop]):
                block = self._filter_bars(
                    moves, parameters, move_counts[stop], move_counts[bars], context
                )
                block = _scale_predictions(block, _compute_activity_scales(move_counts, bars))
            else:
                block = Margin.allocate(len(bars) - 1)
                sd = series.log_returns[:stop].std(ddof=1)
                block.volatilities[:] = sd if sd > _ROUNDING_ERROR else 0
            margin.volatilities[bars] = block.volatilities
            margin.mean_offsets[bars] = block.mean_offsets
            margin.has_moving_mean[bars] = block.has_moving_mean
        # A later bar without a return takes the prediction of the asset's next return.
        panel_bars = np.arange(panel.bar_count + 1)
        rows = observed_bars.searchsorted(panel_bars)
        has_started = panel_bars >= observed_bars[0]
        return block._replace(
            volatilities=np.where(has_started, margin.volatilities[rows], 0),
            mean_offsets=np.where(has_started, margin.mean_offsets[rows], 0),
            has_moving_mean=margin.has_moving_mean[rows],
        )

    def build_innovation_filter(self, margin: Margin) -> InnovationFilter:
        """Return the function that turns future z into log returns less the drift, in place."""
        if moving_mean := margin.moving_mean:
            return moving_mean.build_innovation_filter()
        if not margin.values:
            return partial(_scale_innovations, float(margin.volatilities[-1]))
        if self.model.build_innovation_filter is None:
            raise TypeError("A margin needs a model with an innovation filter.")
        filter_moves = self.model.build_innovation_filter(margin.values)
        if margin.scale == 1:
            return filter_moves

        def filter_bars(residuals: NDArray[np.float32]) -> None:
            filter_moves(residuals)
            _scale_innovations(margin.scale, residuals)

        return filter_bars

    def _fit_windows(
        self, series: ReturnSeries, stops: list[int], context: ExecutionContext
    ) -> dict[int, dict[str, float]]:
        """Return the parameters of the bars before each of `stops`, except for short windows."""
        modelled_stops: list[int] = []
        for stop in sorted(set(map(int, stops))):
            if modelled_stops or (
                stop >= MIN_MODELLED_RETURN_COUNT
                and series.take_first_bars(stop).volatility > _MIN_MODELLED_VOLATILITY
            ):
                modelled_stops.append(stop)
        fits = self._method.fit_windows(
            CalibrationProblem(series, self.options), modelled_stops, context
        )
        return dict(zip(modelled_stops, fits, strict=True))

    def _filter_bars(
        self,
        series: ReturnSeries,
        parameters: dict[str, float],
        in_sample_count: int,
        bars: IntArray,
        context: ExecutionContext,
    ) -> Margin:
        """Predict the ascending `bars`, the last of which may be the one after `series`."""
        history = series.take_first_bars(bars[-1])
        ranges = history.range_volatilities
        # A bar's prediction does not depend on its return, so any value serves for the last.
        extended_history = replace(
            history,
            log_returns=np.append(history.log_returns, history.log_returns[-1]),
            range_volatilities=None if ranges is None else np.append(ranges, np.nan),
        )
        options = PredictionOptions(in_sample_count=int(in_sample_count), first_bar=int(bars[-1]))
        predictions = self.model.predict(extended_history, parameters, options, context)
        means = predictions.means
        volatilities = predictions.volatilities
        if means is None or volatilities is None or predictions.initial_states is None:
            raise TypeError("A margin needs a model whose predictions have volatilities.")
        state = {name: float(path[-1]) for name, path in predictions.initial_states.items()}
        return Margin(
            volatilities=volatilities[bars],
            mean_offsets=means[bars] - parameters[self.model.drift_parameter],
            has_moving_mean=np.zeros(len(bars), bool),
            values=parameters | state,
        )


def _filter_moving_mean(moving_mean: MovingMean, series: ReturnSeries, bars: IntArray) -> Margin:
    """Predict the ascending `bars`, the last of which may be the one after `series`."""
    history = series.take_first_bars(bars[-1])
    errors, variances = moving_mean.filter_errors(history.log_returns)
    state = moving_mean.filter_state(history)
    return Margin(
        volatilities=np.sqrt(variances[bars]),
        mean_offsets=np.append(history.log_returns - errors, state.next_mean)[bars],
        has_moving_mean=np.ones(len(bars), bool),
        values=state._asdict(),
    )


def _scale_predictions(block: Margin, scales: FloatArray) -> Margin:
    return block._replace(
        volatilities=scales * block.volatilities,
        mean_offsets=scales * block.mean_offsets,
        scale=float(scales[-1]),
    )


def _compute_activity_scales(move_counts: IntArray, bars: IntArray) -> FloatArray:
    """Return the root of the chance that the price moves at each of `bars`, from earlier bars.

    `move_counts[i]` counts the moves before bar i. The short window notices when trading resumes.
    """
    windows = np.minimum(np.array(_ACTIVITY_WINDOWS)[:, None], bars)
    stale_counts = windows - (move_counts[bars] - move_counts[bars - windows])
    activities = 1 - (stale_counts / np.maximum(windows, 1)).min(axis=0)
    return np.asarray(np.sqrt(np.maximum(activities, _MIN_ACTIVITY)))


def _scale_innovations(factor: float, innovations: NDArray[np.float32]) -> None:
    innovations *= np.float32(factor)


def fit_margins(
    panel: ReturnPanel,
    estimator: MarginEstimator,
    origins: Sequence[int],
    context: ExecutionContext,
) -> list[Margin]:
    """Run `estimator.fit_margin` on every column of `panel`, in parallel."""

    def fit_column(asset: int) -> Margin:
        return estimator.fit_margin(panel, asset, origins, context.create_single_threaded())

    return context.map(fit_column, range(panel.asset_count))
