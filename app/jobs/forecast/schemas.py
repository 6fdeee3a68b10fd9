"""Forecast jobs."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, ValidationInfo, field_validator, model_validator

from volvane.app.jobs.calibration.schemas import CalibrationRequest
from volvane.app.jobs.schemas import JobResult
from volvane.app.schemas.fields import HoldoutFraction, RefitBars
from volvane.app.schemas.model_selection import ProjectionRequest
from volvane.app.schemas.models import infer_missing_model
from volvane.app.schemas.series import SeriesRequest
from volvane.core.analysis.forecast import Horizon
from volvane.core.analysis.var_backtest import RiskBacktest
from volvane.core.base_model import Count, Number, Record
from volvane.core.estimates import Estimate, Unknown

DEFAULT_FORECAST_MODEL = "ensemble"
_STANDARD_HORIZONS = (1, 5, 10, 21, 63, 126, 252)
MIN_TAIL_PATHS = 20

_BarCount = Annotated[Count, Field(ge=1, le=10_000)]
Horizons = Annotated[list[_BarCount], Field(min_length=1, max_length=20)]


class RiskOptions(Record):
    """The horizons and levels of a forecast, and its backtest."""

    model_config = ConfigDict(validate_default=True)

    horizon: Horizons = Field(default=21)  # type: ignore[arg-type]
    """Bars ahead. One number also brings those of 1, 5, 10, 21, 63, 126 and 252 below it."""
    levels: list[Annotated[Number, Field(ge=0.5, le=0.9999)]] = Field(
        default=[0.95, 0.975, 0.99], min_length=1, max_length=10
    )
    """Of confidence: 0.99 asks about the worst 1%."""
    value: Annotated[Number, Field(gt=0, le=1e18, examples=[1_000_000])] | None = None
    """What the position is worth, to state its losses in money too."""
    paths: Count = Field(default=100_000, ge=100, le=2_000_000)
    """The number of simulated paths."""
    holdout: HoldoutFraction = 0.25
    """The last share of the history, where a fit to the rest is backtested. 0 tests in sample."""
    refit_bars: RefitBars | None = None
    """The bars between the backtest's fits, or 0 for one. By default 21, or 0 for a slow model."""

    @field_validator("horizon", mode="before", json_schema_input_type=_BarCount | Horizons)
    @classmethod
    def _add_standard_horizons(cls, horizon: Any) -> Any:
        if isinstance(horizon, list):
            return horizon
        return [
            horizon,
            *(bars for bars in _STANDARD_HORIZONS if isinstance(horizon, int) and bars < horizon),
        ]

    @field_validator("horizon", "levels")
    @classmethod
    def _sort_unique_values(cls, values: list[float]) -> list[float]:
        return sorted(set(values))

    @model_validator(mode="after")
    def _validate_tail_path_count(self) -> Self:
        min_path_count = round(MIN_TAIL_PATHS / (1 - self.levels[-1]))
        if self.paths and self.paths < min_path_count:  # a subclass may leave `paths` null
            raise ValueError(
                f"A level of {self.levels[-1]} needs at least {min_path_count:,} paths"
            )
        return self


class _SeriesField(Record):
    """A base class that puts `series` first, where the other fields' validators can read it."""

    series: SeriesRequest | None = None
    """Prices to fit and forecast, by default with the ensemble."""


class ForecastRequest(RiskOptions, ProjectionRequest, _SeriesField):
    """Forecast volatility and risk from a `series`, a `calibration` or `parameters`."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"series": {"ticker": "SIMULATED-INDEX"}, "horizon": 10}]}
    )

    method: str | None = None
    """How to fit `series`. By default as a calibration does."""
    options: dict[str, JsonValue] | None = None
    """The options of `method`."""

    @model_validator(mode="before")
    @classmethod
    def _infer_model(cls, request: Any) -> Any:
        if isinstance(request, dict) and request.get("series") and not request.get("parameters"):
            return request | {"model": request.get("model") or DEFAULT_FORECAST_MODEL}
        return infer_missing_model(request)

    @field_validator("parameters", mode="before")
    @classmethod
    def _validate_parameters(cls, values: object, info: ValidationInfo) -> object:
        if "series" not in info.data or info.data["series"]:
            return values  # `build_calibration_request` validates them
        if values is None and info.data.get("calibration", "invalid") is None:
            raise ValueError("Give a series, a calibration, or the parameters of a model")
        return ProjectionRequest._validate_parameters(values, info)

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.series and self.calibration:
            raise ValueError("Give a series or a calibration, not both")
        if self.series and self.periods_per_year:
            raise ValueError("With a series, periods_per_year goes inside it")
        if self.series:
            self.build_calibration_request()
        elif self.method or self.options:
            raise ValueError("method and options go with series")
        return self

    def build_calibration_request(self) -> CalibrationRequest:
        """Return the request that fits `series`. With `parameters`, its method is `fixed`."""
        fields = {
            name: getattr(self, name)
            for name in ("series", "model", "parameters", "options", "seed")
        }
        method = self.method or ("fixed" if self.parameters else None)
        return CalibrationRequest.model_validate(fields | {"method": method})


class ForecastResult(JobResult):
    """Risk at each horizon. Returns and volatilities are fractions, whatever the fit's unit."""

    model: str
    horizons: list[Horizon]
    value: float | None = None
    """What the position is worth, in each `money`."""
    drift: Estimate | None = None
    """The realised drift of the paths, a year. Null if they have the drift of the parameters."""
    moving_mean: bool = False
    """Whether it is a money-market series, so that a moving mean replaced `model`.

    `drift` is then the latest value of that mean.
    """
    initial_volatility: float | None = None
    """The stressed volatility that the paths start from, if the request gave one."""
    parameter_uncertainty: bool
    """Whether the paths mix over posterior draws. They always mix over the hidden state."""
    interval_sources: list[Literal["monte_carlo", "parameters"]] = Field(default=["monte_carlo"])
    """The errors that the intervals in `horizons` allow for."""
    backtest: RiskBacktest | None
    """Null without a series or a calibration."""
    moving_mean_bars: int = 0
    """The number of bars of `backtest` that a moving mean forecast in place of `model`."""
    parameters: dict[str, Estimate | Unknown] | None = None
    """Those of the fit, if there is one."""
    last_date: date | None
    last_close: float | None
    periods_per_year: float
    paths: int
    seed: int
