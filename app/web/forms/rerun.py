"""Recovering what a user asked for from a request whose defaults were filled in."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from volvane.app.db import tickers
from volvane.app.db.database import Database
from volvane.app.errors import NotFoundError
from volvane.app.web.forms.view import RequestForm, remove_field
from volvane.core.errors import InputError

# These say what the job is about, so they stay even if they equal today's defaults.
_IDENTITY_FIELDS = frozenset({"ticker", "name", "model", "method", "kind", "parameters"})
# These depend on the prices. If the prices are gone, nothing shows whether the user chose them.
_PRICE_DEPENDENT_PATHS = (
    *("series.periods_per_year", "series.splits", "initial_price"),
    *("benchmarks.periods_per_year", "benchmarks.splits"),
)


def remove_defaults(
    form: RequestForm[Any], database: Database, resolved_request: dict[str, Any]
) -> dict[str, Any]:
    """Return `resolved_request` without each field whose omission changes nothing."""

    def resolve_request(request: dict[str, Any], *, reads_database: bool) -> dict[str, Any] | None:
        try:
            validated = form.schema.model_validate(request)
            if reads_database:
                return form.resolve(database, validated).request
        except ValidationError, InputError:
            return None
        return dict(validated.model_dump(mode="json"))

    request = _remove_own_periods_per_year(database, _remove_snapshots(resolved_request))
    expected = resolve_request(request, reads_database=True)
    reads_database = expected is not None
    if not reads_database:
        for path in _PRICE_DEPENDENT_PATHS:
            request = remove_field(request, path.split("."))
        expected = resolve_request(request, reads_database=False)
    validated = resolve_request(request, reads_database=False)
    if validated is None:
        return request
    for segments in dict.fromkeys(_iterate_paths(request)):
        candidate = remove_field(request, segments)
        if candidate == request:  # its parent was removed
            continue
        candidate_validated = resolve_request(candidate, reads_database=False)
        # Most defaults are the schema's, which spares loading the prices.
        if candidate_validated == validated or (
            reads_database and resolve_request(candidate, reads_database=True) == expected
        ):
            request = candidate
            validated = candidate_validated
    return request


def _remove_snapshots(value: Any) -> Any:
    """Return the JSON `value` without its snapshots, as a new job uses the current prices."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_remove_snapshots(item) for item in value]
    if isinstance(value, dict):
        names = [name for name in value if name not in ("snapshot", "snapshots")]
        return {name: _remove_snapshots(value[name]) for name in names}
    return value


def _remove_own_periods_per_year(database: Database, request: dict[str, Any]) -> dict[str, Any]:
    """Remove `series.periods_per_year` if it is the ticker's, which not every job fills in."""
    match request:
        case {"series": {"ticker": str(symbol), "periods_per_year": periods_per_year}}:
            with suppress(NotFoundError):
                if tickers.get_ticker(database, symbol)["periods_per_year"] == periods_per_year:
                    return dict(remove_field(request, ["series", "periods_per_year"]))
    return request


def _iterate_paths(value: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of each field in `value`, before its children's. Paths have no indices."""
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict):
            return
        for name, child in item.items():
            if name not in _IDENTITY_FIELDS:
                yield (*prefix, name)
                yield from _iterate_paths(child, (*prefix, name))
