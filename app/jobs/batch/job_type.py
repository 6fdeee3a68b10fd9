"""The batch job type."""

from functools import partial
from typing import Any

from pydantic import ConfigDict, create_model

from volvane.app.jobs.base import JobType
from volvane.app.jobs.batch.charts import BATCH_CHARTS
from volvane.app.jobs.batch.handler import summarize_batch
from volvane.app.jobs.batch.inputs import (
    BatchInputs,
    JobTypes,
    estimate_batch_cost,
    list_batch_kinds,
    load_batch_inputs,
)
from volvane.app.jobs.batch.report import build_batch_report
from volvane.app.jobs.batch.schemas import BatchRequest, BatchResult

BATCH_KIND = "batch"

_EXAMPLE = {"kind": "recommendation", "tickers": ["SIMULATED-INDEX", "SIMULATED-TREND"]}


def define_batch_job_type(job_types: JobTypes) -> JobType[BatchRequest, BatchInputs, BatchResult]:
    """Return the job type that runs those of `job_types` that take a series, later ones too."""

    def extend_json_schema(schema: dict[str, Any]) -> None:
        schema["properties"]["kind"]["enum"] = list_batch_kinds(job_types)
        schema["examples"] = [_EXAMPLE]

    return JobType(
        name=BATCH_KIND,
        plural_name="batches",
        summary="Run one job type on many tickers",
        request_schema=create_model(
            BatchRequest.__name__,
            __base__=BatchRequest,
            __doc__=BatchRequest.__doc__,
            __config__=ConfigDict(json_schema_extra=extend_json_schema),
        ),
        result_schema=BatchResult,
        load_inputs=partial(load_batch_inputs, job_types),
        estimate_cost=estimate_batch_cost,
        run=summarize_batch,
        build_report=build_batch_report,
        charts=BATCH_CHARTS,
    )
