"""The calibration job type."""

from volvane.app.jobs.base import JobType
from volvane.app.jobs.calibration.charts import CALIBRATION_CHARTS
from volvane.app.jobs.calibration.figures import list_calibration_figures
from volvane.app.jobs.calibration.handler import run_calibration
from volvane.app.jobs.calibration.inputs import estimate_calibration_cost, load_calibration_inputs
from volvane.app.jobs.calibration.monitor import CALIBRATION_MONITOR
from volvane.app.jobs.calibration.recomputation import recompute_calibration_tables
from volvane.app.jobs.calibration.report import build_calibration_report
from volvane.app.jobs.calibration.schemas import CalibrationRequest, CalibrationResult

CALIBRATION = JobType(
    name="calibration",
    summary="Fit a model to a series",
    request_schema=CalibrationRequest,
    result_schema=CalibrationResult,
    load_inputs=load_calibration_inputs,
    estimate_cost=estimate_calibration_cost,
    run=run_calibration,
    build_report=build_calibration_report,
    recompute_tables=recompute_calibration_tables,
    charts=CALIBRATION_CHARTS,
    monitor=CALIBRATION_MONITOR,
    list_figures=list_calibration_figures,
)
