"""Loading a backfill's series, selecting its windows, and estimating its cost."""

from dataclasses import dataclass
from datetime import date, timedelta
from itertools import batched

import polars as pl

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission, OutputSizeEstimate
from volvane.app.jobs.backfill.schemas import BackfillRequest
from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.calibration.estimation import Estimation
from volvane.app.prices.series_loader import (
    PriceSource,
    ResolvedSeries,
    attribute_errors_to,
    load_price_source,
)
from volvane.app.schemas.windows import compute_window_start
from volvane.core.errors import InputError
from volvane.core.models import MODELS
from volvane.core.series import DAYS_PER_YEAR, MIN_RETURN_COUNT

_MAX_WINDOWS = 2000
_OUTPUT_BYTES_PER_WINDOW = 4000  # in the result, its table and the ticker's history
_OVERHEAD_SECONDS_PER_WINDOW = 0.01
# About as many windows as one sample lasts. The chains do not depend on the number of threads.
_CHAIN_LENGTHS = {"week": 16, "month": 6, "quarter": 2}
_UPDATE_RELATIVE_COST = 0.25
_POLARS_INTERVALS = {"week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}


@dataclass(frozen=True)
class BackfillInputs:
    """What a backfill runs on.

    Attributes:
        request: The request.
        source: The ticker's whole history.
        data: The cleaned prices from the request's `start` to its `end`.
        window_ends: The last date of each full window, in ascending order.
    """

    request: BackfillRequest
    source: PriceSource
    data: ResolvedSeries
    window_ends: list[date]

    def build_estimation(self, window_end: date) -> Estimation:
        """Return the fit of the window that ends at `window_end`."""
        start = compute_window_start(window_end, self.request.window_years, self.data.request.start)
        window = self.source.select_window(start, window_end)
        return Estimation(selection=self.request, data=window, seed=self.request.seed)

    def split_into_chains(self) -> list[tuple[date, ...]]:
        """Group `window_ends` so that each window can update the posterior of the one before."""
        method = MODELS[self.request.model].methods[self.request.method]
        chain_length = _CHAIN_LENGTHS.get(self.request.every, 1) if method.expand_sample else 1
        return list(batched(self.window_ends, chain_length, strict=False))


def load_backfill_inputs(database: Database, request: BackfillRequest) -> BackfillInputs:
    """Load the series of `request`, and find the end of each full window."""
    with attribute_errors_to("series"):
        source = load_price_source(database, request.series)
        data = source.select_window(request.series.start, request.series.end)
    assert data.dates is not None, "a ticker has dates"
    first_date = data.dates[0]
    last_date = data.dates[-1]
    min_years = request.window_years or 1
    earliest_end = first_date + timedelta(
        days=min(round(DAYS_PER_YEAR * min_years), (last_date - first_date).days + 1)
    )
    ends = data.dates[MIN_RETURN_COUNT:].to_frame().filter(pl.col("date") >= earliest_end)
    ends = ends.filter(
        pl.col("date").dt.truncate(_POLARS_INTERVALS[request.every]).is_last_distinct()
    )
    if ends.is_empty():
        raise InputError(
            f"The prices from {first_date} to {last_date} do not fill one window of "
            f"{min_years:g} years and {MIN_RETURN_COUNT} returns.",
            field="window_years",
        )
    return BackfillInputs(request, source, data, ends["date"].to_list())


def estimate_backfill_cost(inputs: BackfillInputs) -> JobSubmission:
    """Validate the last window, which is the longest, and scale the cost of the middle one."""
    request = inputs.request
    window_count = len(inputs.window_ends)
    validate_limit(
        window_count, limit=_MAX_WINDOWS, quantity="The number of windows", field="every"
    )
    last_window = inputs.build_estimation(inputs.window_ends[-1])
    last_window.validate_problem()
    middle_window = inputs.build_estimation(inputs.window_ends[window_count // 2])
    chain_count = len(inputs.split_into_chains())
    fit_count = chain_count + _UPDATE_RELATIVE_COST * (window_count - chain_count)
    return JobSubmission(
        # An inferred `periods_per_year` stays unresolved, because each window has its own.
        request=request.model_copy(update={"series": inputs.source.request}),
        cpu_seconds=fit_count * middle_window.estimate_cpu_seconds()
        + window_count * _OVERHEAD_SECONDS_PER_WINDOW,
        warnings=inputs.data.warnings,
        ticker=inputs.data.request.ticker,
        model=request.model,
        output_size=OutputSizeEstimate(_OUTPUT_BYTES_PER_WINDOW * window_count, "every"),
    )
