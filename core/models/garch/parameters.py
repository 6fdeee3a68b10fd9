"""The schemas of GARCH's parameters, whose number depends on the orders.

The names select the model. `log_omega` in place of `omega` selects EGARCH, and `delta` APARCH.
`nu` selects t errors, which `lambda` skews, and `ged_shape` selects generalised errors.
"""

import re
from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import ConfigDict, Field, model_validator

from volvane.core.base_model import Number, Record
from volvane.core.simulation.log_return_generator import ReturnUnit

MAX_ORDER = 30
MIN_DELTA = 0.05
MAX_DELTA = 4.0
LAGGED_FAMILIES = ("alpha", "gamma", "beta")  # in the order of a lag's columns
_MAX_WEIGHT = 10
_MAX_CARRY = 1e16
_UNLAGGED_RANGES = {
    "log_omega": (-100, 100),
    "delta": (MIN_DELTA, MAX_DELTA),
    "lambda": (-0.999, 0.999),
    "ged_shape": (0.2, 500),
}


class GarchParameters(Record):
    """Parameters for one bar, in the returns' unit. Add alpha_2, beta_2, gamma_1... at will.

    Add nu for t errors, and lambda to skew them, or ged_shape for generalised errors. Add delta for
    APARCH, or give log_omega in place of omega for EGARCH.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number]
    families: ClassVar[tuple[str, ...]] = LAGGED_FAMILIES

    mu: Number = Field(default=0, ge=-1e4, le=1e4)
    """The mean log return."""
    omega: Number | None = Field(default=None, gt=0, le=1e8)
    """The constant of the variance."""
    alpha_1: Number = Field(ge=-_MAX_WEIGHT, le=_MAX_WEIGHT)
    """The weight of the last squared shock. gamma_1 adds to it after a fall."""
    beta_1: Number | None = Field(default=None, ge=0, le=1)
    """The weight of the last variance."""

    @model_validator(mode="after")
    def _validate_extra_parameters(self) -> Self:
        values = self.model_dump(exclude_none=True)
        for name in ("alpha_1", *(self.model_extra or {})):
            if name == "nu":
                if not 2 < values[name] <= 1e4:
                    raise ValueError(
                        "nu, the degrees of freedom, must be above 2 and at most 10000"
                    )
            elif name in _UNLAGGED_RANGES:
                _validate_range(name, values[name], *_UNLAGGED_RANGES[name])
            else:
                self._validate_lagged_parameter(name, values)
        _validate_combination(values)
        beta_sum = sum(value for name, value in values.items() if name.startswith("beta"))
        if beta_sum > 1 + 1e-9:
            raise ValueError(
                f"The betas sum to {beta_sum:.10g}; the maximum is 1, or the variance diverges"
            )
        return self

    def _validate_lagged_parameter(self, name: str, values: Mapping[str, float]) -> None:
        """Raise `ValueError` unless `name` is `<family>_<lag>` and `values[name]` is in range."""
        match = re.fullmatch(rf"({'|'.join(self.families)})_([1-9][0-9]?)", name)
        if not match or int(match[2]) > MAX_ORDER:
            raise ValueError(
                f"{name[:40]} is unknown. Lags are named like alpha_2, up to {MAX_ORDER}"
            )
        family, lag = match.groups()
        value = values[name]
        max_value = _MAX_CARRY if family == "carry" else _MAX_WEIGHT
        if "log_omega" in values and family != "beta":
            _validate_range(name, value, -max_value, max_value)
        elif family != "gamma":
            _validate_range(name, value, 0, max_value)
        elif "delta" in values:
            _validate_range(name, value, -1, 1)
        else:
            _validate_range(
                f"alpha_{lag} + {name}", value + values.get(f"alpha_{lag}", 0), 0, max_value
            )


class GarchStart(GarchParameters):
    """The parameters of GARCH, and the initial state of a simulation.

    carry_k is omega plus the contribution of earlier bars to the recursion at bar k + 1. By default
    the earlier bars have the variance of the first bar.
    """

    families: ClassVar[tuple[str, ...]] = (*LAGGED_FAMILIES, "carry")

    v0: Number | None = Field(default=None, gt=0, le=1e12)
    """The variance of the first bar. By default the long-run variance."""
    return_unit: ReturnUnit = 1


def _validate_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise ValueError(f"{name} is {value:g}; it must be between {minimum:g} and {maximum:g}")


def _validate_combination(values: Mapping[str, float]) -> None:
    """Raise `ValueError` unless the names in `values` select one variant and one distribution."""
    if "omega" not in values and "log_omega" not in values:
        raise ValueError("omega is required, or log_omega for EGARCH")
    for first, second in (("omega", "log_omega"), ("delta", "log_omega"), ("nu", "ged_shape")):
        if first in values and second in values:
            raise ValueError(f"{first} and {second} belong to different models; give one of them")
    if "lambda" in values and "nu" not in values:
        raise ValueError("lambda skews t errors, so it needs nu, their degrees of freedom")
