"""The client of a Volvane service."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self, Unpack
from urllib.parse import quote

lazy import pandas as pd

from volvane.client import fields
from volvane.client.connection import DEFAULT_URL, Connection, Json
from volvane.client.errors import VolvaneError
from volvane.client.holdings import Holdings, convert_holdings
from volvane.client.job import Job
from volvane.client.portfolios import Portfolios
from volvane.client.records import RecordIterator, RecordList
from volvane.client.schedules import Schedules
from volvane.client.series import FilePath, Prices, Series, is_file_path, to_series_request
from volvane.client.weights import convert_target_weights

# Only the stubs make `pd.Series` generic. An alias defers evaluation, so `inspect.signature` works.
type FloatSeries = pd.Series[float]
type ConflictPolicy = Literal["replace", "append", "reject"]

_FIT_HISTORY_COLUMNS = [
    *("last_date", "parameter", "estimate", "sd", "lower", "upper"),
    *("first_date", "model", "method", "verdict", "job"),
]
_WATCHLIST_COLUMNS = {
    "symbol": "symbol",
    "verdict": "verdict",
    "verdict_alone": "recommendation.verdict",
    "p_value": "recommendation.p_value",
    "adjusted_p_value": "adjusted_p_value",
    "is_verdict_stale": "is_verdict_stale",
    "volatility": "forecast.volatility.estimate",
    "value_at_risk": "forecast.value_at_risk.estimate",
    "is_forecast_stale": "is_forecast_stale",
    "last_close": "last_close",
    "last_date": "last_date",
}
_SERIES_FIELDS = ("series", "benchmarks")
_SUBMISSION_WAIT_SECONDS = 0.2  # so that a small job takes one round trip


class Client:
    """Runs jobs on a Volvane service.

    A series is a ticker's symbol, a file's path, an array or a pandas series of closes, or a
    mapping as the API takes it. The method of each job type takes the request's fields as keywords
    and waits for the job; `submit` does not wait.

    Args:
        url: The service's URL. By default VOLVANE_URL, or else http://127.0.0.1:8000.
        api_key: By default VOLVANE_API_KEY.
        progress: Whether to show a progress bar while waiting in a terminal or a notebook.
        retries: The maximum number of retries of a request after a transient failure.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        progress: bool = True,
        retries: int = 6,
    ) -> None:
        self.connection = Connection(
            url=url or os.environ.get("VOLVANE_URL") or DEFAULT_URL,
            api_key=api_key or os.environ.get("VOLVANE_API_KEY"),
            max_retries=retries,
        )
        self.portfolios = Portfolios(self.connection)
        self.schedules = Schedules(self.connection, shows_progress=progress)
        self._shows_progress = progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def recommend(
        self,
        series: Series | Sequence[Series] | None = None,
        **request: Unpack[fields.RecommendationFields],
    ) -> Job:
        """Test whether trading beats holding, for `series` or for a `calibration`."""
        return self.run("recommendations", {"series": series, **request})

    def calibrate(self, series: Series, **request: Unpack[fields.CalibrationFields]) -> Job:
        """Fit a model to `series`."""
        return self.run("calibrations", {"series": series, **request})

    def simulate(self, **request: Unpack[fields.SimulationFields]) -> Job:
        """Simulate prices from `parameters` or from a `calibration`."""
        return self.run("simulations", request)

    def backtest(
        self, series: Series | Sequence[Series], **request: Unpack[fields.BacktestFields]
    ) -> Job:
        """Backtest strategies on `series`: one asset, or a list of assets that share their cash."""
        return self.run("backtests", {"series": series, **request})

    def attribute(
        self,
        series: Series,
        benchmarks: Series | Sequence[Series],
        **request: Unpack[fields.AttributionFields],
    ) -> Job:
        """Explain the returns of `series`, such as a fund, by one or several `benchmarks`."""
        return self.run("attributions", {"series": series, "benchmarks": benchmarks, **request})

    def aspi_map(self, **request: Unpack[fields.AspiMapFields]) -> Job:
        """Map how often `strategy` beats holding, over the parameter axes `x` and `y`."""
        return self.run("aspi-maps", request)

    def compare(self, series: Series, **request: Unpack[fields.ComparisonFields]) -> Job:
        """Fit several models to `series`, and rank them."""
        return self.run("comparisons", {"series": series, **request})

    def forecast(
        self, series: Series | None = None, **request: Unpack[fields.ForecastFields]
    ) -> Job:
        """Forecast volatility and risk from `series`, a `calibration` or `parameters`."""
        return self.run("forecasts", {"series": series, **request})

    def risk_report(
        self, holdings: Holdings | None = None, **request: Unpack[fields.RiskReportFields]
    ) -> Job:
        """Report the risk of `holdings`, or of the stored `portfolio`.

        `holdings` are weights by ticker, a file's path, a data frame, or a list as the API takes
        it, in which each `series` and `exchange_rate` may be any `Series`.
        """
        if holdings is None:
            return self.run("risk-reports", request)
        options = fields.HoldingsFileOptions(
            value=request.get("value"), percent=request.get("percent")
        )
        parsed = convert_holdings(self.connection, holdings, **options)
        warnings = parsed.pop("warnings")
        job = self.run("risk-reports", {**request, **parsed})
        job.file_warnings += warnings
        return job

    def study(self, **request: Unpack[fields.StudyFields]) -> Job:
        """Measure how well `methods` recover known parameters from simulated paths."""
        return self.run("studies", request)

    def backfill(self, series: Series, **request: Unpack[fields.BackfillFields]) -> Job:
        """Fit past windows of `series`, a stored ticker, and add the fits to its history."""
        return self.run("backfills", {"series": series, **request})

    def batch(self, kind: str, tickers: Iterable[str], **request: Any) -> pd.DataFrame:
        """Run the job type `kind`, such as `forecast`, on each of the stored `tickers`.

        `request` has that job's fields. Its `series` may hold shared settings, such as `start`.

        Returns:
            A row for each ticker, with its `status`, its `job`, its headline figures and any
            `error`. `attrs["job"]` is the id of the batch.
        """
        symbols = [tickers] if isinstance(tickers, str) else list(tickers)
        job = self.run("batches", {"kind": kind, "tickers": symbols, "request": request})
        summary = job.table("summary")
        summary.attrs["job"] = job.id
        return summary

    def submit(
        self, kinds: str, request: Mapping[str, Any], idempotency_key: str | None = None
    ) -> Job:
        """Start a job without waiting for it. Retries create no second job.

        Args:
            kinds: The job type's collection under /v1, such as `calibrations`.
            request: The request's fields. A `Job` may replace a job id, and `series` and
                `benchmarks` may be any `Series` or a list of them.
            idempotency_key: A repeated key returns the earlier job. By default a random one.
        """
        body, file_warnings = self._convert_request(request)
        if "request" in body:  # a batch's
            body["request"], file_warnings = self._convert_request(body["request"])
        headers = {
            "Prefer": f"wait={_SUBMISSION_WAIT_SECONDS}",
            "Idempotency-Key": idempotency_key or uuid.uuid4().hex,
        }
        response = self.connection.send_request("POST", f"/v1/{kinds}", body, headers=headers)
        job = self._build_job(response.json())
        job.file_warnings = file_warnings
        return job

    def run(self, kinds: str, request: Mapping[str, Any]) -> Job:
        """Submit `request` to /v1/{kinds}, and wait for the job to succeed.

        Ctrl-C cancels the job, because the caller would have no handle to it.
        """
        job = self.submit(kinds, request)
        try:
            return job.wait()
        except KeyboardInterrupt:
            with suppress(VolvaneError):
                job.cancel()
            raise

    def job(self, job_id: str) -> Job:
        """Fetch the job `job_id`."""
        path = f"/v1/jobs/{quote(job_id, safe='')}"
        return self._build_job(self.connection.request_json("GET", path))

    def jobs(self, **filters: str | None) -> RecordIterator:
        """Yield job summaries, newest first, filtered by fields such as `kind` or `ticker`."""
        return self.connection.iterate_items("/v1/jobs", **filters)

    def events(self, **filters: str | None) -> RecordIterator:
        """Yield schedules' change events, newest first, filtered by `ticker`, `kind` or `run`."""
        return self.connection.iterate_items("/v1/events", **filters)

    def read(self, path: FilePath, **options: Unpack[fields.FileOptions]) -> Prices:
        """Parse the price file `path` on the service, without storing it."""
        content = Path(path).read_bytes()
        parsed = self.connection.request_json("POST", "/v1/readings", content, **options)
        return Prices(
            dates=parsed["dates"],
            closes=parsed["closes"],
            periods_per_year=parsed["periods_per_year"],
            warnings=parsed["warnings"],
            opens=parsed["opens"],
            highs=parsed["highs"],
            lows=parsed["lows"],
        )

    def upload(
        self,
        symbol: str,
        prices: Series,
        *,
        on_conflict: ConflictPolicy | None = None,
        **options: Unpack[fields.FileOptions],
    ) -> Json:
        """Store `prices`, a file or a dated series, as the new snapshot of the ticker `symbol`.

        `on_conflict` applies if stored prices would be lost. By default they are replaced.
        """
        return self._store_prices("PUT", symbol, prices, {"on_conflict": on_conflict, **options})

    def append(
        self,
        symbol: str,
        prices: Series,
        overlap: str | None = None,
        *,
        force: bool = False,
        **options: Unpack[fields.FileOptions],
    ) -> Json:
        """Append `prices`, a file or a dated series, to the ticker `symbol`.

        `overlap`, `rescale` or `replace`, resolves dates on which they differ from the stored ones.
        `force` accepts prices whose level is far from that of the adjacent stored ones.
        """
        query = {"overlap": overlap, "force": force, **options}
        return self._store_prices("POST", symbol, prices, query)

    def import_file(
        self,
        path: FilePath,
        *,
        on_conflict: ConflictPolicy | None = None,
        **options: Unpack[fields.FileOptions],
    ) -> Json:
        """Store each ticker of `path`, a file in wide or long format, as `upload` does."""
        content = Path(path).read_bytes()
        return self.connection.request_json(
            "POST", "/v1/imports", content, on_conflict=on_conflict, **options
        )

    def rename_ticker(self, symbol: str, new_symbol: str) -> Json:
        """Rename the ticker `symbol`. Its snapshots, fits, jobs, events and schedules follow."""
        path = _build_ticker_path(symbol)
        return self.connection.request_json("PATCH", path, {"symbol": new_symbol})

    def update_splits(self, symbol: str, splits: Mapping[Any, float | None]) -> Json:
        """Add `splits`, ratios by date or ISO date, to the answers that the ticker `symbol` keeps.

        A ratio is 2 for a 2-for-1 split, 1 for a real move, or None to remove the date's answer.
        """
        ratios = {
            date.isoformat(day) if isinstance(day, date) else day: ratio
            for day, ratio in splits.items()
        }
        return self.connection.request_json("PATCH", _build_ticker_path(symbol), {"splits": ratios})

    def get_dependents(self, symbol: str) -> Json:
        """Return what depends on the ticker `symbol`."""
        return self.connection.request_json("GET", _build_ticker_path(symbol, "dependents"))

    def delete_ticker(self, symbol: str, *, force: bool = False) -> Json:
        """Delete the ticker `symbol`. Restoring the returned `snapshot` reverts the deletion.

        A ticker that is in a schedule, or is the default cash ticker, needs `force`.
        """
        return self.connection.request_json("DELETE", _build_ticker_path(symbol), force=force)

    def list_snapshots(self, symbol: str, *, deleted: bool = False) -> RecordList:
        """List the snapshots of the ticker `symbol`, or of `deleted` tickers with that symbol."""
        path = _build_ticker_path(symbol, "snapshots")
        return RecordList(self.connection.request_json("GET", path, deleted=deleted)["items"])

    def restore_snapshot(self, symbol: str, snapshot: str) -> Json:
        """Make `snapshot` the current one of the ticker `symbol`, which may have been deleted."""
        path = _build_ticker_path(symbol, "snapshots", snapshot, "restore")
        return self.connection.request_json("POST", path)

    def refresh(self, symbol: str, provider: str) -> Json:
        """Make the service fetch the whole history of the ticker `symbol` from `provider`."""
        path = _build_ticker_path(symbol, "refresh")
        return self.connection.request_json("POST", path, provider=provider)

    def watchlist(self, **query: str | bool | None) -> RecordList:
        """List the tickers with their standing results. `query` has `show`, `search` or `sort`."""
        items = self.connection.request_json("GET", "/v1/watchlist", **query)["items"]
        return RecordList(items, _WATCHLIST_COLUMNS)

    def prices(self, symbol: str, snapshot: str | None = None) -> FloatSeries:
        """Return the closes of the ticker `symbol` in `snapshot`, by default the current one."""
        path = _build_ticker_path(symbol, "prices")
        prices = self.connection.request_json("GET", path, snapshot=snapshot)
        dates = pd.DatetimeIndex(prices["dates"], name="date")
        closes: list[float] = prices["closes"]
        return pd.Series(closes, index=dates, name=symbol)

    def get_bars(self, symbol: str, snapshot: str | None = None) -> pd.DataFrame:
        """Return `prices` as the columns `open`, `high`, `low` and `close`, NaN where unknown."""
        path = _build_ticker_path(symbol, "prices")
        prices = self.connection.request_json("GET", path, snapshot=snapshot)
        columns = {name: prices[f"{name}s"] for name in ("open", "high", "low", "close")}
        dates = pd.DatetimeIndex(prices["dates"], name="date")
        return pd.DataFrame(columns, index=dates, dtype=float)

    def save_prices(self, symbol: str, path: FilePath, snapshot: str | None = None) -> None:
        """Save the ticker `symbol` in `snapshot`, by default the current one, as CSV at `path`."""
        response = self.connection.send_request(
            "GET",
            _build_ticker_path(symbol, "prices"),
            query={"format": "csv", "snapshot": snapshot},
        )
        Path(path).write_bytes(response.content)

    def parameters(self, symbol: str, model: str | None = None) -> pd.DataFrame:
        """Return the fits of `model` to the ticker `symbol`, with a row for each estimate."""
        path = _build_ticker_path(symbol, "parameters")
        fits = self.connection.request_json("GET", path, model=model, limit=10_000)["items"]
        rows = [row for fit in fits for row in _build_estimate_rows(fit)]
        return pd.DataFrame(rows, columns=_FIT_HISTORY_COLUMNS)

    def _build_job(self, raw: Json) -> Job:
        return Job(self.connection, raw, shows_progress=self._shows_progress)

    def _convert_request(self, request: Mapping[str, Any]) -> tuple[Json, list[dict[str, str]]]:
        """Return `request` as the API takes it, and the warnings from parsing its files."""
        parsed_files: list[Prices] = []
        body = {name: _replace_jobs_with_ids(value) for name, value in request.items()}
        for name in _SERIES_FIELDS:
            if (series := body.pop(name, None)) is not None:
                body[name] = self._convert_series(series, parsed_files)
        if isinstance(holdings := body.get("holdings"), list | tuple):
            body["holdings"] = [self._convert_holding(row, parsed_files) for row in holdings]
        body, weight_warnings = convert_target_weights(self.connection, body, request.get("series"))
        price_warnings = [warning for prices in parsed_files for warning in prices.warnings]
        return body, [*price_warnings, *weight_warnings]

    def _convert_holding(self, holding: Mapping[str, Any], parsed_files: list[Prices]) -> Json:
        return dict(holding) | {
            name: self._convert_series(holding[name], parsed_files)
            for name in ("series", "exchange_rate")
            if holding.get(name) is not None
        }

    def _convert_series(self, series: Any, parsed_files: list[Prices]) -> Json | list[Any]:
        """Convert `series`, or a list of them, for the API. Append its files to `parsed_files`."""
        if isinstance(series, list | tuple) and series and _is_series(series[0]):
            return [self._convert_series(element, parsed_files) for element in series]
        if is_file_path(series):
            series = self.read(series)
        if isinstance(series, Prices):
            parsed_files.append(series)
        return to_series_request(series)

    def _store_prices(
        self, method: str, symbol: str, prices: Series, options: Mapping[str, Any]
    ) -> Json:
        """Send `prices` to the ticker `symbol` with the HTTP `method`, and `options` as a query."""
        path = _build_ticker_path(symbol, "prices")
        if is_file_path(prices):
            return self.connection.request_json(method, path, Path(prices).read_bytes(), **options)
        body = to_series_request(prices)
        periods_per_year = body.pop("periods_per_year", None)
        query = {"periods_per_year": periods_per_year, **options}
        return self.connection.request_json(method, path, body, **query)


def _build_ticker_path(*segments: str) -> str:
    """Return the path under /v1/tickers of `segments`, the first of which is a symbol."""
    return "/".join(["/v1/tickers", *(quote(segment, safe="") for segment in segments)])


def _build_estimate_rows(fit: Json) -> list[Json]:
    """Return a row for each parameter of `fit`, and one for its volatility."""
    fit_columns = {name: fit[name] for name in ("model", "method", "verdict", "job")}
    fit_columns |= {name: pd.Timestamp(fit[name]) for name in ("first_date", "last_date")}
    estimates = fit["parameters"] | {"volatility": fit["volatility"]}
    return [
        fit_columns | {"parameter": name, **estimate}
        for name, estimate in estimates.items()
        if estimate
    ]


def _is_series(element: object) -> bool:
    """Return whether a list's `element` is a whole series, rather than one close."""
    return isinstance(element, Prices | os.PathLike) or hasattr(element, "__len__")


def _replace_jobs_with_ids(value: Any) -> Any:
    """Replace `value`, if it is a `Job` or a list with some, by the corresponding ids."""
    if isinstance(value, list | tuple) and any(isinstance(element, Job) for element in value):
        return [_replace_jobs_with_ids(element) for element in value]
    return value.id if isinstance(value, Job) else value
