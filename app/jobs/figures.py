"""The headline figures of a result, from which a batch builds its table."""

from typing import Literal, NamedTuple

from volvane.core.estimates import Estimate

type FigureFormat = Literal["text", "count", "number", "decimal", "percent", "p_value"]
type FigureValue = Estimate | float | str | None

# A batch controls the false discovery rate of a job type that has figures with both these names.
VERDICT = "verdict"
P_VALUE = "p_value"


class Figure(NamedTuple):
    """One figure of a result.

    Attributes:
        name: Its column in a table. An `Estimate` adds `{name}_lower` and `{name}_upper`.
        label: Its heading in a report.
        value: None if it is undefined.
        format: How a report writes it.
    """

    name: str
    label: str
    value: FigureValue
    format: FigureFormat = "text"
