"""The client's calls on stored portfolios."""

from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any, Unpack
from urllib.parse import quote

lazy import pandas as pd

from volvane.client.connection import Connection, Json
from volvane.client.errors import RefusedError
from volvane.client.fields import HoldingsFileOptions, PortfolioChanges
from volvane.client.holdings import Holdings, convert_holdings
from volvane.client.records import build_frame

_REPORT_COLUMNS = {
    **{name: name for name in ("last_date", "value", "horizon", "level")},
    **{
        f"{name}{suffix}": f"{name}.{field}"
        for name in ("volatility", "value_at_risk", "expected_shortfall")
        for suffix, field in (("", "estimate"), ("_sd", "sd"))
    },
    **{name: name for name in ("limits", "job")},
}
_PORTFOLIO_COLUMNS = {
    "name": "name",
    **{column: f"report.{path}" for column, path in _REPORT_COLUMNS.items()},
    "is_report_stale": "is_report_stale",
}


class Portfolios:
    """The stored portfolios of one service, as an iterable of the API's JSON."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __iter__(self) -> Iterator[Json]:
        yield from self._connection.request_json("GET", "/v1/portfolios")["items"]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each portfolio, with the figures of its latest report."""
        return build_frame(self, _PORTFOLIO_COLUMNS)

    def store(
        self,
        name: str,
        holdings: Holdings,
        *,
        limits: Sequence[Mapping[str, Any]] | None = None,
        **options: Unpack[HoldingsFileOptions],
    ) -> Json:
        """Create the portfolio `name`, or replace its holdings, and return it.

        Args:
            name: The portfolio's name.
            holdings: Weights by ticker, a data frame, a file's path, or a list as the API takes it.
            limits: The limits on its risk. By default a stored portfolio keeps its own.
            **options: Its `value`, whether weights are in `percent`, and how to read a table.
        """
        fields = convert_holdings(self._connection, holdings, name, **options)
        warnings = fields.pop("warnings")
        if limits is not None:
            fields["limits"] = limits
        try:
            portfolio = self._connection.request_json("PATCH", _build_path(name), fields)
        except RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            portfolio = self._connection.request_json("PUT", _build_path(name), fields)
        return portfolio | {"warnings": portfolio["warnings"] + warnings}

    def get(self, name: str) -> Json:
        """Return the portfolio `name`."""
        return self._connection.request_json("GET", _build_path(name))

    def change(self, current_name: str, /, **fields: Unpack[PortfolioChanges]) -> Json:
        """Update `fields`, such as `limits` or `name`, of the portfolio `current_name`."""
        return self._connection.request_json("PATCH", _build_path(current_name), fields)

    def delete(self, name: str, *, force: bool = False) -> None:
        """Delete the portfolio `name`. One that is scheduled needs `force`."""
        self._connection.send_request("DELETE", _build_path(name), query={"force": force})

    def reports(self, name: str) -> pd.DataFrame:
        """Return a row for each risk report of the portfolio `name`, oldest first."""
        reports = self._connection.iterate_items(f"{_build_path(name)}/reports", limit=1000)
        return build_frame(list(reports)[::-1], _REPORT_COLUMNS)


def _build_path(name: str) -> str:
    return f"/v1/portfolios/{quote(name, safe='')}"
