"""Comparison jobs."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, field_validator, model_validator

from volvane.app.jobs.schemas import JobResult
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.app.schemas.fields import HoldoutFraction, RefitBars, Seed
from volvane.app.schemas.models import ModelName
from volvane.app.schemas.series import SeriesRequest
from volvane.core.analysis.residuals import Test
from volvane.core.analysis.var_backtest import Coverage
from volvane.core.base_model import Record
from volvane.core.estimates import Estimate, Unknown
from volvane.core.models import MODELS

CONFIDENCE_SET_LEVEL = 0.9

_Criterion = Literal["bic", "aic", "log_likelihood", "held_out"]


class Contender(EstimatorSelection):
    """A model to compare. By default its likelihood is maximised, as AIC and BIC assume."""

    @classmethod
    def get_default_method(cls, model_name: str) -> str:
        """Return the model's first method that maximises its likelihood."""
        methods = MODELS[model_name].methods
        return next(
            (name for name in methods if methods[name].maximizes_likelihood),
            MODELS[model_name].default_method,
        )

    @model_validator(mode="after")
    def _validate_method_uses_only_returns(self) -> Self:
        if MODELS[self.model].methods[self.method].requires_variance:
            raise ValueError(
                f"Method {self.method} fits the variance too, so it cannot be compared"
            )
        return self


class ComparisonRequest(Record):
    """Compare models on one series."""

    model_config = ConfigDict(
        validate_default=True,
        json_schema_extra={
            "examples": [{"series": {"ticker": "SIMULATED-INDEX"}, "models": ["garch", "heston"]}]
        },
    )

    series: SeriesRequest
    models: list[Contender] = Field(default=list(MODELS), min_length=1, max_length=50)  # type: ignore[arg-type]
    """Names, or objects with a model and its options. By default every model."""
    holdout: HoldoutFraction = 0.25
    """The last share of the returns, predicted by fits that have not seen them."""
    refit_bars: RefitBars | None = None
    """The bars between those fits, or 0 for one fit. By default 21, or 0 if a model is slow."""
    rank_by: _Criterion = "bic"
    """The criterion that orders the models."""
    seed: Seed = 0

    @field_validator("models", mode="before", json_schema_input_type=list[ModelName | Contender])
    @classmethod
    def _expand_model_names(cls, models: Any) -> Any:
        if not isinstance(models, list):
            return models
        return [{"model": entry} if isinstance(entry, str) else entry for entry in models]


class HeldOutScore(Record):
    """How well a model predicted each held-out return from those before it."""

    log_score: Estimate
    """The sum of the log densities. Higher is better."""
    behind_best: Estimate
    """The best model's score less this one's. Bar by bar, most of their noise cancels."""
    value_at_risk: list[Coverage]
    """Of a long position, over one bar."""
    short_value_at_risk: list[Coverage] = Field(default_factory=list)
    diebold_mariano: Test | None = None
    """Of equal log scores for this model and the best. Null for the best."""
    confidence_set_p_value: float | None = None
    """In the model confidence set, which allows for the number of models compared."""
    in_confidence_set: bool | None = None
    """Whether it is in the set that holds the truly best model with a chance of 90%."""


class ModelScore(Record):
    """One model's fit to the whole series."""

    model: str
    label: str
    """Its name in the warnings and the table."""
    method: str
    options: dict[str, JsonValue]
    log_likelihood: float
    log_likelihood_standard_error: float | None
    """Of Monte Carlo. Null where the likelihood has no such noise."""
    free_parameters: int
    aic: float
    bic: float
    delta_aic: float
    delta_bic: float
    held_out: HeldOutScore | None
    parameters: dict[str, Estimate | Unknown]


class ComparisonResult(JobResult):
    """The models, best first. All are densities of the same log returns."""

    models: list[ModelScore]
    rank_by: _Criterion | None = None
    observations: int
    held_out_observations: int
    refit_bars: int = 0
    """The bars between the refits of every model. 0 if each was fitted once."""
    first_held_out_date: date | None
    snapshot: str | None
    seed: int
