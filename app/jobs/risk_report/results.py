"""The result of a risk report."""

from datetime import date

from volvane.app.jobs.schemas import JobResult
from volvane.app.portfolios.limits import LimitCheck
from volvane.core.analysis.forecast import Horizon
from volvane.core.analysis.portfolio_risk.measures import PortfolioHorizon
from volvane.core.analysis.var_backtest import RiskBacktest
from volvane.core.base_model import Record
from volvane.core.estimates import Estimate


class HoldingSummary(Record):
    """A holding on its own."""

    label: str
    weight: float
    volatility: float
    """Annual, for the next bar, in the portfolio's currency."""
    assets: list[tuple[int, int]]
    """Pairs of an index in the result's `assets` and a sign. Its price is their product."""


class AssetModel(Record):
    """The volatility model of one distinct price or exchange rate."""

    label: str
    model: str
    """The request's, or `moving_mean` for a money-market series."""
    parameters: dict[str, float]
    """With the state after the last close. Empty if the volatility is taken as constant."""
    volatility: float
    """Annual, for the next bar."""
    realised_drift: Estimate
    observations: int
    last_close: float | None


class CorrelationModel(Record):
    """Each bar, Q becomes (1 - a - b) times its long-run value, plus a z z', plus b Q."""

    a: Estimate
    b: Estimate
    lag_autocorrelation: float
    """The portfolio's autocorrelation that is due to markets closing at different hours."""


class Diversification(Record):
    """How far the holdings offset each other over the next bar. Null if there is no risk."""

    undiversified_volatility: float
    """Annual: the portfolio's volatility if all holdings lost together."""
    ratio: Estimate | None
    """That volatility over the portfolio's. 1 is no diversification."""
    effective_holdings: float | None
    """The number of equal contributions to expected shortfall that would be as concentrated."""


class ScenarioResult(Record):
    """The portfolio under one scenario. The table `scenarios` has each holding's part."""

    name: str
    start: date | None
    end: date | None
    loss: Estimate
    """A fraction of the portfolio's value; negative for a gain."""
    money: float | None
    estimated_weight: float
    """The fraction of the gross weight whose move was estimated from the other assets."""


class TradeResult(Record):
    """The portfolio after a proposed trade."""

    name: str
    weights: dict[str, float]
    turnover: float
    """The sum of the sizes of the weights' changes."""
    horizons: list[Horizon]


class HoldingChange(Record):
    """The change in one holding's contribution to expected shortfall, and its two causes."""

    label: str
    previous_weight: float
    weight: float
    from_weights: float
    """The part due to the changes of all weights."""
    from_market: float
    """The change that there would have been at the earlier weights."""


class RiskChange(Record):
    """What changed since an earlier report, at one horizon and level."""

    previous: str
    previous_date: date | None
    horizon: int
    level: float
    volatility: float
    """The new figure less the earlier one, like the next two."""
    value_at_risk: float
    expected_shortfall: float
    holdings: list[HoldingChange]
    """Their changes add up to `expected_shortfall`."""


class RiskReportResult(JobResult):
    """A portfolio's risk. Losses are fractions of its value, unless they are named money."""

    portfolio: str | None
    value: float | None
    last_date: date | None
    horizons: list[PortfolioHorizon]
    holdings: list[HoldingSummary]
    diversification: Diversification
    limits: list[LimitCheck]
    change: RiskChange | None
    scenarios: list[ScenarioResult]
    trades: list[TradeResult]
    backtest: RiskBacktest | None
    """Of today's weights. Null if `holdout` is 0, the history is too short or there is no risk."""
    assets: list[AssetModel]
    """In the order of the table `correlations`."""
    moving_mean: bool = False
    """Whether a moving mean predicted a money-market asset, in the report or in its backtest."""
    correlation: CorrelationModel
    observations: int
    """The number of past bars that give the tails."""
    periods_per_year: float
    paths: int
    seed: int
