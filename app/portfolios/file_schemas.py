"""The options and the result of parsing a file of holdings."""

from typing import Literal

from pydantic import Field

from volvane.app.portfolios.schemas import Currency, Holding, PortfolioName
from volvane.core.base_model import Record
from volvane.core.errors import Notice

type SizeType = Literal["weight", "units", "market_value"]


class HoldingsFileOptions(Record):
    """How to read a file of holdings. By default each is as the file shows."""

    size: SizeType | None = None
    """What measures each holding. A market value is in the portfolio's currency."""
    column: str | None = Field(default=None, max_length=100)
    """The column of those sizes, by label or number."""
    percent: bool | None = None
    """Whether weights without a percent sign are in percent."""
    value: float | None = Field(default=None, gt=0, le=1e18)
    """The portfolio's value in money."""
    currency: Currency | None = None
    """The portfolio's currency, if the file has several."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    sheet: str | None = Field(default=None, max_length=100)
    """A workbook's sheet, if several have holdings."""


class HoldingsReadingQuery(HoldingsFileOptions):
    """How to read a file of holdings, and which portfolio it updates."""

    portfolio: PortfolioName | None = None
    """A stored portfolio, whose exchange rates and value apply unless the file has its own."""


class HoldingsReading(Record):
    """A file's holdings, as the fields of a portfolio or a risk report. Weights are fractions."""

    holdings: list[Holding]
    value: float | None
    percent: bool | None
    """False if the leverage is so high that the weights could be taken for percent."""
    warnings: list[Notice]
