"""The registry of job types. Routes, OpenAPI, forms, the catalogue and workers derive from it."""

from typing import Any

from volvane.app.jobs.aspi_map.job_type import ASPI_MAP
from volvane.app.jobs.attribution.job_type import ATTRIBUTION
from volvane.app.jobs.backfill.job_type import BACKFILL
from volvane.app.jobs.backtest.job_type import BACKTEST
from volvane.app.jobs.base import JobType
from volvane.app.jobs.batch.job_type import BATCH_KIND, define_batch_job_type
from volvane.app.jobs.calibration.job_type import CALIBRATION
from volvane.app.jobs.comparison.job_type import COMPARISON
from volvane.app.jobs.forecast.job_type import FORECAST
from volvane.app.jobs.recommendation.job_type import RECOMMENDATION
from volvane.app.jobs.risk_report.job_type import RISK_REPORT
from volvane.app.jobs.simulation.job_type import SIMULATION
from volvane.app.jobs.study.job_type import STUDY

JOB_TYPES: dict[str, JobType[Any, Any, Any]] = {
    job_type.name: job_type
    for job_type in (
        RECOMMENDATION,
        CALIBRATION,
        SIMULATION,
        BACKTEST,
        ATTRIBUTION,
        ASPI_MAP,
        COMPARISON,
        FORECAST,
        RISK_REPORT,
        STUDY,
        BACKFILL,
    )
}
JOB_TYPES[BATCH_KIND] = define_batch_job_type(JOB_TYPES)
