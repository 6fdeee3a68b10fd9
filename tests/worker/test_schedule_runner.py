"""Runs of schedules against a mock provider and a price directory, with jobs run in process."""

from collections import Counter
from itertools import count

import pytest
from sqlalchemy import delete, select, update

from tests.app.prices.helpers import load_bars, save_bars
from tests.support.mock_providers import MockResponse, simulate_bars
from tests.worker.schedule_helpers import (
    advance_until_idle,
    list_event_messages,
    list_statuses,
    run_schedule,
)
from volvane.app.db import (
    run_items,
    schedule_runs,
    schedules,
    schema,
    ticker_lifecycle,
    tickers,
)
from volvane.app.jobs.stored_results import load_job_table
from volvane.app.prices.providers.refresh import refresh_history
from volvane.app.prices.providers.registry import require_provider
from volvane.app.schedules.schemas import ScheduleRequest

BARS = simulate_bars(200)


def create_schedule(database, symbols, provider):
    request = ScheduleRequest(tickers=symbols, cron="0 6 * * *", provider=provider, model="garch")
    return schedules.create_schedule(database, request.model_dump(mode="json"))["id"]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_run_pauses_at_the_quota_and_resumes_without_failures(database, runner, tiingo):
    symbols = [f"T{number}" for number in range(80)]
    request_numbers = count(1)
    limited = MockResponse(status_code=429, headers={"Retry-After": "3600"})
    tiingo.symbols = dict.fromkeys(
        symbols, lambda: BARS if next(request_numbers) <= 50 else limited
    )
    run_id = run_schedule(database, runner, create_schedule(database, symbols, "tiingo"))
    assert Counter(list_statuses(database, run_id)) == {"succeeded": 50, "pending": 30}
    assert len(tiingo.requests) <= 52  # two refreshes run at a time

    tiingo.symbols = dict.fromkeys(symbols, BARS)
    with database.begin_write() as transaction:  # the hour passes
        transaction.execute(delete(schema.provider_pauses))
    advance_until_idle(database, runner, run_id)
    assert Counter(list_statuses(database, run_id)) == {"succeeded": 80}
    assert {item["message"] for item in schedule_runs.list_run_items(database, run_id)} == {None}
    assert list_event_messages(database, "refresh_failed") == []


def test_a_ticker_that_stays_limited_fails_after_bounded_retries(database, runner, tiingo):
    tiingo.symbols = {"LIMITED": MockResponse(status_code=429), "AAA": BARS}
    run_id = run_schedule(database, runner, create_schedule(database, ["LIMITED", "AAA"], "tiingo"))
    assert list_statuses(database, run_id) == ["failed", "succeeded"]
    assert tiingo.count_requests("LIMITED") <= 6


def test_the_tickers_fetched_longest_ago_come_first(database, tiingo):
    tiingo.symbols = dict.fromkeys("ABC", BARS)
    for symbol in "CA":
        refresh_history(database, require_provider("tiingo", "provider"), symbol)
    run_id = schedules.start_manual_run(
        database, create_schedule(database, [*"ABC"], "tiingo"), force=False
    )
    claimed_symbols = [run_items.claim_items(database, limit, 30)[0].ticker for limit in (1, 2, 3)]
    assert claimed_symbols == ["B", "C", "A"]
    assert [item["ticker"] for item in schedule_runs.list_run_items(database, run_id)] == [*"ABC"]


def test_a_provisional_close_that_is_corrected_to_a_crash_raises_one_jump(database, runner, tiingo):
    schedule_id = create_schedule(database, ["AAA"], "tiingo")
    *later_bars, next_bar = simulate_bars(201)
    crash = (BARS[-1][0], 0.88 * BARS[-2][1])
    for bars in (
        BARS,
        [*BARS[:-1], crash],
        [*later_bars[:-1], crash, (next_bar[0], crash[1] * 1.001)],
    ):
        tiingo.symbols["AAA"] = bars
        run_schedule(database, runner, schedule_id)
    assert list_event_messages(database, "jump") == [f"The price jumped -12.0% on {crash[0]}."]


def test_a_stopped_feed_raises_one_event_and_keeps_the_time_of_the_last_change(
    database, runner, tiingo
):
    tiingo.symbols["AAA"] = BARS
    schedule_id = create_schedule(database, ["AAA"], "tiingo")
    run_schedule(database, runner, schedule_id)
    first_ticker = tickers.get_ticker(database, "AAA")
    for _ in range(2):
        assert list_statuses(database, run_schedule(database, runner, schedule_id)) == ["skipped"]
    [message] = list_event_messages(database, "feed_stopped")
    assert f"since {BARS[-1][0]}" in message
    ticker = tickers.get_ticker(database, "AAA")
    assert ticker["updated_at"] == first_ticker["updated_at"]
    assert ticker["checked_at"] > first_ticker["checked_at"]


def test_a_feed_that_repeats_its_last_close_has_stopped(database, runner, tiingo):
    last_date, last_close = BARS[169]
    tiingo.symbols["AAA"] = [*BARS[:170], *((day, last_close) for day, _ in BARS[170:])]
    run_schedule(database, runner, create_schedule(database, ["AAA"], "tiingo"))
    [message] = list_event_messages(database, "feed_stopped")
    assert f"since {last_date}" in message


def test_a_changed_split_answer_causes_a_new_fit(database, runner):
    save_bars(database, [*BARS[:100], *((day, close / 2) for day, close in BARS[100:])])
    schedule_id = create_schedule(database, ["AAA"], None)
    statuses = []
    for ratio in (1, 1, 2):
        splits = {str(BARS[100][0]): ratio}
        with database.begin_write() as transaction:
            transaction.execute(update(schema.tickers).values(splits=splits))
        statuses += list_statuses(database, run_schedule(database, runner, schedule_id))
    assert statuses == ["succeeded", "skipped", "succeeded"]


def test_an_uploaded_correction_stands_until_the_file_changes(
    database, runner, monkeypatch, tmp_path
):
    def write_file(bars):
        (tmp_path / "AAA.csv").write_text(
            "date,close\n" + "".join(f"{day},{close}\n" for day, close in bars)
        )

    monkeypatch.setenv("VOLVANE_PRICE_FOLDER", str(tmp_path))
    monkeypatch.setenv("VOLVANE_FOLDER_SETTLE_SECONDS", "0")
    write_file(BARS)
    schedule_id = create_schedule(database, ["AAA"], "folder")
    run_schedule(database, runner, schedule_id)
    corrected_bars = [*BARS[:-1], (BARS[-1][0], 1.01 * BARS[-1][1])]
    save_bars(database, corrected_bars)
    assert list_statuses(database, run_schedule(database, runner, schedule_id)) == ["succeeded"]
    assert load_bars(database) == corrected_bars

    write_file(BARS)  # as a deployment that copies every file would
    run_schedule(database, runner, schedule_id)
    assert load_bars(database) == corrected_bars

    write_file(simulate_bars(201))
    run_schedule(database, runner, schedule_id)
    assert load_bars(database) == simulate_bars(201)


@pytest.mark.parametrize("new_symbol", [None, "BBB"])
def test_a_fetch_in_progress_does_not_undo_a_deletion_or_a_rename(
    database, runner, tiingo, new_symbol
):
    def remove_ticker_and_respond():
        if new_symbol:
            ticker_lifecycle.update_ticker(
                database, "AAA", new_symbol=new_symbol, compute_splits=lambda stored: stored.splits
            )
        else:
            ticker_lifecycle.delete_ticker(database, "AAA")
        return BARS

    save_bars(database, BARS[:-1])
    tiingo.symbols = {"AAA": remove_ticker_and_respond, "BBB": BARS}
    run_id = schedules.start_manual_run(
        database, create_schedule(database, ["AAA"], "tiingo"), force=False
    )
    advance_until_idle(database, runner, run_id)
    runner.shut_down(wait=True)
    assert tickers.list_symbols(database) == ([new_symbol] if new_symbol else [])
    assert list_statuses(database, run_id) == ["succeeded" if new_symbol else "skipped"]


def test_a_superseded_job_is_archived_and_still_serves_its_tables(database, runner):
    schedule_id = create_schedule(database, ["AAA"], None)
    job_ids = []
    for bars in (BARS[:-1], BARS):
        save_bars(database, bars)
        [item] = schedule_runs.list_run_items(database, run_schedule(database, runner, schedule_id))
        job_ids.append(item["job"])
    archived_jobs = select(schema.jobs.c.id).where(schema.jobs.c.archived_result.is_not(None))
    assert database.fetch_scalars(archived_jobs) == job_ids[:1]
    assert load_job_table(database, job_ids[0], "states")["date"][-1] == BARS[-2][0]


def test_a_job_is_not_archived_by_one_with_other_settings(database, runner):
    schedule_id = create_schedule(database, ["AAA"], None)
    save_bars(database, BARS)
    run_schedule(database, runner, schedule_id)
    [schedule] = schedules.list_schedules(database)
    schedules.replace_definition(database, schedule, schedule["definition"] | {"window_years": 0.6})

    run_id = run_schedule(database, runner, schedule_id)

    assert list_statuses(database, run_id) == ["succeeded"]
    assert database.fetch_scalars(select(schema.jobs.c.archived_result)) == [None, None]
