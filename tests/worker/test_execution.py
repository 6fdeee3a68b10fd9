from dataclasses import replace
from datetime import date
from unittest.mock import Mock

import pytest

from tests.support.processes import find_free_port
from tests.support.samples import build_quick_calibration, simulate_index_prices
from volvane.app.broker import Broker
from volvane.app.db import jobs, recovery, tickers
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.prices import series_loader
from volvane.app.prices.history import clean_history
from volvane.app.settings import Settings
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.worker.execution import Executor

SETTINGS = Settings(database_url="sqlite:///unused", broker_url="memory://")


def create_job(database, kind, request):
    job_type = JOB_TYPES[kind]
    submission = job_type.prepare_submission(database, job_type.request_schema(**request))
    return jobs.create_job(database, kind, submission, ("short", 0))[0]["id"]


@pytest.fixture
def job_id(database):
    return create_job(database, "calibration", build_quick_calibration())


def test_a_second_delivery_changes_nothing(database, job_id):
    executor = Executor(SETTINGS, database, "worker")
    executor.execute(job_id)
    finished_job = jobs.get_job(database, job_id)
    executor.execute(job_id)
    assert finished_job["status"] == "succeeded"
    assert jobs.get_job(database, job_id) == finished_job


def test_an_unexpected_exception_fails_the_job_and_is_only_logged(
    database, job_id, monkeypatch, caplog
):
    failing_handler = Mock(side_effect=RuntimeError("a secret path"))
    monkeypatch.setitem(
        JOB_TYPES, "calibration", replace(JOB_TYPES["calibration"], run=failing_handler)
    )
    Executor(SETTINGS, database, "worker").execute(job_id)
    job = jobs.get_job(database, job_id)
    assert job["status"] == "failed"
    assert job["error"]["status"] == 500
    assert "secret" in caplog.text
    assert "secret" not in job["error"]["detail"]


@pytest.mark.parametrize(
    ("kind", "fields"), [("recommendation", {}), ("backfill", {"model": "garch", "every": "month"})]
)
def test_a_job_with_several_fits_loads_its_ticker_once(database, monkeypatch, kind, fields):
    prices = simulate_index_prices()
    dates = [date.fromisoformat(text) for text in prices["dates"]]
    tickers.save_history(database, "X", clean_history(prices["closes"], dates, None))
    job_id = create_job(database, kind, {"series": {"ticker": "X"}} | fields)
    load_prices = Mock(wraps=tickers.load_stored_prices)
    monkeypatch.setattr(tickers, "load_stored_prices", load_prices)
    Executor(SETTINGS, database, "worker").execute(job_id)
    assert jobs.get_job(database, job_id)["status"] == "succeeded"
    assert load_prices.call_count == 1


def test_a_stop_interrupts_the_loading_of_many_series(database, monkeypatch):
    closes = simulate_index_prices()["closes"]
    holdings = [{"series": {"closes": [first, *closes]}, "weight": 0.1} for first in closes[:5]]
    job_id = create_job(database, "risk-report", {"holdings": holdings})
    context = ExecutionContext(1)
    analyze_prices = series_loader.analyze_prices

    def analyze_and_stop(*arguments):
        context.request_stop()
        return analyze_prices(*arguments)

    analyze = Mock(side_effect=analyze_and_stop)
    monkeypatch.setattr(series_loader, "analyze_prices", analyze)
    monkeypatch.setattr("volvane.worker.execution.ExecutionContext", lambda _: context)

    Executor(SETTINGS, database, "worker").execute(job_id)

    assert analyze.call_count == 1
    assert jobs.get_job(database, job_id)["error"] is None


def test_a_job_that_could_not_be_published_is_left_for_the_sweeper(database, job_id):
    broker = Broker(f"redis://127.0.0.1:{find_free_port()}", database)
    broker.send_messages([jobs.JobMessage(job_id, "short")])
    assert broker.get_queue_depths() is None
    assert [message.id for message in recovery.list_messages_to_send(database, [])] == [job_id]
