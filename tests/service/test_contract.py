"""Requests generated from the OpenAPI document get responses that match it, and never a 5xx."""

import os
import subprocess
import sys
from pathlib import Path

from tests.conftest import deploy_service
from tests.support.samples import format_csv, simulate_index_prices
from volvane import Client

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)
# GET requests use the ids of existing resources, or every response would be a 404.
CONFIG_HEADER = """
[[operations]]
include-method = "GET"
[operations.parameters]
"""
# `make contract` sets both, for a longer run.
MAX_EXAMPLES = os.environ.get("VOLVANE_TEST_EXAMPLES", "4")
PHASES = os.environ.get("VOLVANE_TEST_PHASES", "examples,fuzzing")


def create_resources(service):
    """Create a ticker, a job, a portfolio, a schedule and a run, and return path parameters."""
    symbol = "SIMULATED-INDEX"
    service.upload_prices(symbol, format_csv(simulate_index_prices(300)))
    job = service.run_job("calibration", {"series": {"ticker": symbol}, "model": "garch"})
    client = Client(str(service.http.base_url))
    client.portfolios.store("Example", {symbol: 0.6}, limits=[{"maximum": 0.02}])
    schedules = client.schedules
    schedule_id = schedules.create([symbol, "ABSENT"], "0 0 1 1 *", model="garch")["id"]
    run_id = schedules.run(schedule_id)["id"]
    return {"job_id": job["id"], "schedule_id": schedule_id, "symbol": symbol, "run_id": run_id}


def test_fuzzed_requests_get_conforming_responses_and_no_server_error(tmp_path):
    # A generated job may be huge. The low CPU limit keeps it from blocking the others.
    with deploy_service("server", tmp_path, max_job_cpu_seconds=1) as service:
        path_parameters = create_resources(service)
        lines = [f'"path.{name}" = "{value}"' for name, value in path_parameters.items()]
        (tmp_path / "schemathesis.toml").write_text(CONFIG_HEADER + "\n".join(lines))
        process = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"),
                *("run", f"{service.http.base_url}/openapi.json", "--checks", CHECKS),
                *("--max-examples", MAX_EXAMPLES, "--phases", PHASES, "--seed", "1"),
                *("--suppress-health-check", "all", "--generation-database", "none", "--no-shrink"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout[-20_000:]
        failed_items = service.http.get("/v1/jobs?status=failed&limit=1000").json()["items"]
        failed_jobs = map(service.get_job, failed_items)
        assert [job for job in failed_jobs if job["error"]["status"] >= 500] == []
