"""One fit of a model to loaded data, shared by every job type that calibrates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from volvane.app.prices.series_loader import ResolvedSeries
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.core.models import MODELS
from volvane.core.models.base import Calibration, CalibrationMethod, CalibrationProblem, PreviousFit
from volvane.core.models.model import Model
from volvane.core.numerics.execution_context import ExecutionContext


@dataclass(frozen=True, kw_only=True)
class Estimation:
    """A model and a method, applied to loaded data.

    Attributes:
        selection: The names of the model and the method, with the method's options.
        data: The series to fit.
        seed: The seed of a stochastic method.
        pooled_data: More paths with the same parameters, for a method that requires variances.
        previous: An earlier fit that the method may update.
    """

    selection: EstimatorSelection
    data: ResolvedSeries
    seed: int
    pooled_data: Sequence[ResolvedSeries] = ()
    previous: PreviousFit | None = None

    @property
    def model(self) -> Model:
        """Return the selected model."""
        return MODELS[self.selection.model]

    @property
    def method(self) -> CalibrationMethod[Any]:
        """Return the selected method."""
        return self.model.methods[self.selection.method]

    @cached_property
    def problem(self) -> CalibrationProblem[Any]:
        """Return the input of `method`."""
        return CalibrationProblem(
            series=self.data.series,
            options=self.selection.options,
            parameters=self.selection.parameters or {},
            seed=self.seed,
            pooled_series=tuple(path.series for path in self.pooled_data),
            previous=self.previous,
        )

    def validate_problem(self) -> None:
        """Raise `InputError` if `method` cannot fit the data."""
        self.method.validate_problem(self.problem)

    def estimate_cpu_seconds(self) -> float:
        """Return the approximate processor time of `fit_model`."""
        return self.method.estimate_cpu_seconds(self.problem)

    def fit_model(self, context: ExecutionContext) -> Calibration:
        """Run `method` in this process."""
        return self.method.fit(self.problem, context)
