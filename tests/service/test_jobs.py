"""A job's life cycle over HTTP, in both modes."""

import io
import json

import polars as pl
import pytest

from tests.support.processes import wait_until
from tests.support.samples import (
    HESTON,
    build_quick_calibration,
    build_slow_calibration,
    format_csv,
    simulate_index_prices,
)


def test_upload_calibrate_and_download(service):
    prices = simulate_index_prices()
    ticker = service.upload_prices("^SIM.A=F", format_csv(prices))
    assert ticker["rows"] == 501
    assert ticker["last_close"] == prices["closes"][-1]
    assert ticker.pop("replaced") is None
    assert ticker | {"reading": None} in service.http.get("/v1/tickers").json()["items"]
    unknown_ranges = dict.fromkeys(("opens", "highs", "lows"))
    assert service.http.get("/v1/tickers/^SIM.A=F/prices").json() == prices | unknown_ranges

    response = service.http.post("/v1/calibrations", json={"series": {"ticker": "^SIM.A=F"}})
    assert response.status_code == 202
    assert response.headers["Location"] == response.json()["links"]["self"]
    job = service.wait_for_job(response.json())
    assert job["status"] == "succeeded"
    assert job["progress"] == 1
    assert job["error"] is None
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]

    result = job["result"]
    assert result["model"] == "bates"
    assert result["method"] == "bayes"
    assert result["observations"] == 500
    assert result["snapshot"] == ticker["snapshot"]
    assert result["seed"] == 0
    assert result["version"] == service.http.get("/healthz").json()["version"]
    assert result["diagnostics"]["ess"] >= 400
    assert result["tables"] == {"states": 500, "draws": 1000, "sample": 1000, "acf": 40, "qq": 500}

    states = service.get_table(job, "states")
    assert states["date"] == prices["dates"][1:]
    states_path = job["links"]["tables"]["states"]
    csv_body = service.http.get(states_path, params={"format": "csv"}).content
    assert pl.read_csv(io.BytesIO(csv_body)).to_dict(as_series=False) == states
    parquet_body = service.http.get(states_path, params={"format": "parquet"}).content
    parquet_frame = pl.read_parquet(parquet_body).cast({"date": pl.String})
    assert parquet_frame.to_dict(as_series=False) == states


def test_stored_request_reproduces_its_result_after_the_prices_change(service):
    prices = simulate_index_prices(200)
    snapshot = service.upload_prices("CHANGING", json.dumps(prices))["snapshot"]
    job = service.run_job("calibration", {"series": {"ticker": "CHANGING"}, "model": "heston"})
    assert service.upload_prices("CHANGING", format_csv(prices))["snapshot"] == snapshot
    new_prices = simulate_index_prices(200, seed=1)
    assert service.upload_prices("CHANGING", format_csv(new_prices))["snapshot"] != snapshot
    repeated_job = service.run_job("calibration", job["request"])
    assert repeated_job["request"] == job["request"]
    assert repeated_job["result"] == job["result"]


def test_every_series_format_gives_the_same_likelihood(service):
    prices = simulate_index_prices()
    service.upload_prices("FORMATS", format_csv(prices))
    equivalent_series = [
        {"ticker": "FORMATS"},
        prices,
        {"closes": prices["closes"]},
        build_quick_calibration()["series"],
    ]
    jobs = [
        service.run_job("calibration", build_quick_calibration(series=series))
        for series in equivalent_series
    ]
    log_likelihoods = [job["result"]["log_likelihood"] for job in jobs]
    assert log_likelihoods == pytest.approx([log_likelihoods[0]] * 4)


def test_start_and_end_select_a_window_of_a_ticker(service):
    prices = simulate_index_prices()
    service.upload_prices("WINDOWED", format_csv(prices))
    series = {"ticker": "WINDOWED", "start": prices["dates"][10], "end": prices["dates"][110]}
    job = service.run_job("calibration", build_quick_calibration(series=series))
    assert job["result"]["observations"] == 100


def test_prefer_wait_returns_200_once_the_job_has_finished(service):
    service.run_job("calibration", build_quick_calibration())  # loads the kernels
    response = service.http.post(
        "/v1/calibrations", json=build_quick_calibration(), headers={"Prefer": "wait=60"}
    )
    assert response.status_code == 200
    assert response.json()["status"] == "succeeded"


def test_wait_preference_is_read_from_any_prefer_header(embedded):
    headers = [("Prefer", "return=representation"), ("Prefer", "wait=60")]
    request = build_slow_calibration(1000)
    assert embedded.http.post("/v1/calibrations", json=request, headers=headers).status_code == 200


def test_event_stream_of_a_finished_job_ends_the_reconnections(embedded):
    events_path = embedded.run_job("calibration", build_quick_calibration())["links"]["events"]
    lines = embedded.http.get(events_path).text.splitlines()
    [event_id] = (line.removeprefix("id: ") for line in lines if line.startswith("id: "))
    response = embedded.http.get(events_path, headers={"Last-Event-ID": event_id})
    assert response.status_code == 204


def test_idempotency_key_returns_the_first_job_and_rejects_a_different_request(service):
    service.upload_prices("KEYED", format_csv(simulate_index_prices()))
    request = build_quick_calibration(series={"ticker": "KEYED"})
    headers = {"Idempotency-Key": "once"}
    first_job = service.submit_job("calibration", request, **headers)
    service.upload_prices("KEYED", format_csv(simulate_index_prices(seed=1)))
    assert service.submit_job("calibration", request, **headers)["id"] == first_job["id"]
    response = service.http.post("/v1/calibrations", json=request | {"seed": 1}, headers=headers)
    assert response.status_code == 422
    assert "different request" in response.json()["detail"]


def test_event_stream_reports_progress_and_ends_with_the_finished_job(service):
    job = service.submit_job("calibration", build_slow_calibration(20_000))
    with service.http.stream("GET", job["links"]["events"]) as stream:
        events = [
            json.loads(line.removeprefix("data:"))
            for line in stream.iter_lines()
            if line.startswith("data:")
        ]
    progress = [event["progress"] for event in events]
    assert progress == sorted(progress)
    assert any(0 < fraction < 1 for fraction in progress), progress
    assert events[-1] == service.get_job(job)
    assert events[-1]["status"] == "succeeded"


def test_cancel_and_delete_stop_long_jobs_and_short_jobs_do_not_wait_for_them(service):
    cancelled_job, deleted_job, queued_job = (
        service.submit_job("calibration", build_slow_calibration(100_000)) for _ in range(3)
    )
    running_jobs = (cancelled_job, deleted_job)
    wait_until(lambda: all(service.get_job(job)["progress"] for job in running_jobs))
    service.run_job("calibration", build_quick_calibration())
    response = service.http.get(queued_job["links"]["self"], headers={"Prefer": "wait=0.1"})
    assert response.status_code == 202
    assert response.json()["status"] == "queued"
    assert service.http.get(queued_job["links"]["self"] + "/tables/states").status_code == 409

    for job in (queued_job, cancelled_job, cancelled_job):  # cancelling is idempotent
        assert service.http.post(job["links"]["cancel"]).json()["status"] == "cancelled"
    assert service.http.delete(deleted_job["links"]["self"]).status_code == 204
    for job in running_jobs:
        log_line = f"Job {job['id']} stopped"
        wait_until(lambda log_line=log_line: log_line in service.read_log(service.worker_role))
    assert service.get_job(queued_job)["started_at"] is None
    assert service.http.get(deleted_job["links"]["self"]).status_code == 404
    assert service.http.get(deleted_job["links"]["events"]).status_code == 404


def test_finished_job_cannot_be_cancelled(service):
    job = service.run_job("calibration", build_quick_calibration())
    assert service.http.post(job["links"]["cancel"]).status_code == 409


def test_unknown_table_error_lists_the_available_tables(service):
    job = service.run_job("calibration", build_quick_calibration())
    response = service.http.get(job["links"]["self"] + "/tables/nope")
    assert "It has: states" in response.json()["detail"]


def test_failed_job_reports_the_cause(service):
    request = build_quick_calibration(parameters=HESTON | {"theta": 1e-8, "sigma": 1e-5})
    job = service.wait_for_job(service.submit_job("calibration", request))
    assert job["status"] == "failed"
    assert job["result"] is None
    assert job["error"]["status"] == 422
    assert "theta" in job["error"]["detail"]


def test_job_list_is_filtered_and_paginated_newest_first(service):
    service.upload_prices("LISTED", format_csv(simulate_index_prices()))
    request = build_quick_calibration(series={"ticker": "LISTED"})
    job_ids = [service.run_job("calibration", request)["id"] for _ in range(5)]
    pages = []
    page_path = "/v1/jobs?ticker=LISTED&status=succeeded&kind=calibration&limit=2"
    while page_path:
        page = service.http.get(page_path).json()
        pages.append([job["id"] for job in page["items"]])
        page_path = page["next"]
    newest_first = job_ids[::-1]
    assert pages == [newest_first[:2], newest_first[2:4], newest_first[4:]]
    failed_page = service.http.get("/v1/jobs?ticker=LISTED&status=failed").json()
    assert failed_page == {"items": [], "next": None}
