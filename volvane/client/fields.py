"""The keyword arguments of the client's methods, for type checkers and editors.

Generated from the request schemas by `make client-types`. Do not edit.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypedDict

from volvane.client.job import Job


class RecommendationFields(TypedDict, total=False):
    """The fields of a request for the job type `recommendation`."""

    calibration: str | Job | None
    """A calibration job's id, in place of a series. Its fit and its series are used."""
    strategies: Sequence[str | Mapping[str, Any]] | None
    """By default MACD, RSI, trend, momentum, volatility management, and that with trend."""
    portfolio: Mapping[str, Any]
    previous: str | Job | None
    """The id of an earlier recommendation or fit of the same prices, to update."""
    seed: int


class CalibrationFields(TypedDict, total=False):
    """The fields of a request for the job type `calibration`."""

    model: str
    method: str
    """By default the model's first that suits the job: see GET /v1/models."""
    parameters: Mapping[str, float] | None
    """For method `fixed`."""
    options: Mapping[str, Any]
    pooled_series: Sequence[Mapping[str, Any]]
    """More paths with the same parameters, for a method that reads an observed variance."""
    previous: str | Job | None
    """The id of an earlier fit of the same prices, to update in place of fitting afresh."""
    seed: int


class SimulationFields(TypedDict, total=False):
    """The fields of a request for the job type `simulation`."""

    asset_models: Sequence[Mapping[str, Any]] | None
    """A model for each of several assets, in place of one model for all."""
    risk_report: str | None
    """A risk report's id. Its assets keep their own models, and have its latest correlations."""
    calibration: str | Job | None
    """A calibration's or a recommendation's id. Paths start from its last filtered state."""
    model: str | None
    """By default the model whose parameters are given."""
    parameters: Mapping[str, float] | None
    """The model's parameters, and optionally its starting state, such as v0."""
    periods_per_year: float | None
    """By default the calibration's, or 252."""
    scheme: str | None
    """By default the model's first: see GET /v1/models."""
    seed: int
    drift: Literal["realised", "fitted"] | None
    """A calibration's realised drift, with its sampling error, or its fitted one. By default
    `realised`, unless you chose the drift: in `parameters`, or in the calibration.
    """
    initial_volatility: float | None
    """Start from this annual volatility (0.6 is 60%), as in a stress test."""
    steps: int
    assets: int | None
    """The number of assets. By default as many as the other fields describe, or one."""
    correlation: float | Sequence[Sequence[float]] | None
    """Of their returns: a matrix, or one number for all pairs. By default 0, or the report's."""
    paths: int
    initial_price: float | None
    """By default the calibration's last close, or 100. With several assets, their total value."""
    weights: Sequence[float] | None
    """Each asset's fraction of that value at the start. By default equal, or the risk report's."""
    posterior: bool
    """Give the paths the calibration's posterior draws in turn, not its point estimates."""
    keep_paths: bool | int
    """Store all the paths, or so many of the first, in the table `paths`."""


class BacktestFields(TypedDict, total=False):
    """The fields of a request for the job type `backtest`."""

    preset: Literal["paper"] | None
    """The source paper's indicators, terms and starting holdings, as defaults."""
    strategies: Sequence[str | Mapping[str, Any]]
    """By default five strategies with a short warm-up, or the preset's."""
    portfolio: Mapping[str, Any]
    keep_curves: int
    """The tables follow this many strategies, those with the highest returns."""
    common_dates: bool | None
    """Cut all assets to the dates that they share. By default only under the preset."""
    walk_forward: Mapping[str, Any] | None
    """An out-of-sample test of choosing among the strategies. By default only for a sweep."""
    seed: int
    """Of the resampled histories behind `alpha_p_value`."""


class AttributionFields(TypedDict, total=False):
    """The fields of a request for the job type `attribution`."""

    cash_rate: float | Mapping[str, Any] | Literal["unknown"] | None
    """An annual rate, or a total-return index. By default the service's cash ticker, if any."""
    lags: int | None
    """Past benchmark returns to include, for a fund with stale prices. By default as needed."""
    window_years: float
    """The length of the rolling window."""


class AspiMapFields(TypedDict, total=False):
    """The fields of a request for the job type `aspi-map`."""

    asset_models: Sequence[Mapping[str, Any]] | None
    """A model for each of several assets, in place of one model for all."""
    risk_report: str | None
    """A risk report's id. Its assets keep their own models, and have its latest correlations."""
    calibration: str | Job | None
    """A calibration's or a recommendation's id. Paths start from its last filtered state."""
    model: str | None
    """By default the model whose parameters are given."""
    parameters: Mapping[str, float] | None
    """The model's parameters, and optionally its starting state, such as v0."""
    periods_per_year: float | None
    """By default the calibration's, or 252."""
    scheme: str | None
    """By default the model's first: see GET /v1/models."""
    seed: int
    drift: Literal["realised", "fitted"] | None
    """A calibration's realised drift, with its sampling error, or its fitted one. By default
    `realised`, unless you chose the drift: in `parameters`, or in the calibration.
    """
    initial_volatility: float | None
    """Start from this annual volatility (0.6 is 60%), as in a stress test."""
    steps: int
    assets: int | None
    """The number of assets. By default as many as the other fields describe, or one."""
    correlation: float | Sequence[Sequence[float]] | None
    """Of their returns: a matrix, or one number for all pairs. By default 0, or the report's."""
    x: Mapping[str, Any]
    y: Mapping[str, Any] | None
    preset: Literal["paper"] | None
    """The source paper's indicators, terms and Euler scheme, as defaults, with 20% invested."""
    strategy: str | Mapping[str, Any]
    portfolio: Mapping[str, Any]
    paths: int
    marks: Sequence[str | Job]
    """Calibration jobs to place on the map, beside any `calibration` of its own."""


class ComparisonFields(TypedDict, total=False):
    """The fields of a request for the job type `comparison`."""

    models: Sequence[str | Mapping[str, Any]]
    """Names, or objects with a model and its options. By default every model."""
    holdout: float
    """The last share of the returns, predicted by fits that have not seen them."""
    refit_bars: int | None
    """The bars between those fits, or 0 for one fit. By default 21, or 0 if a model is slow."""
    rank_by: Literal["bic", "aic", "log_likelihood", "held_out"]
    """The criterion that orders the models."""
    seed: int


class ForecastFields(TypedDict, total=False):
    """The fields of a request for the job type `forecast`."""

    calibration: str | Job | None
    """A calibration's or a recommendation's id. Paths start from its last filtered state."""
    model: str | None
    """By default the model whose parameters are given."""
    parameters: Mapping[str, float] | None
    """The model's parameters, and optionally its starting state, such as v0."""
    periods_per_year: float | None
    """By default the calibration's, or 252."""
    scheme: str | None
    """By default the model's first: see GET /v1/models."""
    seed: int
    drift: Literal["realised", "fitted"] | None
    """A calibration's realised drift, with its sampling error, or its fitted one. By default
    `realised`, unless you chose the drift: in `parameters`, or in the calibration.
    """
    initial_volatility: float | None
    """Start from this annual volatility (0.6 is 60%), as in a stress test."""
    horizon: int | Sequence[int]
    """Bars ahead. One number also brings those of 1, 5, 10, 21, 63, 126 and 252 below it."""
    levels: Sequence[float]
    """Of confidence: 0.99 asks about the worst 1%."""
    value: float | None
    """What the position is worth, to state its losses in money too."""
    paths: int
    """The number of simulated paths."""
    holdout: float
    """The last share of the history, where a fit to the rest is backtested. 0 tests in sample."""
    refit_bars: int | None
    """The bars between the backtest's fits, or 0 for one. By default 21, or 0 for a slow model."""
    method: str | None
    """How to fit `series`. By default as a calibration does."""
    options: Mapping[str, Any] | None
    """The options of `method`."""


class RiskReportFields(TypedDict, total=False):
    """The fields of a request for the job type `risk-report`."""

    horizon: int | Sequence[int]
    """Bars ahead. One number also brings those of 1, 5, 10, 21, 63, 126 and 252 below it."""
    levels: Sequence[float]
    """Of confidence: 0.99 asks about the worst 1%."""
    value: float | None
    """The portfolio's value, to state losses in money too. By default that of its units."""
    paths: int | None
    """The number of simulated paths. By default 100,000, and as few as 20,000 for many assets."""
    holdout: float
    """The last share of the history, on which value at risk is backtested. 0 skips that."""
    refit_bars: int
    """The bars between the backtest's refits, or 0 for one fit."""
    portfolio: str | None
    """A stored portfolio, which supplies `holdings`, `value` and `limits`."""
    percent: bool | None
    """Whether the weights are in percent. Required if their sizes add up to more than 4."""
    scenarios: Sequence[Mapping[str, Any]] | None
    """By default, the well-known episodes that the prices cover."""
    trades: Sequence[Mapping[str, Any]]
    """Changes of the weights, each reported with the risk that it would leave."""
    limits: Sequence[Mapping[str, Any]]
    """The most that some of the figures may be."""
    previous: str | Job | None
    """A risk report to compare with. By default the last one of the stored `portfolio`."""
    baseline: Mapping[str, Any] | None
    """Filled in from `previous`, so that the comparison outlasts that job."""
    model: str
    """The volatility model of each asset."""
    options: Mapping[str, Any]
    """The options of that model's default method."""
    seed: int


class StudyFields(TypedDict, total=False):
    """The fields of a request for the job type `study`."""

    calibration: str | Job | None
    """A calibration's or a recommendation's id. Paths start from its last filtered state."""
    model: str | None
    """By default the model whose parameters are given."""
    parameters: Mapping[str, float] | None
    """The model's parameters, and optionally its starting state, such as v0."""
    periods_per_year: float | None
    """By default the calibration's, or 252."""
    scheme: str | None
    """By default the model's first: see GET /v1/models."""
    seed: int
    steps: int
    methods: Sequence[str] | None
    """By default the model's first."""
    options: Mapping[str, Mapping[str, Any]]
    """By method. Where they are silent, they match the parameters, as in GARCH's orders."""
    paths: int
    """The number of fits by each method."""
    pooled_paths: int
    """Paths in each fit, for methods that read the variance."""
    intervals: bool
    """Measure how often the intervals cover the truth. Without that, some methods are faster."""
    path_error: bool
    """Simulate each path again from its estimates, with the same shocks, and compare the prices."""
    initial_price: float
    shown_path: int | None
    """The path, from 0, whose true and estimated states make the table `path`."""
    policy: Mapping[str, Any]
    """Whose positions that table shows, where the drift moves. Its misspecified twin takes the
    `assumed_` settings and `policy_reversion`: by default, a third of the true reversion.
    """


class BackfillFields(TypedDict, total=False):
    """The fields of a request for the job type `backfill`."""

    model: str
    method: str
    """By default the model's first that suits the job: see GET /v1/models."""
    parameters: Mapping[str, float] | None
    """For method `fixed`."""
    options: Mapping[str, Any]
    window_years: float | None
    """A rolling window's length. By default the window grows."""
    every: Literal["week", "month", "quarter", "year"]
    """A window ends at the last close of each such period."""
    seed: int


class BatchFields(TypedDict, total=False):
    """The fields of a request for the job type `batch`."""

    kind: str
    """A job type that takes a series."""
    tickers: Sequence[str]
    request: Mapping[str, Any]
    """That job type's request. Its `series` is left out, or has only settings such as `start`."""
    snapshots: Mapping[str, Mapping[str, Any]]
    """By default each ticker's current one."""


class FileOptions(TypedDict, total=False):
    """The options for parsing a price file."""

    column: str | None
    """The price column, by label or number. By default the adjusted close or else the close."""
    date_format: str | None
    """A strptime format, such as %d/%m/%Y. Or `unix` or `excel`. By default inferred."""
    decimal: str | None
    """The decimal mark. By default as the file shows."""
    periods_per_year: float | None
    """Bars a year. By default 252, 365, 52 or 12, as the dates show."""
    date_column: str | None
    """The column of dates, by label or number, if there are several."""
    sheet: str | None
    """A workbook's sheet, if several hold prices."""
    ticker: str | None
    """One ticker of a wide or long file, as the file names it. By default the path's symbol."""
    values: Literal["prices", "returns", "percent_returns"] | None
    """What the file holds. Simple returns are compounded into an index. By default prices."""


class HoldingsFileOptions(TypedDict, total=False):
    """The options for parsing holdings."""

    size: Literal["weight", "units", "market_value"] | None
    """What measures each holding. A market value is in the portfolio's currency."""
    column: str | None
    """The column of those sizes, by label or number."""
    percent: bool | None
    """Whether weights without a percent sign are in percent."""
    value: float | None
    """The portfolio's value in money."""
    currency: str | None
    """The portfolio's currency, if the file has several."""
    decimal: str | None
    """The decimal mark."""
    sheet: str | None
    """A workbook's sheet, if several have holdings."""


class PortfolioChanges(TypedDict, total=False):
    """The fields of a portfolio to change."""

    name: str | None
    holdings: Sequence[Mapping[str, Any]] | None
    value: float | None
    """Null removes it."""
    percent: bool | None
    """Whether the weights in `holdings` are in percent."""
    limits: Sequence[Mapping[str, Any]]


class ScheduleFields(TypedDict, total=False):
    """The fields of a new schedule, other than `tickers` and `cron`."""

    name: str
    portfolios: Sequence[str]
    """The names of stored portfolios, in place of tickers."""
    timezone: str
    """Such as Europe/Warsaw."""
    provider: str | None
    """Where each run fetches the prices. Without one, it takes what is stored."""
    paused: bool
    kind: str
    """The job to run. By default a recommendation, or a risk report for portfolios."""
    request: Mapping[str, Any]
    """That job's request, without its series or portfolio."""
    model: str | None
    """Short form: the job's model, which without a `kind` is calibrated; or a `kind`."""
    method: str | None
    """Short form: the model's method."""
    options: Mapping[str, Any]
    """Short form: the method's options, or the request if `model` is a `kind`."""
    window_years: float | None
    """A rolling window's length. By default the window grows."""
    start: str | date | None
    """The first date to use."""
    seed: int
    """Unless `request` has one."""


class ScheduleChanges(TypedDict, total=False):
    """The fields of a schedule to change."""

    name: str
    tickers: Sequence[str]
    """Each gets its own job."""
    portfolios: Sequence[str]
    """The names of stored portfolios, in place of tickers."""
    cron: str
    """Minute, hour, day of the month, month and day of the week."""
    timezone: str
    """Such as Europe/Warsaw."""
    provider: str | None
    """Where each run fetches the prices. Without one, it takes what is stored."""
    paused: bool
    kind: str
    """The job to run. By default a recommendation, or a risk report for portfolios."""
    request: Mapping[str, Any]
    """That job's request, without its series or portfolio."""
    model: str | None
    """Short form: the job's model, which without a `kind` is calibrated; or a `kind`."""
    method: str | None
    """Short form: the model's method."""
    options: Mapping[str, Any]
    """Short form: the method's options, or the request if `model` is a `kind`."""
    window_years: float | None
    """A rolling window's length. By default the window grows."""
    start: str | date | None
    """The first date to use."""
    seed: int
    """Unless `request` has one."""
