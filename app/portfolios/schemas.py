"""Holdings, risk limits and the definition of a stored portfolio."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, StrictBool, model_validator

from volvane.app.schemas.fields import Symbol
from volvane.app.schemas.series import SeriesRequest
from volvane.core.base_model import Count, Number, Record

MAX_HOLDINGS = 2000
MAX_RISK_LIMITS = 20
CASH_LABEL = "Cash"
# A name is one segment of a URL path, and a cell of CSV files, where = + - @ start a formula.
PORTFOLIO_NAME_PATTERN = r"^[^=+@./\\\x00-\x20-]([^/\\\x00-\x1f]{0,78}[^/\\\x00-\x20])?$"
LABEL_PATTERN = r"^[^=+@\x00-\x20-][^\x00-\x1f]*$"

PortfolioName = Annotated[str, Field(pattern=PORTFOLIO_NAME_PATTERN, examples=["Balanced"])]
Currency = Annotated[str, Field(pattern="^[A-Za-z]{3}$", examples=["USD"])]
PortfolioValue = Annotated[Number, Field(gt=0, le=1e18)]
_Quantity = Annotated[Number, Field(ge=-1e18, le=1e18)]


def _declare_omitted_default(default: object = None) -> Any:
    """Declare a field that is omitted from serialization while it is `default`."""
    return Field(default=default, exclude_if=lambda value: value is default)


class Holding(Record):
    """One position: a `ticker`, a `series` or `cash`, sized by `weight` or by `units`."""

    ticker: Symbol | None = _declare_omitted_default()
    """Short for a `series` that has only this ticker."""
    series: SeriesRequest | None = _declare_omitted_default()
    cash: StrictBool = _declare_omitted_default(default=False)
    """Whether this is cash, whose only risk is its `exchange_rate`."""
    weight: _Quantity | None = _declare_omitted_default()
    """The fraction of the portfolio's value; negative for a short position."""
    units: _Quantity | None = _declare_omitted_default()
    """The number of shares, or the amount of cash; negative for a short position or a loan."""
    exchange_rate: SeriesRequest | None = _declare_omitted_default()
    """For a holding in another currency: the price of that currency in the portfolio's."""
    invert_exchange_rate: StrictBool = _declare_omitted_default(default=False)
    """Whether `exchange_rate` is quoted the other way, as USDJPY is for a portfolio in dollars."""
    label: Annotated[str, Field(max_length=100, pattern=LABEL_PATTERN)] | None = (
        _declare_omitted_default()
    )
    """The holding's name in results. By default its ticker."""

    @model_validator(mode="after")
    def _validate_alternatives(self) -> Self:
        if (self.ticker is not None) + (self.series is not None) + self.cash != 1:
            raise ValueError("Give exactly one of ticker, series and cash")
        if (self.weight is None) == (self.units is None):
            raise ValueError("Give exactly one of weight and units")
        if self.invert_exchange_rate and self.exchange_rate is None:
            raise ValueError("invert_exchange_rate goes with exchange_rate")
        return self

    @property
    def price_series(self) -> SeriesRequest | None:
        """The request for the holding's prices, or None for cash."""
        return self.series if self.ticker is None else SeriesRequest(ticker=self.ticker)

    @property
    def symbol(self) -> str | None:
        """The stored ticker that prices the holding, if any."""
        return self.series.ticker if self.series else self.ticker


def _validate_common_sizing(holdings: list[Holding]) -> list[Holding]:
    if len({holding.weight is None for holding in holdings}) > 1:
        raise ValueError("Give every holding a weight, or every holding units, not some of each")
    return holdings


Holdings = Annotated[
    list[Holding],
    Field(min_length=1, max_length=MAX_HOLDINGS),
    AfterValidator(_validate_common_sizing),
]


class RiskLimit(Record):
    """The most that one figure of a portfolio's risk report may be."""

    measure: Literal["value_at_risk", "expected_shortfall", "volatility"] = "value_at_risk"
    """Volatility is annual; the others are losses over `horizon`."""
    maximum: Annotated[Number, Field(gt=0, le=1e18)]
    unit: Literal["fraction", "money"] = "fraction"
    """Of `maximum`: 0.02 as a fraction is 2% of the portfolio's value."""
    level: Annotated[Number, Field(ge=0.5, le=0.999)] = 0.99
    """Of confidence. Volatility has none."""
    horizon: Annotated[Count, Field(ge=1, le=252)] = 1
    """Bars ahead."""

    @model_validator(mode="after")
    def _validate_fraction(self) -> Self:
        if self.unit == "fraction" and self.maximum >= 1:
            raise ValueError(
                f"A maximum of {self.maximum:g} is {self.maximum:.0%} of the portfolio's value. "
                "Write 2% as 0.02, or set unit to money"
            )
        return self

    def format_amount(self, amount: float) -> str:
        """Format `amount`, which is in `unit`."""
        return f"{amount:,.0f}" if self.unit == "money" else f"{amount:.2%}"


class PortfolioDefinition(Record):
    """What a portfolio holds, and the limits on its risk."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"holdings": [{"ticker": "SIMULATED-INDEX", "weight": 0.6}]}]
        }
    )

    holdings: Holdings
    """If weights add up to less than 1, the rest is cash."""
    value: PortfolioValue | None = None
    """In money. By default the market value of `units`, or unknown with weights."""
    percent: StrictBool | None = None
    """Whether the weights are in percent. Required if their sizes add up to more than 4."""
    limits: list[RiskLimit] = Field(default=[], max_length=MAX_RISK_LIMITS)
    """A schedule raises an event when a report passes one."""

    @model_validator(mode="after")
    def _validate_money_limits(self) -> Self:
        has_value = self.value is not None or self.holdings[0].units is not None
        if not has_value and any(limit.unit == "money" for limit in self.limits):
            raise ValueError("A limit in money needs the portfolio's value")
        return self

    @property
    def symbols(self) -> list[str]:
        """The distinct tickers of the holdings and of their exchange rates."""
        symbols = [holding.symbol for holding in self.holdings]
        symbols += [rate.ticker for holding in self.holdings if (rate := holding.exchange_rate)]
        return [symbol for symbol in dict.fromkeys(symbols) if symbol is not None]
