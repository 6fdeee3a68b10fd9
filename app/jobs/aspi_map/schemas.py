"""ASPI map jobs."""

from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, Field, StrictInt, ValidationInfo, field_validator, model_validator

from volvane.app.jobs.schemas import JobResult
from volvane.app.schemas.assets import MultiAssetRequest
from volvane.app.schemas.fields import Id
from volvane.app.schemas.model_selection import MAX_STEPS
from volvane.app.schemas.models import EXAMPLE_PARAMETERS
from volvane.app.schemas.trading import (
    PAPER_INVESTED_FRACTION,
    Preset,
    SingleStrategy,
    validate_portfolio,
)
from volvane.core.base_model import Count, Number, Record
from volvane.core.estimates import Estimate
from volvane.core.models import MODELS
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.base import Strategy

Matrix = list[list[float]]  # [y][x]


class Axis(Record):
    """A parameter of the model, the strategy or the portfolio, and the values to try.

    It can also be `correlation` or `initial_volatility`.
    """

    parameter: Id
    values: list[StrictInt | Number] = Field(min_length=1, max_length=1000, fail_fast=True)

    def contains(self, value: float) -> bool:
        """Return whether `value` lies between the smallest and the largest of `values`."""
        return min(self.values) <= value <= max(self.values)


class AspiMapRequest(MultiAssetRequest):
    """Map how often a strategy beats holding."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "parameters": EXAMPLE_PARAMETERS,
                    "x": {"parameter": "mu", "values": [-0.1, 0, 0.1, 0.2, 0.3, 0.4, 0.5]},
                    "y": {"parameter": "jump_intensity", "values": [0, 2, 4, 6, 8, 10]},
                    "preset": "paper",
                }
            ]
        }
    )

    x: Axis
    y: Axis | None = None
    preset: Preset | None = None
    """The source paper's indicators, terms and Euler scheme, as defaults, with 20% invested."""
    strategy: SingleStrategy = Field(default="macd")  # type: ignore[assignment]
    portfolio: Portfolio = Field(default_factory=dict)  # type: ignore[assignment]
    paths: Count = Field(default=1000, ge=2, le=1_000_000)
    steps: Count = Field(default=1134, ge=1, le=MAX_STEPS)
    marks: list[Id] = Field(default_factory=list, max_length=100)
    """Calibration jobs to place on the map, beside any `calibration` of its own."""

    @model_validator(mode="before")
    @classmethod
    def _move_invested_share_into_portfolio(cls, values: Any) -> Any:
        """Accept `invested_share` as a top-level field."""
        if not isinstance(values, dict):
            return values
        values = dict(values)
        if "invested_share" in values and isinstance(values.setdefault("portfolio", {}), dict):
            values["portfolio"] = values["portfolio"] | {
                "invested_share": values.pop("invested_share")
            }
        return values

    @model_validator(mode="before")
    @classmethod
    def _fill_parameters_from_axes(cls, values: Any) -> Any:
        """Default each parameter that is an axis to that axis' first value."""
        with suppress(LookupError, TypeError, AttributeError):  # field validation reports these
            models = [MODELS[values["model"]]] if values.get("model") else MODELS.values()
            names = {name for model in models for name in model.example_parameters}
            axes = [values[axis_name] for axis_name in ("x", "y") if values.get(axis_name)]
            first_values = {
                axis["parameter"]: axis["values"][0] for axis in axes if axis["parameter"] in names
            }
            return values | {"parameters": first_values | values["parameters"]}
        return values

    @field_validator("strategy")
    @classmethod
    def _validate_strategy(cls, strategy: Strategy) -> Strategy:
        if not strategy.supports_resampling:
            raise ValueError(f"{strategy.name} cannot run on simulated paths; use a backtest")
        return strategy

    @field_validator("portfolio", mode="before")
    @classmethod
    def _apply_preset(cls, values: object, info: ValidationInfo) -> Portfolio:
        portfolio = validate_portfolio(values, info.data.get("preset"), PAPER_INVESTED_FRACTION)
        if portfolio.invested_share is None:
            raise ValueError("A map needs a number for invested_share")
        return portfolio

    @property
    def axes(self) -> dict[str, Axis]:
        """Return the axes that the map has."""
        return {"x": self.x} | ({"y": self.y} if self.y else {})


class ByBenchmark(Record):
    """A grid for each benchmark."""

    idle_cash: Matrix
    fully_invested: Matrix
    same_exposure: Matrix
    same_risk: Matrix | None = None
    """Null in results from before this benchmark existed."""

    @property
    def grids(self) -> dict[str, Matrix]:
        """Return the grids that the result has, by name."""
        return {name: matrix for name, matrix in self if matrix is not None}


class ByPortfolio(ByBenchmark):
    """A grid for each benchmark, and for the strategy."""

    active: Matrix


class Mark(Record):
    """A calibration's place on the map. An axis that is not one of its parameters is null."""

    calibration: str | None
    """Null for a recommendation's own fit."""
    ticker: str | None
    x: Estimate | None
    y: Estimate | None
    inside: bool


class AspiMapResult(JobResult):
    """Grids are indexed [y][x], and have one row if there is no y."""

    x: Axis
    y: Axis | None
    aspi: ByBenchmark
    """The share of paths on which the strategy ends richer than the benchmark."""
    standard_error: ByBenchmark
    growth: ByPortfolio
    """The mean of ln(final / initial wealth) a year."""
    growth_standard_error: ByPortfolio
    mean_exposure: Matrix
    marks: list[Mark]
    drift: Estimate | None = None
    """The calibration's realised return a year, or its latest rate, if the paths earn that."""
    assets: list[str] = Field(default_factory=list)
    """The labels of the assets, if there are several."""
    paths: int
    seed: int
