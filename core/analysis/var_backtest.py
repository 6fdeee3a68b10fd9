"""Backtests of value at risk (VaR) and expected shortfall (ES), whatever model forecast them."""

from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy.special import bdtr, bdtrc, gammaincc, xlogy

from volvane.core.analysis.residuals import Test
from volvane.core.analysis.score_tests import estimate_mean_score
from volvane.core.base_model import Record
from volvane.core.errors import Notice
from volvane.core.estimates import Estimate
from volvane.core.numerics.arrays import BoolArray, FloatArray

_SIGNIFICANCE_LEVEL = 0.05
_BASEL_OBSERVATION_COUNT = 250
# The binomial probabilities of at most the observed breach count at which each zone starts.
_YELLOW_ZONE_PROBABILITY = 0.95
_RED_ZONE_PROBABILITY = 0.9999


class BaselZone(Record):
    """The Basel traffic light, on the last 250 observations."""

    zone: Literal["green", "yellow", "red"]
    """At a level of 0.99, yellow starts at 5 breaches of 250, and red at 10."""
    breaches: int
    observations: int

    @classmethod
    def from_breaches(cls, is_breach: BoolArray, level: float) -> Self:
        """Classify the last flags of `is_breach`, for a VaR at confidence `level`."""
        recent_flags = is_breach[-_BASEL_OBSERVATION_COUNT:]
        breach_count = int(recent_flags.sum())
        probability = bdtr(breach_count, len(recent_flags), 1 - level)
        zone: Literal["green", "yellow", "red"] = "red"
        if breach_count == 0 or probability < _YELLOW_ZONE_PROBABILITY:
            zone = "green"
        elif probability < _RED_ZONE_PROBABILITY:
            zone = "yellow"
        return cls(zone=zone, breaches=breach_count, observations=len(recent_flags))


class Coverage(Record):
    """Small p-values count against the value at risk."""

    level: float
    breaches: int
    expected: float
    kupiec: Test
    """Of the number of breaches."""
    independence: Test
    """Christoffersen's test that a breach makes the next no more likely, and no less."""
    christoffersen: Test
    """Both at once: his test of conditional coverage."""
    basel: BaselZone | None = None
    acerbi_szekely: Test | None = None
    """Their Z2, which is negative if the expected shortfall was too low. One-sided."""
    quantile_loss: Estimate | None = None
    """The mean pinball loss of the value at risk, as a return. Lower is better."""

    @classmethod
    def from_breaches(cls, is_breach: BoolArray, level: float) -> Self:
        """Test `is_breach`, one flag per bar, for a value at risk at confidence `level`."""
        bar_count = len(is_breach)
        breach_count = int(is_breach.sum())
        null_log_likelihood = float(
            xlogy(breach_count, 1 - level) + xlogy(bar_count - breach_count, level)
        )
        kupiec = 2 * (_compute_max_log_likelihood(is_breach) - null_log_likelihood)

        follows_breach = is_breach[:-1]
        outcomes = is_breach[1:]
        markov_log_likelihood = _compute_max_log_likelihood(outcomes[follows_breach])
        markov_log_likelihood += _compute_max_log_likelihood(outcomes[~follows_breach])
        independence = 2 * (markov_log_likelihood - _compute_max_log_likelihood(outcomes))
        return cls(
            level=level,
            breaches=breach_count,
            expected=round(bar_count * (1 - level), 10),
            kupiec=Test.from_chi_square(kupiec, degrees_of_freedom=1),
            independence=Test.from_chi_square(independence, degrees_of_freedom=1),
            christoffersen=Test.from_chi_square(kupiec + independence, degrees_of_freedom=2),
            basel=BaselZone.from_breaches(is_breach, level),
        )

    @classmethod
    def from_losses(
        cls,
        losses: FloatArray,
        value_at_risk: FloatArray,
        expected_shortfall: FloatArray,
        level: float,
    ) -> Self:
        """Run every test of the forecasts at `level`. Each array has shape (observation_count,)."""
        quantile_losses = compute_quantile_losses(losses, value_at_risk, level)
        tests = {
            "acerbi_szekely": _run_shortfall_test(losses, value_at_risk, expected_shortfall, level),
            "quantile_loss": estimate_mean_score(quantile_losses),
        }
        return cls.from_breaches(losses > value_at_risk, level).model_copy(update=tests)


class HorizonBacktest(Record):
    """Forecasts over `horizon` bars, set against returns that do not overlap."""

    horizon: int
    observations: int
    levels: list[Coverage]
    """Of a long position."""
    short_levels: list[Coverage]


class RiskBacktest(Record):
    """One-bar value at risk, set against the returns that followed."""

    in_sample: bool
    """Whether the parameters were fitted to these very returns, which flatters them."""
    observations: int
    first_date: date | None
    levels: list[Coverage]
    """Of a long position."""
    short_levels: list[Coverage] = Field(default_factory=list)
    refit_bars: int = 0
    """The bars between refits. 0 if one set of parameters made every forecast."""
    fits: int = 1
    """The number of parameter sets that made the forecasts."""
    longest_horizon: HorizonBacktest | None = None
    """Null if the longest horizon is one bar, or if too few of its returns were held out."""

    def build_warnings(self) -> list[Notice]:
        """Warn of each of `levels` that a coverage test rejects, or else of the longest horizon."""
        warnings = [
            Notice(
                code="value_at_risk_rejected",
                message=f"The value at risk at {coverage.level} was breached {coverage.breaches} "
                f"times, against {coverage.expected:.1f} expected. Kupiec's p-value is "
                f"{coverage.kupiec.p_value:.2g}, and Christoffersen's "
                f"{coverage.christoffersen.p_value:.2g}.",
            )
            for coverage in self.levels
            if self.is_rejected(coverage)
        ]
        return warnings or self.build_horizon_warnings()

    def build_horizon_warnings(self) -> list[Notice]:
        """Warn of each level with too many breaches over the longest horizon.

        The test is exact and one-sided: with so few returns, the chi-square tests reject too often.
        """
        if (backtest := self.longest_horizon) is None:
            return []
        warnings = []
        for coverage in backtest.levels:
            p_value = bdtrc(coverage.breaches - 1, backtest.observations, 1 - coverage.level)
            if p_value < self.test_threshold:
                message = (
                    f"The value at risk at {coverage.level} over {backtest.horizon} bars was "
                    f"breached {coverage.breaches} times, against {coverage.expected:.1f} "
                    f"expected. The binomial p-value is {p_value:.2g}."
                )
                warnings.append(Notice(code="value_at_risk_rejected", message=message))
        return warnings

    @property
    def test_threshold(self) -> float:
        """The p-value below which a test rejects, allowing for the number of `levels`."""
        return _SIGNIFICANCE_LEVEL / len(self.levels)

    def is_rejected(self, coverage: Coverage) -> bool:
        """Return whether Kupiec's or Christoffersen's test rejects `coverage`."""
        return min(coverage.kupiec.p_value, coverage.christoffersen.p_value) < self.test_threshold


class TailForecasts(NamedTuple):
    """Forecast losses of one position, as positive fractions, shape (level_count, row_count)."""

    value_at_risk: FloatArray
    expected_shortfall: FloatArray


@dataclass(frozen=True, kw_only=True)
class RiskHistory:
    """Past forecasts, each beside the return that followed it.

    Attributes:
        levels: The confidence levels, such as 0.99.
        returns: Simple returns over `horizon` bars that do not overlap, shape (row_count,).
        long: The forecasts of the loss -`returns`.
        short: The forecasts of the loss `returns`.
        horizon: The number of bars in each return.
    """

    levels: tuple[float, ...]
    returns: FloatArray
    long: TailForecasts
    short: TailForecasts
    horizon: int = 1

    def run_tests(self) -> HorizonBacktest:
        """Test both positions at each level."""
        long_coverage, short_coverage = (
            [Coverage.from_losses(losses, *row) for row in zip(*tails, self.levels, strict=True)]
            for losses, tails in ((-self.returns, self.long), (self.returns, self.short))
        )
        return HorizonBacktest(
            horizon=self.horizon,
            observations=len(self.returns),
            levels=long_coverage,
            short_levels=short_coverage,
        )

    def build_columns(self) -> dict[str, FloatArray]:
        """Return the columns of a table `backtest`, such as `short_value_at_risk_0.99`."""
        return {"return": self.returns} | {
            f"{prefix}{measure}_{level}": losses
            for prefix, tails in (("", self.long), ("short_", self.short))
            for measure, rows in tails._asdict().items()
            for level, losses in zip(self.levels, rows, strict=True)
        }


def compute_quantile_losses(
    losses: FloatArray, value_at_risk: FloatArray, level: float
) -> FloatArray:
    """Return the pinball loss of each `value_at_risk`, whose mean the true quantile minimises."""
    excess_losses = losses - value_at_risk
    return np.asarray(excess_losses * (level - (excess_losses <= 0)))


def _compute_max_log_likelihood(outcomes: BoolArray) -> float:
    """Return the Bernoulli log-likelihood of `outcomes` at their observed frequency."""
    counts = np.bincount(outcomes, minlength=2)
    return float(xlogy(counts, counts / max(len(outcomes), 1)).sum())


def _run_shortfall_test(
    losses: FloatArray, value_at_risk: FloatArray, expected_shortfall: FloatArray, level: float
) -> Test | None:
    """Run test 2 of Acerbi and Székely (2014): Z = 1 - Σ (loss / ES) 1{breach} / (n (1 - level)).

    Under the null the breach count k is binomial, and the excess of each breach over the VaR is
    taken as exponential with mean ES - VaR. With c the mean of VaR / ES, the sum is then
    k c + (1 - c) Gamma(k), whose tail probability needs no simulation.

    Returns:
        The test, or None unless each ES is positive and above its VaR.
    """
    if not np.all(expected_shortfall > np.maximum(value_at_risk, 0)):
        return None
    observation_count = len(losses)
    tail_probability = 1 - level
    ratio_sum = float((losses / expected_shortfall)[losses > value_at_risk].sum())
    mean_ratio = float((value_at_risk / expected_shortfall).mean())
    breach_counts = np.arange(observation_count + 1)
    count_probabilities = np.diff(
        bdtr(breach_counts, observation_count, tail_probability), prepend=0
    )
    thresholds = np.maximum(ratio_sum - mean_ratio * breach_counts[1:], 0) / (1 - mean_ratio)
    p_value = count_probabilities[1:] @ gammaincc(breach_counts[1:], thresholds)
    p_value += count_probabilities[0] * (ratio_sum <= 0)
    return Test(
        statistic=1 - ratio_sum / (observation_count * tail_probability),
        p_value=min(float(p_value), 1),
    )
