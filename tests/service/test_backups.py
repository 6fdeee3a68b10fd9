"""Restoring the backups of earlier versions, and moving a service between modes."""

import gzip
import json
from itertools import product

import polars as pl
import pytest

from tests.backups import BACKUP_DIRECTORY, fetch_stored_resources
from tests.conftest import MODES, deploy_service
from tests.support.processes import wait_until
from tests.support.samples import build_slow_calibration, format_csv, simulate_index_prices
from volvane.app.db.migrations import get_head_revision

REVISIONS = sorted(path.name.partition(".")[0] for path in BACKUP_DIRECTORY.glob("*.db.gz"))


def read_backup_file(revision, extension):
    return gzip.decompress((BACKUP_DIRECTORY / f"{revision}.{extension}.gz").read_bytes())


def drop_new_fields(actual, expected):
    """Return the JSON value `actual` without the keys that `expected` lacks, at every depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {
            key: drop_new_fields(value, expected[key])
            for key, value in actual.items()
            if key in expected
        }
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(drop_new_fields, actual, expected, strict=True))
    return actual


def assert_job_opens(service, job):
    """Assert that `job` has a page and, if it succeeded, a report, tables and charts."""

    def fetch_path(path, **query):
        return service.http.get(path, params=query).raise_for_status()

    links = job["links"]
    page = fetch_path(links["page"]).text
    rerun_page = fetch_path(f"/new/{job['kind']}", like=job["id"]).text
    is_valid = 'id="request-body"' in rerun_page
    assert is_valid or "There is no ticker DELETED" in rerun_page
    assert "periods_per_year&#34;" not in rerun_page
    if job["result"] is None:
        return
    assert fetch_path(f"{links['self']}/report").json()["headline"]
    for name, path in links["tables"].items():
        table = pl.read_csv(fetch_path(path, format="csv").content, infer_schema=False)
        assert len(table) == job["result"]["tables"][name], path
    for path in links["charts"].values():
        assert path in page
        assert any(fetch_path(path).json()["datasets"].values()), path


def test_head_revision_has_a_backup():
    assert get_head_revision() in REVISIONS, "Run python -m tests.backups"


def list_restore_cases():
    """Pair each revision with each mode. The first revision passes through every migration."""
    quick_cases = [*product([min(REVISIONS)], MODES), (max(REVISIONS), "embedded")]
    return [
        pytest.param(*case, marks=() if case in quick_cases else pytest.mark.long)
        for case in product(REVISIONS, MODES)
    ]


@pytest.mark.parametrize(("revision", "mode"), list_restore_cases())
def test_backup_of_each_revision_restores_without_loss(tmp_path, revision, mode):
    (tmp_path / "backup.db").write_bytes(read_backup_file(revision, "db"))
    recording = json.loads(read_backup_file(revision, "json"))
    with deploy_service(mode, tmp_path, backup_path="backup.db") as service:
        service.http.headers.update(recording["headers"])
        responses = fetch_stored_resources(service, recording.get("archived_jobs", ()))
        for path, expected in recording["answers"].items():
            actual = drop_new_fields(responses[path], expected)
            if "/tables/" in path and isinstance(expected, dict):  # from `summarize_columns`
                expected = {
                    name: pytest.approx(value, rel=1e-4) if isinstance(value, float) else value
                    for name, value in expected.items()
                }
            assert actual == expected, path
        for path in ("/", "/jobs", "/tickers/SIMULATED", "/schedules", "/events"):
            service.http.get(path).raise_for_status()
        for job in responses["/v1/jobs?limit=1000"]["items"]:
            assert_job_opens(service, service.get_job(job))
            if job["kind"] == "recommendation":
                service.run_job("forecast", {"calibration": job["id"], "holdout": 0})


@pytest.mark.long
def test_running_embedded_service_moves_to_postgres_with_its_unfinished_job(tmp_path):
    source_directory = tmp_path / "source"
    source_directory.mkdir()
    backup_path = str(tmp_path / "backup.db")
    with deploy_service("embedded", source_directory) as source:
        source.upload_prices("MOVED", format_csv(simulate_index_prices()))
        source.run_job("calibration", {"series": {"ticker": "MOVED"}, "model": "garch"})
        expected_responses = fetch_stored_resources(source)
        job = source.submit_job("calibration", build_slow_calibration(100_000))
        wait_until(lambda: source.get_job(job)["status"] == "running")
        source.run_command("backup", backup_path)
        second_backup = source.run_command("backup", backup_path, expected_exit_code=1)
        assert "exists already" in second_backup.stderr
    with deploy_service("server", tmp_path, backup_path=backup_path) as target:
        wait_until(lambda: target.get_job(job)["progress"] > 0)
        target.http.delete(job["links"]["self"])
        assert fetch_stored_resources(target) == expected_responses
        second_restore = target.run_command("restore", backup_path, expected_exit_code=1)
        assert "not empty" in second_restore.stderr
        invalid_restore = target.run_command("restore", "api.log", expected_exit_code=1)
        assert "not a backup" in invalid_restore.stderr
