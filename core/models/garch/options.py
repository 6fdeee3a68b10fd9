"""The options of GARCH's method `mle`."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from volvane.core.base_model import Count, Number, Record
from volvane.core.models.garch import dynamics
from volvane.core.models.garch.parameters import LAGGED_FAMILIES, MAX_DELTA, MAX_ORDER, MIN_DELTA
from volvane.core.models.garch.specification import Specification, build_parameter_rows

_VARIANTS = {"garch": dynamics.GARCH, "aparch": dynamics.APARCH, "egarch": dynamics.EGARCH}
_ERRORS = {
    "normal": dynamics.NORMAL,
    "student_t": dynamics.STUDENT_T,
    "skew_t": dynamics.SKEW_T,
    "ged": dynamics.GED,
}


class GarchOptions(Record):
    """Options of GARCH's method `mle`."""

    variant: Literal["garch", "egarch", "aparch"] = "garch"
    """The recursion is in the variance, in its logarithm, or in a power of the volatility."""
    p: Count = Field(default=1, ge=1, le=MAX_ORDER)
    """The number of alphas."""
    q: Count = Field(default=1, ge=0, le=MAX_ORDER)
    """The number of betas."""
    gjr: StrictBool | None = None
    """Give each alpha a gamma, so that a fall counts differently. Default: egarch and aparch do."""
    delta: Number | None = Field(default=None, ge=MIN_DELTA, le=MAX_DELTA)
    """Fixes the power of aparch, which is otherwise estimated. 1 gives TARCH."""
    errors: Literal["normal", "student_t", "skew_t", "ged"] = "normal"
    """The distribution of the errors: skew_t is Hansen's, and ged the generalised error one."""
    mean: Literal["constant", "zero"] = "constant"
    starts: Count = Field(default=4, ge=1, le=100)
    standard_errors: Literal["robust", "hessian"] = "robust"
    """Those that the intervals use. The diagnostics hold both."""

    @model_validator(mode="after")
    def _resolve_variant_options(self) -> Self:
        if self.delta is not None and self.variant != "aparch":
            raise ValueError(f"delta applies to the variant aparch, but variant is {self.variant}")
        if self.gjr is None:  # stored requests and results state every default
            vars(self)["gjr"] = self.variant != "garch"
        return self

    @property
    def specification(self) -> Specification:
        """The terms of the model that these options select."""
        return Specification(
            p=self.p,
            q=self.q,
            has_gammas=bool(self.gjr),
            variant=dynamics.TARCH if self.delta == 1 else _VARIANTS[self.variant],
            errors=_ERRORS[self.errors],
            has_mean=self.mean != "zero",
            fixed_power=float(self.delta or 0) if self.variant == "aparch" else 2.0,
        )


def get_study_options(true_parameters: Mapping[str, float]) -> dict[str, Any]:
    """Return the options whose specification has the same terms as `true_parameters`."""
    max_lags = dict.fromkeys(LAGGED_FAMILIES, 0)
    for name in true_parameters:
        family, _, lag = name.partition("_")
        if family in max_lags:
            max_lags[family] = max(max_lags[family], int(lag))
    (variant, errors, *_), _ = build_parameter_rows(true_parameters)
    return {
        "variant": next((name for name, code in _VARIANTS.items() if code == variant), "aparch"),
        "p": max(max_lags["alpha"], max_lags["gamma"]),
        "q": max_lags["beta"],
        "gjr": max_lags["gamma"] > 0,
        "errors": next(name for name, code in _ERRORS.items() if code == errors),
    }
