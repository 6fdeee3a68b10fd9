"""Detects moved parameters, jumps and stopped feeds, which are reported as events."""

import math
from collections.abc import Iterator
from datetime import date

import polars as pl

from volvane.app.prices.fit_schemas import Fit
from volvane.app.schedules.event_schemas import Change
from volvane.app.web.formatting import format_interval, format_number
from volvane.core.series import DAYS_PER_YEAR

_JUMP_RESIDUAL_THRESHOLD = 4.0  # exceeded once in 60 years of trading days if the model is correct
_JUMP_PROBABILITY_THRESHOLD = 0.5
_MIN_CORRECTION_FRACTION = 0.05  # of a bar's return; readjusted closes differ by far less
_MAX_HOLIDAY_DAYS = 7
_MAX_MISSED_BARS = 2.5  # a monthly close may be dated the first of its month


def detect_parameter_moves(previous_fit: Fit, current_fit: Fit) -> Iterator[Change]:
    """Yield a change for each estimate that lies outside its previous 95% interval."""
    for name, current in current_fit.parameters.items():
        previous = previous_fit.parameters.get(name)
        if previous is None or previous.lower is None or previous.upper is None:
            continue
        if current.estimate is None or previous.lower <= current.estimate <= previous.upper:
            continue
        yield Change(
            kind="parameter_moved",
            message=f"{name} is now {format_number(current.estimate)}, outside its former 95% "
            f"interval, {format_interval(previous.lower, previous.upper)}.",
            details={
                "parameter": name,
                "before": previous.model_dump(),
                "after": current.model_dump(),
            },
        )


def detect_new_jumps(
    previous_fit: Fit, states: pl.DataFrame, previous_states: pl.DataFrame | None = None
) -> list[Change]:
    """Return the jumps in `states`, a later fit's table, that `previous_fit` could not report.

    Those are the jumps after its last date, and the bars that a corrected close has turned into
    jumps, which `previous_states` shows unless its job has been deleted.
    """
    is_new = pl.col("date") > previous_fit.last_date
    if previous_states is not None:
        ordinary_bars = previous_states.filter(~_build_jump_condition(previous_states))
        previous_returns = ordinary_bars.select("date", previous_return="log_return")
        states = states.join(previous_returns, on="date", how="left", maintain_order="left")
        correction = (pl.col("log_return") - pl.col("previous_return")).abs()
        is_new |= correction > _MIN_CORRECTION_FRACTION * pl.col("log_return").abs()
    jump_bars = states.filter(is_new, _build_jump_condition(states))
    return [
        Change(
            kind="jump",
            message=f"The price jumped {math.expm1(bar['log_return']):+.1%} on {bar['date']}.",
            details={
                "date": bar["date"].isoformat(),
                "log_return": bar["log_return"],
                "residual": bar["residual"],
                "jump_probability": bar.get("jump_probability"),
            },
        )
        for bar in jump_bars.iter_rows(named=True)
    ]


def detect_stopped_feed(last_date: date, periods_per_year: float, today: date) -> Change | None:
    """Return a change if `last_date` is older than holidays and the bar length can explain."""
    age_days = (today - last_date).days
    if age_days <= max(_MAX_HOLIDAY_DAYS, _MAX_MISSED_BARS * DAYS_PER_YEAR / periods_per_year):
        return None
    return Change(
        kind="feed_stopped",
        message=f"There has been no new close for {age_days:,} days, since {last_date}.",
        details={"last_date": last_date.isoformat()},
    )


def _build_jump_condition(states: pl.DataFrame) -> pl.Expr:
    """Select the bars with a large residual or, for a model with jumps, a likely jump."""
    is_jump = pl.col("residual").abs() > _JUMP_RESIDUAL_THRESHOLD
    if "jump_probability" in states:
        is_jump |= pl.col("jump_probability") > _JUMP_PROBABILITY_THRESHOLD
    return is_jump.fill_null(value=False)
