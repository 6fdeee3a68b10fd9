"""The request fields that select a model to simulate."""

from typing import Literal

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from volvane.app.schemas.fields import Id, PeriodsPerYear, Seed
from volvane.app.schemas.models import (
    ModelName,
    Parameters,
    infer_missing_model,
    validate_parameters,
)
from volvane.core.base_model import Count, Number, Record
from volvane.core.models import MODELS

MAX_STEPS = 100_000
MAX_INITIAL_VOLATILITY = 10


class ModelSource(Record):
    """A `model` with `parameters`, or a stored `calibration`."""

    model_config = ConfigDict(validate_default=True)

    calibration: Id | None = None
    """A calibration's or a recommendation's id. Paths start from its last filtered state."""
    model: ModelName | None = None
    """By default the model whose parameters are given."""
    parameters: Parameters | None = None
    """The model's parameters, and optionally its starting state, such as v0."""

    _infer_model = model_validator(mode="before")(infer_missing_model)

    @field_validator("parameters", mode="before")
    @classmethod
    def _validate_parameters(cls, values: object, info: ValidationInfo) -> object:
        if info.data.get("calibration"):
            if values is not None:
                raise ValueError("Give parameters or a calibration, not both")
            return None
        model_name = info.data.get("model")
        if model_name is None:  # `model` has its own error, or each asset has a model
            return None
        return validate_parameters(
            model_name, values, MODELS[model_name].simulator.parameter_schema
        )


class ModelRequest(ModelSource):
    """A model, and how to simulate it."""

    periods_per_year: PeriodsPerYear | None = None
    """By default the calibration's, or 252."""
    scheme: str | None = None
    """By default the model's first: see GET /v1/models."""
    seed: Seed = 0


class ProjectionRequest(ModelRequest):
    """A model to simulate forward, with its drift and the volatility at the start."""

    drift: Literal["realised", "fitted"] | None = None
    """A calibration's realised drift, with its sampling error, or its fitted one.

    By default `realised`, unless you chose the drift: in `parameters`, or in the calibration.
    """
    initial_volatility: Number | None = Field(
        default=None, gt=0, le=MAX_INITIAL_VOLATILITY, examples=[0.6]
    )
    """Start from this annual volatility (0.6 is 60%), as in a stress test."""


class SimulatedPathRequest(ModelRequest):
    """A model, and the number of bars to simulate."""

    steps: Count = Field(default=252, ge=1, le=MAX_STEPS)
