"""The definitions of schedules: their job, their warnings, and saving them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import ValidationError

from volvane.app.db import schedules
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.schedules.job_template import SCHEDULED_JOB_TYPES, merge_definition
from volvane.app.schedules.schemas import ScheduleRequest

FIELDS = {"tickers": ["A"], "cron": "30 6 * * *"}
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def describe_job(schedule):
    return schedule.kind, schedule.build_job_fields()


@pytest.mark.parametrize("kind", [name for name in JOB_TYPES if JOB_TYPES[name].takes_series])
def test_every_job_type_with_a_series_can_be_scheduled(kind):
    example = SCHEDULED_JOB_TYPES[kind].request_schema.model_json_schema()["examples"][0]
    request = {name: value for name, value in example.items() if name != "series"}
    schedule = ScheduleRequest(**FIELDS, kind=kind, request=request, window_years=1)
    series = schedule.build_ticker_request("A", "snapshot", date(2024, 1, 1)).series
    [series] = series if isinstance(series, list) else [series]
    assert (series.ticker, series.start) == ("A", date(2023, 1, 1))


@pytest.mark.parametrize(
    ("fields", "expected_kind", "expected_request"),
    [
        ({}, "recommendation", {"seed": 0}),
        ({"options": {"portfolio": {}}, "seed": 3}, "recommendation", {"portfolio": {}, "seed": 3}),
        (
            {"model": "garch", "method": "mle"},
            "calibration",
            {"model": "garch", "method": "mle", "seed": 0},
        ),
        ({"model": "forecast", "options": {"horizon": 5}}, "forecast", {"horizon": 5, "seed": 0}),
        ({"kind": "forecast", "model": "garch"}, "forecast", {"model": "garch", "seed": 0}),
        ({"tickers": [], "portfolios": ["Desk"]}, "risk-report", {"seed": 0}),
    ],
)
def test_the_short_form_selects_a_job_and_survives_storage(fields, expected_kind, expected_request):
    schedule = ScheduleRequest(**FIELDS | fields)
    assert describe_job(schedule) == (expected_kind, expected_request)
    assert ScheduleRequest(**schedule.model_dump(mode="json")) == schedule


@pytest.mark.parametrize(
    ("fields", "changes", "expected_fields"),
    [
        ({}, {"model": "garch"}, {"model": "garch"}),
        ({"model": "garch", "method": "mle"}, {"model": "recommendation"}, {}),
        ({"model": "garch"}, {"kind": "forecast"}, {"kind": "forecast"}),
        ({"model": "garch"}, {"kind": "calibration", "request": {}}, {"kind": "calibration"}),
        (
            {"kind": "forecast", "request": {"horizon": 5, "model": "heston"}},
            {"model": "garch"},
            {"kind": "forecast", "request": {"horizon": 5, "model": "garch"}},
        ),
    ],
)
def test_a_change_drops_the_settings_of_the_job_that_it_replaces(fields, changes, expected_fields):
    definition = ScheduleRequest(**FIELDS | fields).model_dump(mode="json")
    changed = ScheduleRequest(**merge_definition(definition, changes))
    assert describe_job(changed) == describe_job(ScheduleRequest(**FIELDS | expected_fields))


@pytest.mark.parametrize(
    ("fields", "expected_path"),
    [
        ({"tickers": []}, "tickers"),
        ({"portfolios": ["Desk"]}, "tickers"),
        ({"kind": "simulation"}, "kind"),
        ({"kind": "forecast", "request": {"paths": 1}}, "request.paths"),
        ({"kind": "forecast", "request": {"series": {"ticker": "B"}}}, "request.series.ticker"),
        ({"kind": "forecast", "request": {"series": "B"}}, "request.series"),
        ({"model": "garch", "request": {"model": "heston"}}, "request.model"),
        ({"model": "garch", "options": {"unknown": 1}}, "options.unknown"),
        ({"method": "mle"}, "method"),
        ({"tickers": [], "portfolios": ["Desk"], "window_years": 1}, "window_years"),
    ],
)
def test_an_error_names_the_field_that_caused_it(fields, expected_path):
    with pytest.raises(ValidationError) as error:
        ScheduleRequest(**FIELDS | fields)
    assert ".".join(error.value.errors()[0]["loc"]) == expected_path


def test_concurrent_saves_with_one_key_create_one_schedule(http):
    def save_schedule(fields):
        return http.post("/v1/schedules", json=fields, headers={"Idempotency-Key": "form"})

    with ThreadPoolExecutor(4) as pool:
        schedule_ids = {response.json()["id"] for response in pool.map(save_schedule, [FIELDS] * 4)}
    assert [item["id"] for item in http.get("/v1/schedules").json()["items"]] == [*schedule_ids]
    assert save_schedule(FIELDS | {"name": "another"}).status_code == 422


@only_sqlite
def test_a_schedule_shows_what_would_fail_and_its_next_run_in_its_own_zone(http, database):
    request = ScheduleRequest(**FIELDS, provider="tiingo", timezone="Asia/Tokyo")
    schedule_id = schedules.create_schedule(database, request.model_dump(mode="json"))["id"]
    page = http.get(f"/schedules/{schedule_id}").text
    assert "The provider tiingo is not set up" in page
    assert "06:30 JST" in page

    schedule = http.patch(f"/v1/schedules/{schedule_id}", json={"provider": None}).json()
    assert [warning["code"] for warning in schedule["warnings"]] == ["unknown_ticker"]
    assert "There is no ticker A." in http.get(f"/schedules/{schedule_id}").text
