"""Simulation jobs."""

from typing import Annotated

from pydantic import ConfigDict, Field, StrictBool

from volvane.app.jobs.schemas import JobResult
from volvane.app.schemas.assets import MAX_SIMULATED_ASSETS, MultiAssetRequest
from volvane.app.schemas.models import EXAMPLE_PARAMETERS, Parameters
from volvane.core.base_model import Count, Number, Record
from volvane.core.estimates import Estimate
from volvane.core.simulation.monte_carlo import Distribution


class SimulationRequest(MultiAssetRequest):
    """Simulate prices."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"parameters": EXAMPLE_PARAMETERS}]})

    paths: Count = Field(default=10_000, ge=2, le=5_000_000)
    initial_price: Number | None = Field(default=None, ge=1e-12, le=1e12)
    """By default the calibration's last close, or 100. With several assets, their total value."""
    weights: list[Annotated[Number, Field(ge=-1000, le=1000)]] | None = Field(
        default=None, min_length=1, max_length=MAX_SIMULATED_ASSETS
    )
    """Each asset's fraction of that value at the start. By default equal, or the risk report's."""
    posterior: StrictBool = False
    """Give the paths the calibration's posterior draws in turn, not its point estimates."""
    keep_paths: StrictBool | Annotated[Count, Field(ge=0)] = False
    """Store all the paths, or so many of the first, in the table `paths`."""


class SimulatedAsset(Record):
    """One of several assets. Its fields are as in the result."""

    label: str
    model: str
    parameters: Parameters
    drift: Estimate | None
    moving_mean: bool = False
    weight: float
    initial_price: float
    terminal: Distribution
    max_drawdown: Distribution


class SimulationResult(JobResult):
    """The price at the last step, and the deepest fall on the way there.

    With several assets, the price is the value of a portfolio that buys and holds them.
    """

    model: str | None
    """Null if the assets have different models."""
    parameters: Parameters | None
    """The point values, even if the paths mix over a posterior. Null if each asset has its own."""
    drift: Estimate | None = None
    """The realised return a year, which the paths earn in place of that of `parameters`."""
    moving_mean: bool = False
    """Whether it is a money-market series, whose paths follow its latest rate and not `model`.

    `drift` is then that rate, with the error of its mean over the steps.
    """
    assets: list[SimulatedAsset] = Field(default_factory=list)
    """Empty for a single asset."""
    paths: int
    years: float
    initial_price: float
    terminal: Distribution
    max_drawdown: Distribution
    seed: int
