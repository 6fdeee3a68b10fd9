"""Which jobs give a ticker its standing verdict and forecast."""

from datetime import date
from unittest.mock import Mock

import pytest

from tests.support.samples import simulate_index_prices
from volvane.app.db import fits, jobs, tickers
from volvane.app.db.database import Database, build_sqlite_url
from volvane.app.db.migrations import apply_migrations
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.submission import JobSubmitter
from volvane.app.prices.history import clean_history
from volvane.app.settings import Settings
from volvane.worker.execution import Executor

SETTINGS = Settings(database_url="sqlite:///unused", broker_url="memory://")
SERIES = {"ticker": "A"}
WINDOW = {"ticker": "A", "start": "2015-06-01"}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    database = Database(build_sqlite_url(tmp_path_factory.mktemp("standing") / "test.db"))
    apply_migrations(database)
    prices = simulate_index_prices()
    dates = [date.fromisoformat(text) for text in prices["dates"]]
    tickers.save_history(database, "A", clean_history(prices["closes"], dates, None))
    yield database
    database.engine.dispose()


def prepare_submission(database, kind, body):
    job_type = JOB_TYPES[kind]
    return job_type.prepare_submission(database, job_type.request_schema.model_validate(body))


def run_forecast(database, body, owner):
    job_type = JOB_TYPES["forecast"]
    request = job_type.request_schema.model_validate({"paths": 2000, "holdout": 0} | body)
    job = JobSubmitter(SETTINGS, database, Mock()).submit_job(job_type, request, None, owner)
    Executor(SETTINGS, database, "worker").execute(job["id"])
    return jobs.get_job(database, job["id"])


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("recommendation", {"series": SERIES}, True),
        ("recommendation", {"series": SERIES, "seed": 3, "portfolio": {"cost_bps": 5}}, True),
        ("recommendation", {"series": WINDOW}, False),
        ("recommendation", {"series": SERIES | {"clean": False}}, False),
        ("recommendation", {"series": SERIES | {"periods_per_year": 365}}, False),
        ("recommendation", {"series": SERIES, "portfolio": {"cost_bps": 0}}, False),
        ("recommendation", {"series": SERIES, "portfolio": {"cash_rate": 0.02}}, False),
        ("recommendation", {"series": SERIES, "strategies": ["macd"]}, False),
        ("forecast", {"series": SERIES}, True),
        ("forecast", {"series": SERIES, "horizon": 5, "value": 100}, True),
        ("forecast", {"series": WINDOW}, False),
        ("forecast", {"series": SERIES, "model": "latent_drift"}, False),
    ],
)
def test_only_default_settings_stand_also_once_resolved(database, kind, body, expected):
    submission = prepare_submission(database, kind, body)
    assert submission.is_standing == expected
    stored_request = submission.request.model_dump(mode="json")
    assert prepare_submission(database, kind, stored_request).is_standing == expected


def test_watchlist_shows_the_default_or_scheduled_forecast_and_never_a_what_if(database):
    default_job = run_forecast(database, {"series": SERIES}, owner="")
    run_forecast(database, {"series": WINDOW, "model": "garch"}, owner="")
    run_forecast(database, {"series": SERIES, "initial_volatility": 0.9}, owner="")
    (entry,) = fits.list_watchlist_entries(database)
    next_bar = default_job["result"]["horizons"][0]
    assert entry["forecast"]["job"] == default_job["id"]
    assert entry["forecast"]["volatility"] == next_bar["volatility"]
    assert entry["forecast"]["value_at_risk"] == next_bar["risk"][-1]["value_at_risk"]
    assert entry["fit"] is None

    scheduled_job = run_forecast(database, {"series": WINDOW, "model": "garch"}, owner=None)
    assert fits.list_watchlist_entries(database)[0]["forecast"]["job"] == scheduled_job["id"]
