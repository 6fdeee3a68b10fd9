"""The dependencies and path parameters that routes declare."""

import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Path, Request

from volvane.app.api.credentials import Authenticator
from volvane.app.jobs.notifications import JobWatcher
from volvane.app.jobs.submission import JobSubmitter
from volvane.app.metrics import PrometheusMetrics
from volvane.app.portfolios.schemas import PORTFOLIO_NAME_PATTERN
from volvane.app.schemas.fields import ID_PATTERN, SYMBOL_PATTERN

_MAX_WAIT_SECONDS = 60
_WAIT_PREFERENCE = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?(\d+(?:\.\d+)?)', re.IGNORECASE)


@dataclass(frozen=True)
class Services(JobSubmitter):
    """The settings and the long-lived objects of one API process.

    Attributes:
        job_watcher: Notifies long polls and event streams of changes to jobs.
        authenticator: Resolves credentials to API keys.
        metrics: The Prometheus metrics.
    """

    job_watcher: JobWatcher
    authenticator: Authenticator
    metrics: PrometheusMetrics


# These are coroutines so that FastAPI does not run each of them in its thread pool.


async def _get_services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _get_owner(request: Request) -> str:
    """Return the name of the API key of `request`, or "" if the service has no keys."""
    return request.state.key.name if request.state.key else ""


async def _parse_wait_seconds(
    request: Request,
    _: Annotated[  # declared for the OpenAPI document: it would hold only the first header
        str,
        Header(
            alias="prefer",
            description="`wait=N` waits up to N seconds, 60 at most, for the job to end.",
        ),
    ] = "",
) -> float:
    match = _WAIT_PREFERENCE.search(",".join(request.headers.getlist("prefer")))
    return min(float(match[1]), _MAX_WAIT_SECONDS) if match else 0.0


ServicesDependency = Annotated[Services, Depends(_get_services)]
Owner = Annotated[str, Depends(_get_owner)]
WaitSeconds = Annotated[float, Depends(_parse_wait_seconds)]
IdInPath = Annotated[str, Path(pattern=ID_PATTERN)]
JobId = IdInPath
SymbolInPath = Annotated[str, Path(pattern=SYMBOL_PATTERN, examples=["EXAMPLE"])]
PortfolioNameInPath = Annotated[str, Path(pattern=PORTFOLIO_NAME_PATTERN, examples=["Example"])]
