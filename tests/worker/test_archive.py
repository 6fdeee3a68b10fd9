"""An archived job gives the same result and tables from a fraction of the storage."""

import numpy as np
import pytest
from sqlalchemy import func, select

from tests.support.samples import simulate_index_prices
from volvane.app.db import jobs, schema
from volvane.app.db.archive import archive_job
from volvane.app.db.database import Database
from volvane.app.db.migrations import apply_migrations
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.stored_results import load_job_table
from volvane.app.settings import Settings
from volvane.core.errors import InputError
from volvane.worker.execution import Executor

SETTINGS = Settings(database_url="sqlite:///unused", broker_url="memory://", threads=1)
SERIES = simulate_index_prices(300)


@pytest.fixture
def sqlite_database(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/test.db")
    apply_migrations(database)
    yield database
    database.engine.dispose()


def run_job(database, kind, **fields):
    """Run a job in this process, and return its id."""
    job_type = JOB_TYPES[kind]
    submission = job_type.prepare_submission(database, job_type.request_schema(**fields))
    job, _ = jobs.create_job(database, kind, submission, ("long", 0))
    Executor(SETTINGS, database, "worker").execute(job["id"])
    return job["id"]


def load_output(database, job_id):
    result = jobs.get_job(database, job_id)["result"]
    return result, {name: load_job_table(database, job_id, name) for name in result["tables"]}


def list_stored_tables(database, job_id):
    query = select(schema.result_tables.c.name).filter_by(job=job_id).distinct()
    return set(database.fetch_scalars(query))


def assert_same_output(output, expected_output):
    assert output[0] == expected_output[0]
    for name, expected_table in expected_output[1].items():
        assert output[1][name].equals(expected_table), name


def test_archived_recommendation_is_whole_and_usable_as_a_calibration(sqlite_database):
    job_id = run_job(sqlite_database, "recommendation", series=SERIES)
    expected_output = load_output(sqlite_database, job_id)

    archive_job(sqlite_database, job_id)

    assert list_stored_tables(sqlite_database, job_id) == {"sample", "performance"}
    assert_same_output(load_output(sqlite_database, job_id), expected_output)
    request = {"calibration": job_id, "strategies": [{"name": "macd"}]}
    copy_id = run_job(sqlite_database, "recommendation", **request)
    assert load_job_table(sqlite_database, copy_id, "states").equals(expected_output[1]["states"])


def test_archiving_twice_changes_nothing(database):
    job_id = run_job(database, "calibration", series=SERIES, model="garch")
    expected_output = load_output(database, job_id)

    archive_job(database, job_id)
    archive_job(database, job_id)

    assert database.fetch_scalar(select(func.count()).select_from(schema.result_tables)) == 0
    assert_same_output(load_output(database, job_id), expected_output)


def test_states_of_a_stochastic_fit_stay_stored(sqlite_database):
    options = {"particles": 100, "iterations": 2, "starts": 1, "replicates": 2}
    request = {"series": SERIES, "model": "stochastic_leverage", "options": options}
    job_id = run_job(sqlite_database, "calibration", **request)

    archive_job(sqlite_database, job_id)

    assert "states" in list_stored_tables(sqlite_database, job_id)


def test_updated_recommendation_reuses_simulations_and_outlives_its_previous_job(sqlite_database):
    earlier_series = {name: values[:-1] for name, values in SERIES.items()}
    previous_id = run_job(sqlite_database, "recommendation", series=earlier_series)
    archive_job(sqlite_database, previous_id)
    previous_result = jobs.get_job(sqlite_database, previous_id)["result"]
    job_id = run_job(sqlite_database, "recommendation", series=SERIES, previous=previous_id)
    expected_output = load_output(sqlite_database, job_id)

    archive_job(sqlite_database, job_id)
    jobs.delete_job(sqlite_database, previous_id)

    result = expected_output[0]
    assert result["calibration"]["diagnostics"]["updated"]
    assert result["simulation_basis"] == previous_result["simulation_basis"]
    assert result["map"]["marks"] != previous_result["map"]["marks"]
    assert_same_output(load_output(sqlite_database, job_id), expected_output)
    with pytest.raises(InputError, match=f"no job {previous_id}"):
        run_job(sqlite_database, "recommendation", series=SERIES, previous=previous_id)


def test_archived_backtest_keeps_its_tables(sqlite_database):
    job_id = run_job(sqlite_database, "backtest", series=SERIES, strategies=[{"name": "macd"}])
    expected_output = load_output(sqlite_database, job_id)

    archive_job(sqlite_database, job_id)

    assert_same_output(load_output(sqlite_database, job_id), expected_output)


def test_archived_risk_report_is_usable_in_a_simulation(sqlite_database, monkeypatch):
    monkeypatch.setattr("volvane.app.jobs.risk_report.handler._MAX_ARCHIVED_TABLE_BYTES", 0)
    holdings = [{"series": simulate_index_prices(300, seed), "weight": 0.5} for seed in range(2)]
    report_id = run_job(sqlite_database, "risk-report", holdings=holdings, horizon=1, holdout=0)
    request = {"risk_report": report_id, "steps": 1, "paths": 100}
    expected_output = load_output(
        sqlite_database, run_job(sqlite_database, "simulation", **request)
    )

    archive_job(sqlite_database, report_id)

    job_id = run_job(sqlite_database, "simulation", **request)
    assert_same_output(load_output(sqlite_database, job_id), expected_output)


def test_simulation_omits_the_move_across_a_gap_whether_or_not_the_fit_is_archived(sqlite_database):
    prices = simulate_index_prices(600)
    series = {
        "dates": prices["dates"][:150] + prices["dates"][450:],
        "closes": prices["closes"][:150] + prices["closes"][450:],
    }
    log_returns = np.delete(np.diff(np.log(series["closes"])), 149)
    expected_drift = 252 * np.log(np.exp(log_returns).mean())
    fit_id = run_job(sqlite_database, "calibration", series=series, model="garch")

    def simulate_drift():
        job_id = run_job(sqlite_database, "simulation", calibration=fit_id, steps=1, paths=100)
        return jobs.get_job(sqlite_database, job_id)["result"]["drift"]["estimate"]

    assert simulate_drift() == pytest.approx(expected_drift)
    archive_job(sqlite_database, fit_id)
    assert simulate_drift() == pytest.approx(expected_drift)
