"""The interface of calibration: a problem, the method that solves it, and the fit."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from volvane.core.base_model import Record
from volvane.core.errors import InputError, Notice
from volvane.core.estimates import Estimate, Unknown, get_point_estimates
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import ChunkFunction, PartialResult, compute_chunks
from volvane.core.numerics.priors import Prior
from volvane.core.series import ReturnSeries

_SEARCH_PROGRESS_FRACTION = 0.7
_WARM_START_RELATIVE_COST = 0.12  # of a window in `calibrate_windows`, as a fraction of one `fit`
SAMPLE_TABLE = "sample"  # the weighted sample of a posterior, which a later fit can update

Columns = dict[str, NDArray[Any]]
"""A table, as arrays of equal length by column name."""

type ParameterSampler = Callable[[int, np.random.Generator], list[dict[str, float]]]
"""Maps a draw count and a generator to that many valid parameter sets."""


class NoOptions(Record):
    """This method has no options."""


class StoredSample(NamedTuple):
    """The table `SAMPLE_TABLE` of a calibration, with its diagnostics."""

    table: Columns
    diagnostics: Mapping[str, Any]


class PreviousFit(NamedTuple):
    """An earlier fit with the same method and options: its returns, and its posterior."""

    series: ReturnSeries
    sample: StoredSample

    @classmethod
    def from_calibration(cls, series: ReturnSeries, fit: Calibration) -> Self | None:
        """Return `fit`, that of `series`, or None if its method stores no sample."""
        if SAMPLE_TABLE not in fit.tables:
            return None
        return cls(series, StoredSample(fit.tables[SAMPLE_TABLE], fit.diagnostics))


@dataclass(frozen=True)
class CalibrationProblem[Options: Record]:
    """The inputs of one calibration.

    Attributes:
        series: The returns to fit.
        options: An instance of the method's `options_schema`.
        parameters: The parameters to evaluate. Empty unless the method `takes_parameters`.
        seed: The seed of all the method's random draws.
        pooled_series: Further paths, which a method that `requires_variance` pools with `series`.
        needs_intervals: If False, the method may omit standard errors and intervals.
        needs_details: If False, the method may omit states, tables and high-cost diagnostics.
        search_result: The merged chunks of the method's `search`. Empty until it has run.
        previous: A fit that the method may update, in place of fitting afresh.
    """

    series: ReturnSeries
    options: Options
    parameters: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0
    pooled_series: tuple[ReturnSeries, ...] = ()
    needs_intervals: bool = True
    needs_details: bool = True
    search_result: PartialResult = field(default_factory=PartialResult)
    previous: PreviousFit | None = None


@dataclass(frozen=True)
class Calibration:
    """A fitted model.

    Attributes:
        parameters: The estimate of each model parameter.
        net_drift: The expected return per year, including jumps.
        derived: Estimates of functions of the parameters, and of the final state.
        log_likelihood: NaN if the method has none.
        observation_count: The number of returns that were fitted.
        diagnostics: Method-specific values, which are stored in the result unchanged.
        states: The estimated hidden states, with one row for each return.
        priors: The priors that a Bayesian method used.
        tables: Further tables by name, of any length.
        warnings: The limitations of this fit.
        fixed_count: The number of `parameters` that the options fix.
        residuals: If None, those of the model's `predict` apply.
        placeholder_values: Arbitrary usable values for the parameters that are `Unknown`.
        sample_parameters: Draws from the normal approximation of the estimate, if there is one.
    """

    parameters: Mapping[str, Estimate | Unknown]
    net_drift: Estimate
    derived: Mapping[str, Estimate | Unknown]
    log_likelihood: float
    observation_count: int
    diagnostics: dict[str, JsonValue]
    states: Columns
    priors: dict[str, Prior] | None = None
    tables: dict[str, Columns] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    fixed_count: int = 0
    residuals: FloatArray | None = None
    placeholder_values: Mapping[str, float] = field(default_factory=dict)
    sample_parameters: ParameterSampler | None = None

    @property
    def free_parameter_count(self) -> int:
        """The number of parameters that were estimated."""
        return len(self.parameters) - self.fixed_count

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * (self.free_parameter_count - self.log_likelihood)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        penalty = self.free_parameter_count * math.log(self.observation_count)
        return penalty - 2 * self.log_likelihood


@dataclass(frozen=True)
class ChunkedSearch[Options: Record]:
    """The first stage of a method, in independent chunks that can run as shards.

    Attributes:
        count_chunks: Returns the number of chunks for a problem.
        build_chunk_function: Does the setup that all chunks share, and returns their function.
    """

    count_chunks: Callable[[CalibrationProblem[Options]], int]
    build_chunk_function: Callable[[CalibrationProblem[Options], ExecutionContext], ChunkFunction]


type SampleExpander[Options: Record] = Callable[
    [CalibrationProblem[Options], StoredSample, ExecutionContext],
    tuple[Columns, dict[str, Columns]],
]
"""Returns the states and the other tables that follow from a stored sample."""

type WindowEstimator[Options: Record] = Callable[
    [CalibrationProblem[Options], Sequence[int], ExecutionContext], list[dict[str, float]]
]
"""Implements `CalibrationMethod.fit_windows` on the traded bars."""


@dataclass(frozen=True)
class CalibrationMethod[Options: Record]:
    """One estimator of a model. Callers use `validate_problem`, `fit` and `fit_windows`.

    Attributes:
        description: The text in the catalogue.
        options_schema: The schema of the request's options.
        validate_inputs: The method's own checks, which raise `InputError`. It gets the traded bars.
        calibrate: The estimator. It gets the traded bars.
        estimate_cpu_seconds: An approximate cost, which is used to select a queue.
        takes_parameters: Whether the request supplies the parameters.
        maximizes_likelihood: Whether it maximises the returns' likelihood, as AIC and BIC assume,
            or that likelihood times a prior, which makes them conservative.
        requires_variance: Whether it needs the observed variance at each close.
        search: An optional stage before `calibrate`, which fills the problem's `search_result`.
        statistic_names: The diagnostics and derived quantities that a study records.
        get_study_options: Maps the true parameters of a study to its default options.
        calibrate_windows: A faster `fit_windows` than one `fit` for each window.
        is_stochastic: Whether the estimates depend on the seed.
        expand_sample: For a method with the table `SAMPLE_TABLE`, implements `restore_fit` on the
            traded bars.
    """

    description: str
    options_schema: type[Options]
    validate_inputs: Callable[[CalibrationProblem[Options]], None]
    calibrate: Callable[[CalibrationProblem[Options], ExecutionContext], Calibration]
    estimate_cpu_seconds: Callable[[CalibrationProblem[Options]], float]
    takes_parameters: bool = False
    maximizes_likelihood: bool = False
    requires_variance: bool = False
    search: ChunkedSearch[Options] | None = None
    statistic_names: tuple[str, ...] = ()
    get_study_options: Callable[[Mapping[str, float]], dict[str, Any]] = lambda _: {}
    calibrate_windows: WindowEstimator[Options] | None = None
    is_stochastic: bool = False
    expand_sample: SampleExpander[Options] | None = None

    def validate_problem(self, problem: CalibrationProblem[Options]) -> None:
        """Raise `InputError` if this method cannot fit `problem`. The checks are low-cost."""
        for series in (problem.series, *problem.pooled_series):
            series.validate_variation()
            if self.requires_variance and series.variance is None:
                raise InputError(
                    "This method needs the variance at each close, which prices alone do not give.",
                    field="series.variance",
                )
        self.validate_inputs(_restrict_to_traded_bars(problem))

    def prepare_search(
        self, problem: CalibrationProblem[Options], context: ExecutionContext
    ) -> tuple[int, ChunkFunction] | None:
        """Return the chunk count and chunk function of `search`, or None if there is no search."""
        if self.search is None:
            return None
        problem = _restrict_to_traded_bars(problem)
        return self.search.count_chunks(problem), self.search.build_chunk_function(problem, context)

    def fit(self, problem: CalibrationProblem[Options], context: ExecutionContext) -> Calibration:
        """Calibrate on the traded bars of `problem`. The states of the other bars are NaN.

        `search` runs first, unless `problem.search_result` already holds its result.
        """
        if not problem.search_result.rows:
            problem = self._add_search_result(problem, context)
        calibration = self.calibrate(_restrict_to_traded_bars(problem), context)
        series = problem.series
        states = {
            name: series.expand_to_all_bars(column) for name, column in calibration.states.items()
        }
        warnings = series.collect_warnings() + calibration.warnings
        return replace(calibration, states=states, warnings=warnings)

    def restore_fit(
        self, problem: CalibrationProblem[Options], sample: StoredSample, context: ExecutionContext
    ) -> tuple[Columns, dict[str, Columns]]:
        """Return the `states` and `tables` that `fit` gave with `sample`, without random draws."""
        if self.expand_sample is None:
            raise TypeError("This method stores no sample")
        states, tables = self.expand_sample(_restrict_to_traded_bars(problem), sample, context)
        expand = problem.series.expand_to_all_bars
        return {name: expand(column) for name, column in states.items()}, tables

    def fit_windows(
        self,
        problem: CalibrationProblem[Options],
        window_stops: Sequence[int],
        context: ExecutionContext,
    ) -> list[dict[str, float]]:
        """Return the point estimates of expanding windows. None depends on a bar after its window.

        Args:
            problem: Window i is the first `window_stops[i]` traded bars of its series.
            window_stops: Ascending bar counts.
            context: The threads and the stop flag.

        Raises:
            InputError: The method cannot fit the first window.
        """
        if not len(window_stops):
            return []
        problem = replace(
            _restrict_to_traded_bars(problem),
            needs_intervals=False,
            needs_details=False,
            search_result=PartialResult(),
        )
        self.validate_problem(_truncate_problem(problem, window_stops[0]))
        if self.calibrate_windows:
            return self.calibrate_windows(problem, window_stops, context)
        estimates = []
        for stop in window_stops:
            with context.enter_stage(1 / len(window_stops)):
                calibration = self.fit(_truncate_problem(problem, stop), context)
            estimates.append(get_point_estimates(calibration.parameters))
        return estimates

    def estimate_window_cpu_seconds(
        self, problem: CalibrationProblem[Options], window_count: int
    ) -> float:
        """Estimate the CPU time of `fit_windows` for `window_count` windows of `problem`."""
        problem = replace(problem, needs_intervals=False, needs_details=False)
        relative_cost = _WARM_START_RELATIVE_COST if self.calibrate_windows else 1.0
        return self.estimate_cpu_seconds(problem) * (1 + relative_cost * (window_count - 1))

    def _add_search_result(
        self, problem: CalibrationProblem[Options], context: ExecutionContext
    ) -> CalibrationProblem[Options]:
        """Run `search` in this process, if there is one, and return `problem` with its result."""
        prepared_search = self.prepare_search(problem, context)
        if prepared_search is None:
            return problem
        chunk_count, chunk_function = prepared_search
        with context.enter_stage(_SEARCH_PROGRESS_FRACTION):
            search_result = compute_chunks(chunk_function, range(chunk_count), context)
        return replace(problem, search_result=search_result)


def _truncate_problem[Options: Record](
    problem: CalibrationProblem[Options], bar_count: int
) -> CalibrationProblem[Options]:
    return replace(problem, series=problem.series.take_first_bars(bar_count))


def _restrict_to_traded_bars[Options: Record](
    problem: CalibrationProblem[Options],
) -> CalibrationProblem[Options]:
    traded_series = problem.series.select_traded_bars()
    return problem if traded_series is problem.series else replace(problem, series=traded_series)


def validate_return_magnitudes(problem: CalibrationProblem[Any]) -> None:
    """Validate `problem` for a model that accepts any return unit; a `validate_inputs`."""
    problem.series.validate_return_magnitudes()


def validate_fractional_returns(problem: CalibrationProblem[Any]) -> None:
    """Validate `problem` for a model that rejects returns in percent; a `validate_inputs`."""
    for series in (problem.series, *problem.pooled_series):
        series.validate_fractional_returns()


def to_fixed_estimates(values: Mapping[str, float]) -> dict[str, Estimate]:
    """Wrap known `values` as estimates with no standard error and no interval."""
    return {name: Estimate(estimate=value) for name, value in values.items()}


def build_bound_warning(name: str, value: float, advice: str = "") -> Notice:
    """Return a warning that the parameter `name` is at its bound `value`, followed by `advice`."""
    message = (
        f"{name} stopped at its bound, {value:.4g}, so it has no standard error, and the other "
        f"errors take it as known. {advice}"
    )
    return Notice(code="bound_hit", message=message.strip())
