"""Risk forecasts from simulated paths: volatility, value at risk and expected shortfall."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from volvane.core.analysis.path_summary import PathSummary, summarize_paths
from volvane.core.base_model import Record
from volvane.core.estimates import Z_95, Estimate
from volvane.core.models.base import Columns
from volvane.core.numerics.arrays import FloatArray, IntArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.simulation.monte_carlo import QUANTILE_LEVELS
from volvane.core.simulation.quantile_histogram import (
    estimate_quantiles_and_errors,
    select_fan_steps,
)
from volvane.core.simulation.simulator import PathGenerator

# The expected shortfall is the mean of the tail's quantiles, by the midpoint rule between these
# fractions of the tail. The rest of it counts at one quantile, which is exact if it is exponential.
# A short position's edges stop at 5%: with Student's t log returns, its mean loss is infinite.
_LONG_TAIL_EDGES = np.geomspace(1, 1e-4, 129)
_SHORT_TAIL_EDGES = np.geomspace(1, 0.05, 49)
_SECONDS_PER_STEP = 3e-9
# A price ratio is 1 + sign * loss, for the rows of `RiskMeasures.losses`.
_LOSS_SIGNS = np.array([-1, -1, 1, 1])[:, None, None]
_MIN_RATIO = 1e-16
_MAX_LOG_WIDTH = 100.0  # keeps a bound finite


class RiskAmounts(Record):
    """The losses of a `Risk` in money: each is multiplied by the position's value."""

    value_at_risk: Estimate
    expected_shortfall: Estimate
    short_value_at_risk: Estimate | None = None
    short_expected_shortfall: Estimate | None = None


class Risk(Record):
    """Losses over a horizon, as positive shares of a position, which is long unless named short."""

    level: float
    value_at_risk: Estimate
    """The loss that is exceeded with a chance of 1 - level."""
    expected_shortfall: Estimate
    """The mean of the losses that exceed it."""
    short_value_at_risk: Estimate | None = None
    short_expected_shortfall: Estimate | None = None
    money: RiskAmounts | None = None
    """Null unless the request gives a `value`."""

    def add_money(self, position_value: float) -> Self:
        """Return a copy whose `money` is for a position that is worth `position_value`."""
        amounts = {
            measure: {name: number and number * position_value for name, number in loss.items()}
            for measure, loss in self.model_dump(include={*RiskAmounts.model_fields}).items()
            if loss
        }
        return self.model_copy(update={"money": RiskAmounts.model_validate(amounts)})


class Horizon(Record):
    """The forecast for so many bars ahead."""

    horizon: int
    years: float
    volatility: Estimate
    """Annual: the root of the mean variance of the bars until then."""
    risk: list[Risk]

    def add_money(self, position_value: float) -> Self:
        """Return a copy whose `risk` has its losses in money too."""
        risks = [risk.add_money(position_value) for risk in self.risk]
        return self.model_copy(update={"risk": risks})


class RiskMeasures(NamedTuple):
    """The figures of a forecast, or their standard errors.

    Attributes:
        volatilities: Shape (horizon_count,).
        losses: The value at risk and the expected shortfall of a long position, then those of a
            short one. Shape (4, level_count, horizon_count).
    """

    volatilities: FloatArray
    losses: FloatArray


class ForecastOutput(NamedTuple):
    """A forecast's horizons, with the tables `term_structure` and `fan` (of returns)."""

    horizons: list[Horizon]
    tables: dict[str, Columns]


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """A simulation that is summarised at several horizons.

    Attributes:
        path_generator: The model, on a time grid that ends at the last of `horizons`.
        path_count: The number of paths.
        horizons: Increasing step counts.
        levels: Confidence levels of the value at risk and the expected shortfall.
        dt: Length of a step in years.
        seed: The seed, which determines every path.
    """

    path_generator: PathGenerator
    path_count: int
    horizons: tuple[int, ...]
    levels: tuple[float, ...]
    dt: float
    seed: int

    @property
    def cpu_seconds_per_path(self) -> float:
        """The approximate cost of one path."""
        return self.horizons[-1] * _SECONDS_PER_STEP * (1 + self.path_generator.relative_cost)

    def compute_measures(self, context: ExecutionContext) -> RiskMeasures:
        """Simulate, and return the figures at `horizons` without their errors."""
        summary = self._summarize_paths(np.array(self.horizons), context)
        return self._estimate_measures(summary)[0]

    def compute_output(
        self, context: ExecutionContext, parameter_draws: Sequence[RiskMeasures] = ()
    ) -> ForecastOutput:
        """Simulate, and return the figures at `horizons` with their intervals, and the tables.

        Args:
            context: The threads and the stop flag.
            parameter_draws: The figures at draws of the parameters, if there are any. Their
                variance is added to that of Monte Carlo.
        """
        fan_steps = select_fan_steps(self.horizons[-1])
        summary = self._summarize_paths(np.union1d(fan_steps[1:], self.horizons), context)
        measures, errors = self._estimate_measures(summary)
        volatilities = _estimate_volatilities(measures, errors, parameter_draws)
        losses = _estimate_losses(measures, errors, parameter_draws)
        return ForecastOutput(
            horizons=[
                self._build_horizon(bar_count, volatility, losses[:, :, index])
                for index, (bar_count, volatility) in enumerate(
                    zip(self.horizons, volatilities, strict=True)
                )
            ],
            tables={
                "term_structure": self._build_term_structure(summary),
                "fan": {"step": fan_steps, "years": fan_steps * self.dt}
                | _build_fan_columns(summary, fan_steps),
            },
        )

    def _summarize_paths(self, steps: IntArray, context: ExecutionContext) -> PathSummary:
        return summarize_paths(self.path_generator, self.path_count, steps, self.seed, context)

    def _estimate_measures(self, summary: PathSummary) -> tuple[RiskMeasures, RiskMeasures]:
        """Return the figures of `summary` at `horizons`, and their Monte Carlo standard errors."""
        steps = np.array(self.horizons)
        levels = np.array(self.levels)
        long_losses, long_errors = _estimate_tail_losses(
            lambda probabilities: -summary.compute_quantiles(steps, 1 - probabilities),
            levels,
            _LONG_TAIL_EDGES,
            self.path_count,
        )
        short_losses, short_errors = _estimate_tail_losses(
            partial(summary.compute_quantiles, steps), levels, _SHORT_TAIL_EDGES, self.path_count
        )
        volatilities, volatility_errors = summary.compute_volatilities(steps, self.dt)
        return (
            RiskMeasures(volatilities, np.vstack([long_losses, short_losses])),
            RiskMeasures(volatility_errors, np.vstack([long_errors, short_errors])),
        )

    def _build_horizon(self, bar_count: int, volatility: Estimate, losses: FloatArray) -> Horizon:
        """Build a record from one horizon's slice of the result of `_estimate_losses`."""
        risks = [
            Risk(
                level=level,
                value_at_risk=_to_estimate(value_at_risk),
                expected_shortfall=_to_estimate(shortfall),
                short_value_at_risk=_to_estimate(short_value_at_risk),
                short_expected_shortfall=_to_estimate(short_shortfall),
            )
            for level, value_at_risk, shortfall, short_value_at_risk, short_shortfall in zip(
                self.levels, *losses, strict=True
            )
        ]
        return Horizon(
            horizon=bar_count, years=bar_count * self.dt, volatility=volatility, risk=risks
        )

    def _build_term_structure(self, summary: PathSummary) -> Columns:
        """Tabulate the volatility until each step, and that of its bar alone, with errors."""
        columns: Columns = {"step": summary.steps, "years": summary.steps * self.dt}
        for name, is_forward in (("volatility", False), ("forward_volatility", True)):
            columns[name], columns[f"{name}_se"] = summary.compute_volatilities(
                summary.steps, self.dt, is_forward=is_forward
            )
        return columns


def _estimate_tail_losses(
    compute_quantiles: Callable[[FloatArray], FloatArray],
    levels: FloatArray,
    tail_edges: FloatArray,
    path_count: int,
) -> tuple[FloatArray, FloatArray]:
    """Estimate the value at risk and the expected shortfall of one position.

    Args:
        compute_quantiles: Maps probabilities to loss quantiles, with a last axis of horizons.
        levels: The confidence levels, shape (level_count,).
        tail_edges: Decreasing fractions of the tail, from 1, over which to integrate.
        path_count: The number of independent paths.

    Returns:
        Both measures, then their standard errors, each of shape (2, level_count, horizon_count).
    """
    value_at_risk, value_at_risk_error = estimate_quantiles_and_errors(
        compute_quantiles, levels, path_count
    )
    nodes = np.append((tail_edges[:-1] + tail_edges[1:]) / 2, tail_edges[-1] / np.e)
    weights = -np.diff(tail_edges, append=0)
    tail_probabilities = 1 - levels[:, None]
    excess_losses = compute_quantiles(1 - tail_probabilities * nodes) - value_at_risk[:, None]
    mean_excess = weights @ excess_losses
    variance = np.maximum(weights @ excess_losses**2 / tail_probabilities - mean_excess**2, 0)
    return (
        np.stack([value_at_risk, value_at_risk + mean_excess]),
        np.stack([value_at_risk_error, np.sqrt(variance / path_count)]),
    )


def _estimate_volatilities(
    measures: RiskMeasures, errors: RiskMeasures, draws: Sequence[RiskMeasures]
) -> list[Estimate]:
    """Combine the Monte Carlo `errors` with the spread of `draws`, in log volatility."""
    volatilities = measures.volatilities
    log_sds = errors.volatilities / np.maximum(volatilities, _MIN_RATIO)
    if draws:
        log_sds = np.hypot(
            log_sds, np.log([draw.volatilities for draw in draws]).std(axis=0, ddof=1)
        )
    factors = np.exp(np.minimum(Z_95 * log_sds, _MAX_LOG_WIDTH))
    fields = [volatilities, volatilities * log_sds, volatilities / factors, volatilities * factors]
    return [*map(_to_estimate, np.column_stack(fields))]


def _estimate_losses(
    measures: RiskMeasures, errors: RiskMeasures, draws: Sequence[RiskMeasures]
) -> FloatArray:
    """Combine the Monte Carlo `errors` with the spread of `draws`, in log price.

    An interval thus stays within what a position can lose or gain.

    Returns:
        The estimate, sd, lower and upper bound of each of `measures.losses`, on a new last axis.
    """

    def to_price_ratios(losses: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(1 + _LOSS_SIGNS * losses, _MIN_RATIO))

    ratios = to_price_ratios(measures.losses)
    log_sds = errors.losses / ratios
    if draws:
        draw_ratios = to_price_ratios(np.array([draw.losses for draw in draws]))
        log_sds = np.hypot(log_sds, np.log(draw_ratios).std(axis=0, ddof=1))
    log_widths = _LOSS_SIGNS * np.minimum(Z_95 * log_sds, _MAX_LOG_WIDTH)
    lower, upper = (
        measures.losses + _LOSS_SIGNS * ratios * np.expm1(side * log_widths) for side in (-1, 1)
    )
    return np.stack([measures.losses, ratios * log_sds, lower, upper], axis=-1)


def _to_estimate(fields: FloatArray) -> Estimate:
    estimate, sd, lower, upper = fields.tolist()
    return Estimate(estimate=estimate, sd=sd, lower=lower, upper=upper)


def _build_fan_columns(summary: PathSummary, fan_steps: IntArray) -> Columns:
    """Return the quantiles q01 to q99 of the return at `fan_steps`, then their standard errors."""
    estimates = estimate_quantiles_and_errors(
        partial(summary.compute_quantiles, fan_steps[1:]), QUANTILE_LEVELS, summary.path_count
    )
    names = [
        f"q{round(100 * level):02}{suffix}" for suffix in ("", "_se") for level in QUANTILE_LEVELS
    ]
    return dict(zip(names, np.insert(np.vstack(estimates), 0, 0, axis=1), strict=True))
