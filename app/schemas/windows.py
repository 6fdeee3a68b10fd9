"""Rolling and expanding estimation windows, for backfills and schedules."""

from datetime import date, timedelta
from typing import Annotated

from pydantic import Field

from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.core.base_model import Number
from volvane.core.models import MODELS
from volvane.core.series import DAYS_PER_YEAR

WindowYears = Annotated[
    Number | None,
    Field(ge=0.1, le=200, description="A rolling window's length. By default the window grows."),
]


def compute_window_start(
    last_date: date, window_years: float | None, earliest_date: date | None
) -> date | None:
    """Return the first date of the window that ends at `last_date`, or None if it is unbounded.

    Args:
        last_date: The window's last date.
        window_years: The length of a rolling window, or None for an expanding one.
        earliest_date: A lower bound on the result, if any.
    """
    if window_years is None:
        return earliest_date
    window_length = min(timedelta(days=round(DAYS_PER_YEAR * window_years)), last_date - date.min)
    return max(last_date - window_length, earliest_date or date.min)


def validate_price_only_method(selection: EstimatorSelection) -> None:
    """Raise `ValueError` if the method of `selection` needs parameters or observed variances."""
    method = MODELS[selection.model].methods[selection.method]
    if method.takes_parameters or method.requires_variance:
        raise ValueError(f"Method {selection.method} does not estimate from prices alone")
