"""Routes that list the providers and refresh a ticker from one."""

import math
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from volvane.app.api.dependencies import ServicesDependency, SymbolInPath
from volvane.app.api.error_handlers import build_unavailable_error
from volvane.app.prices.providers import (
    PROVIDER_NAMES,
    ProviderError,
    get_configured_providers,
    refresh_history,
    require_provider,
)
from volvane.app.prices.providers.base import RateLimitError
from volvane.app.prices.providers.refresh import DatabaseUnreachableError
from volvane.app.prices.providers.registry import PROVIDERS
from volvane.app.prices.schemas import Ticker
from volvane.core.base_model import Record

router = APIRouter(prefix="/v1", tags=["providers"])


class ProviderEntry(Record):
    """A source of prices."""

    name: str
    description: str
    available: bool
    needs: str | None
    """What an operator must do to enable it. Null if it is available."""


class ProviderList(Record):
    """Every provider, whether it is set up or not."""

    items: list[ProviderEntry]


@router.get("/providers")
def list_providers() -> ProviderList:
    """List the providers, and what those that are not set up need."""
    configured_providers = get_configured_providers()
    return ProviderList(
        items=[
            ProviderEntry(
                name=name,
                description=provider_class.description,
                available=name in configured_providers,
                needs=None if name in configured_providers else provider_class.setup_instructions,
            )
            for name, provider_class in PROVIDERS.items()
        ]
    )


@router.post("/tickers/{symbol}/refresh")
def refresh_ticker(
    symbol: SymbolInPath,
    provider: Annotated[str, Query(json_schema_extra={"enum": list(PROVIDER_NAMES)})],
    services: ServicesDependency,
) -> Ticker:
    """Store a provider's whole adjusted history. If the provider fails, the status is 424."""
    selected_provider = require_provider(provider, field="provider")
    try:
        return Ticker(**refresh_history(services.database, selected_provider, symbol))
    except DatabaseUnreachableError as error:
        raise build_unavailable_error(str(error)) from error
    except RateLimitError as error:
        headers = {"Retry-After": str(math.ceil(error.retry_after_seconds or 0))}
        raise HTTPException(HTTPStatus.FAILED_DEPENDENCY, str(error), headers) from error
    except ProviderError as error:
        raise HTTPException(HTTPStatus.FAILED_DEPENDENCY, str(error)) from error
