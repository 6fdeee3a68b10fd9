"""The verdict's types, and the two tests reported beside it: timing, and the source paper's."""

from typing import Literal, NamedTuple

from scipy.special import ndtri

from volvane.core.estimates import Estimate

SIGNIFICANCE_LEVEL = 0.05

Verdict = Literal["active", "passive"]
VerdictRule = Literal["timing", "alpha"]


class TimingEvidence(NamedTuple):
    """A strategy's performance against a constant mix with the same mean exposure.

    Attributes:
        label: The strategy's label in the backtest.
        t_statistic: The t statistic of its timing gains; None if its exposure never changed.
        extra_growth: Its log growth per year minus that of the mix, net of costs.
    """

    label: str
    t_statistic: float | None
    extra_growth: float


def compute_critical_t(strategy_count: int) -> float:
    """Return the one-sided critical value of t, Bonferroni-corrected for `strategy_count` tests."""
    return -float(ndtri(SIGNIFICANCE_LEVEL / strategy_count))


def has_timing_skill(timing: TimingEvidence, strategy_count: int) -> bool:
    """Return whether `timing` is significant among `strategy_count` tests, and beats its costs."""
    return (
        timing.t_statistic is not None
        and timing.t_statistic > compute_critical_t(strategy_count)
        and timing.extra_growth > 0
    )


def compute_paper_verdict(
    idle_cash_aspi: Estimate, mean_exposure: float, benchmark_exposure: float
) -> tuple[Verdict, str]:
    """Apply the source paper's rule: "active" if ASPI against idle cash exceeds one half.

    Args:
        idle_cash_aspi: MACD's ASPI against the `idle_cash` benchmark.
        mean_exposure: MACD's mean invested fraction of wealth.
        benchmark_exposure: The benchmark's initial invested fraction of wealth.

    Returns:
        The verdict, and the explanation for the user.
    """
    verdict: Verdict = "active" if idle_cash_aspi.estimate > 0.5 else "passive"
    reason = (
        f"On {idle_cash_aspi.estimate:.0%} of simulated paths, MACD ends richer than a portfolio "
        f"that invests {benchmark_exposure:.0%} and leaves the rest idle; MACD holds "
        f"{mean_exposure:.0%} on average. The fit's uncertainty allows {idle_cash_aspi.lower:.0%} "
        f"to {idle_cash_aspi.upper:.0%}."
    )
    return verdict, reason


def format_exposure_explanation(
    paper_verdict: Verdict,
    mean_exposure: float,
    benchmark_exposure: float,
    same_exposure_aspi: Estimate,
) -> str:
    """Explain that `paper_verdict` reflects exposure, for a passive verdict."""
    return (
        f'The paper\'s answer, "{paper_verdict}", reflects exposure: its strategy holds '
        f"{mean_exposure:.0%} of its wealth in the asset on average, and its benchmark starts with "
        f"{benchmark_exposure:.0%}. Against a constant mix with the same exposure, it wins on "
        f"{same_exposure_aspi.estimate:.0%} of simulated paths."
    )
