"""The members of the ensemble, and the names and schemas of their parameters and states."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, create_model

from volvane.core.base_model import Number, Record
from volvane.core.models.ensemble.dynamics import (
    BARS_PER_WEEK,
    COLUMN_COUNT,
    MAX_COMPONENT,
    MAX_LOG_ODDS,
    MU,
    SCORE_DRIVEN_POWER,
)
from volvane.core.numerics.arrays import FloatArray
from volvane.core.simulation.log_return_generator import ReturnUnit

STATE_PREFIX = "next_"
SEASON_NAMES = tuple(f"next_season_{day}" for day in range(1, BARS_PER_WEEK + 1))
MEAN_STATE_NAMES = ("next_mean_fast", "next_mean_slow")


class _Column(NamedTuple):
    """A parameter in a request: its inclusive bounds, and whether it may be omitted as zero."""

    name: str
    minimum: float
    maximum: float
    description: str
    is_optional: bool = True


# In the order of a parameter row.
COLUMNS = (
    _Column("omega", -30, 10, "The log of the long-run volatility of a bar.", is_optional=False),
    _Column("phi_slow", 0, 1, "The persistence of the slow component.", is_optional=False),
    _Column("phi_fast", 0, 1, "The persistence of the fast component.", is_optional=False),
    _Column("a_slow", 0, 1, "The slow response to the size of a return.", is_optional=False),
    _Column("a_fast", 0, 1, "The fast response to the size of a return.", is_optional=False),
    _Column("b_slow", -1, 1, "The slow response to a fall."),
    _Column("b_fast", -1, 1, "The fast response to a fall."),
    _Column("nu", 2.01, 1e4, "The degrees of freedom of the errors.", is_optional=False),
    _Column("lambda", -0.99, 0.99, "The skew of the errors. Below zero, falls are larger."),
    _Column("g_slow", 0, 1, "The slow response to the bar's range."),
    _Column("g_fast", 0, 1, "The fast response to the bar's range."),
    _Column("offset", -5, 5, "The usual log ratio of the range's volatility to the return's."),
    _Column("mu", -1e4, 1e4, "The mean log return of a bar."),
    _Column("rho_fast", -1, 1, "The response of the mean to the last return."),
    _Column("rho_slow", -1, 1, "The response of the mean to the last dozen returns."),
    _Column("weekly", 0, 1, "The learning rate of the volatility of each day of a seven-bar week."),
)
_H0 = _Column("h0", -30, 10, "The log volatility of the fitted series' first bar. Default: omega.")


class Member(NamedTuple):
    """One of the ensemble's volatility models.

    Attributes:
        name: Its name in results.
        prefix: The prefix of its parameters' names.
        power: The power of sigma that its recursion is in.
    """

    name: str
    prefix: str
    power: int

    @property
    def parameter_names(self) -> list[str]:
        """The public name of each column that this member uses."""
        column_count = COLUMN_COUNT if self.power == SCORE_DRIVEN_POWER else MU
        return [self.prefix + column.name for column in COLUMNS[:column_count]]

    def get_state_name(self, state: str) -> str:
        """Return the public name of this member's `state`: "slow", "fast" or "log_odds"."""
        return f"{STATE_PREFIX}{self.prefix}{state}"

    def build_rows(
        self, values: Mapping[str, float | FloatArray], row_count: int = 1
    ) -> FloatArray:
        """Arrange `values` as (`row_count`, COLUMN_COUNT), with zeros for those that are absent."""
        rows = np.zeros((row_count, COLUMN_COUNT))
        for column, name in enumerate(self.parameter_names):
            rows[:, column] = values.get(name, 0.0)
        return rows


type Members = tuple[Member, ...]
"""The members of a model. The first is the score-driven one, which supplies the mean."""

SCORE_DRIVEN_MEMBERS: Members = (Member(name="score_driven", prefix="", power=SCORE_DRIVEN_POWER),)
ENSEMBLE_MEMBERS: Members = (
    *SCORE_DRIVEN_MEMBERS,
    Member(name="tarch", prefix="tarch_", power=1),
    Member(name="gjr", prefix="gjr_", power=2),
)


def _build_field(column: _Column) -> tuple[Any, Any]:
    limits: dict[str, Any] = {"ge": column.minimum, "le": column.maximum}
    if column.is_optional:
        return Number | None, Field(default=None, description=column.description, **limits)
    return Number, Field(description=column.description, **limits)


def _list_states(members: Members) -> list[_Column]:
    """Return the initial states of a simulation of `members`, which are zero by default."""
    states = [_Column(name, -1e4, 1e4, "A state of the mean.") for name in MEAN_STATE_NAMES]
    max_component = 2 * MAX_COMPONENT
    states += [
        _Column(name, -MAX_COMPONENT, MAX_COMPONENT, "That bar's weekly term of log volatility.")
        for name in SEASON_NAMES
    ]
    for member in members:
        for component in ("slow", "fast"):
            description = f"The {component} component of the first bar's log volatility."
            name = member.get_state_name(component)
            states.append(_Column(name, -max_component, max_component, description))
    for member in members[1:]:
        description = "The log of this member's weight over the score-driven member's."
        name = member.get_state_name("log_odds")
        states.append(_Column(name, -MAX_LOG_ODDS, MAX_LOG_ODDS, description))
    return states


def build_schemas(title: str, members: Members) -> tuple[type[Record], type[Record]]:
    """Return the schema of the parameters of `members`, and the one that adds an initial state."""
    parameter_fields: dict[str, Any] = {
        name: _build_field(column)
        for member in members
        for name, column in zip(member.parameter_names, COLUMNS, strict=False)
    }
    parameter_fields["h0"] = _build_field(_H0)
    parameter_schema = create_model(
        f"{title}Parameters",
        __base__=Record,
        __doc__="Parameters for one bar, in the returns' unit. Optional ones default to zero.",
        **parameter_fields,
    )
    state_fields: dict[str, Any] = {
        column.name: _build_field(column) for column in _list_states(members)
    }
    variance_description = "The variance of the first bar. By default that of the other states."
    start_schema = create_model(
        f"{title}Start",
        __base__=parameter_schema,
        __doc__="The parameters, and the initial state of a simulation.",
        v0=(Number | None, Field(default=None, gt=0, le=1e12, description=variance_description)),
        return_unit=(ReturnUnit, 1),
        **state_fields,
    )
    return parameter_schema, start_schema
