"""Telling the strategies of a sweep apart by the settings that vary."""

from collections import Counter
from collections.abc import Sequence

from volvane.app.jobs.backtest.schemas import StrategyPerformance
from volvane.app.web.glossary import TermDefinition
from volvane.core.trading.strategies import STRATEGIES

_MAX_TITLE_LENGTH = 100


def find_swept_settings(strategies: Sequence[StrategyPerformance]) -> dict[str, list[str]]:
    """Return, for each strategy name, the settings that differ among `strategies` of that name."""
    groups: dict[str, list[StrategyPerformance]] = {}
    for strategy in strategies:
        groups.setdefault(strategy.name, []).append(strategy)
    return {
        name: [
            setting
            for setting, value in group[0].settings.items()
            if any(strategy.settings[setting] != value for strategy in group)
        ]
        for name, group in groups.items()
    }


def format_swept_settings(strategies: Sequence[StrategyPerformance]) -> dict[str, str]:
    """Return, by label, each strategy's settings that vary, as text like "fast=8 slow=26"."""
    swept_settings = find_swept_settings(strategies)
    return {
        strategy.label: " ".join(
            f"{name}={strategy.settings[name]}" for name in swept_settings[strategy.name]
        )
        for strategy in strategies
    }


def format_strategy_titles(strategies: Sequence[StrategyPerformance]) -> dict[str, str]:
    """Return, by label, each strategy's name followed by its settings that vary.

    A strategy keeps its label if another has the same settings, or if they are too long to show.
    """
    settings = format_swept_settings(strategies)
    titles = {row.label: f"{row.name} {settings[row.label]}".strip() for row in strategies}
    counts = Counter(titles.values())
    return {
        label: title if counts[title] == 1 and len(title) <= _MAX_TITLE_LENGTH else label
        for label, title in titles.items()
    }


def define_strategies(strategies: Sequence[StrategyPerformance]) -> list[TermDefinition]:
    """Return the one-line description of each kind of strategy among `strategies`."""
    return [
        TermDefinition(name, (STRATEGIES[name].__doc__ or "").partition("\n")[0].replace("`", ""))
        for name in dict.fromkeys(strategy.name for strategy in strategies)
        if name in STRATEGIES
    ]
