"""Loading an attribution's fund, benchmarks and cash, and estimating its cost."""

from dataclasses import dataclass

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission
from volvane.app.jobs.attribution.schemas import AttributionRequest
from volvane.app.prices.alignment import AlignedSeries, align_series
from volvane.app.prices.cash import CashReturns, load_cash_returns
from volvane.app.prices.series_loader import ResolvedSeries, resolve_series
from volvane.core.analysis.attribution import count_required_returns
from volvane.core.errors import InputError

MAX_ROLLING_WINDOWS = 250
_SECONDS_PER_REGRESSION = 1e-3
_SECONDS_PER_PRODUCT = 1e-9  # for each return and each pair of coefficients


@dataclass(frozen=True, kw_only=True)
class AttributionInputs:
    """A resolved request, its series (the fund first), their common closes, and cash."""

    request: AttributionRequest
    assets: list[ResolvedSeries]
    prices: AlignedSeries
    cash: CashReturns


def load_attribution_inputs(database: Database, request: AttributionRequest) -> AttributionInputs:
    """Load the fund and the benchmarks of `request` on their common dates, with cash."""
    fund = resolve_series(database, request.series)
    benchmarks = [
        resolve_series(database, series, f"benchmarks.{index}")
        for index, series in enumerate(request.benchmarks)
    ]
    prices = align_series([fund, *benchmarks], trims_to_first=True)
    cash = load_cash_returns(
        database,
        request.cash_rate,
        dates=prices.dates,
        bar_count=prices.closes.shape[1],
        periods_per_year=prices.periods_per_year,
        field="cash_rate",
    )
    resolved_fields = {
        "series": fund.request,
        "benchmarks": [benchmark.request for benchmark in benchmarks],
        "cash_rate": cash.request,
    }
    return AttributionInputs(
        request=request.model_copy(update=resolved_fields),
        assets=[fund, *benchmarks],
        prices=prices,
        cash=cash,
    )


def estimate_attribution_cost(inputs: AttributionInputs) -> JobSubmission:
    """Validate `inputs`, and return the resolved request with its cost."""
    request = inputs.request
    benchmark_count = len(request.benchmarks)
    return_count = inputs.prices.closes.shape[1] - 1
    min_return_count = count_required_returns(benchmark_count, request.lags or 0)
    if return_count < min_return_count:
        raise InputError(
            f"The fund and its benchmarks have {return_count} returns in common, and the "
            f"regression needs at least {min_return_count}.",
            field="series",
        )
    window_length = min(request.window_years * inputs.prices.periods_per_year, return_count)
    coefficient_count = 1 + benchmark_count * (1 + (request.lags or 0))
    regressed_return_count = MAX_ROLLING_WINDOWS * window_length + 4 * return_count
    return JobSubmission(
        request=request,
        cpu_seconds=MAX_ROLLING_WINDOWS * _SECONDS_PER_REGRESSION
        + _SECONDS_PER_PRODUCT * regressed_return_count * (coefficient_count + 8) ** 2,
        warnings=inputs.prices.warnings + inputs.cash.warnings,
        ticker=request.series.ticker,
    )
