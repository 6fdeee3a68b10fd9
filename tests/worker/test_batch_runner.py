"""Batches, with a runner and an executor in this process."""

from datetime import date
from unittest.mock import Mock

import pytest
from sqlalchemy import select

from tests.support.samples import simulate_index_prices
from volvane.app.db import jobs, recovery, result_tables, schema, tickers
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.stored_results import build_job_report
from volvane.app.jobs.submission import JobSubmitter
from volvane.app.prices.history import clean_history
from volvane.app.settings import Settings
from volvane.core.errors import InputError
from volvane.worker.batch_runner import BatchRunner
from volvane.worker.execution import Executor

SETTINGS = Settings(database_url="sqlite:///unused", broker_url="memory://", scheduled_at_once=2)
SYMBOLS = ["A", "B", "C", "D", "E"]
GARCH = {"model": "garch"}
WEAK_ALPHA = 2e-4  # a day, which gives a p-value between 0.025 and 0.05

sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def store_prices(database, symbol, bar_count=200, seed=0):
    prices = simulate_index_prices(bar_count, seed)
    dates = [date.fromisoformat(text) for text in prices["dates"]]
    tickers.save_history(database, symbol, clean_history(prices["closes"], dates, None))


@pytest.fixture
def submitter(database):
    for seed, symbol in enumerate(SYMBOLS):
        store_prices(database, symbol, seed=seed)
    return JobSubmitter(SETTINGS, database, broker=Mock())


def submit_job(submitter, kind, body, owner=""):
    job_type = JOB_TYPES[kind]
    return submitter.submit_job(job_type, job_type.request_schema(**body), None, owner)["id"]


def submit_batch(submitter, symbols=SYMBOLS, kind="calibration", request=GARCH, owner=""):
    body = {"kind": kind, "tickers": symbols, "request": request}
    return submit_job(submitter, "batch", body, owner)


def list_batch_jobs(database, batch_id):
    return jobs.list_jobs(database, {"batch": batch_id}, cursor=None, limit=100)[0][::-1]


def run_queued_jobs(database):
    for message in recovery.list_messages_to_send(database, []):
        Executor(SETTINGS, database, "worker").execute(message.id)


def finish_batches(submitter):
    """Advance with a new runner each time, as if the scheduler were killed after every step."""
    while BatchRunner(submitter).advance_batches():
        recovery.requeue_expired_leases(submitter.database, max_crashes=1, all_running=True)
        recovery.fail_timed_out_jobs(submitter.database, timeout_seconds=-1)
        run_queued_jobs(submitter.database)


def load_summary(database, batch_id):
    return result_tables.load_table(database, batch_id, "summary")


def test_each_ticker_gets_one_job_and_a_failure_stops_no_other(database, submitter):
    store_prices(database, "SHORT", bar_count=5)
    symbols = ["A", "SHORT", "B", "UNKNOWN", "C"]
    batch_id = submit_batch(submitter, symbols)
    finish_batches(submitter)

    summary = load_summary(database, batch_id)
    assert summary["ticker"].to_list() == symbols
    assert summary["status"].to_list() == ["succeeded", "failed"] * 2 + ["succeeded"]
    assert summary["job"].to_list() == [job["id"] for job in list_batch_jobs(database, batch_id)]
    assert "UNKNOWN" in summary["error"][3]
    omega = jobs.get_job(database, summary["job"][2])["result"]["parameters"]["omega"]
    assert summary["omega", "omega_upper"].row(2) == (omega["estimate"], omega["upper"])
    batch = jobs.get_job(database, batch_id)
    assert [warning["code"] for warning in batch["warnings"]] == [
        "unknown_tickers",
        "incomplete_batch",
    ]
    assert build_job_report(batch).headline == "The calibration succeeded for 3 of 5 tickers."


def test_a_runner_with_a_stale_count_adds_no_second_job(database, submitter, monkeypatch):
    batch_id = submit_batch(submitter)
    submit_batch_job = JobSubmitter.submit_batch_job

    def submit_after_another_runner(*arguments):
        monkeypatch.undo()
        BatchRunner(submitter).advance_batches()
        return submit_batch_job(*arguments)

    monkeypatch.setattr(JobSubmitter, "submit_batch_job", submit_after_another_runner)
    finish_batches(submitter)
    assert [job["ticker"] for job in list_batch_jobs(database, batch_id)] == SYMBOLS


def test_progress_counts_finished_jobs_and_cancelling_stops_the_others(database, submitter):
    batch_id = submit_batch(submitter)
    runner = BatchRunner(submitter)
    runner.advance_batches()
    run_queued_jobs(database)
    runner.advance_batches()
    assert jobs.cancel_job(database, batch_id)["progress"] == pytest.approx(0.4, abs=0.01)
    assert not runner.advance_batches()
    statuses = [job["status"] for job in list_batch_jobs(database, batch_id)]
    assert statuses == ["succeeded"] * 2 + ["cancelled"] * 2


def test_owners_share_the_queue_and_a_batch_counts_as_one_job(database, submitter):
    for _ in range(3):
        submit_batch(submitter, owner="busy")
    runner = BatchRunner(submitter)
    runner.advance_batches()
    submit_batch(submitter, owner="late")
    assert jobs.count_unfinished_jobs(database, "busy") == 3
    run_queued_jobs(database)
    runner.advance_batches()
    queued_jobs = select(*schema.jobs.c["owner", "queue"]).filter_by(
        kind="calibration", status="queued"
    )
    assert sorted(map(tuple, map(dict.values, database.fetch_rows(queued_jobs)))) == [
        ("busy", "bulk"),
        ("late", "bulk"),
    ]


@sqlite_only
def test_stored_request_gives_the_same_figures_after_prices_change(database, submitter):
    first_id = submit_batch(submitter, ["A"], request=GARCH | {"series": {"start": "2015-03-01"}})
    store_prices(database, "A", seed=9)
    second_id = submit_job(submitter, "batch", jobs.get_job(database, first_id)["request"])
    direct_id = submit_job(
        submitter, "calibration", GARCH | {"series": {"ticker": "A", "start": "2015-03-01"}}
    )
    finish_batches(submitter)
    first, second = (load_summary(database, job_id).drop("job") for job_id in (first_id, second_id))
    assert first.equals(second)
    assert (
        first["log_likelihood"][0] != jobs.get_job(database, direct_id)["result"]["log_likelihood"]
    )


@sqlite_only
def test_deleted_job_is_not_submitted_again(database, submitter):
    batch_id = submit_batch(submitter, ["A", "B"])
    BatchRunner(submitter).advance_batches()
    jobs.delete_job(database, list_batch_jobs(database, batch_id)[0]["id"])
    finish_batches(submitter)
    assert load_summary(database, batch_id)["status"].to_list() == ["cancelled", "succeeded"]


@sqlite_only
def test_verdicts_allow_for_the_number_of_tickers(database, submitter):
    prices = simulate_index_prices(200, seed=0)
    noise = simulate_index_prices(200, seed=1)["closes"]
    dates = [date.fromisoformat(text) for text in prices["dates"]]
    for symbol, daily_alpha in (("STRONG", 1e-3), ("WEAK", WEAK_ALPHA), ("NONE", -1e-3)):
        closes = [
            close * (other / 100) ** 0.1 * (1 + daily_alpha) ** bar
            for bar, (close, other) in enumerate(zip(prices["closes"], noise, strict=True))
        ]
        tickers.save_history(database, symbol, clean_history(closes, dates, None))
    request = {"benchmarks": [{"ticker": "A"}], "cash_rate": 0}
    batch_id = submit_batch(
        submitter, ["STRONG", "WEAK", "NONE", *SYMBOLS[1:]], "attribution", request
    )
    finish_batches(submitter)
    summary = load_summary(database, batch_id)
    assert summary["verdict_alone"].to_list()[:3] == ["active", "active", "passive"]
    assert summary["verdict"].to_list()[:3] == ["active", "passive", "passive"]
    assert summary["adjusted_p_value"][1] == pytest.approx(summary["p_value"][1] * 7 / 2)
    report = build_job_report(jobs.get_job(database, batch_id))
    assert report.headline == "The verdict is active for 1 of 7 tickers: STRONG."
    assert report.reason.endswith("not among so many: WEAK.")


@pytest.mark.parametrize(
    ("body", "expected_field"),
    [
        ({"kind": "simulation"}, "kind"),
        ({"kind": "batch"}, "kind"),
        ({"tickers": ["UNKNOWN"]}, "tickers"),
        ({"request": {"seed": -1}}, "request.seed"),
        ({"request": {"series": {"start": "soon"}}}, "request.series.start"),
        ({"request": {"portfolio": {"cash_rate": {"ticker": "X"}}}}, "request.portfolio.cash_rate"),
    ],
)
@sqlite_only
def test_error_that_concerns_every_ticker_rejects_the_batch(submitter, body, expected_field):
    with pytest.raises(InputError) as raised:
        submit_job(submitter, "batch", {"tickers": SYMBOLS} | body)
    assert raised.value.field == expected_field
