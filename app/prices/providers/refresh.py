"""Refreshing a ticker from a provider, with bounded retries."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy.exc import OperationalError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from volvane.app.db import provider_pauses, tickers
from volvane.app.db.database import Database
from volvane.app.db.faults import describe_database_error
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.errors import NotFoundError
from volvane.app.prices.history import PriceHistory
from volvane.app.prices.providers.base import (
    Provider,
    ProviderError,
    RateLimitError,
    TransientError,
)
from volvane.app.prices.providers.snapshot_update import update_snapshot
from volvane.app.schemas.fields import SYMBOL_PATTERN, SYMBOL_RULE
from volvane.core.errors import InputError

MAX_PAUSE_COUNT = 5
"""A scheduled refresh fails if the provider still limits it after this many pauses."""

_PAUSE_GROWTH_FACTOR = 8  # the default pauses, from 1 s to 68 min, outlast an hourly quota
_MAX_PAUSE_SECONDS = 86_400

logger = logging.getLogger(__name__)


class DatabaseUnreachableError(ProviderError):
    """The refresh failed because of the service's database, not the provider or the prices."""


def refresh_history(
    database: Database,
    provider: Provider,
    symbol: str,
    *,
    pause_count: int = 0,
    is_scheduled: bool = False,
    must_exist: bool = False,
) -> TickerRow:
    """Store the complete history of `symbol` from `provider`, and return the ticker's summary.

    Args:
        database: The database of the ticker, and of the providers' pauses.
        provider: The source of the prices.
        symbol: The ticker, which is created if it is new.
        pause_count: How many pauses this refresh has already waited through. A provider that does
            not say how long to wait is paused for longer each time.
        is_scheduled: If true, an unchanged source does not overwrite a later upload.
        must_exist: If true, the ticker is not created. This is implied if it exists at the call,
            so that a deletion during the fetch stands.

    Raises:
        RateLimitError: The provider is paused, as from now or from an earlier request.
        ProviderError: On any other failure, which leaves the stored history unchanged. A
            `TransientError` is raised only after `provider.max_attempts` attempts.
    """

    def fetch_and_store() -> TickerRow:
        change_time = provider.get_change_time(symbol) if is_scheduled else None
        history = provider.fetch_history(symbol)
        if change_time and _is_superseded(database, symbol, history, change_time):
            return tickers.get_ticker(database, symbol)
        return update_snapshot(database, provider, symbol, history, must_exist=must_exist)

    call_with_retry = Retrying(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(provider.max_attempts),
        wait=wait_exponential(multiplier=provider.settings.provider_retry_seconds),
        reraise=True,
    )
    with (
        translate_refresh_errors(provider, symbol),
        _pause_on_rate_limit(database, provider, pause_count),
    ):
        must_exist = must_exist or tickers.has_ticker(database, symbol)
        ticker = call_with_retry(fetch_and_store)
        ticker["checked_at"] = tickers.mark_checked(database, symbol)
        return ticker


def _is_superseded(
    database: Database, symbol: str, history: PriceHistory, change_time: datetime
) -> bool:
    """Return whether `history`, last changed at `change_time`, predates the ticker's prices."""
    try:
        updated_at = tickers.get_ticker(database, symbol)["updated_at"]
    except NotFoundError:
        return False
    # A deployment may have copied an old file again, so its contents count too.
    return change_time < updated_at or tickers.has_snapshot_with_prices(
        database, symbol, history.prices
    )


@contextmanager
def _pause_on_rate_limit(
    database: Database, provider: Provider, pause_count: int
) -> Iterator[None]:
    """Raise `RateLimitError` while `provider` is paused, and pause it if the block raises one."""
    if remaining_seconds := provider_pauses.get_remaining_seconds(database, provider.name):
        raise RateLimitError(
            f"{provider.display_name} is limiting requests, so none is sent for another "
            f"{math.ceil(remaining_seconds):,} s.",
            remaining_seconds,
        )
    try:
        yield
    except RateLimitError as error:
        seconds = error.retry_after_seconds
        if seconds is None:
            exponent = min(pause_count, MAX_PAUSE_COUNT - 1)
            seconds = provider.settings.provider_retry_seconds * _PAUSE_GROWTH_FACTOR**exponent
        error.retry_after_seconds = min(max(seconds, 0), _MAX_PAUSE_SECONDS)
        provider_pauses.pause_provider(database, provider.name, error.retry_after_seconds)
        raise


@contextmanager
def translate_refresh_errors(provider: Provider, symbol: str) -> Iterator[None]:
    """Validate `symbol`, then convert any exception in the block to `ProviderError`.

    A caller that catches that one type can therefore continue with its other tickers.
    """
    if not re.fullmatch(SYMBOL_PATTERN, symbol):
        raise ProviderError(f"{symbol!r} is not a symbol, which {SYMBOL_RULE}.")
    try:
        yield
    except ProviderError:
        raise
    except InputError as error:
        raise ProviderError(
            f"{provider.display_name} has invalid prices for {symbol}. {error}"
        ) from None
    except OperationalError as error:
        raise DatabaseUnreachableError(describe_database_error(error)) from error
    except Exception as error:
        logger.exception("Refreshing %s from %s failed", symbol, provider.name)
        raise ProviderError(f"Refreshing {symbol} failed. See the service's log.") from error
