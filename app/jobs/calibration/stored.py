"""The fit of an earlier job, which a request names as its `calibration`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from volvane.app.db import result_tables
from volvane.app.db.database import Database
from volvane.app.db.result_tables import ArchivedTableError
from volvane.app.jobs.calibration.inputs import load_calibration_inputs
from volvane.app.jobs.calibration.recomputation import recompute_calibration_tables
from volvane.app.jobs.calibration.schemas import CalibrationRequest, CalibrationResult
from volvane.app.jobs.calibration.source import load_fit_source
from volvane.app.jobs.outputs import JobOutput
from volvane.app.prices.cleaning.analysis import CHANGES_TABLE
from volvane.app.prices.series_loader import resolve_series
from volvane.app.schemas.series import SeriesRequest
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.execution_context import ExecutionContext


@dataclass(frozen=True, kw_only=True)
class StoredCalibration:
    """The fit of a calibration job, or the one within a recommendation.

    Attributes:
        id: The id of that job, under which the fit's tables are stored.
        ticker: The job's ticker, or None for an inline series.
        result: The fit.
        request_json: The stored calibration request, with its defaults resolved.
        warnings: The warnings of the job and of its prices, which every job built on it repeats.
        price_tables: The job's table of cleaned prices, by name, if it has one.
    """

    id: str
    ticker: str | None
    result: CalibrationResult
    request_json: dict[str, Any]
    warnings: list[Notice]
    price_tables: dict[str, pl.DataFrame]

    @cached_property
    def request(self) -> CalibrationRequest:
        """Return `request_json`, validated."""
        return CalibrationRequest.model_validate(self.request_json)

    @property
    def has_posterior(self) -> bool:
        """Return whether the fit has a table of posterior draws."""
        return "draws" in self.result.tables


def load_calibration(database: Database, job_id: str, field: str) -> StoredCalibration:
    """Load the fit of job `job_id`, or raise `InputError` for the request field `field`."""
    job, request, fit = load_fit_source(database, job_id, field)
    calibration = StoredCalibration(
        id=job_id,
        ticker=job["ticker"],
        result=fit,
        request_json=request,
        warnings=[Notice.model_validate(warning) for warning in job["warnings"]],
        price_tables={
            name: result_tables.load_table(database, job_id, name)
            for name in fit.tables.keys() & {CHANGES_TABLE}
        },
    )
    if "clean" in request["series"]:
        return calibration
    return _resolve_uncleaned_calibration(database, calibration)


def _resolve_uncleaned_calibration(
    database: Database, calibration: StoredCalibration
) -> StoredCalibration:
    """Complete a `calibration` that was stored before jobs cleaned their prices.

    Its parameters and states describe the prices as they were sent, so new jobs must load those,
    and in the same unit. They also warn of the errors that the fit's own warnings do not name.
    """

    def resolve_fields(series: dict[str, Any]) -> dict[str, Any]:
        unit = {"percent": calibration.result.return_unit != 1} if "log_returns" in series else {}
        return series | unit | {"clean": False}

    request = calibration.request_json
    resolved_series = {
        "series": resolve_fields(request["series"]),
        "pooled_series": [resolve_fields(path) for path in request.get("pooled_series", ())],
    }
    uncleaned_series = SeriesRequest.model_validate(request["series"] | {"clean": False})
    try:
        price_warnings = resolve_series(database, uncleaned_series).warnings
    except InputError as error:  # the fit remains usable, as a simulation needs only its result
        message = f"A new calibration would refuse this one's series. {error}"
        price_warnings = [Notice(code="doubtful_calibration", message=message)]
    known_codes = {warning.code for warning in calibration.warnings}
    warnings = calibration.warnings + [new for new in price_warnings if new.code not in known_codes]
    return replace(calibration, request_json=request | resolved_series, warnings=warnings)


def load_calibration_table(
    database: Database, calibration: StoredCalibration, name: str
) -> pl.DataFrame:
    """Load the table `name` of `calibration`."""
    return _load_tables(database, calibration, [name])[name]


def load_calibration_output(
    database: Database, calibration: StoredCalibration
) -> JobOutput[CalibrationResult]:
    """Load every table of `calibration`, and return them with its result and warnings."""
    tables = _load_tables(database, calibration, calibration.result.tables)
    return JobOutput(result=calibration.result, tables=tables, warnings=calibration.warnings)


def _load_tables(
    database: Database, calibration: StoredCalibration, names: Collection[str]
) -> dict[str, pl.DataFrame]:
    """Load the tables `names` of `calibration`, recomputed if its job is archived."""
    load_table = partial(result_tables.load_table, database, calibration.id)
    try:
        return {name: load_table(name) for name in names}
    except ArchivedTableError:
        inputs = load_calibration_inputs(database, calibration.request)
    with ExecutionContext() as context:
        tables = recompute_calibration_tables(inputs, calibration.result, load_table, context)
    return {name: tables[name] if name in tables else load_table(name) for name in names}
