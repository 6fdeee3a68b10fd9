"""Resolving a request's scenarios to the moves of the assets, and reporting their outcomes."""

import math
from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from volvane.app.jobs.outputs import make_unique_labels
from volvane.app.jobs.risk_report.episodes import EPISODES
from volvane.app.jobs.risk_report.panel import PortfolioPanel
from volvane.app.jobs.risk_report.results import ScenarioResult
from volvane.app.jobs.risk_report.schemas import Scenario
from volvane.app.prices.series_loader import ResolvedSeries
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.analysis.portfolio_risk.scenarios import StressTest
from volvane.core.errors import InputError
from volvane.core.numerics.arrays import BoolArray, FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.interruptible import call_interruptibly
from volvane.core.series import DAYS_PER_YEAR

_MAX_CLOSE_AGE = timedelta(days=7)
_MAX_DEFAULT_ESTIMATED_WEIGHT = 0.5
_MAX_NAMED_SHOCKS = 3


class ResolvedScenario(NamedTuple):
    """A scenario as moves of the assets.

    Attributes:
        request: The scenario as requested.
        name: Its title.
        start: The date of the first close, or None if it is hypothetical.
        end: The date of the last close, or None.
        log_moves: (asset_count,) NaN for the assets whose moves are not given.
    """

    request: Scenario
    name: str
    start: date | None
    end: date | None
    log_moves: FloatArray


def resolve_scenarios(
    scenarios: Sequence[Scenario] | None, panel: PortfolioPanel
) -> list[ResolvedScenario]:
    """Resolve `scenarios`. None selects the episodes in which half of the portfolio has prices.

    Raises:
        InputError: A shock names no asset, or no asset has prices in a period.
    """
    if scenarios is None:
        episodes = (_resolve_period(Scenario(episode=name), panel) for name in EPISODES)
        return [
            episode
            for episode in episodes
            if not np.isnan(episode.log_moves).all()
            and _compute_estimated_weight(episode, panel.positions) <= _MAX_DEFAULT_ESTIMATED_WEIGHT
        ]
    resolved_scenarios = []
    for index, scenario in enumerate(scenarios):
        field = f"scenarios.{index}"
        if scenario.shocks:
            resolved = _resolve_shocks(scenario, scenario.shocks, panel, f"{field}.shocks")
        else:
            resolved = _resolve_period(scenario, panel)
        if np.isnan(resolved.log_moves).all():
            raise InputError(
                f"No holding has dated closes near both {resolved.start} and {resolved.end}.",
                field=field,
            )
        resolved_scenarios.append(resolved)
    return resolved_scenarios


def run_scenarios(
    scenarios: Sequence[ResolvedScenario],
    stress_test: StressTest,
    labels: Sequence[str],
    value: float | None,
    periods_per_year: float,
    context: ExecutionContext,
) -> tuple[list[ScenarioResult], pl.DataFrame]:
    """Return the outcome of each of `scenarios`, and a table of each holding's part in each."""
    positions = stress_test.positions
    results = []
    frames = []
    names = make_unique_labels([scenario.name for scenario in scenarios])
    for name, scenario in zip(names, scenarios, strict=True):
        day_count = (scenario.end - scenario.start).days if scenario.start and scenario.end else 0
        bar_count = max(round(day_count * periods_per_year / DAYS_PER_YEAR), 1)
        outcome = call_interruptibly(
            partial(stress_test.apply_moves, scenario.log_moves, bar_count), context
        )
        results.append(
            ScenarioResult(
                name=name,
                start=scenario.start,
                end=scenario.end,
                loss=outcome.loss,
                money=value and value * outcome.loss.estimate,
                estimated_weight=_compute_estimated_weight(scenario, positions),
            )
        )
        columns = {
            "scenario": name,
            "label": labels,
            "return": outcome.holding_returns,
            "loss": 0 - positions.weights * outcome.holding_returns,
            "is_estimated": _mark_estimated_holdings(scenario, positions),
        }
        frames.append(pl.DataFrame(columns))
    return results, pl.concat(frames) if frames else pl.DataFrame()


def _resolve_period(scenario: Scenario, panel: PortfolioPanel) -> ResolvedScenario:
    title, start, end = (
        EPISODES[scenario.episode]
        if scenario.episode
        else (f"{scenario.start} to {scenario.end}", scenario.start, scenario.end)
    )
    log_moves = np.array([_compute_log_move(series, start, end) for series in panel.series])
    return ResolvedScenario(scenario, scenario.name or title, start, end, log_moves)


def _compute_log_move(series: ResolvedSeries, start: date | None, end: date | None) -> float:
    """Return the log return between the last closes up to `start` and `end`, or NaN."""
    dates = series.dates
    if dates is None or start is None or end is None or start < dates[0] or end > dates[-1]:
        return math.nan
    first_row, last_row = (dates.search_sorted(day, side="right") - 1 for day in (start, end))
    age = max(start - dates[first_row], end - dates[last_row])
    if first_row == last_row or age >= _MAX_CLOSE_AGE:
        return math.nan
    return math.log(series.closes[last_row] / series.closes[first_row])


def _resolve_shocks(
    scenario: Scenario, shocks: dict[str, float], panel: PortfolioPanel, field: str
) -> ResolvedScenario:
    log_moves = np.full(len(panel.labels), np.nan)
    for name, shock in shocks.items():
        if name not in panel.assets_by_name:
            raise InputError(
                f"{name[:100]} is not a risky holding or an exchange rate of the portfolio. To "
                "shock another asset, add it as a holding with weight 0.",
                field=field,
            )
        column, sign = panel.assets_by_name[name]
        log_move = sign * math.log1p(shock)
        if abs(log_moves[column] - log_move) > 1e-9:
            raise InputError(
                f"{name} has the same prices as another shocked asset, but a different shock.",
                field=field,
            )
        log_moves[column] = log_move
    parts = [f"{name} {100 * shock:+g}%" for name, shock in shocks.items()]
    title = ", ".join(parts) if len(parts) <= _MAX_NAMED_SHOCKS else f"{len(parts):,} shocks"
    return ResolvedScenario(scenario, scenario.name or title, None, None, log_moves)


def _mark_estimated_holdings(scenario: ResolvedScenario, positions: Positions) -> BoolArray:
    is_estimated = np.isnan(scenario.log_moves)[positions.assets] & (positions.signs != 0)
    return np.asarray(is_estimated.any(axis=1))


def _compute_estimated_weight(scenario: ResolvedScenario, positions: Positions) -> float:
    sizes = np.abs(positions.weights) * positions.signs.any(axis=1)
    return float(sizes @ _mark_estimated_holdings(scenario, positions) / (sizes.sum() or 1))
