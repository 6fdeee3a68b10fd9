"""The request of a risk report."""

from datetime import date
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)

from volvane.app.jobs.forecast.schemas import Horizons, RiskOptions
from volvane.app.jobs.risk_report.episodes import EPISODES
from volvane.app.portfolios.schemas import (
    LABEL_PATTERN,
    MAX_HOLDINGS,
    MAX_RISK_LIMITS,
    Holdings,
    PortfolioName,
    PortfolioValue,
    RiskLimit,
)
from volvane.app.schemas.fields import HoldoutFraction, Id, IsoDate, RefitBars, Seed
from volvane.core.analysis.portfolio_risk.margins import (
    DEFAULT_MARGIN_MODEL,
    MARGIN_MODELS,
    MarginEstimator,
)
from volvane.core.base_model import Count, Number, Record

if TYPE_CHECKING:
    EpisodeName = str
    MarginModelName = str
else:
    EpisodeName = Literal[*EPISODES]
    MarginModelName = Literal[*MARGIN_MODELS]

_MAX_SCENARIOS = 100
_MAX_TRADES = 10

_Figure = Annotated[float, Field(ge=-1e30, le=1e30)]
_Name = Annotated[str, Field(max_length=100, pattern=LABEL_PATTERN)]
_Shocks = Annotated[
    dict[str, Annotated[Number, Field(gt=-1, le=10)]], Field(min_length=1, max_length=MAX_HOLDINGS)
]
_Weights = Annotated[
    dict[str, Annotated[Number, Field(ge=-1e6, le=1e6)]],
    Field(min_length=1, max_length=MAX_HOLDINGS),
]


def _declare_optional_field() -> Any:
    """Declare a field that defaults to None, and is omitted from serialization while it is."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Scenario(Record):
    """A well-known `episode`, the period from `start` to `end`, or hypothetical `shocks`."""

    episode: EpisodeName | None = _declare_optional_field()
    start: IsoDate | None = _declare_optional_field()
    """The close before the move."""
    end: IsoDate | None = _declare_optional_field()
    shocks: _Shocks | None = _declare_optional_field()
    """Returns by holding or exchange rate: -0.2 is a fall of 20%. The other assets follow."""
    name: _Name | None = _declare_optional_field()

    @model_validator(mode="before")
    @classmethod
    def _expand_episode_name(cls, scenario: Any) -> Any:
        return {"episode": scenario} if isinstance(scenario, str) else scenario

    @model_validator(mode="after")
    def _validate_alternatives(self) -> Self:
        if bool(self.episode) + bool(self.start or self.end) + bool(self.shocks) != 1:
            raise ValueError("Give exactly one of episode, start with end, and shocks")
        if (self.start or self.end) and not (self.start and self.end and self.start < self.end):
            raise ValueError("Give both start and end, with start before end")
        return self


class ProposedTrade(Record):
    """New `weights`, or a `method` that computes them."""

    weights: _Weights | None = _declare_optional_field()
    """The fractions after the trade, by holding. Others stay; list a new asset with weight 0."""
    method: Literal["minimum_variance", "equal_risk"] | None = _declare_optional_field()
    """Divides what is now invested among the holdings other than cash, with no short position."""
    name: _Name | None = _declare_optional_field()

    @model_validator(mode="after")
    def _validate_alternatives(self) -> Self:
        if (self.weights is None) == (self.method is None):
            raise ValueError("Give exactly one of weights and method")
        return self


class BaselineHolding(Record):
    """A holding in an earlier report."""

    label: str
    weight: _Figure
    expected_shortfall: _Figure


class Baseline(Record):
    """The figures of an earlier report at one horizon and level."""

    job: Id
    last_date: date | None
    horizon: int
    level: float
    volatility: _Figure
    value_at_risk: _Figure
    holdings: list[BaselineHolding] = Field(max_length=MAX_HOLDINGS)


class RiskReportRequest(RiskOptions):
    """Report how much a portfolio can lose, and because of which holdings."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"holdings": [{"ticker": "SIMULATED-INDEX", "weight": 0.6}]}]
        }
    )

    portfolio: PortfolioName | None = None
    """A stored portfolio, which supplies `holdings`, `value` and `limits`."""
    holdings: Holdings | None = None
    """If weights add up to less than 1, the rest is cash."""
    percent: StrictBool | None = None
    """Whether the weights are in percent. Required if their sizes add up to more than 4."""
    value: PortfolioValue | None = Field(default=None, examples=[1_000_000])
    """The portfolio's value, to state losses in money too. By default that of its units."""
    horizon: Horizons = Field(default=10)  # type: ignore[arg-type]
    """Bars ahead. One number also brings those of 1, 5, 10, 21, 63, 126 and 252 below it."""
    scenarios: list[Scenario] | None = Field(default=None, max_length=_MAX_SCENARIOS)
    """By default, the well-known episodes that the prices cover."""
    trades: list[ProposedTrade] = Field(default=[], max_length=_MAX_TRADES)
    """Changes of the weights, each reported with the risk that it would leave."""
    limits: list[RiskLimit] = Field(default=[], max_length=MAX_RISK_LIMITS)
    """The most that some of the figures may be."""
    previous: Id | None = None
    """A risk report to compare with. By default the last one of the stored `portfolio`."""
    baseline: Baseline | None = None
    """Filled in from `previous`, so that the comparison outlasts that job."""
    paths: Annotated[Count, Field(ge=100, le=2_000_000)] | None = Field(  # type: ignore[assignment]
        default=None, examples=[100_000]
    )
    """The number of simulated paths. By default 100,000, and as few as 20,000 for many assets."""
    holdout: HoldoutFraction = 0.25
    """The last share of the history, on which value at risk is backtested. 0 skips that."""
    refit_bars: RefitBars = 126
    """The bars between the backtest's refits, or 0 for one fit."""
    model: MarginModelName = DEFAULT_MARGIN_MODEL
    """The volatility model of each asset."""
    options: dict[str, JsonValue] = Field(default={})
    """The options of that model's default method."""
    seed: Seed = 0

    @field_validator("options")
    @classmethod
    def _validate_options(cls, options: dict[str, JsonValue], info: ValidationInfo) -> object:
        if "model" in info.data:  # otherwise `model` has its own error
            MarginEstimator.from_name(info.data["model"], options)
        return options

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.portfolio is None and self.holdings is None:
            raise ValueError("Give holdings, or the name of a stored portfolio")
        return self

    def build_margin_estimator(self) -> MarginEstimator:
        """Return the estimator that `model` and `options` select."""
        return MarginEstimator.from_name(self.model, self.options)
