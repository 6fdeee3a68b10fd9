"""The request fields that select several assets to simulate together."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from volvane.app.schemas.fields import Id
from volvane.app.schemas.model_selection import ModelSource, ProjectionRequest, SimulatedPathRequest
from volvane.app.schemas.models import infer_missing_model
from volvane.core.base_model import Count, Number, Record

MAX_SIMULATED_ASSETS = 500

_Row = Annotated[list[Number], Field(max_length=MAX_SIMULATED_ASSETS, fail_fast=True)]
_Matrix = Annotated[
    list[_Row], Field(min_length=1, max_length=MAX_SIMULATED_ASSETS, fail_fast=True)
]


class AssetModel(ModelSource):
    """One asset, with a `model` and its `parameters` or with a stored `calibration`."""

    label: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    """Its name in the result. By default the calibration's ticker."""
    initial_price: Number | None = Field(default=None, ge=1e-12, le=1e12)
    """By default the calibration's last close, or 100."""


class _AssetSources(Record):
    """A base class that puts these fields first, where the validator of `parameters` reads them."""

    asset_models: list[AssetModel] | None = Field(
        default=None, min_length=1, max_length=MAX_SIMULATED_ASSETS
    )
    """A model for each of several assets, in place of one model for all."""
    risk_report: Id | None = None
    """A risk report's id. Its assets keep their own models, and have its latest correlations."""


class MultiAssetRequest(SimulatedPathRequest, ProjectionRequest, _AssetSources):
    """The models of one or more assets, and their correlations."""

    assets: Count | None = Field(default=None, ge=1, le=MAX_SIMULATED_ASSETS)
    """The number of assets. By default as many as the other fields describe, or one."""
    correlation: Number | _Matrix | None = Field(default=None, examples=[0.5])
    """Of their returns: a matrix, or one number for all pairs. By default 0, or the report's."""

    @model_validator(mode="before")
    @classmethod
    def _infer_model(cls, request: Any) -> Any:
        if isinstance(request, dict) and (
            request.get("asset_models") or request.get("risk_report")
        ):
            if any(request.get(name) for name in ModelSource.model_fields):
                raise ValueError(
                    "With asset_models or risk_report each asset has its own model, so leave out "
                    "model, parameters and calibration"
                )
            return request
        return infer_missing_model(request)

    @field_validator("correlation", mode="wrap")
    @classmethod
    def _validate_correlation(cls, value: object, handler: Any, _info: ValidationInfo) -> object:
        """Give one error for the field, in place of one for each member of the union."""
        try:
            return handler(value)
        except ValueError:
            raise ValueError(
                f"Give one number, or a list of up to {MAX_SIMULATED_ASSETS} rows of numbers"
            ) from None

    @model_validator(mode="after")
    def _validate_asset_source(self) -> Self:
        if self.asset_models and self.risk_report:
            raise ValueError("Give asset_models or a risk_report, not both")
        return self
