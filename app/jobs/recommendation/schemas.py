"""Recommendation jobs."""

from datetime import date
from typing import Self

from pydantic import ConfigDict, Field, JsonValue, TypeAdapter, field_validator, model_validator

from volvane.app.jobs.aspi_map.schemas import AspiMapResult
from volvane.app.jobs.backtest.schemas import BacktestResult, SeriesList
from volvane.app.jobs.calibration.schemas import CalibrationResult
from volvane.app.jobs.schemas import JobResult
from volvane.app.schemas.fields import Id, Seed
from volvane.app.schemas.series import SeriesRequest
from volvane.app.schemas.trading import SingleStrategy
from volvane.core.analysis.predictive_aspi import Aspi
from volvane.core.analysis.verdict import Verdict, VerdictRule
from volvane.core.base_model import Record
from volvane.core.estimates import Estimate, Unknown
from volvane.core.trading.portfolio import Portfolio

MAX_CANDIDATES = 50

_SERIES_LIST_ADAPTER = TypeAdapter(SeriesList)


class RecommendationRequest(Record):
    """Say whether trading an asset, or several, beats holding."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"series": {"ticker": "SIMULATED-INDEX"}}]}
    )

    series: SeriesRequest | SeriesList | None = None
    """One series, or a list. A list is compared with holding its assets in equal parts."""
    calibration: Id | None = None
    """A calibration job's id, in place of a series. Its fit and its series are used."""
    strategies: list[SingleStrategy] | None = Field(
        default=None, min_length=1, max_length=MAX_CANDIDATES
    )
    """By default MACD, RSI, trend, momentum, volatility management, and that with trend."""
    portfolio: Portfolio = Portfolio()
    previous: Id | None = Field(default=None, exclude_if=lambda job_id: job_id is None)
    """The id of an earlier recommendation or fit of the same prices, to update."""
    seed: Seed = 0

    @field_validator("series", mode="before")
    @classmethod
    def _validate_series(cls, series: object) -> SeriesRequest | list[SeriesRequest] | None:
        """Select the union's member here, so that an error names only the field at fault."""
        if not isinstance(series, list):
            return None if series is None else SeriesRequest.model_validate(series)
        assets = _SERIES_LIST_ADAPTER.validate_python(series)
        return assets[0] if len(assets) == 1 else assets

    @model_validator(mode="after")
    def _validate_source_and_portfolio(self) -> Self:
        if (self.series is None) == (self.calibration is None):
            raise ValueError("Give a series or a calibration, and not both")
        if self.calibration and self.previous:
            raise ValueError("A calibration is used as it is: give previous with a series")
        if self.portfolio.invested_share is None:
            raise ValueError("A recommendation needs a number for portfolio.invested_share")
        return self


class PaperAnswer(Record):
    """What the source paper's rule says: active if ASPI against idle cash is above one half."""

    answer: Verdict
    reason: str


class Candidate(Record):
    """One strategy on the history, net of costs, and on simulated paths."""

    label: str
    alpha: Estimate | None = None
    """A year, over `beta` times holding."""
    beta: float | None = None
    alpha_t: float | None = None
    alpha_p_value: float | None = None
    """One-sided, allowing for all the strategies tried."""
    beats_holding: bool | None = None
    """Whether it passes the rule `alpha`. Null under the rule `timing`."""
    timing_t: float | None
    timing_p: float | None
    extra_growth: Estimate
    """A year, over a constant mix with the same mean exposure."""
    timing_skill: bool
    aspi: Aspi | None
    """On the request's terms, with Monte Carlo intervals. Null for supplied weights or a list."""


class MovingDrift(Record):
    """The test for a drift that moves, which is what timing would feed on."""

    detected: bool
    likelihood_ratio: float
    p_value: float
    half_life_years: Estimate | Unknown
    signal_ratio: Estimate
    current_drift: Estimate


class Evidence(Record):
    """What the verdict rests on."""

    strategies: list[Candidate]
    strategies_tried: int
    critical_t: float
    """The `timing_t` that `timing_skill` needs, given the number tried."""
    best_strategy: str | None
    """The one that the reason describes."""
    years: float
    tested_years: float | None = None
    """`years` less the stretches of stale prices."""
    copies: int | None = None
    """The number of resampled histories. Sampling stops early once the best is clearly luck."""
    moving_drift: MovingDrift

    def get_best_candidate(self) -> Candidate | None:
        """Return the candidate named `best_strategy`, or None if none could be tested."""
        return next((entry for entry in self.strategies if entry.label == self.best_strategy), None)

    def get_p_value(self) -> float | None:
        """Return the p-value of the verdict, which is that of the best candidate."""
        best = self.get_best_candidate()
        return best.alpha_p_value if best else None


class SimulationBasis(Record):
    """The fit that `aspi` and `map` were simulated from. An update may reuse earlier ones."""

    last_date: date | None
    parameters: dict[str, float]
    cash_rate: float
    mean_exposure: float
    """Of the paper's strategy on those paths."""


class RecommendationResult(JobResult):
    """The verdict, and all the work behind it."""

    verdict: Verdict
    """Active only on evidence that a strategy beat holding for its risk, net of costs."""
    verdict_rule: VerdictRule = "timing"
    """`alpha`, or `timing` for a result of the earlier rule, which ignored risk and cash."""
    reason: str
    paper_answer: PaperAnswer
    aspi: Aspi
    """Of the paper's experiment. Intervals cover the parameters' uncertainty, the drift's too."""
    evidence: Evidence
    calibration: CalibrationResult
    """For a list of series, the fit of their equally weighted index."""
    calibration_request: dict[str, JsonValue] | None
    """The request of `calibration`, if that is an earlier job's fit or the fit of an index."""
    backtest: BacktestResult
    map: AspiMapResult | None
    """The paper's map around this asset. Null if the calibration's model has no jumps."""
    simulation_basis: SimulationBasis | None = None
    seed: int
