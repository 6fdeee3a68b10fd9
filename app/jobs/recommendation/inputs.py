"""Loading a recommendation's series and any earlier fit, and estimating its cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission, OutputSizeEstimate
from volvane.app.jobs.backtest.historical_backtest import HistoricalBacktest
from volvane.app.jobs.backtest.loader import load_historical_backtest
from volvane.app.jobs.calibration.estimation import Estimation
from volvane.app.jobs.calibration.previous_job import PreviousJob, load_previous_job
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.calibration.stored import (
    StoredCalibration,
    load_calibration,
    load_calibration_output,
)
from volvane.app.jobs.model_resolution import resolve_fitted_model
from volvane.app.jobs.outputs import JobOutput
from volvane.app.jobs.recommendation.paper_experiment import (
    count_candidate_paths,
    count_experiment_steps,
)
from volvane.app.jobs.recommendation.schemas import (
    MAX_CANDIDATES,
    RecommendationRequest,
    RecommendationResult,
)
from volvane.app.prices.alignment import AlignedSeries
from volvane.app.prices.cash import is_default_cash_rate, load_latest_cash_rate
from volvane.app.prices.series_loader import ResolvedSeries, resolve_series
from volvane.app.prices.standing import is_whole_history
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.app.schemas.series import SeriesRequest
from volvane.core.analysis.alpha_test import estimate_alpha_test_seconds
from volvane.core.analysis.default_candidates import build_default_candidates
from volvane.core.trading.cash import CashTicker
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.base import Strategy

_SIMULATION_SECONDS = 1.0
_SECONDS_PER_CANDIDATE_STEP = 1e-8
_FIT_BYTES_PER_RETURN = 150
_INITIAL_INDEX_LEVEL = 100


@dataclass(frozen=True, kw_only=True)
class RecommendationInputs:
    """What a recommendation runs on.

    Attributes:
        request: The request, with its series, strategies and cash resolved.
        data: The series to fit: the one asset of `backtest`, or the index of its assets.
        backtest: The candidate strategies on the series of the request, or of its calibration.
        simulated_portfolio: The request's portfolio, with a number in place of a cash ticker.
        calibration: The earlier fit that the request names, if any.
        calibration_output: That fit with its tables. The recommendation stores a copy, so that it
            does not depend on the earlier job.
        previous_job: The earlier job that the request updates.
        is_standing: Whether it judges the whole of one ticker with the default settings.
    """

    request: RecommendationRequest
    data: ResolvedSeries
    backtest: HistoricalBacktest
    simulated_portfolio: Portfolio
    calibration: StoredCalibration | None
    calibration_output: JobOutput[CalibrationResult] | None
    previous_job: PreviousJob
    is_standing: bool

    @property
    def calibration_request(self) -> dict[str, Any] | None:
        """The request that gives the fit, unless that is the `series` and `seed` of `request`."""
        if self.calibration:
            return self.calibration.request_json
        if len(self.backtest.assets) == 1:
            return None
        request = self.request.model_dump(mode="json", include={"seed", "previous"})
        return {"series": self.data.request.model_dump(mode="json"), **request}

    @property
    def comparable_recommendation(self) -> RecommendationResult | None:
        """The result of `previous_job`, if that had the same strategies, terms and seed."""
        source = self.previous_job.source
        if source is None or source.job["kind"] != "recommendation":
            return None
        # The cash rate may change daily. `SimulationBasis` holds the one that was simulated.
        excluded: dict[str, Any] = {
            "series": True,
            "calibration": True,
            "previous": True,
            "portfolio": {"cash_rate"},
        }
        previous_request = RecommendationRequest.model_validate(source.job["request"])
        if previous_request.model_dump(exclude=excluded) != self.request.model_dump(
            exclude=excluded
        ):
            return None
        return RecommendationResult.model_validate(source.job["result"])

    def build_default_estimation(self) -> Estimation:
        """Return the fit of the default model, for a request that names no calibration."""
        return Estimation(
            selection=EstimatorSelection(),
            data=self.data,
            seed=self.request.seed,
            previous=self.previous_job.fit,
        )


def load_recommendation_inputs(
    database: Database, request: RecommendationRequest
) -> RecommendationInputs:
    """Load the series of `request`, or its calibration with that calibration's series."""
    calibration = None
    series = request.series
    if series is None:
        calibration = load_calibration(database, str(request.calibration), "calibration")
        series = calibration.request.series
    backtest = load_historical_backtest(
        database,
        series if isinstance(series, list) else [series],
        request.strategies or _build_candidates,
        request.portfolio,
        max_curve_count=MAX_CANDIDATES,
    )
    resolved_series: SeriesRequest | list[SeriesRequest]
    if len(backtest.assets) == 1:
        data = backtest.assets[0]
        resolved_series = data.request
    else:
        data = _build_index(database, backtest.prices)
        resolved_series = [asset.request for asset in backtest.assets]
    data.series.validate_variation()
    data.series.validate_fractional_returns()
    resolved_fields = {
        "series": None if calibration else resolved_series,
        "strategies": backtest.strategies,
        "portfolio": backtest.portfolio,
    }
    return RecommendationInputs(
        request=request.model_copy(update=resolved_fields),
        data=data,
        backtest=backtest,
        simulated_portfolio=_resolve_simulated_portfolio(database, backtest.portfolio),
        calibration=calibration,
        calibration_output=load_calibration_output(database, calibration) if calibration else None,
        previous_job=load_previous_job(database, request.previous, EstimatorSelection()),
        is_standing=not isinstance(series, list)
        and _has_default_settings(request, backtest)
        and is_whole_history(database, series),
    )


def _has_default_settings(request: RecommendationRequest, backtest: HistoricalBacktest) -> bool:
    return (
        is_default_cash_rate(request.portfolio.cash_rate)
        and request.portfolio == Portfolio(cash_rate=request.portfolio.cash_rate)
        and backtest.strategies == _build_candidates(backtest.prices)
    )


def _build_candidates(prices: AlignedSeries) -> list[Strategy]:
    return build_default_candidates(prices.closes.shape[1] - 1, prices.periods_per_year)


def _build_index(database: Database, prices: AlignedSeries) -> ResolvedSeries:
    """Return the index whose return on each bar is the mean of the assets that have one."""
    returns = np.ma.masked_invalid(prices.closes[:, 1:] / prices.closes[:, :-1] - 1)
    closes = np.cumprod([_INITIAL_INDEX_LEVEL, *(1 + returns.mean(axis=0).filled(0))])
    request = SeriesRequest(
        closes=closes.tolist(),
        dates=None if prices.dates is None else prices.dates.cast(str).to_list(),
        periods_per_year=prices.periods_per_year,
        clean=False,
    )
    return resolve_series(database, request)


def _resolve_simulated_portfolio(database: Database, portfolio: Portfolio) -> Portfolio:
    if not isinstance(portfolio.cash_rate, CashTicker):
        return portfolio
    _, rate, _ = load_latest_cash_rate(database, portfolio.cash_rate, "portfolio.cash_rate")
    return portfolio.model_copy(update={"cash_rate": rate})


def estimate_recommendation_cost(inputs: RecommendationInputs) -> JobSubmission:
    """Validate `inputs`, and return the resolved request with its cost."""
    inputs.previous_job.validate_source()
    inputs.backtest.validate_inputs()
    cpu_seconds = inputs.backtest.estimate_cpu_seconds() + _SIMULATION_SECONDS
    cpu_seconds += _estimate_candidate_seconds(inputs)
    if not inputs.backtest.portfolio.is_cash_rate_known:  # a pass is tested again at a second rate
        cpu_seconds += estimate_alpha_test_seconds(inputs.backtest.engine)
    warnings = inputs.backtest.warnings
    if inputs.calibration:
        # The job's output repeats the calibration's warnings.
        warnings = [warning for warning in warnings if warning not in inputs.calibration.warnings]
        # This rejects a fit that cannot be simulated.
        model_name = resolve_fitted_model(inputs.calibration.result, step_count=1).name
    else:
        estimation = inputs.build_default_estimation()
        estimation.validate_problem()
        model_name = estimation.selection.model
        cpu_seconds += estimation.estimate_cpu_seconds()
    fit_bytes = _FIT_BYTES_PER_RETURN * len(inputs.data.series.log_returns)
    return JobSubmission(
        request=inputs.request,
        cpu_seconds=cpu_seconds,
        warnings=warnings,
        ticker=inputs.data.request.ticker,
        model=model_name,
        is_standing=inputs.is_standing,
        output_size=OutputSizeEstimate(
            fit_bytes + inputs.backtest.estimate_output_bytes(), "series"
        ),
    )


def _estimate_candidate_seconds(inputs: RecommendationInputs) -> float:
    """Estimate the CPU time of trading each strategy on paths of the fitted model."""
    step_count = count_experiment_steps(inputs.data.series.periods_per_year)
    asset_count = len(inputs.backtest.assets)
    seconds = 0.0
    for strategy in inputs.backtest.engine.strategies:
        bar_count = step_count + strategy.warm_up_bars
        seconds += count_candidate_paths(strategy, asset_count, step_count) * (
            _SECONDS_PER_CANDIDATE_STEP * bar_count + strategy.estimate_fit_seconds(bar_count)
        )
    return seconds
