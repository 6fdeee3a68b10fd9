"""Running schedules in process."""

from tests.support.processes import wait_until
from volvane.app.db import events, schedule_runs, schedules


def list_statuses(database, run_id):
    return [item["status"] for item in schedule_runs.list_run_items(database, run_id)]


def advance_until_idle(database, runner, run_id):
    """Advance until the run has finished or is paused, with no item in progress."""
    wait_until(
        lambda: (
            not runner.advance_runs()
            and not {"refreshing", "fitting"} & set(list_statuses(database, run_id))
        )
    )


def run_schedule(database, runner, schedule_id):
    run_id = schedules.start_manual_run(database, schedule_id, force=False)
    advance_until_idle(database, runner, run_id)
    return run_id


def list_event_messages(database, kind):
    return [event["message"] for event in events.list_events(database, {"kind": kind}, None, 50)[0]]
