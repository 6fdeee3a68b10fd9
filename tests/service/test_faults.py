"""Stopping either mode during a job, and startup errors. tests/faults has server mode's crashes."""

import os
import resource
import subprocess

import pytest

from tests.conftest import deploy_service
from tests.support.processes import VOLVANE_COMMAND, Deployment, find_free_port, wait_until
from tests.support.samples import BATES, build_slow_calibration

REQUESTS = {
    "calibration": build_slow_calibration(15_000),
    "simulation": {"parameters": BATES, "paths": 300_000, "steps": 2520},  # sharded
}


@pytest.fixture(scope="module")
def deployment(request, tmp_path_factory):
    """A service in the mode `request.param`, which tests may stop."""
    settings = {"lease_seconds": 2, "shard_seconds": 0.25}
    with deploy_service(request.param, tmp_path_factory.mktemp("faults"), **settings) as deployment:
        yield deployment


@pytest.fixture(
    scope="module", params=[pytest.param("calibration", marks=pytest.mark.long), "simulation"]
)
def reference_job(request, embedded):
    """A job that ran without interruption."""
    return embedded.run_job(request.param, REQUESTS[request.param])


def capture_startup_error(service, *arguments):
    """Run `volvane ARGUMENTS`, assert that it fails without a traceback, and return its stderr."""
    process = subprocess.run(
        [*VOLVANE_COMMAND, *arguments],
        env=service.environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    return process.stderr


@pytest.mark.parametrize(
    ("deployment", "is_graceful"),
    [("embedded", False), pytest.param("embedded", True, marks=pytest.mark.long), ("server", True)],
    ids=["embedded-killed", "embedded-terminated", "server-terminated"],
    indirect=["deployment"],
    scope="module",
)
def test_interrupted_job_restarts_and_gives_the_same_result(deployment, reference_job, is_graceful):
    role = deployment.worker_role
    job = deployment.submit_job(reference_job["kind"], reference_job["request"])
    wait_until(lambda: deployment.get_job(job)["progress"] > 0)
    if is_graceful:
        deployment.processes[role].terminate()
        assert deployment.processes.pop(role).wait(60) == 0
    else:
        deployment.kill_process_tree(role)
    assert f"Job {job['id']} ({job['kind']}) finished" not in deployment.read_log(role)
    deployment.start_process(role)
    deployment.wait_until_ready()
    assert deployment.wait_for_job(job)["result"] == reference_job["result"]


@pytest.mark.parametrize("deployment", ["embedded"], indirect=True, scope="module")
def test_full_disk_is_named_and_deleting_a_job_recovers(deployment):
    request = {"parameters": BATES, "paths": 4000, "steps": 252, "keep_paths": True}
    database_path = deployment.directory / "data" / "volvane.db"
    stored_job = deployment.run_job("simulation", request)
    # The checkpoint follows the response, and any later write waits for it.
    deployment.run_job("simulation", {"parameters": BATES, "paths": 16})
    full_size = database_path.stat().st_size
    assert full_size > 5e6
    process = deployment.processes["serve"]
    original_limits = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (full_size + 9 * 2**20, original_limits[1]))
    try:
        failed_job = deployment.wait_for_job(deployment.submit_job("simulation", request))
        assert failed_job["error"]["status"] == 507
        assert "disk is full" in failed_job["error"]["detail"]
        assert "disk is full" in deployment.http.get("/readyz").json()["detail"]

        deployment.http.delete(stored_job["links"]["self"]).raise_for_status()

        assert database_path.stat().st_size < full_size - 4e6
        assert deployment.is_ready()
        deployment.run_job("simulation", request)
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize("arguments", [("serve", "--port", "0"), ("backup", "backup.db")])
def test_corrupt_database_gives_one_line(tmp_path, arguments):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "volvane.db").write_bytes(os.urandom(10_000))
    deployment = Deployment("embedded", tmp_path, {})
    [line] = deployment.run_command(*arguments, expected_exit_code=1).stderr.splitlines()
    assert "The database is damaged" in line


def test_serve_reports_a_locked_data_directory(embedded):
    stderr = capture_startup_error(embedded, "serve", "--port", str(find_free_port()))
    assert "Another Volvane is using" in stderr


def test_serve_reports_a_port_in_use(embedded):
    stderr = capture_startup_error(
        embedded,
        "serve",
        *("--port", str(embedded.port)),
        *("--data-dir", str(embedded.directory / "other")),
    )
    assert "Choose a --port" in stderr


def test_worker_reports_a_missing_database_url(embedded):
    assert "VOLVANE_DATABASE_URL" in capture_startup_error(embedded, "worker")
