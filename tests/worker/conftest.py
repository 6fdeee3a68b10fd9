"""Fixtures for running schedules in process, against a mock provider."""

import pytest

from tests.support.mock_providers import TOKEN, serve_mock_tiingo
from volvane.app.jobs.submission import JobSubmitter
from volvane.app.settings import Settings
from volvane.worker.execution import Executor
from volvane.worker.scheduling.runner import ScheduleRunner

_SETTINGS = Settings(database_url="sqlite:///unused", broker_url="memory://", threads=1)


class InlineBroker:
    """Runs each job as soon as it is published."""

    def __init__(self, database):
        self._executor = Executor(_SETTINGS, database, "worker")

    def send_messages(self, messages):
        for message in messages:
            self._executor.execute(message.id)


@pytest.fixture
def runner(database):
    runner = ScheduleRunner(JobSubmitter(_SETTINGS, database, InlineBroker(database)))
    yield runner
    runner.shut_down()


@pytest.fixture
def tiingo(monkeypatch):
    with serve_mock_tiingo() as mock:
        monkeypatch.setenv("VOLVANE_TIINGO_URL", mock.url)
        monkeypatch.setenv("VOLVANE_TIINGO_TOKEN", TOKEN)
        monkeypatch.setenv("VOLVANE_PROVIDER_RETRY_SECONDS", "0")
        yield mock
