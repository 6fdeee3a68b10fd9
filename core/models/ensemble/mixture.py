"""The members' filters run together, and the mixture of their predictive distributions.

A member's weight is proportional to exp(S), where S' = 0.99 S + its log density of the last bar.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from volvane.core.models.ensemble import filtering
from volvane.core.models.ensemble.dynamics import G_FAST, G_SLOW, NU, SKEW, WEEKLY
from volvane.core.models.ensemble.filtering import FilterOutput, Observations, run_filter
from volvane.core.models.ensemble.parameters import MEAN_STATE_NAMES, SEASON_NAMES, Members
from volvane.core.models.error_distributions import ErrorDistribution, to_normal_scores
from volvane.core.models.predictions import PredictionOptions, Predictions
from volvane.core.numerics.arrays import FloatArray, IntArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries

_QUANTILE_TOLERANCE = 1e-5  # of a normal score, before a last step that leaves far less
_MAX_QUANTILE_ITERATIONS = 60


def build_score_observations(series: ReturnSeries, h0: float, *, uses_ranges: bool) -> Observations:
    """Return the input of the score-driven member. `h0` is its `initial_log_volatility`."""
    ranges = series.range_volatilities
    if ranges is None or not uses_ranges:
        ranges = np.full(len(series.log_returns), np.nan)
    return Observations(
        returns=np.array(series.log_returns, float),
        ranges=np.log(ranges),
        initial_log_volatility=float(h0),
    )


def build_threshold_observations(observations: Observations, output: FilterOutput) -> Observations:
    """Remove the mean and the season of the score-driven member from its `observations`."""
    means, seasons = output.states[[filtering.MEAN, filtering.SEASON], : len(observations.returns)]
    return observations._replace(
        returns=(observations.returns - means) * np.exp(-seasons),
        ranges=np.exp(observations.ranges - seasons),
    )


@dataclass(frozen=True)
class FilteredMixture:
    """The filters of all members over one series.

    Arrays with a bar_count + 1 axis end with the bar after the last. Properties describe each
    member's first parameter row.

    Attributes:
        members: The members, the score-driven one first.
        log_returns: (bar_count,)
        rows: The parameter rows of each member.
        outputs: The recorded filter of each member.
    """

    members: Members
    log_returns: FloatArray
    rows: Sequence[FloatArray]
    outputs: Sequence[FilterOutput]

    @classmethod
    def from_parameters(
        cls, members: Members, series: ReturnSeries, parameters: Mapping[str, float]
    ) -> FilteredMixture:
        """Filter `series` under the `parameters` of `members`."""
        rows = [member.build_rows(parameters) for member in members]
        return cls.from_rows(members, series, rows, parameters.get("h0", math.nan))

    @classmethod
    def from_rows(
        cls, members: Members, series: ReturnSeries, rows: Sequence[FloatArray], h0: float
    ) -> FilteredMixture:
        """Filter `series` from `h0`, under the `rows` (row_count, COLUMN_COUNT) of each member."""
        uses_ranges = any(member_rows[0, [G_SLOW, G_FAST]].any() for member_rows in rows)
        observations = build_score_observations(series, h0, uses_ranges=uses_ranges)
        outputs = [run_filter(observations, members[0].power, rows[0], records_history=True)]
        if len(members) > 1:
            observations = build_threshold_observations(observations, outputs[0])
        outputs += [
            run_filter(observations, member.power, member_rows, records_history=True)
            for member, member_rows in zip(members[1:], rows[1:], strict=True)
        ]
        return cls(members=members, log_returns=series.log_returns, rows=rows, outputs=outputs)

    @cached_property
    def _omitted_seasons(self) -> FloatArray:
        """(member_count, bar_count + 1) The term of ln sigma that each member's output lacks."""
        seasons = self.outputs[0].states[filtering.SEASON, : len(self.log_returns) + 1]
        return np.outer(np.arange(len(self.members)) > 0, seasons)

    @cached_property
    def member_log_densities(self) -> FloatArray:
        """(member_count, bar_count)."""
        log_densities = np.array([output.log_densities[:, 0] for output in self.outputs])
        return log_densities - self._omitted_seasons[:, :-1]

    @cached_property
    def member_volatilities(self) -> FloatArray:
        """(member_count, bar_count + 1)."""
        log_volatilities = np.array([output.log_volatilities[:, 0] for output in self.outputs])
        return np.asarray(np.exp(log_volatilities + self._omitted_seasons))

    @cached_property
    def log_odds(self) -> FloatArray:
        """(member_count, bar_count + 1) The log of each weight over the first member's."""
        ratios = self.member_log_densities - self.member_log_densities[0]
        return np.array([filtering.accumulate_log_odds(row) for row in ratios])

    @cached_property
    def weights(self) -> FloatArray:
        """(member_count, bar_count + 1)."""
        odds = np.exp(self.log_odds)
        return np.asarray(odds / odds.sum(axis=0))

    @cached_property
    def volatilities(self) -> FloatArray:
        """(bar_count + 1,) The standard deviation of the mixture."""
        return np.asarray(np.sqrt((self.weights * self.member_volatilities**2).sum(axis=0)))

    @property
    def log_densities(self) -> FloatArray:
        """(bar_count,) The log density of the mixture at each return."""
        largest = self.member_log_densities.max(axis=0)
        densities = self.weights[:, :-1] * np.exp(self.member_log_densities - largest)
        return np.asarray(largest + np.log(densities.sum(axis=0)))

    @property
    def states(self) -> dict[str, FloatArray]:
        """The simulator's initial state by name, each of shape (bar_count + 1,)."""
        length = len(self.log_returns) + 1
        score_states = self.outputs[0].states
        mean_states = score_states[[filtering.MEAN_FAST, filtering.MEAN_SLOW], :length]
        states = dict(zip(MEAN_STATE_NAMES, mean_states, strict=True))
        if self.rows[0][0, WEEKLY]:
            for day, name in enumerate(SEASON_NAMES):
                states[name] = score_states[filtering.SEASON, day : day + length]
        for member, output in zip(self.members, self.outputs, strict=True):
            states[member.get_state_name("slow")] = output.states[filtering.SLOW, :length]
            states[member.get_state_name("fast")] = output.states[filtering.FAST, :length]
        for member, log_odds in zip(self.members[1:], self.log_odds[1:], strict=True):
            states[member.get_state_name("log_odds")] = log_odds
        return states


@dataclass(frozen=True)
class _ShockMixture:
    """The distributions of y - m at some bars.

    Attributes:
        distributions: The distribution of each member's errors.
        weights: (member_count, bar_count)
        volatilities: (member_count, bar_count)
    """

    distributions: Sequence[ErrorDistribution]
    weights: FloatArray
    volatilities: FloatArray

    def compute_normal_scores(self, shocks: FloatArray, bars: IntArray | slice) -> FloatArray:
        """Return the normal quantile of P(y - m < `shocks`) at `bars`."""
        tails = np.zeros((2, len(shocks)))
        for index, distribution in enumerate(self.distributions):
            errors = shocks / self.volatilities[index, bars]
            tails += self.weights[index, bars] * np.array(distribution.compute_tails(errors))
        return to_normal_scores(*tails)

    def compute_quantiles(self, levels: FloatArray, context: ExecutionContext) -> FloatArray:
        """Solve for the quantiles at `levels`, shape (level_count, bar_count).

        The members' quantiles bracket the mixture's. The secant method starts from their weighted
        mean, and bisection replaces any step that leaves the bracket.
        """
        bar_count = self.weights.shape[1]
        scores = ndtri(levels)
        errors = np.array([member.compute_quantiles(scores) for member in self.distributions])
        member_quantiles = errors[:, :, None] * self.volatilities[:, None]
        quantiles: FloatArray = (self.weights[:, None] * member_quantiles).sum(axis=0).ravel()
        lower = member_quantiles.min(axis=0).ravel()
        upper = member_quantiles.max(axis=0).ravel()
        pending = np.flatnonzero(lower < upper)
        slopes = np.resize((self.weights * self.volatilities).sum(axis=0), len(quantiles))
        last_quantiles = np.full(len(quantiles), np.nan)
        last_gaps = np.full(len(quantiles), np.nan)
        for _ in range(_MAX_QUANTILE_ITERATIONS):
            if not len(pending):
                break
            context.raise_if_stopped()
            level_indices, bars = np.divmod(pending, bar_count)
            trials = quantiles[pending]
            gaps = self.compute_normal_scores(trials, bars) - scores[level_indices]
            lower[pending] = np.where(gaps < 0, trials, lower[pending])
            upper[pending] = np.where(gaps < 0, upper[pending], trials)
            with np.errstate(divide="ignore", invalid="ignore"):
                secants = (trials - last_quantiles[pending]) / (gaps - last_gaps[pending])
            proposals = trials - gaps * np.where(np.isfinite(secants), secants, slopes[pending])
            is_bracketed = (lower[pending] <= proposals) & (proposals <= upper[pending])
            midpoints = (lower[pending] + upper[pending]) / 2
            quantiles[pending] = np.where(is_bracketed, proposals, midpoints)
            last_quantiles[pending] = trials
            last_gaps[pending] = gaps
            pending = pending[~is_bracketed | (np.abs(gaps) > _QUANTILE_TOLERANCE)]
        return quantiles.reshape(len(levels), bar_count)


def predict_returns(
    members: Members,
    series: ReturnSeries,
    parameters: Mapping[str, float],
    options: PredictionOptions,
    context: ExecutionContext,
) -> Predictions:
    """Evaluate the one-step predictive distribution of each return of `series` at `parameters`."""
    mixture = FilteredMixture.from_parameters(members, series, parameters)
    means = mixture.outputs[0].states[filtering.MEAN, : len(series.log_returns)]
    bars = slice(options.first_bar, len(means))
    shock_mixture = _ShockMixture(
        distributions=[ErrorDistribution(nu=row[0, NU], skew=row[0, SKEW]) for row in mixture.rows],
        weights=mixture.weights[:, bars],
        volatilities=mixture.member_volatilities[:, bars],
    )
    residuals = np.full(len(means), np.nan)
    shocks = series.log_returns[bars] - means[bars]
    residuals[bars] = shock_mixture.compute_normal_scores(shocks, slice(None))
    quantiles = np.full((len(options.quantile_levels), len(means)), np.nan)
    quantiles[:, bars] = means[bars] + shock_mixture.compute_quantiles(
        options.quantile_levels, context
    )
    return Predictions(
        log_densities=mixture.log_densities,
        residuals=residuals,
        quantiles=quantiles,
        means=means,
        volatilities=mixture.volatilities[:-1],
        initial_states={name: values[:-1] for name, values in mixture.states.items()},
    )
