"""Field types that several schemas share."""

from datetime import date
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, SerializeAsAny, WithJsonSchema

from volvane.app.prices.history import MAX_ROWS
from volvane.core.base_model import Count, Number, Record

SYMBOL_PATTERN = r"^[A-Za-z0-9^][A-Za-z0-9^=._:&+-]{0,39}$"
SYMBOL_RULE = "has up to 40 letters, digits and ^=._:&+-, and starts with no sign but ^"
MAX_SPLITS = 200
ID_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"


def _reject_unix_timestamp(value: object) -> object:
    """Reject a numeric `value`, which pydantic would parse as a Unix timestamp."""
    if isinstance(value, int | float) or (isinstance(value, str) and "-" not in value[1:]):
        raise ValueError("Write dates like 2024-01-31")
    return value


_Base = TypeVar("_Base")

# An instance of any subclass, which is serialized with all of that subclass's fields.
AnySubclass = Annotated[
    SerializeAsAny[_Base], WithJsonSchema({"type": "object"}, mode="serialization")
]
Symbol = Annotated[str, Field(pattern=SYMBOL_PATTERN, examples=["SIMULATED-INDEX"])]
Id = Annotated[str, Field(pattern=ID_PATTERN)]
IsoDate = Annotated[date, BeforeValidator(_reject_unix_timestamp)]
Seed = Annotated[Count, Field(ge=0, le=2**63 - 1)]
PeriodsPerYear = Annotated[float, Field(ge=1, le=1e6)]
HoldoutFraction = Annotated[Number, Field(ge=0, le=0.9)]
RefitBars = Annotated[Count, Field(ge=0, le=10_000, examples=[21])]
Closes = Annotated[list[Number | None], Field(max_length=MAX_ROWS, fail_fast=True)]
IsoDates = Annotated[list[IsoDate], Field(max_length=MAX_ROWS, fail_fast=True)]
Variance = Annotated[Number, Field(ge=0, le=1e6)]
Variances = Annotated[list[Variance], Field(max_length=MAX_ROWS + 1, fail_fast=True)]
SplitRatio = Annotated[Number, Field(ge=1e-6, le=1e6)]
Splits = Annotated[dict[IsoDate, SplitRatio], Field(max_length=MAX_SPLITS)]
Position = Annotated[int, Field(ge=1, le=MAX_ROWS)]
# Wide enough for closes that are sent by mistake, which get a more specific error.
LogReturn = Annotated[Number, Field(ge=-1e15, le=1e15)]
LogReturns = Annotated[list[LogReturn], Field(min_length=1, max_length=MAX_ROWS, fail_fast=True)]


class PageQuery(Record):
    """Which page of a list to give. A subclass's fields are filters."""

    limit: int = Field(default=50, ge=1, le=1000)
    cursor: int | None = Field(default=None, ge=1, le=2**31 - 1)
    """Set in the `next` link."""

    @property
    def filters(self) -> dict[str, Any]:
        """The filter fields that are set: the value that each listed item must have."""
        return self.model_dump(mode="json", exclude_none=True, exclude={"limit", "cursor"})
