"""Describing what depends on a ticker, before it is deleted."""

from volvane.app.db import ticker_lifecycle
from volvane.app.db.database import Database
from volvane.app.prices.cash import CashSettings
from volvane.app.prices.ticker_schemas import Dependents

_MAX_NAMED_DEPENDENTS = 10


def describe_dependents(database: Database, symbol: str) -> Dependents:
    """Return what depends on the ticker `symbol`, with a summary of the effect of deleting it."""
    rows = ticker_lifecycle.find_dependents(database, symbol)
    is_default_cash_ticker = CashSettings().cash_ticker == symbol
    sentences = []
    if rows.schedules:
        labels = ", ".join(
            f"{schedule['name']} ({schedule['id']})" if schedule["name"] else schedule["id"]
            for schedule in rows.schedules[:_MAX_NAMED_DEPENDENTS]
        )
        sentences.append(
            f"It is in {_format_count(len(rows.schedules), 'schedule')}: {labels}. Deletion "
            "removes it from each, or pauses a schedule that cannot run without it."
        )
    if names := rows.portfolio_names:
        sentences.append(
            f"It is held in {_format_count(len(names), 'portfolio')}: "
            f"{', '.join(names[:_MAX_NAMED_DEPENDENTS])}. Each keeps the holding, and has no risk "
            "report until the holding is removed or its prices are stored or fetched again."
        )
    if is_default_cash_ticker:
        sentences.append(
            "It is the default cash ticker (VOLVANE_CASH_TICKER). Without it, jobs have no "
            "default cash rate."
        )
    if rows.job_count:
        sentences.append(f"It has {_format_count(rows.job_count, 'job')}, whose results stay.")
    if rows.fit_count:
        sentences.append(f"It has {_format_count(rows.fit_count, 'fit')}, which deletion archives.")
    return Dependents(
        schedules=rows.schedules,
        portfolios=rows.portfolio_names,
        jobs=rows.job_count,
        fits=rows.fit_count,
        is_default_cash_ticker=is_default_cash_ticker,
        summary=" ".join(sentences) or "Nothing depends on it.",
    )


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
