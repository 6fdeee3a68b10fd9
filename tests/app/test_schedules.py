from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from volvane.app.db import events, run_items, schedule_runs, schedules
from volvane.app.db.schema import ItemStatus
from volvane.app.errors import ConflictError
from volvane.app.prices.fit_schemas import Fit
from volvane.app.schedules.change_detection import (
    detect_new_jumps,
    detect_parameter_moves,
    detect_stopped_feed,
)
from volvane.app.schedules.cron import compute_next_tick
from volvane.app.schedules.event_schemas import Change
from volvane.app.schedules.schemas import ScheduleRequest
from volvane.core.estimates import Estimate

NEW_YORK = "America/New_York"


def list_ticks(cron, *, after, count):
    """Return the first `count` New York ticks later than `after`. All times are in UTC."""
    tick = datetime.fromisoformat(f"{after}Z")
    formatted_ticks = []
    for _ in range(count):
        tick = compute_next_tick(cron, NEW_YORK, tick)
        formatted_ticks.append(f"{tick:%d %H:%M}")
    return formatted_ticks


def test_a_time_that_daylight_saving_skips_fires_at_the_transition():
    ticks = list_ticks("30 2 * * *", after="2026-03-07T00:00", count=3)
    assert ticks == ["07 07:30", "08 07:00", "09 06:30"]


def test_a_time_that_daylight_saving_repeats_fires_once():
    ticks = list_ticks("30 1 * * *", after="2026-10-31T00:00", count=3)
    assert ticks == ["31 05:30", "01 05:30", "02 06:30"]
    during_repeated_hour = "2026-11-01T06:10"
    assert list_ticks("30 1 * * *", after=during_repeated_hour, count=1) == ["02 06:30"]


def test_an_hourly_schedule_also_fires_in_the_repeated_hour():
    ticks = list_ticks("0 * * * *", after="2026-11-01T04:30", count=3)
    assert ticks == ["01 05:00", "01 06:00", "01 07:00"]


def test_an_expression_with_seconds_allows_for_daylight_saving():
    spring_ticks = list_ticks("0 30 2 * * *", after="2026-03-07T00:00", count=3)
    assert spring_ticks == ["07 07:30", "08 07:00", "09 06:30"]
    autumn_ticks = list_ticks("0 30 1 * * *", after="2026-10-31T00:00", count=3)
    assert autumn_ticks == ["31 05:30", "01 05:30", "02 06:30"]


def test_each_listed_second_of_a_minute_fires():
    first_tick = compute_next_tick("10,40 * * * * *", "UTC", datetime(2026, 1, 1, tzinfo=UTC))
    second_tick = compute_next_tick("10,40 * * * * *", "UTC", first_tick)
    assert [f"{first_tick:%M:%S}", f"{second_tick:%M:%S}"] == ["00:10", "00:40"]


@pytest.mark.parametrize(
    ("weekdays", "expected_days"),
    [
        ("SAT-SUN", [6, 7, 13, 14]),
        ("6-0", [6, 7, 13, 14]),
        ("fri-mon", [1, 5, 6, 7]),
        ("WED,SAT-SUN", [3, 6, 7, 10]),
        ("FRI-TUE/2", [2, 5, 7, 9]),
    ],
)
def test_a_range_of_weekdays_may_wrap_around_the_week(weekdays, expected_days):
    ticks = list_ticks(f"0 12 * * {weekdays}", after="2026-06-01T00:00", count=4)  # a Monday
    assert [int(tick[:2]) for tick in ticks] == expected_days


@given(
    st.sampled_from(["15", "20 15"]),
    st.integers(0, 23),
    st.sampled_from([NEW_YORK, "Europe/Warsaw", "Australia/Sydney"]),
)
def test_a_daily_schedule_fires_once_on_each_day_of_a_year(minute, hour, timezone):
    tick = datetime(2026, 1, 1, tzinfo=UTC)
    local_dates = []
    for _ in range(365):
        tick = compute_next_tick(f"{minute} {hour} * * *", timezone, tick)
        local_dates.append(tick.astimezone(ZoneInfo(timezone)).date())
    assert {later - earlier for earlier, later in pairwise(local_dates)} == {timedelta(days=1)}


def create_hourly_schedule(database, tickers=("A", "B")):
    request = ScheduleRequest(tickers=list(tickers), cron="0 * * * *")
    return schedules.create_schedule(database, request.model_dump(mode="json"))


def finish_open_runs(database):
    for item in run_items.claim_items(database, max_concurrency=100, lease_seconds=30):
        run_items.finish_item(database, item, ItemStatus.SKIPPED, [], should_deliver=False)
    for run in run_items.list_open_runs(database):
        assert not run["has_open_items"]
        run_items.finish_run(database, run["id"], [], should_deliver=False)


def test_concurrent_schedulers_start_one_run_per_tick(database):
    schedule = create_hourly_schedule(database)
    ticks = [schedule["next_run_at"] + timedelta(hours=hour) for hour in range(10)]
    with ThreadPoolExecutor(4) as pool:
        for tick in ticks:
            run_ids_by_scheduler = pool.map(schedules.start_due_runs, [database] * 4, [tick] * 4)
            assert sum(map(len, run_ids_by_scheduler)) == 1
            finish_open_runs(database)
    runs, _ = schedule_runs.list_runs(database, schedule["id"], cursor=None, limit=50)
    assert [run["tick"] for run in reversed(runs)] == ticks
    assert {run["trigger"] for run in runs} == {"tick"}


def test_missed_ticks_start_one_catch_up_run_after_the_open_run_finishes(database):
    schedule = create_hourly_schedule(database)
    current_time = schedule["next_run_at"] + timedelta(days=3, minutes=10)
    schedules.start_manual_run(database, schedule["id"], force=False)
    with pytest.raises(ConflictError):
        schedules.start_manual_run(database, schedule["id"], force=False)
    assert schedules.start_due_runs(database, current_time) == []

    finish_open_runs(database)
    (run_id,) = schedules.start_due_runs(database, current_time)
    finish_open_runs(database)
    assert schedule_runs.get_run(database, run_id)["trigger"] == "catch_up"
    assert schedules.start_due_runs(database, current_time) == []
    next_run_at = schedules.get_schedule(database, schedule["id"])["next_run_at"]
    assert next_run_at == current_time + timedelta(minutes=50)


def test_an_expired_item_is_reclaimed_and_its_events_are_stored_once(database):
    schedule = create_hourly_schedule(database, ["A", "B", "C"])
    schedules.start_manual_run(database, schedule["id"], force=False)
    (stale_claim,) = run_items.claim_items(database, max_concurrency=1, lease_seconds=-1)
    claims = run_items.claim_items(database, max_concurrency=2, lease_seconds=30)
    assert [claim.ticker for claim in claims] == ["A", "B"]
    assert run_items.claim_items(database, max_concurrency=2, lease_seconds=30) == []

    for claim in (stale_claim, claims[0], claims[0]):
        change = Change(kind="jump", message=f"attempt {claim.attempt}")
        run_items.finish_item(database, claim, ItemStatus.SUCCEEDED, [change], should_deliver=False)
    stored_events, _ = events.list_events(database, filters={}, cursor=None, limit=9)
    assert [event["message"] for event in stored_events] == ["attempt 2"]


def test_a_claim_from_a_deleted_schedule_cannot_finish_another_item(database):
    deleted_schedule = create_hourly_schedule(database, ["A"])
    schedules.start_manual_run(database, deleted_schedule["id"], force=False)
    (stale_claim,) = run_items.claim_items(database, max_concurrency=9, lease_seconds=30)
    schedules.delete_schedule(database, deleted_schedule["id"])

    new_schedule = create_hourly_schedule(database, ["B"])
    run_id = schedules.start_manual_run(database, new_schedule["id"], force=False)
    run_items.claim_items(database, max_concurrency=9, lease_seconds=30)
    run_items.finish_item(database, stale_claim, ItemStatus.FAILED, [], should_deliver=False)
    assert schedule_runs.list_run_items(database, run_id)[0]["status"] == "refreshing"


def build_fit(*, last_day, kappa):
    """Return a fit that ends on `last_day` of January 2024, with standard errors of one."""
    return Fit(
        ticker="A",
        model="heston",
        method="mle",
        snapshot="snapshot",
        first_date=date(2020, 1, 1),
        last_date=date(2024, 1, last_day),
        parameters={
            "kappa": Estimate.from_normal(kappa, 1),
            "rho": Estimate.from_normal(kappa / 10, 1),
        },
        volatility=None,
    )


@pytest.mark.parametrize(
    ("periods_per_year", "age_days", "has_stopped"),
    [
        (252, 4, False),
        (252, 8, True),
        (52, 14, False),
        (52, 18, True),
        (12, 62, False),
        (12, 80, True),
    ],
)
def test_a_feed_has_stopped_once_holidays_cannot_explain_its_age(
    periods_per_year, age_days, has_stopped
):
    today = date(2024, 6, 3)
    change = detect_stopped_feed(today - timedelta(age_days), periods_per_year, today)
    assert (change is not None) == has_stopped


def test_only_estimates_outside_their_former_interval_are_detected():
    previous_fit = build_fit(last_day=2, kappa=5)
    [change] = detect_parameter_moves(previous_fit, build_fit(last_day=4, kappa=8))
    assert change.message == "kappa is now 8, outside its former 95% interval, 3.04 to 6.96."
    assert list(detect_parameter_moves(previous_fit, build_fit(last_day=3, kappa=6))) == []


def test_only_jumps_after_the_previous_fit_are_detected():
    previous_fit = build_fit(last_day=2, kappa=5)
    states = pl.DataFrame(
        {
            "date": [date(2024, 1, day) for day in (2, 3, 4)],
            "log_return": [-0.2, 0.01, -0.1],
            "residual": [-6.0, 0.5, -3.0],
            "jump_probability": [1.0, 0.0, 0.9],
        }
    )
    changes = detect_new_jumps(previous_fit, states)
    assert [change.message for change in changes] == ["The price jumped -9.5% on 2024-01-04."]
    assert detect_new_jumps(previous_fit, states[:2]) == []
