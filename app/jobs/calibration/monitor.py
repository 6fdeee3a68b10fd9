"""The events of scheduled calibrations: jumps, and parameters that moved."""

from collections.abc import Iterator
from contextlib import suppress

from volvane.app.db import fits, result_tables
from volvane.app.db.database import Database
from volvane.app.errors import NotFoundError
from volvane.app.jobs.calibration.schemas import CalibrationRequest, CalibrationResult
from volvane.app.prices.fit_schemas import Fit
from volvane.app.schedules.change_detection import detect_new_jumps, detect_parameter_moves
from volvane.app.schedules.event_schemas import Change
from volvane.app.schedules.monitor import Baseline, Monitor, Observation, ScheduledJob
from volvane.core.analysis.verdict import Verdict


class FitState(Fit):
    """A fit as a baseline. Calibrations and recommendations share it, as both detect jumps."""

    adjusted_verdict: Verdict | None = None
    """The verdict among all tickers, as of the last run that ended with these settings."""


def observe_fit(
    database: Database, job: ScheduledJob[object, object], baseline: Baseline[FitState] | None
) -> Observation[FitState]:
    """Compare the fit that `job` stored with `baseline`."""
    fit = fits.get_job_fit(database, job.id)
    if baseline is None:
        return Observation(state=FitState(**dict(fit)), last_date=fit.last_date)
    previous_fit = baseline.state
    is_comparable = baseline.has_same_settings and previous_fit.verdict_rule == fit.verdict_rule
    adjusted_verdict = previous_fit.adjusted_verdict if is_comparable else None
    return Observation(
        state=FitState(**dict(fit), adjusted_verdict=adjusted_verdict),
        changes=list(_detect_changes(database, job.id, fit, baseline)),
        last_date=fit.last_date,
    )


def _detect_changes(
    database: Database, job_id: str, fit: Fit, baseline: Baseline[FitState]
) -> Iterator[Change]:
    states = result_tables.load_table(database, job_id, "states")
    previous_states = None
    with suppress(NotFoundError):  # the baseline's job has been deleted
        previous_states = result_tables.load_table(database, baseline.job_id, "states")
    yield from detect_new_jumps(baseline.state, states, previous_states)
    # With different settings, a difference between the fits says nothing about the market.
    if baseline.has_same_settings:
        yield from detect_parameter_moves(baseline.state, fit)


CALIBRATION_MONITOR = Monitor[CalibrationRequest, CalibrationResult, FitState](
    state_schema=FitState, observe_job=observe_fit
)
