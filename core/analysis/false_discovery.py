"""Verdicts over many tickers, with the false discovery rate under control.

At a significance level of 5%, one ticker in twenty passes by luck. Among m tickers, an "active"
verdict therefore stands only if its adjusted p-value (Benjamini and Hochberg, 1995),

    q_(i) = min over j >= i of m p_(j) / j,

is at most `FALSE_DISCOVERY_RATE`. A passive ticker counts with p = 1: its alpha can be significant
and fail another condition, and such p-values must not lower the threshold for the other tickers.
"""

from collections.abc import Mapping
from typing import NamedTuple

from volvane.core.analysis.verdict import Verdict

FALSE_DISCOVERY_RATE = 0.1


class AdjustedVerdict(NamedTuple):
    """One ticker's verdict among many.

    Attributes:
        verdict: "active" only if the ticker's own verdict is, and survives the adjustment.
        adjusted_p_value: None unless the ticker's own verdict is "active" and has a p-value.
    """

    verdict: Verdict
    adjusted_p_value: float | None


def adjust_verdicts[Key](
    verdicts: Mapping[Key, tuple[Verdict, float | None]],
) -> dict[Key, AdjustedVerdict]:
    """Adjust `verdicts`, each a ticker's own verdict and its p-value, for their number.

    A verdict without a p-value is returned unchanged.
    """
    active_p_values = {
        key: p_value
        for key, (verdict, p_value) in verdicts.items()
        if verdict == "active" and p_value is not None
    }
    adjusted = {key: AdjustedVerdict(verdict, None) for key, (verdict, _) in verdicts.items()}
    q_value = 1.0
    ranked_keys = sorted(active_p_values, key=active_p_values.__getitem__)
    for rank, key in reversed(list(enumerate(ranked_keys, start=1))):
        # Resampled p-values are multiples of 0.001, so rounding must not break a tie with the rate.
        q_value = min(q_value, round(len(verdicts) * active_p_values[key] / rank, 12))
        verdict: Verdict = "active" if q_value <= FALSE_DISCOVERY_RATE else "passive"
        adjusted[key] = AdjustedVerdict(verdict, q_value)
    return adjusted
