"""Validating a batch, pinning its tickers' prices, and estimating its cost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from volvane.app.db import tickers
from volvane.app.db.database import Database
from volvane.app.db.jobs import JobRow, JobSubmission
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.errors import to_input_error
from volvane.app.jobs.base import JobType
from volvane.app.jobs.batch.schemas import BatchRequest, PinnedSnapshot
from volvane.app.prices.cleaning.splits import select_matching_splits
from volvane.core.base_model import Record
from volvane.core.errors import InputError, Notice

_MAX_NAMED_TICKERS = 10
_OVERHEAD_SECONDS_PER_JOB = 0.05  # to claim it, load its prices and store its result

type JobTypes = Mapping[str, JobType[Any, Any, Any]]


@dataclass(frozen=True, kw_only=True)
class BatchInputs:
    """What a batch runs on.

    Attributes:
        request: The request. `load_batch_inputs` resolves its defaults and its snapshots.
        job_type: The job type that `request.kind` names.
        cpu_seconds: The estimated processor time of all the tickers' jobs.
        finished_jobs: The index in `request.tickers` and the row of each job, once all have ended.
    """

    request: BatchRequest
    job_type: JobType[Any, Any, Any]
    cpu_seconds: float = 0
    finished_jobs: Iterable[tuple[int, JobRow]] = ()


def list_batch_kinds(job_types: JobTypes) -> list[str]:
    """Return the names of those of `job_types` that a batch can run."""
    return [name for name, job_type in job_types.items() if job_type.takes_series]


def load_batch_inputs(
    job_types: JobTypes, database: Database, request: BatchRequest
) -> BatchInputs:
    """Validate `request`, and pin the current prices of its tickers.

    Raises:
        InputError: If no ticker's job could run. An error that concerns only some tickers fails
            only their jobs.
    """
    kinds = list_batch_kinds(job_types)
    if request.kind not in kinds:
        raise InputError(f"Expected one of {', '.join(kinds)}.", field="kind")
    job_type = job_types[request.kind]
    example = build_item_request(job_type, request, request.tickers[0])
    shared_fields = example.model_dump(mode="json", exclude={"series"})
    if shared_series := request.request.get("series"):
        shared_fields["series"] = shared_series

    stored_tickers = {row["symbol"]: row for row in tickers.list_tickers(database)}
    snapshots = {
        symbol: request.snapshots.get(symbol) or _pin_snapshot(database, stored_tickers[symbol])
        for symbol in request.tickers
        if symbol in stored_tickers or symbol in request.snapshots
    }
    if not snapshots:
        raise InputError(_format_unknown_tickers(request.tickers), field="tickers")
    request = request.model_copy(update={"request": shared_fields, "snapshots": snapshots})
    row_counts = {symbol: row["rows"] for symbol, row in stored_tickers.items()}
    by_length = sorted(snapshots, key=lambda symbol: row_counts.get(symbol, 0))
    job_seconds = _estimate_job_seconds(database, job_type, request, by_length)
    cpu_seconds = (job_seconds + _OVERHEAD_SECONDS_PER_JOB) * len(snapshots)
    return BatchInputs(request=request, job_type=job_type, cpu_seconds=cpu_seconds)


def estimate_batch_cost(inputs: BatchInputs) -> JobSubmission:
    """Return the resolved request, with the cost of all its tickers' jobs."""
    request = inputs.request
    warnings = []
    if unknown_symbols := [symbol for symbol in request.tickers if symbol not in request.snapshots]:
        message = _format_unknown_tickers(unknown_symbols)
        warnings.append(Notice(code="unknown_tickers", message=message))
    return JobSubmission(
        request=request, cpu_seconds=inputs.cpu_seconds, warnings=warnings, is_batch=True
    )


def build_item_request(
    job_type: JobType[Any, Any, Any], request: BatchRequest, ticker: str
) -> Record:
    """Return the request of the job of `ticker` in the batch `request`, or raise `InputError`."""
    try:
        item: Record = job_type.build_ticker_request(
            request.request, request.build_series_fields(ticker)
        )
    except ValidationError as error:
        raise to_input_error("request", error) from error
    return item


def _pin_snapshot(database: Database, ticker: TickerRow) -> PinnedSnapshot:
    splits = {}
    if ticker["splits"]:
        stored = tickers.load_stored_prices(database, ticker["symbol"], ticker["snapshot"])
        splits = select_matching_splits(stored.history.prices, stored.splits)
    return PinnedSnapshot.model_validate({"snapshot": ticker["snapshot"], "splits": splits})


def _estimate_job_seconds(
    database: Database, job_type: JobType[Any, Any, Any], request: BatchRequest, symbols: list[str]
) -> float:
    """Return the cost of a typical job. `symbols` are in ascending order of their row count.

    Raises:
        InputError: If the sampled tickers have the same error, in a field other than `series`.
    """
    errors = []
    for symbol in dict.fromkeys([symbols[len(symbols) // 2], symbols[-1], symbols[0]]):
        try:
            item = build_item_request(job_type, request, symbol)
            return job_type.prepare_submission(database, item).cpu_seconds
        except InputError as error:
            errors.append(error)
    field = errors[0].field
    if field and not field.startswith("series") and len(set(map(str, errors))) == 1:
        raise InputError(str(errors[0]), field=f"request.{field}")
    return 0


def _format_unknown_tickers(symbols: list[str]) -> str:
    names = ", ".join(symbols[:_MAX_NAMED_TICKERS])
    if len(symbols) > _MAX_NAMED_TICKERS:
        names += f" and {len(symbols) - _MAX_NAMED_TICKERS:,} more"
    return f"No prices are stored for {names}."
